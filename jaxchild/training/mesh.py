"""The seed axis on accelerators, or on several devices: groups of stacked arrays, sharded by seed.

A slot holds one seed, and a group has the same number of slots on each device. Programs are compiled for one
group, so adding or dropping a group needs no compiling and changes no seed's rounding. Only `_share_row`
passes data between devices.
"""

import copy
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import repeat
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from jaxchild.models.network import Batch, Network
from jaxchild.ops.compute import Compute
from jaxchild.ops.lanes import fitting, place
from jaxchild.ops.mesh import BY_SEED, FIXED_KERNELS, per_device, seed_mesh
from jaxchild.settings import TrainSettings
from jaxchild.training import hosts
from jaxchild.training.images import Feed, Stream
from jaxchild.training.mesh_plan import IDLE, MOST_TURNS_PER_CHUNK, Tuning, calls, timetable
from jaxchild.training.plan import chunks
from jaxchild.training.seed_axis import Key, Losses, OnSteps, Steps, Sums, try_steps
from jaxchild.training.step import Chunk, Hyperparameters, SeedState, Snapshot, train_steps, validation_sums
from jaxchild.training.task import Batches, Orders, Task

# An unrolled step takes a minute to compile. This is twice that, since half a group takes over half the time.
_SECONDS_WORTH_SHRINKING = 120
# A user's model may have a scatter with repeated indices, which a GPU would add up in whatever order comes.
_REPEATABLE = FIXED_KERNELS | {"xla_gpu_deterministic_ops": True}
_FUSED = {"xla_gpu_autotune_level": 0, "xla_gpu_experimental_cost_model_gemm_tiling_default": True}


@dataclass(eq=False)
class _Group:
    """A slot with no seed computes on stale values, and is ignored."""

    stack: Snapshot
    slot_of: dict[Key, int] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return len(self.stack.state.dropout_key)

    @property
    def slots(self) -> list[int]:
        return list(self.slot_of.values())

    def spread(self, values: np.ndarray, empty: int = 0) -> np.ndarray:
        """Return the values of this group's seeds by slot."""
        by_slot = np.full((self.width, *values.shape[1:]), empty, values.dtype)
        by_slot[self.slots] = values
        return by_slot


class MeshSeeds:
    """Without a `tuning`, the padded layout guesses one for the first seeds that it is given."""

    def __init__(
        self,
        task: Task,
        devices: Sequence[jax.Device],
        packed: bool,
        slots: int,
        stream: Stream | None,
        tuning: Tuning | None = None,
    ) -> None:
        self.slots = slots
        self.mesh = seed_mesh(devices)
        self.steps_per_call = min(task.steps_per_epoch, MOST_TURNS_PER_CHUNK)
        self._task = task
        self._packed = packed
        self._tuning = Tuning(1) if packed else tuning
        to_every_device = partial(self._to_devices, spec=PartitionSpec())
        self._tokens = to_every_device(task.train_ids)
        self._feed = task.images and Feed(task.images, stream, to_every_device)
        self._validations = [(to_every_device(e.batches), e.compute) for e in task.validation_plans(packed)]
        self._groups: list[_Group] = []
        self._row_of: dict[Key, int] = {}
        self._step_seconds: tuple[float, ...] = ()
        self._may_shrink = True

    @property
    def tuning(self) -> Tuning:
        assert self._tuning
        return self._tuning

    def emptied(self, tuning: Tuning) -> "MeshSeeds":
        """Return an axis with no seeds, which shares this one's data on the devices."""
        other = copy.copy(self)
        other._tuning, other._groups, other._row_of = tuning, [], {}
        return other

    def arrange(self, seeds: Sequence[Key], load: Callable[[Key], Snapshot]) -> None:
        if not self._tuning:
            platform = self.mesh.devices[0].platform
            self._tuning = Tuning.guess(self._task, platform, math.ceil(len(seeds) / self.mesh.size))
        self._row_of = {seed: row for row, seed in enumerate(seeds)}
        for group in self._groups:
            group.slot_of = {seed: slot for seed, slot in group.slot_of.items() if seed in self._row_of}
        held = {seed: group for group in self._groups for seed in group.slot_of}
        width = self.tuning.group * self.mesh.size
        count = math.ceil(len(seeds) / width)
        kept = [group for group in self._groups if group.width == width]
        self._groups = sorted(kept, key=lambda group: -len(group.slot_of))[:count]
        while len(self._groups) < count:
            self._groups.append(_Group(_empty_stack(self._task.template, width, self.mesh)))
        joining = [seed for seed in seeds if held.get(seed) not in self._groups]
        free = [(group, slot) for group in self._groups for slot in range(width) if slot not in group.slots]
        for seed in joining:
            # Where it can, a seed takes the slot of its number, so that it resumes in the slot that it had.
            group, slot = next((place for place in free if place[1] == seed % width), free[0])
            free.remove((group, slot))
            snapshot = self._read(held[seed], seed) if seed in held else jax.device_get(load(seed))
            is_chosen = self._to_devices(np.arange(width) == slot)
            arrays = self._to_devices(snapshot, PartitionSpec())
            group.stack = _write_slot(group.stack, is_chosen, arrays, self.mesh)
            group.slot_of[seed] = slot

    def shrink(self, steps_left: int) -> None:
        """Move to smaller groups if `steps_left` steps repay the compiling, and results stay identical."""
        smaller = self.tuning._replace(group=math.ceil(len(self._row_of) / self.mesh.size))
        # The first time includes compiling.
        if not (self._may_shrink and smaller.group < self.tuning.group and self._step_seconds[1:]):
            return
        saved = steps_left * min(self._step_seconds) * (1 - smaller.group / self.tuning.group)
        if hosts.from_writer(lambda: saved > _SECONDS_WORTH_SHRINKING):
            snapshot = self.snapshot(next(iter(self._row_of)))
            try:
                self._may_shrink = self._bits(smaller, snapshot) == self._bits(self.tuning, snapshot)
            except jax.errors.JaxRuntimeError:
                self._may_shrink = False
            if self._may_shrink:
                self._tuning, self._step_seconds = smaller, ()
                self.arrange(list(self._row_of), self.snapshot)

    def _bits(self, tuning: Tuning, snapshot: Snapshot) -> list[bytes]:
        """Return the bytes of the losses and weights after a few steps from `snapshot`, and a validation."""
        task, axis = self._task, self.emptied(tuning)
        axis.arrange([0], lambda _: snapshot)
        losses, _ = try_steps(axis, task, task.trial_batches([0], tuning.turns(task)))
        return [leaf.tobytes() for leaf in jax.tree.leaves((losses, axis.validate({0: 0}), axis.snapshot(0)))]

    def train(
        self,
        batches: Batches,
        hyperparameters: Sequence[Hyperparameters],
        report: OnSteps,
        steps: Steps | None = None,
    ) -> Losses:
        losses, started = np.zeros(batches.orders.shape[:2], np.float32), time.perf_counter()
        steps = np.full(len(losses), len(losses[0])) if steps is None else steps

        def collect(group: _Group, table: np.ndarray, chunk_losses: jax.Array) -> None:
            slots, turns = np.nonzero(table != IDLE)
            found = _to_host(chunk_losses)[slots, turns]
            losses[group.spread(self._rows(group))[slots], table[slots, turns]] = found
            report(found.size, float(found.mean()))

        # One chunk is queued behind the running one, so the devices do not wait while the host plans.
        in_flight = None
        for group in self._groups:
            rows = self._rows(group)
            values = np.array(hyperparameters, np.float32)[rows]
            for queued in self._queue_chunks(group, batches.part(seeds=rows), steps[rows], values):
                if in_flight:
                    collect(*in_flight)
                in_flight = (group, *queued)
        if in_flight:
            collect(*in_flight)
        self._step_seconds += ((time.perf_counter() - started) / batches.orders.shape[1],)
        return losses

    def count_calls(self, orders: Orders) -> int:
        """Return how many calls of whole groups `train` would make."""
        turns = self.tuning.turns(self._task)
        tables = (timetable(self._fits(orders[self._rows(group)]), turns) for group in self._groups)
        return sum(math.ceil(table.shape[1] / turns) for table in tables)

    def _fits(self, orders: Orders) -> Bool[np.ndarray, "seed step"]:
        lanes = self.tuning.lanes
        return fitting(self._task.row_counts[orders], lanes) if lanes else np.ones(orders.shape[:2], bool)

    def _queue_chunks(
        self, group: _Group, batches: Batches, counts: Steps, values: Float[np.ndarray, "seed setting"]
    ) -> Iterator[tuple[Int[np.ndarray, "slot turn"], jax.Array]]:
        """Start each chunk's calls, and yield its part of the timetable and the losses that are to come."""
        orders, frames = batches
        task, size = self._task, self.tuning.chunk_turns(self._task)
        turns, fits = self.tuning.turns(task), self._fits(orders)
        table = timetable(fits, turns)
        table[table >= counts[:, None]] = IDLE
        total = int(np.flatnonzero((table != IDLE).any(axis=0)).max(initial=IDLE)) + 1
        table = np.pad(table[:, :total], ((0, 0), (0, -total % size)), constant_values=IDLE)
        seeds = np.arange(len(orders))[:, None]
        images = self._images(group, None if frames is None else frames[seeds, table], size)
        hyperparameters = Hyperparameters(*self._to_devices(list(group.spread(values).T)))
        for start in range(0, total, size):
            steps = table[:, start : start + size]
            order, is_due = orders[seeds, steps], steps != IDLE
            misfits = group.spread(is_due & ~fits[seeds, steps])
            chunk = padded = Chunk(self._to_devices(group.spread(order)), next(images))
            compute = task.packed_compute(order) if self._packed else self.tuning.compute(task)
            if not self._packed:
                padded = chunk._replace(fits=self._to_devices(misfits))
                chunk = chunk._replace(fits=self._to_devices(group.spread(is_due) & ~misfits))
            if compute.lanes:
                first_rows = place(task.row_counts[order], compute.lanes)[0]
                chunk = chunk._replace(first_rows=self._to_devices(group.spread(first_rows)))
            together = (_trainer(self.tuning.fused), chunk, (self.tuning.group, turns), compute)
            alone = (_trainer(False), padded, (1, 1), Tuning(1).compute(task))
            losses = self._to_devices(np.zeros(misfits.shape, np.float32))
            by_device = misfits.reshape(self.mesh.size, -1, size)[..., : total - start]
            for is_alone, spans in calls(by_device, turns):
                train, own, block, layout = alone if is_alone else together
                if self._packed:
                    # A device has one slot, and stops when that has no step left.
                    spans[:, 2] = np.minimum(spans[:, 2], group.spread(is_due.sum(axis=1)))
                by_seed = (group.stack.state, losses, own, hyperparameters, self._to_devices(spans))
                state, losses = train(*by_seed, self._tokens, block, task.settings, layout, self.mesh)
                group.stack = group.stack._replace(state=state)
            yield group.spread(steps, IDLE), losses

    def _images(self, group: _Group, frames: Orders | None, size: int) -> Iterator[Any]:
        """Yield each chunk's features. A host reads only those of its own devices' slots."""
        if not self._feed or frames is None:
            return repeat(None)
        is_local = [device.process_index == jax.process_index() for device in self.mesh.devices]
        own = group.spread(frames)[np.repeat(is_local, self.tuning.group)]
        sharding = NamedSharding(self.mesh, BY_SEED)

        def send(local: np.ndarray) -> jax.Array:
            return jax.make_array_from_process_local_data(sharding, local, (group.width, *local.shape[1:]))

        return self._feed.chunks(chunks(own, size)[0], send)

    def validate(self, sets: Mapping[Key, int]) -> Sums:
        group_of = {seed: group for group in self._groups for seed in group.slot_of}
        queued = {
            (group, number): _validate(group.stack.state.scored, *self._validations[number], self.mesh)
            for group, number in dict.fromkeys((group_of[seed], sets[seed]) for seed in sets)
        }
        sums = {key: _to_host(own).sum(axis=1, dtype=np.float64) for key, own in queued.items()}
        return np.stack([sums[group_of[seed], sets[seed]][group_of[seed].slot_of[seed]] for seed in sets])

    def keep_best(self, seeds: Sequence[Key]) -> None:
        for group in self._groups:
            improved = self._to_devices(group.spread(np.array([seed in seeds for seed in group.slot_of])))
            best = _keep_best(group.stack.best, group.stack.state.scored, improved, self.mesh)
            group.stack = group.stack._replace(best=best)

    def snapshot(self, seed: Key) -> Snapshot:
        return self._read(next(group for group in self._groups if seed in group.slot_of), seed)

    def _read(self, group: _Group, seed: Key) -> Snapshot:
        device, index = divmod(group.slot_of[seed], group.width // self.mesh.size)
        rows = _read_row(group.stack, index, self.mesh)
        if not self.mesh.is_multi_process:
            return jax.tree.map(lambda row: _on_device(row, self.mesh.devices[device])[0, ...], rows)
        shared = _share_row(rows, self._to_devices(np.arange(self.mesh.size) == device), self.mesh)
        return jax.tree.map(lambda array: _on_device(array, self.mesh.local_devices[0]), shared)

    def _rows(self, group: _Group) -> Int[np.ndarray, " seed"]:
        """Return the positions of the group's seeds in the list given to `arrange`."""
        return np.array([self._row_of[seed] for seed in group.slot_of])

    def _to_devices(self, tree: Any, spec: PartitionSpec = BY_SEED) -> Any:
        """Every host has the whole of `tree`, and hands its own devices their parts."""
        sharding = NamedSharding(self.mesh, spec)
        return jax.tree.map(
            lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__), tree
        )


def _to_host(array: jax.Array) -> np.ndarray:
    if array.is_fully_addressable:
        return np.asarray(array)
    return multihost_utils.process_allgather(array, tiled=True)


def _on_device(array: jax.Array, device: jax.Device) -> np.ndarray:
    return next(np.array(shard.data) for shard in array.addressable_shards if shard.device == device)


def _over_slots(function: Callable[..., Any], slots: tuple[Any, ...], compute: Compute) -> Any:
    """Map one seed's function over a device's slots."""

    def one(slot: tuple[Any, ...]) -> Any:
        return function(*slot)

    # Under vmap, the packed layout would run every bucket's branch.
    return lax.map(one, slots) if compute.packed else jax.vmap(one)(slots)


@cache
def _trainer(fused: bool) -> Any:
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
    """Train `block[0]` slots for `block[1]` turns on each device, and add to their losses.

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
    turns = tuning.chunk_turns(task)

    def shaped(shape: tuple[int, ...], dtype: Any, per_device: int = tuning.group) -> Any:
        sharding = NamedSharding(mesh, BY_SEED)
        return jax.ShapeDtypeStruct((per_device * mesh.size, *shape), dtype, sharding=sharding)

    state, chunk, hyperparameters = task.step_shapes(turns, shaped)
    first_rows = shaped((turns, task.settings.batch_size), np.int32) if tuning.lanes else None
    chunk = chunk._replace(first_rows=first_rows, fits=shaped((turns,), bool))
    by_seed = (state, shaped((turns,), np.float32), chunk, hyperparameters, shaped((3,), np.int32, 1))
    tokens = jax.ShapeDtypeStruct(
        task.train_ids.shape, np.int32, sharding=NamedSharding(mesh, PartitionSpec())
    )
    block = (tuning.group, tuning.turns(task))
    return _trainer(tuning.fused).trace(*by_seed, tokens, block, task.settings, tuning.compute(task), mesh)


@partial(jax.jit, static_argnames=("compute", "mesh"), compiler_options=_REPEATABLE)
def _validate(
    networks: Network, batches: Batch, compute: Compute, mesh: Mesh
) -> Float[Array, "slot batches measure 2"]:
    def on_device(networks: Network, batches: Batch) -> Array:
        return _over_slots(partial(validation_sums, batches=batches, compute=compute), (networks,), compute)

    return per_device(on_device, (networks,), (batches,), mesh)


@partial(jax.jit, static_argnames="mesh", donate_argnames="best")
def _keep_best(best: Network, networks: Network, improved: Bool[Array, " slot"], mesh: Mesh) -> Network:
    def keep(best: Network, improved: Array, networks: Network) -> Network:
        def choose(old: Array, new: Array) -> Array:
            return jnp.where(improved.reshape(-1, *[1] * (old.ndim - 1)), new, old)

        return jax.tree.map(choose, best, networks)

    return per_device(keep, (best, improved, networks), (), mesh)


@partial(jax.jit, static_argnames="mesh", donate_argnames="stack")
def _write_slot(stack: Snapshot, is_chosen: Bool[Array, " slot"], snapshot: Snapshot, mesh: Mesh) -> Snapshot:
    def write(stack: Snapshot, is_chosen: Array, snapshot: Snapshot) -> Snapshot:
        # Past the end on the devices that do not own the slot, where the write is dropped.
        index = jnp.where(is_chosen.any(), is_chosen.argmax(), len(is_chosen))
        return jax.tree.map(lambda old, new: old.at[index].set(new, mode="drop"), stack, snapshot)

    return per_device(write, (stack, is_chosen), (snapshot,), mesh)


@partial(jax.jit, static_argnames="mesh")
def _read_row(stack: Snapshot, index: Int[Array, ""], mesh: Mesh) -> Snapshot:
    """Return each device's slot number `index`."""

    def read(stack: Snapshot, index: Array) -> Snapshot:
        return jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, index, 1), stack)

    return per_device(read, (stack,), (index,), mesh)


@partial(jax.jit, static_argnames="mesh")
def _share_row(rows: Snapshot, is_chosen: Bool[Array, " device"], mesh: Mesh) -> Snapshot:
    """Give every device the chosen device's row. A sum sends only one row, however many devices there are."""

    def share(rows: Snapshot, is_chosen: Array) -> Snapshot:
        return lax.psum(jax.tree.map(lambda row: jnp.where(is_chosen[0], row[0], 0), rows), "seed")

    return jax.shard_map(share, mesh=mesh, in_specs=BY_SEED, out_specs=PartitionSpec())(rows, is_chosen)


def _empty_stack(template: Snapshot, slots: int, mesh: Mesh) -> Snapshot:
    def zeros() -> Snapshot:
        return jax.tree.map(lambda leaf: jnp.zeros((slots, *leaf.shape), leaf.dtype), template)

    return jax.jit(zeros, out_shardings=NamedSharding(mesh, BY_SEED))()
