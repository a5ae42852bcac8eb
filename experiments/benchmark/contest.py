"""Time every contender in turn, round after round, so that a machine's drift falls on all alike."""

import statistics
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from experiments.benchmark.baselines import Baseline
from experiments.benchmark.limit import Limit, needed_bytes, needed_flops
from experiments.benchmark.ours import Ours, batches
from experiments.benchmark.peers import Job, peer_of, peer_options
from experiments.benchmark.usage import peak_device_bytes, peak_host_bytes
from jaxchild.machine import usable_cores
from jaxchild.models.contract import TEXT_ONLY, Objective
from jaxchild.models.network import Batch, Network, Total, named_arrays
from jaxchild.ops.compute import Compute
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
    text = (text_task := _without_images(task)) and Ours(text_task, hardware, seeds, seconds)
    speeds, rates = defaultdict[str, list[float]](list), []
    with ExitStack() as stack:
        baselines, missing = _start_baselines(task, hardware, seeds, stack)
        for number in range(rounds):
            speeds["jaxchild"].append(ours.measure(number))
            if text:
                speeds["jaxchild_text_only"].append(text.measure(number))
            for name, baseline in baselines.items():
                work = [peer_batches(task, seed, number, ours.steps) for seed in range(baseline.processes)]
                speeds[name].append(baseline.measure(work))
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
        "first_loss": first_loss(task),
        "limit": {name: statistics.median(rate[name] for rate in rates) for name in rates[0]}
        | {"flops_per_step": needed_flops(task), "bytes_per_step": needed_bytes(task)},
    }


def _without_images(task: Task) -> Task | None:
    controls = task.model.architecture.controls(replace(task.model, frames="aligned")) if task.images else {}
    return replace(task, model=controls[TEXT_ONLY], images=None) if TEXT_ONLY in controls else None


def first_loss(task: Task) -> float:
    """Return seed 0's first loss without dropout, which each baseline must match from the same weights."""
    rows, network = batches(task, 0, 0, 1)[0], task.initial(0).state.network
    if getattr(task.model, "dropout_in_evaluation", False):
        network = (
            replace(task, model=replace(task.model, dropout_in_evaluation=False)).initial(0).state.network
        )
    images = task.images.gather(task.images.frame_indices(0, 0)[rows]) if task.images else None
    totals = Stack.alone(network).call(_validation_totals, Batch(task.train_ids[rows], images=images))
    return float(totals[0].mean())


def _validation_totals(network: Network, batch: Batch) -> tuple[Total, ...]:
    if network.objective is Objective.MASKED:
        batch = batch._replace(masked_position=np.ones(len(batch.tokens), np.int32))
    return network.validation_totals(batch, Compute())


def peer_batches(task: Task, seed: int, round_number: int, steps: int) -> Int[np.ndarray, "step batch time"]:
    """Return a round's batches as a baseline takes them, with each frame's row after the tokens."""
    order = batches(task, seed, round_number, steps)
    frames = [task.images.frame_indices(seed, round_number)[order][..., None]] if task.images else []
    return np.concatenate([task.train_ids[order], *frames], axis=2)


def peer_job(task: Task, tuned: bool) -> Job:
    """Return what a baseline needs to train from seed 0's weights."""
    peer, dropout = peer_of(task.model), getattr(task.model, "dropout", 0.0)
    assert peer is not None
    weights = jax.device_get(named_arrays(task.initial(0).state.network))
    # The mean comes last, where the index of no frame finds it.
    features = np.vstack([task.images.table, task.images.features.mean]) if task.images else None
    return Job(
        peer, dropout, task.settings, weights, tuned, options=peer_options(task.model), features=features
    )


def _start_baselines(
    task: Task, hardware: Hardware, seeds: int, stack: ExitStack
) -> tuple[dict[str, Baseline], dict[str, str]]:
    platform, peer = hardware.local_device.platform, peer_of(task.model)
    obstacles = {
        "this model, with these settings, has no baseline": peer is None,
        "the baselines cover only AdamW, and SGD without decay": task.settings.optimizer == "muon"
        or (task.settings.optimizer == "sgd" and task.settings.weight_decay > 0),
        "the baselines run only on a CPU or one GPU": platform != "cpu"
        and (platform != "gpu" or len(hardware.devices) > 1),
        'PyTorch is not installed: pip install ".[torch]" in the jaxchild folder': find_spec("torch") is None,
    }
    if reasons := [reason for reason, holds in obstacles.items() if holds]:
        return {}, dict.fromkeys(_BASELINES, reasons[0])
    example, device = peer_batches(task, 0, 0, 16), "cpu" if platform == "cpu" else "cuda"
    started, missing = {}, {}
    for name, tuned in zip(_BASELINES, (False, True), strict=True):
        processes = min(seeds, usable_cores()) if tuned and device == "cpu" else 1
        threads = usable_cores() // processes
        job = replace(peer_job(task, tuned), device=device, threads=threads, seeds=seeds)
        try:
            started[name] = stack.enter_context(closing(Baseline(job, processes, example)))
        except RuntimeError as error:
            missing[name] = str(error)
    return started, missing
