"""The LSTM's step in NumPy, for many branches from one prefix."""

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxchild.models.captioning import CaptioningLSTM
from jaxchild.models.lstm import LSTM
from jaxchild.models.network import Batch
from jaxchild.ops.compute import Compute
from jaxchild.ops.recurrence import State
from jaxchild.scoring.cloze_search.causal import OutputLayer, PartialFilling, Rows, Units
from jaxchild.scoring.cloze_search.words import Ids, Row

Initial = Float[np.ndarray, "2 1 width"]


class LSTMTables:
    """An LSTM's weights, with every word's input projection worked out once."""

    def __init__(self, network: LSTM) -> None:
        embedding, kernel_ih, kernel_hh, bias_ih, bias_hh, output_bias = (
            np.asarray(getattr(network, name)[...], np.float32)
            for name in ("embedding", "kernel_ih", "kernel_hh", "bias_ih", "bias_hh", "output_bias")
        )
        # tanh(x) = 2 sigmoid(2 x) - 1, so at these scales one exponential serves all four gates.
        scales = np.repeat(np.array([-1, -1, -2, -1], np.float32), embedding.shape[1])
        self.inputs = (embedding @ kernel_ih + bias_ih + bias_hh) * scales
        self.recurrent = kernel_hh * scales
        self.output = OutputLayer(embedding, output_bias)

    def fill(self, row: Row, blank: int, ids: Ids, initial: Initial | None = None) -> PartialFilling:
        if initial is None:
            initial = np.zeros((2, 1, len(self.recurrent)), np.float32)
        return PartialFilling(_Reader(self, initial, row[:blank], len(ids)), self.output, row[blank:], ids)


def initial_state(network: CaptioningLSTM, image: Float[np.ndarray, " feature"]) -> Initial:
    return np.array(_state_from(network, image[None]))


@jax.jit
def _state_from(network: CaptioningLSTM, images: Float[Array, "1 feature"]) -> State:
    return network.initial_state(Batch(np.zeros((1, 0), np.int32), images=images), Compute())


class _Reader:
    def __init__(self, tables: LSTMTables, initial: Initial, prefix: Row, branches: int) -> None:
        self._tables = tables
        hidden, cell = initial
        for token in prefix:
            hidden, cell = _lstm_step(tables.inputs[token] + hidden @ tables.recurrent, cell)
        self.after_prefix = hidden
        self._first_recurrent = hidden @ tables.recurrent
        self._hidden, self._cell = hidden.repeat(branches, 0), cell.repeat(branches, 0)

    def read(self, branches: Rows, steps: Rows, tokens: Rows) -> Units:
        gates = self._tables.inputs[tokens]
        gates += self._hidden[branches] @ self._tables.recurrent if steps.any() else self._first_recurrent
        hidden, self._cell[branches] = _lstm_step(gates, self._cell[branches])
        self._hidden[branches] = hidden
        return hidden


def _lstm_step(scaled_gates: Float[np.ndarray, "rows four_widths"], cell: Units) -> tuple[Units, Units]:
    # An overflow is a gate that is shut, and dividing by it gives the right zero.
    with np.errstate(over="ignore"):
        reciprocals = np.exp(scaled_gates, out=scaled_gates)
    reciprocals += 1
    admit, forget, candidate, output = reciprocals.reshape(len(cell), 4, -1).swapaxes(0, 1)
    cell = cell / forget + (2 / candidate - 1) / admit
    return np.tanh(cell) / output, cell
