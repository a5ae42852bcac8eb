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
from jaxtyping import Float

from jaxchild.models.network import Network
from jaxchild.training import hosts
from jaxchild.training.mesh import MeshSeeds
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
    """The task and callbacks of one run, among several that train together."""

    task: Task
    hyperparameters: Hyperparameters
    checkpoints: Checkpoints | None = None
    record_word_losses: Callable[[int, Mapping[int, Network]], None] = lambda *_: None
    """Called with a step and some seeds' weights at that step, for word curves."""
    on_saved: Callable[[Sequence[Progress]], None] = lambda _: None
    """Called in the background, with the seeds whose checkpoints have just been written."""


class Trainer:
    def __init__(self, axis: SeedAxis, conditions: Sequence[Condition], watcher: Watcher) -> None:
        self.seconds = defaultdict[str, float](float)
        self._axis = axis
        self._conditions = conditions
        self._watcher = watcher
        self._ahead: dict[Key, Future[Batches]] = {}
        self._planner = ThreadPoolExecutor(1)
        self._writer = BackgroundWriter()
        self._last_save = (-math.inf, 0.0)  # when it began, and the seconds that saving had taken before it

    def run(self, seeds: Sequence[Progress]) -> Iterator[list[Progress]]:
        """Train until every seed has stopped and is saved. After each epoch, yield the seeds that took it."""
        self._watcher.on_start(seeds)
        waiting = [seed for seed in seeds if not seed.finished]
        live: list[Progress] = []
        with closing(self._writer), self._planner:
            while live or waiting:
                if len(live) <= _REFILL_AT * self._axis.slots:
                    room = self._axis.slots - len(live)
                    live, waiting = live + waiting[:room], waiting[room:]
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

    def snapshot(self, seed: Progress) -> Snapshot:
        """Return the arrays of a seed that `run` has just yielded."""
        return self._axis.snapshot(self._key(seed))

    def _key(self, seed: Progress) -> Key:
        return seed.seed * len(self._conditions) + seed.condition

    def _task(self, seed: Progress) -> Task:
        return self._conditions[seed.condition].task

    def _fewest_steps_left(self, seed: Progress) -> int:
        task = self._task(seed)
        to_converge = seed.fewest_epochs_to_converge(task.settings) * task.steps_per_epoch
        return int(min(max(to_converge, task.settings.min_steps - seed.step), task.most_steps - seed.step))

    def _arrange(self, live: list[Progress]) -> None:
        by_key = {self._key(seed): seed for seed in live}
        self._axis.arrange(list(by_key), lambda key: self._load(by_key[key]))

    def _load(self, seed: Progress) -> Snapshot:
        task, checkpoints = self._task(seed), self._conditions[seed.condition].checkpoints
        if not (seed.epoch and checkpoints):
            return task.initial(seed.seed)
        return hosts.arrays_from_writer(lambda: checkpoints.snapshot(seed.seed, task.template), task.template)

    def _planned(self, live: list[Progress]) -> list[Batches]:
        """Return each seed's batches for this epoch, and start to draw those of the next."""
        drawn, self._ahead, plans = self._ahead, {}, []
        for seed in live:
            key, draw = self._key(seed), partial(self._task(seed).epoch_batches, seed.seed)
            plans.append(own := drawn[key].result() if key in drawn else draw(seed.epoch, seed.step))
            self._ahead[key] = self._planner.submit(draw, seed.epoch + 1, seed.step + own.orders.shape[1])
        return plans

    def _epoch(self, live: list[Progress]) -> list[Progress]:
        with self._timed("planning"):
            plans = self._planned(live)
        with self._timed("training"):
            losses = self._train(live, plans)
        with self._timed("validation"), np.errstate(all="ignore"):
            sums = self._axis.validate({self._key(seed): self._task(seed).validation for seed in live})
            after = []
            for seed, own, means in zip(live, losses, sums[..., 0] / sums[..., 1], strict=True):
                means[1:2] *= (task := self._task(seed)).units_per_word  # perplexity is per word
                loss, validation = float(own.mean(dtype=np.float64)), Validation(*means.tolist())
                after.append(seed.after_epoch(len(own), loss, validation, task.settings))
            self._axis.keep_best([self._key(seed) for seed in after if seed.best_epoch == seed.epoch])
        return after

    def _train(self, live: list[Progress], plans: list[Batches]) -> list[Float[np.ndarray, " step"]]:
        """Take each seed's epoch, with a pause wherever its word losses or weights are to be kept."""
        settings = [self._conditions[e.condition].hyperparameters._replace(rate=e.plateau.rate) for e in live]
        # A smaller input has a shorter epoch. It is filled out by repetition, which the axis ignores.
        steps, losses = np.array([each.orders.shape[1] for each in plans]), list[Losses]()
        filled = (each.part(steps=np.arange(steps.max()) % each.orders.shape[1]) for each in plans)
        batches = jax.tree.map(lambda *by_seed: np.concatenate(by_seed), *filled)
        marked = defaultdict[int, list[Progress]](list)
        for seed, own in zip(live, steps, strict=True):
            for step in (step for step in self._task(seed).marked_steps if 0 < step - seed.step <= own):
                marked[step - seed.step].append(seed)
        for start, stop in pairwise([0, *sorted({*marked, int(steps.max())})]):
            part, counts = batches.part(steps=slice(start, stop)), steps.clip(start, stop) - start
            losses.append(self._axis.train(part, settings, self._on_steps, counts))
            for index, step in sorted({(seed.condition, seed.step) for seed in marked[stop]}):
                alike = [seed for seed in marked[stop] if (seed.condition, seed.step) == (index, step)]
                self._record(self._conditions[index], alike, step + stop)
        return [row[:own] for row, own in zip(np.concatenate(losses, axis=1), steps, strict=True)]

    def _on_steps(self, seed_steps: int, loss: float) -> None:
        self._watcher.on_steps(seed_steps, loss)
        hosts.stop_if_terminated()

    def _probe_finished(self, live: list[Progress]) -> None:
        """Record the word losses of each finished seed's last step, which is seldom a log-spaced one."""
        for seed in live:
            if (probed := self._task(seed).probe_steps) and seed.finished and seed.step not in probed:
                networks = {seed.seed: self.snapshot(seed).state.scored}
                record = self._conditions[seed.condition].record_word_losses
                hosts.from_writer(partial(record, seed.step, networks))

    def _record(self, condition: Condition, seeds: list[Progress], step: int) -> None:
        parts = math.ceil(4 * condition.task.parameters * len(seeds) / _RECORDED_BYTES)
        for part in range(min(parts, len(seeds))):
            networks = {seed.seed: self.snapshot(seed).state.scored for seed in seeds[part::parts]}
            if step in condition.task.probe_steps:
                hosts.from_writer(partial(condition.record_word_losses, step, networks))
            if condition.checkpoints and step in condition.task.weight_steps:
                for seed, network in networks.items():
                    self._in_background(condition.checkpoints.save_weights, seed, step, network)

    def _save(self, live: list[Progress]) -> None:
        is_due = hosts.from_writer(self._start_save_if_due)
        due = [seed for seed in live if is_due or seed.finished]
        with self._timed("checkpoints"):
            for index in sorted({seed.condition for seed in due}):
                if checkpoints := self._conditions[index].checkpoints:
                    for seed in (saved := [seed for seed in due if seed.condition == index]):
                        self._in_background(checkpoints.save, seed, self.snapshot(seed))
                    self._in_background(self._conditions[index].on_saved, saved)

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
