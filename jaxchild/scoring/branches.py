"""Read on from some blanks under many fillers, a token at a time, for one causal network.

Each refinement reads one more token, and scores it against the common words alone. A part of the softmax's
denominator is less than the whole, so that too is a lower bound on the loss. The last refinement adds the
rare words at every step, which makes the loss exact. Blanks that begin alike share their states.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from jaxchild.data.vocabulary import PAD
from jaxchild.scoring.blank_rows import BlankRows
from jaxchild.scoring.sentences import Rows
from jaxchild.scoring.stacks import Stack
from jaxchild.scoring.workspace import FIRST_SLOT, Workspace, usual_slots

# Ids are in order of frequency, so these few hold most of the probability.
_COMMON_WORDS = 384
_MOST_BLANKS = 32


class _Slots:
    """Gives one slot to each prefix before a blank, and one for every filler to each that holds a blank."""

    def __init__(self, fillers: int) -> None:
        self._fillers, self._firsts = fillers, dict[tuple[int, ...], int]()
        self.count = FIRST_SLOT

    def path(self, image: int, ids: Int[np.ndarray, " time"], position: int) -> list[int]:
        """Return the first slot of each prefix that predicts a token."""
        tokens = [image, *ids[ids != PAD].tolist()]
        tokens[1 + position] = PAD
        prefixes = [tuple(tokens[:end]) for end in range(2, len(tokens))]
        for time, prefix in enumerate(prefixes):
            if prefix not in self._firsts:
                self._firsts[prefix] = self.count
                self.count += self._fillers if time >= position else 1
        return [self._firsts[prefix] for prefix in prefixes]


def groups_that_fit(stack: Stack, blanks: BlankRows) -> Iterator[BlankRows]:
    """Yield blanks to search together: as many as one workspace has room for, or else one."""
    group, slots, image = list[int](), _Slots(len(blanks.words)), blanks.image
    for row in blanks.alike_together():
        blank = (image[row], blanks.ids[row], blanks.positions[row])
        slots.path(*blank)
        if group and (slots.count > usual_slots(stack) or len(group) == _MOST_BLANKS):
            yield blanks.only(np.array(group))
            group, slots = [], _Slots(len(blanks.words))
            slots.path(*blank)
        group.append(row)
    if group:
        yield blanks.only(np.array(group))


class Branches:
    """`losses` and `exact` have a `Filling` for each blank. They start with each filler's own loss."""

    def __init__(self, stack: Stack, blanks: BlankRows) -> None:
        self._blanks, self._ends = blanks, blanks.lengths - 1
        shape, slots = (len(blanks.ids), len(blanks.words)), _Slots(len(blanks.words))
        self._firsts = np.zeros(blanks.ids.shape, np.int32)
        for firsts, end, *blank in zip(
            self._firsts, self._ends, blanks.image, blanks.ids, blanks.positions, strict=True
        ):
            firsts[:end] = slots.path(*blank)
        self._is_branched = np.arange(blanks.ids.shape[1]) >= blanks.positions[:, None]
        self.workspace = Workspace(stack, slots.count)
        self._has_rare_words = stack.network.output_layer().weight.shape[0] > _COMMON_WORDS
        # By slot: the log of the summed odds of the common words and of the rare, and which are known.
        self._totals, self._is_known = np.full((2, slots.count), -np.inf), np.zeros((2, slots.count), bool)
        self._times = np.repeat(blanks.positions[:, None], shape[1], axis=1)
        self._logits = np.zeros(shape)
        self._own_losses = self._read_prefixes().reshape(shape)
        self.losses, self.exact = self._own_losses.copy(), np.zeros(shape, bool)

    def refine(self, blanks: Rows, fillers: Rows) -> None:
        is_read = self._times[blanks, fillers] == self._ends[blanks]
        self._read_next(blanks[~is_read], fillers[~is_read])
        self._add_rare_words(blanks[is_read], fillers[is_read])

    def _read_prefixes(self) -> np.ndarray:
        _, ids, positions, images, words = self._blanks
        for time in range(positions.max()):
            rows = np.flatnonzero(time < positions)
            rows = rows[np.unique(self._firsts[rows, time], return_index=True)[1]]
            seen = None if time or images is None else images[rows]
            self.workspace.read(self._firsts[rows], ids[rows, time], np.full(len(rows), time), seen)
        last = self._firsts[np.arange(len(ids)), positions - 1]
        # The softmax's denominator is the same for all the fillers, so it is left out.
        return -self.workspace.logits(last.repeat(len(words)), np.tile(words, len(ids)))()[0]

    def _read_next(self, blanks: Rows, fillers: Rows) -> None:
        _, ids, positions, _, words = self._blanks
        times = self._times[blanks, fillers]
        slots = self._firsts[blanks, times] + fillers
        new, is_filler = self._unknown(slots, rare=False), times == positions[blanks]
        # Fillers share their pasts, and later steps share their tokens, so each kind is cheaper by itself.
        kinds = [new[is_filler[new]], new[~is_filler[new]]]
        # What does not fill a batch can wait for its judge to ask again, so long as something is done.
        whole = [rows[: len(rows) - len(rows) % self.workspace.large_batch] for rows in kinds]
        kinds = whole if any(map(len, whole)) else kinds
        tokens = np.where(is_filler, words[fillers], ids[blanks, times])
        for rows in kinds:
            self.workspace.read(self._paths(blanks[rows], fillers[rows]), tokens[rows], times[rows])
        read = slots[np.concatenate(kinds)]
        totals = self.workspace.log_totals(read, stop=_COMMON_WORDS)
        self._is_known[0, read] = True
        blanks, fillers, times, slots = np.stack([blanks, fillers, times, slots])[:, self._is_known[0, slots]]
        targets = ids[blanks, times + 1]
        logits = self.workspace.logits(slots, targets)()[0]
        self._totals[0, read] = totals()[0]
        odds = self._totals[0, slots] - logits
        # A rare target is not among the common words, but it is in the denominator too.
        self.losses[blanks, fillers] += np.where(targets < _COMMON_WORDS, odds, np.logaddexp(odds, 0))
        self._logits[blanks, fillers] += logits
        self._times[blanks, fillers] += 1

    def _add_rare_words(self, blanks: Rows, fillers: Rows) -> None:
        times = np.arange(np.size(self._firsts, -1))
        is_scored = self._is_branched[blanks] & (times < self._ends[blanks, None])
        slots = self._paths(blanks, fillers)[is_scored]
        if self._has_rare_words:
            new = slots[self._unknown(slots, rare=True)]
            self._totals[1, new] = self.workspace.log_totals(new, first=_COMMON_WORDS)()[0]
            self._is_known[1, new] = True
        totals = np.bincount(np.nonzero(is_scored)[0], np.logaddexp(*self._totals[:, slots]), len(blanks))
        self.losses[blanks, fillers] = (
            self._own_losses[blanks, fillers] + totals - self._logits[blanks, fillers]
        )
        self.exact[blanks, fillers] = True

    def _paths(self, blanks: Rows, fillers: Rows) -> Int[np.ndarray, "row time"]:
        return self._firsts[blanks] + self._is_branched[blanks] * fillers[:, None]

    def _unknown(self, slots: Rows, *, rare: bool) -> Rows:
        """Return the place of one of each slot whose total is not known."""
        distinct, places = np.unique(slots, return_index=True)
        return places[~self._is_known[int(rare), distinct]]
