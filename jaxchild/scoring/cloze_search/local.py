"""N-grams and CBOW, where a filler changes only the losses near it."""

import numpy as np
from jaxtyping import Float

from jaxchild.data.vocabulary import PAD
from jaxchild.evaluation.blanks import ExactFilling, Filling
from jaxchild.models.cbow import CBOW
from jaxchild.models.ngram import NGram
from jaxchild.scoring.cloze_search.words import Ids, Row


def fill_ngram(ngram: NGram, row: Row, blank: int, ids: Ids) -> Filling:
    """Only the n-grams that hold the blank differ from one filler to the next."""
    start = max(0, blank - max(1, ngram.order - 1))
    windows = np.tile(row[start : blank + ngram.order], (len(ids), 1))
    windows[:, blank - start] = ids
    return ExactFilling(ngram.token_losses(windows)[:, blank - start :].sum(1))


class CBOWTables:
    """A filler changes three losses: its own, and its two neighbours'.

    CBOW's logits are a sum of one row of a table for each neighbour, so the softmax's denominator is a dot
    product of two rows of that table's exponential.
    """

    def __init__(self, network: CBOW) -> None:
        embedding = np.array(network.embedding[...], np.float64)
        embedding[PAD] = 0
        logits = embedding @ np.asarray(network.output_weight[...], np.float64).T / 2
        logits -= logits.max(1, keepdims=True)
        self._factors = np.exp(logits, out=logits)
        self._totals = self._factors @ self._factors.T

    def fill(self, row: Row, blank: int, ids: Ids) -> Filling:
        far_left, left, _, right, far_right = np.pad(row, 2, constant_values=PAD)[blank : blank + 5]
        return ExactFilling(
            self._loss(far_left, left, ids) + self._loss(left, ids, right) + self._loss(ids, right, far_right)
        )

    def _loss(self, left: int | Ids, target: int | Ids, right: int | Ids) -> Float[np.ndarray, " word"]:
        return -np.log(self._factors[left, target] * self._factors[right, target] / self._totals[left, right])
