"""The seed axis on accelerators, or on several devices: stacked arrays, sharded by seed.

Each device holds an equal number of slots. A slot with no seed computes on stale values and is ignored.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Float

from jaxchild.ops.compute import Compute
from jaxchild.ops.lanes import place
from jaxchild.ops.mesh import BY_SEED, seed_mesh
from jaxchild.training import mesh_programs as programs
from jaxchild.training.feed import Feed, Stream
from jaxchild.training.mesh_plan import calls, grouping, static_compute, steps_per_call
from jaxchild.training.plan import chunks
from jaxchild.training.seed_axis import Key, OnSteps, Orders
from jaxchild.training.step import Chunk, Hyperparameters, Snapshot
from jaxchild.training.task import Task

# Fewer slots mean another compilation, so wait until it saves a quarter of the work.
_SHRINK_AT = 0.75


class MeshSeeds:
    def __init__(
        self, task: Task, devices: Sequence[jax.Device], packed: bool, slots: int, stream: Stream | None
    ) -> None:
        self.slots = slots
        self._task = task
        self._packed = packed
        self._mesh = seed_mesh(devices)
        self._platform = devices[0].platform
        self._tokens = self._to_devices(task.train_ids, PartitionSpec())
        self._feed = task.images and Feed(
            task.images, stream, partial(self._to_devices, spec=PartitionSpec())
        )
        plan = task.validation_plan(packed)
        self._validation = (self._to_devices(plan.batches, PartitionSpec()), plan.compute)
        self.steps_per_call = steps_per_call(task)
        self._slot_of: dict[Key, int] = {}
        self._size = self._group = 0
        self._stack: Any = None

    def arrange(self, seeds: Sequence[Key], load: Callable[[Key], Snapshot]) -> None:
        groups, group = grouping(self._task, self._platform, math.ceil(len(seeds) / self._mesh.size))
        size = groups * group * self._mesh.size
        old_stack, old_slots = self._stack, self._slot_of
        kept = {seed: slot for seed, slot in old_slots.items() if seed in seeds}
        if size > self._size or size <= _SHRINK_AT * self._size:
            self._size, self._group, kept = size, group, {}
            self._stack = programs.empty_stack(self._task.template, size, self._mesh)
        free = iter(sorted(set(range(self._size)) - set(kept.values())))
        self._slot_of = {seed: kept[seed] if seed in kept else next(free) for seed in seeds}
        for seed, slot in self._slot_of.items():
            if seed not in kept:
                snapshot = self._read(old_stack, old_slots[seed]) if seed in old_slots else load(seed)
                arrays = self._to_devices(jax.device_get(snapshot), PartitionSpec())
                self._stack = programs.write_slot(
                    self._stack, self._by_slot([True], [slot]), arrays, self._mesh
                )

    def train(
        self,
        orders: Orders,
        hyperparameters: Sequence[Hyperparameters],
        on_steps: OnSteps,
        frame_indices: Orders | None = None,
    ) -> Float[np.ndarray, "seed step"]:
        slots = list(self._slot_of.values())
        by_slot_values = Hyperparameters(
            *(self._by_slot(values, slots) for values in np.array(hyperparameters, np.float32).T)
        )
        losses: list[np.ndarray] = []

        def collect(chunk_losses: jax.Array, steps: int) -> None:
            losses.append(_to_host(chunk_losses)[slots, :steps])
            on_steps(losses[-1].size, float(losses[-1].mean()))

        # One chunk is always queued behind the running one, so the device never waits for the host.
        in_flight, images = None, self._images(frame_indices)
        for order, steps in zip(*chunks(orders, self.steps_per_call), strict=True):
            chunk_losses = self._train_chunk(order, int(steps), next(images), by_slot_values)
            if in_flight:
                collect(*in_flight)
            in_flight = (chunk_losses, int(steps))
        if in_flight:
            collect(*in_flight)
        return np.concatenate(losses, axis=1)

    def _train_chunk(
        self, order: Orders, steps: int, images: jax.Array | None, hyperparameters: Hyperparameters
    ) -> jax.Array:
        task, slots = self._task, list(self._slot_of.values())
        compute = task.packed_compute(order) if self._packed else static_compute(task, self._platform)
        chunk, fits = Chunk(self._by_slot(order, slots), images), np.ones(order.shape[:2], bool)
        padded = (chunk, 1, Compute(precision=compute.precision))
        if compute.lanes:
            first_rows, fits = place(task.row_counts[order], compute.lanes)
            chunk = chunk._replace(
                first_rows=self._by_slot(first_rows, slots), fits=self._by_slot(fits, slots)
            )
        by_device = (self._mesh.size, self._size // self._mesh.size)
        is_live = self._spread(np.ones(len(slots), bool), slots).reshape(by_device)
        misfits = self._spread(~fits[:, :steps], slots).reshape(*by_device, steps)
        losses = self._by_slot(np.zeros(order.shape[:2], np.float32), slots)
        for alone, spans in calls(is_live, misfits, self._group):
            own, group, layout = padded if alone else (chunk, self._group, compute)
            by_seed = (
                self._stack.state,
                losses,
                own,
                hyperparameters,
                self._to_devices(spans, BY_SEED),
            )
            state, losses = programs.train(*by_seed, self._tokens, group, task.settings, layout, self._mesh)
            self._stack = self._stack._replace(state=state)
        return losses

    def _images(self, frame_indices: Orders | None) -> Iterator[Any]:
        """Yield each chunk's features. A host reads only those of its own devices' slots."""
        if not self._feed or frame_indices is None:
            return repeat(None)
        is_local = [device.process_index == jax.process_index() for device in self._mesh.devices]
        by_slot = self._spread(frame_indices, list(self._slot_of.values()))
        own = by_slot[np.repeat(is_local, self._size // self._mesh.size)]
        sharding = NamedSharding(self._mesh, BY_SEED)

        def send(local: np.ndarray) -> jax.Array:
            return jax.make_array_from_process_local_data(sharding, local, (self._size, *local.shape[1:]))

        return self._feed.chunks(chunks(own, self.steps_per_call)[0], send)

    def validate(self) -> Float[np.ndarray, "seed batches measure 2"]:
        batches, compute = self._validation
        sums = programs.validate(self._stack.state.network, batches, self._group, compute, self._mesh)
        return _to_host(sums)[list(self._slot_of.values())]

    def keep_best(self, seeds: Sequence[Key]) -> None:
        improved = self._by_slot(np.ones(len(seeds), bool), [self._slot_of[seed] for seed in seeds])
        best = programs.keep_best(self._stack.best, self._stack.state.network, improved, self._mesh)
        self._stack = self._stack._replace(best=best)

    def snapshot(self, seed: Key) -> Snapshot:
        return self._read(self._stack, self._slot_of[seed])

    def _read(self, stack: Snapshot, slot: int) -> Snapshot:
        device, index = divmod(slot, len(stack.state.dropout_key) // self._mesh.size)
        rows = programs.read_row(stack, index, self._mesh)
        if not self._mesh.is_multi_process:
            return jax.tree.map(lambda row: _on_device(row, self._mesh.devices[device])[0, ...], rows)
        is_chosen = self._to_devices(np.arange(self._mesh.size) == device, BY_SEED)
        shared = programs.share_row(rows, is_chosen, self._mesh)
        return jax.tree.map(lambda array: _on_device(array, self._mesh.local_devices[0]), shared)

    def _by_slot(self, values: Any, slots: Sequence[int]) -> jax.Array:
        return self._to_devices(self._spread(np.asarray(values), slots), BY_SEED)

    def _spread(self, values: np.ndarray, slots: Sequence[int]) -> np.ndarray:
        spread = np.zeros((self._size, *values.shape[1:]), values.dtype)
        spread[list(slots)] = values
        return spread

    def _to_devices(self, tree: Any, spec: PartitionSpec) -> Any:
        """Every host has the whole of `tree`, and hands its own devices their parts."""
        sharding = NamedSharding(self._mesh, spec)
        return jax.tree.map(
            lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__), tree
        )


def _to_host(array: jax.Array) -> np.ndarray:
    if array.is_fully_addressable:
        return np.asarray(array)
    return multihost_utils.process_allgather(array, tiled=True)


def _on_device(array: jax.Array, device: jax.Device) -> np.ndarray:
    return next(np.array(shard.data) for shard in array.addressable_shards if shard.device == device)
