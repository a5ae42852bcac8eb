"""A user's module as a `Network`: a plain pytree of its parameters.

The module is built afresh inside each traced call, from that step's key, and is then given the parameters.
So its random streams depend on the seed and the step alone, and nothing but parameters needs a checkpoint.
The compiler drops the initialisers, whose results go unused.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun
from jaxtyping import Array, Float, PRNGKeyArray

from jaxchild.data.vocabulary import MAX_LENGTH, PAD
from jaxchild.errors import InputError, describe_failure
from jaxchild.models.contract import CausalModel
from jaxchild.models.network import Batch, Images, Logits, Losses, Network, States, Tokens, Total
from jaxchild.models.parts import Predictions
from jaxchild.models.stock.layers import Readout, redirect_layers
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout
from jaxchild.ops.packing import Packing, pack
from jaxchild.ops.softmax import target_losses

# A limit on length is looked for up to here.
_LONGEST_TRIED = 128
# The most that rounding moves a logit, as a share of the logits' spread.
_ROUNDING = 1e-3
_Result = TypeVar("_Result")
_PRODUCTS = (lax.dot_general_p, lax.conv_general_dilated_p)


class StockNetwork(Network, CausalModel):
    module: ClassVar[Any]
    unread_tokens = 1

    def __init__(self, settings: Any, vocabulary_size: int, key: PRNGKeyArray) -> None:
        self.settings = settings
        self.vocabulary_size = vocabulary_size
        self.transposed: str | None = None
        own = parameters(built(settings, vocabulary_size, key)).items()
        self.weights = nnx.Dict({name: nnx.Param(each[...].astype(jnp.float32)) for name, each in own})

    def __call__(self, tokens: Tokens, images: Images | None = None) -> Logits:
        return self.run(self.loaded(), tokens)

    def losses(self, batch: Batch, compute: Compute, dropout: Dropout | None = None) -> Losses:
        tokens, targets = jnp.asarray(batch.tokens)[:, :-1], jnp.asarray(batch.tokens)[:, 1:]
        return _losses(self._read_out(tokens, compute, dropout).logits, targets).shifted(1)

    def training_loss(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Total:
        tokens, targets = jnp.asarray(batch.tokens)[:, :-1], jnp.asarray(batch.tokens)[:, 1:]
        packing = pack((targets != PAD).sum(-1), tokens.shape[1], compute)
        # Buckets are smaller than the batch only if `trains_packed` found that padding can be skipped.
        skips_padding = compute.packed and compute.buckets[0] < tokens.size
        states, layer, logits = self._read_out(tokens, compute, dropout, packing if skips_padding else None)
        if layer is None:
            return _losses(logits, targets).total()
        predictions = Predictions(layer, packing.real_rows(states), packing, targets, packing.is_filled)
        return predictions.total(compute)

    def trains_packed(self, shape: tuple[int, int]) -> bool:
        return _ignores_padding(self.settings, self.vocabulary_size, shape)

    def for_steps(self, compute: Compute) -> Network:
        """Store the output layer's kernel transposed, or a CPU would transpose it twice in every step."""
        name = _outline(self.settings, self.vocabulary_size).output_kernel
        return self._transposing(name, now_transposed=name) if compute.packed and name else self

    def as_stored(self) -> Network:
        return self._transposing(self.transposed, now_transposed=None) if self.transposed else self

    def _transposing(self, name: str, now_transposed: str | None) -> Network:
        network = jax.tree.map(lambda weight: weight, self)
        network.weights[name], network.transposed = nnx.Param(self.weights[name][...].T), now_transposed
        return network

    def _read_out(
        self, tokens: Tokens, compute: Compute, dropout: Dropout | None, packing: Packing | None = None
    ) -> Readout:
        """Return the logits, and the layer and states that gave them if nothing changed them after that."""

        def call() -> Readout:
            module = self.loaded(dropout and dropout.key)
            readouts = redirect_layers(module, self.vocabulary_size, compute, packing)
            logits = self._called(module, tokens)
            if readouts and readouts[-1].logits is logits and readouts[-1].states.dtype == jnp.float32:
                return readouts[-1]._replace(logits=logits.astype(jnp.float32))
            return Readout(logits, None, logits.astype(jnp.float32))

        return at_precision(call, compute.precision)

    def hidden_states(self, tokens: Tokens, images: Images | None = None) -> States:
        module = self.loaded()
        if hasattr(module, "hidden_states"):
            return self.run(module.hidden_states, tokens)
        readouts = redirect_layers(module, self.vocabulary_size, Compute())
        self.run(module, tokens)
        if not readouts or readouts[-1].states.shape[:-1] != tokens.shape:
            raise InputError(
                f"The model '{self.title}' ends in no nnx.Linear or Embed.attend whose input could be read. "
                "Give it a method hidden_states(tokens) that returns [batch, time, width]."
            )
        return readouts[-1].states

    def is_hidden_matrix(self, name: str, weight: Array) -> bool:
        is_output = name == f"weights-{_outline(self.settings, self.vocabulary_size).output_kernel}"
        return not is_output and super().is_hidden_matrix(name, weight)

    def word_vectors(self) -> Float[Array, "word width"] | None:
        name = _outline(self.settings, self.vocabulary_size).word_vectors
        return None if name is None else self.weights[name][...]

    @property
    def max_length(self) -> int | None:
        return _outline(self.settings, self.vocabulary_size).max_length

    def loaded(self, key: PRNGKeyArray | None = None, training: bool | None = None) -> Any:
        """Return the user's module with these weights. With a key, it is by default in training mode."""
        module = built(self.settings, self.vocabulary_size, jax.random.key(0) if key is None else key)
        for name, parameter in parameters(module).items():
            values = self.weights[name][...]
            parameter.set_value(values.T if name == self.transposed else values)
        module.train() if (key is not None if training is None else training) else module.eval()
        return module

    def run(self, method: Any, tokens: Tokens) -> Array:
        """Call the user's code in float32, which on a GPU or TPU would otherwise be rounded."""
        return at_precision(lambda: self._called(method, tokens), "float32").astype(jnp.float32)

    def _called(self, method: Any, tokens: Tokens) -> Array:
        try:
            result = method(jnp.asarray(tokens, jnp.int32))
        except Exception as error:
            failure = f"failed on ids of shape {list(tokens.shape)}: {describe_failure(error)}"
            raise InputError(f"The model '{self.title}' {failure}") from error
        if not isinstance(result, jax.Array):
            raise InputError(f"'{self.title}' must return one array, not a {type(result).__name__}.")
        return result


def _losses(logits: Logits, targets: Array) -> Losses:
    return Losses(jnp.where(targets != PAD, target_losses(logits, targets), 0.0), targets != PAD)


def parameters(module: nnx.Module) -> dict[str, nnx.Param]:
    """Return the module's parameters by the names that checkpoints store. A shared one appears once."""
    found = nnx.to_flat_state(nnx.state(module, nnx.Param))
    return {"-".join(map(str, path)): parameter for path, parameter in found}


def built(settings: Any, vocabulary_size: int, key: PRNGKeyArray) -> Any:
    """Return the module as its author wrote it, with its initial weights."""
    arguments = {name: value for name, value in asdict(settings).items() if name != "kind"}
    try:
        module = settings.architecture.module(vocabulary_size, rngs=nnx.Rngs(key), **arguments)
    except Exception as error:
        raise InputError(f"'{settings.kind}' could not be built: {describe_failure(error)}") from error
    # Flax's attention refuses to run until it is told that it is not decoding a token at a time.
    module.set_attributes(nnx.MultiHeadAttention, decode=False, raise_if_not_found=False)
    return module


@cache
def _ignores_padding(settings: Any, vocabulary_size: int, shape: tuple[int, int]) -> bool:
    """Whether a batch's loss stays the same when the module's layers skip the padding.

    It does not if the module reorders tokens, or has another axis that happens to be as long as time.
    """
    random, (rows, time) = np.random.RandomState(0), shape
    lengths = random.randint(2, time + 1, rows)
    lengths[0] = min(lengths[0], max(time // 2, 2))
    tokens = np.where(np.arange(time) < lengths[:, None], random.randint(1, vocabulary_size, shape), PAD)
    network = jax.tree.map(
        lambda each: np.float32(random.standard_normal(each.shape) / np.sqrt(np.prod(each.shape[-2:-1]))),
        jax.eval_shape(lambda: settings.architecture(settings, vocabulary_size, jax.random.key(0))),
    )

    def difference(network: StockNetwork, tokens: Array) -> Array:
        compute, dropout = Compute((int(lengths.sum()),)), Dropout(jax.random.key(0), 0.0)
        packing = pack(lengths - 1, time - 1, compute)
        plain = network._read_out(tokens[:, :-1], compute, dropout).logits
        packed = network._read_out(tokens[:, :-1], compute, dropout, packing).logits
        is_real = packing.is_filled[..., None]
        return jnp.abs(packed - plain).max(where=is_real, initial=0) / plain.std(where=is_real)

    return bool(jax.jit(difference)(network, tokens) < _ROUNDING)


class _Outline(NamedTuple):
    word_vectors: str | None
    output_kernel: str | None
    max_length: int | None


@cache
def _outline(settings: Any, vocabulary_size: int) -> _Outline:
    """From shapes alone, find the embeddings, the output layer, and any limit on length."""
    tables: dict[str, int] = {}
    declared, outputs = [], list[str]()

    def look() -> None:
        module = built(settings, vocabulary_size, jax.random.key(0))
        names = {id(parameter): name for name, parameter in parameters(module).items()}
        for _, layer in nnx.iter_graph(module):
            if isinstance(layer, nnx.Embed):
                tables[names[id(layer.embedding)]] = layer.num_embeddings
            elif type(layer) is nnx.Linear and layer.out_features == vocabulary_size:
                outputs.extend(name for each, name in names.items() if each == id(layer.kernel))
        declared.extend([module.max_length] if hasattr(module, "max_length") else [])

    def fails_at(length: int) -> bool:
        tokens, key = np.zeros((2, length), np.int32), jax.random.key(0)
        try:
            jax.eval_shape(lambda: settings.architecture(settings, vocabulary_size, key)(tokens))
        except InputError:
            return True
        return False

    jax.eval_shape(look)
    of_words = [name for name, size in tables.items() if size == vocabulary_size]
    limits = declared or [size for size in tables.values() if MAX_LENGTH <= size != vocabulary_size]
    if not limits and fails_at(_LONGEST_TRIED):
        limits = [bisect_left(range(1, _LONGEST_TRIED), True, key=fails_at)]
    word_vectors = of_words[0] if len(of_words) == 1 else None
    return _Outline(word_vectors, next(iter(outputs), None), min(limits, default=None))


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
