"""Simple recurrent networks with one unit per symbol: Frank et al.'s, and Lewis and Elman's (2001).

Frank et al. report 97.1% to 100% on unseen strings to copy or reverse, and failure on withheld questions.
docs/results.md has our scores.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int, PRNGKeyArray

from jaxchild.data.vocabulary import EOS, PAD, SOS
from jaxchild.errors import InputError
from jaxchild.models.contract import ModelSettings, Transducer, register
from jaxchild.models.network import Batch, Images, Logits, OutputLayer, States, Tokens
from jaxchild.models.parts import CausalNetwork, Predictions, SoftmaxNetwork
from jaxchild.ops.cells import CELLS, gru_gates
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, Rows
from jaxchild.ops.matmul import dense
from jaxchild.ops.packing import Packing, pack
from jaxchild.ops.recurrence import hidden_states
from jaxchild.settings import GeneratedDataSettings, TrainSettings, choice, real, whole

_GATES = {"tanh": 1, "logistic": 1, "gru": 3, "lstm": 4}
# The batch and, for the two transformations, the sizes and updates are the poster's. The rest is ours.
_RECIPE = {
    "train.batch_size": 50,
    "train.loss_per": "sentence",
    "train.clip_norm": 1.0,
    "train.schedule": "cosine",
    "train.max_epochs": 10_000,
    "train.learning_rate": 2e-3,
    "train.weight_decay": 0.0,
}
_UNCUT = {"data.min_count": 1, "data.max_length": 128}
_QUESTIONS = {"train.max_steps": 295_000, "train.optimizer": "muon", "train.weight_decay": 0.05}
_REVERSAL = {"train.max_steps": 120_000, "train.learning_rate": 1e-3}


@dataclass(frozen=True)
class SRNSettings(ModelSettings):
    kind: str = "srn"
    width: int = whole(100, most=16_384)
    cell: str = choice("tanh", "logistic", "gru", "lstm")
    init_range: float = real(0.01, "a number above 0", lambda v: v > 0)


@dataclass(frozen=True)
class PredictingSRNSettings(SRNSettings):
    kind: str = "srn_prediction"


class _LocalistNetwork(SoftmaxNetwork):
    Data = GeneratedDataSettings
    paper = (
        "Frank, Mathis, Gussine, Stowe and Vindiola, Question Formation, Neural Networks and the Poverty of "
        "the Stimulus"
    )
    open_choices = (
        ("activation and output", "tanh, and a softmax; the state starts at zero for each sequence"),
        ("optimiser", "Adam, or Muon for questions; cosine decay; the gradient's norm clipped at 1"),
        ("weights kept", "those with the lowest validation loss, which has no withheld question"),
        ("test items", "set aside by a hash before sampling, so that short ones are tested too"),
        ("grammar", "our rules over 31 of the poster's words, and sentences of at most 11 words"),
        ("word prediction", "all of its sizes"),
        ("the bigram objection", "our templates and word lists"),
    )
    first_id: ClassVar[int]
    """The id of unit 0. A lower id has no unit: as input it is all zeros, and it is never a target."""

    @classmethod
    def check(cls, settings: SRNSettings, train: TrainSettings | None, data: GeneratedDataSettings) -> None:
        if data.task == "reversal" and (data.withheld_share or not cls.is_a(Transducer)):
            raise InputError("data.task=reversal cannot be used with word prediction or data.withheld_share.")

    def __init__(self, settings: SRNSettings, vocabulary_size: int, key: PRNGKeyArray) -> None:
        size, units = settings.width, vocabulary_size - self.first_id
        gates = _GATES[settings.cell] * size
        keys = iter(jax.random.split(key, 5))

        def small(*shape: int) -> nnx.Param:
            return nnx.Param(settings.init_range * jax.random.uniform(next(keys), shape, jnp.float32, -1, 1))

        self.settings = settings
        self.embedding = small(units, gates)
        self.kernel_hh = small(size, gates)
        # A GRU has one more bias, inside its reset gate.
        self.bias = small(gates + size if settings.cell == "gru" else gates)
        self.output_weight = small(units, size)
        self.output_bias = small(units)

    def states(self, batch: Batch, packing: Packing, compute: Compute, dropout: Dropout | None) -> Rows:
        units, gates = self.embedding[...].shape
        localist = jax.nn.one_hot(packing.gather(batch.tokens) - self.first_id, units, dtype=jnp.float32)
        projected = dense(localist, self.embedding[...], self.bias[...][:gates], packing.used_rows, compute)
        kernel = self.kernel_hh[...]
        if self.settings.cell == "gru":
            projected, kernel = gru_gates(projected, kernel, self.bias[...][gates:])
        return hidden_states(projected, kernel, None, packing, CELLS[self.settings.cell], compute)

    def output_layer(self) -> OutputLayer:
        return OutputLayer(self.output_weight[...], self.output_bias[...])


@register
class SRN(_LocalistNetwork, Transducer):
    """Reads a sequence and a cue, and from the cue's step on writes its answer and an end mark.

    A row is SOS, the input with its cue, SOS, the answer, EOS. Nothing is shown after the cue.
    """

    Settings = SRNSettings
    presets = {
        "srn_questions": _RECIPE | _UNCUT | _QUESTIONS,
        "srn_reversal": _RECIPE | _UNCUT | _REVERSAL | {"data.task": "reversal", "data.examples": 72_000},
    }
    title = "SRN"
    first_id = EOS
    unread_tokens = 3

    def __call__(self, tokens: Tokens, images: Images | None = None) -> Logits:
        # Token t + 1 of the answer is written at step t - 2, since neither SOS takes a step.
        by_step = self.output_layer().logits(self._every_step(_shown(tokens)))
        by_token = jnp.pad(by_step, ((0, 0), (2, 0), (0, 0)))[:, : tokens.shape[1]]
        return jnp.pad(by_token, ((0, 0), (0, 0), (self.first_id, 0)), constant_values=-jnp.inf)

    def hidden_states(self, tokens: Tokens, images: Images | None = None) -> States:
        return jnp.pad(self._every_step(_shown(tokens)), ((0, 0), (1, 0), (0, 0)))

    def predictions(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Predictions:
        tokens = jnp.asarray(batch.tokens)
        packing = pack(self.row_counts(tokens), tokens.shape[1] - 3, compute, batch.first_rows)
        rows = self.states(Batch(_shown(tokens)), packing, compute, None)
        targets = jnp.where(_is_past_cue(tokens)[:, 2:-1], tokens[:, 3:], PAD)
        units, is_target = targets - self.first_id, packing.is_filled & (targets >= self.first_id)
        return Predictions(self.output_layer(), rows, packing, jnp.maximum(units, 0), is_target, ahead=3)

    def answers(self, inputs: Tokens, longest: int, compute: Compute) -> Int[Array, "batch longest"]:
        """Unlike a decoder, it is never shown the words that it has written."""
        shown, cues = jnp.pad(inputs[:, 1:], ((0, 0), (0, longest))), (inputs != PAD).sum(axis=1) - 2
        written = self.output_layer().logits(self._every_step(shown)).argmax(axis=2) + self.first_id
        return jnp.take_along_axis(written, cues[:, None] + jnp.arange(longest)[None], axis=1)

    def word_vectors(self) -> None:
        return None

    def _every_step(self, shown: Tokens) -> States:
        packing = pack(jnp.full(len(shown), shown.shape[1]), shown.shape[1], Compute())
        return packing.spread(self.states(Batch(shown), packing, Compute(), None))


def _is_past_cue(tokens: Tokens) -> Array:
    return jnp.cumsum(jnp.asarray(tokens) == SOS, axis=1) > 1


def _shown(tokens: Tokens) -> Array:
    """The input at each step: the sequence and its cue, and then nothing."""
    return jnp.where(_is_past_cue(tokens), PAD, tokens)[:, 1:]


@register
class PredictingSRN(_LocalistNetwork, CausalNetwork):
    """The poster gives no sizes for this network, so all of them are ours."""

    Settings = PredictingSRNSettings
    presets = {"srn_prediction": _RECIPE | {"train.max_steps": 20_000}}
    title = "SRN"
    first_id = PAD
