"""The output layer and its cross-entropy, as one operation over the used rows.

Logits are `[word, row]`, which keeps the weights on the left of the products.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import contract, project, transposed
from jaxchild.ops.packing import in_bucket, pad_rows

Hidden = Float[Array, "rows hidden"]
Weight = Float[Array, "words hidden"]
Bias = Float[Array, " words"] | None
Targets = Int[Array, " rows"]
_Gradients = tuple[Hidden, Weight, Bias]


def target_losses(logits: Float[Array, "*rows words"], targets: Int[Array, "*rows"]) -> Float[Array, "*rows"]:
    """For logits that are made elsewhere. It masks, since indexing would have a scatter for its gradient."""
    is_target = lax.broadcasted_iota(targets.dtype, logits.shape, targets.ndim) == targets[..., None]
    return jax.nn.logsumexp(logits, axis=-1) - jnp.where(is_target, logits, 0.0).sum(axis=-1)


def softmax_losses(
    hidden: Hidden, weight: Weight, bias: Bias, targets: Targets, used_rows: Int[Array, ""], compute: Compute
) -> Float[Array, " rows"]:
    """-log softmax(hidden @ weight.T + bias)[target]. To train, `softmax_total` is faster."""

    def losses(rows: int) -> Array:
        return pad_rows(_softmax(hidden[:rows], weight, bias, targets[:rows], compute)[0], len(hidden))

    return in_bucket(losses, used_rows, len(hidden), compute)


@partial(jax.custom_vjp, nondiff_argnums=(6,))
def softmax_total(
    hidden: Hidden,
    weight: Weight,
    bias: Bias,
    targets: Targets,
    is_counted: Bool[Array, " rows"],
    used_rows: Int[Array, ""],
    compute: Compute,
) -> Float[Array, ""]:
    """Return the sum of the counted rows' `softmax_losses`. No row past `used_rows` may be counted.

    The gradient of a sum is known at once, so the forward pass finds it, and keeps no logits.
    """
    return jnp.where(is_counted, softmax_losses(hidden, weight, bias, targets, used_rows, compute), 0.0).sum()


def _softmax(
    hidden: Hidden, weight: Weight, bias: Bias, targets: Targets, compute: Compute
) -> tuple[Float[Array, " rows"], Float[Array, "words rows"], Float[Array, " rows"]]:
    """Return the losses, the odds of every word, and each row's total of those odds."""
    if len(weight) >= len(hidden):
        logits = contract("wi,ri->wr", weight, hidden, compute)
    else:
        logits = project(weight, hidden, compute)
    if bias is not None:
        logits += bias[:, None]
    wanted = jnp.take_along_axis(logits, targets[None], axis=0, mode="clip")[0]
    if compute.packed:
        # Once both are read, the odds can overwrite the logits.
        largest, wanted = lax.optimization_barrier((lax.stop_gradient(logits).max(axis=0), wanted))
        odds = jnp.exp(logits - largest[None])
        total = odds.sum(axis=0)
    else:
        largest, total = _largest_and_total(logits)
        odds = jnp.exp(logits - largest[None])
    return jnp.log(total) + (largest - wanted), odds, total


@jax.custom_jvp
def _largest_and_total(logits: Float[Array, "words rows"]) -> tuple[Array, Array]:
    """An accelerator waits for memory and not for exponentials, so it finds both in one pass."""

    def merged(one: tuple[Array, Array], other: tuple[Array, Array]) -> tuple[Array, Array]:
        largest = jnp.maximum(one[0], other[0])
        return largest, one[1] * jnp.exp(one[0] - largest) + other[1] * jnp.exp(other[0] - largest)

    start = (jnp.finfo(logits.dtype).min, jnp.zeros((), logits.dtype))
    return lax.reduce((logits, jnp.ones_like(logits)), start, merged, (0,))


@_largest_and_total.defjvp
def _slopes(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    # The largest logit is only a shift, which cancels in the loss.
    largest, total = _largest_and_total(*primals)
    d_total = (jnp.exp(primals[0] - largest[None]) * tangents[0]).sum(axis=0)
    return (largest, total), (jnp.zeros_like(largest), d_total)


def _forward(
    hidden: Hidden,
    weight: Weight,
    bias: Bias,
    targets: Targets,
    is_counted: Array,
    used_rows: Array,
    compute: Compute,
) -> tuple[Array, _Gradients]:
    def with_gradients(rows: int) -> tuple[Array, _Gradients]:
        own, wanted, scale = hidden[:rows], targets[:rows], is_counted[:rows].astype(hidden.dtype)
        losses, odds, total = _softmax(own, weight, bias, wanted, compute)
        if compute.packed and compute.precision != "bfloat16":
            # Dividing the rows, and not the odds, spares a pass. In bfloat16 it would round other numbers.
            errors = odds.at[wanted, jnp.arange(rows)].add(-total, unique_indices=True, mode="clip")
            scale /= total
            own *= scale[:, None]
        else:
            is_target = jnp.arange(len(weight))[:, None] == wanted[None]
            # With the uncounted rows zeroed here, both products read one rounding of the states.
            errors = (odds * (1 / total)[None] - is_target.astype(odds.dtype)) * scale[None]
        d_hidden = contract("rw,wi->ri", transposed(errors, compute), weight, compute) * scale[:, None]
        d_weight = contract("wr,ri->wi", errors, own, compute)
        d_bias = None if bias is None else contract("wr,r->w", errors, scale, Compute())
        gradients = (pad_rows(d_hidden, len(hidden)), d_weight, d_bias)
        return jnp.where(is_counted[:rows], losses, 0.0).sum(), gradients

    return in_bucket(with_gradients, used_rows, len(hidden), compute)


def _backward(_: Compute, gradients: _Gradients, d_total: Array) -> tuple[Array | None, ...]:
    # The step differentiates the total itself, so XLA drops this product with 1.
    return *jax.tree.map(lambda each: each * d_total, gradients), None, None, None


softmax_total.defvjp(_forward, _backward)
