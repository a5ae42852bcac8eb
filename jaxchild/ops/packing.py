"""Where each position of a padded batch lies among the rows that a model computes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxchild.ops.compute import Compute, Lanes

_Result = TypeVar("_Result")


class Packing(NamedTuple):
    """Rows are time-major: `step_size` of them for each step of a loop over time, from `step_start` on.

    Packed, a step holds the utterances still going, longest first. Otherwise it holds a row for each lane.
    """

    utterance: Int[Array, " rows"]
    time: Int[Array, " rows"]
    is_real: Bool[Array, " rows"]
    row: Int[Array, "batch time"]
    is_filled: Bool[Array, "batch time"]
    step_start: Int[Array, " step"]
    step_size: Int[Array, " step"]
    is_first: Bool[Array, " rows"] | None = None
    """Where an utterance begins, if lanes hold more than one."""

    @property
    def used_rows(self) -> Int[Array, ""]:
        return self.step_size.sum()

    def gather(self, padded: Shaped[Array | np.ndarray, "batch time ..."]) -> Shaped[Array, "rows ..."]:
        """Return each row's value. Rows that are not real get an arbitrary one."""
        return jnp.asarray(padded).at[self.utterance, self.time].get(mode="clip")

    def real_rows(self, padded: Float[Array, "batch time ..."]) -> Float[Array, "rows ..."]:
        """As `gather`, but only the real rows pass a gradient back."""
        return _real_rows(self, padded)

    def spread(self, rows: Shaped[Array, "rows ..."]) -> Shaped[Array, "batch time ..."]:
        """Return the rows in the padded shape, with zeros at padding."""
        return _spread(self, rows)


def _zero_unless(is_kept: Bool[Array, "..."], values: Array) -> Array:
    return jnp.where(is_kept.reshape(is_kept.shape + (1,) * (values.ndim - is_kept.ndim)), values, 0)


@jax.custom_vjp
def _spread(packing: Packing, rows: Array) -> Array:
    return _zero_unless(packing.is_filled, rows.at[packing.row].get(mode="clip"))


# No row is used twice, so the gradient is a gather. Automatic differentiation would scatter, which is slower.
_spread.defvjp(
    lambda packing, rows: (_spread(packing, rows), packing),
    lambda packing, d_padded: (None, _zero_unless(packing.is_real, packing.gather(d_padded))),
)
_real_rows = jax.custom_vjp(Packing.gather)
_real_rows.defvjp(
    lambda packing, padded: (packing.gather(padded), packing),
    lambda packing, d_rows: (None, packing.spread(d_rows)),
)


def pack(
    lengths: Int[Array | np.ndarray, " batch"],
    steps: int,
    compute: Compute,
    first_rows: Int[Array | np.ndarray, " batch"] | None = None,
) -> Packing:
    """Lay out utterances of up to `steps` positions. With `first_rows`, they lie in `compute.lanes`."""
    lengths = jnp.asarray(lengths)
    is_filled = jnp.arange(steps)[None] < lengths[:, None]
    if compute.packed:
        return _packed(lengths, is_filled, compute)
    if compute.lanes and first_rows is not None:
        return _in_lanes(lengths, is_filled, jnp.asarray(first_rows), compute.lanes)
    return _padded(is_filled)


def _padded(is_filled: Bool[Array, "batch time"]) -> Packing:
    batch, steps = is_filled.shape
    time, utterance = jnp.divmod(jnp.arange(steps * batch), batch)
    step_start = jnp.arange(steps) * batch
    row = step_start[None] + jnp.arange(batch)[:, None]
    return Packing(utterance, time, is_filled.T.ravel(), row, is_filled, step_start, jnp.full(steps, batch))


def _in_lanes(
    lengths: Int[Array, " batch"],
    is_filled: Bool[Array, "batch time"],
    first_rows: Int[Array, " batch"],
    lanes: Lanes,
) -> Packing:
    times, other_lane = jnp.divmod(jnp.arange(lanes.rows)[:, None] - first_rows[None], lanes.number)
    belongs = (other_lane == 0) & (times >= 0) & (times < lengths[None])
    utterance = jnp.where(belongs, jnp.arange(len(lengths))[None], 0).sum(axis=1)
    time, is_real = jnp.where(belongs, times, 0).sum(axis=1), belongs.any(axis=1)
    row = first_rows[:, None] + lanes.number * jnp.arange(is_filled.shape[1])[None]
    step_start, step_size = jnp.arange(lanes.length) * lanes.number, jnp.full(lanes.length, lanes.number)
    return Packing(utterance, time, is_real, row, is_filled, step_start, step_size, is_real & (time == 0))


def _packed(lengths: Int[Array, " batch"], is_filled: Bool[Array, "batch time"], compute: Compute) -> Packing:
    batch, steps = is_filled.shape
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


def pad_rows(rows: Shaped[Array, "rows ..."], length: int) -> Shaped[Array, "length ..."]:
    """Append rows of zeros, up to `length`."""
    return jnp.pad(rows, [(0, length - len(rows))] + [(0, 0)] * (rows.ndim - 1))
