"""Time every contender in turn, round after round, so that a machine's drift falls on all alike."""

import statistics
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

from experiments.benchmark.baselines import Baseline
from experiments.benchmark.limit import Limit, needed_bytes, needed_flops
from experiments.benchmark.ours import Ours, batches
from experiments.benchmark.peers import Job, peer_of
from experiments.benchmark.usage import peak_device_bytes, peak_host_bytes
from jaxchild.machine import usable_cores
from jaxchild.models.contract import TEXT_ONLY
from jaxchild.models.weights import named_arrays
from jaxchild.scoring.losses import token_losses
from jaxchild.scoring.stacks import Stack
from jaxchild.training.hardware import Hardware
from jaxchild.training.task import Task

CONTENDERS = ("jaxchild", "pytorch_recipe", "pytorch_tuned", "limit")
_BASELINES = CONTENDERS[1:3]


def tokens_per_step(task: Task) -> float:
    return float(task.row_counts.mean() * task.settings.batch_size)


def alone(task: Task, hardware: Hardware, seeds: int, rounds: int, seconds: float) -> dict[str, Any]:
    ours = Ours(task, hardware, seeds, seconds)
    # Each wave is already a repeat of the measurement.
    speed = statistics.median(ours.measure(number) for number in range(1 if ours.waves > 1 else rounds))
    return {
        "seeds": seeds,
        "waves": ours.waves,
        "seed_steps_per_second": speed,
        "tokens_per_second": speed * tokens_per_step(task),
        "compile_seconds": ours.compile_seconds,
        "peak_bytes": peak_device_bytes(hardware.local_device) or peak_host_bytes(),
    }


def contest(task: Task, hardware: Hardware, seeds: int, rounds: int, seconds: float) -> dict[str, Any]:
    ours, limit = Ours(task, hardware, seeds, seconds), Limit(task, hardware, seeds)
    text = Ours(_without_images(task), hardware, seeds, seconds) if task.images else None
    speeds, rates = defaultdict[str, list[float]](list), []
    with ExitStack() as stack:
        baselines, missing = _start_baselines(task, hardware, seeds, stack)
        for number in range(rounds):
            speeds["jaxchild"].append(ours.measure(number))
            if text:
                speeds["jaxchild_text_only"].append(text.measure(number))
            for name, baseline in baselines.items():
                work = [batches(task, seed, number, ours.steps) for seed in range(baseline.processes)]
                speeds[name].append(baseline.measure([task.train_ids[order] for order in work]))
            rates.append(limit.measure())
            speeds["limit"].append(rates[-1].pop("seed_steps_per_second"))
    medians = {
        name: statistics.median(speeds[name]) if name in speeds else None for name in (*CONTENDERS, *speeds)
    }
    return {
        "seeds": seeds,
        "seed_steps_per_second": medians,
        "tokens_per_second": {
            name: speed and speed * tokens_per_step(task) for name, speed in medians.items()
        },
        "rounds": dict(speeds),
        "compile_seconds": ours.compile_seconds,
        "steps_per_round": ours.steps,
        "not_measured": missing,
        "baselines": {name: baseline.details for name, baseline in baselines.items()},
        "first_loss": _first_loss(task, hardware),
        "limit": {name: statistics.median(rate[name] for rate in rates) for name in rates[0]}
        | {"flops_per_step": needed_flops(task), "bytes_per_step": needed_bytes(task)},
    }


def _without_images(task: Task) -> Task:
    controls = task.model.architecture.controls(replace(task.model, frames="aligned"))
    return replace(task, model=controls[TEXT_ONLY], images=None)


def _first_loss(task: Task, hardware: Hardware) -> float:
    """Return seed 0's first loss without dropout, which each baseline must match from the same weights."""
    rows = batches(task, 0, 0, 1)[0]
    images = task.images.gather(task.images.frame_indices(0, 0)[rows]) if task.images else None
    losses = token_losses(
        [Stack(task.initial(0).state.network, hardware.packed)], task.train_ids[rows], images
    )
    return float(losses.sum() / np.count_nonzero(losses))


def _start_baselines(
    task: Task, hardware: Hardware, seeds: int, stack: ExitStack
) -> tuple[dict[str, Baseline], dict[str, str]]:
    platform, peer = hardware.local_device.platform, peer_of(task.model)
    obstacles = {
        "the baselines cover only the paper's LSTM and CBOW, and the tanh SRN": peer is None,
        "the baselines cover only AdamW": task.settings.optimizer != "adamw",
        "the baselines run only on a CPU or one GPU": platform != "cpu"
        and (platform != "gpu" or len(hardware.devices) > 1),
        'PyTorch is not installed: pip install ".[torch]" in the jaxchild folder': find_spec("torch") is None,
    }
    if reasons := [reason for reason, holds in obstacles.items() if holds]:
        return {}, dict.fromkeys(_BASELINES, reasons[0])
    assert peer is not None
    weights = jax.device_get(named_arrays(task.initial(0).state.network))
    example, device = task.train_ids[batches(task, 0, 0, 16)], "cpu" if platform == "cpu" else "cuda"
    started, missing = {}, {}
    for name, tuned in zip(_BASELINES, (False, True), strict=True):
        processes = min(seeds, usable_cores()) if tuned and device == "cpu" else 1
        threads = usable_cores() // processes
        job = Job(peer, task.hyperparameters.dropout, task.settings, weights, tuned, device, threads, seeds)
        try:
            started[name] = stack.enter_context(closing(Baseline(job, processes, example)))
        except RuntimeError as error:
            missing[name] = str(error)
    return started, missing
