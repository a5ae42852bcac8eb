"""Every seed's token losses for any number of sentences, by the shortest way that the model offers."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxchild.data.vocabulary import PAD, UNK
from jaxchild.models.network import offers
from jaxchild.scoring.batches import Batches, batch_width
from jaxchild.scoring.model_inputs import Ids, Images, Rows, Sentences, distinct_rows, to_width
from jaxchild.scoring.stacks import Stack, on_stacks
from jaxchild.scoring.tiles import Tiles, reads_tiles
from jaxchild.scoring.workspace import FIRST_SLOT, Workspace, usual_slots

# In tokens times parameters. Less work than this takes under half a second on one core.
_WORTH_A_SHORTCUT = 2e10
# Long sentences share little, and a Transformer would gather a long past for each of their tokens.
_LONGEST_SHARED = 64


def token_losses(
    stacks: Sequence[Stack], ids: Ids, images: Images | None = None
) -> Float[np.ndarray, "seed sentence time"]:
    """Return each id's loss. A repeated sentence is scored once."""
    sentences, places = Sentences.distinct(ids, images)
    losses = np.zeros((sum(stack.seeds for stack in stacks), *sentences.ids.shape))
    parts = _parts(stacks[0], sentences, is_large(stacks[0], sentences.lengths.sum()))
    for part, found in on_stacks(lambda stack, part: part.losses(stack), stacks, parts):
        losses[:, part.rows] = np.concatenate(found)
    return losses[:, places]


def losses_in_this_thread(
    stack: Stack, sentences: Sentences, large: bool
) -> Iterator[tuple[Rows, Float[np.ndarray, "seed row time"]]]:
    """Yield the sentences a part at a time: their places, and their losses."""
    return ((part.rows, part.losses(stack)) for part in _parts(stack, sentences, large))


def is_large(stack: Stack, tokens: int) -> bool:
    """Whether there are enough tokens that a shortcut saves more time than compiling it takes."""
    return int(tokens) * stack.parameters > _WORTH_A_SHORTCUT


def _parts(
    stack: Stack, sentences: Sentences, large: bool
) -> Iterator["Batches | Contexts | PrefixTree | Tiles"]:
    if sentences.images is None and reads_tiles(stack) and not large:
        yield from Tiles.covering(sentences, np.arange(len(sentences.ids)))
        return
    shortcuts: dict[str, type[PrefixTree | Contexts]] = {"step": PrefixTree, "states_at": Contexts}
    offered = [way for method, way in shortcuts.items() if large and offers(stack.network, method)]
    is_shared = (sentences.lengths <= _LONGEST_SHARED) & bool(offered)
    if is_shared.any():
        yield from offered[0].covering(stack, sentences, np.flatnonzero(is_shared))
    yield from Batches.covering(stack, sentences, np.flatnonzero(~is_shared), large)


class PrefixTree:
    """Sentences as a tree of prefixes, so that a causal network computes each prefix's state only once.

    A tree has as many sentences as fit one workspace. `rows` are their places among all the sentences.
    """

    def __init__(self, sentences: Sentences, rows: Rows) -> None:
        self.rows = rows
        self._ids, self._images = sentences.ids[rows], sentences.images_of(rows)
        self._is_new_prefix, self._is_new_token = _new_entries(sentences, rows)
        self._paths = _numbered(self._is_new_prefix.T).T + FIRST_SLOT

    @classmethod
    def covering(cls, stack: Stack, sentences: Sentences, rows: Rows) -> Iterator["PrefixTree"]:
        # A tree's first sentence shares nothing, so room is left for the whole of one.
        room = max(1, usual_slots(stack) - FIRST_SLOT - 2 * sentences.lengths[rows].max())
        trees = _new_entries(sentences, rows)[0].sum(axis=1).cumsum() // room
        for part in np.split(rows, np.flatnonzero(np.diff(trees)) + 1):
            yield cls(sentences, part)

    def losses(self, stack: Stack) -> Float[np.ndarray, "seed row time"]:
        prefixes = int(self._is_new_prefix.sum())
        with Workspace(stack, FIRST_SLOT + prefixes) as workspace:
            for time, is_new in enumerate(self._is_new_prefix.T):
                rows = np.flatnonzero(is_new)
                images = None if time or self._images is None else self._images[rows]
                workspace.read(self._paths[rows], self._ids[rows, time], np.full(len(rows), time), images)
            # Prefixes and tokens are both numbered by time first, and then by row.
            slots, targets = self._paths.T[self._is_new_token.T], self._ids.T[1:][self._is_new_token.T]
            totals = workspace.log_totals(FIRST_SLOT + np.arange(prefixes))
            logits = workspace.logits(slots, targets)
        distinct = np.maximum(totals().take(slots - FIRST_SLOT, axis=1) - logits(), 0)
        # Entry 0 is a loss of 0, for the positions that are not targets.
        entries = np.zeros(self._ids.shape, int)
        entries[:, 1:] = (1 + _numbered(self._is_new_token.T).T) * (self._ids[:, 1:] != PAD)
        return np.pad(distinct, ((0, 0), (1, 0))).take(entries, axis=1)


def _new_entries(
    sentences: Sentences, rows: Rows
) -> tuple[Bool[np.ndarray, "row time-1"], Bool[np.ndarray, "row time-1"]]:
    """Return where a row's prefix differs from the row above, and where it does with its next token."""
    ids = sentences.ids[rows]
    differs = np.ones(ids.shape, bool)
    differs[1:] = ids[1:] != ids[:-1]
    differs[1:, 0] = np.diff(sentences.image[rows]) != 0
    differs = np.logical_or.accumulate(differs, axis=1)
    predicts = ids[:, 1:] != PAD
    return predicts & (differs[:, :-1] | ~np.roll(predicts, 1, axis=0)), predicts & differs[:, 1:]


def _numbered(is_new: Bool[np.ndarray, "time row"]) -> Int[np.ndarray, "time row"]:
    """Number the new entries, and give every other one the number of the last new one before it."""
    return is_new.cumsum().reshape(is_new.shape) - 1


class Contexts:
    """Sentences whose tokens are predicted from both sides, with one state for each distinct context.

    It has as many sentences as fit one workspace. `rows` are their places among all the sentences.
    """

    def __init__(self, stack: Stack, sentences: Sentences, rows: Rows) -> None:
        self.rows, ids = rows, sentences.ids[rows]
        self._is_target = ~np.isin(ids, stack.network.objective.unpredicted)
        self._targets = ids[self._is_target]
        sentence, positions = np.nonzero(self._is_target)
        tokens, positions = within_reach(ids[sentence], positions, stack.network.reach)
        tokens[np.arange(len(tokens)), positions] = UNK
        contexts, self._context_of = distinct_rows(np.column_stack([positions, tokens]))
        self._positions, self._tokens = contexts[:, 0], contexts[:, 1:]

    @classmethod
    def covering(cls, stack: Stack, sentences: Sentences, rows: Rows) -> Iterator["Contexts"]:
        lengths = sentences.lengths[rows]
        # Where the whole sentence is the context, only sentences of one length can share any.
        order = np.argsort(lengths, kind="stable") if stack.network.reach is None else slice(None)
        parts = lengths[order].cumsum() // max(1, usual_slots(stack) // 2 - FIRST_SLOT - lengths.max())
        for part in np.split(rows[order], np.flatnonzero(np.diff(parts)) + 1):
            yield cls(stack, sentences, part)

    def losses(self, stack: Stack) -> Float[np.ndarray, "seed row time"]:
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
