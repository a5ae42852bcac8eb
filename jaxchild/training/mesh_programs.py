"""One seed's functions, mapped over each device's slots. Only `share_row` passes data between devices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from jaxchild.models.network import Batch, Network
from jaxchild.ops.compute import Compute
from jaxchild.ops.mesh import BY_SEED, per_device
from jaxchild.settings import TrainSettings
from jaxchild.training.step import Chunk, Hyperparameters, SeedState, Snapshot, train_steps, validation_sums


def _over_slots(function: Callable[..., Any], slots: tuple[Any, ...], compute: Compute) -> Any:
    def one(slot: tuple[Any, ...]) -> Any:
        return function(*slot)

    # Under vmap, the packed layout would run every bucket's branch.
    return lax.map(one, slots) if compute.packed else jax.vmap(one)(slots)


@partial(jax.jit, static_argnames=("group", "settings", "compute", "mesh"), donate_argnames="states")
def train(
    states: SeedState,
    losses: Float[Array, "slot step"],
    chunks: Chunk,
    hyperparameters: Hyperparameters,
    spans: Int[Array, "device 3"],
    tokens: Int[Array, "utterance time"],
    group: int,
    settings: TrainSettings,
    compute: Compute,
    mesh: Mesh,
) -> tuple[SeedState, Float[Array, "slot step"]]:
    """Train `group` slots of each device, and add to their losses.

    A device's row of `spans` is its first slot, its first step and the step to stop before.
    """

    def on_device(by_slot: tuple[Any, ...], spans: Array, tokens: Array) -> tuple[SeedState, Array]:
        first_slot, start, stop = spans[0]
        take = partial(train_steps, tokens=tokens, start=start, stop=stop, settings=settings, compute=compute)
        own_losses, *own = jax.tree.map(
            lambda whole: lax.dynamic_slice_in_dim(whole, first_slot, group), by_slot
        )
        new_states, new_losses = _over_slots(take, tuple(own), compute)
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, first_slot, 0),
            (by_slot[1], by_slot[0]),
            (new_states, own_losses + new_losses),
        )

    return per_device(on_device, ((losses, states, chunks, hyperparameters), spans), (tokens,), mesh)


@partial(jax.jit, static_argnames=("group", "compute", "mesh"))
def validate(
    networks: Network, batches: Batch, group: int, compute: Compute, mesh: Mesh
) -> Float[Array, "slot batches measure 2"]:
    def on_device(networks: Network, batches: Batch) -> Array:
        sums = partial(validation_sums, batches=batches, compute=compute)
        return lax.map(sums, networks, batch_size=None if compute.packed else group)

    return per_device(on_device, (networks,), (batches,), mesh)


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
    """Return each device's slot number `index`."""

    def read(stack: Snapshot, index: Array) -> Snapshot:
        return jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, index, 1), stack)

    return per_device(read, (stack,), (index,), mesh)


@partial(jax.jit, static_argnames="mesh")
def share_row(rows: Snapshot, is_chosen: Bool[Array, " device"], mesh: Mesh) -> Snapshot:
    """Give every device the chosen one's row. As a sum, it moves one row's bytes however many there are."""

    def share(rows: Snapshot, is_chosen: Array) -> Snapshot:
        return lax.psum(jax.tree.map(lambda row: jnp.where(is_chosen[0], row[0], 0), rows), "seed")

    return jax.shard_map(share, mesh=mesh, in_specs=BY_SEED, out_specs=PartitionSpec())(rows, is_chosen)


def empty_stack(template: Snapshot, slots: int, mesh: Mesh) -> Snapshot:
    def zeros() -> Snapshot:
        return jax.tree.map(lambda leaf: jnp.zeros((slots, *leaf.shape), leaf.dtype), template)

    return jax.jit(zeros, out_shardings=NamedSharding(mesh, BY_SEED))()
