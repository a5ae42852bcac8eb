"""Loops over tiles that a CPU runs as one kernel, for passes that XLA would make slowly or several times."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Shaped

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ROWS_SWAPPED_AT_ONCE = 8


def as_one_kernel(function: _Function) -> _Function:
    """Make XLA's CPU compiler write the whole of `function` as one kernel, as it does with small loops."""
    compiled = jax.jit(function)

    def marked(*arguments: Any) -> Any:
        return set_xla_metadata(compiled(*arguments), xla_cpu_small_call="true", inlineable="false")

    return marked  # type: ignore[return-value]


def window(rows: Shaped[Array, "rows ..."], start: Array | int, size: int) -> Shaped[Array, "size ..."]:
    return lax.dynamic_slice_in_dim(rows, start, size, allow_negative_indices=False)


def written(rows: Shaped[Array, "rows ..."], new: Shaped[Array, "size ..."], start: Array | int) -> Array:
    return lax.dynamic_update_slice_in_dim(rows, new, start, 0, allow_negative_indices=False)


def swapped(array: Shaped[Array, "a b ..."]) -> Shaped[Array, "b a ..."]:
    """Swap the first two axes. XLA's own transpose reads a little of every row in turn, and is slower."""
    return lax.platform_dependent(array, cpu=_swapped_by_rows, default=lambda each: each.swapaxes(0, 1))


@as_one_kernel
def _swapped_by_rows(array: Shaped[Array, "a b ..."]) -> Shaped[Array, "b a ..."]:
    size = math.gcd(len(array), _ROWS_SWAPPED_AT_ONCE)

    def swap(index: Array, done: Array) -> Array:
        rows = window(array, index * size, size).swapaxes(0, 1)
        return lax.dynamic_update_slice_in_dim(done, rows, index * size, 1, allow_negative_indices=False)

    return lax.fori_loop(0, len(array) // size, swap, jnp.zeros_like(array.swapaxes(0, 1)))
