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
from jaxchild.ops.mesh import BY_SEED, seed_mesh
from jaxchild.training import mesh_programs as programs
from jaxchild.training.feed import Feed, Stream
from jaxchild.training.plan import chunks, even_chunk
from jaxchild.training.seed_axis import Key, OnSteps, Orders
from jaxchild.training.step import Hyperparameters, Snapshot
from jaxchild.training.task import Task

_STEPS_PER_CALL = 256
# Fewer slots mean another compilation, so wait until it saves a quarter of the work.
_SHRINK_AT = 0.75


def steps_per_call(task: Task) -> int:
    return even_chunk(task.steps_per_epoch, _STEPS_PER_CALL)


def padded_compute(task: Task, platform: str) -> Compute:
    # Only a GPU pays for each turn of a loop. Elsewhere, unrolling just takes much longer to compile.
    return Compute((), task.settings.precision, unroll=platform not in ("cpu", "tpu"))


class MeshSeeds:
    def __init__(
        self, task: Task, devices: Sequence[jax.Device], packed: bool, width: int, stream: Stream | None
    ) -> None:
        self.width = width
        self._task = task
        self._packed = packed
        self._mesh = seed_mesh(devices)
        self._padded_compute = padded_compute(task, devices[0].platform)
        self._tokens = self._to_devices(task.train_ids, PartitionSpec())
        self._feed = task.images and Feed(
            task.images, stream, partial(self._to_devices, spec=PartitionSpec())
        )
        plan = task.validation_plan(packed)
        self._validation = (self._to_devices(plan.batches, PartitionSpec()), plan.compute)
        self.steps_per_call = steps_per_call(task)
        self._slots: dict[Key, int] = {}
        self._size = 0
        self._stack: Any = None

    def arrange(self, seeds: Sequence[Key], load: Callable[[Key], Snapshot]) -> None:
        size = math.ceil(len(seeds) / self._mesh.size) * self._mesh.size
        old_stack, old_slots = self._stack, self._slots
        kept = {seed: slot for seed, slot in old_slots.items() if seed in seeds}
        if size > self._size or size <= _SHRINK_AT * self._size:
            self._size, kept = size, {}
            self._stack = programs.empty_stack(self._task.template, size, self._mesh)
        free = iter(sorted(set(range(self._size)) - set(kept.values())))
        self._slots = {seed: kept[seed] if seed in kept else next(free) for seed in seeds}
        for seed, slot in self._slots.items():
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
        slots = list(self._slots.values())
        by_slot_values = Hyperparameters(
            *(self._by_slot(values, slots) for values in np.array(hyperparameters, np.float32).T)
        )
        images: Iterator[Any] = repeat(None)
        if self._feed and frame_indices is not None:
            by_slot = chunks(self._spread(frame_indices, slots), self.steps_per_call)[0]
            images = self._feed.chunks(by_slot, partial(self._to_devices, spec=BY_SEED))
        losses: list[np.ndarray] = []

        def collect(chunk_losses: jax.Array, steps: np.int32) -> None:
            losses.append(_to_host(chunk_losses)[slots, :steps])
            on_steps(losses[-1].size, float(losses[-1].mean()))

        # One call is always queued behind the running one, so the device never waits for the host.
        in_flight = None
        for order, steps in zip(*chunks(orders, self.steps_per_call), strict=True):
            compute = self._task.packed_compute(order) if self._packed else self._padded_compute
            by_seed = (self._stack.state, self._by_slot(order, slots), next(images), by_slot_values)
            shared = (self._tokens, steps, self._task.settings, compute, self._mesh)
            state, chunk_losses = programs.train(*by_seed, *shared)
            self._stack = self._stack._replace(state=state)
            if in_flight:
                collect(*in_flight)
            in_flight = (chunk_losses, steps)
        if in_flight:
            collect(*in_flight)
        return np.concatenate(losses, axis=1)

    def validate(self) -> Float[np.ndarray, "seed batches 2 2"]:
        sums = programs.validate(self._stack.state.network, *self._validation, self._mesh)
        return _to_host(sums)[list(self._slots.values())]

    def keep_best(self, seeds: Sequence[Key]) -> None:
        improved = self._by_slot(np.ones(len(seeds), bool), [self._slots[seed] for seed in seeds])
        best = programs.keep_best(self._stack.best, self._stack.state.network, improved, self._mesh)
        self._stack = self._stack._replace(best=best)

    def snapshot(self, seed: Key) -> Snapshot:
        return self._read(self._stack, self._slots[seed])

    def _read(self, stack: Snapshot, slot: int) -> Snapshot:
        device, index = divmod(slot, len(stack.state.dropout_key) // self._mesh.size)
        return jax.tree.map(
            lambda row: _row_to_host(row, device), programs.read_row(stack, index, self._mesh)
        )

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


def _row_to_host(array: jax.Array, row: int) -> np.ndarray:
    """One row of an array that has one per device."""
    if array.is_fully_addressable:
        return next(
            np.array(shard.data)[0, ...]
            for shard in array.addressable_shards
            if (shard.index[0].start or 0) == row
        )
    return _to_host(array)[row, ...]
