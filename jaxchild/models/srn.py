"""Simple recurrent networks with one unit per symbol: Frank et al.'s, and Lewis and Elman's."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxchild.data.vocabulary import EOS, PAD, SOS
from jaxchild.models.network import Batch, Compute, Losses, Network, Noise
from jaxchild.ops.cells import CELLS, Units
from jaxchild.ops.matmul import dense, project
from jaxchild.ops.packing import Packing, pack
from jaxchild.ops.recurrence import hidden_states
from jaxchild.ops.softmax import softmax_losses
from jaxchild.settings import SRNSettings

_GATES = {"tanh": 1, "logistic": 1, "gru": 3, "lstm": 4}
Ids = Int[Array, "batch time"]


class _SRNBase(Network):
    first_id: ClassVar[int]
    """The id of unit 0. A lower id has no unit: as input it is all zeros, and it is never a target."""

    def __init__(self, settings: SRNSettings, words: int, key: PRNGKeyArray) -> None:
        width, units, gates = settings.width, words - self.first_id, _GATES[settings.cell] * settings.width
        keys = iter(jax.random.split(key, 5))

        def small(*shape: int) -> nnx.Param:
            return nnx.Param(settings.init_range * jax.random.uniform(next(keys), shape, jnp.float32, -1, 1))

        self.settings = settings
        self.embedding = small(units, gates)
        self.kernel_hh = small(width, gates)
        # A GRU has one more bias, inside its reset gate.
        self.bias = small(gates + width * (settings.cell == "gru"))
        self.output_weight = small(units, width)
        self.output_bias = small(units)

    def inputs_and_targets(self, tokens: Ids) -> tuple[Ids, Ids]:
        """What is shown and what is wanted at each step, with PAD for nothing."""
        raise NotImplementedError

    def losses(self, batch: Batch, compute: Compute, noise: Noise | None = None) -> Losses:
        tokens = jnp.asarray(batch.tokens)
        inputs, targets = self.inputs_and_targets(tokens)
        packing = pack(self.row_counts(tokens), inputs.shape[1], compute)
        hidden = self._hidden(inputs, packing, compute)
        units = jnp.maximum(packing.gather(targets) - self.first_id, 0)
        losses = softmax_losses(
            hidden, self.output_weight[...], self.output_bias[...], units, packing.used_rows, compute
        )
        is_target = packing.is_filled & (targets >= self.first_id)
        before_first = ((0, 0), (tokens.shape[1] - targets.shape[1], 0))
        values = jnp.where(is_target, packing.spread(losses), 0.0)
        return Losses(jnp.pad(values, before_first), jnp.pad(is_target, before_first))

    def logits(self, inputs: Ids) -> Float[Array, "batch time unit"]:
        """The output layer at every step of `inputs`, before its softmax."""
        packing = pack(jnp.full(len(inputs), inputs.shape[1]), inputs.shape[1], Compute())
        rows = project(self._hidden(inputs, packing, Compute()), self.output_weight[...], Compute())
        return packing.spread(rows + self.output_bias[...][None])

    def _hidden(self, inputs: Ids, packing: Packing, compute: Compute) -> Units:
        (units, gates), width = self.embedding[...].shape, self.settings.width
        localist = jax.nn.one_hot(packing.gather(inputs) - self.first_id, units, dtype=jnp.float32)
        projected = dense(localist, self.embedding[...], self.bias[...][:gates], packing.used_rows, compute)
        kernel = self.kernel_hh[...]
        if self.settings.cell == "gru":
            inner_bias = jnp.broadcast_to(self.bias[...][gates:], (len(projected), width))
            projected = jnp.concatenate([projected, inner_bias], axis=1)
            kernel = jnp.concatenate(
                [kernel[:, : 2 * width], jnp.zeros_like(kernel[:, :width]), kernel[:, 2 * width :]], axis=1
            )
        return hidden_states(projected, kernel, None, packing, CELLS[self.settings.cell], compute)


class SRN(_SRNBase):
    """Reads a sequence and a cue, and from the cue's step on writes its answer and an end mark.

    A row is SOS, the input with its cue, SOS, the answer, EOS. Nothing is shown after the cue.
    """

    objective = "transformation"
    first_id = EOS

    @classmethod
    def row_counts(cls, tokens: Int[Array | np.ndarray, "*batch time"]) -> Int[Array | np.ndarray, "*batch"]:
        return (tokens[..., 3:] != PAD).sum(-1)

    def inputs_and_targets(self, tokens: Ids) -> tuple[Ids, Ids]:
        cue_step = (tokens[:, 2:] == SOS).argmax(axis=1)[:, None]
        step = jnp.arange(tokens.shape[1] - 3)[None]
        return jnp.where(step <= cue_step, tokens[:, 1:-2], PAD), jnp.where(
            step >= cue_step, tokens[:, 3:], PAD
        )


class PredictingSRN(_SRNBase):
    objective = "causal"
    first_id = PAD

    def inputs_and_targets(self, tokens: Ids) -> tuple[Ids, Ids]:
        return tokens[:, :-1], tokens[:, 1:]
