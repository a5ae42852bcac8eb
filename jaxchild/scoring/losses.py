"""Every seed's token losses for any number of sentences, by the shortest way that the model offers."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from jaxtyping import Bool, Int

from jaxchild.data.vocabulary import PAD, UNK
from jaxchild.models.network import offers
from jaxchild.scoring.batches import Part, SeedLosses, batch_width, in_batches
from jaxchild.scoring.model_inputs import Ids, Images, Rows, Sentences, cut_up, distinct_rows, to_width
from jaxchild.scoring.stacks import Stack, on_stacks
from jaxchild.scoring.tiles import losses_from_start, reads_tiles, rows_at_once
from jaxchild.scoring.workspace import FIRST_SLOT, Workspace, usual_slots

# In tokens times parameters. Less work than this takes under half a second on one core.
_WORTH_A_SHORTCUT = 2e10
# Long sentences share little, and a Transformer would gather a long past for each of their tokens.
_LONGEST_SHARED = 64
_IsNew = Bool[np.ndarray, "row time-1"]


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
    yield from in_batches(stack, sentences, np.flatnonzero(~is_shared), large)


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
        tokens[np.arange(len(tokens)), positions] = UNK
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
