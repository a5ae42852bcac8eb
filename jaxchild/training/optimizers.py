"""Optax's optimisers over one state, so that a checkpoint's layout depends on neither choice nor version."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.models.network import Network
from jaxchild.ops.lookup import Excerpt
from jaxchild.settings import TrainSettings
from jaxchild.training.cpu_adamw import Arrays, adamw

# A smaller array stays in the cache from one of Optax's passes to the next.
_FEWEST_FOR_ONE_PASS = 2**16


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
    """Take one step down `scale * gradient`. Decay is decoupled, and falls on every parameter.

    With `one_pass`, a CPU runs `cpu_adamw` on the large arrays. It is no use under `vmap`.
    A table's gradient may be an `Excerpt`.
    """
    if settings.clip_norm:
        scale /= jnp.maximum(scale * optax.tree.norm(_whole(gradient)) / settings.clip_norm, 1.0)
    count = moments.count + 1

    def with_optax(arrays: Arrays, gradient: Array | Excerpt) -> Arrays:
        weight, mu, nu = arrays
        direction, mu, nu = _DIRECTIONS[settings.optimizer](
            scale * _whole(gradient), Moments(moments.count, mu, nu), settings
        )
        return weight - rate * (direction + weight_decay * weight), mu, nu

    def update(weight: Array, mu: Array, nu: Array, gradient: Array | Excerpt) -> Arrays:
        if not (one_pass and settings.optimizer == "adamw" and weight.size >= _FEWEST_FOR_ONE_PASS):
            return with_optax((weight, mu, nu), gradient)
        on_cpu = partial(adamw, scale=scale, count=count, rate=rate, decay=weight_decay)
        return lax.platform_dependent((weight, mu, nu), gradient, cpu=on_cpu, default=with_optax)

    results = jax.tree.map(update, network, moments.mu, moments.nu, gradient)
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
    """As `optax.contrib.muon`: orthogonalised momentum for matrices, and Nesterov's Adam for the rest."""
    if gradient.ndim != 2:
        return _adam(gradient, moments, settings, nesterov=True)
    muon: Any = optax.contrib.scale_by_muon()
    # Otherwise a GPU or TPU would round the products of the orthogonalisation.
    with jax.default_matmul_precision("highest"):
        direction, state = muon.update(
            gradient, muon.init(gradient)._replace(count=moments.count, mu=moments.mu)
        )
    return direction * max(1.0, gradient.shape[1] / gradient.shape[0]) ** 0.5, state.mu, moments.nu


# Each maps one array's gradient and moments to its step's direction and its new moments.
_DIRECTIONS: dict[str, Callable[[Array, Moments, TrainSettings], Arrays]] = {
    "adamw": _adam,
    "sgd": _sgd,
    "muon": _muon,
}
