"""Running a user's code at the precision that its run records."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun
from jaxtyping import Array, Float

_Result = TypeVar("_Result")
_PRODUCTS = (lax.dot_general_p, lax.conv_general_dilated_p)


def at_precision(function: Callable[[], _Result], precision: str) -> _Result:
    """Call `function` with every product's operands rounded as `precision` says, forwards and backwards."""
    if precision != "bfloat16":
        with jax.default_matmul_precision(precision):
            return function()
    # No setting of JAX's rounds on every device, so the products are found in the traced program. The
    # setting lets an accelerator multiply the rounded operands at full speed.
    with jax.default_matmul_precision("BF16_BF16_F32"):
        program, shapes = jax.make_jaxpr(function, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(_rewritten(program))())


def _rewritten(part: Any) -> Any:
    """Return a program, or an operation's parameter, with its products rounded, in loops and calls too."""
    if isinstance(part, Jaxpr):
        return part.replace(eqns=[_rewritten_operation(each) for each in part.eqns])
    if isinstance(part, ClosedJaxpr):
        return part.replace(jaxpr=_rewritten(part.jaxpr))
    return tuple(map(_rewritten, part)) if type(part) is tuple else part


def _rewritten_operation(operation: JaxprEqn) -> JaxprEqn:
    operands: list[Any] = [each.aval for each in operation.invars]
    if operation.primitive not in _PRODUCTS or any(each.dtype != jnp.float32 for each in operands):
        return operation.replace(params={name: _rewritten(each) for name, each in operation.params.items()})

    @jax.jit
    def product(*values: Array) -> Array:
        return _with_rounded_gradient(operation.primitive.bind(*map(_rounded, values), **operation.params))

    (call,) = jax.make_jaxpr(product)(*operands).eqns
    return call.replace(invars=operation.invars, outvars=operation.outvars)


def _to_bfloat16(values: Float[Array, "..."]) -> Float[Array, "..."]:
    # XLA may drop a conversion to bfloat16 and back as needless, but never this.
    return lax.reduce_precision(values, exponent_bits=8, mantissa_bits=7)


_rounded = jax.custom_jvp(_to_bfloat16)
_rounded.defjvp(lambda primals, tangents: (_rounded(*primals), tangents[0]))
_with_rounded_gradient: Any = jax.custom_jvp(lambda values: values)
_with_rounded_gradient.defjvp(lambda primals, tangents: (primals[0], _to_bfloat16(tangents[0])))
