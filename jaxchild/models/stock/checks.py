"""Running a user's module on made-up ids and weights, to refuse a faulty model and to notice changed code.

Runs store a fingerprint of what the module computes, so its tokens, weights and sums must never change.
"""

import math
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxchild.data.vocabulary import EOS, PAD, SOS, UNK, Vocabulary
from jaxchild.errors import InputError, describe_failure
from jaxchild.files import json_checksum
from jaxchild.models.network import Tokens, filled, named_arrays, new_network
from jaxchild.models.stock.network import StockNetwork, built, parameters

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

# For fingerprints.
_Weights = Mapping[str, Float[Array | np.ndarray, "..."]]
_MOST_LOGITS = 2**23
# Masked words have logits such as -1e9, which would drown the others.
_LEAST_LOG_CHANCE = -50.0
_OUTPUT_ROUNDING = 1e-4
# One ReLU that rounds to the other side of zero moves a gradient by far more than it moves an output.
_GRADIENT_ROUNDING = 0.03
# A program runs twice at most, so optimising it would only lose time.
_UNOPTIMISED: Any = {"xla_backend_optimization_level": 0}
# The numbers of each program, and the last program of each model, so that each is run once.
_measured: dict[str, Any] = {}
_latest: dict[tuple[Any, ...], str] = {}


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


def _random_tokens(vocabulary_size: int, length: int) -> Ids:
    words = np.random.RandomState(0).randint(SOS + 1, vocabulary_size, (_ROWS, length - 1))
    return np.pad(words, ((0, 0), (1, 0)), constant_values=SOS).astype(np.int32)


def _noise(name: str, shape: tuple[int, ...], is_scaled: bool = False) -> Float[np.ndarray, "..."]:
    """Return normal draws that depend on `name` alone."""
    values = np.asarray(np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape), np.float32)
    return values / max(shape, default=1) ** 0.5 if is_scaled else values


def _disturbed(settings: Any, vocabulary_size: int) -> Any:
    """Initial weights with noise, since a layer that starts at zero would hide what it reads."""
    initial = jax.jit(new_network, static_argnums=(0, 1))(settings, vocabulary_size, jax.random.key(0))
    arrays = named_arrays(initial).items()
    return filled(initial, {name: each + _noise(name, each.shape, is_scaled=True) for name, each in arrays})


def _fault(settings: Any, vocabulary_size: int, max_length: int) -> str | None:
    network, tokens = _disturbed(settings, vocabulary_size), _random_tokens(vocabulary_size, max_length - 1)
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


def fingerprint(settings: Any, vocabulary_size: int, max_length: int, parts: Iterable[str]) -> dict[str, Any]:
    """Return the module's `file`, each part's `values`, and a checksum, `program`, for hosts to compare."""
    if not is_users(settings):
        return {}
    file = getattr(sys.modules.get(settings.architecture.module.__module__), "__file__", None)
    found = {"file": file, "libraries": f"jax {jax.__version__} and flax {flax.__version__}"}
    try:
        with jax.default_matmul_precision("float32"):
            probe = _Probe(settings, vocabulary_size, max_length)
            found |= {part: getattr(probe, part)() for part in parts}
            return found | {"program": json_checksum(probe.programs)}
    except Exception as error:
        examine(settings, vocabulary_size, max_length)  # it may know the cure
        raise InputError(f"The model '{settings.kind}' failed: {describe_failure(error)}") from error


def refuse_changed_code(run: Path, stored: Mapping[str, Any], present: Mapping[str, Any]) -> None:
    """Compare two fingerprints. That of a model of ours is empty."""
    if change := _difference(stored, present) if stored and present else "it is another model":
        file = f" in {stored['file']}" if stored.get("file") else ""
        if stored.get("libraries") not in (None, present.get("libraries")):
            file += f" (it ran on {stored['libraries']})"
        raise InputError(
            f"The model's code has changed since {run} was trained: {change}. Restore the code as it "
            f"was{file}, or train the new code with another --out."
        )


def _difference(stored: Mapping[str, Any], present: Mapping[str, Any]) -> str | None:
    """Say how the present code differs from the stored, in the parts that both have, or return None."""
    for part, words in [
        ("outputs", "it gives other logits"),
        ("scoring", "it gives other logits"),
        ("training", "it gives other logits or gradients in training mode, as with another dropout"),
        ("initial", "it starts from other weights"),
    ]:
        if part not in stored or part not in present:
            continue
        old, new = stored[part], present[part]["values"]
        if part == "outputs":  # version 0.2 stored bare logits
            old = {"values": old, "slack": 1e-3 * np.abs(old).max()}
        # Other libraries may draw other weights from the same distribution.
        is_redrawn = part == "initial" and stored["libraries"] != present["libraries"]
        slack = old["chance" if is_redrawn else "slack"]
        if len(old["values"]) != len(new) or (np.abs(np.subtract(old["values"], new)) > slack).any():
            return words
    return None


class _Probe:
    """Each public method gives one part of a fingerprint. `slack` is how far rounding may move each value."""

    def __init__(self, settings: Any, vocabulary_size: int, max_length: int) -> None:
        self._settings, self._words, self._length = settings, vocabulary_size, max_length - 1
        self.programs: list[str] = []
        self._shapes = jax.eval_shape(self._initial_weights)

    def scoring(self) -> dict[str, Any]:
        return self._part("scoring", partial(self._sums, training=False), self._with_slack)

    def training(self) -> dict[str, Any]:
        def sums_and_norms(weights: _Weights) -> tuple[Array, Array]:
            sums, pullback = jax.vjp(partial(self._sums, training=True), weights)
            gradients = jax.tree.leaves(pullback(jnp.ones_like(sums)))
            return sums, jnp.stack([jnp.sqrt(jnp.square(each).sum()) for each in gradients])

        return self._part("training", sums_and_norms, self._with_slack)

    def initial(self) -> dict[str, Any]:
        def moments(run: Callable[[_Weights], _Weights]) -> dict[str, Any]:
            arrays = [np.asarray(each, float) for each in run(self._weights()).values() if each.size]
            values = np.array([[each.mean(), np.abs(each).mean(), each.std()] for each in arrays])
            chance = np.array([10 * each.std() / np.sqrt(each.size) for each in arrays])
            slack = _OUTPUT_ROUNDING * values[:, 1]
            return {"values": values, "slack": slack.repeat(3), "chance": (slack + chance).repeat(3)}

        return self._part("initial", lambda _: self._initial_weights(), moments)

    def outputs(self) -> dict[str, Any]:
        """What version 0.2 stored."""
        tokens, shapes = _random_tokens(self._words, self._length), self._shapes.items()
        weights = {name: _noise(f"weights-{name}", each.shape, is_scaled=True) for name, each in shapes}
        logits = partial(self._logits, tokens=tokens, training=False)
        return self._part("outputs", logits, lambda run: {"values": run(weights)[0, :, -2:]})

    def _part(self, name: str, function: Callable[[_Weights], Any], measure: Callable[..., Any]) -> Any:
        # Traced afresh each time, since a notebook can change a constant without defining the model again.
        lowered = jax.jit(function).lower(self._shapes)
        program = json_checksum([name, lowered.as_text()])
        model = (self._settings, self._words, self._length, name)
        if _latest.setdefault(model, program) != program:
            _latest[model] = program
            jax.clear_caches()  # or training and scoring would go on with the earlier code
        if program not in _measured:
            run = lowered.compile(_UNOPTIMISED)
            _measured[program] = {key: _rounded(each) for key, each in measure(run).items()}
        self.programs.append(program)
        return _measured[program]

    def _with_slack(self, run: Callable[[_Weights], Any]) -> dict[str, Any]:
        """`run` gives sums, and may also give gradients' norms."""
        weights = self._weights()
        # Nudged weights show how much this model magnifies rounding.
        nudged = {name: each * (1 + 2e-6 * _noise(f"{name}+", each.shape)) for name, each in weights.items()}
        first, second = ([*map(_rounded, jax.tree.leaves(run(each)))] for each in (weights, nudged))
        slack = []
        for own, moved, share in zip(first, second, (_OUTPUT_ROUNDING, _GRADIENT_ROUNDING), strict=False):
            size, rounding = np.abs(own), np.abs(np.subtract(own, moved)).max()
            slack.append(share * size + _OUTPUT_ROUNDING * np.median(size) + 10 * rounding)
        return {"values": np.concatenate(first), "slack": np.concatenate(slack)}

    def _weights(self) -> dict[str, Float[np.ndarray, "..."]]:
        """Weights that do not depend on Flax's initialisers, and are large enough to make tanh nonlinear."""

        def scale(name: str, shape: tuple[int, ...]) -> float:
            if name.endswith("embedding") or len(shape) < 2:
                return 0.5
            return math.sqrt(max(shape) / max(math.prod(shape), 1))

        shapes = self._shapes.items()
        return {name: scale(name, each.shape) * _noise(name, each.shape) for name, each in shapes}

    def _sums(self, weights: _Weights, training: bool) -> Float[Array, " time"]:
        """At each position, a sum with random signs of every row's log-probability of every word."""
        tokens = _every_word(self._words, self._length)
        chances = jax.nn.log_softmax(self._logits(weights, tokens, training))
        centred = jnp.maximum(chances, _LEAST_LOG_CHANCE) + np.log(self._words)
        by_row = _noise("rows", tokens.shape) * (tokens != PAD)
        return jnp.einsum("rtw,rt,w->t", centred, by_row, _noise("words", (self._words,)))

    def _logits(self, weights: _Weights, tokens: Int[np.ndarray, "row time"], training: bool) -> Array:
        module = built(self._settings, self._words, _key())
        for name, parameter in parameters(module).items():
            parameter.set_value(weights[name])
        # Every stream gets one key, as the way that Flax derives keys changes between its versions.
        for _, each in nnx.iter_graph(module):
            if isinstance(each, nnx.RngKey):
                each.set_value(jax.random.split(_key(), each[...].shape))
            elif isinstance(each, nnx.RngCount):
                each.set_value(jnp.zeros_like(each[...]))
        module.train() if training else module.eval()
        return module(jnp.asarray(tokens, jnp.int32)).astype(jnp.float32)

    def _initial_weights(self) -> _Weights:
        own = parameters(built(self._settings, self._words, _key()))
        return {name: each[...].astype(jnp.float32) for name, each in own.items()}


def _key() -> Array:
    return jax.random.key(0, impl="threefry2x32")


def _every_word(words: int, length: int) -> Int[np.ndarray, "row time"]:
    """Sentences of every length, with EOS and padding, that hold each word if there is room."""
    rows = max(min(max(3 * words // length, 2 * length), _MOST_LOGITS // (words * length)), 2)
    ends = length - np.arange(rows)[:, None] % length
    tokens = np.where(np.arange(length) == ends, EOS, PAD)
    is_word = (np.arange(length) > 0) & (np.arange(length) < ends)
    random = np.random.RandomState(0)
    tokens[is_word] = random.permutation(np.resize(np.r_[UNK, EOS + 1 : words], is_word.sum()))
    tokens[:, 0] = SOS
    return tokens


def _rounded(values: Any) -> list[float]:
    finite = np.nan_to_num(np.asarray(values, float), posinf=0, neginf=0)
    return [float(f"{each:.7g}") for each in finite.ravel()]
