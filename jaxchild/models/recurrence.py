"""The LSTM's loop over time, in both layouts.

Only `hidden @ kernel` is inside the loop. The backward pass is written out so that it carries just the
gradients of the two states: the kernel's gradient is then one product after the loop, where automatic
differentiation would add up a kernel-sized matrix at every step.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.models.lstm_cell import Gates, Units, activate, advance, retreat
from jaxchild.models.matmul import kernel_gradient, project, rounded, transposed
from jaxchild.models.network import Compute
from jaxchild.models.packing import Packing, in_bucket, lengthened

Kernel = Float[Array, "width four_widths"]
_NARROWEST_LOOP = 4


class _Trace(NamedTuple):
    """What the forward pass leaves for the backward one, row by row."""

    gates: Gates
    hidden: Units
    cell: Units


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def hidden_states(inputs: Gates, kernel: Kernel, packing: Packing, compute: Compute) -> Units:
    """The hidden state at every row, from the projected inputs and a zero initial state."""
    return _forward(inputs, kernel, packing, compute)[0]


def _forward(
    inputs: Gates, kernel: Kernel, packing: Packing, compute: Compute
) -> tuple[Units, tuple[_Trace, Kernel, Packing]]:
    run = _packed_forward if compute.packed else _padded_forward
    kernel = rounded(kernel, compute)
    trace = run(inputs, transposed(kernel, compute), packing, compute)
    return trace.hidden, (trace, kernel, packing)


def _backward(
    compute: Compute, saved: tuple[_Trace, Kernel, Packing], gradient: Units
) -> tuple[Gates, Kernel, None]:
    trace, kernel, packing = saved
    run = _packed_backward if compute.packed else _padded_backward
    to_inputs = run(gradient, trace, kernel, packing, compute)
    previous_row = packing.row[packing.utterance, jnp.maximum(packing.time - 1, 0)]
    previous = trace.hidden.at[previous_row].get(mode="clip")
    previous = jnp.where((packing.is_real & (packing.time > 0))[:, None], previous, 0.0)

    def to_kernel(rows: int) -> Kernel:
        # The first step follows a zero state, so its rows add nothing.
        later = slice(len(packing.row), rows)
        return kernel_gradient(previous[later], to_inputs[later], compute)

    return to_inputs, in_bucket(to_kernel, packing.used_rows, len(gradient), compute), None


hidden_states.defvjp(_forward, _backward)


def _padded_forward(inputs: Gates, kernel_t: Array, packing: Packing, compute: Compute) -> _Trace:
    batch, steps = packing.row.shape
    by_step = inputs.reshape(steps, batch, -1)

    def step(state: tuple[Units, Units], step_inputs: Gates) -> tuple[tuple[Units, Units], _Trace]:
        gates = activate(step_inputs + project(state[0], kernel_t, compute))
        hidden, cell = advance(gates, state[1])
        return (hidden, cell), _Trace(gates, hidden, cell)

    zeros = jnp.zeros_like(by_step[0, :, : kernel_t.shape[1]])
    _, trace = lax.scan(step, (zeros, zeros), by_step, unroll=compute.unroll)
    return _Trace(*(values.reshape(steps * batch, -1) for values in trace))


def _padded_backward(
    gradient: Units, trace: _Trace, kernel: Array, packing: Packing, compute: Compute
) -> Gates:
    batch, steps = packing.row.shape
    gradient, gates, cell = (
        values.reshape(steps, batch, -1) for values in (gradient, trace.gates, trace.cell)
    )
    zeros = jnp.zeros_like(cell[0])

    def step(carry: tuple[Units, Units], saved: tuple[Array, ...]) -> tuple[tuple[Units, Units], Gates]:
        step_gates, previous_cell, step_cell, from_output = saved
        to_gates, to_cell = retreat(step_gates, previous_cell, step_cell, from_output + carry[0], carry[1])
        return (project(to_gates, kernel, compute), to_cell), to_gates

    saved = (gates, jnp.concatenate([zeros[None], cell[:-1]]), cell, gradient)
    _, to_inputs = lax.scan(step, (zeros, zeros), saved, reverse=True, unroll=compute.unroll)
    return to_inputs.reshape(steps * batch, -1)


def _phases(packing: Packing) -> list[tuple[int, Int[Array, ""], Int[Array, ""]]]:
    """(rows, first step, end step) of each loop. The loop narrows by halves as utterances end."""
    widths = [len(packing.row)]
    while widths[-1] >= 2 * _NARROWEST_LOOP:
        widths.append(widths[-1] // 2)
    # The first step has no product, and is done apart.
    edges = [jnp.maximum((packing.step_size > width).sum(), 1) for width in (*widths, 0)]
    return list(zip(widths, edges[:-1], edges[1:], strict=True))


def _window(rows: Array, start: Array | int, width: int) -> Array:
    return lax.dynamic_slice_in_dim(rows, start, width, allow_negative_indices=False)


def _written(rows: Array, window: Array, start: Array | int) -> Array:
    return lax.dynamic_update_slice_in_dim(rows, window, start, 0, allow_negative_indices=False)


def _packed_forward(inputs: Gates, kernel_t: Array, packing: Packing, compute: Compute) -> _Trace:
    Carry = tuple[_Trace, Units, Units]
    batch = len(packing.row)

    # A window's rows beyond its step hold finite junk, which the next step overwrites.
    def recorded(trace: _Trace, gates: Gates, cell: Units, start: Array | int) -> Carry:
        hidden, cell = advance(gates, cell)
        pairs = zip(trace, (gates, hidden, cell), strict=True)
        return _Trace(*(_written(rows, window, start) for rows, window in pairs)), hidden, cell

    def step(time: Array, carry: Carry) -> Carry:
        trace, hidden, cell = carry
        start = packing.step_start[time]
        gates = activate(_window(inputs, start, len(hidden)) + project(hidden, kernel_t, compute))
        return recorded(trace, gates, cell, start)

    states = jnp.zeros_like(inputs[:, : kernel_t.shape[1]])
    trace = _Trace(jnp.zeros_like(inputs), states, states)
    trace, hidden, cell = recorded(trace, activate(inputs[:batch]), states[:batch], 0)
    for width, first, end in _phases(packing):
        trace, hidden, cell = lax.fori_loop(first, end, step, (trace, hidden[:width], cell[:width]))
    return trace


def _packed_backward(
    gradient: Units, trace: _Trace, kernel: Kernel, packing: Packing, compute: Compute
) -> Gates:
    Carry = tuple[Gates, Units, Units]

    def through_cell(time: Array | int, previous_cell: Units, carry: Carry) -> tuple[Gates, Gates, Units]:
        to_inputs, to_hidden, to_cell = carry
        width, start = len(previous_cell), packing.step_start[time]
        gates, cell, from_output = (
            _window(rows, start, width) for rows in (trace.gates, trace.cell, gradient)
        )
        # Here the window's extra rows belong to a later step, which is already done: add zero to them.
        is_live = (jnp.arange(width) < packing.step_size[time])[:, None]
        to_hidden = jnp.where(is_live, from_output + to_hidden, 0.0)
        to_gates, to_cell = retreat(gates, previous_cell, cell, to_hidden, to_cell)
        return _written(to_inputs, _window(to_inputs, start, width) + to_gates, start), to_gates, to_cell

    def step(last: Array, done: Array, carry: Carry) -> Carry:
        time = last - done
        previous_cell = _window(trace.cell, packing.step_start[time - 1], len(carry[1]))
        to_inputs, to_gates, to_cell = through_cell(time, previous_cell, carry)
        return to_inputs, project(to_gates, kernel, compute), to_cell

    carry = (jnp.zeros_like(trace.gates), gradient[:0], gradient[:0])
    for width, first, end in reversed(_phases(packing)):
        carry = (carry[0], lengthened(carry[1], width), lengthened(carry[2], width))
        carry = lax.fori_loop(0, end - first, partial(step, end - 1), carry)
    return through_cell(0, jnp.zeros_like(carry[1]), carry)[0]
