"""The epoch loop: fill the seed axis, train, validate, decide, save.

While the device trains, other threads plan the next epoch and write checkpoints.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, pairwise
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxchild.models.network import Network
from jaxchild.training import hosts
from jaxchild.training.mesh import MeshSeeds
from jaxchild.training.progress import Progress, Validation
from jaxchild.training.seed_axis import Key, SeedAxis, Steps
from jaxchild.training.step import Hyperparameters, Snapshot
from jaxchild.training.task import Batches, Task

# The time between checkpoints is this many times what one takes to save, so saving is 4% of a run.
_WORK_PER_SAVE = 24
# Waiting seeds join when no more than this share of the axis's slots is in use.
_REFILL_AT = 0.75
# A seed waits up to this share of an epoch for others to end theirs, so that they validate together.
_MOST_IDLE = 0.1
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


@dataclass(eq=False)
class _Epoch:
    """One seed's present epoch, with the losses of the steps that it has taken. A thread draws the next."""

    batches: Batches
    following: Future[Batches]
    losses: list[float] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return self.batches.orders.shape[1]


class Trainer:
    def __init__(self, axis: SeedAxis, conditions: Sequence[Condition], watcher: Watcher) -> None:
        self.seconds = defaultdict[str, float](float)
        self._axis = axis
        self._conditions = conditions
        self._watcher = watcher
        self._epochs: dict[Key, _Epoch] = {}
        self._planner = ThreadPoolExecutor(1)
        self._writer = BackgroundWriter()
        self._last_save = (-math.inf, 0.0)  # when it began, and the seconds that saving had taken before it
        self._to_save: set[Key] = set()

    def run(self, seeds: Sequence[Progress]) -> Iterator[list[Progress]]:
        """Train until every seed has stopped and is saved. Whenever some seeds end an epoch, yield them."""
        self._watcher.on_start(seeds)
        waiting = [seed for seed in seeds if not seed.finished]
        live: dict[Key, Progress] = {}
        with closing(self._writer), self._planner:
            while live or waiting:
                if len(live) <= _REFILL_AT * self._axis.slots:
                    room = self._axis.slots - len(live)
                    live |= {self._key(seed): seed for seed in waiting[:room]}
                    del waiting[:room]
                self._axis.arrange(list(live), partial(self._load, live))
                if isinstance(self._axis, MeshSeeds) and not waiting:
                    self._axis.shrink(max(map(self._fewest_steps_left, live.values())))
                ended = self._to_next_validation(live)
                self._probe_finished(ended)
                self._watcher.on_epoch(ended)
                self._save(ended)
                yield ended
                for seed in ended:
                    live[key := self._key(seed)] = seed
                    if seed.finished:
                        del live[key], self._epochs[key]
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

    def _load(self, live: Mapping[Key, Progress], key: Key) -> Snapshot:
        task, checkpoints = self._task(seed := live[key]), self._conditions[seed.condition].checkpoints
        if not (seed.epoch and checkpoints):
            return task.initial(seed.seed)
        return hosts.arrays_from_writer(lambda: checkpoints.snapshot(seed.seed, task.template), task.template)

    def _epoch(self, seed: Progress) -> _Epoch:
        """Return the epoch that the seed is in, or begin its next."""
        epoch, draw = self._epochs.get(key := self._key(seed)), self._task(seed).epoch_batches
        if epoch is None or len(epoch.losses) == epoch.steps:
            batches = epoch.following.result() if epoch else draw(seed.seed, seed.epoch, seed.step)
            following = self._planner.submit(
                draw, seed.seed, seed.epoch + 1, seed.step + batches.orders.shape[1]
            )
            self._epochs[key] = _Epoch(batches, following)
        return self._epochs[key]

    def _to_next_validation(self, live: Mapping[Key, Progress]) -> list[Progress]:
        """Train until the first epochs end, and return those seeds. A larger input has a longer epoch."""
        with self._timed("planning"):
            epochs = {seed: self._epoch(seed) for seed in live.values()}
        left = np.array([each.steps - len(each.losses) for each in epochs.values()])
        ends = left <= left.min() + _MOST_IDLE * min(each.steps for each in epochs.values())
        with self._timed("training"):
            self._train(epochs, np.minimum(left, left[ends].max()))
        with self._timed("validation"), np.errstate(all="ignore"):
            due, ended = list(compress(epochs, ends)), []
            sums = self._axis.validate({self._key(seed): self._task(seed).validation for seed in due})
            for seed, means in zip(due, sums[..., 0] / sums[..., 1], strict=True):
                task, losses = self._task(seed), epochs[seed].losses
                means[1:2] *= task.units_per_word  # perplexity is per word
                validation = Validation(*means.tolist())
                ended.append(seed.after_epoch(len(losses), float(np.mean(losses)), validation, task.settings))
            self._axis.keep_best([self._key(seed) for seed in ended if seed.best_epoch == seed.epoch])
        return ended

    def _train(self, epochs: Mapping[Progress, _Epoch], steps: Steps) -> None:
        """Take each seed's `steps`, with a pause wherever its word losses or weights are to be kept."""
        settings = [
            self._conditions[e.condition].hyperparameters._replace(rate=e.plateau.rate) for e in epochs
        ]
        pauses = {int(steps.max())}
        for (seed, epoch), count in zip(epochs.items(), steps, strict=True):
            ahead = (step - seed.step - len(epoch.losses) for step in self._task(seed).marked_steps)
            pauses |= {pause for pause in ahead if 0 < pause <= count}
        for start, stop in pairwise([0, *sorted(pauses)]):
            # A seed with fewer steps repeats its last batch, which the axis ignores.
            places = (
                np.minimum(np.arange(stop - start) + len(e.losses), e.steps - 1) for e in epochs.values()
            )
            parts = (each.batches.part(steps=own) for each, own in zip(epochs.values(), places, strict=True))
            batches = jax.tree.map(lambda *by_seed: np.concatenate(by_seed), *parts)
            counts = np.clip(steps - start, 0, stop - start)
            losses, marked = self._axis.train(batches, settings, self._on_steps, counts), defaultdict(list)
            for (seed, epoch), own, count in zip(epochs.items(), losses, counts, strict=True):
                epoch.losses += own[:count].tolist()
                if count and (step := seed.step + len(epoch.losses)) in self._task(seed).marked_steps:
                    marked[seed.condition, step].append(seed)
            for (index, step), seeds in sorted(marked.items()):
                self._record(self._conditions[index], seeds, step)

    def _on_steps(self, seed_steps: int, loss: float) -> None:
        self._watcher.on_steps(seed_steps, loss)
        hosts.stop_if_terminated()

    def _probe_finished(self, ended: list[Progress]) -> None:
        """Record the word losses of each finished seed's last step, which is seldom a log-spaced one."""
        for seed in ended:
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

    def _save(self, ended: list[Progress]) -> None:
        # A seed can be saved only as its epoch ends, so each then takes the save that fell due.
        self._to_save |= set(self._epochs) if hosts.from_writer(self._start_save_if_due) else set()
        due = [seed for seed in ended if seed.finished or self._key(seed) in self._to_save]
        self._to_save -= set(map(self._key, due))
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
