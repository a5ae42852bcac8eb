"""The CBOW of Wang, Vong, Kim & Lake (2023): predict each token from the mean of its two neighbours.

They report a validation pseudo-perplexity of 22.20 on SAYCam-S. docs/results.md has our scores.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxchild.data.vocabulary import PAD
from jaxchild.models.contract import LanguageModel, ModelSettings, Objective, register
from jaxchild.models.network import Batch, Images, Indices, Logits, OutputLayer, States, Tokens
from jaxchild.models.parts import Predictions, SoftmaxNetwork, every_token, normal_embedding, uniform_weight
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, Rows, drop_by_utterance
from jaxchild.ops.lookup import look_up
from jaxchild.ops.matmul import contract
from jaxchild.ops.packing import Packing, pack
from jaxchild.settings import share, whole


@dataclass(frozen=True)
class CBOWSettings(ModelSettings):
    kind: str = "cbow"
    width: int = whole(512, most=16_384)
    dropout: float = share(0.1)


@register
class CBOW(SoftmaxNetwork, LanguageModel):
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
    reach = 1

    def __init__(self, settings: CBOWSettings, vocabulary_size: int, key: PRNGKeyArray) -> None:
        embedding_key, output_key = jax.random.split(key)
        self.settings = settings
        self.embedding = normal_embedding(embedding_key, vocabulary_size, settings.width)
        self.output_weight = uniform_weight(output_key, (vocabulary_size, settings.width), settings.width)

    def __call__(self, tokens: Tokens, images: Images | None = None) -> Logits:
        return self.output_layer().logits(jnp.roll(self.hidden_states(tokens), -1, axis=1).at[:, -1].set(0))

    def hidden_states(self, tokens: Tokens, images: Images | None = None) -> States:
        packing = every_token(tokens)
        return packing.spread(self._contexts(tokens, packing, Compute()))

    def predictions(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Predictions:
        tokens = jnp.asarray(batch.tokens)
        packing = pack(self.row_counts(tokens), tokens.shape[1], compute, batch.first_rows)
        contexts = self._contexts(batch.embedding_ids, packing, compute)
        contexts = drop_by_utterance(contexts, packing, dropout if self.settings.dropout else None)
        return Predictions(self.output_layer(), contexts, packing, tokens, packing.is_filled)

    def output_layer(self) -> OutputLayer:
        return OutputLayer(self.output_weight[...])

    def states_at(self, tokens: Tokens, positions: Indices) -> Rows:
        left, _, right = _around(tokens, positions, 1)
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

    def _contexts(self, tokens: Tokens, packing: Packing, compute: Compute) -> Rows:
        framed = jnp.pad(tokens, ((0, 0), (1, 1)), constant_values=PAD)
        neighbours = jnp.stack([packing.gather(framed[:, :-2]), packing.gather(framed[:, 2:])])
        halves = self._half_context(neighbours, compute)
        return halves[0] + halves[1]

    def _half_context(self, ids: Int[Array, "*shape"], compute: Compute) -> Float[Array, "*shape width"]:
        vectors = look_up(self.embedding[...], ids, compute)
        return jnp.where(ids[..., None] != PAD, vectors, 0.0) / 2


def _around(tokens: Tokens, positions: Indices, reach: int) -> Int[Array, "offset batch"]:
    framed = jnp.pad(tokens, ((0, 0), (reach, reach)), constant_values=PAD)
    return jnp.take_along_axis(framed, positions[:, None] + jnp.arange(2 * reach + 1)[None], axis=1).T
