"""CVCL, of Vong, Wang, Orhan & Lake (2024): utterances and what was in view, drawn together in one space.

On SAYCam-S it picks the named Konkle object out of four in 34.7% of trials. docs/grounding.md has our scores.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxchild.data.vocabulary import PAD
from jaxchild.errors import InputError
from jaxchild.models.contract import Objective, register
from jaxchild.models.grounding import Grounded, GroundingSettings, Vectors, last_states, unit
from jaxchild.models.network import Batch, Images, States, Tokens, Total, normal_embedding, uniform_weight
from jaxchild.ops.cells import CELLS
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, Rows, drop_by_utterance
from jaxchild.ops.lookup import look_up
from jaxchild.ops.matmul import dense
from jaxchild.ops.packing import Packing
from jaxchild.ops.recurrence import hidden_states
from jaxchild.settings import DataSettings, TrainSettings, choice, share, whole


@dataclass(frozen=True)
class ContrastiveSettings(GroundingSettings):
    """Dropout reaches only the LSTM, as in the authors' code."""

    kind: str = "contrastive"
    encoder: str = choice("mean", "lstm")
    width: int = whole(512, most=16_384)
    dropout: float = share(0.5)


@register
class Contrastive(Grounded):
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

    @classmethod
    def check(cls, settings: ContrastiveSettings, train: TrainSettings | None, data: DataSettings) -> None:
        super().check(settings, train, data)
        if train and train.probes_per_decade:
            raise InputError(
                "train.probes_per_decade needs a model that predicts words. Use joint, or leave it out."
            )

    def __init__(self, settings: ContrastiveSettings, vocabulary_size: int, key: PRNGKeyArray) -> None:
        size, keys = settings.width, jax.random.split(key, 5)
        self.settings = settings
        self.embedding = normal_embedding(keys[0], vocabulary_size, size)
        if settings.encoder == "lstm":
            self.kernel_ih = uniform_weight(keys[1], (size, 4 * size), size)
            self.kernel_hh = uniform_weight(keys[2], (size, 4 * size), size)
            self.bias_ih = uniform_weight(keys[3], (4 * size,), size)
            self.bias_hh = uniform_weight(keys[4], (4 * size,), size)
        self.add_image_layer(key)

    def hidden_states(self, tokens: Tokens, images: Images | None = None) -> States:
        if self.settings.encoder == "mean":
            return self._embedded(tokens, Compute())
        packing = self.packed(Batch(tokens), Compute())
        return packing.spread(self._states(tokens, packing, Compute(), None))

    def text_vectors(self, tokens: Tokens) -> Vectors:
        return self._texts(Batch(tokens), Compute(), None)

    def training_loss(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Total:
        return self.contrastive_loss(self._texts(batch, compute, dropout), batch, compute)

    def validation_totals(self, batch: Batch, compute: Compute) -> tuple[Total, ...]:
        return (self.training_loss(batch, compute, None),)

    def _texts(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Vectors:
        if self.settings.encoder == "mean":
            # The mean and the sum have one direction.
            return unit(self._embedded(batch.embedding_ids, compute).sum(axis=1))
        packing = self.packed(batch, compute)
        return unit(last_states(self._states(batch.embedding_ids, packing, compute, dropout), packing))

    def _embedded(self, tokens: Tokens, compute: Compute) -> States:
        return jnp.where(tokens[..., None] != PAD, look_up(self.embedding[...], tokens, compute), 0.0)

    def _states(self, tokens: Tokens, packing: Packing, compute: Compute, dropout: Dropout | None) -> Rows:
        inputs = look_up(self.embedding[...], packing.gather(tokens), compute)
        inputs = drop_by_utterance(inputs, packing, dropout if self.settings.dropout else None)
        bias = self.bias_ih[...] + self.bias_hh[...]
        projected = dense(inputs, self.kernel_ih[...], bias, packing.used_rows, compute)
        return hidden_states(projected, self.kernel_hh[...], None, packing, CELLS["lstm"], compute)
