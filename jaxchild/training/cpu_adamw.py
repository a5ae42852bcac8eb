"""AdamW in one pass over a large array, for CPUs.

XLA's CPU kernels have one output each, so Optax's AdamW is three passes over memory and takes nearly twice as
long. Here one kernel updates all three arrays a tile at a time. The tests compare it with Optax.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Float, Int

# Optax's defaults, and PyTorch's.
_B1, _B2, _EPSILON = 0.9, 0.999, 1e-8
_TILE = 512

Flat = Float[Array, " size"]
Arrays = tuple[Array, Array, Array]


def adamw(
    arrays: Arrays, gradient: Array, count: Int[Array, ""], rate: Float[Array, ""], decay: Float[Array, ""]
) -> Arrays:
    """Return a weight and its two moments after step number `count`, counted from 1."""
    corrections = 1 / (1 - jnp.array([_B1, _B2], jnp.float32) ** count.astype(jnp.float32))
    flat = _by_tiles(tuple(array.ravel() for array in arrays), gradient.ravel(), *corrections, rate, decay)
    # These marks make XLA compile the whole loop as one kernel, as it does unasked with small loops.
    flat = set_xla_metadata(flat, xla_cpu_small_call="true", inlineable="false")
    return tuple(array.reshape(gradient.shape) for array in flat)  # type: ignore[return-value]


@jax.jit
def _by_tiles(
    arrays: Arrays, gradient: Flat, mu_correction: Array, nu_correction: Array, rate: Array, decay: Array
) -> Arrays:
    def update(index: Array | int, arrays: Arrays, size: int = _TILE) -> Arrays:
        def read(array: Flat) -> Flat:
            return lax.dynamic_slice_in_dim(array, index * _TILE, size, allow_negative_indices=False)

        def write(array: Flat, tile: Flat) -> Flat:
            return lax.dynamic_update_slice_in_dim(
                array, tile, index * _TILE, 0, allow_negative_indices=False
            )

        weight, mu, nu = arrays
        mu = write(mu, (1 - _B1) * read(gradient) + _B1 * read(mu))
        nu = write(nu, (1 - _B2) * read(gradient) ** 2 + _B2 * read(nu))
        # The new moments are read back, since keeping the old ones alive would make XLA copy the arrays.
        direction = read(mu) * mu_correction / (jnp.sqrt(read(nu) * nu_correction) + _EPSILON)
        return write(weight, read(weight) - rate * (direction + decay * read(weight))), mu, nu

    tiles, rest = divmod(len(gradient), _TILE)
    arrays = lax.fori_loop(0, tiles, update, arrays)
    return update(tiles, arrays, rest) if rest else arrays
