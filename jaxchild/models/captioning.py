"""The captioning LSTM of Wang et al.: the LSTM, started from an image's features."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxchild.models.lstm import LSTM
from jaxchild.models.network import Batch, Compute, uniform_weight
from jaxchild.ops.matmul import affine
from jaxchild.ops.recurrence import State
from jaxchild.settings import CaptioningSettings

# PyTorch's `normalize` never divides by less.
_SMALLEST_NORM = 1e-12


class CaptioningLSTM(LSTM):
    """A seed's text weights start as that seed's do in the plain LSTM, which pairs the two runs."""

    def __init__(self, settings: CaptioningSettings, words: int, key: PRNGKeyArray) -> None:
        super().__init__(settings, words, key)
        features, width = settings.feature_width, settings.width
        assert features is not None
        keys = jax.random.split(jax.random.fold_in(key, 2**31), 4)
        self.project_weight = uniform_weight(keys[0], (width, features), features)
        self.project_bias = uniform_weight(keys[1], (width,), features)
        self.state_weight = uniform_weight(keys[2], (2 * width, width), width)
        self.state_bias = uniform_weight(keys[3], (2 * width,), width)

    def initial_state(self, batch: Batch, compute: Compute) -> State:
        if batch.images is None:
            raise ValueError("A captioning model needs an image for each utterance.")
        images = jnp.asarray(batch.images, jnp.float32)
        seen = affine(images, self.project_weight[...], self.project_bias[...], compute)
        seen /= jnp.sqrt(jnp.maximum((seen**2).sum(axis=1, keepdims=True), _SMALLEST_NORM**2))
        return State(
            *jnp.split(affine(seen, self.state_weight[...], self.state_bias[...], compute), 2, axis=1)
        )
