"""What our own networks are built from: a softmax over packed rows, layouts of tokens, and initialisers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxchild.data.vocabulary import PAD
from jaxchild.models.contract import CausalModel
from jaxchild.models.network import Batch, Images, Logits, Losses, Network, OutputLayer, States, Tokens, Total
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, Rows
from jaxchild.ops.packing import Packing, pack
from jaxchild.ops.softmax import softmax_losses, softmax_total

# PyTorch's `normalize` never divides by less.
_SMALLEST_NORM = 1e-12


class Predictions(NamedTuple):
    """What the output layer reads at each position, and the token that it should give there."""

    layer: OutputLayer
    rows: Rows
    packing: Packing
    targets: Int[Array, "batch time"]
    is_target: Bool[Array, "batch time"]
    ahead: int = 0
    """How many places after its position a target stands in the batch."""

    def losses(self, compute: Compute) -> Losses:
        wanted, used_rows = self.packing.gather(self.targets), self.packing.used_rows
        values = self.packing.spread(softmax_losses(self.rows, *self.layer, wanted, used_rows, compute))
        return Losses(jnp.where(self.is_target, values, 0.0), self.is_target).shifted(self.ahead)

    def total(self, compute: Compute, target_share: float = 1.0) -> Total:
        """`target_share` is the usual share of positions that have a target. A CPU skips the others."""
        packing, used_rows = self.packing, self.packing.used_rows
        by_row = (self.rows, packing.gather(self.targets), packing.gather(self.is_target) & packing.is_real)
        if compute.packed and target_share < 1:
            order, used_rows = jnp.argsort(~by_row[2], stable=True), by_row[2].sum()
            by_row, compute = jax.tree.map(lambda each: each[order], by_row), compute.for_share(target_share)
        rows, wanted, is_counted = by_row
        total = softmax_total(rows, *self.layer, wanted, is_counted, used_rows, compute)
        return Total(total, self.is_target.sum(dtype=total.dtype))


class SoftmaxNetwork(Network):
    """A model whose loss is that of an output layer over packed rows."""

    packs_rows = True

    def predictions(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Predictions:
        raise NotImplementedError

    def output_layer(self) -> OutputLayer:
        raise NotImplementedError

    def losses(self, batch: Batch, compute: Compute, dropout: Dropout | None = None) -> Losses:
        return self.predictions(batch, compute, dropout).losses(compute)

    def training_loss(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Total:
        return self.predictions(batch, compute, dropout).total(compute)


class CausalNetwork(SoftmaxNetwork, CausalModel):
    """A language model, given by its states over packed rows and its output layer."""

    unread_tokens = 1

    def states(self, batch: Batch, packing: Packing, compute: Compute, dropout: Dropout | None) -> Rows:
        """Return the state after each token that `packing` lays out."""
        raise NotImplementedError

    def __call__(self, tokens: Tokens, images: Images | None = None) -> Logits:
        return self.output_layer().logits(self.hidden_states(tokens, images))

    def hidden_states(self, tokens: Tokens, images: Images | None = None) -> States:
        packing = every_token(tokens)
        return packing.spread(self.states(Batch(tokens, images=images), packing, Compute(), None))

    def predictions(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Predictions:
        targets = jnp.asarray(batch.tokens)[:, 1:]
        packing = pack((targets != PAD).sum(-1), targets.shape[1], compute, batch.first_rows)
        rows = self.states(batch, packing, compute, dropout)
        return Predictions(self.output_layer(), rows, packing, targets, packing.is_filled, ahead=1)


def every_token(tokens: Tokens) -> Packing:
    """Lay out every token that is not padding, the last one too."""
    return pack((jnp.asarray(tokens) != PAD).sum(-1), tokens.shape[1], Compute())


def in_rows_of(order: Int[np.ndarray, " row"], size: int) -> Int[np.ndarray, "batches rows"]:
    """Cut `order` into batches, and fill the last with -1."""
    return np.pad(order, (0, -len(order) % size), constant_values=-1).reshape(-1, size)


def single_tokens(rows: int) -> Packing:
    """Lay out independent rows of one token each."""
    return pack(jnp.ones(rows, jnp.int32), 1, Compute())


def normal_weight(key: PRNGKeyArray, shape: tuple[int, ...], deviation: float = 1.0) -> nnx.Param:
    return nnx.Param(deviation * jax.random.normal(key, shape, jnp.float32))


def normal_embedding(key: PRNGKeyArray, words: int, width: int, deviation: float = 1.0) -> nnx.Param:
    """Initialise as PyTorch's `nn.Embedding` does with a padding index, whose row starts at zero."""
    return nnx.Param((deviation * jax.random.normal(key, (words, width), jnp.float32)).at[PAD].set(0.0))


def uniform_weight(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> nnx.Param:
    """Initialise as PyTorch's `nn.Linear` and `nn.LSTM` do."""
    bound = fan_in**-0.5
    return nnx.Param(jax.random.uniform(key, shape, jnp.float32, -bound, bound))


def unit(vectors: Float[Array, "batch width"]) -> Float[Array, "batch width"]:
    return vectors / jnp.sqrt(jnp.maximum((vectors**2).sum(axis=1, keepdims=True), _SMALLEST_NORM**2))
