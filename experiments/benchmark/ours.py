"""Our trainer under the stopwatch: the same seed axis and epoch loop that `run` uses."""

import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxchild.runs.checkpoints import Checkpoints
from jaxchild.training.hardware import Hardware
from jaxchild.training.loop import Condition, Trainer
from jaxchild.training.progress import Plateau, Progress
from jaxchild.training.task import Task

_FEWEST_STEPS_PER_WAVE = 8
_MOST_SECONDS_OF_EPOCHS = 120


def batches(task: Task, seed: int, round_number: int, steps: int) -> Int[np.ndarray, "step batch"]:
    """Return the batches of one timed round. Every contender gets the same ones."""
    order = task.pass_order(seed, round_number)
    return np.take(order, np.arange(steps), axis=0, mode="wrap")


class Ours:
    def __init__(self, task: Task, hardware: Hardware, seeds: int, seconds_per_round: float) -> None:
        self._task, started = task, time.perf_counter()
        self._axis = hardware.seed_axis(task, hardware.slots(task))
        self._waves = [
            range(seeds)[first : first + self._axis.slots] for first in range(0, seeds, self._axis.slots)
        ]
        self.waves = len(self._waves)
        # An accelerator is timed on whole calls, as it trains.
        on_cpu = hardware.local_device.platform == "cpu"
        unit = _FEWEST_STEPS_PER_WAVE if on_cpu else self._axis.steps_per_call
        self._seconds(self._waves[0], 0, unit)
        first, second = time.perf_counter() - started, self._seconds(self._waves[0], 0, unit)
        self.compile_seconds = max(first - second, 0.0)
        self.steps = unit * math.ceil(seconds_per_round / (second * self.waves))
        if self.steps > unit:
            # A short call is mostly the start of its feed, so a round sized by it would end early.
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
        orders = np.stack([batches(self._task, seed, round_number, steps) for seed in wave])
        frame_indices = self._task.frame_indices([(seed, round_number) for seed in wave], orders)
        started = time.perf_counter()
        self._axis.train(orders, [self._task.hyperparameters] * len(wave), lambda *_: None, frame_indices)
        return time.perf_counter() - started


class Unwatched:
    def on_start(self, seeds: Sequence[Progress]) -> None: ...

    def on_steps(self, seed_steps: int, loss: float) -> None: ...

    def on_epoch(self, seeds: Sequence[Progress]) -> None: ...

    def on_notice(self, text: str) -> None: ...


def whole_epochs(task: Task, hardware: Hardware, seeds: int, epochs: int) -> dict[str, Any]:
    """Time real epochs, with planning, validation and checkpoints, after a step that compiles everything."""
    fresh = [Progress(seed, Plateau(task.settings.learning_rate)) for seed in range(seeds)]
    # One epoch more than is timed, so that the last timed one saves a full checkpoint, as mid-run ones do.
    limits = replace(task.settings, max_epochs=epochs + 1, max_steps=None, max_cuts=None, probes_per_decade=0)
    endless = replace(task, settings=limits)
    axis = hardware.seed_axis(task, seeds)
    started = time.perf_counter()
    axis.arrange(range(seeds), task.initial)
    orders = np.stack([batches(task, seed, 0, 1) for seed in range(seeds)])
    axis.train(
        orders, [task.hyperparameters] * seeds, lambda *_: None, task.frame_indices([(0, 0)] * seeds, orders)
    )
    axis.validate()
    axis.keep_best([0])
    axis.snapshot(0)
    axis.arrange([], task.initial)
    warm_up_seconds, done = time.perf_counter() - started, 0
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            endless, axis, [Condition(Checkpoints(Path(folder)), task.hyperparameters)], Unwatched()
        )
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
