"""`jax.random.bernoulli`'s own draws, made in one pass on a CPU.

There JAX runs Threefry's rounds as a loop, each turn of which passes over memory several times.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

# The constants of Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror & Shaw 2011).
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)
_MANTISSA_BITS = 23

_Words = tuple[UInt32[Array, "..."], UInt32[Array, "..."]]


@partial(jax.jit, static_argnames="shape")
def bernoulli(
    key: PRNGKeyArray,
    chance: Float[Array, ""],
    shape: tuple[int, ...],
    places: Int[Array, " rows"] | None = None,
) -> Float[Array, "..."]:
    """Draw ones and zeros of this shape, or such an array for each of `places`, folded into the key."""

    def by_jax() -> Array:
        if places is None:
            return jax.random.bernoulli(key, chance, shape).astype(jnp.float32)
        keys = jax.vmap(partial(jax.random.fold_in, key))(places)
        return jax.vmap(partial(jax.random.bernoulli, p=chance, shape=shape))(keys).astype(jnp.float32)

    def in_one_pass() -> Array:
        first, second = jax.random.key_data(key)
        counters = jnp.arange(math.prod(shape), dtype=jnp.uint32)
        # The barriers stop XLA from repeating the rounds for each unit, and for each reader of the mask.
        if places is not None:
            first, second = lax.optimization_barrier(_hashed((first, second), places.astype(jnp.uint32)))
            first, second, counters = first[:, None], second[:, None], counters[None]
        mantissas = jnp.bitwise_xor(*_hashed((first, second), counters)) >> (32 - _MANTISSA_BITS)
        is_drawn = mantissas.astype(jnp.int32).astype(jnp.float32) < chance * 2**_MANTISSA_BITS
        return lax.optimization_barrier(is_drawn.astype(jnp.float32)).reshape(*is_drawn.shape[:-1], *shape)

    return lax.platform_dependent(cpu=in_one_pass, default=by_jax)


def _hashed(key: _Words, counters: UInt32[Array, "..."]) -> _Words:
    schedule = (*key, key[0] ^ key[1] ^ _PARITY)
    left, right = key[0], counters + key[1]
    for group in range(1, 6):
        for places in _ROTATIONS[(group - 1) % 2]:
            left += right
            right = left ^ (right << places | right >> (32 - places))
        left += schedule[group % 3]
        right += schedule[(group + 1) % 3] + group
    return left, right
