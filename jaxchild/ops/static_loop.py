"""The recurrence in static shapes, for accelerators: padded, or in lanes that are reset between utterances.

Whatever is only ever a product's operand is stored rounded. Gates, cell states and sums stay in float32.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxchild.ops.cells import Cell, Gates, State, Units
from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import contract, kernel_gradient, project, rounded
from jaxchild.ops.packing import Packing

Kernel = Float[Array, "hidden gates"]
Resets = Bool[Array, "step lane 1"]


class _Saved(NamedTuple):
    gates: Float[Array, "step lane gates"]
    previous: State
    kernel: Kernel
    resets: Resets | None
    initial: State | None


def static_loop(
    inputs: Gates, kernel: Kernel, initial: State | None, packing: Packing, cell: Cell, compute: Compute
) -> Units:
    steps = len(packing.step_start)

    def by_step(rows: Array) -> Array:
        return rows.reshape(steps, len(rows) // steps, rows.shape[1])

    resets = None
    if packing.is_first is not None:
        resets = by_step(packing.is_first[:, None])
        initial = jax.tree.map(lambda own: by_step(_by_row(own, packing)), initial)
    else:
        initial = jax.tree.map(lambda own: own[None], initial)
    return _loop(by_step(inputs), kernel, initial, resets, cell, compute).reshape(len(inputs), -1)


@jax.custom_vjp
def _by_row(values: Float[Array, "batch units"], packing: Packing) -> Float[Array, "rows units"]:
    """Give each row its utterance's values. Only an utterance's first row may pass a gradient back."""
    return values[packing.utterance]


# So the gradient is a gather. A scatter would add its terms in no fixed order on a GPU.
_by_row.defvjp(
    lambda values, packing: (_by_row(values, packing), packing),
    lambda packing, d_rows: (packing.spread(d_rows)[:, 0], None),
)


@partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def _loop(
    inputs: Array, kernel: Kernel, initial: State | None, resets: Resets | None, cell: Cell, compute: Compute
) -> Float[Array, "step lane hidden"]:
    """`initial` has a leading axis of steps if there are `resets`, and otherwise of just the first step."""
    return _forward(inputs, kernel, initial, resets, cell, compute)[0]


def _forward(
    inputs: Array, kernel: Kernel, initial: State | None, resets: Resets | None, cell: Cell, compute: Compute
) -> tuple[Array, _Saved]:
    Carry = tuple[State, Gates]
    kernel, zeros = rounded(kernel, compute), cell.zero_state(inputs[0], len(kernel))

    def carried(state: State) -> Carry:
        hidden = rounded(state.hidden, compute)
        return State(hidden, state.cell_state), contract("lh,hg->lg", hidden, kernel, compute)

    # Each step ends with the next one's product. A zero state needs none, and unrolling drops the last.
    def step(carry: Carry, given: Any) -> tuple[Carry, tuple]:
        (previous, from_state), (step_inputs, is_reset, restart) = carry, given
        # Behind a barrier the gates are one array, which a GPU writes once for both passes.
        gates = lax.optimization_barrier(cell.activate(step_inputs + from_state))
        state = following = cell.forward(gates, previous.cell_state)
        if is_reset is not None:
            following = jax.tree.map(partial(jnp.where, is_reset), restart or zeros, state)
        return carried(following), (state.hidden, gates, previous.cell_state)

    if initial is None:
        start = (carried(zeros)[0], jnp.zeros_like(inputs[0]))
    else:
        start = carried(State(initial.hidden[0], initial.cell_state[0]))
    upcoming = jax.tree.map(
        partial(jnp.roll, shift=-1, axis=0), (None, None) if resets is None else (resets, initial)
    )
    _, (hidden, gates, cell_states) = lax.scan(step, start, (inputs, *upcoming), unroll=compute.unroll)
    # The products' operands follow from the outputs, so no step stores them.
    operands = jnp.concatenate([start[0].hidden[None], rounded(hidden, compute)[:-1]])
    if resets is not None:
        operands = jnp.where(resets, 0 if initial is None else rounded(initial.hidden, compute), operands)
    return hidden, _Saved(gates, State(operands, cell_states), kernel, resets, initial)


def _backward(
    cell: Cell, compute: Compute, saved: _Saved, d_hidden: Array
) -> tuple[Array, Kernel, State | None, None]:
    restarts = saved.resets is not None and saved.initial is not None

    def step(d_state: State, given: Any) -> tuple[State, tuple]:
        gates, previous, d_output, is_reset = given
        d_state = d_state._replace(hidden=d_state.hidden + d_output)
        d_gates, d_cell_state = cell.backward(
            gates, previous, cell.forward(gates, previous).cell_state, d_state
        )
        d_previous = State(project(d_gates, saved.kernel, compute), d_cell_state)
        if is_reset is None:
            return d_previous, (d_gates, None)
        d_restart = jax.tree.map(lambda d: jnp.where(is_reset, d, 0), d_previous) if restarts else None
        return jax.tree.map(lambda d: jnp.where(is_reset, 0, d), d_previous), (d_gates, d_restart)

    given = (saved.gates, saved.previous.cell_state, d_hidden, saved.resets)
    end = cell.zero_state(d_hidden[0], len(saved.kernel))
    d_first, (d_inputs, d_initial) = lax.scan(step, end, given, reverse=True, unroll=compute.unroll)
    if saved.resets is None and saved.initial is not None:
        d_initial = jax.tree.map(lambda d: d[None], d_first)
    d_kernel = kernel_gradient(
        lax.collapse(saved.previous.hidden, 0, 2), lax.collapse(d_inputs, 0, 2), compute
    )
    return d_inputs, d_kernel, d_initial, None


_loop.defvjp(_forward, _backward)
