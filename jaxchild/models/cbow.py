"""The CBOW of Wang, Vong, Kim & Lake (2023): predict each token from the mean of its two neighbours.

They report a validation pseudo-perplexity of 22.20 on SAYCam-S. docs/results.md has our scores.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxchild.data.corpus import Corpus
from jaxchild.data.vocabulary import PAD, Vocabulary
from jaxchild.models.contract import LanguageModel, ModelSettings, Objective, register
from jaxchild.models.network import Batch, Images, Indices, Logits, OutputLayer, States, Tokens
from jaxchild.models.parts import Predictions, SoftmaxNetwork, every_token, normal_embedding, uniform_weight
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, Rows, drop_by_utterance
from jaxchild.ops.lookup import look_up
from jaxchild.ops.matmul import contract
from jaxchild.ops.packing import Packing, pack
from jaxchild.settings import from_data, share, whole


@dataclass(frozen=True)
class CBOWSettings(ModelSettings):
    kind: str = "cbow"
    width: int = whole(512, most=16_384)
    dropout: float = share(0.1)
    first_inner: int | None = from_data(None)


class SeesBothSides(SoftmaxNetwork, LanguageModel):
    """With subwords or characters, it must not see the rest of the word whose unit it predicts.

    That would leave little to guess (Kauf & Ivanova 2023). Its settings have the vocabulary's `first_inner`.
    """

    @classmethod
    def for_data(cls, settings: Any, corpus: Corpus, vocabulary: Vocabulary) -> Any:
        first_inner = vocabulary.first_inner if vocabulary.is_open else None
        return replace(super().for_data(settings, corpus, vocabulary), first_inner=first_inner)

    def word_ends(self, tokens: Tokens) -> Int[Array, "batch time"]:
        """Return, for each unit, the position of its word's last."""
        time = tokens.shape[1]
        ends = jnp.where(tokens < self.settings.first_inner, jnp.arange(time)[None], time - 1)
        return lax.cummin(ends, axis=1, reverse=True)


@register
class CBOW(SeesBothSides):
    Settings = CBOWSettings
    presets = {
        "cbow": {
            "train.batch_size": 8,
            "train.learning_rate": 3e-3,
            "train.patience": 2,
            "train.max_epochs": 100,
        }
    }
    title = "CBOW"
    objective = Objective.CBOW
    dropout_settings = ("dropout",)
    only_looks_up_words = True
    operands = ("output_weight",)

    def __init__(self, settings: CBOWSettings, vocabulary_size: int, key: PRNGKeyArray) -> None:
        embedding_key, output_key = jax.random.split(key)
        self.settings = settings
        self.embedding = normal_embedding(embedding_key, vocabulary_size, settings.width)
        self.output_weight = uniform_weight(output_key, (vocabulary_size, settings.width), settings.width)

    @property
    def reach(self) -> int | None:
        return None if self.settings.first_inner else 1

    def __call__(self, tokens: Tokens, images: Images | None = None) -> Logits:
        return self.output_layer().logits(jnp.roll(self.hidden_states(tokens), -1, axis=1).at[:, -1].set(0))

    def hidden_states(self, tokens: Tokens, images: Images | None = None) -> States:
        packing = every_token(tokens)
        return packing.spread(self._contexts(tokens, tokens, packing, Compute()))

    def predictions(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Predictions:
        tokens = jnp.asarray(batch.tokens)
        packing = pack(self.row_counts(tokens), tokens.shape[1], compute, batch.first_rows)
        contexts = self._contexts(tokens, batch.embedding_ids, packing, compute)
        contexts = drop_by_utterance(contexts, packing, dropout if self.settings.dropout else None)
        return Predictions(self.output_layer(), contexts, packing, tokens, packing.is_filled)

    def output_layer(self) -> OutputLayer:
        return OutputLayer(self.output_weight[...])

    def states_at(self, tokens: Tokens, positions: Indices) -> Rows:
        left, right = self._neighbours(tokens, tokens)[:, jnp.arange(len(tokens)), positions]
        return self._half_context(left, Compute()) + self._half_context(right, Compute())

    def blank_losses(
        self, tokens: Tokens, positions: Indices, words: Int[Array, " word"]
    ) -> Float[Array, "batch word"]:
        """Return the three losses that a filler changes: its own, and its two neighbours'.

        Logits are a sum of one part for each neighbour. So the softmax's denominators, for all the fillers
        beside all the far neighbours, are one product of those parts' exponentials.
        """

        def part(neighbours: Array) -> Array:
            logits = self.output_layer().logits(self._half_context(neighbours, Compute())[None])[0]
            return logits - logits.max(axis=1, keepdims=True)

        far_left, left, _, right, far_right = _around(tokens, positions, 2)
        from_filler = part(words)
        losses = -self.output_layer().among(words).logits(self.states_at(tokens, positions)[None])[0]
        for far, target in ((far_left, left), (far_right, right)):
            totals = contract("bv,wv->bw", jnp.exp(part(far)), jnp.exp(from_filler), Compute())
            losses += jnp.log(totals) - from_filler[:, target].T
        return losses

    def _neighbours(self, tokens: Tokens, ids: Tokens) -> Int[Array, "2 batch time"]:
        """Return the entries of `ids` before each token, and after the end of its word."""
        framed = jnp.pad(ids, ((0, 0), (1, 1)), constant_values=PAD)
        after = framed[:, 2:]
        if self.settings.first_inner:
            after = jnp.take_along_axis(after, self.word_ends(tokens), axis=1)
        return jnp.stack([framed[:, :-2], after])

    def _contexts(self, tokens: Tokens, ids: Tokens, packing: Packing, compute: Compute) -> Rows:
        neighbours = jnp.stack(list(map(packing.gather, self._neighbours(tokens, ids))))
        halves = self._half_context(neighbours, compute)
        return halves[0] + halves[1]

    def _half_context(self, ids: Int[Array, "*shape"], compute: Compute) -> Float[Array, "*shape width"]:
        vectors = look_up(self.embedding[...], ids, compute)
        return jnp.where(ids[..., None] != PAD, vectors, 0.0) / 2


def _around(tokens: Tokens, positions: Indices, reach: int) -> Int[Array, "offset batch"]:
    framed = jnp.pad(tokens, ((0, 0), (reach, reach)), constant_values=PAD)
    return jnp.take_along_axis(framed, positions[:, None] + jnp.arange(2 * reach + 1)[None], axis=1).T
