"""The output layer and its cross-entropy, as one operation over the used rows."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import contract, project, transposed
from jaxchild.ops.packing import in_bucket, lengthened


@partial(jax.custom_vjp, nondiff_argnums=(5,))
def softmax_losses(
    hidden: Float[Array, "rows width"],
    weight: Float[Array, "words width"],
    bias: Float[Array, " words"] | None,
    targets: Int[Array, " rows"],
    used_rows: Int[Array, ""],
    compute: Compute,
) -> Float[Array, " rows"]:
    """-log softmax(hidden @ weight.T + bias)[target]. Rows past `used_rows` must get no gradient."""

    def losses(rows: int) -> Array:
        return lengthened(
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
    largest = logits.max(axis=0)
    odds = jnp.exp(logits - largest[None])
    total = odds.sum(axis=0)
    losses = jnp.log(total) + (largest - jnp.take_along_axis(logits, targets[None], axis=0, mode="clip")[0])
    is_target = jnp.arange(len(weight))[:, None] == targets[None]
    return losses, odds * (1 / total)[None] - is_target.astype(odds.dtype)


def _forward(
    hidden: Array, weight: Array, bias: Array | None, targets: Array, used_rows: Array, compute: Compute
) -> tuple[Array, tuple[Array, Array, Array | None, Array, Array]]:
    def losses(rows: int) -> tuple[Array, Array]:
        values, errors = _losses_and_errors(hidden[:rows], weight, bias, targets[:rows], compute)
        # Flat, because every bucket must return the same shape.
        return lengthened(values, len(hidden)), lengthened(errors.ravel(), len(hidden) * len(weight))

    values, errors = in_bucket(losses, used_rows, len(hidden), compute)
    return values, (hidden, weight, bias, errors, used_rows)


def _backward(
    compute: Compute, saved: tuple[Array, Array, Array | None, Array, Array], gradient: Array
) -> tuple[Array | None, ...]:
    hidden, weight, bias, flat_errors, used_rows = saved
    scaled_hidden = hidden * gradient[:, None]

    def products(rows: int) -> tuple[Array, Array, Array | None]:
        errors = flat_errors[: len(weight) * rows].reshape(len(weight), rows)
        to_hidden = contract("rw,wi->ri", transposed(errors, compute), weight, compute)
        to_weight = contract("wr,ri->wi", errors, scaled_hidden[:rows], compute)
        to_bias = None if bias is None else contract("wr,r->w", errors, gradient[:rows], Compute())
        return lengthened(to_hidden, len(hidden)), to_weight, to_bias

    to_hidden, to_weight, to_bias = in_bucket(products, used_rows, len(hidden), compute)
    return to_hidden * gradient[:, None], to_weight, to_bias, None, None


softmax_losses.defvjp(_forward, _backward)
