"""What one seed does: start, take steps, validate. The seed axis maps these functions."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxchild.models.contract import ModelSettings
from jaxchild.models.network import Batch, Network, Total, filled, named_arrays, new_network
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout
from jaxchild.ops.halves import Halves, as_operand
from jaxchild.ops.lookup import Excerpt
from jaxchild.settings import TrainSettings
from jaxchild.training.optimizers import Moments, apply_updates, initial_moments

# Named, so that JAX_DEFAULT_PRNG_IMPL cannot change what a seed means.
_GENERATOR = "threefry2x32"
# Between steps: the weights by name, in `Halves` if products read them rounded, moments and average.
_Carried = tuple[dict[str, Any], Moments, Network | None]


class Hyperparameters(NamedTuple):
    """The settings that may differ between seeds that train together: floats, or arrays of them."""

    rate: Any
    weight_decay: Any
    dropout: Any = 0.0
    output_dropout: Any = 0.0
    last_step: Any = 0.0  # where a cosine schedule reaches zero


class Chunk(NamedTuple):
    """The batches of one call: their utterances, their images, and their places in `Compute.lanes`.

    A step whose batch does not fit its lanes leaves the state as it was.
    """

    order: Int[Array | np.ndarray, "step batch"]
    images: Float[Array, "step batch feature"] | None = None
    first_rows: Int[Array, "step batch"] | None = None
    fits: Bool[Array, " step"] | None = None


class SeedState(NamedTuple):
    network: Network
    adam: Moments
    dropout_key: UInt32[Array, "2"]
    average: Network | None = None
    """The running average of the weights, with `train.average_steps`."""

    @property
    def scored(self) -> Network:
        """The weights that are validated and kept."""
        return self.network if self.average is None else self.average


class Snapshot(NamedTuple):
    """All of a seed's arrays: enough to go on training, and the weights of its best epoch."""

    state: SeedState
    best: Network


@partial(jax.jit, static_argnames=("settings", "words", "averages"))
def initial_snapshot(seed: int, settings: ModelSettings, words: int, averages: bool = False) -> Snapshot:
    weight_key, dropout_key = jax.random.split(jax.random.key(seed, impl=_GENERATOR))
    network = new_network(settings, words, weight_key)
    average = jax.tree.map(jnp.copy, network) if averages else None
    state = SeedState(network, initial_moments(network), jax.random.key_data(dropout_key), average)
    return Snapshot(state, jax.tree.map(jnp.zeros_like, network))


def train_step(
    state: SeedState,
    rounded: dict[str, Array],
    batch: Batch,
    hyperparameters: Hyperparameters,
    settings: TrainSettings,
    compute: Compute,
) -> tuple[SeedState, Float[Array, ""]]:
    """Return the new state, and the batch's mean loss per target. `rounded` has some weights in bfloat16."""
    step = state.adam.count
    key = jax.random.fold_in(jax.random.wrap_key_data(state.dropout_key, impl=_GENERATOR), step)

    dropout = Dropout(key, hyperparameters.dropout, hyperparameters.output_dropout)

    def objective(network: Network, batch: Batch) -> tuple[Array, Total]:
        weights = named_arrays(network)
        network = network.with_operands({name: as_operand(weights[name], rounded[name]) for name in rounded})
        total = network.training_loss(batch, compute, dropout)
        return total.sum, total

    gradient, total = _gradient(objective, state.network, batch, compute)
    # The optimiser divides as it reads the gradient, which saves a pass over it.
    terms: dict[str, Any] = {"token": jnp.maximum(total.terms, 1), "sentence": len(batch.tokens), "batch": 1}
    rate = hyperparameters.rate
    if settings.warmup_steps:
        rate *= jnp.minimum((step + 1).astype(jnp.float32) / settings.warmup_steps, 1.0)
    if settings.schedule == "cosine":
        rate *= optax.cosine_decay_schedule(1.0, 1)(step.astype(jnp.float32) / hyperparameters.last_step)
    network, moments = apply_updates(
        state.network,
        gradient,
        state.adam,
        rate,
        hyperparameters.weight_decay,
        settings,
        one_pass=compute.packed,
        scale=1 / terms[settings.loss_per],
    )
    average = state.average
    if settings.average_steps:
        # A plain mean of the steps so far, so the initial weights never count, and then an exponential one.
        share = 1 / jnp.minimum(moments.count, settings.average_steps).astype(jnp.float32)
        average = jax.tree.map(lambda old, new: old + share * (new - old), average, network)
    return SeedState(network, moments, state.dropout_key, average), total.mean()


def _gradient(
    objective: Callable[[Network, Batch], tuple[Array, Total]],
    network: Network,
    batch: Batch,
    compute: Compute,
) -> tuple[Network, Total]:
    """On a CPU, embeddings that are only looked up get the gradient of just the batch's rows."""
    differentiate = jax.grad(objective, has_aux=True)
    if not (compute.packed and network.only_looks_up_words):
        return differentiate(network, batch)
    weights = named_arrays(network)
    excerpt = Excerpt.of(weights["embedding"], batch.tokens)
    gradient, total = differentiate(
        filled(network, weights | {"embedding": excerpt.rows}),
        batch._replace(slots=excerpt.slot_of[batch.tokens]),
    )
    slopes = named_arrays(gradient)
    return filled(network, slopes | {"embedding": excerpt._replace(rows=slopes["embedding"])}), total


def train_steps(
    state: SeedState,
    chunk: Chunk,
    hyperparameters: Hyperparameters,
    tokens: Int[Array, "utterance time"],
    start: Int[Array, ""],
    stop: Int[Array, ""],
    settings: TrainSettings,
    compute: Compute,
) -> tuple[SeedState, Float[Array, " step"]]:
    """Take the chunk's steps from `start` up to `stop`. Return the state, and each loss or 0 if not taken."""
    operands = state.network.operands if compute.precision == "bfloat16" and not compute.packed else ()
    if settings.optimizer != "muon":  # It would take a transposed output layer for another shape.
        state = _rearranged(state, lambda network: network.for_steps(compute))
    template = state.network

    def split(state: SeedState) -> _Carried:
        weights = named_arrays(state.network)
        return weights | {name: Halves.of(weights[name]) for name in operands}, state.adam, state.average

    def joined(carried: _Carried) -> SeedState:
        weights, moments, average = carried
        network = filled(template, weights | {name: weights[name].joined() for name in operands})
        return SeedState(network, moments, state.dropout_key, average)

    def take(index: Array, carry: tuple[_Carried, Array]) -> tuple[_Carried, Array]:
        (carried, losses), own = carry, jax.tree.map(lambda field: field[index], chunk)
        batch = Batch(tokens[own.order], images=own.images, first_rows=own.first_rows)
        old, rounded = joined(carried), {name: carried[0][name].rounded for name in operands}
        new, loss = train_step(old, rounded, batch, hyperparameters, settings, compute)
        if own.fits is not None:
            new, loss = jax.tree.map(partial(jnp.where, own.fits), (new, loss), (old, 0.0))
        return split(new), losses.at[index].set(loss)

    carried, losses = lax.fori_loop(
        start, stop, take, (split(state), jnp.zeros(len(chunk.order), jnp.float32))
    )
    return _rearranged(joined(carried), lambda network: network.as_stored()), losses


def _rearranged(state: SeedState, rearrange: Callable[[Network], Network]) -> SeedState:
    moments = state.adam._replace(mu=rearrange(state.adam.mu), nu=rearrange(state.adam.nu))
    average = None if state.average is None else rearrange(state.average)
    return state._replace(network=rearrange(state.network), adam=moments, average=average)


def validation_sums(network: Network, batches: Batch, compute: Compute) -> Float[Array, "batches measure 2"]:
    """Return each batch's `validation_totals`."""
    return lax.map(lambda batch: jnp.array(network.validation_totals(batch, compute)), batches)
