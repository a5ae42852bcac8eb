"""The seed axis on one CPU: each core takes a few dozen steps of whichever seed is waiting.

A step's products are too small to share well among cores, so each seed runs on one core at a time.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import repeat
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxchild.machine import usable_cores
from jaxchild.models.network import Network
from jaxchild.ops.compiler import compiler_options
from jaxchild.ops.compute import Compute
from jaxchild.training.images import Feed, Stream
from jaxchild.training.plan import chunks, even_chunk
from jaxchild.training.seed_axis import Key, Losses, OnSteps, Steps, Sums
from jaxchild.training.step import Chunk, Hyperparameters, SeedState, Snapshot, train_steps, validation_sums
from jaxchild.training.task import Batches, Task

_STEPS_PER_CALL = 64


@cache
def _programs_for(platform: str) -> tuple[Any, Any]:
    """Return `train_steps` and `validation_sums`, ready to compile."""
    jit = partial(jax.jit, compiler_options=compiler_options(platform))
    return (
        jit(train_steps, static_argnames=("settings", "compute"), donate_argnames="state"),
        jit(validation_sums, static_argnames="compute"),
    )


class ThreadedSeeds:
    def __init__(self, task: Task, device: jax.Device, slots: int, stream: Stream | None) -> None:
        self.slots = slots
        self._task = task
        self._device = device
        self._tokens = jax.device_put(task.train_ids, device)
        self._send = partial(jax.device_put, device=device)
        self._feed = task.images and Feed(task.images, stream, self._send)
        self._validations = [(self._send(each.batches), each.compute) for each in task.validation_plans(True)]
        self.steps_per_call = even_chunk(task.steps_per_epoch, _STEPS_PER_CALL)
        self._states: dict[Key, SeedState] = {}
        self._best: dict[Key, Network] = {}
        self._programs: dict[Compute, Any] = {}
        self._compiling = threading.Lock()
        self._train_steps, self._validation_sums = _programs_for(device.platform)
        # The step compiles while the weights are made or read. An error recurs at the first real step.
        starter = ThreadPoolExecutor(1)
        starter.submit(self._program, task.usual_compute)
        starter.shutdown(wait=False)
        self._has_trained = False

    def arrange(self, seeds: Sequence[Key], load: Callable[[Key], Snapshot]) -> None:
        states, best = self._states, self._best
        for seed in seeds:
            if seed not in states:
                # A copy, because training overwrites the state in place, and a CPU array may alias NumPy's.
                states[seed], best[seed] = self._send(jax.tree.map(np.array, load(seed)))
        self._states = {seed: states[seed] for seed in seeds}
        self._best = {seed: best[seed] for seed in seeds}

    def train(
        self,
        batches: Batches,
        hyperparameters: Sequence[Hyperparameters],
        report: OnSteps,
        steps: Steps | None = None,
    ) -> Losses:
        seeds = list(self._states)
        orders = [own[: None if steps is None else steps[row]] for row, own in enumerate(batches.orders)]
        images: list[Iterator[Any]] = [repeat(None)] * len(seeds)
        if self._feed and batches.frames is not None:
            frames = (chunks(own, self.steps_per_call)[0] for own in batches.frames)
            images = [self._feed.chunks(own, self._send) for own in frames]
        work = list(map(self._chunk_losses, seeds, orders, images, hyperparameters))
        losses, taken = np.zeros(batches.orders.shape[:2], np.float32), [0] * len(seeds)
        pool = ThreadPoolExecutor(cores := usable_cores())
        try:
            if not self._has_trained:
                self._has_trained = True
                # Compile validation now, on a core that would otherwise wait for the step to compile.
                network = self._best[seeds[0]]
                pool.submit(lambda: self._validation_sums.lower(network, *self._validations[0]).compile())
            waiting = [index for index, own in enumerate(orders) if len(own)]
            queued: dict[Future[np.ndarray], int] = {}
            while queued or waiting:
                # The seeds with most steps left go first, so that no core idles while a long epoch ends.
                waiting.sort(key=lambda index: len(orders[index]) - taken[index])
                while waiting and len(queued) <= cores:
                    index = waiting.pop()
                    queued[pool.submit(next, work[index])] = index
                for future in wait(queued, return_when=FIRST_COMPLETED).done:
                    index, found = queued.pop(future), future.result()
                    losses[index, taken[index] :][: len(found)] = found
                    taken[index] += len(found)
                    report(len(found), float(found.mean()))
                    waiting += [index] if taken[index] < len(orders[index]) else []
        finally:
            pool.shutdown(cancel_futures=True)
        return losses

    def _chunk_losses(
        self, seed: Key, order: np.ndarray, images: Iterator[Any], hyperparameters: Hyperparameters
    ) -> Iterator[Float[np.ndarray, " step"]]:
        """Train the seed on its next chunk each time that a value is asked for."""
        shared = (Hyperparameters(*map(np.float32, hyperparameters)), self._tokens, np.int32(0))
        for own, steps in zip(*chunks(order, self.steps_per_call), strict=True):
            program = self._program(self._task.packed_compute(own))
            self._states[seed], losses = program(self._states[seed], Chunk(own, next(images)), *shared, steps)
            yield np.asarray(losses)[:steps]

    def _program(self, compute: Compute) -> Any:
        with self._compiling:
            if compute not in self._programs:
                shaped, index = partial(jax.ShapeDtypeStruct, sharding=self._tokens.sharding), np.int32(0)
                arguments = (*self._task.step_shapes(self.steps_per_call, shaped), self._tokens, index, index)
                lowered = self._train_steps.lower(*arguments, self._task.settings, compute)
                self._programs[compute] = lowered.compile()
            return self._programs[compute]

    def validate(self, sets: Mapping[Key, int]) -> Sums:
        def sums(seed: Key) -> np.ndarray:
            by_batch = self._validation_sums(self._states[seed].scored, *self._validations[sets[seed]])
            return np.asarray(by_batch, np.float64).sum(axis=0)

        with ThreadPoolExecutor(usable_cores()) as pool:
            return np.stack(list(pool.map(sums, sets)))

    def keep_best(self, seeds: Sequence[Key]) -> None:
        for seed in seeds:
            self._best[seed] = jax.tree.map(np.array, self._states[seed].scored)

    def snapshot(self, seed: Key) -> Snapshot:
        return jax.tree.map(np.array, Snapshot(self._states[seed], self._best[seed]))
