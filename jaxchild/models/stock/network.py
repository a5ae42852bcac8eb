"""A user's module as a `Network`: a plain pytree of its parameters.

The module is built afresh inside each traced call, from that step's key, and is then given the parameters.
So its random streams depend on the seed and the step alone, and nothing but parameters needs a checkpoint.
The compiler drops the initialisers, whose results go unused.
"""

from bisect import bisect_left
from dataclasses import asdict
from functools import cache
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from jaxchild.data.vocabulary import MAX_LENGTH, PAD
from jaxchild.errors import InputError, describe_failure
from jaxchild.models.contract import Objective
from jaxchild.models.network import Batch, Images, Logits, Losses, Network, States, Tokens
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout
from jaxchild.ops.softmax import target_losses

# A limit on length is looked for up to here.
_LONGEST_TRIED = 128


class StockNetwork(Network):
    objective = Objective.CAUSAL
    module: ClassVar[Any]

    def __init__(self, settings: Any, vocabulary_size: int, key: PRNGKeyArray) -> None:
        self.settings = settings
        self.vocabulary_size = vocabulary_size
        own = parameters(_built(settings, vocabulary_size, key))
        self.weights = nnx.Dict(
            {name: nnx.Param(each[...].astype(jnp.float32)) for name, each in own.items()}
        )

    def __call__(self, tokens: Tokens, images: Images | None = None) -> Logits:
        return self.run(self.loaded(), tokens)

    def losses(self, batch: Batch, compute: Compute, dropout: Dropout | None = None) -> Losses:
        tokens = jnp.asarray(batch.tokens)
        logits = self.run(self.loaded(dropout and dropout.key), tokens[:, :-1], compute.precision)
        values = target_losses(logits, tokens[:, 1:])
        is_target = tokens[:, 1:] != PAD
        return Losses(jnp.where(is_target, values, 0.0), is_target).shifted(1)

    def hidden_states(self, tokens: Tokens, images: Images | None = None) -> States:
        module, inputs = self.loaded(), list[Array]()
        if hasattr(module, "hidden_states"):
            return self.run(module.hidden_states, tokens)
        for _, layer in nnx.iter_graph(module):
            if isinstance(layer, nnx.Linear) and layer.out_features == self.vocabulary_size:
                _record_inputs(layer, "__call__", inputs)
            elif isinstance(layer, nnx.Embed):
                _record_inputs(layer, "attend", inputs)
        self.run(module, tokens)
        if not inputs or inputs[-1].shape[:-1] != tokens.shape:
            raise InputError(
                f"The model '{self.title}' ends in no nnx.Linear or Embed.attend whose input could be read. "
                "Give it a method hidden_states(tokens) that returns [batch, time, width]."
            )
        return inputs[-1]

    def word_vectors(self) -> Float[Array, "word width"] | None:
        name = _outline(self.settings, self.vocabulary_size).word_vectors
        return None if name is None else self.weights[name][...]

    @property
    def max_length(self) -> int | None:
        return _outline(self.settings, self.vocabulary_size).max_length

    def loaded(self, key: PRNGKeyArray | None = None, training: bool | None = None) -> Any:
        """Return the user's module with these weights. With a key, it is by default in training mode."""
        module = _built(self.settings, self.vocabulary_size, jax.random.key(0) if key is None else key)
        for name, parameter in parameters(module).items():
            parameter.set_value(self.weights[name][...])
        module.train() if (key is not None if training is None else training) else module.eval()
        return module

    def run(self, method: Any, tokens: Tokens, precision: str = "float32") -> Array:
        """Call the user's code at a stated precision, which on a GPU or TPU would otherwise be lower."""
        try:
            with jax.default_matmul_precision(precision):
                result = method(jnp.asarray(tokens, jnp.int32))
        except Exception as error:
            raise InputError(
                f"The model '{self.title}' failed on ids of shape {list(tokens.shape)}: "
                f"{describe_failure(error)}"
            ) from error
        if not isinstance(result, jax.Array):
            raise InputError(
                f"The model '{self.title}' must return one array, not a {type(result).__name__}."
            )
        return result.astype(jnp.float32)


def parameters(module: nnx.Module) -> dict[str, nnx.Param]:
    """Return the module's parameters by the names that checkpoints store. A shared one appears once."""
    found = nnx.to_flat_state(nnx.state(module, nnx.Param))
    return {"-".join(map(str, path)): parameter for path, parameter in found}


def _built(settings: Any, vocabulary_size: int, key: PRNGKeyArray) -> Any:
    arguments = {name: value for name, value in asdict(settings).items() if name != "kind"}
    try:
        module = settings.architecture.module(vocabulary_size, rngs=nnx.Rngs(key), **arguments)
    except Exception as error:
        raise InputError(
            f"The model '{settings.kind}' could not be built: {describe_failure(error)}"
        ) from error
    # Flax's attention refuses to run until it is told that it is not decoding a token at a time.
    module.set_attributes(nnx.MultiHeadAttention, decode=False, raise_if_not_found=False)
    return module


def _record_inputs(layer: nnx.Module, method: str, inputs: list[Array]) -> None:
    original = getattr(type(layer), method)

    def recording(self: nnx.Module, values: Array, *rest: Any, **named: Any) -> Array:
        inputs.append(values)
        return original(self, values, *rest, **named)

    object.__setattr__(layer, "__class__", type(type(layer).__name__, (type(layer),), {method: recording}))


class _Outline(NamedTuple):
    word_vectors: str | None
    max_length: int | None


@cache
def _outline(settings: Any, vocabulary_size: int) -> _Outline:
    """Find the word embeddings, and the limit that a table of positions sets, from shapes alone."""
    tables: dict[str, int] = {}
    declared = []

    def look() -> None:
        module = _built(settings, vocabulary_size, jax.random.key(0))
        names = {id(parameter): name for name, parameter in parameters(module).items()}
        layers = (layer for _, layer in nnx.iter_graph(module) if isinstance(layer, nnx.Embed))
        tables.update({names[id(layer.embedding)]: layer.num_embeddings for layer in layers})
        declared.extend([module.max_length] if hasattr(module, "max_length") else [])

    def fails_at(length: int) -> bool:
        def call() -> Array:
            network = settings.architecture(settings, vocabulary_size, jax.random.key(0))
            return network(jnp.zeros((2, length), jnp.int32))

        try:
            jax.eval_shape(call)
        except InputError:
            return True
        return False

    jax.eval_shape(look)
    of_words = [name for name, size in tables.items() if size == vocabulary_size]
    limits = declared or [size for size in tables.values() if MAX_LENGTH <= size != vocabulary_size]
    if not limits and fails_at(_LONGEST_TRIED):
        limits = [bisect_left(range(1, _LONGEST_TRIED), True, key=fails_at)]
    return _Outline(of_words[0] if len(of_words) == 1 else None, min(limits, default=None))
