"""The seed axis holds the arrays of many seeds, and trains them. `threads.py` and `mesh.py` implement it."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

from jaxchild.training.step import Hyperparameters, Snapshot
from jaxchild.training.task import Task

# Called with the seed-steps just finished, and their mean loss.
OnSteps = Callable[[int, float], None]
# Identifies a seed on an axis. The seed's own number would not, since several runs may share an axis.
Key = int
Orders = Int[np.ndarray, "seed step batch"]


class SeedAxis(Protocol):
    """Arrays have one entry per seed, in the order last given to `arrange`."""

    slots: int
    """The most seeds to hold at once."""
    steps_per_call: int

    def arrange(self, seeds: Sequence[Key], load: Callable[[Key], Snapshot]) -> None:
        """Hold exactly these seeds, calling `load` for any that is new."""

    def train(
        self,
        orders: Orders,
        hyperparameters: Sequence[Hyperparameters],
        on_steps: OnSteps,
        frame_indices: Orders | None = None,
    ) -> Float[np.ndarray, "seed step"]:
        """Train, and return each step's loss. `frame_indices` name the image for each entry of `orders`."""

    def validate(self) -> Float[np.ndarray, "seed batches measure 2"]:
        """Return each seed's `validation_sums`."""

    def keep_best(self, seeds: Sequence[Key]) -> None:
        """Make these seeds' present weights their best."""

    def snapshot(self, seed: Key) -> Snapshot:
        """Return a copy of the seed's arrays, in NumPy."""


def trial_batches(
    task: Task, seeds: Sequence[int], steps: int, pass_number: int = 0
) -> tuple[Orders, Orders | None]:
    """Return the seeds' first batches of one pass and their frames, repeated if a pass has too few."""
    orders = np.stack([task.pass_order(seed, pass_number) for seed in seeds])
    orders = orders.take(range(steps), axis=1, mode="wrap")
    return orders, task.frame_indices(seeds, orders, pass_number)


def try_steps(
    axis: SeedAxis, task: Task, orders: Orders, frame_indices: Orders | None
) -> tuple[Float[np.ndarray, "seed step"], float]:
    """Train outside a run, for a check or a timing. Return the losses and the seconds taken."""
    started = time.perf_counter()
    losses = axis.train(orders, [task.hyperparameters] * len(orders), lambda *_: None, frame_indices)
    return losses, time.perf_counter() - started
