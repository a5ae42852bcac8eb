"""The contract between the epoch loop and whatever holds the seeds' arrays."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

from jaxchild.training.step import Snapshot

# Called with the seed-steps just finished, and their mean loss.
OnSteps = Callable[[int, float], None]


class SeedAxis(Protocol):
    """Arrays have one entry per seed, in the order last given to `arrange`."""

    width: int
    """The most seeds to hold at once."""
    steps_per_call: int

    def arrange(self, seeds: Sequence[int], load: Callable[[int], Snapshot]) -> None:
        """Hold exactly these seeds, calling `load` for any that is new."""

    def train(
        self, orders: Int[np.ndarray, "seed step batch"], rates: Float[np.ndarray, " seed"], on_steps: OnSteps
    ) -> Float[np.ndarray, "seed step"]:
        """Train, and return each step's loss."""

    def validate(self) -> Float[np.ndarray, "seed batches 2 2"]:
        """Each seed's `validation_sums`."""

    def keep_best(self, seeds: Sequence[int]) -> None:
        """Make these seeds' present weights their best."""

    def snapshot(self, seed: int) -> Snapshot:
        """A copy of the seed's arrays, in NumPy."""
