"""The captioning LSTM of Wang, Vong, Kim & Lake (2023): the LSTM, started from an image's features.

They report a validation perplexity of 22.10 on SAYCam-S, against 24.80 without images. See docs/vision.md.
"""

from dataclasses import dataclass, fields, replace

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxchild.models.contract import SHUFFLED_FRAMES, TEXT_ONLY, ModelSettings, SeesImages, register
from jaxchild.models.lstm import LSTM, LSTMSettings
from jaxchild.models.network import Batch
from jaxchild.models.parts import uniform_weight, unit
from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import affine
from jaxchild.ops.recurrence import State
from jaxchild.settings import choice, whole


@dataclass(frozen=True)
class CaptioningSettings(LSTMSettings):
    kind: str = "captioning_lstm"
    frames: str = choice("aligned", "shuffled", "shuffled_in_session")
    # Filled in from the features.
    feature_width: int | None = whole(None, optional=True)


@register
class CaptioningLSTM(LSTM, SeesImages):
    """A seed's text weights start as that seed's do in the plain LSTM, which pairs the two runs."""

    Settings = CaptioningSettings
    presets = {"captioning_lstm": {}}
    title = "captioning LSTM"
    operands = (*LSTM.operands, "project_weight", "state_weight")

    @classmethod
    def controls(cls, settings: CaptioningSettings) -> dict[str, ModelSettings]:
        if settings.frames != "aligned":
            return {}
        names = [entry.name for entry in fields(LSTMSettings) if entry.name != "kind"]
        text_only = LSTMSettings(**{name: getattr(settings, name) for name in names})
        return {TEXT_ONLY: text_only, SHUFFLED_FRAMES: replace(settings, frames="shuffled")}

    def __init__(self, settings: CaptioningSettings, vocabulary_size: int, key: PRNGKeyArray) -> None:
        super().__init__(settings, vocabulary_size, key)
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
        seen = unit(affine(images, self.project_weight[...], self.project_bias[...], compute))
        both = affine(seen, self.state_weight[...], self.state_bias[...], compute)
        return State(*jnp.split(both, 2, axis=1))
