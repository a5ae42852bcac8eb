"""The epoch loop: fill the seed axis, train, validate, decide, save.

While the device trains, other threads plan the next epoch and write checkpoints.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxchild.models.network import Network
from jaxchild.training import hosts
from jaxchild.training.mesh import MeshSeeds
from jaxchild.training.plan import log_spaced_steps
from jaxchild.training.progress import Progress, Validation
from jaxchild.training.seed_axis import Key, Losses, SeedAxis
from jaxchild.training.step import Hyperparameters, Snapshot
from jaxchild.training.task import Batches, Task

# The time between checkpoints is this many times what one takes to save, so saving is 4% of a run.
_WORK_PER_SAVE = 24
# Waiting seeds join when no more than this share of the axis's slots is in use.
_REFILL_AT = 0.75
# The most bytes of weights that the host holds at once for word curves.
_RECORDED_BYTES = 2**29
_MOST_WAITING_BYTES = 2**31


class Watcher(Protocol):
    def on_notice(self, text: str) -> None:
        """Show the user a line, before training starts."""

    def on_start(self, seeds: Sequence[Progress]) -> None:
        """These seeds are about to start or resume."""

    def on_steps(self, seed_steps: int, loss: float) -> None: ...

    def on_epoch(self, seeds: Sequence[Progress]) -> None:
        """These seeds have each finished an epoch."""


class Checkpoints(Protocol):
    def save(self, progress: Progress, snapshot: Snapshot) -> None: ...

    def save_weights(self, seed: int, step: int, network: Network) -> None: ...

    def snapshot(self, seed: int, template: Snapshot) -> Snapshot: ...


class Condition(NamedTuple):
    """The settings and callbacks of one run, among several that train together."""

    checkpoints: Checkpoints
    hyperparameters: Hyperparameters
    record_word_losses: Callable[[int, Mapping[int, Network]], None] = lambda *_: None
    """Called with a step and some seeds' weights at that step, for word curves."""
    on_saved: Callable[[Sequence[Progress]], None] = lambda _: None
    """Called in the background, with the seeds whose checkpoints have just been written."""


class Trainer:
    def __init__(self, task: Task, axis: SeedAxis, conditions: Sequence[Condition], watcher: Watcher) -> None:
        self.seconds = defaultdict[str, float](float)
        self._task = task
        self._axis = axis
        self._conditions = conditions
        self._watcher = watcher
        self._planner = Planner(task)
        self._writer = BackgroundWriter()
        self._last_save = (-math.inf, 0.0)  # when it began, and the seconds that saving had taken before it
        self._weight_steps = log_spaced_steps(task.most_steps, task.settings.weights_per_decade)

    def run(self, seeds: Sequence[Progress]) -> Iterator[list[Progress]]:
        """Train until every seed has stopped and is saved. After each epoch, yield the seeds that took it."""
        self._watcher.on_start(seeds)
        waiting = [seed for seed in seeds if not seed.finished]
        live: list[Progress] = []
        with closing(self._writer), closing(self._planner):
            while live or waiting:
                if len(live) <= _REFILL_AT * self._axis.slots:
                    live, waiting = self._refilled(live, waiting)
                self._arrange(live)
                if isinstance(self._axis, MeshSeeds) and not waiting:
                    self._axis.shrink(max(map(self._fewest_steps_left, live)))
                live = self._epoch(live)
                self._probe_finished(live)
                self._watcher.on_epoch(live)
                self._save(live)
                yield live
                live = [seed for seed in live if not seed.finished]
            with self._timed("checkpoints"):
                hosts.from_writer(self._writer.wait)

    def _refilled(
        self, live: list[Progress], waiting: list[Progress]
    ) -> tuple[list[Progress], list[Progress]]:
        # Seeds take their steps together, so one that `max_steps` will cut short cannot join the others.
        step = (live or waiting)[0].step
        able = [seed for seed in waiting if self._task.settings.max_steps is None or seed.step == step]
        joining = able[: self._axis.slots - len(live)]
        return live + joining, [seed for seed in waiting if seed not in joining]

    def _key(self, seed: Progress) -> Key:
        return seed.seed * len(self._conditions) + seed.condition

    def _snapshot(self, seed: Progress) -> Snapshot:
        return self._axis.snapshot(self._key(seed))

    def _arrange(self, live: list[Progress]) -> None:
        by_key = {self._key(seed): seed for seed in live}
        self._axis.arrange(list(by_key), lambda key: self._load(by_key[key]))

    def _fewest_steps_left(self, seed: Progress) -> int:
        to_converge = seed.fewest_epochs_to_converge(self._task.settings) * self._task.steps_per_epoch
        to_stop = max(to_converge, self._task.settings.min_steps - seed.step)
        return int(min(to_stop, self._task.most_steps - seed.step))

    def _load(self, seed: Progress) -> Snapshot:
        if not seed.epoch:
            return self._task.initial(seed.seed)
        template, checkpoints = self._task.template, self._conditions[seed.condition].checkpoints
        return hosts.arrays_from_writer(lambda: checkpoints.snapshot(seed.seed, template), template)

    def _epoch(self, live: list[Progress]) -> list[Progress]:
        with self._timed("planning"):
            batches = self._planner.next_epoch(live)
        with self._timed("training"):
            losses = self._train(live, batches)
        with self._timed("validation"), np.errstate(all="ignore"):
            sums = self._axis.validate().sum(axis=1, dtype=np.float64)
            means = np.column_stack([losses.mean(axis=1, dtype=np.float64), sums[..., 0] / sums[..., 1]])
            means[:, 2:3] *= self._task.units_per_word  # perplexity is per word
            live = [
                seed.after_epoch(losses.shape[1], train, Validation(*validation), self._task.settings)
                for seed, (train, *validation) in zip(live, means.tolist(), strict=True)
            ]
            self._axis.keep_best([self._key(seed) for seed in live if seed.best_epoch == seed.epoch])
        return live

    def _train(self, live: list[Progress], batches: Batches) -> Losses:
        """Take an epoch's steps, with a pause wherever a seed's word losses or weights are to be kept."""
        hyperparameters = [
            self._conditions[seed.condition].hyperparameters._replace(rate=seed.plateau.rate) for seed in live
        ]
        steps, losses = batches.orders.shape[1], []
        marked = self._task.probe_steps | self._weight_steps
        pauses = {step - seed.step for seed in live for step in marked}
        for start, stop in pairwise([0, *sorted(pause for pause in pauses if 0 < pause < steps), steps]):
            part = batches.part(steps=slice(start, stop))
            losses.append(self._axis.train(part, hyperparameters, self._on_steps))
            for index, step in sorted({(seed.condition, seed.step) for seed in live}):
                if step + stop in marked:
                    alike = [seed for seed in live if (seed.condition, seed.step) == (index, step)]
                    self._record(self._conditions[index], alike, step + stop)
        return np.concatenate(losses, axis=1)

    def _on_steps(self, seed_steps: int, loss: float) -> None:
        self._watcher.on_steps(seed_steps, loss)
        hosts.stop_if_terminated()

    def _probe_finished(self, live: list[Progress]) -> None:
        """Record the word losses of each finished seed's last step, which is seldom a log-spaced one."""
        probed = self._task.probe_steps
        for seed in live:
            if probed and seed.finished and seed.step not in probed:
                networks = {seed.seed: self._snapshot(seed).state.scored}
                record = self._conditions[seed.condition].record_word_losses
                hosts.from_writer(partial(record, seed.step, networks))

    def _record(self, condition: Condition, seeds: list[Progress], step: int) -> None:
        parts = math.ceil(4 * self._task.parameters * len(seeds) / _RECORDED_BYTES)
        for part in range(min(parts, len(seeds))):
            networks = {seed.seed: self._snapshot(seed).state.scored for seed in seeds[part::parts]}
            if step in self._task.probe_steps:
                hosts.from_writer(partial(condition.record_word_losses, step, networks))
            if step in self._weight_steps:
                for seed, network in networks.items():
                    self._in_background(condition.checkpoints.save_weights, seed, step, network)

    def _save(self, live: list[Progress]) -> None:
        is_due = hosts.from_writer(self._start_save_if_due)
        with self._timed("checkpoints"):
            for index, condition in enumerate(self._conditions):
                saved = [seed for seed in live if seed.condition == index and (is_due or seed.finished)]
                for seed in saved:
                    self._in_background(condition.checkpoints.save, seed, self._snapshot(seed))
                if saved:
                    self._in_background(condition.on_saved, saved)

    def _start_save_if_due(self) -> bool:
        started, seconds_before = self._last_save
        is_idle, now, seconds = self._writer.is_idle(), time.monotonic(), self._writer.seconds
        has_worked_enough = now - started >= _WORK_PER_SAVE * (seconds - seconds_before)
        is_due = (is_idle or started == -math.inf) and has_worked_enough
        if is_due:
            self._last_save = (now, seconds)
        return is_due

    def _in_background(self, job: Callable[..., None], *arguments: Any) -> None:
        held_bytes = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(arguments))
        hosts.from_writer(partial(self._writer.submit, partial(job, *arguments), held_bytes))

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - started


class Planner:
    """Draws each seed's batches for an epoch during the epoch before."""

    def __init__(self, task: Task) -> None:
        self._draw = task.epoch_batches
        self._thread = ThreadPoolExecutor(1)
        self._ahead: dict[tuple[int, int, int], Future[Batches]] = {}

    def next_epoch(self, live: Sequence[Progress]) -> Batches:
        due = [(seed.seed, seed.epoch, seed.step) for seed in live]
        plans = [self._ahead[when].result() if when in self._ahead else self._draw(*when) for when in due]
        batches = jax.tree.map(lambda *by_seed: np.concatenate(by_seed), *plans)
        following = {(seed, epoch + 1, step + batches.orders.shape[1]) for seed, epoch, step in due}
        self._ahead = {when: self._thread.submit(self._draw, *when) for when in following}
        return batches

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


class BackgroundWriter:
    """Runs jobs in the order given. After one fails, none runs, and the next call raises its error."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._thread = ThreadPoolExecutor(1)
        self._waiting: deque[tuple[Future[None], int]] = deque()

    def submit(self, job: Callable[[], None], held_bytes: int = 0) -> None:
        """Queue a job that keeps `held_bytes` in memory, waiting first if too much is queued."""
        while not self.is_idle() and sum(size for _, size in self._waiting) > _MOST_WAITING_BYTES:
            self._waiting.popleft()[0].result()
        previous = self._waiting[-1][0] if self._waiting else None
        self._waiting.append((self._thread.submit(self._run, job, previous), held_bytes))

    def is_idle(self) -> bool:
        while self._waiting and self._waiting[0][0].done():
            self._waiting.popleft()[0].result()
        return not self._waiting

    def wait(self) -> None:
        while self._waiting:
            self._waiting.popleft()[0].result()

    def close(self) -> None:
        """Finish what is queued, without raising."""
        self._thread.shutdown()

    def _run(self, job: Callable[[], None], previous: Future[None] | None) -> None:
        if previous:
            previous.result()  # Raises its error, if it failed.
        started = time.monotonic()
        job()
        self.seconds += time.monotonic() - started
