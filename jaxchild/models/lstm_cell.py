"""One LSTM step and its derivative, with PyTorch's gate order: input, forget, candidate, output."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Gates = Float[Array, "rows four_widths"]
Units = Float[Array, "rows width"]


def activate(preactivations: Gates) -> Gates:
    # sigmoid(x) = (1 + tanh(x / 2)) / 2, so one pass of tanh serves all four gates.
    width = preactivations.shape[1] // 4
    scale = jnp.where(jnp.arange(4 * width) // width == 2, 1.0, 0.5).astype(jnp.float32)[None]
    return jnp.tanh(preactivations * scale) * scale + (1 - scale)


def advance(gates: Gates, cell: Units) -> tuple[Units, Units]:
    """The next hidden and cell states."""
    admit, forget, candidate, output = jnp.split(gates, 4, axis=1)
    cell = forget * cell + admit * candidate
    return output * jnp.tanh(cell), cell


@jax.jit
def retreat(
    gates: Gates, previous_cell: Units, cell: Units, hidden_gradient: Units, cell_gradient: Units
) -> tuple[Gates, Units]:
    """The gradients of the preactivations and of the previous cell state."""
    admit, forget, candidate, output = jnp.split(gates, 4, axis=1)
    squashed = jnp.tanh(cell)
    cell_gradient = cell_gradient + hidden_gradient * output * (1 - squashed**2)
    preactivation_gradients = (
        cell_gradient * candidate * admit * (1 - admit),
        cell_gradient * previous_cell * forget * (1 - forget),
        cell_gradient * admit * (1 - candidate**2),
        hidden_gradient * squashed * output * (1 - output),
    )
    return jnp.concatenate(preactivation_gradients, axis=1), cell_gradient * forget
