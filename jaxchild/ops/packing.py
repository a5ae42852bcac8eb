"""Where each position of a padded batch lies among the rows that a model computes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, Shaped

from jaxchild.ops.compute import Compute

_Result = TypeVar("_Result")


class Packing(NamedTuple):
    """Rows are time-major. Packed, each step holds just the utterances still going, longest first."""

    utterance: Int[Array, " rows"]
    time: Int[Array, " rows"]
    is_real: Bool[Array, " rows"]
    row: Int[Array, "batch time"]
    is_filled: Bool[Array, "batch time"]
    step_start: Int[Array, " time"]
    step_size: Int[Array, " time"]

    @property
    def used_rows(self) -> Int[Array, ""]:
        return self.step_size.sum()

    def gather(self, padded: Shaped[Array | np.ndarray, "batch time ..."]) -> Shaped[Array, "rows ..."]:
        """Rows that are not real get an arbitrary position's value."""
        return jnp.asarray(padded).at[self.utterance, self.time].get(mode="clip")

    def spread(self, rows: Shaped[Array, "rows ..."]) -> Shaped[Array, "batch time ..."]:
        """Back to the padded shape, with zeros at padding."""
        is_filled = self.is_filled.reshape(self.is_filled.shape + (1,) * (rows.ndim - 1))
        return jnp.where(is_filled, rows.at[self.row].get(mode="clip"), 0)


def pack(lengths: Int[Array | np.ndarray, " batch"], steps: int, compute: Compute) -> Packing:
    """Every length must be 1 or more."""
    batch = len(lengths)
    times = jnp.arange(steps)
    is_filled = times[None] < lengths[:, None]
    if not compute.packed:
        time, utterance = jnp.divmod(jnp.arange(steps * batch), batch)
        row = times[None] * batch + jnp.arange(batch)[:, None]
        return Packing(
            utterance, time, is_filled.T.ravel(), row, is_filled, times * batch, jnp.full(steps, batch)
        )
    longest_first = jnp.argsort(-lengths, stable=True)
    step_size = is_filled.sum(axis=0)
    step_end = jnp.cumsum(step_size)
    step_start = step_end - step_size
    # A loop over time reads a batch of rows at once, so it may reach that far past the last real one.
    rows = jnp.arange(compute.buckets[-1] + batch)
    time = jnp.minimum((rows[:, None] >= step_end[None]).sum(axis=1), steps - 1)
    utterance = longest_first[jnp.minimum(rows - step_start[time], batch - 1)]
    row = step_start[None] + jnp.argsort(longest_first)[:, None]
    return Packing(utterance, time, rows < step_end[-1], row, is_filled, step_start, step_size)


def in_bucket(
    function: Callable[[int], _Result], used_rows: Int[Array, ""], capacity: int, compute: Compute
) -> _Result:
    """Call `function(rows)` with the smallest static row count that covers the used rows.

    Only the matrix products branch like this, so more buckets add little to compile.
    """
    if len(compute.buckets) < 2:
        return function(compute.buckets[0] if compute.packed else capacity)
    index = (jnp.array(compute.buckets[:-1]) < used_rows).sum()
    return lax.switch(index, [partial(function, rows) for rows in compute.buckets])


def lengthened(rows: Shaped[Array, "rows ..."], length: int) -> Shaped[Array, "length ..."]:
    """`rows` followed by zeros."""
    return jnp.pad(rows, [(0, length - len(rows))] + [(0, 0)] * (rows.ndim - 1))
