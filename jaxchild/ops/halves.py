"""A float32 weight as two 16-bit halves, the first of which is its bfloat16 rounding.

An optimiser that reads and writes the halves leaves the products' operands ready, with no extra traffic.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, BFloat16, Float32, Int16, Int32


class Halves(NamedTuple):
    rounded: BFloat16[Array, "..."]
    remainder: Int16[Array, "..."]

    @classmethod
    def of(cls, weight: Float32[Array, "..."]) -> "Halves":
        """Split exactly, except that a weight halfway between two roundings may lose its last bit."""
        rounded, limits = weight.astype(jnp.bfloat16), jnp.iinfo(jnp.int16)
        remainder = lax.bitcast_convert_type(weight, jnp.int32) - _as_float32_bits(rounded)
        return cls(rounded, jnp.clip(remainder, limits.min, limits.max).astype(jnp.int16))

    def joined(self) -> Float32[Array, "..."]:
        bits = _as_float32_bits(self.rounded) + self.remainder.astype(jnp.int32)
        return lax.bitcast_convert_type(bits, jnp.float32)


def _as_float32_bits(rounded: BFloat16[Array, "..."]) -> Int32[Array, "..."]:
    # By way of integers, since XLA may drop a conversion to bfloat16 and back as needless.
    return lax.bitcast_convert_type(rounded, jnp.int16).astype(jnp.int32) << 16


@jax.custom_jvp
def as_operand(weight: Float32[Array, "..."], rounded: BFloat16[Array, "..."]) -> Float32[Array, "..."]:
    """Return `rounded`, with a float32 gradient that goes to `weight`. Rounding it again costs nothing."""
    return rounded.astype(weight.dtype)


as_operand.defjvp(lambda primals, tangents: (as_operand(*primals), tangents[0]))
