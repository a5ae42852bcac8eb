"""The output layer and its cross-entropy, as one operation over the used rows."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import contract, project, transposed
from jaxchild.ops.packing import in_bucket, pad_rows


@partial(jax.custom_vjp, nondiff_argnums=(5,))
def softmax_losses(
    hidden: Float[Array, "rows hidden"],
    weight: Float[Array, "words hidden"],
    bias: Float[Array, " words"] | None,
    targets: Int[Array, " rows"],
    used_rows: Int[Array, ""],
    compute: Compute,
) -> Float[Array, " rows"]:
    """-log softmax(hidden @ weight.T + bias)[target]. Rows past `used_rows` must get no gradient."""

    def losses(rows: int) -> Array:
        return pad_rows(
            _losses_and_errors(hidden[:rows], weight, bias, targets[:rows], compute)[0], len(hidden)
        )

    return in_bucket(losses, used_rows, len(hidden), compute)


def _losses_and_errors(
    hidden: Array, weight: Array, bias: Array | None, targets: Array, compute: Compute
) -> tuple[Float[Array, " rows"], Float[Array, "words rows"]]:
    # Words run down the first axis. The larger operand goes on the left of the product.
    if len(weight) >= len(hidden):
        logits = contract("wi,ri->wr", weight, hidden, compute)
    else:
        logits = project(weight, hidden, compute)
    if bias is not None:
        logits += bias[:, None]
    if compute.packed:
        largest = logits.max(axis=0)
        odds = jnp.exp(logits - largest[None])
        total = odds.sum(axis=0)
    else:
        # An accelerator waits for memory and not for exponentials, so it finds both in one pass.
        start = (jnp.finfo(logits.dtype).min, jnp.zeros((), logits.dtype))
        largest, total = lax.reduce((logits, jnp.ones_like(logits)), start, _merged_totals, (0,))
        odds = jnp.exp(logits - largest[None])
    losses = jnp.log(total) + (largest - jnp.take_along_axis(logits, targets[None], axis=0, mode="clip")[0])
    is_target = jnp.arange(len(weight))[:, None] == targets[None]
    return losses, odds * (1 / total)[None] - is_target.astype(odds.dtype)


def _merged_totals(one: tuple[Array, Array], other: tuple[Array, Array]) -> tuple[Array, Array]:
    """Each is a largest logit, and the sum of `exp(logit - largest)`."""
    largest = jnp.maximum(one[0], other[0])
    return largest, one[1] * jnp.exp(one[0] - largest) + other[1] * jnp.exp(other[0] - largest)


def _flat(errors: Float[Array, "words rows"], size: int) -> Float[Array, " size"]:
    """Every bucket must return the same shape."""
    if errors.size == size:
        return errors.ravel()
    # The barrier stops XLA from making this one padding kernel, which is several times as slow on a CPU.
    zeros, errors = lax.optimization_barrier((jnp.zeros(size, errors.dtype), errors))
    return lax.dynamic_update_slice(zeros, errors.ravel(), (0,))


def _forward(
    hidden: Array, weight: Array, bias: Array | None, targets: Array, used_rows: Array, compute: Compute
) -> tuple[Array, tuple[Array, Array, Array | None, Array, Array]]:
    def losses(rows: int) -> tuple[Array, Array]:
        values, errors = _losses_and_errors(hidden[:rows], weight, bias, targets[:rows], compute)
        return pad_rows(values, len(hidden)), _flat(errors, len(hidden) * len(weight))

    values, errors = in_bucket(losses, used_rows, len(hidden), compute)
    return values, (hidden, weight, bias, errors, used_rows)


def _backward(
    compute: Compute, saved: tuple[Array, Array, Array | None, Array, Array], gradient: Array
) -> tuple[Array | None, ...]:
    hidden, weight, bias, flat_errors, used_rows = saved
    scaled_hidden = hidden * gradient[:, None]

    def products(rows: int) -> tuple[Array, Array, Array | None]:
        errors = flat_errors[: len(weight) * rows].reshape(len(weight), rows)
        d_hidden = contract("rw,wi->ri", transposed(errors, compute), weight, compute)
        d_weight = contract("wr,ri->wi", errors, scaled_hidden[:rows], compute)
        d_bias = None if bias is None else contract("wr,r->w", errors, gradient[:rows], Compute())
        return pad_rows(d_hidden, len(hidden)), d_weight, d_bias

    d_hidden, d_weight, d_bias = in_bucket(products, used_rows, len(hidden), compute)
    return d_hidden * gradient[:, None], d_weight, d_bias, None, None


softmax_losses.defvjp(_forward, _backward)
