"""AdamW in one pass over a large array, for CPUs.

XLA's CPU kernels have one output each, so Optax's AdamW is three passes over memory and takes nearly twice as
long. Here one kernel updates all three arrays a tile at a time. The tests compare it with Optax.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.ops.lookup import Excerpt
from jaxchild.ops.tiles import as_one_kernel, window, written

# Optax's defaults, and PyTorch's.
_B1, _B2, _EPSILON = 0.9, 0.999, 1e-8
_TILE = 512

Flat = Float[Array, " size"]
Scalar = Float[Array, ""]
Arrays = tuple[Array, Array, Array]


def adamw(
    arrays: Arrays,
    gradient: Array | Excerpt,
    scale: Scalar | float,
    count: Int[Array, ""],
    rate: Scalar,
    decay: Scalar,
) -> Arrays:
    """Return a weight and its two moments after step number `count`, from 1, down `scale * gradient`."""
    corrections = 1 / (1 - jnp.array([_B1, _B2], jnp.float32) ** count.astype(jnp.float32))
    values, slot_of = gradient if isinstance(gradient, Excerpt) else (gradient, None)
    flat = tuple(array.ravel() for array in arrays)
    flat = _by_tiles(flat, values.ravel(), slot_of, scale, corrections, rate, decay)
    return tuple(array.reshape(arrays[0].shape) for array in flat)  # type: ignore[return-value]


@as_one_kernel
def _by_tiles(
    arrays: tuple[Flat, ...],
    gradient: Flat,
    slot_of: Int[Array, " words"] | None,
    scale: Scalar | float,
    corrections: Float[Array, "2"],
    rate: Scalar,
    decay: Scalar,
) -> tuple[Flat, ...]:
    """With `slot_of`, a tile is one word's row, and the gradient is an `Excerpt`'s."""
    mu_correction, nu_correction = corrections
    tile = _TILE if slot_of is None else len(arrays[0]) // len(slot_of)

    def update(index: Array | int, arrays: tuple[Flat, ...], size: int = tile) -> tuple[Flat, ...]:
        (weight, mu, nu), start = arrays, index * tile

        def read(array: Flat) -> Flat:
            return window(array, start, size)

        slope = scale * window(gradient, start if slot_of is None else slot_of[index] * tile, size)
        mu = written(mu, (1 - _B1) * slope + _B1 * read(mu), start)
        nu = written(nu, (1 - _B2) * slope**2 + _B2 * read(nu), start)
        # The new moments are read back, since keeping the old ones alive would make XLA copy the arrays.
        direction = read(mu) * mu_correction / (jnp.sqrt(read(nu) * nu_correction) + _EPSILON)
        return written(weight, read(weight) - rate * (direction + decay * read(weight)), start), mu, nu

    tiles, rest = divmod(len(arrays[0]), tile)
    arrays = lax.fori_loop(0, tiles, update, arrays)
    return update(tiles, arrays, rest) if rest else arrays
