"""A masked Transformer in BabyBERTa's way (Huebner et al. 2021), cut down for one child's input.

Depth, heads and dropout are those of Qin, Wang & Lake (2024) for Sarah. Batch, rate and schedule are ours,
and have not been tuned. docs/training.md gives BabyBERTa's own size.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxchild.data.vocabulary import EOS, PAD, SOS, UNK
from jaxchild.models.cbow import SeesBothSides
from jaxchild.models.contract import Objective, register
from jaxchild.models.network import Batch, Flags, Images, Indices, Logits, OutputLayer, States, Tokens, Total
from jaxchild.models.parts import Predictions, every_token, normal_weight, single_tokens
from jaxchild.models.transformer import (
    INITIAL_SD,
    Dense,
    LayerNorm,
    StackSettings,
    TransformerStack,
    attend,
)
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, Rows
from jaxchild.ops.lookup import look_up
from jaxchild.ops.packing import Packing, pack
from jaxchild.settings import from_data, real

_RANDOM_WORD_SHARE = 0.1


@dataclass(frozen=True)
class MaskedTransformerSettings(StackSettings):
    kind: str = "masked_transformer"
    mask_rate: float = real(0.15, "a number between 0 and 1", lambda v: 0 < v < 1)
    first_inner: int | None = from_data(None)


@register
class MaskedTransformer(SeesBothSides, TransformerStack):
    Settings = MaskedTransformerSettings
    presets = {
        "masked_transformer": {
            "model.dropout": 0.05,
            "train.batch_size": 32,
            "train.learning_rate": 4e-4,
            "train.weight_decay": 0.0,
            "train.warmup_steps": 1000,
            "train.patience": 2,
            "train.max_cuts": 2,
            "train.max_epochs": 100,
        }
    }
    title = "masked Transformer"
    objective = Objective.MASKED
    reach = None

    def __init__(self, settings: MaskedTransformerSettings, vocabulary_size: int, key: PRNGKeyArray) -> None:
        base_key, mask_key, head_key = jax.random.split(key, 3)
        super().__init__(settings, vocabulary_size, base_key)
        # Kept apart from the embeddings, so that the softmax covers the same ids as in every other model.
        self.mask_embedding = normal_weight(mask_key, (settings.width,), INITIAL_SD)
        self.head = Dense(settings.width, settings.width, head_key)
        self.head_norm = LayerNorm(settings.width)
        self.output_bias = nnx.Param(jnp.zeros(vocabulary_size, jnp.float32))

    def __call__(self, tokens: Tokens, images: Images | None = None) -> Logits:
        packing, positions = every_token(tokens), jnp.arange(tokens.shape[1])

        def state_when_masked(position: Array) -> Array:
            is_masked = self._hidden(tokens, jnp.broadcast_to(positions == position, tokens.shape))
            states = packing.spread(self.states(tokens, is_masked, packing, Compute(), None))
            return states.at[:, position].get(mode="fill", fill_value=0)

        return self.output_layer().logits(lax.map(state_when_masked, positions + 1).swapaxes(0, 1))

    def hidden_states(self, tokens: Tokens, images: Images | None = None) -> States:
        packing = every_token(tokens)
        return packing.spread(self.states(tokens, jnp.zeros(tokens.shape, bool), packing, Compute(), None))

    def predictions(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Predictions:
        tokens = jnp.asarray(batch.tokens)
        if batch.masked_position is not None:
            is_target = _is_at(tokens, batch.masked_position) & (tokens != PAD)
            shown, is_masked = tokens, is_target
        elif dropout is not None:
            dropout, masking = dropout.split()
            rate, words = self.settings.mask_rate, len(self.embedding)
            shown, is_masked, is_target = corrupt(tokens, rate, words, masking.key)
        else:
            raise ValueError("A masked model needs dropout's key to train, or a masked position to score.")
        packing = pack(self.row_counts(tokens), tokens.shape[1], compute, batch.first_rows)
        rows = self.states(shown, self._hidden(tokens, is_target, is_masked), packing, compute, dropout)
        return Predictions(self.output_layer(), rows, packing, tokens, is_target)

    def training_loss(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Total:
        return self.predictions(batch, compute, dropout).total(compute, self.settings.mask_rate)

    def states(
        self, shown: Tokens, is_masked: Flags, packing: Packing, compute: Compute, dropout: Dropout | None
    ) -> Rows:
        rows = self.input_rows(shown, is_masked, packing, compute)
        return self._through_head(self._through_blocks(rows, packing, compute, dropout), packing, compute)

    def output_layer(self) -> OutputLayer:
        return OutputLayer(self.word_table(), self.output_bias[...])

    def states_at(self, tokens: Tokens, positions: Indices) -> Rows:
        packing, compute = every_token(tokens), Compute()
        rows = self.input_rows(tokens, self._hidden(tokens, _is_at(tokens, positions)), packing, compute)
        *earlier, last = self._each_block()
        for block in earlier:
            rows = block(rows, packing, compute, None)
        # In the last layer, the other positions need only give their keys and values.
        queries, keys, values = last.by_head(packing.spread(last.projected(rows, packing, compute)))
        each, wanted = jnp.arange(len(tokens)), single_tokens(len(tokens))
        query = queries[each, :, positions][:, :, None]
        mixed = attend(query, keys, values, packing.is_filled[:, None, None], compute)[:, 0]
        rows = last.after_attention(rows[packing.row[each, positions]], mixed, wanted, compute)
        return self._through_head(rows, wanted, compute)

    def blank_losses(
        self, tokens: Tokens, positions: Indices, words: Int[Array, " word"]
    ) -> Float[Array, "batch word"]:
        """Return the model's own prediction at the blank.

        Under any true joint distribution, that is what normalising whole sentences over the fillers gives.
        Pseudo-likelihood would take a pass for every word of every filled sentence: hours for one child.
        """
        return -self.output_layer().among(words).logits(self.states_at(tokens, positions)[None])[0]

    def input_rows(self, shown: Tokens, is_masked: Flags, packing: Packing, compute: Compute) -> Rows:
        rows = look_up(self.word_table(), packing.gather(shown), compute)
        rows = jnp.where(packing.gather(is_masked)[:, None], self.mask_embedding[...][None], rows)
        return self.norm(rows + look_up(self.position_embedding[...], packing.time, compute))

    def _hidden(self, tokens: Tokens, is_target: Flags, is_masked: Flags | None = None) -> Flags:
        """Add the later units of each target's word to `is_masked`, which by default is the targets."""
        is_masked = is_target if is_masked is None else is_masked
        if not self.settings.first_inner:
            return is_masked
        hidden_to = lax.cummax(jnp.where(is_target, self.word_ends(tokens), 0), axis=1)
        return is_masked | jnp.pad(hidden_to > jnp.arange(tokens.shape[1])[None], ((0, 0), (1, 0)))[:, :-1]

    def _through_head(self, rows: Rows, packing: Packing, compute: Compute) -> Rows:
        return self.head_norm(jax.nn.gelu(self.head(rows, packing, compute), approximate=False))


def _is_at(tokens: Tokens, positions: Indices) -> Flags:
    return jnp.arange(tokens.shape[1])[None] == positions[:, None]


def corrupt(tokens: Array, rate: float, words: int, key: PRNGKeyArray) -> tuple[Array, Flags, Flags]:
    """The tokens to show, where to show the mask, and the targets. No target is ever left unchanged."""
    target_key, swap_key, word_key = jax.random.split(key, 3)
    uniform = partial(jax.random.uniform, shape=tokens.shape, dtype=jnp.float32)
    is_word = (tokens != PAD) & (tokens != SOS) & (tokens != EOS)
    is_target = is_word & (uniform(target_key) < rate)
    first_word = EOS + 1
    real_words = words - first_word
    is_swapped = is_target & (uniform(swap_key) < _RANDOM_WORD_SHARE) & (real_words > 1)
    shift = jax.random.randint(word_key, tokens.shape, jnp.where(tokens == UNK, 0, 1), real_words)
    other_word = first_word + (tokens - first_word + shift) % max(real_words, 1)
    return jnp.where(is_swapped, other_word, tokens), is_target & ~is_swapped, is_target
