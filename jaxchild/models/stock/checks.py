"""What is tested of a user's model before it trains, and how a later change to its code is noticed."""

import sys
import zlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxchild.data.vocabulary import PAD, SOS
from jaxchild.errors import InputError
from jaxchild.models.network import Tokens
from jaxchild.models.stock.network import StockNetwork
from jaxchild.models.stock.source import source_checksum
from jaxchild.models.weights import abstract_network, filled, named_arrays, new_network

_ROWS = 3
# Rounding differs between programs of different shapes. Within one program, there is none to allow for.
_ROUNDING = 1e-3
_Call = Callable[[np.ndarray], np.ndarray]


class CheckedNetwork(StockNetwork):
    @classmethod
    def examine(cls, settings: Any, vocabulary_size: int, max_length: int) -> None:
        if fault := _fault(settings, vocabulary_size, max_length):
            raise InputError(f"The model '{cls.title}' {fault}")

    @classmethod
    def code_fingerprint(cls, settings: Any, vocabulary_size: int, max_length: int) -> dict[str, Any] | None:
        if cls.module.__module__.startswith("jaxchild.models."):
            return None  # Tests hold a model that we ship to its released function.
        return {
            "file": getattr(sys.modules.get(cls.module.__module__), "__file__", None),
            "source": source_checksum(cls.module),
            "outputs": _fixed_outputs(settings, vocabulary_size, max_length),
        }


@partial(jax.jit, static_argnames="training")
def _logits(network: StockNetwork, tokens: Tokens, key: Array, training: bool) -> Array:
    module = network.loaded(key, training)
    state = [
        (path, each, each.get_value())
        for path, each in nnx.iter_graph(module)
        if isinstance(each, nnx.Variable) and not isinstance(each, nnx.RngState | nnx.Intermediate)
    ]
    logits = network.run(module, tokens)
    if changed := [path for path, each, before in state if each.get_value() is not before]:
        raise InputError(
            f"The model '{network.title}' changes {'.'.join(map(str, changed[0]))} as it runs, and only "
            "parameters are kept. In place of BatchNorm, which also sees later tokens, use nnx.LayerNorm."
        )
    return logits


def _call(network: StockNetwork, tokens: np.ndarray, training: bool = False, key: int = 0) -> np.ndarray:
    return np.asarray(_logits(network, tokens, jax.random.key(key), training))


def _tokens(vocabulary_size: int, length: int) -> np.ndarray:
    words = np.random.RandomState(0).randint(SOS + 1, vocabulary_size, (_ROWS, length - 1))
    return np.pad(words, ((0, 0), (1, 0)), constant_values=SOS).astype(np.int32)


def _random_like(name: str, shape: tuple[int, ...]) -> Float[np.ndarray, "..."]:
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return np.asarray(values / np.sqrt(max(shape, default=1)), np.float32)


@cache
def _fixed_outputs(settings: Any, vocabulary_size: int, max_length: int) -> list[float]:
    """Some logits under weights that owe nothing to Flax's initialisers, which change between versions."""
    template: Any = abstract_network(settings, vocabulary_size)
    arrays = {name: _random_like(name, each.shape) for name, each in named_arrays(template).items()}
    logits = _call(filled(template, arrays), _tokens(vocabulary_size, max_length - 1))
    return np.nan_to_num(logits[0, :, -2:].astype(float), posinf=0, neginf=0).ravel().tolist()


@cache
def _fault(settings: Any, vocabulary_size: int, max_length: int) -> str | None:
    initial: Any = jax.jit(new_network, static_argnums=(0, 1))(settings, vocabulary_size, jax.random.key(0))
    if not named_arrays(initial):
        return "has no nnx.Param to train."
    # Disturbed, since a layer that starts at zero would hide what it reads until it was trained.
    arrays = {name: each + _random_like(name, each.shape) for name, each in named_arrays(initial).items()}
    network, tokens = filled(initial, arrays), _tokens(vocabulary_size, max_length - 1)
    if 0 < (network.max_length or 0) < max_length:
        return (
            f"takes at most {network.max_length} ids in a row, and data.max_length is {max_length}. Give it "
            "more positions, or an attribute max_length if that limit is wrong."
        )
    logits, wanted = _call(network, tokens), (*tokens.shape, vocabulary_size)
    if logits.shape != wanted:
        return (
            f"returns shape {list(logits.shape)} for ids of shape {list(tokens.shape)}. It must return "
            f"logits [batch, time, vocabulary_size], here {list(wanted)}."
        )
    if np.isnan(logits).any():
        return f"returns NaN for rows of {tokens.shape[1]} ids. Check its masks and its table of positions."
    if logits.min() >= 0 and np.allclose(logits.sum(axis=-1), 1, atol=_ROUNDING):
        return "returns probabilities. Return the logits, before the softmax."
    if _differ(logits, _call(network, tokens, key=1)):
        return (
            "gives random results outside training. Let eval() turn its dropout off, and make any random "
            "weights nnx.Param or draw them from a fixed key."
        )
    for training in (False, True):
        if fault := _leak(partial(_call, network, training=training), tokens, vocabulary_size):
            return fault
    half = max(tokens.shape[1] // 2, 1)
    if _differ(logits[:1, :half], _call(network, tokens[:1, :half]), _ROUNDING):
        return (
            "gives a sentence other logits when there is less padding or the batch is smaller. Let entry t "
            "depend on tokens 0 to t alone, and not on the array's shape."
        )
    return None


def _leak(call: _Call, tokens: np.ndarray, vocabulary_size: int) -> str | None:
    """Change what an entry must not see, and say if the entry changes."""
    logits, other_words = call(tokens), SOS + 1 + (tokens - SOS) % (vocabulary_size - SOS - 1)
    for cut in range(1, tokens.shape[1]):
        for future in (other_words[:, cut:], np.full_like(tokens[:, cut:], PAD)):
            if _differ(logits[:, :cut], call(np.hstack([tokens[:, :cut], future]))[:, :cut]):
                return (
                    f"sees the future: its logits before position {cut} change with the tokens from there "
                    "on. A causal model's entry t may depend on tokens 0 to t alone. Use padding='CAUSAL' in "
                    "convolutions, a causal mask in attention, and no backward RNN or pooling over time."
                )
    if _differ(logits[:1], call(np.vstack([tokens[:1], other_words[1:]]))[:1]):
        return "mixes the sentences of a batch. Check that it takes [batch, time], with the batch first."
    return None


def _differ(first: np.ndarray, second: np.ndarray, share: float = 1e-5) -> bool:
    return not np.allclose(first, second, rtol=0, atol=share * np.abs(first[np.isfinite(first)]).max())
