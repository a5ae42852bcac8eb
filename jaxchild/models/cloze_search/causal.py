"""Read on from a blank under many fillers, a token at a time, sharing everything before the blank.

This is NumPy because the number of rows changes at every step, and JAX would compile for each.
"""

from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

Rows = Int[np.ndarray, " rows"]
Logits = Float[np.ndarray, "rows words"]

# Large enough for the matrix products, and small enough that the rest stays in the cache.
_ROWS_AT_ONCE = 384


class Reader(Protocol):
    """A causal model's states: one after a prefix, and one for each branch that goes on from there."""

    first_logits: Float[np.ndarray, "1 words"]

    def read(self, branches: Rows, steps: Rows, tokens: Rows) -> Logits:
        """Give each branch its next token, which follows `steps` others since the prefix."""


class PartialFilling:
    """A `jaxchild.evaluation.blanks.Filling`, which starts with the loss of each filler itself."""

    def __init__(self, reader: Reader, rest: Int[np.ndarray, " time"], ids: Int[np.ndarray, " word"]) -> None:
        """`rest` is the encoded row from the blank to EOS."""
        self._reader, self._rest, self._ids = reader, rest, ids
        self._steps = np.zeros(len(ids), int)
        logits = reader.first_logits[0]
        self.losses = _log_total(logits.astype(np.float64)[None]) - logits[ids]
        self.exact = np.zeros(len(ids), bool)

    def refine(self, chosen: Rows) -> None:
        for branches in np.array_split(chosen, -(-len(chosen) // _ROWS_AT_ONCE)):
            steps = self._steps[branches]
            logits = self._reader.read(
                branches, steps, np.where(steps, self._rest[steps], self._ids[branches])
            )
            right = logits[np.arange(len(branches)), self._rest[steps + 1]]
            self.losses[branches] += _log_total(logits) - right
        self._steps[chosen] += 1
        self.exact = self._steps == len(self._rest) - 1


def _log_total(logits: Logits) -> Float[np.ndarray, " rows"]:
    """The log of the softmax's denominator. It overwrites `logits`."""
    largest = logits.max(1, keepdims=True)
    logits -= largest
    return np.log(np.exp(logits, out=logits).sum(1), dtype=np.float64) + largest[:, 0]
