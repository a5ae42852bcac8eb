"""Dropout masks that depend on the seed, the step and the utterance, and never on the layout."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxchild.ops.packing import Packing
from jaxchild.ops.threefry import bernoulli

Rows = Float[Array, "rows units"]


class Dropout(NamedTuple):
    """A training step's randomness. Rates are arrays, so that seeds with different ones share a program."""

    key: PRNGKeyArray
    rate: Float[Array, ""] | float
    output_rate: Float[Array, ""] | float = 0.0

    def split(self, count: int = 2) -> list["Dropout"]:
        return [self._replace(key=key) for key in jax.random.split(self.key, count)]


def dropout_scale(
    dropout: Dropout, shape: tuple[int, ...], places: Int[Array, " rows"] | None = None
) -> Float[Array, "..."]:
    """Return 0 for each dropped unit, and `1 / (1 - rate)` for each kept one.

    With `places`, each gets a mask of this shape, from the key with that place folded in.
    """
    kept = 1 - jnp.asarray(dropout.rate, jnp.float32)
    return bernoulli(dropout.key, kept, shape, places) * (1 / kept)


def drop_by_utterance(rows: Rows, packing: Packing, dropout: Dropout | None) -> Rows:
    """Apply one mask per utterance, the same at every position."""
    if dropout is None:
        return rows
    return rows * dropout_scale(dropout, (len(packing.row), rows.shape[1]))[packing.utterance]


def drop_by_position(rows: Rows, packing: Packing, dropout: Dropout | None) -> Rows:
    """Apply a mask for each utterance and position."""
    if dropout is None:
        return rows
    places = packing.utterance * packing.row.shape[1] + packing.time
    return rows * dropout_scale(dropout, rows.shape[1:], places)
