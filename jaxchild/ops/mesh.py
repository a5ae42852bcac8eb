"""Seeds stacked on a leading axis and shared out among devices. No data passes between the devices."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

BY_SEED = PartitionSpec("seed")
# XLA would choose a GPU's kernels by timing them, and so could round differently next time. Untimed, its own
# products get tiny tiles, so they are left to cuBLAS, which chooses by fixed rules. Only a GPU reads these.
FIXED_KERNELS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def seed_mesh(devices: Sequence[jax.Device]) -> Mesh:
    return Mesh(np.array(devices), ("seed",))


def per_device(
    function: Callable[..., Any], by_seed: tuple[Any, ...], shared: tuple[Any, ...], mesh: Mesh
) -> Any:
    """Call `function` on each device's slots of `by_seed`, and on the whole of `shared`."""
    # Nothing is summed across devices, so there is nothing for the check of varying values to catch.
    specs = (BY_SEED,) * len(by_seed) + (PartitionSpec(),) * len(shared)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=BY_SEED, check_vma=False)(
        *by_seed, *shared
    )
