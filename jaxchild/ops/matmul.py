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
from jaxchild.ops.packing import in_bucket, pad_rows
from jaxchild.ops.tiles import swapped

# JAX's default would round float32 operands on GPUs and TPUs. HIGH is TF32 on a GPU that has it.
_PRECISIONS = {
    "float32": lax.Precision.HIGHEST,
    "tensorfloat32": lax.Precision.HIGH,
    "bfloat16": lax.Precision.DEFAULT,
}
_PANEL_COLUMNS, _MOST_COLUMNS_UNCUT = 64, 128


def rounded(values: Float[Array, "..."], compute: Compute) -> Float[Array, "..."]:
    """Return `values` in the type of a product's operands."""
    return values.astype(jnp.bfloat16) if compute.precision == "bfloat16" else values


def contract(subscripts: str, left: Array, right: Array, compute: Compute) -> Float[Array, "..."]:
    """An einsum at the stated precision, which sums in float32."""
    return jnp.einsum(
        subscripts,
        rounded(left, compute),
        rounded(right, compute),
        precision=_PRECISIONS[compute.precision],
        preferred_element_type=jnp.float32,
    )


def transposed(matrix: Float[Array, "*stack a b"], compute: Compute) -> Float[Array, "*stack b a"]:
    return lax.optimization_barrier(matrix.mT) if compute.packed else matrix.mT


def project(
    inputs: Float[Array, "rows inner"], weight: Float[Array, "outer inner"], compute: Compute
) -> Float[Array, "rows outer"]:
    """`inputs @ weight.T`."""
    if compute.packed:
        return lax.optimization_barrier(contract("oi,ri->or", weight, inputs, compute)).T
    return contract("ri,oi->ro", inputs, weight, compute)


def in_panels(kernel: Float[Array, "inner outer"]) -> Float[Array, "panel inner column"]:
    """Cut a kernel into the tiles that a CPU's product reads, once for many calls of `times_panels`."""
    columns = _PANEL_COLUMNS if kernel.shape[1] > _MOST_COLUMNS_UNCUT else kernel.shape[1]
    padded = jnp.pad(kernel, ((0, 0), (0, -kernel.shape[1] % columns)))
    by_row = padded.reshape(len(kernel), -1, columns)
    return swapped(by_row)


def times_panels(
    inputs: Float[Array, "rows inner"], panels: Float[Array, "panel inner column"], compute: Compute
) -> Float[Array, "rows panel*column"]:
    """`inputs @ kernel` for a few rows, with columns of zeros where the last panel is not full."""
    repeated = jnp.broadcast_to(inputs, (len(panels), *inputs.shape))
    products = lax.optimization_barrier(contract("pri,pic->prc", repeated, panels, compute))
    return products.swapaxes(0, 1).reshape(len(inputs), -1)


def kernel_gradient(
    inputs: Float[Array, "rows inner"], output_gradient: Float[Array, "rows outer"], compute: Compute
) -> Float[Array, "inner outer"]:
    return contract("ir,ro->io", swapped(inputs) if compute.packed else inputs.T, output_gradient, compute)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def stacked_products(
    left: Float[Array, "*stack rows inner"], right: Float[Array, "*stack inner outer"], compute: Compute
) -> Float[Array, "*stack rows outer"]:
    """`left @ right`, for many small matrices."""
    return contract("...ri,...io->...ro", left, right, compute)


def _stacked_backward(compute: Compute, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    left, right = saved
    d_right = contract("...ir,...ro->...io", transposed(left, compute), gradient, compute)
    d_left = contract("...ro,...io->...ri", gradient, right, compute)
    return d_left, lax.optimization_barrier(d_right) if compute.packed else d_right


stacked_products.defvjp(
    lambda left, right, compute: (stacked_products(left, right, compute), (left, right)), _stacked_backward
)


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
    d_inputs = contract("ro,oi->ri", gradient, weight, compute)
    return d_inputs, kernel_gradient(gradient, inputs, compute), gradient.sum(axis=0)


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
        return pad_rows(contract("ri,io->ro", inputs[:rows], kernel, compute) + bias[None], len(inputs))

    return in_bucket(product, used_rows, len(inputs), compute)


def _dense_forward(
    inputs: Array, kernel: Array, bias: Array, used_rows: Array, compute: Compute
) -> tuple[Array, tuple[Array, ...]]:
    return dense(inputs, kernel, bias, used_rows, compute), (inputs, kernel, used_rows)


def _dense_backward(compute: Compute, saved: tuple[Array, ...], gradient: Array) -> tuple[Array | None, ...]:
    inputs, kernel, used_rows = saved

    def products(rows: int) -> tuple[Array, Array]:
        d_inputs = pad_rows(project(gradient[:rows], kernel, compute), len(inputs))
        return d_inputs, kernel_gradient(inputs[:rows], gradient[:rows], compute)

    return *in_bucket(products, used_rows, len(inputs), compute), gradient.sum(axis=0), None


dense.defvjp(_dense_forward, _dense_backward)
