"""A loop over time for a step of any form, such as a decoder that attends and reads its own last word.

As in `recurrence`, each kernel's gradient is one product after the loop. So the step does all its products
through `times`, which records their inputs and outputs. Going backwards, JAX differentiates the rest of the
step with those outputs put back in.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import contract, kernel_gradient, rounded
from jaxchild.ops.packing import in_bucket

Kernels = dict[str, Float[Array, "inner outer"]]
Times = Callable[[str, Float[Array, "batch inner"]], Float[Array, "batch outer"]]
"""Multiplies by the kernel of that name. A step uses each kernel once."""
Step = Callable[[Times, Any, Any, Any, Any], tuple[Any, Any]]
"""Maps `times`, `shared`, the carry, and its row of `inputs` and of `given`, to the carry and its outputs."""
_BUCKETS = 6


class _Record(NamedTuple):
    carry: Any
    operands: dict[str, Array]
    products: dict[str, Array]


def multiplier(kernels: Kernels, compute: Compute) -> Times:
    """Round the kernels, once for all of a loop's steps. On a few rows, panels cost what they save."""
    operands = {name: rounded(kernel, compute) for name, kernel in kernels.items()}
    return lambda name, rows: contract("ri,io->ro", rows, operands[name], compute)


def step_buckets(steps: int, batch: int, compute: Compute) -> Compute:
    """Return the layout for a product over the first few of `steps` steps, of `batch` rows each."""
    counts = sorted({-(-steps * part // _BUCKETS) for part in range(2, _BUCKETS + 1)})
    return Compute(tuple(batch * count for count in counts) * compute.packed, compute.precision)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def fed_back_loop(
    step: Step,
    compute: Compute,
    kernels: Kernels,
    shared: Any,
    carry: Any,
    inputs: Any,
    given: Any,
    needed: Int[Array, ""],
) -> tuple[Any, Any]:
    """Return the last carry and every step's outputs. `given` has no gradient, and the carry holds floats.

    The packed layout takes only the `needed` steps, and the others take all. So a later step must change
    nothing that is used.
    """
    return _forward(step, compute, kernels, shared, carry, inputs, given, needed)[0]


def _row(tree: Any, time: Array | int) -> Any:
    return jax.tree.map(
        lambda rows: lax.dynamic_index_in_dim(rows, time, 0, False, allow_negative_indices=False), tree
    )


def _with_row(tree: Any, row: Any, time: Array) -> Any:
    return jax.tree.map(
        lambda rows, own: lax.dynamic_update_index_in_dim(rows, own, time, 0, allow_negative_indices=False),
        tree,
        row,
    )


def _steps(given: Any) -> int:
    return len(jax.tree.leaves(given)[0])


def _forward(
    step: Step,
    compute: Compute,
    kernels: Kernels,
    shared: Any,
    carry: Any,
    inputs: Any,
    given: Any,
    needed: Array,
) -> tuple[tuple[Any, Any], tuple[Any, ...]]:
    multiply, steps = multiplier(kernels, compute), _steps(given)

    def recorded(carry: Any, row: Any) -> tuple[Any, tuple[Any, _Record]]:
        record = _Record(carry, {}, {})

        def times(name: str, rows: Array) -> Array:
            record.operands[name], record.products[name] = rows, multiply(name, rows)
            return record.products[name]

        carry, outputs = step(times, shared, carry, *row)
        return carry, (outputs, record)

    # Each row is cut out a step ahead. Fused with that cut, a GRU's gates would not be vectorised.
    def advance(time: Array, state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        carry, own = recorded(*state[:2])
        return carry, _row((inputs, given), time + 1), _with_row(state[2], own, time)

    first = _row((inputs, given), 0)
    shapes = jax.eval_shape(recorded, carry, first)[1]
    empty = jax.tree.map(lambda one: jnp.zeros((steps, *one.shape), one.dtype), shapes)
    carry, _, (outputs, records) = lax.fori_loop(
        0, needed if compute.packed else steps, advance, (carry, first, empty)
    )
    return (carry, outputs), (kernels, shared, inputs, given, needed, records)


def _transposed(kernel: Float[Array, "inner outer"], compute: Compute) -> Float[Array, "outer inner"]:
    # Flat behind the barrier, a CPU turns a kernel in half the time that a change of its layout takes.
    return lax.optimization_barrier(kernel.T.ravel()).reshape(kernel.T.shape) if compute.packed else kernel.T


def _known_product(rows: Array, product: Array, pull_back: Callable[[Array], Array]) -> Array:
    known = jax.custom_vjp(lambda rows, product: product)
    known.defvjp(
        lambda rows, product: (product, None), lambda _, d_product: (pull_back(d_product), d_product)
    )
    return known(rows, product)


def _backward(
    step: Step, compute: Compute, saved: tuple[Any, ...], d_results: tuple[Any, Any]
) -> tuple[Any, ...]:
    (kernels, shared, inputs, given, needed, records), (d_carry, d_outputs) = saved, d_results
    steps = _steps(given)
    taken = needed if compute.packed else steps
    times_transposed = multiplier(
        {name: _transposed(each, compute) for name, each in kernels.items()}, compute
    )

    def retrace(done: Array, state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        (d_carry, d_shared, d_by_step), time = state, taken - 1 - done
        record, own_inputs, own_given, d_own = _row((records, inputs, given, d_outputs), time)

        def again(shared: Any, carry: Any, inputs: Any, products: dict[str, Array]) -> tuple[Any, Any]:
            def times(name: str, rows: Array) -> Array:
                return _known_product(rows, products[name], partial(times_transposed, name))

            return step(times, shared, carry, inputs, own_given)

        pullback = jax.vjp(again, shared, record.carry, own_inputs, record.products)[1]
        more_shared, d_carry, *d_row = pullback((d_carry, d_own))
        return d_carry, jax.tree.map(jnp.add, d_shared, more_shared), _with_row(d_by_step, d_row, time)

    zeros = jax.tree.map(jnp.zeros_like, (shared, [inputs, records.products]))
    d_carry, d_shared, (d_inputs, d_products) = lax.fori_loop(0, taken, retrace, (d_carry, *zeros))
    batch = next(iter(d_products.values())).shape[1]

    def kernel_gradients(rows: int) -> Kernels:
        def gradient(operands: Array, d_product: Array) -> Array:
            used = (each.reshape(steps * batch, -1)[:rows] for each in (operands, d_product))
            return kernel_gradient(next(used), next(used), compute)

        return jax.tree.map(gradient, records.operands, d_products)

    d_kernels = in_bucket(
        kernel_gradients, needed * batch, steps * batch, step_buckets(steps, batch, compute)
    )
    return d_kernels, d_shared, d_carry, d_inputs, None, None


fed_back_loop.defvjp(_forward, _backward)
