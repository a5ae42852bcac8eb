"""Optax's optimisers over one state, so that checkpoints depend on neither the choice nor Optax's version."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.models.network import Network, filled, named_arrays
from jaxchild.ops.lookup import Excerpt
from jaxchild.ops.tiles import as_one_kernel, window, written
from jaxchild.settings import TrainSettings

# A smaller array stays in the cache from one of Optax's passes to the next.
_FEWEST_FOR_ONE_PASS = 2**16
# Optax's defaults, and PyTorch's.
_B1, _B2, _EPSILON = 0.9, 0.999, 1e-8
_TILE = 512
# The names of biases, and of the scales of layer norms.
_BIAS = re.compile(r"(^|[-_])(bias|scale)($|_)")

Flat = Float[Array, " size"]
Scalar = Float[Array, ""]
Arrays = tuple[Array, Array, Array]


class Moments(NamedTuple):
    """Adam's state. SGD and Muon keep their momentum in `mu`."""

    count: Int[Array, ""]  # type: ignore[assignment]
    mu: Any
    nu: Any


def initial_moments(network: Network) -> Moments:
    return Moments(*optax.scale_by_adam().init(network))


def apply_updates(
    network: Network,
    gradient: Network,
    moments: Moments,
    rate: Float[Array, ""],
    weight_decay: Float[Array, ""],
    settings: TrainSettings,
    one_pass: bool = False,
    scale: Float[Array, ""] | float = 1.0,
) -> tuple[Network, Moments]:
    """Take one step down `scale * gradient`. Weight decay is decoupled.

    With `one_pass`, a CPU runs `_cpu_adamw` on the large arrays. It is no use under `vmap`.
    A table's gradient may be an `Excerpt`.
    """
    if settings.clip_norm:
        scale /= jnp.maximum(scale * optax.tree.norm(_whole(gradient)) / settings.clip_norm, 1.0)
    count = moments.count + 1

    def update(weight: Array, name: str, mu: Array, nu: Array, gradient: Array | Excerpt) -> Arrays:
        is_hidden = settings.optimizer == "muon_hidden" and network.is_hidden_matrix(name, weight)
        rule = _muon if is_hidden else _DIRECTIONS[settings.optimizer]
        decay = weight_decay if settings.decay_biases or not _BIAS.search(name) else 0 * weight_decay

        def with_optax(arrays: Arrays, gradient: Array | Excerpt) -> Arrays:
            weight, mu, nu = arrays
            direction, mu, nu = rule(scale * _whole(gradient), Moments(moments.count, mu, nu), settings)
            return weight - rate * (direction + decay * weight), mu, nu

        if not (one_pass and rule is _adam and weight.size >= _FEWEST_FOR_ONE_PASS):
            return with_optax((weight, mu, nu), gradient)
        on_cpu = partial(_cpu_adamw, scale=scale, count=count, rate=rate, decay=decay)
        return lax.platform_dependent((weight, mu, nu), gradient, cpu=on_cpu, default=with_optax)

    names = filled(network, {name: name for name in named_arrays(network)})
    results = jax.tree.map(update, network, names, moments.mu, moments.nu, gradient)
    network, mu, nu = jax.tree.transpose(jax.tree.structure(network), jax.tree.structure((0, 0, 0)), results)
    return network, Moments(count, mu, nu)


def _whole(gradient: Any) -> Any:
    def is_excerpt(part: Any) -> bool:
        return isinstance(part, Excerpt)

    return jax.tree.map(lambda part: part.whole() if is_excerpt(part) else part, gradient, is_leaf=is_excerpt)


def _adam(gradient: Array, moments: Moments, _: TrainSettings, nesterov: bool = False) -> Arrays:
    direction, state = optax.scale_by_adam(nesterov=nesterov).update(gradient, moments)
    return direction, state.mu, state.nu


def _sgd(gradient: Array, moments: Moments, settings: TrainSettings) -> Arrays:
    if not settings.momentum:
        return gradient, moments.mu, moments.nu
    direction, state = optax.trace(settings.momentum).update(gradient, optax.TraceState(moments.mu))
    return direction, state.trace, moments.nu


def _muon(gradient: Array, moments: Moments, settings: TrainSettings) -> Arrays:
    """Orthogonalised momentum, for a matrix or a stack of them."""
    if gradient.ndim > 2:
        by_layer = Moments(None, 0, 0)  # type: ignore[arg-type]
        return jax.vmap(partial(_muon, settings=settings), (0, by_layer))(gradient, moments)
    muon: Any = optax.contrib.scale_by_muon()
    # Otherwise a GPU or TPU would round the products of the orthogonalisation.
    with jax.default_matmul_precision("highest"):
        direction, state = muon.update(
            gradient, muon.init(gradient)._replace(count=moments.count, mu=moments.mu)
        )
    return direction * max(1.0, gradient.shape[1] / gradient.shape[0]) ** 0.5, state.mu, moments.nu


def _muon_on_matrices(gradient: Array, moments: Moments, settings: TrainSettings) -> Arrays:
    """As `optax.contrib.muon`, which gives the other parameters Nesterov's Adam."""
    if gradient.ndim != 2:
        return _adam(gradient, moments, settings, nesterov=True)
    return _muon(gradient, moments, settings)


# Each maps one array's gradient and moments to its step's direction and its new moments.
_DIRECTIONS: dict[str, Callable[[Array, Moments, TrainSettings], Arrays]] = {
    "adamw": _adam,
    "sgd": _sgd,
    "muon": _muon_on_matrices,
    "muon_hidden": _adam,
}


def _cpu_adamw(
    arrays: Arrays,
    gradient: Array | Excerpt,
    scale: Scalar | float,
    count: Int[Array, ""],
    rate: Scalar,
    decay: Scalar,
) -> Arrays:
    """Return a weight and its two moments after step number `count`, from 1, down `scale * gradient`.

    XLA's CPU kernels have one output each, so Optax's AdamW is three passes over memory and takes nearly
    twice as long. Here one kernel updates all three arrays a tile at a time.
    """
    corrections = 1 / (1 - jnp.array([_B1, _B2], jnp.float32) ** count.astype(jnp.float32))
    values, slot_of = gradient if isinstance(gradient, Excerpt) else (gradient, None)
    flat = tuple(array.ravel() for array in arrays)
    flat = _by_tiles(flat, values.ravel(), slot_of, scale, corrections, rate, decay)
    return tuple(array.reshape(arrays[0].shape) for array in flat)  # type: ignore[return-value]


@as_one_kernel
def _by_tiles(
    arrays: tuple[Flat, ...],
    gradient: Flat,
    slot_of: Int[Array, " words"] | None,
    scale: Scalar | float,
    corrections: Float[Array, "2"],
    rate: Scalar,
    decay: Scalar,
) -> tuple[Flat, ...]:
    """With `slot_of`, a tile is one word's row, and the gradient is an `Excerpt`'s."""
    mu_correction, nu_correction = corrections
    tile = _TILE if slot_of is None else len(arrays[0]) // len(slot_of)

    def update(index: Array | int, arrays: tuple[Flat, ...], size: int = tile) -> tuple[Flat, ...]:
        (weight, mu, nu), start = arrays, index * tile

        def read(array: Flat) -> Flat:
            return window(array, start, size)

        slope = scale * window(gradient, start if slot_of is None else slot_of[index] * tile, size)
        mu = written(mu, (1 - _B1) * slope + _B1 * read(mu), start)
        nu = written(nu, (1 - _B2) * slope**2 + _B2 * read(nu), start)
        # The new moments are read back, since keeping the old ones alive would make XLA copy the arrays.
        direction = read(mu) * mu_correction / (jnp.sqrt(read(nu) * nu_correction) + _EPSILON)
        return written(weight, read(weight) - rate * (direction + decay * read(weight)), start), mu, nu

    tiles, rest = divmod(len(arrays[0]), tile)
    arrays = lax.fori_loop(0, tiles, update, arrays)
    return update(tiles, arrays, rest) if rest else arrays
