"""Loops over tiles that a CPU runs as one kernel, for passes that XLA would make slowly or several times."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Shaped

_Function = TypeVar("_Function", bound=Callable[..., Any])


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
