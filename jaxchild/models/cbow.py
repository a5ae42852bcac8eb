"""The CBOW of Wang et al.: predict each token from the mean of its two neighbours."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxchild.data.vocabulary import PAD
from jaxchild.models.network import Batch, Compute, Losses, Network, Noise, normal_embedding, uniform_weight
from jaxchild.ops.packing import drop_by_utterance, pack
from jaxchild.ops.softmax import softmax_losses
from jaxchild.settings import CBOWSettings


class CBOW(Network):
    objective = "cbow"

    def __init__(self, settings: CBOWSettings, words: int, key: PRNGKeyArray) -> None:
        embedding_key, output_key = jax.random.split(key)
        self.settings = settings
        self.embedding = normal_embedding(embedding_key, words, settings.width)
        self.output_weight = uniform_weight(output_key, (words, settings.width), settings.width)

    def losses(self, batch: Batch, compute: Compute, noise: Noise | None = None) -> Losses:
        tokens = jnp.asarray(batch.tokens)
        packing = pack(self.row_counts(tokens), tokens.shape[1], compute)
        framed = jnp.pad(tokens, ((0, 0), (1, 1)), constant_values=PAD)
        neighbours = jnp.stack([packing.gather(framed[:, :-2]), packing.gather(framed[:, 2:])])
        vectors = jnp.where(
            neighbours[..., None] != PAD, self.embedding[...].at[neighbours].get(mode="clip"), 0.0
        )
        context = (vectors[0] + vectors[1]) / 2
        context = drop_by_utterance(context, packing, noise if self.settings.dropout else None)
        targets = packing.gather(tokens)
        losses = softmax_losses(context, self.output_weight[...], None, targets, packing.used_rows, compute)
        return Losses(packing.spread(losses), packing.is_filled)
