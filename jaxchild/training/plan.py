"""Which utterances each step of each seed trains on, and the row counts that their batches need."""

import math
from itertools import count, takewhile

import numpy as np
from jaxtyping import Int

from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError

_ROW_TILE = 8
_MOST_BUCKETS = 10


def epoch_order(seed: int, epoch: int, utterances: int, batch_size: int) -> Int[np.ndarray, "step batch"]:
    """Return a shuffle without its last short batch. It depends on nothing but these arguments."""
    # NumPy promises that RandomState's stream never changes, and makes no such promise for Generator.
    return in_batches(np.random.RandomState([seed, epoch]).permutation(utterances), batch_size)


def order_by_length(
    seed: int, lengths: Int[np.ndarray, " utterance"], batch_size: int
) -> Int[np.ndarray, "step batch"]:
    """Return shuffled batches, each of one length. Every length loses its last short batch."""
    random = np.random.RandomState([seed])
    order = random.permutation(len(lengths))
    batches = [in_batches(order[lengths[order] == length], batch_size) for length in np.unique(lengths)]
    return random.permutation(np.concatenate(batches))


def age_order(corpus: Corpus) -> Int[np.ndarray, " utterance"]:
    """Return the training utterances from the youngest age on, and within one age as they were spoken."""
    ages = np.array([utterance.age_months for utterance in corpus.split("train")], float)
    if missing := int(np.isnan(ages).sum()):
        raise InputError(
            f"train.order=age needs ages, and {missing:,} training utterances of '{corpus.name}' have none. "
            "Add ages to the transcripts, or prepare them with --min-age 0 to leave those out."
        )
    return np.argsort(ages, kind="stable")


def in_batches(order: Int[np.ndarray, " utterance"], batch_size: int) -> Int[np.ndarray, "step batch"]:
    return order[: len(order) - len(order) % batch_size].reshape(-1, batch_size).astype(np.int32)


def chunks(
    order: Int[np.ndarray, "*seed step batch"], size: int
) -> tuple[Int[np.ndarray, "chunk *seed size batch"], Int[np.ndarray, " chunk"]]:
    """Return pieces of `size` steps, the last filled out by repetition, and how many of each are real."""
    starts = np.arange(0, order.shape[-2], size, dtype=np.int32)
    pieces = np.take(order, starts[:, None] + np.arange(size), axis=-2, mode="clip")
    return np.ascontiguousarray(np.moveaxis(pieces, -3, 0)), np.minimum(size, order.shape[-2] - starts)


def log_spaced_steps(last: int, per_decade: int) -> frozenset[int]:
    if not per_decade:
        return frozenset()
    steps = (round(10 ** (number / per_decade)) for number in count())
    return frozenset(takewhile(lambda step: step <= last, steps))


def usual_buckets(row_counts: Int[np.ndarray, " utterance"], batch_size: int, fine: bool) -> tuple[int, ...]:
    """Return row counts for the packed layout that hold all but about one batch in a million.

    `fine` ones lie close together where most batches fall, which wastes few rows but takes longer to compile.
    """
    mean, deviation = row_counts.mean() * batch_size, row_counts.std() * math.sqrt(batch_size)
    spreads = [*np.linspace(-1.2, 2.2, _MOST_BUCKETS - 2), 3.4, 6.5] if fine else [6.5]
    most = most_rows(row_counts, batch_size)
    buckets = {min(_tiled(max(mean + spread * deviation, batch_size + 1)), most) for spread in spreads}
    return tuple(sorted(buckets))


def most_rows(row_counts: Int[np.ndarray, " utterance"], batch_size: int) -> int:
    """Return a row count that holds any batch."""
    return _tiled(int(row_counts.max()) * batch_size + 1)


def _tiled(rows: float) -> int:
    return math.ceil(rows / _ROW_TILE) * _ROW_TILE


def even_chunk(steps: int, most: int) -> int:
    """Return the steps per call that cut `steps` into the fewest calls, all nearly full."""
    return math.ceil(steps / math.ceil(steps / most))
