"""`python -m experiments.benchmark.ahead_of_time`: compile the training step for a device that is not here.

It needs that device's compiler, and the environment that docs/development.md gives. Nothing is run.
"""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import jax
import numpy as np
import typer
from jax.experimental import topologies

from experiments import options
from experiments.benchmark.workload import workload
from jaxchild.commands import check_output_file, run_command
from jaxchild.config import load_config, parse_assignments
from jaxchild.errors import InputError, unknown_name
from jaxchild.files import write_text
from jaxchild.ops.lanes import place
from jaxchild.ops.mesh import seed_mesh
from jaxchild.training.hardware import bytes_per_seed
from jaxchild.training.mesh import traced_step
from jaxchild.training.mesh_plan import Tuning
from jaxchild.training.plan import epoch_order
from jaxchild.training.task import Task

_COLLECTIVES = re.compile(
    r"all[-_](?:reduce|gather|to[-_]all)|reduce[-_]scatter|collective[-_](?:permute|broadcast)"
)
_PLATFORMS = {"h100": "cuda", "v5e": "tpu"}
_TRIAL_EPOCHS = 200
# The H100 SXM, as XLA's GPU compiler wants a device described.
_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 minor: 0 }
dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 minor: 0 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84978434048  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  shared_memory_per_core: 233472  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""


def collectives(program_text: str) -> list[str]:
    return _COLLECTIVES.findall(program_text)


def _devices(target: str, topology: str) -> Sequence[jax.Device]:
    try:
        if target == "h100":
            return topologies.get_topology_desc("", "cuda", target_config=_H100, topology="1x1x1").devices
        return topologies.get_topology_desc(topology, "tpu").devices
    except RuntimeError as error:
        raise InputError(
            f"The compiler for --target {target} did not start ({str(error).strip()}). "
            "docs/development.md says how to install it."
        ) from None


def _layout(task: Task) -> str:
    if task.lanes is None:
        return "padded"
    utterances, batch = len(task.train_ids), task.settings.batch_size
    orders = np.stack([epoch_order(0, epoch, utterances, batch) for epoch in range(_TRIAL_EPOCHS)])
    misfits = 1 - place(task.row_counts[orders], task.lanes)[1].mean()
    return (
        f"{task.lanes.number} lanes of {task.lanes.length} positions. "
        f"{misfits:.3%} of batches do not fit, and take a padded step in another program"
    )


def ahead_of_time(
    config: options.ConfigName = "lstm",
    assignments: options.Assignments = None,
    target: Annotated[str, typer.Option(help=" or ".join(_PLATFORMS))] = "v5e",
    topology: Annotated[str, typer.Option(help="The TPU slice.")] = "v5e:2x2",
    seeds_per_device: Annotated[int, typer.Option(min=1)] = 8,
    hlo: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the compiled program here.")] = None,
) -> None:
    """Compile the training step for a GPU or TPU, and report its layout, collectives and memory."""
    if target not in _PLATFORMS:
        raise unknown_name("target", target, _PLATFORMS)
    check_output_file("--hlo", hlo)
    task = workload(load_config(config, parse_assignments(assignments)), None).task
    if task is None:
        raise InputError(f"{config} is counted, not trained. Choose a neural model, such as lstm.")
    devices, started = _devices(target, topology), time.perf_counter()
    tuning = Tuning.guess(task, _PLATFORMS[target], seeds_per_device)
    compiled = traced_step(task, seed_mesh(devices), tuning).lower().compile()
    text, memory = compiled.as_text(), compiled.memory_analysis()
    needed = (memory.argument_size_in_bytes + memory.temp_size_in_bytes) / tuning.group
    seconds, turns = time.perf_counter() - started, tuning.turns(task)
    print(f"Compiled for {len(devices)} x {target} in {seconds:.0f} s. Nothing was run.")
    print(f"Layout: {_layout(task)}")
    print(f"A call takes {turns} turns of the program's loop, each a step of {tuning.group} seeds.")
    print(f"Collectives: {len(collectives(text))}")
    print(f"Memory per seed: {needed / 1e6:.0f} MB, of {bytes_per_seed(task) / 1e6:.0f} MB set aside")
    if hlo:
        write_text(hlo, text)
    if collectives(text):
        raise typer.Exit(1)


if __name__ == "__main__":
    run_command(ahead_of_time)
