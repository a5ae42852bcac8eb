"""The joint model in the code of Vong, Wang, Orhan & Lake (2024): one LSTM predicts words and matches images.

The image does not start the state, so as a language model it sees nothing. No published result was found.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxchild.data.vocabulary import PAD
from jaxchild.models.contract import register
from jaxchild.models.contrastive import Grounded, GroundingSettings, Vectors, last_states
from jaxchild.models.lstm import LSTM, LSTMSettings
from jaxchild.models.network import Batch, Losses, Tokens, Total
from jaxchild.models.parts import Predictions, unit
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout
from jaxchild.settings import real


@dataclass(frozen=True)
class JointSettings(GroundingSettings, LSTMSettings):
    kind: str = "joint"
    temperature: float = real(0.1, "a number above 0", lambda v: v > 0)
    contrastive_weight: float = real(0.5, "a number from 0 to 1", lambda v: 0 <= v <= 1)


@register
class Joint(Grounded, LSTM):
    """A seed's text weights start as that seed's do in the plain LSTM."""

    Settings = JointSettings
    presets = {"joint": {"train.patience": 20, "train.max_epochs": 200}}
    title = "joint contrastive and next-word LSTM"
    operands = (*LSTM.operands, "project_weight")

    @classmethod
    def mixes_losses(cls, settings: JointSettings) -> float:
        return settings.contrastive_weight

    def __init__(self, settings: JointSettings, vocabulary_size: int, key: PRNGKeyArray) -> None:
        LSTM.__init__(self, settings, vocabulary_size, key)
        self.add_image_layer(key)

    def text_vectors(self, tokens: Tokens) -> Vectors:
        packing = self.packed(Batch(tokens), Compute())
        return unit(last_states(self.states(Batch(tokens), packing, Compute(), None), packing))

    def training_loss(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Total:
        matching, words = self._both(batch, compute, dropout)
        return self._mixed(matching, words.total(compute))

    def validation_totals(self, batch: Batch, compute: Compute) -> tuple[Total, ...]:
        matching, words = self._both(batch, compute, None)
        losses = Losses(*(each[:, :-1] for each in words.losses(compute)))
        return self._mixed(matching, losses.total()), losses.of_words(batch.tokens).total()

    def _both(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> tuple[Total, Predictions]:
        """Return the contrastive loss and the next words. One pass, with one dropout mask, serves both."""
        packing = self.packed(batch, compute)
        rows = self.states(batch, packing, compute, dropout)
        matching = self.contrastive_loss(unit(last_states(rows, packing)), batch, compute)
        targets = jnp.pad(batch.tokens[:, 1:], ((0, 0), (0, 1)))
        return matching, Predictions(self.output_layer(), rows, packing, targets, targets != PAD, ahead=1)

    def _mixed(self, matching: Total, of_tokens: Total) -> Total:
        weight = self.settings.contrastive_weight
        return Total(weight * matching.sum + (1 - weight) * of_tokens.mean() * matching.terms, matching.terms)
