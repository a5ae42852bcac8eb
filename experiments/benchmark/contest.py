"""Time our trainer, through the seed axis and epoch loop that `run` uses, beside the baselines and the limit.

The contenders take turns, round after round, so that a change in the machine's speed affects them all alike.
"""

import math
import multiprocessing.connection
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import asdict, replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from experiments.benchmark import NO_SPELLING, Job, Worker, WorkerError
from experiments.benchmark.limit import Limit, needed_bytes, needed_flops
from jaxchild.machine import usable_cores
from jaxchild.models.contract import TEXT_ONLY, Objective
from jaxchild.models.network import Batch, Network, Total, named_arrays
from jaxchild.ops.compute import Compute
from jaxchild.runs.checkpoints import Checkpoints
from jaxchild.runs.display import TrainingDisplay, plain_console
from jaxchild.scoring.stacks import Stack
from jaxchild.training.hardware import Hardware
from jaxchild.training.loop import Condition, Trainer
from jaxchild.training.progress import Plateau, Progress
from jaxchild.training.seed_axis import try_steps
from jaxchild.training.task import Task

CONTENDERS = ("jaxchild", "pytorch_recipe", "pytorch_tuned", "limit")
_BASELINES = CONTENDERS[1:3]
# For each `model.kind`: its class in `pytorch_models`, and the settings that are fixed in that class.
_PEERS: dict[str, tuple[str, dict[str, Any]]] = {
    "lstm": ("LSTM", {"output_dropout": 0}),
    "captioning_lstm": ("CaptioningLSTM", {"output_dropout": 0}),
    "gru": ("GRU", {}),
    "transformer": ("Transformer", {}),
    "masked_transformer": ("MaskedTransformer", {"first_inner": None}),
    "cbow": ("CBOW", {}),
    "srn": ("SRN", {"cell": "tanh"}),
    "contrastive": ("Contrastive", {}),
    "encoder_decoder": ("EncoderDecoder", {}),
}
_NO_PEER_HAS = ("spelling", "masked_share")
_FEWEST_STEPS_PER_WAVE = 8
_MOST_SECONDS_OF_EPOCHS = 120


def tokens_per_step(task: Task) -> float:
    return float(task.row_counts.mean() * task.settings.batch_size)


def alone(task: Task, hardware: Hardware, seeds: int, rounds: int, seconds: float) -> dict[str, Any]:
    """Time our trainer alone."""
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
    trainers = {"jaxchild": ours}
    controls = task.model.architecture.controls(replace(task.model, frames="aligned")) if task.images else {}
    if TEXT_ONLY in controls:
        text_task = replace(task, model=controls[TEXT_ONLY], images=None)
        trainers["jaxchild_text_only"] = Ours(text_task, hardware, seeds, seconds)
    if getattr(task.model, "spelling", False):
        plain = replace(task.model, spelling=False, stem_words="", ending_words="")
        trainers[NO_SPELLING] = Ours(replace(task, model=plain), hardware, seeds, seconds)
    speeds, rates = defaultdict[str, list[float]](list), []
    with ExitStack() as held:
        baselines, missing = _start_baselines(task, hardware, seeds, held)
        for number in range(rounds):
            for name, trainer in trainers.items():
                speeds[name].append(trainer.measure(number))
            for name, baseline in baselines.items():
                speeds[name].append(baseline.measure(number, ours.steps))
            rates.append(limit.measure())
            speeds["limit"].append(rates[-1].pop("seed_steps_per_second"))
    medians = dict.fromkeys(CONTENDERS) | {name: statistics.median(own) for name, own in speeds.items()}
    tokens = tokens_per_step(task)
    return {
        "seeds": seeds,
        "seed_steps_per_second": medians,
        "tokens_per_second": {name: speed and speed * tokens for name, speed in medians.items()},
        "rounds": dict(speeds),
        "compile_seconds": ours.compile_seconds,
        "steps_per_round": ours.steps,
        "not_measured": missing,
        "baselines": {name: baseline.details for name, baseline in baselines.items()},
        "first_loss": first_loss(task),
        "limit": {name: statistics.median(rate[name] for rate in rates) for name in rates[0]}
        | {"flops_per_step": needed_flops(task), "bytes_per_step": needed_bytes(task)},
    }


def first_loss(task: Task) -> float:
    """Return seed 0's first loss without dropout, which each baseline must match from the same weights."""
    if getattr(task.model, "dropout_in_evaluation", False):
        task = replace(task, model=replace(task.model, dropout_in_evaluation=False))
    rows, network = task.pass_order(0, 0)[0], task.initial(0).state.network
    images = task.images.gather(task.images.frame_indices(0, 0)[rows]) if task.images else None
    totals = Stack.alone(network).call(_validation_totals, Batch(task.train_ids[rows], images=images))
    return float(totals[0].mean())


def _validation_totals(network: Network, batch: Batch) -> tuple[Total, ...]:
    if network.objective is Objective.MASKED:
        batch = batch._replace(masked_position=np.ones(len(batch.tokens), np.int32))
    return network.validation_totals(batch, Compute())


def peer_batches(task: Task, seed: int, round_number: int, steps: int) -> Int[np.ndarray, "step batch time"]:
    """Return a round's batches as a baseline takes them, with any frame's index after the tokens."""
    orders, frames = task.trial_batches([seed], steps, round_number)
    tokens = task.train_ids[orders[0]]
    return tokens if frames is None else np.dstack([tokens, frames[0]])


def peer_of(model: Any) -> str | None:
    """Return the name of the PyTorch class that computes the same as a model with these settings."""
    name, fixed = _PEERS.get(model.kind, (None, {}))
    if any(getattr(model, key, None) for key in _NO_PEER_HAS):
        return None
    return name if all(getattr(model, key) == value for key, value in fixed.items()) else None


def peer_job(task: Task, tuned: bool) -> Job:
    """Return what a baseline needs to train from seed 0's weights."""
    peer, model = _PEERS[task.model.kind][0], SimpleNamespace(**asdict(task.model))
    weights = jax.device_get(named_arrays(task.initial(0).state.network))
    # The mean comes last, because NO_FRAME is -1.
    features = np.vstack([task.images.table, task.images.features.mean]) if task.images else None
    return Job(peer, model, task.settings, weights, tuned, features)


class _Baseline:
    """The PyTorch processes of one baseline, which last as long as `held`. Only a tuned CPU has several."""

    def __init__(self, task: Task, tuned: bool, device: str, seeds: int, held: ExitStack) -> None:
        processes = min(seeds, usable_cores()) if tuned and device == "cpu" else 1
        job = peer_job(task, tuned)._replace(device=device, threads=usable_cores() // processes, seeds=seeds)
        work = ("experiments.benchmark.pytorch_worker:serve", job, peer_batches(task, 0, 0, 16))
        with ExitStack() as starting:
            self._task, self._workers = (
                task,
                [starting.enter_context(Worker(*work)) for _ in range(processes)],
            )
            replies = [worker.receive() for worker in self._workers]
            held.push(starting.pop_all())
        self.details = replies[0] | {"processes": processes, "threads_each": job.threads}

    def measure(self, round_number: int, steps: int) -> float:
        """Return the seed-steps per second."""
        work = [peer_batches(self._task, seed, round_number, steps) for seed in range(len(self._workers))]
        speed, started = 0.0, time.perf_counter()
        for worker, batches in zip(self._workers, work, strict=True):
            worker.connection.send(batches)
        # Each process is timed to its own end, so that waiting for the slowest is not held against PyTorch.
        waiting: dict[Any, Worker] = {worker.connection: worker for worker in self._workers}
        while waiting:
            for ready in multiprocessing.connection.wait(waiting):
                speed += waiting.pop(ready).receive() / (time.perf_counter() - started)
        return speed


def _start_baselines(
    task: Task, hardware: Hardware, seeds: int, held: ExitStack
) -> tuple[dict[str, _Baseline], dict[str, str]]:
    """Return the baselines that started, and the reason for each that did not."""
    platform, peer = hardware.local_device.platform, peer_of(task.model)
    optimizer, decay = task.settings.optimizer, task.settings.weight_decay
    has_optimizer = optimizer == "adamw" or (optimizer == "sgd" and not decay)
    has_device = platform == "cpu" or (platform == "gpu" and len(hardware.devices) == 1)
    obstacles = {
        "this model, with these settings, has no baseline": peer is None,
        "the baselines cover only AdamW, and SGD without decay": not has_optimizer,
        "the baselines do not average weights": bool(task.settings.average_steps),
        "the baselines run only on a CPU or one GPU": not has_device,
        'PyTorch is not installed: pip install ".[torch]" in the jaxchild folder': find_spec("torch") is None,
    }
    if reasons := [reason for reason, holds in obstacles.items() if holds]:
        return {}, dict.fromkeys(_BASELINES, reasons[0])
    started, missing = {}, {}
    for name, tuned in zip(_BASELINES, (False, True), strict=True):
        try:
            started[name] = _Baseline(task, tuned, "cpu" if platform == "cpu" else "cuda", seeds, held)
        except WorkerError as error:
            missing[name] = str(error)
    return started, missing


class Ours:
    """Seeds that do not fit at once train in waves. A round is `steps` steps of every seed."""

    def __init__(self, task: Task, hardware: Hardware, seeds: int, seconds_per_round: float) -> None:
        self._task, started = task, time.perf_counter()
        self._axis = hardware.seed_axis(task, hardware.slots(task))
        slots = self._axis.slots
        self._waves = [range(seeds)[first : first + slots] for first in range(0, seeds, slots)]
        self.waves = len(self._waves)
        # An accelerator is timed on whole calls, as it trains.
        on_cpu = hardware.local_device.platform == "cpu"
        unit = _FEWEST_STEPS_PER_WAVE if on_cpu else self._axis.steps_per_call
        self._seconds(self._waves[0], 0, unit)
        first, second = time.perf_counter() - started, self._seconds(self._waves[0], 0, unit)
        self.compile_seconds = max(first - second, 0.0)
        self.steps = unit * math.ceil(seconds_per_round / (second * self.waves))
        if self.steps > unit:
            # A short call mostly measures the start of the image feed, so measure again at full length.
            per_unit = self._seconds(self._waves[0], 0, self.steps) * unit / self.steps
            self.steps = unit * math.ceil(seconds_per_round / (per_unit * self.waves))

    def measure(self, round_number: int) -> float:
        """Return the seed-steps per second."""
        seconds = 0.0
        for wave in self._waves:
            if len(wave) != len(self._waves[0]):
                # A short last wave may need a program of its own.
                self._seconds(wave, round_number, 1)
            seconds += self._seconds(wave, round_number, self.steps)
        return sum(map(len, self._waves)) * self.steps / seconds

    def _seconds(self, wave: range, round_number: int, steps: int) -> float:
        self._axis.arrange(wave, self._task.initial)
        # Reading a seed back waits for the device to finish arranging.
        self._axis.snapshot(wave[-1])
        return try_steps(self._axis, self._task, self._task.trial_batches(wave, steps, round_number))[1]


def whole_epochs(task: Task, hardware: Hardware, seeds: int, epochs: int) -> dict[str, Any]:
    """Time real epochs, with planning, validation and checkpoints, after a step that compiles everything."""
    fresh = [Progress(seed, Plateau(task.settings.learning_rate)) for seed in range(seeds)]
    # One epoch more than is timed, so that the last timed one saves a full checkpoint, as mid-run ones do.
    limits = replace(task.settings, max_epochs=epochs + 1, max_steps=None, max_cuts=None, probes_per_decade=0)
    axis = hardware.seed_axis(task, seeds)
    started = time.perf_counter()
    axis.arrange(range(seeds), task.initial)
    try_steps(axis, task, task.trial_batches(range(seeds), 1))
    axis.validate({0: 0})
    axis.keep_best([0])
    axis.snapshot(0)
    axis.arrange([], task.initial)
    warm_up_seconds, done = time.perf_counter() - started, 0
    with tempfile.TemporaryDirectory() as folder:
        condition = Condition(replace(task, settings=limits), task.hyperparameters, Checkpoints(Path(folder)))
        unseen = TrainingDisplay(task, plain_console(quiet=True))
        trainer = Trainer(axis, [condition], unseen)
        started = time.perf_counter()
        for done, _ in enumerate(trainer.run(fresh), 1):
            if done == epochs or time.perf_counter() - started > _MOST_SECONDS_OF_EPOCHS:
                break
        seconds = time.perf_counter() - started
    return {
        "seeds": seeds,
        "epochs": done,
        "seconds": seconds,
        "compile_seconds": warm_up_seconds,
        "seconds_by_phase": dict(trainer.seconds),
        "share_not_training": 1 - trainer.seconds["training"] / seconds,
    }


def own_input(task: Task, hardware: Hardware, seeds: int, rounds: int, epochs: int) -> dict[str, list[float]]:
    """Time whole trainings of seeds that share 75% of the input, have their own 75%, or from half to all."""
    limits = replace(task.settings, max_epochs=epochs, max_steps=None, min_steps=2**31, probes_per_decade=0)
    task = replace(task, settings=replace(limits, schedule="constant"))
    draws = np.random.RandomState(0).random_sample((seeds, len(task.train_ids)))
    heard = {"shared": draws[[0] * seeds] < 0.75, "own": draws < 0.75}
    heard["uneven"] = draws < np.linspace(0.5, 1, seeds)[:, None]
    axis, speeds = hardware.seed_axis(task, hardware.slots(task)), defaultdict[str, list[float]](list)
    # The first round compiles.
    for _, (name, masks) in product(range(rounds + 1), heard.items()):
        conditions = [Condition(task.hearing(own), task.hyperparameters) for own in masks]
        fresh = [Progress(seed, Plateau(task.hyperparameters.rate), condition=seed) for seed in range(seeds)]
        trainer = Trainer(axis, conditions, TrainingDisplay(task, plain_console(quiet=True)))
        started = time.perf_counter()
        steps = sum(seed.step for ended in trainer.run(fresh) for seed in ended if seed.finished)
        speeds[name].append(steps / (time.perf_counter() - started))
        axis.arrange([], task.initial)
    return {name: own[1:] for name, own in speeds.items()}


def peak_host_bytes() -> int:
    if sys.platform == "win32":
        import psutil  # installed with Orbax

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def peak_device_bytes(device: Any) -> int | None:
    """Return None for a CPU."""
    return (device.memory_stats() or {}).get("peak_bytes_in_use")
