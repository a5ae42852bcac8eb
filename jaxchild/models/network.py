"""The contract between a neural model and the trainer."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxchild.data.vocabulary import PAD


@dataclass(frozen=True)
class Compute:
    """How to compute a batch. No field changes the function, beyond rounding.

    With `buckets`, the layout is packed: real tokens are laid end to end, and each matrix product takes the
    smallest of these row counts that holds them. The last must hold the batch's sum of `Network.row_counts`.
    Without, it is padded: every position is computed. `unroll` writes the padded layout's loops out, which
    lets a GPU replay a step as one graph.
    """

    buckets: tuple[int, ...] = ()
    precision: str = "float32"
    unroll: bool = False

    @property
    def packed(self) -> bool:
        return bool(self.buckets)


class Batch(NamedTuple):
    """Rows of SOS, words, EOS and padding. A masked model that is given `focus` hides just that position.

    `images` are what a captioning model sees.
    """

    tokens: Int[Array | np.ndarray, "*batch time"]
    focus: Int[Array | np.ndarray, "*batch"] | None = None
    images: Float[Array | np.ndarray, "*batch feature"] | None = None


class Noise(NamedTuple):
    """What training draws on. The rates are arrays, so that seeds with different ones share a program."""

    key: PRNGKeyArray
    dropout: Float[Array, ""] | float
    output_dropout: Float[Array, ""] | float = 0.0

    def split(self, count: int = 2) -> list["Noise"]:
        return [self._replace(key=key) for key in jax.random.split(self.key, count)]


class Losses(NamedTuple):
    """Entry `[row, t]` is the loss of token `t` in nats, or 0 where that token is not a target."""

    values: Float[Array, "batch time"]
    is_target: Bool[Array, "batch time"]

    @classmethod
    def of_next_tokens(
        cls, values: Float[Array, "batch time-1"], is_target: Bool[Array, "batch time-1"]
    ) -> "Losses":
        """From losses indexed by the position that made the prediction."""
        before_first = ((0, 0), (1, 0))
        return cls(jnp.pad(values, before_first), jnp.pad(is_target, before_first))

    def mean(self) -> Float[Array, ""]:
        return self.values.sum() / jnp.maximum(self.is_target.sum(), 1).astype(self.values.dtype)


class Network(nnx.Module):
    """A module that holds only parameters, so that it is a plain pytree under `grad`, `vmap` and Optax."""

    objective: ClassVar[str]
    settings: Any
    embedding: nnx.Param

    def losses(self, batch: Batch, compute: Compute, noise: Noise | None = None) -> Losses:
        """The loss of each token. `noise` means training. Dropout that the settings put at 0 stays off."""
        raise NotImplementedError

    @classmethod
    def row_counts(cls, tokens: Int[Array | np.ndarray, "*batch time"]) -> Int[Array | np.ndarray, "*batch"]:
        """The rows that each utterance takes when packed. A causal model never reads the last token."""
        return (tokens[..., 1:] != PAD).sum(-1) if cls.objective == "causal" else (tokens != PAD).sum(-1)


def normal_embedding(key: PRNGKeyArray, words: int, width: int, deviation: float = 1.0) -> nnx.Param:
    """PyTorch's `nn.Embedding` with a padding index, whose row starts at zero."""
    return nnx.Param((deviation * jax.random.normal(key, (words, width), jnp.float32)).at[PAD].set(0.0))


def uniform_weight(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> nnx.Param:
    """PyTorch's default for `nn.Linear` and `nn.LSTM`."""
    bound = fan_in**-0.5
    return nnx.Param(jax.random.uniform(key, shape, jnp.float32, -bound, bound))


def dropout_scale(noise: Noise, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """0 for a dropped unit, and `1 / (1 - rate)` for a kept one."""
    kept = 1 - jnp.asarray(noise.dropout, jnp.float32)
    return jax.random.bernoulli(noise.key, kept, shape).astype(jnp.float32) / kept
