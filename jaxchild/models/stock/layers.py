"""Flax's stock layers, redirected to our operations for one traced call. Each computes the same function.

A module still sees its padded batch, so its dropout masks are the same in every layout.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.models.network import Logits, OutputLayer, States
from jaxchild.ops.cells import CELLS, gru_gates
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Rows
from jaxchild.ops.lookup import look_up
from jaxchild.ops.matmul import dense
from jaxchild.ops.packing import Packing
from jaxchild.ops.recurrence import hidden_states

# With fewer weights, moving the rows would cost more than multiplying the padding.
_FEWEST_WEIGHTS_TO_PACK = 2**13


class Readout(NamedTuple):
    """One call of a layer that may be the output layer. `layer` is None unless it is a plain product."""

    states: States
    layer: OutputLayer | None
    logits: Logits


def _redirect(layer: nnx.Module, method: str, replacement: Callable[..., Any]) -> None:
    """Make a method call `replacement(original, layer, ...)`."""
    original = getattr(type(layer), method)
    methods = {method: lambda *arguments, **named: replacement(original, *arguments, **named)}
    object.__setattr__(layer, "__class__", type(type(layer).__name__, (type(layer),), methods))


def _is_plain(layer: Any, *kinds: type) -> bool:
    """Whether it is one of these very classes, and sets no type, precision or product of its own."""
    options = ("dtype", "precision", "preferred_element_type", "dot_general_cls")
    return (
        type(layer) in kinds
        and all(getattr(layer, name, None) in (None, jnp.float32) for name in options)
        and getattr(layer, "dot_general", None) in (None, lax.dot_general)
    )


def redirect_layers(
    module: nnx.Module, words: int, compute: Compute, packing: Packing | None = None
) -> list[Readout]:
    """Return a list that will get each call of a layer whose outputs are as many as the `words`.

    With `packing`, products and recurrences over `[batch, time, ...]` skip the padding.
    """
    readouts = list[Readout]()

    def recorded(is_plain: bool, original: Any, layer: Any, states: Array, *rest: Any, **named: Any) -> Array:
        logits, output = original(layer, states, *rest, **named), None
        if is_plain and isinstance(layer, nnx.Embed):
            output = OutputLayer(layer.embedding[...])
        elif is_plain:
            output = OutputLayer(layer.kernel[...].T, None if layer.bias is None else layer.bias[...])
        readouts.append(Readout(states, output, logits))
        return logits

    layers = [layer for _, layer in nnx.iter_graph(module) if isinstance(layer, nnx.Module)]
    plain = {id(each) for each in layers if _is_plain(each, nnx.Embed, nnx.Linear, nnx.LinearGeneral)}
    for layer in layers:
        if packing is not None and _is_plain_recurrence(layer, plain):
            _redirect(layer, "__call__", partial(_recurrence, packing, compute))
        elif isinstance(layer, nnx.Embed):
            _redirect(layer, "attend", partial(recorded, id(layer) in plain))
            if id(layer) in plain:
                _redirect(layer, "__call__", partial(_embedded, compute))
        elif isinstance(layer, nnx.Linear | nnx.LinearGeneral):
            if packing is not None and id(layer) in plain:
                layer.dot_general = partial(_product, packing, compute)
            if isinstance(layer, nnx.Linear) and layer.out_features == words:
                _redirect(layer, "__call__", partial(recorded, id(layer) in plain))
    return readouts


def _embedded(
    compute: Compute, original: Any, layer: nnx.Embed, ids: Int[Array, "..."], **named: Any
) -> Array:
    if named or layer.num_embeddings == 1 or not jnp.issubdtype(ids.dtype, jnp.integer):
        return original(layer, ids, **named)
    # As in Flax, a negative id counts from the end, and one past either end gives NaN.
    ids = jnp.where(ids < 0, ids + layer.num_embeddings, ids)
    is_known = (ids >= 0) & (ids < layer.num_embeddings)
    return jnp.where(is_known[..., None], look_up(layer.embedding[...], ids, compute), jnp.nan)


def _is_by_token(values: Array, packing: Packing) -> bool:
    return values.ndim > 2 and values.shape[:2] == packing.is_filled.shape and values.dtype == jnp.float32


def _padded(rows: Rows, packing: Packing) -> Float[Array, "batch time units"]:
    # Padding gets a real row, since zeros could give a later layer's gradient NaN.
    return jnp.where(packing.is_filled[..., None], packing.spread(rows), lax.stop_gradient(rows[:1, None]))


def _product(
    packing: Packing, compute: Compute, inputs: Array, kernel: Array, dimensions: Any, **named: Any
) -> Array:
    (summed, _), (batched, _) = dimensions
    is_plain = not batched and tuple(summed) == tuple(range(2, inputs.ndim))
    if not (is_plain and _is_by_token(inputs, packing) and kernel.size >= _FEWEST_WEIGHTS_TO_PACK):
        return lax.dot_general(inputs, kernel, dimensions, **named)
    rows = packing.real_rows(inputs.reshape(*inputs.shape[:2], -1))
    matrix = kernel.reshape(math.prod(inputs.shape[2:]), -1)
    products = dense(rows, matrix, jnp.zeros_like(matrix[0]), packing.used_rows, compute.coarser())
    return _padded(products, packing).reshape(*inputs.shape[:2], *kernel.shape[len(summed) :])


def _is_plain_recurrence(layer: Any, plain: set[int]) -> bool:
    cell: Any = getattr(layer, "cell", None)
    return (
        type(layer) is nnx.RNN
        and not (layer.time_major or layer.reverse or layer.return_carry)
        and _is_plain(cell, nnx.GRUCell, nnx.LSTMCell, nnx.OptimizedLSTMCell)
        and (cell.gate_fn, cell.activation_fn) == (nnx.sigmoid, nnx.tanh)
        and getattr(cell, "carry_init", None) in (None, nnx.initializers.zeros)
        and all(id(each) in plain for each in vars(cell).values() if isinstance(each, nnx.Module))
    )


def _recurrence(
    packing: Packing, compute: Compute, original: Any, layer: Any, inputs: Array, **named: Any
) -> Any:
    if named or inputs.ndim != 3 or not _is_by_token(inputs, packing):
        return original(layer, inputs, **named)
    cell, size = layer.cell, layer.cell.hidden_features
    if isinstance(cell, nnx.LSTMCell):
        of_inputs, of_state = [cell.ii, cell.if_, cell.ig, cell.io], [cell.hi, cell.hf, cell.hg, cell.ho]
    else:
        of_inputs, of_state = [cell.dense_i], [cell.dense_h]
    (input_kernel, input_bias), (kernel, bias) = _side_by_side(of_inputs), _side_by_side(of_state)
    projected = dense(packing.real_rows(inputs), input_kernel, input_bias, packing.used_rows, compute)
    if isinstance(cell, nnx.GRUCell):
        outer_bias = jnp.pad(bias[: 2 * size], (0, size))
        projected, kernel = gru_gates(projected + outer_bias[None], kernel, bias[2 * size :])
    else:
        projected += bias[None]
    kind = CELLS["gru" if isinstance(cell, nnx.GRUCell) else "lstm"]
    return _padded(hidden_states(projected, kernel, None, packing, kind, compute), packing)


def _side_by_side(layers: list[nnx.Linear]) -> tuple[Float[Array, "inner gates"], Float[Array, " gates"]]:
    kernels = [each.kernel[...] for each in layers]
    biases = [jnp.zeros_like(each.kernel[0]) if each.bias is None else each.bias[...] for each in layers]
    return jnp.concatenate(kernels, axis=1), jnp.concatenate(biases)
