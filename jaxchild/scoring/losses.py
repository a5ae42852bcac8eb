"""Token losses for any number of sentences, through batches of one shape."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxchild.data.vocabulary import EOS, MAX_LENGTH, PAD, SOS
from jaxchild.models.contract import Objective
from jaxchild.models.network import Batch, Network
from jaxchild.ops.compute import Compute

_PACKED_SHAPE = (64, 480)  # sentences, and the token rows that they may fill
_PADDED_SENTENCES = 64
_SENTENCES_AT_ONCE = 10_000
Images = Float[np.ndarray, "sentence feature"]


class ScoringPlan(NamedTuple):
    """Batches on a leading axis. `source` is the sentence that each row came from, or -1 for a filler row."""

    batches: Batch
    source: Int[np.ndarray, "batches rows"]
    compute: Compute


def plan_scoring(
    network: Network, ids: Int[np.ndarray, "sentence time"], packed: bool, images: Images | None = None
) -> ScoringPlan:
    """Scoring is always in float32, whatever precision trained the network."""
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


@partial(jax.jit, static_argnames="compute")
def _batch_losses(network: Network, batch: Batch, compute: Compute) -> Float[Array, "rows time"]:
    return network.losses(batch, compute).values


def token_losses(
    network: Network, ids: Int[np.ndarray, "sentence time"], packed: bool, images: Images | None = None
) -> Float[np.ndarray, "sentence time"]:
    longest = network.max_length
    losses = np.zeros(ids.shape, np.float64)
    # Each width compiles once, and one long sentence does not widen the rest.
    doublings = np.ceil(np.log2(np.maximum((ids != PAD).sum(axis=1) / MAX_LENGTH, 1))).astype(int)
    widths = np.minimum(MAX_LENGTH * 2**doublings, longest or np.iinfo(np.int32).max)
    for width in np.unique(widths):
        kept = min(width, ids.shape[1])
        chosen = np.flatnonzero(widths == width)
        for part in np.array_split(chosen, -(-len(chosen) // _SENTENCES_AT_ONCE)):
            rows = np.pad(ids[part, :kept], ((0, 0), (0, width - kept)))
            plan = plan_scoring(network, rows, packed, None if images is None else images[part])
            pending = [
                _batch_losses(network, jax.tree.map(lambda field, i=i: field[i], plan.batches), plan.compute)
                for i in range(len(plan.source))
            ]
            for source, values in zip(plan.source, pending, strict=True):
                np.add.at(losses[:, :kept], part[source[source >= 0]], np.asarray(values)[source >= 0, :kept])
    return losses
