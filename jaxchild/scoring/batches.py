"""Scoring whole sentences with `Network.losses`, in batches of one shape. Every network can do this."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxchild.data.vocabulary import EOS, MAX_LENGTH, PAD, SOS
from jaxchild.models.contract import Objective
from jaxchild.models.network import Batch, Network
from jaxchild.ops.compute import Compute
from jaxchild.scoring.model_inputs import Images, Rows, Sentences, to_width
from jaxchild.scoring.stacks import Stack

_PACKED_SHAPE = (64, 480)  # sentences, and the token rows that they may fill
_PADDED_SENTENCES = 64
_SENTENCES_AT_ONCE = 2048
_WIDTHS = tuple(MAX_LENGTH << doublings for doublings in range(24))
_CLOSE_WIDTHS = (4, 6, 8, 10, 12, 16, 20)


class ScoringPlan(NamedTuple):
    """Batches on a leading axis. `source` is the sentence that each row came from, or -1 for a filler row."""

    batches: Batch
    source: Int[np.ndarray, "batches rows"]
    compute: Compute


def plan_scoring(
    network: Network, ids: Int[np.ndarray, "sentence time"], packed: bool, images: Images | None = None
) -> ScoringPlan:
    """Scoring is always in float32, whatever precision trained the network."""
    packed = packed and network.packs_rows
    source, masked_position = np.arange(len(ids)), None
    if network.objective is Objective.MASKED:
        # Pseudo-likelihood: one copy of the sentence for each word, with that word hidden.
        source, masked_position = np.nonzero(~np.isin(ids, (PAD, SOS, EOS)))
    rows, capacity = _PACKED_SHAPE if packed else (_PADDED_SENTENCES, _PADDED_SENTENCES * ids.shape[1])
    capacity = max(capacity, ids.shape[1])
    ends = np.concatenate([[0], np.cumsum(network.row_counts(ids)[source])])
    members, start = [np.empty((0, rows), int)], 0
    while start < len(source):
        stop = min(start + rows, int(np.searchsorted(ends, ends[start] + capacity, side="right")) - 1)
        members.append(np.pad(np.arange(start, stop), (0, rows - stop + start), constant_values=-1)[None])
        start = stop
    member = np.concatenate(members)
    tokens = np.where(member[..., None] >= 0, ids[source[member]], PAD).astype(np.int32)
    batches = Batch(
        tokens,
        None if masked_position is None else masked_position[member].astype(np.int32),
        None if images is None else images[source[member]],
    )
    return ScoringPlan(
        batches, np.where(member >= 0, source[member], -1), Compute((capacity,) if packed else ())
    )


def plan_given_batches(
    network: Network,
    ids: Int[np.ndarray, "sentence time"],
    members: Int[np.ndarray, "batches rows"],
    packed: bool,
    images: Images | None = None,
) -> ScoringPlan:
    """As `plan_scoring`, for a model that chooses its own batches, `members`."""
    tokens = np.where(members[..., None] >= 0, ids[members], PAD).astype(np.int32)
    capacity = int(np.max(network.row_counts(tokens).sum(axis=1))) + 1
    batches = Batch(tokens, images=None if images is None else images[members])
    return ScoringPlan(batches, members, Compute((capacity,) if packed else ()))


def batch_width(network: Network, lengths: Rows, is_close: bool = False) -> Rows:
    """Return the width to pad each length to. `is_close` wastes less padding, but compiles more widths."""
    widths = np.array([*(_CLOSE_WIDTHS if is_close else ()), *_WIDTHS])
    return np.minimum(widths[np.searchsorted(widths, lengths)], network.max_length or widths[-1])


class Batches:
    """Some sentences of one batch width. `rows` are their places among all the sentences."""

    def __init__(self, stack: Stack, sentences: Sentences, rows: Rows, width: int) -> None:
        self.rows, self._time = rows, sentences.ids.shape[1]
        ids = to_width(sentences.ids[rows], width)
        self._plan = plan_scoring(stack.network, ids, stack.packed, sentences.images_of(rows))

    @classmethod
    def covering(cls, stack: Stack, sentences: Sentences, rows: Rows, is_large: bool) -> Iterator["Batches"]:
        computes_padding = not (stack.packed and stack.network.packs_rows)
        widths = batch_width(stack.network, sentences.lengths[rows], is_large and computes_padding)
        for width in np.unique(widths):
            chosen = rows[widths == width]
            for start in range(0, len(chosen), _SENTENCES_AT_ONCE):
                yield cls(stack, sentences, chosen[start : start + _SENTENCES_AT_ONCE], width)

    def losses(self, stack: Stack) -> Float[np.ndarray, "seed row time"]:
        batches, sources, compute = self._plan
        pending = [
            stack.call(_batch_losses, jax.tree.map(lambda field, i=i: field[i], batches), compute=compute)
            for i in range(len(sources))
        ]
        losses = np.zeros((stack.seeds, len(self.rows), self._time))
        for source, result in zip(sources, stack.fetch(pending), strict=True):
            values = result[:, source >= 0, : self._time]
            # A masked model has a row for each word of a sentence.
            rows, firsts = np.unique(source[source >= 0], return_index=True)
            losses[:, rows, : values.shape[2]] += np.add.reduceat(values, firsts, axis=1)
        return losses


def _batch_losses(network: Network, batch: Batch, compute: Compute) -> Float[Array, "rows time"]:
    return network.losses(batch, compute).values
