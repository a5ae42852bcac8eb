"""Matrix products at a stated precision, in the operand order that each layout runs fastest.

XLA's CPU kernels stream the left operand and copy the right one into tiles. So the packed layout keeps a
large weight matrix on the left where it can, and never lets a transpose be folded into a left operand, which
is slower than transposing first. The barriers stop XLA from undoing those choices.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.ops.compute import Compute
from jaxchild.ops.packing import in_bucket, lengthened


def rounded(values: Float[Array, "..."], compute: Compute) -> Float[Array, "..."]:
    return values.astype(jnp.bfloat16) if compute.precision == "bfloat16" else values


def contract(subscripts: str, left: Array, right: Array, compute: Compute) -> Float[Array, "..."]:
    """An einsum that accumulates in float32. JAX's default would round float32 inputs on GPUs and TPUs."""
    return jnp.einsum(
        subscripts,
        rounded(left, compute),
        rounded(right, compute),
        precision=lax.Precision.HIGHEST if compute.precision == "float32" else lax.Precision.DEFAULT,
        preferred_element_type=jnp.float32,
    )


def transposed(matrix: Float[Array, "a b"], compute: Compute) -> Float[Array, "b a"]:
    return lax.optimization_barrier(matrix.T) if compute.packed else matrix.T


def project(
    inputs: Float[Array, "rows inner"], weight: Float[Array, "outer inner"], compute: Compute
) -> Float[Array, "rows outer"]:
    """`inputs @ weight.T`."""
    if compute.packed:
        return lax.optimization_barrier(contract("oi,ri->or", weight, inputs, compute)).T
    return contract("ri,oi->ro", inputs, weight, compute)


def kernel_gradient(
    inputs: Float[Array, "rows inner"], output_gradient: Float[Array, "rows outer"], compute: Compute
) -> Float[Array, "inner outer"]:
    return contract("ir,ro->io", transposed(inputs, compute), output_gradient, compute)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def affine(
    inputs: Float[Array, "rows inner"],
    weight: Float[Array, "outer inner"],
    bias: Float[Array, " outer"],
    compute: Compute,
) -> Float[Array, "rows outer"]:
    """`inputs @ weight.T + bias`, for a few rows."""
    return project(inputs, weight, compute) + bias[None]


def _affine_forward(
    inputs: Array, weight: Array, bias: Array, compute: Compute
) -> tuple[Array, tuple[Array, Array]]:
    return affine(inputs, weight, bias, compute), (inputs, weight)


def _affine_backward(
    compute: Compute, saved: tuple[Array, Array], gradient: Array
) -> tuple[Array, Array, Array]:
    inputs, weight = saved
    to_inputs = contract("ro,oi->ri", gradient, weight, compute)
    return to_inputs, kernel_gradient(gradient, inputs, compute), gradient.sum(axis=0)


affine.defvjp(_affine_forward, _affine_backward)


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def dense(
    inputs: Float[Array, "rows inner"],
    kernel: Float[Array, "inner outer"],
    bias: Float[Array, " outer"],
    used_rows: Int[Array, ""],
    compute: Compute,
) -> Float[Array, "rows outer"]:
    """`inputs @ kernel + bias`. Rows past `used_rows` are finite but arbitrary, and must get no gradient."""

    def product(rows: int) -> Array:
        return lengthened(contract("ri,io->ro", inputs[:rows], kernel, compute) + bias[None], len(inputs))

    return in_bucket(product, used_rows, len(inputs), compute)


def _dense_forward(
    inputs: Array, kernel: Array, bias: Array, used_rows: Array, compute: Compute
) -> tuple[Array, tuple[Array, ...]]:
    return dense(inputs, kernel, bias, used_rows, compute), (inputs, kernel, used_rows)


def _dense_backward(compute: Compute, saved: tuple[Array, ...], gradient: Array) -> tuple[Array | None, ...]:
    inputs, kernel, used_rows = saved

    def products(rows: int) -> tuple[Array, Array]:
        to_inputs = lengthened(project(gradient[:rows], kernel, compute), len(inputs))
        return to_inputs, kernel_gradient(inputs[:rows], gradient[:rows], compute)

    return *in_bucket(products, used_rows, len(inputs), compute), gradient.sum(axis=0), None


dense.defvjp(_dense_forward, _dense_backward)
