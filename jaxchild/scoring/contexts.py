"""Tokens that are predicted from both sides. Each distinct context has one state and one softmax."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from jaxchild.data.vocabulary import PAD, UNK
from jaxchild.scoring.batches import batch_width
from jaxchild.scoring.sentences import Ids, Rows, Sentences, distinct_rows, to_width
from jaxchild.scoring.stacks import Stack
from jaxchild.scoring.workspace import FIRST_SLOT, Workspace, usual_slots


class Contexts:
    """Some sentences whose contexts fit one workspace. `rows` are their places among all."""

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
