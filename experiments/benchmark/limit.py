"""The fastest that a step could be: its needed FLOPs and bytes over this device's measured rates."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxchild.machine import usable_cores
from jaxchild.models.network import named_arrays
from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import contract, rounded
from jaxchild.training.hardware import Hardware
from jaxchild.training.task import Task

# AdamW reads a weight, its gradient and two moments, and writes the weight and the moments.
_BYTES_PER_PARAMETER = 7 * 4
_PLAIN_SGD_BYTES = 3 * 4
# The sizes to measure with: the side of a square matrix, and the floats of an array too large for any cache.
_CPU_PROBES = (1024, 2**25)
_ACCELERATOR_PROBES = (8192, 2**28)
_REPEATS, _KERNEL_READS = 16, 256
Square = Float[Array, "side side"]


def needed_flops(task: Task) -> float:
    """Count an average step's products with weights, forwards and twice backwards, on real tokens only."""
    sizes = {name: array.size for name, array in named_arrays(task.template.best).items()}
    batch = task.settings.batch_size
    rows = task.row_counts.mean() * batch
    per_row = sum(size for name, size in sizes.items() if "kernel" in name) * task.template.best.kernel_share
    if hasattr(task.template.best, "output_layer"):
        output = jax.eval_shape(lambda network: network.output_layer().weight, task.template.best)
        per_row += output.size * getattr(task.model, "mask_rate", 1.0)
    if task.images:
        # The features themselves need no gradient.
        per_utterance = 6 * sizes.get("state_weight", 0) + 4 * sizes["project_weight"]
        return float(6 * rows * per_row + batch * per_utterance)
    # A first step that follows a zero state needs no recurrent product.
    return float(6 * (rows * per_row - batch * math.prod(_recurrent_kernel(task))))


def _recurrent_kernel(task: Task) -> tuple[int, ...]:
    """Return the shape of the recurrent weight matrix, or (0, 0) if the model has none."""
    arrays, endings = named_arrays(task.template.best), ("kernel_hh", "dense_h-kernel")
    return next((arrays[name].shape for name in arrays if name.endswith(endings)), (0, 0))


def loop_waiting_seconds(task: Task, flops_per_second: float, kernel_bytes_per_second: float) -> float:
    """Return the time that an average step waits for its recurrent weights to be read from memory.

    They are all read at each position, forwards and backwards. Where few utterances reach a position, that
    takes longer than multiplying by them.
    """
    weights, lengths = math.prod(_recurrent_kernel(task)), task.row_counts[task.pass_order(0, 0)]
    rows = (lengths[..., None] > np.arange(0 if task.images else 1, lengths.max())).sum(axis=1)
    waiting = 4 * weights / kernel_bytes_per_second - 2 * weights * rows / flops_per_second
    return float(2 * waiting[(rows > 0) & (waiting > 0)].sum() / len(rows))


def needed_bytes(task: Task) -> int:
    is_plain = task.settings.optimizer == "sgd" and not task.settings.momentum
    return (_PLAIN_SGD_BYTES if is_plain else _BYTES_PER_PARAMETER) * task.parameters


@partial(jax.jit, static_argnames="compute", donate_argnames="matrix")
def _products(matrix: Square, factor: Square, compute: Compute) -> Square:
    factor = rounded(factor, compute)
    return lax.fori_loop(0, _REPEATS, lambda _, left: contract("ij,jk->ik", left, factor, compute), matrix)


@partial(jax.jit, donate_argnames="values")
def _stream(values: Float[Array, " floats"]) -> Array:
    return -values


@partial(jax.jit, donate_argnames="kernel")
def _reads(kernel: Float[Array, "hidden gates"]) -> Array:
    """Multiply the matrix by one vector many times. Nearly all the time goes to reading the matrix."""
    size = len(kernel)
    row = lax.fori_loop(0, _KERNEL_READS, lambda _, row: row.at[:size].set(jnp.tanh(kernel @ row)), kernel[0])
    return kernel.at[0].set(row)


class Limit:
    """Rates are measured on one device, with every core busy, and multiplied by the devices in use."""

    def __init__(self, task: Task, hardware: Hardware, seeds: int, roughly: bool = False) -> None:
        on_cpu = hardware.local_device.platform == "cpu"
        self._task = task
        # On an accelerator, a persistent kernel could keep the weights on the chip.
        self._kernel = _recurrent_kernel(task) if on_cpu else (0, 0)
        self._device = hardware.local_device
        self._workers = usable_cores() if on_cpu else 1
        self._devices = 1 if on_cpu else min(seeds, len(hardware.devices))
        self._side, self._floats = _CPU_PROBES if on_cpu else _ACCELERATOR_PROBES
        if roughly:
            self._side, self._floats = self._side // 2, self._floats // 16

    def measure(self) -> dict[str, float]:
        factor = jax.random.normal(jax.random.key(0), (self._side, self._side)) / self._side**0.5
        multiply = partial(_products, factor=factor, compute=Compute(precision=self._task.settings.precision))
        flops = 2 * self._side**3 * _REPEATS * self._calls_per_second(multiply, factor, calls=1)
        bandwidth = 2 * 4 * self._floats * self._calls_per_second(_stream, jnp.ones(self._floats), _REPEATS)
        seconds = needed_flops(self._task) / flops + needed_bytes(self._task) / bandwidth
        rates = {"flops_per_second": flops, "bytes_per_second": bandwidth, "loop_waiting_seconds": 0.0}
        if math.prod(self._kernel):
            calls = self._calls_per_second(_reads, jnp.ones(self._kernel), calls=1)
            rates["kernel_bytes_per_second"] = reading = 4 * math.prod(self._kernel) * _KERNEL_READS * calls
            rates["loop_waiting_seconds"] = loop_waiting_seconds(self._task, flops, reading)
        return rates | {
            "seed_steps_per_second": 1 / (seconds + rates["loop_waiting_seconds"]),
            "seed_steps_per_second_without_waiting": 1 / seconds,
        }

    def _calls_per_second(self, function: Callable[[Array], Array], start: Array, calls: int) -> float:
        def repeat(values: Array) -> Array:
            for _ in range(calls):
                values = function(values)
            return values.block_until_ready()

        # `jax.default_device` affects one thread only, so the array is put on the device explicitly.
        placed = jax.device_put(start, self._device)
        with ThreadPoolExecutor(self._workers) as pool:
            warm = list(pool.map(repeat, [jnp.copy(placed) for _ in range(self._workers)]))
            started = time.perf_counter()
            list(pool.map(repeat, warm))
            return self._devices * self._workers * calls / (time.perf_counter() - started)
