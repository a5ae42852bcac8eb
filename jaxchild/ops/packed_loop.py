"""The recurrence over packed rows, for CPUs: a loop that narrows as the batch's utterances end."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.ops.cells import Cell, Gates, State, Units
from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import in_panels, kernel_gradient, project, rounded, times_panels
from jaxchild.ops.packing import Packing, in_bucket, pad_rows
from jaxchild.ops.tiles import window, written

Kernel = Float[Array, "hidden gates"]
_FEWEST_ROWS = 4


class _Activations(NamedTuple):
    gates: Gates
    hidden: Units
    cell_state: Units


_Saved = tuple[_Activations, Kernel, State | None, Packing]


def packed_loop(
    inputs: Gates, kernel: Kernel, initial: State | None, packing: Packing, cell: Cell, compute: Compute
) -> Units:
    longest_first = packing.utterance[: len(packing.row)]
    initial = jax.tree.map(lambda own: own[longest_first], initial)
    return _loop(inputs, kernel, initial, packing, cell, compute)


@partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def _loop(
    inputs: Gates, kernel: Kernel, initial: State | None, packing: Packing, cell: Cell, compute: Compute
) -> Units:
    return _forward(inputs, kernel, initial, packing, cell, compute)[0]


def _phases(packing: Packing) -> list[tuple[int, Int[Array, ""], Int[Array, ""]]]:
    """Return the rows, the first step and the end step of each loop. Each has half the rows of the last."""
    sizes = [len(packing.row)]
    while sizes[-1] >= 2 * _FEWEST_ROWS:
        sizes.append(sizes[-1] // 2)
    # They start at the second step: after a zero state, the first has no product.
    edges = [jnp.maximum((packing.step_size > size).sum(), 1) for size in (*sizes, 0)]
    return list(zip(sizes, edges[:-1], edges[1:], strict=True))


def _forward(
    inputs: Gates, kernel: Kernel, initial: State | None, packing: Packing, cell: Cell, compute: Compute
) -> tuple[Units, _Saved]:
    Carry = tuple[_Activations, State]
    batch, kernel = len(packing.row), rounded(kernel, compute)
    panels = in_panels(kernel)

    # A window's rows beyond its step hold finite junk, which the next step overwrites.
    def recorded(saved: _Activations, preactivations: Gates, previous: Units, start: Array | int) -> Carry:
        gates = cell.activate(preactivations)
        state = cell.forward(gates, previous)
        return jax.tree.map(partial(written, start=start), saved, _Activations(gates, *state)), state

    def step(time: Array, carry: Carry) -> Carry:
        (saved, state), start = carry, packing.step_start[time]
        from_state = times_panels(state.hidden, panels, compute)[:, : kernel.shape[1]]
        return recorded(saved, window(inputs, start, len(from_state)) + from_state, state.cell_state, start)

    saved = _Activations(jnp.zeros_like(inputs), *cell.zero_state(inputs, len(kernel)))
    phases = _phases(packing)
    if initial is None:
        saved, state = recorded(saved, inputs[:batch], saved.cell_state[:batch], 0)
    else:
        state, phases[0] = initial, (batch, jnp.int32(0), phases[0][2])
    for size, first, end in phases:
        saved, state = lax.fori_loop(first, end, step, (saved, State(*(rows[:size] for rows in state))))
    return saved.hidden, (saved, kernel, initial, packing)


def _backward(
    cell: Cell, compute: Compute, residuals: _Saved, d_hidden: Units
) -> tuple[Gates, Kernel, State | None, None]:
    Carry = tuple[Gates, State]
    saved, kernel, initial, packing = residuals
    batch = len(packing.row)

    def through_step(time: Array | int, previous: Units, carry: Carry) -> Carry:
        d_inputs, d_state = carry
        size, start = len(previous), packing.step_start[time]
        gates, cell_state, d_output = (
            window(rows, start, size) for rows in (saved.gates, saved.cell_state, d_hidden)
        )
        # Here the window's extra rows belong to a later step, which is already done: add zero to them.
        is_live = (jnp.arange(size) < packing.step_size[time])[:, None]
        d_state = d_state._replace(hidden=jnp.where(is_live, d_output + d_state.hidden, 0.0))
        d_gates, d_previous = cell.backward(gates, previous, cell_state, d_state)
        d_inputs = written(d_inputs, window(d_inputs, start, size) + d_gates, start)
        return d_inputs, State(project(d_gates, kernel, compute), d_previous)

    def step(last: Array, done: Array, carry: Carry) -> Carry:
        time, size = last - done, len(carry[1].hidden)
        return through_step(time, window(saved.cell_state, packing.step_start[time - 1], size), carry)

    d_inputs, d_state = jnp.zeros_like(saved.gates), State(d_hidden[:0], saved.cell_state[:0])
    for size, first, end in reversed(_phases(packing)):
        d_state = State(*(pad_rows(rows, size) for rows in d_state))
        d_inputs, d_state = lax.fori_loop(0, end - first, partial(step, end - 1), (d_inputs, d_state))
    first_cell_state = jnp.zeros_like(saved.cell_state[:batch]) if initial is None else initial.cell_state
    d_inputs, d_initial = through_step(0, first_cell_state, (d_inputs, d_state))
    d_kernel = _kernel_gradient(saved.hidden, initial, d_inputs, packing, compute)
    return d_inputs, d_kernel, None if initial is None else d_initial, None


def _kernel_gradient(
    hidden: Units, initial: State | None, d_inputs: Gates, packing: Packing, compute: Compute
) -> Kernel:
    previous_row = packing.row[packing.utterance, jnp.maximum(packing.time - 1, 0)]
    # Rows that are not real have no gradient, so whatever finite values they get here add nothing.
    previous = hidden.at[previous_row].get(mode="clip")
    if initial is not None:
        previous = written(previous, initial.hidden, 0)

    def product(rows: int) -> Kernel:
        # After a zero state, the first step's rows add nothing.
        used = slice(len(packing.row) if initial is None else 0, rows)
        return kernel_gradient(previous[used], d_inputs[used], compute)

    return in_bucket(product, packing.used_rows, len(hidden), compute)


_loop.defvjp(_forward, _backward)
