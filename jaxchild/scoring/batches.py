"""Scoring whole sentences with `Network.losses`, in batches of one shape. Every network can do this."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxchild.data.vocabulary import EOS, MAX_LENGTH, PAD, SOS
from jaxchild.models.contract import Objective
from jaxchild.models.network import Batch, Network
from jaxchild.models.parts import in_rows_of
from jaxchild.ops.compute import Compute
from jaxchild.scoring.model_inputs import Ids, Images, Rows, Sentences, cut_up, to_width
from jaxchild.scoring.stacks import Stack

_PACKED_SHAPE = (64, 480)  # sentences, and the token rows that they may fill
_PADDED_SENTENCES = 64
_SENTENCES_AT_ONCE = 2048
_WIDTHS = tuple(MAX_LENGTH << doublings for doublings in range(24))
_CLOSE_WIDTHS = (4, 6, 8, 10, 12, 16, 20)
Members = Int[np.ndarray, "batches rows"]
SeedLosses = Float[np.ndarray, "seed row time"]


class ScoringPlan(NamedTuple):
    """Batches on a leading axis. `source` is the sentence that each row came from, or -1 for a filler row."""

    batches: Batch
    source: Members
    compute: Compute


class Part(NamedTuple):
    """Some sentences' places among all, and what scores them. It is planned once, for any stack."""

    rows: Rows
    losses: Callable[[Stack], SeedLosses]


def plan_scoring(network: Network, ids: Ids, packed: bool, images: Images | None = None) -> ScoringPlan:
    """Scoring is always in float32, whatever precision trained the network."""
    packed = packed and network.packs_rows
    source, masked = np.arange(len(ids)), None
    if network.objective is Objective.MASKED:
        # Pseudo-likelihood: one copy of the sentence for each word, with that word hidden.
        source, masked = np.nonzero(~np.isin(ids, (PAD, SOS, EOS)))
    rows, capacity = _PACKED_SHAPE if packed else (_PADDED_SENTENCES, _PADDED_SENTENCES * ids.shape[1])
    capacity = max(capacity, ids.shape[1])
    ends = np.concatenate([[0], np.cumsum(network.row_counts(ids)[source])])
    members, start = [np.empty((0, rows), int)], 0
    while start < len(source):
        stop = min(start + rows, int(np.searchsorted(ends, ends[start] + capacity, side="right")) - 1)
        members.append(in_rows_of(np.arange(start, stop), rows))
        start = stop
    member = np.concatenate(members)
    source = np.where(member >= 0, source[member], -1)
    batches = _batches(ids, source, images)
    if masked is not None:
        batches = batches._replace(masked_position=masked[member].astype(np.int32))
    return ScoringPlan(batches, source, Compute((capacity,) if packed else ()))


def plan_given_batches(
    network: Network, ids: Ids, members: Members, packed: bool, images: Images | None = None
) -> ScoringPlan:
    """As `plan_scoring`, for a model that chooses its own batches, `members`."""
    batches = _batches(ids, members, images)
    capacity = int(np.max(network.row_counts(batches.tokens).sum(axis=1))) + 1
    return ScoringPlan(batches, members, Compute((capacity,) if packed else ()))


def _batches(ids: Ids, source: Members, images: Images | None) -> Batch:
    tokens = np.where(source[..., None] >= 0, ids[source], PAD).astype(np.int32)
    return Batch(tokens, images=None if images is None else images[source])


def batch_width(network: Network, lengths: Rows, is_close: bool = False) -> Rows:
    """Return the width to pad each length to. `is_close` wastes less padding, but compiles more widths."""
    widths = np.array([*(_CLOSE_WIDTHS if is_close else ()), *_WIDTHS])
    return np.minimum(widths[np.searchsorted(widths, lengths)], network.max_length or widths[-1])


def in_batches(stack: Stack, sentences: Sentences, rows: Rows, is_large: bool) -> Iterator[Part]:
    """Plan these sentences in parts that each have one batch width."""
    computes_padding = not (stack.packed and stack.network.packs_rows)
    widths = batch_width(stack.network, sentences.lengths[rows], is_large and computes_padding)
    for width in np.unique(widths):
        for own in cut_up(rows[widths == width], _SENTENCES_AT_ONCE):
            ids = to_width(sentences.ids[own], width)
            plan = plan_scoring(stack.network, ids, stack.packed, sentences.images_of(own))
            yield Part(own, partial(_planned_losses, plan, len(own), sentences.ids.shape[1]))


def _planned_losses(plan: ScoringPlan, count: int, time: int, stack: Stack) -> SeedLosses:
    batches = (jax.tree.map(itemgetter(index), plan.batches) for index in range(len(plan.source)))
    pending = [stack.call(_batch_losses, batch, compute=plan.compute) for batch in batches]
    losses = np.zeros((stack.seeds, count, time))
    for source, result in zip(plan.source, stack.fetch(pending), strict=True):
        values = result[:, source >= 0, :time]
        # A masked model has a row for each word of a sentence.
        rows, firsts = np.unique(source[source >= 0], return_index=True)
        losses[:, rows, : values.shape[2]] += np.add.reduceat(values, firsts, axis=1)
    return losses


def _batch_losses(network: Network, batch: Batch, compute: Compute) -> Float[Array, "rows time"]:
    return network.losses(batch, compute).values
