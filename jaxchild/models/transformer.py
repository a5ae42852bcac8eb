"""Two Transformer baselines: causal in GPT-2's form, and masked in BabyBERTa's (RoBERTa's) form."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxchild.data.vocabulary import EOS, PAD, SOS, UNK
from jaxchild.models.network import Batch, Compute, Losses, Network, Noise, normal_embedding
from jaxchild.models.transformer_block import INITIAL_SD, Block, Dense, LayerNorm, Rows
from jaxchild.ops.packing import Packing, drop_by_position, pack
from jaxchild.ops.softmax import softmax_losses
from jaxchild.settings import MaskedTransformerSettings, TransformerSettings

_RANDOM_WORD_SHARE = 0.1


class _TransformerBase(Network):
    def __init__(self, settings: TransformerSettings, words: int, key: PRNGKeyArray) -> None:
        embedding_key, position_key, block_key = jax.random.split(key, 3)
        self.settings = settings
        self.embedding = normal_embedding(embedding_key, words, settings.width, INITIAL_SD)
        shape = (settings.positions, settings.width)
        self.position_embedding = nnx.Param(INITIAL_SD * jax.random.normal(position_key, shape, jnp.float32))
        self.norm = LayerNorm(settings.width)
        # Layers are stacked on a leading axis and scanned, so depth adds nothing to compile.
        self.blocks = jax.vmap(lambda key: Block(settings, key))(jax.random.split(block_key, settings.layers))

    def _through_blocks(self, rows: Rows, packing: Packing, compute: Compute, noise: Noise | None) -> Rows:
        def layer(rows: Rows, block_and_key: tuple[Block, PRNGKeyArray | None]) -> tuple[Rows, None]:
            block, key = block_and_key
            own = None if key is None or noise is None else noise._replace(key=key)
            return block(rows, packing, self.objective == "causal", compute, own), None

        keys = None
        if noise is not None and self.settings.dropout:
            at_input, in_layers = noise.split()
            rows = drop_by_position(rows, packing, at_input)
            keys = jax.random.split(in_layers.key, self.settings.layers)
        return lax.scan(layer, rows, (self.blocks, keys), unroll=compute.unroll)[0]


class Transformer(_TransformerBase):
    objective = "causal"

    def losses(self, batch: Batch, compute: Compute, noise: Noise | None = None) -> Losses:
        tokens = jnp.asarray(batch.tokens)
        packing = pack(self.row_counts(tokens), tokens.shape[1] - 1, compute)
        rows = (
            self.embedding[...][packing.gather(tokens[:, :-1])] + self.position_embedding[...][packing.time]
        )
        rows = self.norm(self._through_blocks(rows, packing, compute, noise))
        targets = packing.gather(tokens[:, 1:])
        losses = softmax_losses(rows, self.embedding[...], None, targets, packing.used_rows, compute)
        return Losses.of_next_tokens(packing.spread(losses), packing.is_filled)


class MaskedTransformer(_TransformerBase):
    objective = "masked"

    def __init__(self, settings: MaskedTransformerSettings, words: int, key: PRNGKeyArray) -> None:
        base_key, mask_key, head_key = jax.random.split(key, 3)
        super().__init__(settings, words, base_key)
        self.mask_rate = settings.mask_rate
        # Kept apart from the embeddings, so that the softmax covers the same ids as in every other model.
        self.mask_embedding = nnx.Param(
            INITIAL_SD * jax.random.normal(mask_key, (settings.width,), jnp.float32)
        )
        self.head = Dense(settings.width, settings.width, head_key)
        self.head_norm = LayerNorm(settings.width)
        self.output_bias = nnx.Param(jnp.zeros(words, jnp.float32))

    def losses(self, batch: Batch, compute: Compute, noise: Noise | None = None) -> Losses:
        tokens = jnp.asarray(batch.tokens)
        if batch.focus is not None:
            is_target = (jnp.arange(tokens.shape[1])[None] == batch.focus[:, None]) & (tokens != PAD)
            shown, is_masked = tokens, is_target
        elif noise is not None:
            noise, masking = noise.split()
            shown, is_masked, is_target = corrupt(tokens, self.mask_rate, len(self.embedding), masking.key)
        else:
            raise ValueError("A masked model needs noise to train, or a focus to score.")
        packing = pack(self.row_counts(tokens), tokens.shape[1], compute)
        rows = self.embedding[...][packing.gather(shown)]
        rows = jnp.where(packing.gather(is_masked)[:, None], self.mask_embedding[...][None], rows)
        rows = self.norm(rows + self.position_embedding[...][packing.time])
        rows = self._through_blocks(rows, packing, compute, noise)
        rows = self.head_norm(jax.nn.gelu(self.head(rows, packing, compute), approximate=False))
        losses = softmax_losses(
            rows,
            self.embedding[...],
            self.output_bias[...],
            packing.gather(tokens),
            packing.used_rows,
            compute,
        )
        return Losses(jnp.where(is_target, packing.spread(losses), 0.0), is_target)


def corrupt(
    tokens: Int[Array, "batch time"], rate: float, words: int, key: PRNGKeyArray
) -> tuple[Int[Array, "batch time"], Bool[Array, "batch time"], Bool[Array, "batch time"]]:
    """The tokens to show, where to show the mask, and the targets. No target is ever left unchanged."""
    target_key, swap_key, word_key = jax.random.split(key, 3)
    is_word = (tokens != PAD) & (tokens != SOS) & (tokens != EOS)
    is_target = is_word & (_uniform(target_key, tokens) < rate)
    first_word = EOS + 1
    real_words = words - first_word
    is_swapped = is_target & (_uniform(swap_key, tokens) < _RANDOM_WORD_SHARE) & (real_words > 1)
    shift = jax.random.randint(word_key, tokens.shape, jnp.where(tokens == UNK, 0, 1), real_words)
    other_word = first_word + (tokens - first_word + shift) % max(real_words, 1)
    return jnp.where(is_swapped, other_word, tokens), is_target & ~is_swapped, is_target


def _uniform(key: PRNGKeyArray, like: Array) -> Float[Array, "batch time"]:
    return jax.random.uniform(key, like.shape, jnp.float32)
