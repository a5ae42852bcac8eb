"""The networks of several seeds on their devices, and how work is shared out among them.

In the padded layout one stack holds all the seeds, sharded and mapped as in training. In the packed layout
each seed is a stack of its own, and each core takes whichever piece of work is next.
"""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from jaxchild.machine import host_bytes, usable_cores
from jaxchild.models.network import Network
from jaxchild.ops.compiler import compiler_options
from jaxchild.ops.mesh import BY_SEED, per_device, seed_mesh

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")
Load = Callable[[], Network]
# A function whose first argument is a network, or the name of a network's method.
Function = Callable[..., Any] | str

# More threads would only wait for Python's global lock.
_MOST_THREADS = 8
# The memory allowed for one seed's batches and stored states, besides its weights.
WORKING_BYTES = 2**30


class Stack:
    """Networks that one program computes together. With no mesh it is one network, with no seed axis.

    Attributes:
        network: the weights, which also say what the model is and offers.
        seeds: how many of the slots hold a seed. The others repeat one, so that all groups have one shape.
        spares: idle workspaces' arrays. Stacks of one shape on the same devices may share the list.
    """

    def __init__(self, network: Network, packed: bool, seeds: int = 1, mesh: Mesh | None = None) -> None:
        self.network: Any = network
        self.packed, self.seeds, self.mesh = packed, seeds, mesh
        self.spares: list[Any] = []
        self._kept: dict[Hashable, Any] = {}
        # Flax takes longer to flatten a module than a small batch takes to compute.
        self._weights, self._structure = jax.tree.flatten(network)
        self._slots = 1 if mesh is None else len(self._weights[0])
        self.parameters = sum(leaf.size for leaf in self._weights) // self._slots
        self._run = _compiled_for(next(iter(self._weights[0].devices())).platform)

    @classmethod
    def alone(cls, network: Network) -> "Stack":
        """One network, on the device that holds it."""
        network = jax.device_put(network)
        (device,) = jax.tree.leaves(network)[0].devices()
        # The device is named, since other threads do not inherit `jax.default_device`.
        return cls(jax.device_put(network, device), packed=device.platform == "cpu")

    @classmethod
    def sharded(cls, loads: Sequence[Load], devices: Sequence[jax.Device], width: int) -> "Stack":
        """Stack the networks, padded to `width`. The host holds one device's share at a time."""
        slots = math.ceil(width / len(devices))
        devices, shares = devices[: math.ceil(width / slots)], []
        for index, device in enumerate(devices):
            own = [jax.device_get(load()) for load in loads[index * slots : (index + 1) * slots] or loads[:1]]
            own += own[:1] * (slots - len(own))
            shares.append(jax.device_put(jax.tree.map(lambda *rows: np.stack(rows), *own), device))
        mesh = seed_mesh(devices)

        def joined(*parts: jax.Array) -> jax.Array:
            shape = (slots * len(devices), *parts[0].shape[1:])
            return jax.make_array_from_single_device_arrays(shape, NamedSharding(mesh, BY_SEED), list(parts))

        return cls(jax.tree.map(joined, *shares), False, len(loads), mesh)

    def call(
        self, function: Function, *shared: Any, own: Any = (), spent: Any = (), **static: Hashable
    ) -> Any:
        """Start `function(network, *spent, *own, *shared, **static)` for each seed, and do not wait.

        `own` and `spent` are earlier results, and the function may overwrite `spent`.
        """
        return self._run(self._program(function, static), self._weights, spent, own, shared)

    def get(self, function: Function, *shared: Any, **static: Hashable) -> np.ndarray:
        """As `call`, but wait for the result."""
        return self.fetch([self.call(function, *shared, **static)])[0]

    def fetch(self, results: Sequence[jax.Array]) -> list[np.ndarray]:
        """Wait for some results, and return each with one row for each seed."""
        return [each[None] if self.mesh is None else each[: self.seeds] for each in jax.device_get(results)]

    def once(self, method: str, **static: Hashable) -> Any:
        """As `call`, but the result is computed once and kept."""
        if (key := (method, *static.items())) not in self._kept:
            self._kept[key] = self.call(method, **static)
        return self._kept[key]

    def bytes_per_seed(self, function: Function, **static: Hashable) -> int:
        """Return the size of one seed's result, without computing it."""
        if (key := (function, *static.items())) not in self._kept:
            shapes = self._run.eval_shape(self._program(function, static), self._weights, (), (), ())
            self._kept[key] = sum(4 * leaf.size for leaf in jax.tree.leaves(shapes)) // self._slots
        return self._kept[key]

    def network_at(self, place: int) -> Network:
        """Return the network of the seed at this place, on the first device."""
        if self.mesh is None:
            return self.network
        device, slot = divmod(place, self._slots // self.mesh.size)
        weights = [leaf.addressable_shards[device].data[slot] for leaf in self._weights]
        return jax.device_put(jax.tree.unflatten(self._structure, weights), self.mesh.devices[0])

    def _program(self, function: Function, static: dict[str, Hashable]) -> Hashable:
        return function, tuple(static.items()), self._structure, self.mesh


def _for_each_seed(program: tuple[Any, ...], weights: Any, spent: Any, own: Any, shared: Any) -> Any:
    function, static, structure, mesh = program

    def one_seed(weights: Any, spent: Any, own: Any, shared: Any) -> Any:
        network = jax.tree.unflatten(structure, weights)
        bound = getattr(network, function) if isinstance(function, str) else partial(function, network)
        # Stock layers would otherwise round their float32 operands on a GPU or TPU.
        with jax.default_matmul_precision("highest"):
            return bound(*spent, *own, *shared, **dict(static))

    if mesh is None:
        return one_seed(weights, spent, own, shared)
    return per_device(jax.vmap(one_seed, (0, 0, 0, None)), (weights, spent, own), (shared,), mesh)


@cache
def _compiled_for(platform: str) -> Any:
    options: Any = {"keep_unused": True, "compiler_options": compiler_options(platform)}
    return jax.jit(_for_each_seed, static_argnames="program", donate_argnames="spent", **options)


def seeds_that_fit(network: Network, devices: Sequence[jax.Device], packed: bool) -> int:
    """Return the most seeds to load at once. `network` may be only shapes."""
    memory = devices[0].memory_stats() or {}
    free = memory.get("bytes_limit", host_bytes() // (2 * len(devices))) - memory.get("bytes_in_use", 0)
    # The weights and the tables made from them, for this group and for the one that it replaces.
    weights = 6 * sum(4 * leaf.size for leaf in jax.tree.leaves(network))
    each = max(1, int(0.8 * free) // (weights + WORKING_BYTES))
    # More seeds than cores would not be faster, and would put off the first finished seed.
    return min(each * len(devices), _threads()) if packed else each * len(devices)


def on_stacks(
    work: Callable[[Stack, _Part], _Result], stacks: Sequence[Stack], parts: Iterable[_Part]
) -> Iterator[tuple[_Part, list[_Result]]]:
    """Yield each part with every stack's result for it. Only a few parts are drawn ahead of their use."""
    # On an accelerator, one thread plans or reads its part while the device computes the other's.
    threads = _threads() if stacks[0].packed else 2
    pool = ThreadPoolExecutor(threads)
    started = deque[tuple[_Part, list[Future[_Result]]]]()

    def oldest() -> tuple[_Part, list[_Result]]:
        part, futures = started.popleft()
        return part, [future.result() for future in futures]

    try:
        for part in parts:
            started.append((part, [pool.submit(work, stack, part) for stack in stacks]))
            if len(started) > 2 * threads:
                yield oldest()
        while started:
            yield oldest()
    finally:
        # Otherwise Ctrl-C would wait for every part.
        pool.shutdown(cancel_futures=True)


def _threads() -> int:
    return min(usable_cores(), _MOST_THREADS)
