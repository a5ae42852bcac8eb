"""What a user's module computes with fixed weights and keys. If that changes, its code has changed.

Runs store these numbers, so the tokens, weights and sums here must never change.
"""

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxchild.data.vocabulary import EOS, PAD, SOS, UNK
from jaxchild.errors import InputError, describe_failure
from jaxchild.files import json_checksum
from jaxchild.models.stock.checks import examine, is_users, noise, random_tokens
from jaxchild.models.stock.network import built, parameters

_Weights = Mapping[str, Float[Array | np.ndarray, "..."]]
_MOST_LOGITS = 2**23
# Masked words have logits such as -1e9, which would drown the others.
_LEAST_LOG_CHANCE = -50.0
_ROUNDING = 1e-4
# One ReLU that rounds to the other side of zero moves a gradient by far more than it moves an output.
_GRADIENT_ROUNDING = 0.03
# A program runs twice at most, so optimising it would only lose time.
_UNOPTIMISED: Any = {"xla_backend_optimization_level": 0}
# The numbers of each program, and the last program of each model, so that each is run once.
_measured: dict[str, Any] = {}
_latest: dict[tuple[Any, ...], str] = {}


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


def difference(stored: dict[str, Any], present: dict[str, Any]) -> str | None:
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
            slack = _ROUNDING * values[:, 1]
            return {"values": values, "slack": slack.repeat(3), "chance": (slack + chance).repeat(3)}

        return self._part("initial", lambda _: self._initial_weights(), moments)

    def outputs(self) -> dict[str, Any]:
        """What version 0.2 stored."""
        tokens, shapes = random_tokens(self._words, self._length), self._shapes.items()
        weights = {name: noise(f"weights-{name}", each.shape, is_scaled=True) for name, each in shapes}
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
        nudged = {name: each * (1 + 2e-6 * noise(f"{name}+", each.shape)) for name, each in weights.items()}
        first, second = ([*map(_rounded, jax.tree.leaves(run(each)))] for each in (weights, nudged))
        slack = []
        for own, moved, share in zip(first, second, (_ROUNDING, _GRADIENT_ROUNDING), strict=False):
            size, rounding = np.abs(own), np.abs(np.subtract(own, moved)).max()
            slack.append(share * size + _ROUNDING * np.median(size) + 10 * rounding)
        return {"values": np.concatenate(first), "slack": np.concatenate(slack)}

    def _weights(self) -> dict[str, Float[np.ndarray, "..."]]:
        """Weights that do not depend on Flax's initialisers, and are large enough to make tanh nonlinear."""

        def scale(name: str, shape: tuple[int, ...]) -> float:
            if name.endswith("embedding") or len(shape) < 2:
                return 0.5
            return math.sqrt(max(shape) / max(math.prod(shape), 1))

        shapes = self._shapes.items()
        return {name: scale(name, each.shape) * noise(name, each.shape) for name, each in shapes}

    def _sums(self, weights: _Weights, training: bool) -> Float[Array, " time"]:
        """At each position, a sum with random signs of every row's log-probability of every word."""
        tokens = _tokens(self._words, self._length)
        chances = jax.nn.log_softmax(self._logits(weights, tokens, training))
        centred = jnp.maximum(chances, _LEAST_LOG_CHANCE) + np.log(self._words)
        by_row = noise("rows", tokens.shape) * (tokens != PAD)
        return jnp.einsum("rtw,rt,w->t", centred, by_row, noise("words", (self._words,)))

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


def _tokens(words: int, length: int) -> Int[np.ndarray, "row time"]:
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
