"""`python -m experiments.benchmark.ahead_of_time`: compile the real training step for a TPU that is not here.

It needs the libtpu package and the environment that docs/accelerators.md gives. Nothing is run.
"""

import re
import time
from collections.abc import Sequence
from typing import Annotated, Any

import jax
import numpy as np
import typer
from jax.experimental import topologies
from jax.sharding import NamedSharding, PartitionSpec

from experiments import options
from experiments.benchmark.workload import workload
from jaxchild import InputError
from jaxchild.commands import run_command
from jaxchild.config import load_config, parse_assignments
from jaxchild.ops.mesh import BY_SEED, seed_mesh
from jaxchild.training import mesh_programs
from jaxchild.training.hardware import bytes_per_seed
from jaxchild.training.mesh import padded_compute, steps_per_call
from jaxchild.training.task import Task

_COLLECTIVES = re.compile(
    r"all[-_](?:reduce|gather|to[-_]all)|reduce[-_]scatter|collective[-_](?:permute|broadcast)"
)


def traced_step(task: Task, devices: Sequence[jax.Device], seeds_per_device: int, platform: str) -> Any:
    """The program that an accelerator runs, traced on shapes alone."""
    mesh, slots = seed_mesh(devices), seeds_per_device * len(devices)

    def by_seed(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((slots, *shape), dtype, sharding=NamedSharding(mesh, BY_SEED))

    def shared(shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, np.int32, sharding=NamedSharding(mesh, PartitionSpec()))

    states = jax.tree.map(lambda leaf: by_seed(leaf.shape, leaf.dtype), task.template.state)
    orders = by_seed((steps_per_call(task), task.settings.batch_size), np.int32)
    images = task.images and by_seed((*orders.shape[1:], len(task.images.features.mean)), np.float16)
    hyperparameters = jax.tree.map(lambda _: by_seed((), np.float32), task.hyperparameters)
    arguments = (states, orders, images, hyperparameters, shared(task.train_ids.shape), shared(()))
    return mesh_programs.train.trace(*arguments, task.settings, padded_compute(task, platform), mesh)


def collectives(program_text: str) -> list[str]:
    return _COLLECTIVES.findall(program_text)


def compile_for_tpu(
    config: options.ConfigName = "lstm",
    assignments: options.Assignments = None,
    topology: Annotated[str, typer.Option(help="The TPU slice.")] = "v5e:2x2",
    seeds_per_device: Annotated[int, typer.Option(min=1)] = 8,
) -> None:
    """Compile the training step for a TPU, and report its collectives and memory."""
    task = workload(load_config(config, parse_assignments(assignments)), None).task
    if task is None:
        raise InputError(f"{config} is counted, not trained. Choose a neural model, such as lstm.")
    try:
        devices = topologies.get_topology_desc(topology, "tpu").devices
    except RuntimeError as error:
        raise InputError(f"Cannot describe the TPU '{topology}': {error} See docs/accelerators.md.") from None
    started = time.perf_counter()
    compiled = traced_step(task, devices, seeds_per_device, "tpu").lower().compile()
    found, memory = collectives(compiled.as_text()), compiled.memory_analysis()
    print(f"Compiled for {len(devices)} devices ({topology}) in {time.perf_counter() - started:.0f} s")
    print(f"Collectives: {len(found)}")
    needed = (memory.argument_size_in_bytes + memory.temp_size_in_bytes) / seeds_per_device
    print(f"Memory per seed: {needed / 1e6:.0f} MB, of {bytes_per_seed(task) / 1e6:.0f} MB set aside")
    if found:
        raise typer.Exit(1)


if __name__ == "__main__":
    run_command(compile_for_tpu)
