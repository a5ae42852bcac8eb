"""One Transformer layer over packed rows. Only attention needs the padded shape."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxchild.models.contract import ModelSettings
from jaxchild.models.parts import normal_weight
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, Rows, drop_by_position, dropout_scale
from jaxchild.ops.matmul import dense, stacked_products
from jaxchild.ops.packing import Packing
from jaxchild.settings import share, whole

INITIAL_SD = 0.02
NORM_EPSILON = 1e-5
# Finite, so that a row of nothing but padding gives no NaN.
_HIDDEN_SCORE = -1e30


@dataclass(frozen=True)
class TransformerSettings(ModelSettings):
    kind: str = "transformer"
    width: int = whole(256, most=16_384)
    layers: int = whole(2, most=96)
    heads: int = whole(8)
    feed_forward: int = whole(1024, most=65_536)
    positions: int = whole(128, least=3, most=4096)
    dropout: float = share(0.1)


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
    def __init__(self, settings: TransformerSettings, causal: bool, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 4)
        self.settings, self.causal = settings, causal
        self.attention_in = Dense(settings.width, 3 * settings.width, keys[0])
        self.attention_out = Dense(settings.width, settings.width, keys[1])
        self.attention_norm = LayerNorm(settings.width)
        self.expand = Dense(settings.width, settings.feed_forward, keys[2])
        self.reduce = Dense(settings.feed_forward, settings.width, keys[3])
        self.feed_forward_norm = LayerNorm(settings.width)

    def __call__(self, rows: Rows, packing: Packing, compute: Compute, dropout: Dropout | None) -> Rows:
        dropouts = [None] * 3 if dropout is None else dropout.split(3)
        queries, keys, values = self.by_head(packing.spread(self.projected(rows, packing, compute)))
        is_visible = packing.is_filled[:, None, None, :]
        if self.causal:
            is_visible &= jnp.tri(keys.shape[2], dtype=bool)[None, None]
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
