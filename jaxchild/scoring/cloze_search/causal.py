"""Read on from a blank under many fillers, a token at a time, sharing everything before the blank.

This is NumPy because the number of rows changes at every step, and JAX would compile for each.
"""

from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

from jaxchild.scoring.cloze_search.words import Ids, Row

Rows = Int[np.ndarray, " rows"]
Units = Float[np.ndarray, "rows width"]

# Large enough for the matrix products, and small enough that the rest stays in the cache.
_ROWS_AT_ONCE = 384
# Ids are in order of frequency, so these few hold most of the probability.
_COMMON_WORDS = 384


class Reader(Protocol):
    """A causal model's states: one after a prefix, and one for each branch that goes on from there."""

    after_prefix: Float[np.ndarray, "1 width"]

    def read(self, branches: Rows, steps: Rows, tokens: Rows) -> Units:
        """Give each branch a token, its `steps`-th since the prefix. Returns the output layer's input."""


class OutputLayer:
    """A softmax, split between the common words and the rest."""

    def __init__(self, weight: Float[np.ndarray, "words width"], bias: Float[np.ndarray, " words"]) -> None:
        self._weight, self._bias = weight, bias
        self._parts = [
            (np.ascontiguousarray(weight[part].T), bias[part])
            for part in (slice(_COMMON_WORDS), slice(_COMMON_WORDS, None))
        ]

    def losses(self, units: Float[np.ndarray, "1 width"]) -> Float[np.ndarray, " words"]:
        logits = (self._weight @ units[0] + self._bias).astype(np.float64)
        return _log_total(logits[None].copy()) - logits

    def odds(self, units: Units, targets: Rows, *, rare: bool) -> Float[np.ndarray, " rows"]:
        """The log of the common (or rare) words' summed probability over the target's."""
        weight, bias = self._parts[rare]
        if not len(bias):
            return np.full(len(units), -np.inf)
        logits = units @ weight
        logits += bias
        return _log_total(logits) - np.einsum("rw,rw->r", units, self._weight[targets]) - self._bias[targets]


class PartialFilling:
    """A `jaxchild.evaluation.blanks.Filling`, which starts with the loss of each filler itself.

    Each refinement reads one more token, and scores it against the common words alone. A part of the
    softmax's denominator is less than the whole, so that too is a lower bound on the loss. The last
    refinement adds the rare words at every step, which makes the loss exact.
    """

    def __init__(self, reader: Reader, output: OutputLayer, rest: Row, ids: Ids) -> None:
        """`rest` is the encoded row from the blank to EOS."""
        self._reader, self._output, self._rest, self._ids = reader, output, rest, ids
        self._steps = np.zeros(len(ids), int)
        self._units = np.empty((len(rest) - 1, len(ids), reader.after_prefix.shape[1]), np.float32)
        self._common_odds = np.empty(self._units.shape[:2])
        self._own_losses = output.losses(reader.after_prefix)[ids]
        self.losses = self._own_losses.copy()
        self.exact = np.zeros(len(ids), bool)

    def refine(self, chosen: Rows) -> None:
        steps, length = self._steps[chosen], len(self._units)
        # First steps go by themselves, for they share their state and so are much cheaper.
        for group in (chosen[steps == 0], chosen[(steps > 0) & (steps < length)]):
            for branches in _chunks(group, _ROWS_AT_ONCE):
                self._read(branches)
        for branches in _chunks(chosen[steps == length], max(1, _ROWS_AT_ONCE // length)):
            self._add_rare_words(branches)

    def _read(self, branches: Rows) -> None:
        steps = self._steps[branches]
        units = self._reader.read(branches, steps, np.where(steps, self._rest[steps], self._ids[branches]))
        targets = self._rest[steps + 1]
        odds = self._output.odds(units, targets, rare=False)
        self._units[steps, branches], self._common_odds[steps, branches] = units, odds
        # A rare target is not among the common words, but it is in the denominator too.
        self.losses[branches] += np.where(targets < _COMMON_WORDS, odds, np.logaddexp(odds, 0))
        self._steps[branches] += 1

    def _add_rare_words(self, branches: Rows) -> None:
        units = self._units[:, branches].reshape(-1, self._units.shape[2])
        odds = self._output.odds(units, self._rest[1:].repeat(len(branches)), rare=True)
        later_losses = np.logaddexp(self._common_odds[:, branches], odds.reshape(-1, len(branches)))
        self.losses[branches] = self._own_losses[branches] + later_losses.sum(0)
        self.exact[branches] = True


def _chunks(rows: Rows, most: int) -> list[Rows]:
    return np.array_split(rows, -(-len(rows) // most)) if len(rows) else []


def _log_total(logits: Float[np.ndarray, "rows words"]) -> Float[np.ndarray, " rows"]:
    """The log of the summed exponentials. It overwrites `logits`."""
    largest = logits.max(1, keepdims=True)
    logits -= largest
    return np.log(np.exp(logits, out=logits).sum(1), dtype=np.float64) + largest[:, 0]
