"""Looking rows up in a table, with a gradient that suits each layout."""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxchild.data.vocabulary import PAD
from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import contract

Table = Float[Array, "words width"]
Ids = Int[Array | np.ndarray, "*shape"]
# A CPU adds separate terms in one pass, but writes out all the terms of a sum over an axis first.
_MOST_TERMS_APART = 8


def look_up(table: Table, ids: Ids, compute: Compute) -> Float[Array, "*shape width"]:
    """Return `table[ids]`.

    Its usual gradient is a scatter with repeated indices, which a GPU adds up in no fixed order. So the
    static layouts add up each word's rows by a product, and a seed repeats exactly.
    """
    return _rows(table, ids) if compute.packed else _without_scatter(table, jnp.asarray(ids), len(table))


def _rows(table: Table, ids: Ids) -> Array:
    return jnp.asarray(table).at[ids].get(mode="clip")


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _without_scatter(table: Table, ids: Array, words: int) -> Array:
    return _rows(table, ids)


def _backward(words: int, ids: Array, gradient: Array) -> tuple[Table, None]:
    ids, gradient = jnp.clip(ids.ravel(), 0, words - 1), gradient.reshape(ids.size, -1)
    is_word = jnp.arange(words)[:, None] == ids[None]
    if words <= len(ids):
        return contract("wr,ri->wi", is_word.astype(gradient.dtype), gradient, Compute()), None
    # The smaller product: each row gets its word's sum, and each word reads the first of its rows.
    sums = contract("sr,ri->si", (ids[:, None] == ids[None]).astype(gradient.dtype), gradient, Compute())
    first = jnp.where(is_word, jnp.arange(len(ids))[None], len(ids)).min(axis=1)
    return sums.at[first].get(mode="fill", fill_value=0.0), None


_without_scatter.defvjp(lambda table, ids, _: (_rows(table, ids), ids), _backward)


@jax.custom_vjp
def sum_listed(
    table: Table, rows_of: Int[np.ndarray, "sums most"], sums_of: Int[np.ndarray, "words most"]
) -> Float[Array, "sums width"]:
    """Add up the table's rows that each list in `rows_of` names. -1 names none.

    `sums_of` lists the sums that each row is part of. With it the gradient is such a sum too, and no scatter.
    """

    def listed(ids: Ids) -> Array:
        return jnp.where(ids[..., None] >= 0, _rows(table, ids), 0.0)

    if rows_of.shape[1] > _MOST_TERMS_APART:
        return listed(rows_of).sum(axis=1)
    return reduce(jnp.add, map(listed, rows_of.T))


sum_listed.defvjp(
    lambda table, rows_of, sums_of: (sum_listed(table, rows_of, sums_of), (sums_of, rows_of)),
    lambda lists, gradient: (sum_listed(gradient, *lists), None, None),
)


class Excerpt(NamedTuple):
    """The few rows of a table that one batch reads, or their gradient.

    PAD keeps its number, and every word that the batch lacks has the last row, which nothing reads.
    """

    rows: Float[Array, "slots width"]
    slot_of: Int[Array, " words"]

    @classmethod
    def of(cls, table: Table, tokens: Ids) -> "Excerpt":
        ids = jnp.pad(jnp.ravel(tokens), 1, constant_values=PAD)
        slot_of = jnp.full(len(table), len(ids) - 1).at[ids].min(jnp.arange(len(ids)))
        return cls(_rows(table, ids), slot_of)

    def whole(self) -> Table:
        return self.rows[self.slot_of]
