"""A recurrent cell's loop over time, in both layouts.

Only `hidden @ kernel` is inside the loop. The backward pass is written out so that it carries just the
gradients of the state: the kernel's gradient is then one product after the loop, where automatic
differentiation would add up a kernel-sized matrix at every step.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.ops.cells import Cell, Gates, Units
from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import kernel_gradient, project, rounded, transposed
from jaxchild.ops.packing import Packing, in_bucket, lengthened

Kernel = Float[Array, "width gates"]
_NARROWEST_LOOP = 4


class State(NamedTuple):
    hidden: Units
    memory: Units


class _Trace(NamedTuple):
    """What the forward pass leaves for the backward one, row by row."""

    gates: Gates
    hidden: Units
    memory: Units


def hidden_states(
    inputs: Gates, kernel: Kernel, initial: State | None, packing: Packing, cell: Cell, compute: Compute
) -> Units:
    """Each row's hidden state, from the projected inputs. `initial` is by utterance; None means zeros."""
    first_rows = packing.utterance[: len(packing.row)]
    return _loop(inputs, kernel, jax.tree.map(lambda rows: rows[first_rows], initial), packing, cell, compute)


@partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def _loop(
    inputs: Gates, kernel: Kernel, initial: State | None, packing: Packing, cell: Cell, compute: Compute
) -> Units:
    return _forward(inputs, kernel, initial, packing, cell, compute)[0]


_Saved = tuple[_Trace, Kernel, State | None, Packing]


def _forward(
    inputs: Gates, kernel: Kernel, initial: State | None, packing: Packing, cell: Cell, compute: Compute
) -> tuple[Units, _Saved]:
    run = _packed_forward if compute.packed else _padded_forward
    kernel = rounded(kernel, compute)
    trace = run(inputs, transposed(kernel, compute), initial, packing, cell, compute)
    return trace.hidden, (trace, kernel, initial, packing)


def _backward(
    cell: Cell, compute: Compute, saved: _Saved, gradient: Units
) -> tuple[Gates, Kernel, State | None, None]:
    trace, kernel, initial, packing = saved
    batch = len(packing.row)
    first_memory = jnp.zeros_like(trace.memory[:batch]) if initial is None else initial.memory
    run = _packed_backward if compute.packed else _padded_backward
    to_inputs, to_initial = run(gradient, trace, kernel, first_memory, packing, cell, compute)
    previous_row = packing.row[packing.utterance, jnp.maximum(packing.time - 1, 0)]
    # Rows that are not real have no gradient, so whatever finite values they get here add nothing.
    previous = trace.hidden.at[previous_row].get(mode="clip")
    if initial is not None:
        previous = _written(previous, initial.hidden, 0)

    def to_kernel(rows: int) -> Kernel:
        # After a zero state, the first step's rows add nothing.
        used = slice(batch if initial is None else 0, rows)
        return kernel_gradient(previous[used], to_inputs[used], compute)

    to_kernel_sum = in_bucket(to_kernel, packing.used_rows, len(gradient), compute)
    return to_inputs, to_kernel_sum, None if initial is None else to_initial, None


_loop.defvjp(_forward, _backward)


def _zero_state(like: Gates, width: int, cell: Cell) -> State:
    zeros = jnp.zeros_like(like[:, :width])
    return State(zeros, zeros if cell.has_memory else zeros[:, :0])


def _padded_forward(
    inputs: Gates, kernel_t: Array, initial: State | None, packing: Packing, cell: Cell, compute: Compute
) -> _Trace:
    batch, steps = packing.row.shape
    by_step = inputs.reshape(steps, batch, -1)

    def step(state: State, step_inputs: Gates) -> tuple[State, _Trace]:
        gates = cell.activate(step_inputs + project(state.hidden, kernel_t, compute))
        state = State(*cell.advance(gates, state.memory))
        return state, _Trace(gates, *state)

    start = initial or _zero_state(by_step[0], kernel_t.shape[1], cell)
    _, trace = lax.scan(step, start, by_step, unroll=compute.unroll)
    return _Trace(*(values.reshape(steps * batch, values.shape[-1]) for values in trace))


def _padded_backward(
    gradient: Units,
    trace: _Trace,
    kernel: Kernel,
    first_memory: Units,
    packing: Packing,
    cell: Cell,
    compute: Compute,
) -> tuple[Gates, State]:
    batch, steps = packing.row.shape
    gradient, gates, memory = (
        values.reshape(steps, batch, values.shape[-1]) for values in (gradient, trace.gates, trace.memory)
    )

    def step(to_state: State, saved: tuple[Array, ...]) -> tuple[State, Gates]:
        step_gates, before, after, from_output = saved
        to_gates, to_memory = cell.retreat(
            step_gates, before, after, from_output + to_state.hidden, to_state.memory
        )
        return State(project(to_gates, kernel, compute), to_memory), to_gates

    saved = (gates, jnp.concatenate([first_memory[None], memory[:-1]]), memory, gradient)
    end = _zero_state(gradient[0], len(kernel), cell)
    to_initial, to_inputs = lax.scan(step, end, saved, reverse=True, unroll=compute.unroll)
    return to_inputs.reshape(steps * batch, -1), to_initial


def _phases(packing: Packing) -> list[tuple[int, Int[Array, ""], Int[Array, ""]]]:
    """(rows, first step, end step) of each loop. The loop narrows by halves as utterances end."""
    widths = [len(packing.row)]
    while widths[-1] >= 2 * _NARROWEST_LOOP:
        widths.append(widths[-1] // 2)
    # The first step is done apart: after a zero state it has no product.
    edges = [jnp.maximum((packing.step_size > width).sum(), 1) for width in (*widths, 0)]
    return list(zip(widths, edges[:-1], edges[1:], strict=True))


def _window(rows: Array, start: Array | int, width: int) -> Array:
    return lax.dynamic_slice_in_dim(rows, start, width, allow_negative_indices=False)


def _written(rows: Array, window: Array, start: Array | int) -> Array:
    return lax.dynamic_update_slice_in_dim(rows, window, start, 0, allow_negative_indices=False)


def _packed_forward(
    inputs: Gates, kernel_t: Array, initial: State | None, packing: Packing, cell: Cell, compute: Compute
) -> _Trace:
    Carry = tuple[_Trace, Units, Units]
    batch = len(packing.row)

    # A window's rows beyond its step hold finite junk, which the next step overwrites.
    def recorded(trace: _Trace, preactivations: Gates, memory: Units, start: Array | int) -> Carry:
        gates = cell.activate(preactivations)
        hidden, memory = cell.advance(gates, memory)
        pairs = zip(trace, (gates, hidden, memory), strict=True)
        return _Trace(*(_written(rows, window, start) for rows, window in pairs)), hidden, memory

    def step(time: Array, carry: Carry) -> Carry:
        trace, hidden, memory = carry
        start = packing.step_start[time]
        from_state = project(hidden, kernel_t, compute)
        return recorded(trace, _window(inputs, start, len(hidden)) + from_state, memory, start)

    trace = _Trace(jnp.zeros_like(inputs), *_zero_state(inputs, kernel_t.shape[1], cell))
    phases = _phases(packing)
    if initial is None:
        trace, hidden, memory = recorded(trace, inputs[:batch], trace.memory[:batch], 0)
    else:
        # Inside the loop, since XLA would transpose the kernel a second time for a product outside it.
        (hidden, memory), phases[0] = initial, (batch, jnp.int32(0), phases[0][2])
    for width, first, end in phases:
        trace, hidden, memory = lax.fori_loop(first, end, step, (trace, hidden[:width], memory[:width]))
    return trace


def _packed_backward(
    gradient: Units,
    trace: _Trace,
    kernel: Kernel,
    first_memory: Units,
    packing: Packing,
    cell: Cell,
    compute: Compute,
) -> tuple[Gates, State]:
    Carry = tuple[Gates, Units, Units]

    def through_step(time: Array | int, before: Units, carry: Carry) -> Carry:
        to_inputs, to_hidden, to_memory = carry
        width, start = len(before), packing.step_start[time]
        gates, after, from_output = (
            _window(rows, start, width) for rows in (trace.gates, trace.memory, gradient)
        )
        # Here the window's extra rows belong to a later step, which is already done: add zero to them.
        is_live = (jnp.arange(width) < packing.step_size[time])[:, None]
        to_hidden = jnp.where(is_live, from_output + to_hidden, 0.0)
        to_gates, to_memory = cell.retreat(gates, before, after, to_hidden, to_memory)
        to_inputs = _written(to_inputs, _window(to_inputs, start, width) + to_gates, start)
        return to_inputs, project(to_gates, kernel, compute), to_memory

    def step(last: Array, done: Array, carry: Carry) -> Carry:
        time = last - done
        return through_step(time, _window(trace.memory, packing.step_start[time - 1], len(carry[1])), carry)

    carry = (jnp.zeros_like(trace.gates), gradient[:0], trace.memory[:0])
    for width, first, end in reversed(_phases(packing)):
        carry = (carry[0], lengthened(carry[1], width), lengthened(carry[2], width))
        carry = lax.fori_loop(0, end - first, partial(step, end - 1), carry)
    to_inputs, to_hidden, to_memory = through_step(0, first_memory, carry)
    return to_inputs, State(to_hidden, to_memory)
