"""The contract between the epoch loop and whatever holds the seeds' arrays."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

from jaxchild.training.step import Hyperparameters, Snapshot

# Called with the seed-steps just finished, and their mean loss.
OnSteps = Callable[[int, float], None]
# A number that tells one seed from the others. Seeds of several runs may share an axis.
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
