"""CVCL, of Vong, Wang, Orhan & Lake (2024), which embeds each utterance near the image that was in view.

On SAYCam-S it picks the named Konkle object out of four in 34.7% of trials. docs/results.md has our scores.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxchild.data.vocabulary import PAD
from jaxchild.errors import InputError
from jaxchild.models.contract import SHUFFLED_FRAMES, Matcher, ModelSettings, Objective, register
from jaxchild.models.lstm import WithLSTMLayer
from jaxchild.models.network import Batch, Images, Network, States, Tokens, Total
from jaxchild.models.parts import in_rows_of, normal_embedding, uniform_weight, unit
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, Rows
from jaxchild.ops.lookup import look_up
from jaxchild.ops.matmul import affine, contract
from jaxchild.ops.packing import Packing, pack
from jaxchild.settings import TrainSettings, choice, real, share, whole

Vectors = Float[Array, "batch width"]
# The loss grows with the batch, so validation keeps the authors' size whatever training uses.
_VALIDATED_TOGETHER = 16


@dataclass(frozen=True)
class GroundingSettings(ModelSettings):
    temperature: float = real(0.07, "a number above 0", lambda v: v > 0)
    frames: str = choice("aligned", "shuffled", "shuffled_in_session")
    image_network: str = choice("trained", "untrained")
    # Filled in from the features.
    feature_width: int | None = whole(None, optional=True)


@dataclass(frozen=True)
class ContrastiveSettings(GroundingSettings):
    """Dropout applies only to the LSTM encoder, as in the authors' code."""

    kind: str = "contrastive"
    encoder: str = choice("mean", "lstm")
    width: int = whole(512, most=16_384)
    dropout: float = share(0.5)


class Grounded(Network, Matcher):
    """The image layer and the contrastive loss, which the joint model shares."""

    paper = (
        "Vong, Wang, Orhan and Lake (2024), Grounded Language Acquisition Through the Eyes and Ears of a "
        "Single Child"
    )
    shuffled_splits = ("train",)
    unread_tokens = 0

    @classmethod
    def check(cls, settings: Any, train: TrainSettings | None, data: Any) -> None:
        if train and train.batch_size < 2:
            raise InputError("A contrastive loss compares pairs. Raise train.batch_size to 2 or more.")

    @classmethod
    def recipe_for(cls, settings: Any, train: TrainSettings) -> TrainSettings:
        # With nothing to learn, the lowest validation loss would pick a model that has hardly trained.
        return replace(train, keep="last") if settings.frames == "shuffled" else train

    @classmethod
    def wants_untrained_features(cls, settings: Any) -> bool:
        return settings.image_network == "untrained"

    @classmethod
    def controls(cls, settings: Any) -> dict[str, ModelSettings]:
        return {SHUFFLED_FRAMES: replace(settings, frames="shuffled")} if settings.frames == "aligned" else {}

    @classmethod
    def validation_batches(cls, ids: Int[np.ndarray, "row time"]) -> Int[np.ndarray, "batches rows"]:
        # Shuffled, as neighbours in a corpus often share their scene. All seeds get the same batches.
        return in_rows_of(np.random.RandomState(0).permutation(len(ids)), _VALIDATED_TOGETHER)

    def add_image_layer(self, key: PRNGKeyArray) -> None:
        features, width = self.settings.feature_width, self.settings.width
        weight_key, bias_key = jax.random.split(jax.random.fold_in(key, 2**31))
        self.project_weight = uniform_weight(weight_key, (width, features), features)
        self.project_bias = uniform_weight(bias_key, (width,), features)

    def image_vectors(self, images: Images, compute: Compute = Compute()) -> Vectors:  # noqa: B008
        features = jnp.asarray(images, jnp.float32)
        return unit(affine(features, self.project_weight[...], self.project_bias[...], compute))

    def packed(self, batch: Batch, compute: Compute) -> Packing:
        return pack(self.row_counts(batch.tokens), batch.tokens.shape[1], compute, batch.first_rows)

    def contrastive_loss(self, texts: Vectors, batch: Batch, compute: Compute) -> Total:
        """Each image picks its utterance out of the batch, and each utterance its image."""
        assert batch.images is not None
        is_pair = jnp.asarray(batch.tokens)[:, 0] != PAD
        scores = contract("iw,tw->it", self.image_vectors(batch.images, compute), texts, Compute())
        scores /= self.settings.temperature
        of_images, of_texts = (
            jax.nn.logsumexp(each, axis=1, where=is_pair[None]) for each in (scores, scores.T)
        )
        # Masked, since the gradient of `jnp.diagonal` is a scatter.
        of_pairs = jnp.where(jnp.eye(len(scores), dtype=bool), scores, 0.0).sum(axis=1)
        losses = (of_images + of_texts) / 2 - of_pairs
        return Total(jnp.where(is_pair, losses, 0.0).sum(), is_pair.sum(dtype=jnp.float32))


@register
class Contrastive(Grounded, WithLSTMLayer):
    Settings = ContrastiveSettings
    presets = {
        "contrastive": {
            "train.batch_size": 8,
            "train.learning_rate": 1e-4,
            "train.weight_decay": 0.1,
            "train.patience": 20,
            "train.max_epochs": 400,
        }
    }
    title = "contrastive model ({encoder} text encoder)"
    objective = Objective.CONTRASTIVE
    dropout_settings = ("dropout",)
    packs_rows = True
    only_looks_up_words = True
    operands: ClassVar[tuple[str, ...]] = ("project_weight",)

    def __init__(self, settings: ContrastiveSettings, vocabulary_size: int, key: PRNGKeyArray) -> None:
        size, keys = settings.width, jax.random.split(key, 5)
        self.settings = settings
        self.embedding = normal_embedding(keys[0], vocabulary_size, size)
        if settings.encoder == "lstm":
            self.add_lstm_layer(keys[1:])
        self.add_image_layer(key)

    def hidden_states(self, tokens: Tokens, images: Images | None = None) -> States:
        if self.settings.encoder == "mean":
            return self._embedded(tokens, Compute())
        packing = self.packed(Batch(tokens), Compute())
        return packing.spread(self.lstm_states(Batch(tokens), packing, Compute(), None))

    def text_vectors(self, tokens: Tokens) -> Vectors:
        return self._texts(Batch(tokens), Compute(), None)

    def training_loss(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Total:
        return self.contrastive_loss(self._texts(batch, compute, dropout), batch, compute)

    def validation_totals(self, batch: Batch, compute: Compute) -> tuple[Total, ...]:
        return (self.training_loss(batch, compute, None),)

    def _texts(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Vectors:
        if self.settings.encoder == "mean":
            # The sum points the same way as the mean.
            return unit(self._embedded(batch.embedding_ids, compute).sum(axis=1))
        packing = self.packed(batch, compute)
        return unit(last_states(self.lstm_states(batch, packing, compute, dropout), packing))

    def _embedded(self, tokens: Tokens, compute: Compute) -> States:
        return jnp.where(tokens[..., None] != PAD, look_up(self.embedding[...], tokens, compute), 0.0)


def last_states(rows: Rows, packing: Packing) -> Vectors:
    """Return the state after each utterance's last token."""
    last = jnp.maximum(packing.is_filled.sum(axis=1) - 1, 0)
    is_filled = packing.is_filled[:, :1]
    return jnp.where(is_filled, look_up(rows, packing.row[jnp.arange(len(last)), last], Compute()), 0.0)
