"""The LSTM of Wang, Vong, Kim & Lake (2023): one layer, with the output matrix tied to the embeddings.

They report a validation perplexity of 24.80 on SAYCam-S. docs/results.md has our scores.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxchild.models.contract import register
from jaxchild.models.network import Batch, Network, OutputLayer, Step
from jaxchild.models.parts import CausalNetwork, normal_embedding, single_tokens, uniform_weight
from jaxchild.models.spelling import Spelled, SpellingSettings
from jaxchild.ops.cells import CELLS
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, Rows, drop_by_position, drop_by_utterance
from jaxchild.ops.lookup import look_up
from jaxchild.ops.matmul import contract, dense
from jaxchild.ops.packing import Packing
from jaxchild.ops.recurrence import State, hidden_states
from jaxchild.settings import choice, share, whole

# Our own recipe, chosen on Sarah's validation loss alone. docs/results.md has what else was tried.
_RECOMMENDED = {
    "model.width": 256,
    "model.spelling": True,
    "model.embedding_init": "linear",
    "model.dropout": 0.1,
    "model.output_dropout": 0.4,
    "model.output_mask": "utterance",
    "train.batch_size": 64,
    "train.min_batches": 600,
    "train.learning_rate": 0.01,
    "train.weight_decay": 0.1,
    "train.decay_biases": False,
    "train.average_steps": 800,
    "train.patience": 0,
    "train.plateau_factor": 0.3,
    "train.max_epochs": 60,
}


@dataclass(frozen=True)
class LSTMSettings(SpellingSettings):
    kind: str = "lstm"
    width: int = whole(512, most=16_384)
    dropout: float = share(0.5)
    output_dropout: float = share(0.0)
    output_mask: str = choice("position", "utterance")
    embedding_init: str = choice("normal", "linear")


class WithLSTMLayer(Network):
    """The layer's two kernels are the transposes of PyTorch's `weight_ih` and `weight_hh`."""

    def add_lstm_layer(self, keys: PRNGKeyArray) -> None:
        size = self.settings.width
        self.kernel_ih = uniform_weight(keys[0], (size, 4 * size), size)
        self.kernel_hh = uniform_weight(keys[1], (size, 4 * size), size)
        # One bias would give the same function, but Adam would move it half as fast as this pair.
        self.bias_ih = uniform_weight(keys[2], (4 * size,), size)
        self.bias_hh = uniform_weight(keys[3], (4 * size,), size)

    def initial_state(self, batch: Batch, compute: Compute) -> State | None:
        """Return the state before the first token, or None for zeros."""
        return None

    def lstm_states(self, batch: Batch, packing: Packing, compute: Compute, dropout: Dropout | None) -> Rows:
        inputs = look_up(self.word_table(), packing.gather(batch.embedding_ids), compute)
        inputs = drop_by_utterance(inputs, packing, dropout if self.settings.dropout else None)
        projected = self._projected(inputs, packing, compute)
        initial = self.initial_state(batch, compute)
        return hidden_states(projected, self.kernel_hh[...], initial, packing, CELLS["lstm"], compute)

    def _projected(self, inputs: Rows, packing: Packing, compute: Compute) -> Rows:
        bias = self.bias_ih[...] + self.bias_hh[...]
        return dense(inputs, self.kernel_ih[...], bias, packing.used_rows, compute)


@register
class LSTM(Spelled, WithLSTMLayer, CausalNetwork):
    Settings = LSTMSettings
    presets = {"lstm": {}, "recommended": _RECOMMENDED}
    title = "LSTM"
    dropout_settings = ("dropout", "output_dropout")
    operands: ClassVar[tuple[str, ...]] = ("kernel_ih", "kernel_hh", "embedding")
    is_recurrent = True
    steps_by_slices = True

    def __init__(self, settings: LSTMSettings, vocabulary_size: int, key: PRNGKeyArray) -> None:
        size = settings.width
        keys = jax.random.split(key, 6)
        self.settings = settings
        if settings.embedding_init == "normal":
            self.embedding = normal_embedding(keys[0], vocabulary_size, size)
        else:
            self.embedding = uniform_weight(keys[0], (vocabulary_size, size), size)
        self.add_parts()
        self.add_lstm_layer(keys[1:5])
        self.output_bias = uniform_weight(keys[5], (vocabulary_size,), size)

    def states(self, batch: Batch, packing: Packing, compute: Compute, dropout: Dropout | None) -> Rows:
        hidden = self.lstm_states(batch, packing, compute, dropout)
        if dropout is None or not self.settings.output_dropout:
            return hidden
        drop = drop_by_position if self.settings.output_mask == "position" else drop_by_utterance
        return drop(hidden, packing, Dropout(dropout.split()[1].key, dropout.output_rate))

    def output_layer(self) -> OutputLayer:
        weight = self.output_weight[...] if hasattr(self, "output_weight") else self.word_table()
        return OutputLayer(weight, self.output_bias[...])

    def with_operands(self, operands: dict[str, Array]) -> Network:
        # Only the output layer multiplies by the embeddings, so only it reads the rounded copy.
        renamed = {"embedding": "output_weight"}
        return super().with_operands({renamed.get(name, name): values for name, values in operands.items()})

    def step_tables(self) -> Float[Array, "word gates"]:
        return self._projected(self.word_table(), single_tokens(len(self.embedding)), Compute())

    def empty_memory(self, slots: int) -> State:
        return State(*jnp.zeros((2, slots, self.settings.width), jnp.float32))

    def step(self, tables: Float[Array, "word gates"], memory: State, step: Step) -> tuple[Rows, State]:
        before = State(*(kept[step.pasts[:, 0]] for kept in memory))
        if step.images is not None:
            before = self.initial_state(Batch(step.pasts, images=step.images), Compute()) or before
        from_state = contract("ri,io->ro", before.hidden, self.kernel_hh[...], Compute())
        cell = CELLS["lstm"]
        gates = cell.activate(tables[step.tokens[step.token_of]] + from_state[step.past_of])
        after = cell.forward(gates, before.cell_state[step.past_of])
        return after.hidden, jax.tree.map(lambda kept, new: kept.at[step.slots].set(new), memory, after)
