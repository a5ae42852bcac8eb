"""The seed axis holds the arrays of many seeds, and trains them. `threads.py` and `mesh.py` implement it."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

from jaxchild.training.step import Hyperparameters, Snapshot
from jaxchild.training.task import Batches, Task

# Called with the seed-steps just finished, and their mean loss.
OnSteps = Callable[[int, float], None]
# Identifies a seed on an axis. The seed's own number would not, since several runs may share an axis.
Key = int
Losses = Float[np.ndarray, "seed step"]
Steps = Int[np.ndarray, " seed"]
Sums = Float[np.ndarray, "seed measure 2"]


class SeedAxis(Protocol):
    """Arrays have one entry per seed, in the order last given to `arrange`."""

    slots: int
    """The most seeds to hold at once."""
    steps_per_call: int

    def arrange(self, seeds: Sequence[Key], load: Callable[[Key], Snapshot]) -> None:
        """Hold exactly these seeds, calling `load` for any that is new."""

    def train(
        self,
        batches: Batches,
        hyperparameters: Sequence[Hyperparameters],
        report: OnSteps,
        steps: Steps | None = None,
    ) -> Losses:
        """Train each seed on its first `steps` batches, or on all. Return the losses, and 0 after that."""

    def validate(self, sets: Mapping[Key, int]) -> Sums:
        """Return the total `validation_sums` of these seeds, each on the validation set of this number."""

    def keep_best(self, seeds: Sequence[Key]) -> None:
        """Make these seeds' present weights their best."""

    def snapshot(self, seed: Key) -> Snapshot:
        """Return a copy of the seed's arrays, in NumPy."""


def try_steps(axis: SeedAxis, task: Task, batches: Batches) -> tuple[Losses, float]:
    """Train outside a run, for a check or a timing. Return the losses and the seconds taken."""
    started = time.perf_counter()
    losses = axis.train(batches, [task.hyperparameters] * len(batches.orders), lambda *_: None)
    return losses, time.perf_counter() - started
