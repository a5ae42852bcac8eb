"""The epoch loop: fill the seed axis, train, validate, decide, save."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from jaxchild.training import hosts
from jaxchild.training.checkpoints import Checkpoints
from jaxchild.training.progress import Progress
from jaxchild.training.seed_axis import SeedAxis
from jaxchild.training.step import Snapshot
from jaxchild.training.task import Task

# Saving waits until this many times its own duration has passed, which holds it to 4% of a run.
_WORK_PER_SAVE = 24
_REFILL_AT = 0.75


class Watcher(Protocol):
    def on_start(self, seeds: Sequence[Progress]) -> None:
        """The seeds to be trained, as they stand."""

    def on_steps(self, seed_steps: int, loss: float) -> None: ...

    def on_epoch(self, seeds: Sequence[Progress]) -> None:
        """These seeds have each finished an epoch."""


class Trainer:
    def __init__(self, task: Task, axis: SeedAxis, checkpoints: Checkpoints, watcher: Watcher) -> None:
        self.seconds = defaultdict[str, float](float)
        self._task = task
        self._axis = axis
        self._checkpoints = checkpoints
        self._watcher = watcher
        self._save_due = 0.0

    def run(self, seeds: Sequence[Progress]) -> Iterator[list[Progress]]:
        """Train until every seed has stopped. After each epoch, yield the seeds that were saved."""
        self._watcher.on_start(seeds)
        waiting = [seed for seed in seeds if not seed.finished]
        live: list[Progress] = []
        while live or waiting:
            if len(live) <= _REFILL_AT * self._axis.width:
                live, waiting = self._refilled(live, waiting)
            resumable = {seed.seed for seed in live if seed.epoch}
            self._axis.arrange([seed.seed for seed in live], lambda seed: self._load(seed, seed in resumable))  # noqa: B023
            live = self._epoch(live)
            self._watcher.on_epoch(live)
            yield self._save(live)
            live = [seed for seed in live if not seed.finished]

    def _refilled(
        self, live: list[Progress], waiting: list[Progress]
    ) -> tuple[list[Progress], list[Progress]]:
        # Seeds take their steps together, so one that `max_steps` will cut short cannot join the others.
        step = (live or waiting)[0].step
        able = [seed for seed in waiting if self._task.settings.max_steps is None or seed.step == step]
        joining = able[: self._axis.width - len(live)]
        return live + joining, [seed for seed in waiting if seed not in joining]

    def _load(self, seed: int, resuming: bool) -> Snapshot:
        if not resuming:
            return self._task.initial(seed)
        template = self._task.template
        return hosts.arrays_from_writer(lambda: self._checkpoints.snapshot(seed, template), template)

    def _epoch(self, live: list[Progress]) -> list[Progress]:
        with self._timed("planning"):
            orders = np.stack([self._task.next_order(seed) for seed in live])
            rates = np.array([seed.plateau.rate for seed in live])
        with self._timed("training"):
            losses = self._axis.train(orders, rates, self._watcher.on_steps)
        with self._timed("validation"), np.errstate(all="ignore"):
            sums = self._axis.validate().sum(axis=1, dtype=np.float64)
            means = np.column_stack([losses.mean(axis=1, dtype=np.float64), sums[..., 0] / sums[..., 1]])
            live = [
                seed.after_epoch(orders.shape[1], train, val, val_words, self._task.settings)
                for seed, (train, val, val_words) in zip(live, means.tolist(), strict=True)
            ]
            self._axis.keep_best([seed.seed for seed in live if seed.best_epoch == seed.epoch])
        return live

    def _save(self, live: list[Progress]) -> list[Progress]:
        started = time.monotonic()
        is_due = hosts.from_writer(lambda: started >= self._save_due)
        saved = [seed for seed in live if is_due or seed.finished]
        with self._timed("checkpoints"):
            for seed in saved:
                snapshot = self._axis.snapshot(seed.seed)
                hosts.from_writer(lambda: self._checkpoints.save(seed, snapshot))  # noqa: B023
        if is_due:
            self._save_due = time.monotonic() + _WORK_PER_SAVE * (time.monotonic() - started)
        return saved

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - started
