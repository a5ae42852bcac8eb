"""What is tested of a user's model before it trains, and of its trained weights."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxchild.data.vocabulary import PAD, SOS, Vocabulary
from jaxchild.errors import InputError
from jaxchild.models.network import Tokens, filled, named_arrays, new_network
from jaxchild.models.stock.network import StockNetwork

_ROWS = 3
# The tolerance between programs of different shapes, which round differently.
_ROUNDING = 1e-3
# A logit this large only masks a word, so it is ignored when judging how large the logits are.
_MASKING = 1e3
_LOGITS_AT_ONCE = 2**22
# A sentence is cut before each of so many common words: many in the first check, and few in the others.
_MANY_WORDS, _FEW_WORDS = 2048, 128
# The weights that this process has checked.
_passed: set[tuple[Any, ...]] = set()
Ids = Int[np.ndarray, "sentence time"]


def is_users(settings: Any) -> bool:
    """Whether the model's code is a user's. Our own models of stock layers are checked by our tests."""
    kind = settings.architecture
    return issubclass(kind, StockNetwork) and not kind.module.__module__.startswith("jaxchild.models.")


def examine(settings: Any, vocabulary_size: int, max_length: int) -> None:
    """Run a model of stock layers on random ids, and refuse it unless it is a causal language model."""
    if settings.architecture.is_a(StockNetwork) and (fault := _fault(settings, vocabulary_size, max_length)):
        raise InputError(f"The model '{settings.kind}' {fault}")


def check_on_sentences(settings: Any, vocabulary: Vocabulary, ids: Ids) -> None:
    """Refuse a user's model that, under disturbed weights, predicts otherwise from a prefix alone."""
    network = _disturbed(settings, len(vocabulary))
    _check_prefixes(network, vocabulary, ids, _MANY_WORDS, 1e-4)
    _check_prefixes(network, vocabulary, ids, _FEW_WORDS, 1e-4, training=True)


def check_trained(network: StockNetwork, vocabulary: Vocabulary, ids: Callable[[], Ids]) -> None:
    """Refuse trained weights that predict otherwise from a prefix alone. Training can open a leak."""
    weights = network.settings, *(zlib.crc32(np.asarray(each).tobytes()) for each in jax.tree.leaves(network))
    if weights not in _passed:
        # The tolerance is wide: a convolution by FFT lets rounding errors reach earlier positions.
        _check_prefixes(network, vocabulary, ids(), _FEW_WORDS, 2e-3)
        _passed.add(weights)


def _check_prefixes(
    network: StockNetwork, vocabulary: Vocabulary, ids: Ids, words: int, nats: float, training: bool = False
) -> None:
    tokens, key = ids[:, :-1], jax.random.key(0)
    cuts = _cuts(tokens, words)
    size = int(np.clip(_LOGITS_AT_ONCE // (tokens.shape[1] * len(vocabulary)), 2, 64))
    for start in range(0, len(cuts), size):
        rows, cut = cuts.take(np.arange(start, start + size), axis=0, mode="clip").T
        whole, is_seen = tokens[rows], np.arange(tokens.shape[1]) < cut[:, None]
        both = (_logits(network, each, key, training) for each in (whole, np.where(is_seen, whole, PAD)))
        if len(found := np.argwhere(np.asarray(_moved(*both, nats)) & is_seen)):
            row, position = found[0]
            text = [vocabulary.words[word] for word in whole[row] if word != PAD]
            raise InputError(
                f"The model '{network.title}' sees the future: what it predicts after "
                f"'{' '.join(text[: position + 1])}' changes if '{' '.join(text[: cut[row]])}' goes on with "
                f"'{' '.join(text[cut[row] :])}'. Entry t may depend on tokens 0 to t alone, and not on "
                "later words, the sentence's length or where EOS is. Mend the model, and train it afresh."
            )


def _cuts(tokens: Ids, words: int) -> Int[np.ndarray, "cut 2"]:
    """Choose rows and their cuts: before each common word, all along a row of each length, and at random."""
    places = np.random.RandomState(0).permutation(np.argwhere(tokens[:, 1:] != PAD) + np.array([[0, 1]]))
    _, first, counts = np.unique(tokens[*places.T], return_index=True, return_counts=True)
    before_words = places[first[np.argsort(-counts, kind="stable")[:words]]]
    _, of_each_length = np.unique((tokens != PAD).sum(axis=1), return_index=True)
    all_along = places[np.isin(places[:, 0], of_each_length)]
    return np.vstack([before_words, all_along[: 2 * _FEW_WORDS], places[:_FEW_WORDS]])


@jax.jit
def _moved(first: Array, second: Array, nats: float) -> Bool[Array, "sentence time"]:
    first, second = jax.nn.log_softmax(first), jax.nn.log_softmax(second)
    return ~jnp.isclose(first, second, rtol=1e-5, atol=nats, equal_nan=True).all(axis=-1)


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


# Stored fingerprints depend on the next two functions, so they must never change.
def random_tokens(vocabulary_size: int, length: int) -> Ids:
    words = np.random.RandomState(0).randint(SOS + 1, vocabulary_size, (_ROWS, length - 1))
    return np.pad(words, ((0, 0), (1, 0)), constant_values=SOS).astype(np.int32)


def noise(name: str, shape: tuple[int, ...], is_scaled: bool = False) -> Float[np.ndarray, "..."]:
    """Return normal draws that depend on `name` alone."""
    values = np.asarray(np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape), np.float32)
    return values / max(shape, default=1) ** 0.5 if is_scaled else values


def _disturbed(settings: Any, vocabulary_size: int) -> Any:
    """Initial weights with noise, since a layer that starts at zero would hide what it reads."""
    initial = jax.jit(new_network, static_argnums=(0, 1))(settings, vocabulary_size, jax.random.key(0))
    arrays = named_arrays(initial).items()
    return filled(initial, {name: each + noise(name, each.shape, is_scaled=True) for name, each in arrays})


def _fault(settings: Any, vocabulary_size: int, max_length: int) -> str | None:
    network, tokens = _disturbed(settings, vocabulary_size), random_tokens(vocabulary_size, max_length - 1)
    if not named_arrays(network):
        return "has no nnx.Param to train."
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


def _leak(call: Callable[[Ids], np.ndarray], tokens: Ids, vocabulary_size: int) -> str | None:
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
    size = np.abs(first[np.abs(first) < _MASKING]).max(initial=0)
    return not np.allclose(first, second, rtol=share, atol=share * size)
