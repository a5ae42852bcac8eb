"""One step of each recurrent cell, and its derivative. Gates are in PyTorch's order."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Gates = Float[Array, "rows gates"]
Units = Float[Array, "rows width"]


class Cell(NamedTuple):
    activate: Callable[[Gates], Gates]
    """From the preactivations, what the other two functions need."""
    advance: Callable[[Gates, Units], tuple[Units, Units]]
    """From those and the memory, the next hidden state and memory."""
    retreat: Callable[[Gates, Units, Units, Units, Units], tuple[Gates, Units]]
    """From those, the memory before and after, and the gradients of the new hidden state and memory: the
    gradients of the preactivations and of the earlier memory."""
    has_memory: bool = True


def _activate_lstm(preactivations: Gates) -> Gates:
    # sigmoid(x) = (1 + tanh(x / 2)) / 2, so one pass of tanh serves all four gates.
    width = preactivations.shape[1] // 4
    scale = jnp.where(jnp.arange(4 * width) // width == 2, 1.0, 0.5).astype(jnp.float32)[None]
    return jnp.tanh(preactivations * scale) * scale + (1 - scale)


def _advance_lstm(gates: Gates, memory: Units) -> tuple[Units, Units]:
    admit, forget, candidate, output = jnp.split(gates, 4, axis=1)
    memory = forget * memory + admit * candidate
    return output * jnp.tanh(memory), memory


@jax.jit
def _retreat_lstm(
    gates: Gates, previous: Units, memory: Units, to_hidden: Units, to_memory: Units
) -> tuple[Gates, Units]:
    admit, forget, candidate, output = jnp.split(gates, 4, axis=1)
    squashed = jnp.tanh(memory)
    to_memory = to_memory + to_hidden * output * (1 - squashed**2)
    to_preactivations = (
        to_memory * candidate * admit * (1 - admit),
        to_memory * previous * forget * (1 - forget),
        to_memory * admit * (1 - candidate**2),
        to_hidden * squashed * output * (1 - output),
    )
    return jnp.concatenate(to_preactivations, axis=1), to_memory * forget


def _activate_gru(preactivations: Gates) -> Gates:
    """The candidate comes in two parts, from the input and from the state, since only one is reset."""
    reset, update, from_input, from_state = jnp.split(preactivations, 4, axis=1)
    reset = jax.nn.sigmoid(reset)
    candidate = jnp.tanh(from_input + reset * from_state)
    return jnp.concatenate([reset, jax.nn.sigmoid(update), candidate, from_state], axis=1)


def _advance_gru(gates: Gates, memory: Units) -> tuple[Units, Units]:
    _, update, candidate, _ = jnp.split(gates, 4, axis=1)
    hidden = (1 - update) * candidate + update * memory
    return hidden, hidden


def _retreat_gru(
    gates: Gates, previous: Units, memory: Units, to_hidden: Units, to_memory: Units
) -> tuple[Gates, Units]:
    reset, update, candidate, from_state = jnp.split(gates, 4, axis=1)
    to_hidden = to_hidden + to_memory
    to_candidate = to_hidden * (1 - update) * (1 - candidate**2)
    to_preactivations = (
        to_candidate * from_state * reset * (1 - reset),
        to_hidden * (previous - candidate) * update * (1 - update),
        to_candidate,
        to_candidate * reset,
    )
    return jnp.concatenate(to_preactivations, axis=1), to_hidden * update


def _elman(activate: Callable[[Gates], Gates], slope_at_output: Callable[[Units], Units]) -> Cell:
    def retreat(
        hidden: Gates, _: Units, __: Units, to_hidden: Units, to_memory: Units
    ) -> tuple[Gates, Units]:
        return to_hidden * slope_at_output(hidden), to_memory

    return Cell(activate, lambda hidden, memory: (hidden, memory), retreat, has_memory=False)


CELLS = {
    "lstm": Cell(_activate_lstm, _advance_lstm, _retreat_lstm),
    "gru": Cell(_activate_gru, _advance_gru, _retreat_gru),
    "tanh": _elman(jnp.tanh, lambda hidden: 1 - hidden**2),
    "logistic": _elman(jax.nn.sigmoid, lambda hidden: hidden * (1 - hidden)),
}
