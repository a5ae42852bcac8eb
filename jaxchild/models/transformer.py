"""A causal Transformer in GPT-2's form, sized for one child's input. docs/results.md has its scores.

Depth, rate, decay and dropout are those of Qin, Wang & Lake (2024) for Sarah, and the width is BabyBERTa's.
The rest is ours, and has not been tuned.
"""

import math
from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxchild.errors import InputError
from jaxchild.models.contract import CausalModel, register
from jaxchild.models.network import Batch, Flags, Indices, Network, OutputLayer, Step, Tokens
from jaxchild.models.parts import CausalNetwork, normal_embedding, normal_weight, single_tokens
from jaxchild.models.transformer_block import INITIAL_SD, Block, LayerNorm, TransformerSettings, attend
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, Rows, drop_by_position
from jaxchild.ops.lookup import look_up
from jaxchild.ops.packing import Packing
from jaxchild.settings import DataSettings, TrainSettings

_BySlot = Float[Array, "slot width"]
# For each layer, the keys and the values.
KeysAndValues = list[list[_BySlot]]
# The keys and values of this many rows fit in a core's cache.
_ROWS_IN_CACHE = 32
# Each layer that is unstacked adds seconds of compiling.
_MOST_LAYERS_APART = 4


class TransformerStack(Network):
    """The embeddings and layers that the causal and the masked Transformer share."""

    dropout_settings = ("dropout",)

    @classmethod
    def check(cls, settings: TransformerSettings, train: TrainSettings | None, data: DataSettings) -> None:
        if settings.width % settings.heads:
            raise InputError(
                f"model.width ({settings.width}) must be a multiple of model.heads ({settings.heads})."
            )
        if settings.positions < data.max_length:
            raise InputError(f"model.positions ({settings.positions}) must be at least data.max_length.")
        if train and train.optimizer == "muon":
            raise InputError("train.optimizer=muon does not cover the Transformers. Choose adamw or sgd.")

    def __init__(self, settings: TransformerSettings, vocabulary_size: int, key: PRNGKeyArray) -> None:
        embedding_key, place_key, block_key = jax.random.split(key, 3)
        self.settings = settings
        self.embedding = normal_embedding(embedding_key, vocabulary_size, settings.width, INITIAL_SD)
        self.position_embedding = normal_weight(place_key, (settings.positions, settings.width), INITIAL_SD)
        self.norm = LayerNorm(settings.width)
        # Layers are stacked on a leading axis and scanned, so depth adds nothing to compile.
        new_block = partial(Block, settings, self.is_a(CausalModel))
        self.blocks = jax.vmap(new_block)(jax.random.split(block_key, settings.layers))

    @property
    def max_length(self) -> int:
        return self.settings.positions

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
        self, rows: Rows, packing: Packing, compute: Compute, dropout: Dropout | None
    ) -> Rows:
        def layer(rows: Rows, block_and_key: tuple[Block, PRNGKeyArray | None]) -> tuple[Rows, None]:
            block, key = block_and_key
            own = None if key is None or dropout is None else dropout._replace(key=key)
            return block(rows, packing, compute, own), None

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

    def output_layer(self) -> OutputLayer:
        return OutputLayer(self.embedding[...])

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
        words = look_up(self.embedding[...], tokens, compute)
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
