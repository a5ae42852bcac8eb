"""What the models that match utterances with images share: the image layer and the contrastive loss."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxchild.data.vocabulary import PAD
from jaxchild.errors import InputError
from jaxchild.models.contract import SHUFFLED_FRAMES, Matcher, ModelSettings
from jaxchild.models.network import Batch, Images, Network, Total, in_rows_of, uniform_weight
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Rows
from jaxchild.ops.lookup import look_up
from jaxchild.ops.matmul import affine, contract
from jaxchild.ops.packing import Packing, pack
from jaxchild.settings import TrainSettings, choice, real, whole

Vectors = Float[Array, "batch width"]
# PyTorch's `normalize` never divides by less.
_SMALLEST_NORM = 1e-12
# The loss grows with the batch, so validation keeps the authors' size whatever training uses.
_VALIDATED_TOGETHER = 16


@dataclass(frozen=True)
class GroundingSettings(ModelSettings):
    temperature: float = real(0.07, "a number above 0", lambda v: v > 0)
    frames: str = choice("aligned", "shuffled", "shuffled_in_session")
    image_network: str = choice("trained", "untrained")
    # Filled in from the features.
    feature_width: int | None = whole(None, optional=True)


class Grounded(Network, Matcher):
    paper = (
        "Vong, Wang, Orhan and Lake (2024), Grounded Language Acquisition Through the Eyes and Ears of a "
        "Single Child"
    )
    shuffled_splits = ("train",)

    @classmethod
    def check(cls, settings: Any, train: TrainSettings | None, data: Any) -> None:
        if train and train.batch_size < 2:
            raise InputError(
                "A contrastive loss sets each pair against the others in its batch. "
                "Raise train.batch_size to 2 or more."
            )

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
    def row_counts(cls, tokens: Int[Array | np.ndarray, "*batch time"]) -> Int[Array | np.ndarray, "*batch"]:
        return (tokens != PAD).sum(-1)

    @classmethod
    def validation_batches(cls, ids: Int[np.ndarray, "row time"]) -> Int[np.ndarray, "batches rows"]:
        # One shuffle for all seeds. Neighbours in a corpus often share their scene.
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


def unit(vectors: Vectors) -> Vectors:
    return vectors / jnp.sqrt(jnp.maximum((vectors**2).sum(axis=1, keepdims=True), _SMALLEST_NORM**2))


def last_states(rows: Rows, packing: Packing) -> Vectors:
    """Return the state after each utterance's last token."""
    last = jnp.maximum(packing.is_filled.sum(axis=1) - 1, 0)
    is_filled = packing.is_filled[:, :1]
    return jnp.where(is_filled, look_up(rows, packing.row[jnp.arange(len(last)), last], Compute()), 0.0)
