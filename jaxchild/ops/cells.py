"""One step of each recurrent cell, and its derivative. Gates are in PyTorch's order.

Here and in the other operations, `d_x` is the loss's gradient with respect to `x`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Gates = Float[Array, "rows gates"]
Units = Float[Array, "rows hidden"]


class State(NamedTuple):
    """A cell with no cell state has one of no columns. The GRU keeps a copy of its hidden state there."""

    hidden: Units
    cell_state: Units


class Cell(NamedTuple):
    activate: Callable[[Gates], Gates]
    """Map the preactivations to the gates."""
    forward: Callable[[Gates, Units], State]
    """Map the gates and the previous cell state to the new state."""
    backward: Callable[[Gates, Units, Units, State], tuple[Gates, Units]]
    """Map the gates, the previous and the new cell state, and the new state's gradient, to the gradients of
    the preactivations and of the previous cell state."""
    has_cell_state: bool = True

    def zero_state(self, like: Gates, hidden_size: int) -> State:
        """Return zeros for each row of `like`. Inside `shard_map` a loop's carry must come from an input."""
        zeros = jnp.zeros_like(like[:, :hidden_size])
        return State(zeros, zeros if self.has_cell_state else zeros[:, :0])


def _activate_lstm(preactivations: Gates) -> Gates:
    # sigmoid(x) = (1 + tanh(x / 2)) / 2, so one pass of tanh serves all four gates.
    hidden_size = preactivations.shape[1] // 4
    is_candidate = jnp.arange(4 * hidden_size) // hidden_size == 2
    scale = jnp.where(is_candidate, 1.0, 0.5).astype(preactivations.dtype)[None]
    return jnp.tanh(preactivations * scale) * scale + (1 - scale)


def _forward_lstm(gates: Gates, previous: Units) -> State:
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=1)
    cell_state = forget_gate * previous + input_gate * candidate
    return State(output_gate * jnp.tanh(cell_state), cell_state)


@jax.jit
def _backward_lstm(gates: Gates, previous: Units, cell_state: Units, d_state: State) -> tuple[Gates, Units]:
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=1)
    squashed = jnp.tanh(cell_state)
    d_cell_state = d_state.cell_state + d_state.hidden * output_gate * (1 - squashed**2)
    d_preactivations = (
        d_cell_state * candidate * input_gate * (1 - input_gate),
        d_cell_state * previous * forget_gate * (1 - forget_gate),
        d_cell_state * input_gate * (1 - candidate**2),
        d_state.hidden * squashed * output_gate * (1 - output_gate),
    )
    return jnp.concatenate(d_preactivations, axis=1), d_cell_state * forget_gate


def gru_gates(
    projected: Gates, kernel: Float[Array, "hidden gates"], inner_bias: Float[Array, " hidden"]
) -> tuple[Gates, Float[Array, "hidden gates"]]:
    """Lay a GRU's three gates out as the four that its cell reads. `inner_bias` is the one that is reset."""
    size = len(kernel)
    from_state = jnp.broadcast_to(inner_bias, (len(projected), size))
    parts = [kernel[:, : 2 * size], jnp.zeros_like(kernel[:, :size]), kernel[:, 2 * size :]]
    return jnp.concatenate([projected, from_state], axis=1), jnp.concatenate(parts, axis=1)


def _activate_gru(preactivations: Gates) -> Gates:
    """The candidate comes in two parts, from the input and from the state, since only one is reset."""
    reset, update, from_input, from_state = jnp.split(preactivations, 4, axis=1)
    reset_gate = jax.nn.sigmoid(reset)
    candidate = jnp.tanh(from_input + reset_gate * from_state)
    return jnp.concatenate([reset_gate, jax.nn.sigmoid(update), candidate, from_state], axis=1)


def _forward_gru(gates: Gates, previous: Units) -> State:
    _, update_gate, candidate, _ = jnp.split(gates, 4, axis=1)
    hidden = (1 - update_gate) * candidate + update_gate * previous
    return State(hidden, hidden)


def _backward_gru(gates: Gates, previous: Units, _: Units, d_state: State) -> tuple[Gates, Units]:
    reset_gate, update_gate, candidate, from_state = jnp.split(gates, 4, axis=1)
    d_hidden = d_state.hidden + d_state.cell_state
    d_candidate = d_hidden * (1 - update_gate) * (1 - candidate**2)
    d_preactivations = (
        d_candidate * from_state * reset_gate * (1 - reset_gate),
        d_hidden * (previous - candidate) * update_gate * (1 - update_gate),
        d_candidate,
        d_candidate * reset_gate,
    )
    return jnp.concatenate(d_preactivations, axis=1), d_hidden * update_gate


def _elman(activate: Callable[[Gates], Gates], slope_at_output: Callable[[Units], Units]) -> Cell:
    def backward(hidden: Gates, _: Units, __: Units, d_state: State) -> tuple[Gates, Units]:
        return d_state.hidden * slope_at_output(hidden), d_state.cell_state

    return Cell(activate, State, backward, has_cell_state=False)


CELLS = {
    "lstm": Cell(_activate_lstm, _forward_lstm, _backward_lstm),
    "gru": Cell(_activate_gru, _forward_gru, _backward_gru),
    "tanh": _elman(jnp.tanh, lambda hidden: 1 - hidden**2),
    "logistic": _elman(jax.nn.sigmoid, lambda hidden: hidden * (1 - hidden)),
}
