"""The LSTM of Wang et al.: one layer, with the output matrix tied to the embeddings."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxchild.models.network import Batch, Compute, Losses, Network, Noise, normal_embedding, uniform_weight
from jaxchild.ops.cells import CELLS
from jaxchild.ops.matmul import dense
from jaxchild.ops.packing import drop_by_position, drop_by_utterance, pack
from jaxchild.ops.recurrence import State, hidden_states
from jaxchild.ops.softmax import softmax_losses
from jaxchild.settings import LSTMSettings


class LSTM(Network):
    """The two kernels are the transposes of PyTorch's `weight_ih` and `weight_hh`."""

    objective = "causal"

    def __init__(self, settings: LSTMSettings, words: int, key: PRNGKeyArray) -> None:
        width = settings.width
        keys = jax.random.split(key, 6)
        self.settings = settings
        if settings.embedding_init == "normal":
            self.embedding = normal_embedding(keys[0], words, width)
        else:
            self.embedding = uniform_weight(keys[0], (words, width), width)
        self.kernel_ih = uniform_weight(keys[1], (width, 4 * width), width)
        self.kernel_hh = uniform_weight(keys[2], (width, 4 * width), width)
        # One bias would give the same function, but Adam would move it half as fast as this pair.
        self.bias_ih = uniform_weight(keys[3], (4 * width,), width)
        self.bias_hh = uniform_weight(keys[4], (4 * width,), width)
        self.output_bias = uniform_weight(keys[5], (words,), width)

    def initial_state(self, batch: Batch, compute: Compute) -> State | None:
        """None stands for zeros."""
        return None

    def losses(self, batch: Batch, compute: Compute, noise: Noise | None = None) -> Losses:
        tokens = jnp.asarray(batch.tokens)
        packing = pack(self.row_counts(tokens), tokens.shape[1] - 1, compute)
        inputs = self.embedding[...].at[packing.gather(tokens[:, :-1])].get(mode="clip")
        inputs = drop_by_utterance(inputs, packing, noise if self.settings.dropout else None)
        bias = self.bias_ih[...] + self.bias_hh[...]
        projected = dense(inputs, self.kernel_ih[...], bias, packing.used_rows, compute)
        initial = self.initial_state(batch, compute)
        hidden = hidden_states(projected, self.kernel_hh[...], initial, packing, CELLS["lstm"], compute)
        if noise is not None and self.settings.output_dropout:
            hidden = drop_by_position(hidden, packing, Noise(noise.split()[1].key, noise.output_dropout))
        targets = packing.gather(tokens[:, 1:])
        losses = softmax_losses(
            hidden, self.embedding[...], self.output_bias[...], targets, packing.used_rows, compute
        )
        return Losses.of_next_tokens(packing.spread(losses), packing.is_filled)
