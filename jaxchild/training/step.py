"""What one seed does: start, take steps, validate. The seed axis maps these functions."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from jaxchild.data.vocabulary import EOS, SOS
from jaxchild.models.contract import ModelSettings
from jaxchild.models.network import Batch, Network
from jaxchild.models.weights import new_network
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout
from jaxchild.settings import TrainSettings
from jaxchild.training.optimizers import Moments, apply_updates, initial_moments

# Named, so that JAX_DEFAULT_PRNG_IMPL cannot change what a seed means.
_GENERATOR = "threefry2x32"


class Hyperparameters(NamedTuple):
    """The settings that may differ between seeds that train together: floats, or arrays of them."""

    rate: Any
    weight_decay: Any
    dropout: Any = 0.0
    output_dropout: Any = 0.0


class SeedState(NamedTuple):
    network: Network
    adam: Moments
    dropout_key: UInt32[Array, "2"]


class Snapshot(NamedTuple):
    """All of a seed's arrays: enough to go on training, and the weights of its best epoch."""

    state: SeedState
    best: Network


@partial(jax.jit, static_argnames=("settings", "words"))
def initial_snapshot(seed: int, settings: ModelSettings, words: int) -> Snapshot:
    weight_key, dropout_key = jax.random.split(jax.random.key(seed, impl=_GENERATOR))
    network = new_network(settings, words, weight_key)
    state = SeedState(network, initial_moments(network), jax.random.key_data(dropout_key))
    return Snapshot(state, jax.tree.map(jnp.zeros_like, network))


def train_step(
    state: SeedState,
    batch: Batch,
    hyperparameters: Hyperparameters,
    settings: TrainSettings,
    compute: Compute,
) -> tuple[SeedState, Float[Array, ""]]:
    """The new state, and the batch's mean loss per target."""
    step = state.adam.count
    key = jax.random.fold_in(jax.random.wrap_key_data(state.dropout_key, impl=_GENERATOR), step)

    def objective(network: Network) -> tuple[Array, Array]:
        losses = network.losses(
            batch, compute, Dropout(key, hyperparameters.dropout, hyperparameters.output_dropout)
        )
        per_sentence = losses.values.sum() / len(batch.tokens)
        return losses.mean() if settings.loss_per == "token" else per_sentence, losses.mean()

    gradient, loss = jax.grad(objective, has_aux=True)(state.network)
    rate = hyperparameters.rate
    if settings.warmup_steps:
        rate *= jnp.minimum((step + 1).astype(jnp.float32) / settings.warmup_steps, 1.0)
    if settings.schedule == "cosine":
        rate *= optax.cosine_decay_schedule(1.0, settings.max_steps)(step)
    network, moments = apply_updates(
        state.network, gradient, state.adam, rate, hyperparameters.weight_decay, settings
    )
    return SeedState(network, moments, state.dropout_key), loss


def train_steps(
    state: SeedState,
    order: Int[Array, "step batch"],
    images: Float[Array, "step batch feature"] | None,
    hyperparameters: Hyperparameters,
    tokens: Int[Array, "utterance time"],
    steps: Int[Array, ""],
    settings: TrainSettings,
    compute: Compute,
) -> tuple[SeedState, Float[Array, " step"]]:
    """Train on the first `steps` batches of `order`. The other steps' losses are zero."""

    def take(index: Array, carry: tuple[SeedState, Array]) -> tuple[SeedState, Array]:
        batch = Batch(tokens[order[index]], images=None if images is None else images[index])
        state, loss = train_step(carry[0], batch, hyperparameters, settings, compute)
        return state, carry[1].at[index].set(loss)

    def take_if_due(carry: tuple[SeedState, Array], index: Array) -> tuple[tuple[SeedState, Array], None]:
        return jax.tree.map(partial(jnp.where, index < steps), take(index, carry), carry), None

    start = (state, jnp.zeros(len(order), jnp.float32))
    if compute.packed:
        return lax.fori_loop(0, steps, take, start)
    # A loop of unknown length would make a GPU wait for the host at every step.
    return lax.scan(take_if_due, start, jnp.arange(len(order)))[0]


def validation_sums(network: Network, batches: Batch, compute: Compute) -> Float[Array, "batches 2 2"]:
    """For each batch, (summed loss, count) over all targets, and then over those that are not SOS or EOS."""

    def sums(batch: Batch) -> Float[Array, "2 2"]:
        values, is_target = network.losses(batch, compute)
        is_word = is_target & (batch.tokens != SOS) & (batch.tokens != EOS)
        masks = (is_target, is_word)
        return jnp.array(
            [[jnp.where(mask, values, 0.0).sum(), mask.sum(dtype=jnp.float32)] for mask in masks]
        )

    return lax.map(sums, batches)
