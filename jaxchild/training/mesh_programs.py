"""One seed's functions, mapped over each device's slots. No program here passes data between devices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array, Bool, Float, Int

from jaxchild.models.network import Batch, Network
from jaxchild.ops.compute import Compute
from jaxchild.ops.mesh import BY_SEED, per_device
from jaxchild.settings import TrainSettings
from jaxchild.training.step import Hyperparameters, SeedState, Snapshot, train_steps, validation_sums


def _per_seed(
    function: Callable[..., Any],
    by_seed: tuple[Any, ...],
    shared: tuple[Any, ...],
    compute: Compute,
    mesh: Mesh,
) -> Any:
    def over_slots(slots: tuple[Any, ...], shared: tuple[Any, ...]) -> Any:
        def one(slot: tuple[Any, ...]) -> Any:
            return function(*slot, *shared, compute=compute)

        # Under vmap, the packed layout would run every bucket's branch.
        return lax.map(one, slots) if compute.packed else jax.vmap(one)(slots)

    return per_device(over_slots, (by_seed,), (shared,), mesh)


@partial(jax.jit, static_argnames=("settings", "compute", "mesh"), donate_argnames="states")
def train(
    states: SeedState,
    orders: Int[Array, "slot step batch"],
    images: Float[Array, "slot step batch feature"] | None,
    hyperparameters: Hyperparameters,
    tokens: Int[Array, "utterance time"],
    steps: Int[Array, ""],
    settings: TrainSettings,
    compute: Compute,
    mesh: Mesh,
) -> tuple[SeedState, Float[Array, "slot step"]]:
    return _per_seed(
        partial(train_steps, settings=settings),
        (states, orders, images, hyperparameters),
        (tokens, steps),
        compute,
        mesh,
    )


@partial(jax.jit, static_argnames=("compute", "mesh"))
def validate(
    networks: Network, batches: Batch, compute: Compute, mesh: Mesh
) -> Float[Array, "slot batches 2 2"]:
    return _per_seed(validation_sums, (networks,), (batches,), compute, mesh)


def _replaced(stack: Any, is_chosen: Bool[Array, " slot"], new: Any) -> Any:
    def choose(old: Array, new: Array) -> Array:
        return jnp.where(is_chosen.reshape(-1, *[1] * (old.ndim - 1)), jnp.broadcast_to(new, old.shape), old)

    return jax.tree.map(choose, stack, new)


@partial(jax.jit, static_argnames="mesh", donate_argnames="best")
def keep_best(best: Network, networks: Network, improved: Bool[Array, " slot"], mesh: Mesh) -> Network:
    return per_device(_replaced, (best, improved, networks), (), mesh)


@partial(jax.jit, static_argnames="mesh", donate_argnames="stack")
def write_slot(stack: Snapshot, is_chosen: Bool[Array, " slot"], snapshot: Snapshot, mesh: Mesh) -> Snapshot:
    def write(stack: Snapshot, is_chosen: Array, snapshot: Snapshot) -> Snapshot:
        # Past the end on the devices that do not own the slot, where the write is dropped.
        index = jnp.where(is_chosen.any(), is_chosen.argmax(), len(is_chosen))
        return jax.tree.map(lambda old, new: old.at[index].set(new, mode="drop"), stack, snapshot)

    return per_device(write, (stack, is_chosen), (snapshot,), mesh)


@partial(jax.jit, static_argnames="mesh")
def read_row(stack: Snapshot, index: Int[Array, ""], mesh: Mesh) -> Snapshot:
    """Each device's slot number `index`."""

    def read(stack: Snapshot, index: Array) -> Snapshot:
        return jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, index, 1), stack)

    return per_device(read, (stack,), (index,), mesh)


def empty_stack(template: Snapshot, slots: int, mesh: Mesh) -> Snapshot:
    def zeros() -> Snapshot:
        return jax.tree.map(lambda leaf: jnp.zeros((slots, *leaf.shape), leaf.dtype), template)

    return jax.jit(zeros, out_shardings=NamedSharding(mesh, BY_SEED))()
