"""Every seed's token losses for any number of sentences, by the shortest way that the model offers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxchild.data.vocabulary import EOS, MAX_LENGTH, PAD, SOS, UNK
from jaxchild.models.contract import Objective
from jaxchild.models.network import Batch, Network, offers
from jaxchild.models.parts import in_rows_of
from jaxchild.ops.compute import Compute
from jaxchild.scoring.model_inputs import Ids, Images, Rows, Sentences, cut_up, distinct_rows, to_width
from jaxchild.scoring.stacks import Stack, on_stacks
from jaxchild.scoring.tiles import losses_from_start, reads_tiles, rows_at_once
from jaxchild.scoring.workspace import FIRST_SLOT, Workspace, usual_slots

# In tokens times parameters. Less work than this takes under half a second on one core.
_WORTH_A_SHORTCUT = 2e10
# Long sentences share little, and a Transformer would gather a long past for each of their tokens.
_LONGEST_SHARED = 64
_IsNew = Bool[np.ndarray, "row time-1"]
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


def token_losses(stacks: Sequence[Stack], ids: Ids, images: Images | None = None) -> SeedLosses:
    """Return each id's loss. A repeated sentence is scored once."""
    sentences, places = Sentences.distinct(ids, images)
    losses = np.zeros((sum(stack.seeds for stack in stacks), *sentences.ids.shape))
    parts = planned(stacks[0], sentences, is_large(stacks[0], sentences.lengths.sum()))
    for part, found in on_stacks(lambda stack, part: part.losses(stack), stacks, parts):
        losses[:, part.rows] = np.concatenate(found)
    return losses[:, places]


def is_large(stack: Stack, tokens: int) -> bool:
    """Whether there are enough tokens that a shortcut saves more time than compiling it takes."""
    return int(tokens) * stack.parameters > _WORTH_A_SHORTCUT


def planned(stack: Stack, sentences: Sentences, large: bool) -> Iterator[Part]:
    """Yield parts that cover the sentences, each to be scored by the way that suits it."""
    if sentences.images is None and reads_tiles(stack) and not large:
        for rows in cut_up(np.argsort(sentences.lengths), rows_at_once()):
            yield Part(rows, partial(losses_from_start, sentences.ids[rows]))
        return
    shortcuts = {"step": _prefix_trees, "states_at": _contexts}
    offered = [way for method, way in shortcuts.items() if large and offers(stack.network, method)]
    is_shared = (sentences.lengths <= _LONGEST_SHARED) & bool(offered)
    if is_shared.any():
        yield from offered[0](stack, sentences, np.flatnonzero(is_shared))
    yield from _in_batches(stack, sentences, np.flatnonzero(~is_shared), large)


def _fitting(rows: Rows, slots: Rows, room: int) -> list[Rows]:
    """Cut the rows, which take so many `slots` each, into parts that fit a workspace."""
    return np.split(rows, np.flatnonzero(np.diff(slots.cumsum() // max(1, room))) + 1)


def _prefix_trees(stack: Stack, sentences: Sentences, rows: Rows) -> Iterator[Part]:
    # A tree's first sentence shares nothing, so room is left for the whole of one.
    room = usual_slots(stack) - FIRST_SLOT - 2 * sentences.lengths[rows].max()
    for own in _fitting(rows, _new_entries(sentences, rows)[0].sum(axis=1), room):
        yield Part(own, _PrefixTree(sentences, own).losses)


class _PrefixTree:
    """Sentences as a tree of prefixes, so that a causal network computes each prefix's state only once."""

    def __init__(self, sentences: Sentences, rows: Rows) -> None:
        self._ids, self._images = sentences.ids[rows], sentences.images_of(rows)
        self._is_new_prefix, self._is_new_token = _new_entries(sentences, rows)
        self._paths = _numbered(self._is_new_prefix) + FIRST_SLOT

    def losses(self, stack: Stack) -> SeedLosses:
        prefixes = int(self._is_new_prefix.sum())
        with Workspace(stack, FIRST_SLOT + prefixes) as workspace:
            for time, is_new in enumerate(self._is_new_prefix.T):
                rows = np.flatnonzero(is_new)
                images = None if time or self._images is None else self._images[rows]
                workspace.read(self._paths[rows], self._ids[rows, time], np.full(len(rows), time), images)
            slots, targets = self._paths.T[self._is_new_token.T], self._ids.T[1:][self._is_new_token.T]
            totals = workspace.log_totals(FIRST_SLOT + np.arange(prefixes))
            logits = workspace.logits(slots, targets)
        distinct = np.maximum(totals().take(slots - FIRST_SLOT, axis=1) - logits(), 0)
        # Entry 0 is a loss of 0, for the positions that are not targets.
        entries = np.zeros(self._ids.shape, int)
        entries[:, 1:] = (1 + _numbered(self._is_new_token)) * (self._ids[:, 1:] != PAD)
        return np.pad(distinct, ((0, 0), (1, 0))).take(entries, axis=1)


def _new_entries(sentences: Sentences, rows: Rows) -> tuple[_IsNew, _IsNew]:
    """Return where a row's prefix differs from the row above, and where it does with its next token."""
    ids = sentences.ids[rows]
    differs = np.ones(ids.shape, bool)
    differs[1:] = ids[1:] != ids[:-1]
    differs[1:, 0] = np.diff(sentences.image[rows]) != 0
    differs = np.logical_or.accumulate(differs, axis=1)
    predicts = ids[:, 1:] != PAD
    return predicts & (differs[:, :-1] | ~np.roll(predicts, 1, axis=0)), predicts & differs[:, 1:]


def _numbered(is_new: _IsNew) -> Int[np.ndarray, "row time-1"]:
    """Number the new entries by time and then by row. Any other gets the number of the last new one."""
    return is_new.T.cumsum().reshape(is_new.T.shape).T - 1


def _contexts(stack: Stack, sentences: Sentences, rows: Rows) -> Iterator[Part]:
    if stack.network.reach is None:
        # Where the whole sentence is the context, only sentences of one length can share any.
        rows = rows[np.argsort(sentences.lengths[rows], kind="stable")]
    lengths = sentences.lengths[rows]
    for own in _fitting(rows, lengths, usual_slots(stack) // 2 - FIRST_SLOT - lengths.max()):
        yield Part(own, _Contexts(stack, sentences.ids[own]).losses)


class _Contexts:
    """Sentences whose tokens are predicted from both sides, with one state for each distinct context."""

    def __init__(self, stack: Stack, ids: Ids) -> None:
        self._is_target = ~np.isin(ids, stack.network.objective.unpredicted)
        self._targets = ids[self._is_target]
        sentence, positions = np.nonzero(self._is_target)
        tokens, positions = within_reach(ids[sentence], positions, stack.network.reach)
        # A target's id tells the model nothing, except whether its word goes on.
        inner = getattr(stack.network.settings, "first_inner", None) or np.inf
        tokens[np.arange(len(tokens)), positions] = np.where(self._targets < inner, UNK, inner)
        contexts, self._context_of = distinct_rows(np.column_stack([positions, tokens]))
        self._positions, self._tokens = contexts[:, 0], contexts[:, 1:]

    def losses(self, stack: Stack) -> SeedLosses:
        ends = self._tokens.shape[1] - (self._tokens[:, ::-1] != PAD).argmax(axis=1)
        slots = FIRST_SLOT + np.arange(len(self._tokens))
        with Workspace(stack, FIRST_SLOT + len(slots)) as workspace:
            widths = batch_width(stack.network, ends, is_close=True)
            for width in np.unique(widths):
                own = widths == width
                workspace.predict(slots[own], to_width(self._tokens[own], width), self._positions[own])
            totals = workspace.log_totals(slots)
            pairs, pair_of = distinct_rows(np.column_stack([slots[self._context_of], self._targets]))
            logits = workspace.logits(*pairs.T)
        losses = np.zeros((stack.seeds, *self._is_target.shape))
        losses[:, self._is_target] = np.maximum(totals()[:, self._context_of] - logits()[:, pair_of], 0)
        return losses


def within_reach(ids: Ids, positions: Rows, reach: int | None) -> tuple[Ids, Rows]:
    """Cut each row down to the tokens within `reach` of its position, and return where that now lies."""
    if reach is None:
        return ids, positions
    framed = np.pad(ids, ((0, 0), (reach, reach)), constant_values=PAD)
    windows = np.take_along_axis(framed, positions[:, None] + np.arange(2 * reach + 1), axis=1)
    return windows, np.full(len(ids), reach)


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


def _in_batches(stack: Stack, sentences: Sentences, rows: Rows, is_large: bool) -> Iterator[Part]:
    """Any network can score whole sentences with its `losses`. Each part has one batch width."""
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
