"""A causal Transformer in GPT-2's form, sized for one child's input. docs/results.md has its scores.

Depth, rate, decay and dropout are those of Qin, Wang & Lake (2024) for Sarah, and the width is BabyBERTa's.
The rest is ours, and has not been tuned.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxchild.data.vocabulary import PAD
from jaxchild.errors import InputError
from jaxchild.models.contract import CausalModel, register
from jaxchild.models.network import (
    Batch,
    Flags,
    Images,
    Indices,
    Network,
    OutputLayer,
    States,
    Step,
    Tokens,
    Total,
)
from jaxchild.models.parts import (
    CausalNetwork,
    Predictions,
    every_token,
    normal_embedding,
    normal_weight,
    single_tokens,
)
from jaxchild.models.spelling import Spelled, SpellingSettings
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, Rows, drop_by_position, dropout_scale
from jaxchild.ops.lookup import look_up
from jaxchild.ops.matmul import dense, stacked_products
from jaxchild.ops.packing import Packing, pack
from jaxchild.settings import DataSettings, TrainSettings, share, whole

INITIAL_SD = 0.02
NORM_EPSILON = 1e-5
MIXED_MASK_RATE = 0.3
# Finite, so that a row of nothing but padding gives no NaN.
_HIDDEN_SCORE = -1e30
_BySlot = Float[Array, "slot width"]
# For each layer, the keys and the values.
KeysAndValues = list[list[_BySlot]]
# The keys and values of this many rows fit in a core's cache.
_ROWS_IN_CACHE = 32
# Each layer that is unstacked adds seconds of compiling.
_MOST_LAYERS_APART = 4


@dataclass(frozen=True)
class StackSettings(SpellingSettings):
    width: int = whole(256, most=16_384)
    layers: int = whole(2, most=96)
    heads: int = whole(8)
    feed_forward: int = whole(1024, most=65_536)
    positions: int = whole(128, least=3, most=4096)
    dropout: float = share(0.1)


@dataclass(frozen=True)
class TransformerSettings(StackSettings):
    kind: str = "transformer"
    masked_share: float = share(0.0)


class Dense(nnx.Module):
    def __init__(self, inputs: int, outputs: int, key: PRNGKeyArray) -> None:
        self.kernel = normal_weight(key, (inputs, outputs), INITIAL_SD)
        self.bias = nnx.Param(jnp.zeros(outputs, jnp.float32))

    def __call__(self, rows: Rows, packing: Packing, compute: Compute) -> Rows:
        return dense(rows, self.kernel[...], self.bias[...], packing.used_rows, compute)


class LayerNorm(nnx.Module):
    def __init__(self, width: int) -> None:
        self.scale = nnx.Param(jnp.ones(width, jnp.float32))
        self.bias = nnx.Param(jnp.zeros(width, jnp.float32))

    def __call__(self, rows: Rows) -> Rows:
        standard = jax.nn.standardize(rows, epsilon=NORM_EPSILON)
        return standard * self.scale[...][None] + self.bias[...][None]


class Block(nnx.Module):
    """One Transformer layer over packed rows. Only attention needs the padded shape."""

    def __init__(self, settings: StackSettings, causal: bool, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 4)
        self.settings, self.causal = settings, causal
        self.attention_in = Dense(settings.width, 3 * settings.width, keys[0])
        self.attention_out = Dense(settings.width, settings.width, keys[1])
        self.attention_norm = LayerNorm(settings.width)
        self.expand = Dense(settings.width, settings.feed_forward, keys[2])
        self.reduce = Dense(settings.feed_forward, settings.width, keys[3])
        self.feed_forward_norm = LayerNorm(settings.width)

    def __call__(
        self, rows: Rows, packing: Packing, compute: Compute, dropout: Dropout | None, sees_ahead: Any = None
    ) -> Rows:
        """In a causal layer, `sees_ahead` may mark utterances that attend both ways."""
        dropouts = [None] * 3 if dropout is None else dropout.split(3)
        queries, keys, values = self.by_head(packing.spread(self.projected(rows, packing, compute)))
        is_visible = packing.is_filled[:, None, None, :]
        if self.causal:
            is_past = jnp.tri(keys.shape[2], dtype=bool)[None, None]
            is_visible &= is_past if sees_ahead is None else is_past | sees_ahead[:, None, None, None]
        mixed = packing.real_rows(attend(queries, keys, values, is_visible, compute, dropouts[0]))
        return self.after_attention(rows, mixed, packing, compute, dropouts[1:])

    def projected(self, rows: Rows, packing: Packing, compute: Compute) -> Rows:
        """Return each row's query, key and value, side by side."""
        return self.attention_in(self.attention_norm(rows) if self.causal else rows, packing, compute)

    def by_head(
        self, projected: Float[Array, "batch time parts"]
    ) -> Float[Array, "part batch head time size"]:
        heads = self.settings.heads
        split = projected.reshape(*projected.shape[:2], -1, heads, self.settings.width // heads)
        return split.transpose(2, 0, 3, 1, 4)

    def after_attention(
        self, rows: Rows, mixed: Rows, packing: Packing, compute: Compute, dropouts: Any = (None, None)
    ) -> Rows:
        """GPT-2 normalises before each sublayer, and RoBERTa after the residual sum."""
        rows += drop_by_position(self.attention_out(mixed, packing, compute), packing, dropouts[0])
        if not self.causal:
            rows = self.attention_norm(rows)
        wide = self.expand(self.feed_forward_norm(rows) if self.causal else rows, packing, compute)
        narrow = self.reduce(jax.nn.gelu(wide, approximate=self.causal), packing, compute)
        rows += drop_by_position(narrow, packing, dropouts[1])
        return rows if self.causal else self.feed_forward_norm(rows)


def attend(
    queries: Float[Array, "batch head query size"],
    keys: Float[Array, "batch head key size"],
    values: Float[Array, "batch head key size"],
    is_visible: Bool[Array, "batch 1 #query key"],
    compute: Compute,
    dropout: Dropout | None = None,
) -> Float[Array, "batch query width"]:
    scores = stacked_products(queries, keys.mT, compute) * queries.shape[-1] ** -0.5
    weights = jax.nn.softmax(jnp.where(is_visible, scores, _HIDDEN_SCORE))
    if dropout is not None:
        weights *= dropout_scale(dropout, weights.shape)
    mixed = stacked_products(weights, values, compute).transpose(0, 2, 1, 3)
    return mixed.reshape(*mixed.shape[:2], -1)


class TransformerStack(Spelled):
    """The embeddings and layers that the causal and the masked Transformer share."""

    dropout_settings = ("dropout",)

    @classmethod
    def recipe_for(cls, settings: StackSettings, train: TrainSettings) -> TrainSettings:
        # Plain `muon` takes every 2-D array for a matrix, and here the layers' stacked biases are 2-D.
        return replace(train, optimizer="muon_hidden") if train.optimizer == "muon" else train

    @classmethod
    def check(cls, settings: StackSettings, train: TrainSettings | None, data: DataSettings) -> None:
        if settings.width % settings.heads:
            raise InputError(
                f"model.width ({settings.width}) must be a multiple of model.heads ({settings.heads})."
            )
        if settings.positions < data.max_length:
            raise InputError(f"model.positions ({settings.positions}) must be at least data.max_length.")

    def __init__(self, settings: StackSettings, vocabulary_size: int, key: PRNGKeyArray) -> None:
        embedding_key, place_key, block_key = jax.random.split(key, 3)
        self.settings = settings
        self.embedding = normal_embedding(embedding_key, vocabulary_size, settings.width, INITIAL_SD)
        self.add_parts()
        self.position_embedding = normal_weight(place_key, (settings.positions, settings.width), INITIAL_SD)
        self.norm = LayerNorm(settings.width)
        # Layers are stacked on a leading axis and scanned, so depth adds nothing to compile.
        new_block = partial(Block, settings, self.is_a(CausalModel))
        self.blocks = jax.vmap(new_block)(jax.random.split(block_key, settings.layers))

    @property
    def max_length(self) -> int:
        return self.settings.positions

    @property
    def depth(self) -> int:
        return self.settings.layers

    def layer_states(self, tokens: Tokens, images: Images | None, layer: int) -> States:
        """As in GPT-2 and RoBERTa, layer 0 includes the embeddings of the positions."""
        if layer == self.depth:
            return self.hidden_states(tokens, images)
        packing, compute = every_token(tokens), Compute()
        rows = self.input_rows(tokens, jnp.zeros(tokens.shape, bool), packing, compute)
        for block in self._each_block()[:layer]:
            rows = block(rows, packing, compute, None)
        return packing.spread(rows)

    def input_rows(self, shown: Tokens, is_masked: Flags, packing: Packing, compute: Compute) -> Rows:
        """Return what the first layer reads."""
        raise NotImplementedError

    def is_hidden_matrix(self, name: str, weight: Array) -> bool:
        return name.endswith("kernel")

    def for_steps(self, compute: Compute) -> Network:
        """Unstack a few layers on a CPU, which would copy each out of the stack and back at every step."""
        if not compute.packed or self.settings.layers > _MOST_LAYERS_APART:
            return self
        return self._with_blocks(nnx.List(self._each_block()))

    def as_stored(self) -> Network:
        if isinstance(self.blocks, Block):
            return self
        return self._with_blocks(jax.tree.map(lambda *layers: jnp.stack(layers), *self.blocks))

    def _with_blocks(self, blocks: Block | nnx.List) -> Network:
        network = jax.tree.map(lambda weight: weight, self)
        network.blocks = blocks
        return network

    def _each_block(self) -> list[Block]:
        return [jax.tree.map(itemgetter(layer), self.blocks) for layer in range(self.settings.layers)]

    def _through_blocks(
        self, rows: Rows, packing: Packing, compute: Compute, dropout: Dropout | None, sees_ahead: Any = None
    ) -> Rows:
        def layer(rows: Rows, block_and_key: tuple[Block, PRNGKeyArray | None]) -> tuple[Rows, None]:
            block, key = block_and_key
            own = None if key is None or dropout is None else dropout._replace(key=key)
            return block(rows, packing, compute, own, sees_ahead), None

        keys = None
        if dropout is not None and self.settings.dropout:
            at_input, in_layers = dropout.split()
            rows = drop_by_position(rows, packing, at_input)
            keys = jax.random.split(in_layers.key, self.settings.layers)
        if isinstance(self.blocks, Block):
            return lax.scan(layer, rows, (self.blocks, keys), unroll=compute.unroll)[0]
        for index, block in enumerate(self.blocks):
            rows = layer(rows, (block, None if keys is None else keys[index]))[0]
        return rows


@register
class Transformer(TransformerStack, CausalNetwork):
    Settings = TransformerSettings
    presets = {
        "transformer": {
            "train.learning_rate": 1e-3,
            "train.weight_decay": 0.16,
            "train.warmup_steps": 500,
            "train.patience": 1,
        }
    }
    title = "causal Transformer"
    is_recurrent = False

    def states(self, batch: Batch, packing: Packing, compute: Compute, dropout: Dropout | None) -> Rows:
        rows = self._embedded(packing.gather(batch.tokens), packing.time, compute)
        return self.norm(self._through_blocks(rows, packing, compute, dropout))

    def training_loss(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Total:
        """With `masked_share`, the loss is mixed as in GPT-BERT (Charpentier & Samuel 2024).

        That share of the utterances are read both ways with some tokens masked, and only those are targets.
        Each is predicted from the position before it, as every token of the other utterances is.
        """
        if dropout is None or not self.settings.masked_share:
            return super().training_loss(batch, compute, dropout)
        dropout, by_utterance, by_token = dropout.split(3)
        targets = jnp.asarray(batch.tokens)[:, 1:]
        packing = pack(self.row_counts(batch.tokens), targets.shape[1], compute, batch.first_rows)
        sees_ahead = jax.random.uniform(by_utterance.key, targets.shape[:1], jnp.float32)
        sees_ahead = sees_ahead < self.settings.masked_share
        # An utterance's last token is never read, so it cannot be masked.
        is_read = jnp.pad(packing.is_filled[:, 1:], ((0, 0), (0, 1)))
        is_drawn = jax.random.uniform(by_token.key, targets.shape, jnp.float32) < MIXED_MASK_RATE
        is_masked = sees_ahead[:, None] & is_read & is_drawn
        rows = self.input_rows(batch.tokens, jnp.pad(is_masked, ((0, 0), (1, 0))), packing, compute)
        rows = self.norm(self._through_blocks(rows, packing, compute, dropout, sees_ahead))
        is_target = jnp.where(sees_ahead[:, None], is_masked, packing.is_filled)
        return Predictions(self.output_layer(), rows, packing, targets, is_target).total(compute)

    def input_rows(self, shown: Tokens, is_masked: Flags, packing: Packing, compute: Compute) -> Rows:
        # Nothing else reads the vector of PAD, so it serves as the mask.
        return self._embedded(packing.gather(jnp.where(is_masked, PAD, shown)), packing.time, compute)

    def output_layer(self) -> OutputLayer:
        return OutputLayer(self.word_table())

    def step_tables(self) -> list[Block]:
        return self._each_block()

    def empty_memory(self, slots: int) -> KeysAndValues:
        empty = jnp.zeros((slots, self.settings.width), jnp.float32)
        return [[empty, empty] for _ in range(self.settings.layers)]

    def step(self, tables: list[Block], memory: KeysAndValues, step: Step) -> tuple[Rows, KeysAndValues]:
        packing, compute = single_tokens(len(step.slots)), Compute()
        pasts = step.pasts[step.past_of]
        is_visible = jnp.arange(pasts.shape[1])[None] <= step.times[step.token_of, None]
        # Until the first attention, the rows with one token at one time are all alike.
        rows = self._embedded(step.tokens, step.times, compute)
        row_of: Indices | slice = step.token_of
        extended = []
        for block, kept in zip(tables, memory, strict=True):
            query, *own = jnp.split(block.projected(rows, packing, compute)[row_of], 3, axis=1)
            keys, values = (each.at[step.slots].set(new) for each, new in zip(kept, own, strict=True))
            extended.append([keys, values])
            mixed = _attend_to_pasts(block, query, keys, values, pasts, is_visible)
            rows, row_of = block.after_attention(rows[row_of], mixed, packing, compute), slice(None)
        return self.norm(rows), extended

    def _embedded(self, tokens: Indices, times: Indices, compute: Compute) -> Rows:
        words = look_up(self.word_table(), tokens, compute)
        return words + look_up(self.position_embedding[...], times, compute)


def _attend_to_pasts(
    block: Block, queries: Rows, keys: _BySlot, values: _BySlot, pasts: Tokens, is_visible: Flags
) -> Rows:
    def at_once(queries: Rows, pasts: Array, is_visible: Array) -> Rows:
        query, key, value = (block.by_head(e)[0] for e in (queries[:, None], keys[pasts], values[pasts]))
        return attend(query, key, value, is_visible[:, None, None], Compute())[:, 0]

    def in_chunks(*by_row: Array) -> Rows:
        size = math.gcd(len(queries), _ROWS_IN_CACHE)
        chunks = [each.reshape(-1, size, each.shape[1]) for each in by_row]
        return lax.map(lambda chunk: at_once(*chunk), chunks).reshape(queries.shape)

    return lax.platform_dependent(queries, pasts, is_visible, cpu=in_chunks, default=at_once)
