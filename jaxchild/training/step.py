"""What one seed does: start, take steps, validate. The seed axis maps these functions."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from jaxchild.models.catalogue import new_network
from jaxchild.models.network import Batch, Compute, Network
from jaxchild.settings import NetworkSettings, TrainSettings
from jaxchild.vocabulary import EOS, SOS

# Named, so that JAX_DEFAULT_PRNG_IMPL cannot change what a seed means.
_GENERATOR = "threefry2x32"


class SeedState(NamedTuple):
    network: Network
    adam: optax.ScaleByAdamState
    dropout_key: UInt32[Array, "2"]


class Snapshot(NamedTuple):
    """All of a seed's arrays: enough to go on training, and the weights of its best epoch."""

    state: SeedState
    best: Network


@partial(jax.jit, static_argnames=("settings", "words"))
def initial_snapshot(seed: int, settings: NetworkSettings, words: int) -> Snapshot:
    weight_key, dropout_key = jax.random.split(jax.random.key(seed, impl=_GENERATOR))
    network = new_network(settings, words, weight_key)
    state = SeedState(network, optax.scale_by_adam().init(network), jax.random.key_data(dropout_key))
    return Snapshot(state, jax.tree.map(jnp.zeros_like, network))


def train_step(
    state: SeedState, batch: Batch, rate: Float[Array, ""], settings: TrainSettings, compute: Compute
) -> tuple[SeedState, Float[Array, ""]]:
    step = state.adam.count
    key = jax.random.fold_in(jax.random.wrap_key_data(state.dropout_key, impl=_GENERATOR), step)
    loss, gradient = jax.value_and_grad(lambda network: network.losses(batch, compute, key).mean())(
        state.network
    )
    if settings.warmup_steps:
        rate *= jnp.minimum((step + 1).astype(jnp.float32) / settings.warmup_steps, 1.0)
    adamw = optax.adamw(rate, weight_decay=settings.weight_decay)
    # Only the first of AdamW's stages has any state.
    stateless = adamw.init(state.network)[1:]
    updates, (adam, *_) = adamw.update(gradient, (state.adam, *stateless), state.network)
    return SeedState(optax.apply_updates(state.network, updates), adam, state.dropout_key), loss


def train_steps(
    state: SeedState,
    order: Int[Array, "step batch"],
    rate: Float[Array, ""],
    tokens: Int[Array, "utterance time"],
    steps: Int[Array, ""],
    settings: TrainSettings,
    compute: Compute,
) -> tuple[SeedState, Float[Array, " step"]]:
    """Train on the first `steps` batches of `order`. The other steps' losses are zero."""

    def take(index: Array, carry: tuple[SeedState, Array]) -> tuple[SeedState, Array]:
        state, loss = train_step(carry[0], Batch(tokens[order[index]]), rate, settings, compute)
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
