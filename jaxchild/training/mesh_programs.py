"""One seed's functions, mapped over each device's slots. Only `share_row` passes data between devices."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from jaxchild.models.network import Batch, Network
from jaxchild.ops.compute import Compute
from jaxchild.ops.mesh import BY_SEED, FIXED_KERNELS, per_device
from jaxchild.settings import TrainSettings
from jaxchild.training.mesh_plan import Tuning
from jaxchild.training.step import Chunk, Hyperparameters, SeedState, Snapshot, train_steps, validation_sums
from jaxchild.training.task import Task

# A user's model may have a scatter with repeated indices, which a GPU would add up in whatever order comes.
_REPEATABLE = FIXED_KERNELS | {"xla_gpu_deterministic_ops": True}
_FUSED = {"xla_gpu_autotune_level": 0, "xla_gpu_experimental_cost_model_gemm_tiling_default": True}


def _over_slots(function: Callable[..., Any], slots: tuple[Any, ...], compute: Compute) -> Any:
    def one(slot: tuple[Any, ...]) -> Any:
        return function(*slot)

    # Under vmap, the packed layout would run every bucket's branch.
    return lax.map(one, slots) if compute.packed else jax.vmap(one)(slots)


@cache
def trainer(fused: bool) -> Any:
    """Return `_train`, to be compiled for `Tuning.fused`."""
    static, options = ("block", "settings", "compute", "mesh"), _FUSED if fused else _REPEATABLE
    return jax.jit(_train, static_argnames=static, donate_argnames="states", compiler_options=options)


def _train(
    states: SeedState,
    losses: Float[Array, "slot turn"],
    chunks: Chunk,
    hyperparameters: Hyperparameters,
    spans: Int[Array, "device 3"],
    tokens: Int[Array, "utterance time"],
    block: tuple[int, int],
    settings: TrainSettings,
    compute: Compute,
    mesh: Mesh,
) -> tuple[SeedState, Float[Array, "slot turn"]]:
    """Train a `block` of so many slots for so many turns on each device, and add to their losses.

    A device's row of `spans` is its first slot, its first turn and the turn to stop before.
    """
    slots, turns = block

    def on_device(by_slot: tuple[Any, ...], spans: Array, tokens: Array) -> tuple[SeedState, Array]:
        first_slot, start, stop = spans[0]

        def take(losses: Array, state: SeedState, chunk: Chunk, own: Hyperparameters) -> tuple[Any, ...]:
            so_far, chunk = jax.tree.map(
                lambda whole: lax.dynamic_slice_in_dim(whole, start, turns), (losses, chunk)
            )
            end = stop - start
            if chunk.fits is not None:
                # Turns are then masked and not skipped, so that the loop's length is known.
                chunk, end = chunk._replace(fits=chunk.fits & (jnp.arange(turns) < end)), turns
            state, new = train_steps(state, chunk, own, tokens, 0, end, settings, compute)  # type: ignore[arg-type]
            return lax.dynamic_update_slice_in_dim(losses, so_far + new, start, 0), state

        own = jax.tree.map(lambda whole: lax.dynamic_slice_in_dim(whole, first_slot, slots), by_slot)
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, first_slot, 0),
            by_slot[:2],
            _over_slots(take, own, compute),
        )[::-1]

    return per_device(on_device, ((losses, states, chunks, hyperparameters), spans), (tokens,), mesh)


def traced_step(task: Task, mesh: Mesh, tuning: Tuning) -> Any:
    """Return `_train` as a group calls it in the padded layout, traced on shapes alone."""
    turns, batch = tuning.chunk_turns(task), task.settings.batch_size

    def split(shape: tuple[int, ...], dtype: Any, per_device: int = tuning.group) -> Any:
        return jax.ShapeDtypeStruct(
            (per_device * mesh.size, *shape), dtype, sharding=NamedSharding(mesh, BY_SEED)
        )

    order = split((turns, batch), np.int32)
    images: Any = task.images and split((turns, batch, *task.images.table.shape[1:]), task.images.table.dtype)
    arguments = (
        jax.tree.map(lambda leaf: split(leaf.shape, leaf.dtype), task.template.state),
        split((turns,), np.float32),
        Chunk(order, images, order if tuning.lanes else None, split((turns,), bool)),
        jax.tree.map(lambda _: split((), np.float32), task.hyperparameters),
        split((3,), np.int32, per_device=1),
        jax.ShapeDtypeStruct(task.train_ids.shape, np.int32, sharding=NamedSharding(mesh, PartitionSpec())),
    )
    return trainer(tuning.fused).trace(
        *arguments, (tuning.group, tuning.turns(task)), task.settings, tuning.compute(task), mesh
    )


@partial(jax.jit, static_argnames=("compute", "mesh"), compiler_options=_REPEATABLE)
def validate(
    networks: Network, batches: Batch, compute: Compute, mesh: Mesh
) -> Float[Array, "slot batches measure 2"]:
    def on_device(networks: Network, batches: Batch) -> Array:
        return _over_slots(partial(validation_sums, batches=batches, compute=compute), (networks,), compute)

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
