"""The LSTM's step in NumPy, for many branches from one prefix."""

import numpy as np
from jaxtyping import Float

from jaxchild.models.cloze_search.causal import Logits, PartialFilling, Rows
from jaxchild.models.cloze_search.words import Ids, Row
from jaxchild.models.lstm import LSTM


class LSTMTables:
    """An LSTM's weights, with every word's input projection worked out once."""

    def __init__(self, network: LSTM) -> None:
        embedding, kernel_ih, kernel_hh, bias_ih, bias_hh, self.output_bias = (
            np.asarray(getattr(network, name)[...], np.float32)
            for name in ("embedding", "kernel_ih", "kernel_hh", "bias_ih", "bias_hh", "output_bias")
        )
        # sigmoid(x) = (1 + tanh(x / 2)) / 2, so with these halves one tanh serves all four gates.
        halves = np.repeat(np.float32([0.5, 0.5, 1, 0.5]), embedding.shape[1])
        self.inputs = (embedding @ kernel_ih + bias_ih + bias_hh) * halves
        self.recurrent = kernel_hh * halves
        self.output = np.ascontiguousarray(embedding.T)

    def fill(self, row: Row, blank: int, ids: Ids) -> PartialFilling:
        return PartialFilling(_Reader(self, row[:blank], len(ids)), row[blank:], ids)


class _Reader:
    def __init__(self, tables: LSTMTables, prefix: Row, branches: int) -> None:
        self._tables = tables
        hidden = cell = np.zeros((1, len(tables.output)), np.float32)
        for token in prefix:
            hidden, cell = _lstm_step(tables.inputs[token] + hidden @ tables.recurrent, cell)
        self.first_logits = hidden @ tables.output + tables.output_bias
        self._first_recurrent = hidden @ tables.recurrent
        self._hidden, self._cell = np.empty((branches, hidden.shape[1]), np.float32), cell.repeat(branches, 0)

    def read(self, branches: Rows, steps: Rows, tokens: Rows) -> Logits:
        gates, later = self._tables.inputs[tokens], steps > 0
        if later.all():
            gates += self._hidden[branches] @ self._tables.recurrent
        else:
            gates[~later] += self._first_recurrent
            gates[later] += self._hidden[branches[later]] @ self._tables.recurrent
        hidden, self._cell[branches] = _lstm_step(gates, self._cell[branches])
        self._hidden[branches] = hidden
        logits = hidden @ self._tables.output
        logits += self._tables.output_bias
        return logits


def _lstm_step(
    halved_gates: Float[np.ndarray, "rows four_widths"], cell: Float[np.ndarray, "rows width"]
) -> tuple[Float[np.ndarray, "rows width"], Float[np.ndarray, "rows width"]]:
    admit, forget, candidate, output = np.split(np.tanh(halved_gates, out=halved_gates), 4, axis=1)
    cell = ((1 + forget) * cell + (1 + admit) * candidate) / 2
    return (1 + output) * np.tanh(cell) / 2, cell
