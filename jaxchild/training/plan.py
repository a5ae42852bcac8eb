"""Which utterances each step of each seed trains on, and the row counts that their batches need."""

import math

import numpy as np
from jaxtyping import Int

_ROW_TILE = 8
_MOST_BUCKETS = 10


def epoch_order(seed: int, epoch: int, utterances: int, batch_size: int) -> Int[np.ndarray, "step batch"]:
    """A fresh shuffle without its last short batch. It depends on nothing but these arguments."""
    # NumPy promises that RandomState's stream never changes, and makes no such promise for Generator.
    shuffled = np.random.RandomState([seed, epoch]).permutation(utterances).astype(np.int32)
    return shuffled[: utterances - utterances % batch_size].reshape(-1, batch_size)


def usual_buckets(row_counts: Int[np.ndarray, " utterance"], batch_size: int, fine: bool) -> tuple[int, ...]:
    """Row counts for the packed layout that hold all but about one batch in a million.

    `fine` ones lie close together where most batches fall, which wastes few rows but takes longer to compile.
    """
    mean, deviation = row_counts.mean() * batch_size, row_counts.std() * math.sqrt(batch_size)
    spreads = [*np.linspace(-1.2, 2.2, _MOST_BUCKETS - 2), 3.4, 6.5] if fine else [6.5]
    most = most_rows(row_counts, batch_size)
    return tuple(
        sorted({min(_tiled(max(mean + spread * deviation, batch_size + 1)), most) for spread in spreads})
    )


def most_rows(row_counts: Int[np.ndarray, " utterance"], batch_size: int) -> int:
    """A row count that holds any batch."""
    return _tiled(int(row_counts.max()) * batch_size + 1)


def _tiled(rows: float) -> int:
    return math.ceil(rows / _ROW_TILE) * _ROW_TILE


def even_chunk(steps: int, most: int) -> int:
    """The steps per call that cut `steps` into the fewest calls, all nearly full."""
    return math.ceil(steps / math.ceil(steps / most))
