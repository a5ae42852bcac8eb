"""The seed axis on one CPU: each core takes a few dozen steps of whichever seed is waiting.

A step's products are too small to share well among cores, so cores get whole seeds.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxchild.machine import usable_cores
from jaxchild.models.network import Compute, Network
from jaxchild.models.scoring import plan_scoring
from jaxchild.training.plan import even_chunk
from jaxchild.training.seed_axis import OnSteps
from jaxchild.training.step import SeedState, Snapshot, train_steps, validation_sums
from jaxchild.training.task import Task, chunks

_STEPS_PER_CALL = 64

_train_steps = jax.jit(train_steps, static_argnames=("settings", "compute"), donate_argnames="state")
_validation_sums = jax.jit(validation_sums, static_argnames="compute")


class ThreadedSeeds:
    def __init__(self, task: Task, device: jax.Device, width: int) -> None:
        self.width = width
        self._task = task
        self._device = device
        self._tokens = jax.device_put(task.train_ids, device)
        plan = plan_scoring(task.template.best, task.val_ids, packed=True)
        self._validation = (jax.device_put(plan.batches, device), plan.compute)
        self.steps_per_call = even_chunk(task.steps_per_epoch, _STEPS_PER_CALL)
        self._states: dict[int, SeedState] = {}
        self._best: dict[int, Network] = {}
        self._programs: dict[Compute, Any] = {}
        self._compiling = threading.Lock()

    def arrange(self, seeds: Sequence[int], load: Callable[[int], Snapshot]) -> None:
        states, best = self._states, self._best
        for seed in seeds:
            if seed not in states:
                # A copy, because training overwrites the state in place, and a CPU array may alias NumPy's.
                states[seed], best[seed] = jax.tree.map(
                    jax.numpy.copy, jax.device_put(load(seed), self._device)
                )
        self._states = {seed: states[seed] for seed in seeds}
        self._best = {seed: best[seed] for seed in seeds}

    def train(
        self, orders: Int[np.ndarray, "seed step batch"], rates: Float[np.ndarray, " seed"], on_steps: OnSteps
    ) -> Float[np.ndarray, "seed step"]:
        seeds = list(self._states)
        queues = [deque(chunks(order, self.steps_per_call)) for order in orders]
        losses: list[list[np.ndarray]] = [[] for _ in seeds]
        waiting, running = deque(range(len(seeds))), dict[Future[np.ndarray], int]()
        with ThreadPoolExecutor(usable_cores()) as pool:
            while waiting or running:
                while waiting and len(running) < usable_cores():
                    index = waiting.popleft()
                    work = (seeds[index], np.float32(rates[index]), *queues[index].popleft())
                    running[pool.submit(self._train_chunk, *work)] = index
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    index, chunk_losses = running.pop(future), future.result()
                    losses[index].append(chunk_losses)
                    on_steps(len(chunk_losses), float(chunk_losses.mean()))
                    if queues[index]:
                        waiting.append(index)
        return np.stack([np.concatenate(parts) for parts in losses])

    def _train_chunk(self, seed: int, rate: np.float32, order: np.ndarray, steps: np.int32) -> np.ndarray:
        arguments = (self._states[seed], order, rate, self._tokens, steps)
        compute = self._task.packed_compute(order)
        with self._compiling:
            if compute not in self._programs:
                self._programs[compute] = _train_steps.lower(
                    *arguments, self._task.settings, compute
                ).compile()
        self._states[seed], losses = self._programs[compute](*arguments)
        return np.asarray(losses)[:steps]

    def validate(self) -> Float[np.ndarray, "seed batches 2 2"]:
        def sums(state: SeedState) -> np.ndarray:
            return np.asarray(_validation_sums(state.network, *self._validation))

        with ThreadPoolExecutor(usable_cores()) as pool:
            return np.stack(list(pool.map(sums, self._states.values())))

    def keep_best(self, seeds: Sequence[int]) -> None:
        for seed in seeds:
            self._best[seed] = jax.tree.map(np.array, self._states[seed].network)

    def snapshot(self, seed: int) -> Snapshot:
        return jax.tree.map(np.array, Snapshot(self._states[seed], self._best[seed]))
