"""Optax's optimisers over one state, so that a checkpoint's layout depends on neither choice nor version."""

from typing import Any, NamedTuple

import jax
import optax
from jaxtyping import Array, Float, Int

from jaxchild.models.network import Network
from jaxchild.settings import TrainSettings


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
) -> tuple[Network, Moments]:
    """One step. Decay is decoupled, and falls on every parameter."""
    if settings.clip_norm:
        gradient, _ = optax.clip_by_global_norm(settings.clip_norm).update(gradient, optax.EmptyState())
    if settings.optimizer == "sgd":
        direction, state = optax.trace(settings.momentum).update(gradient, optax.TraceState(moments.mu))
        moments = moments._replace(count=moments.count + 1, mu=state.trace)
    elif settings.optimizer == "muon":
        direction, moments = _muon(gradient, moments)
    else:
        direction, state = optax.scale_by_adam().update(gradient, moments)
        moments = Moments(*state)
    moved = jax.tree.map(
        lambda weight, step: weight - rate * (step + weight_decay * weight), network, direction
    )
    return moved, moments


def _muon(gradient: Network, moments: Moments) -> tuple[Network, Moments]:
    """As `optax.contrib.muon`: orthogonalised momentum for matrices, and Nesterov's Adam for vectors."""

    def one(gradient: Array, mu: Array, nu: Array) -> tuple[Array, Array, Array]:
        if gradient.ndim != 2:
            step, adam = optax.scale_by_adam(nesterov=True).update(gradient, Moments(moments.count, mu, nu))
            return step, adam.mu, adam.nu
        muon: Any = optax.contrib.scale_by_muon()
        # Otherwise a GPU or TPU would round the products of the orthogonalisation.
        with jax.default_matmul_precision("highest"):
            step, state = muon.update(gradient, muon.init(gradient)._replace(count=moments.count, mu=mu))
        return step * max(1.0, gradient.shape[1] / gradient.shape[0]) ** 0.5, state.mu, nu

    results = jax.tree.map(one, gradient, moments.mu, moments.nu)
    direction, mu, nu = jax.tree.transpose(jax.tree.structure(gradient), None, results)
    return direction, Moments(moments.count + 1, mu, nu)
