"""Sentences as a tree of prefixes. A causal network computes each prefix's state and softmax once."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxchild.data.vocabulary import PAD
from jaxchild.scoring.sentences import Rows, Sentences
from jaxchild.scoring.stacks import Stack
from jaxchild.scoring.workspace import FIRST_SLOT, Workspace, usual_slots


class PrefixTree:
    """Some sentences whose prefixes fit one workspace. `rows` are their places among all."""

    def __init__(self, sentences: Sentences, rows: Rows) -> None:
        self.rows = rows
        self._ids, self._images = sentences.ids[rows], sentences.images_of(rows)
        self._is_new_prefix, self._is_new_token = _novelties(sentences, rows)
        self._paths = _numbered(self._is_new_prefix.T).T + FIRST_SLOT

    @classmethod
    def covering(cls, stack: Stack, sentences: Sentences, rows: Rows) -> Iterator["PrefixTree"]:
        # A tree's first sentence shares nothing, so room is left for the whole of one.
        room = max(1, usual_slots(stack) - FIRST_SLOT - 2 * sentences.lengths[rows].max())
        trees = _novelties(sentences, rows)[0].sum(axis=1).cumsum() // room
        for part in np.split(rows, np.flatnonzero(np.diff(trees)) + 1):
            yield cls(sentences, part)

    def losses(self, stack: Stack) -> Float[np.ndarray, "seed row time"]:
        prefixes = int(self._is_new_prefix.sum())
        with Workspace(stack, FIRST_SLOT + prefixes) as workspace:
            for time, is_new in enumerate(self._is_new_prefix.T):
                rows = np.flatnonzero(is_new)
                images = None if time or self._images is None else self._images[rows]
                workspace.read(self._paths[rows], self._ids[rows, time], np.full(len(rows), time), images)
            # Time comes first in both numberings.
            slots, targets = self._paths.T[self._is_new_token.T], self._ids.T[1:][self._is_new_token.T]
            totals = workspace.log_totals(FIRST_SLOT + np.arange(prefixes))
            logits = workspace.logits(slots, targets)
        distinct = np.maximum(totals().take(slots - FIRST_SLOT, axis=1) - logits(), 0)
        # The first entry is the 0 of what is no target.
        entries = np.zeros(self._ids.shape, int)
        entries[:, 1:] = (1 + _numbered(self._is_new_token.T).T) * (self._ids[:, 1:] != PAD)
        return np.pad(distinct, ((0, 0), (1, 0))).take(entries, axis=1)


def _novelties(
    sentences: Sentences, rows: Rows
) -> tuple[Bool[np.ndarray, "row time-1"], Bool[np.ndarray, "row time-1"]]:
    """Where a prefix that predicts a token, and where that token after it, is not in the row before."""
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
