"""Where one seed's training stands: its curve, its rate, and whether it has stopped."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from jaxchild.settings import TrainSettings
from jaxchild.training.plateau import Plateau

# A mean loss past this has a perplexity that no float holds: the seed has diverged as surely as with a NaN.
_LARGEST_LOSS = 700.0
_STORED_PLATEAU = ("rate", "best_loss", "bad_epochs", "cuts")


class EpochRecord(NamedTuple):
    """A line of the curve. The losses are None where they were not finite."""

    epoch: int
    step: int
    train_loss: float | None
    val_loss: float | None
    val_perplexity: float | None
    learning_rate: float


@dataclass(frozen=True)
class Progress:
    """`status` is "training", or why it stopped: "converged", "max_epochs", "max_steps" or "diverged".

    `condition` says which of the runs that are training together the seed belongs to. It is not stored.
    """

    seed: int
    plateau: Plateau
    status: str = "training"
    best_epoch: int | None = None
    curve: tuple[EpochRecord, ...] = ()
    condition: int = 0

    @property
    def key(self) -> tuple[int, int]:
        return self.condition, self.seed

    @property
    def epoch(self) -> int:
        return len(self.curve)

    @property
    def step(self) -> int:
        return self.curve[-1].step if self.curve else 0

    @property
    def finished(self) -> bool:
        return self.status != "training"

    def after_epoch(
        self, steps: int, train_loss: float, val_loss: float, val_word_loss: float, settings: TrainSettings
    ) -> "Progress":
        epoch, step = self.epoch + 1, self.step + steps
        rate, plateau = self.plateau.rate, self.plateau
        if settings.schedule == "cosine" and settings.max_steps:
            rate *= (1 + math.cos(math.pi * self.step / settings.max_steps)) / 2
        if not (math.isfinite(train_loss) and val_loss < _LARGEST_LOSS and val_word_loss < _LARGEST_LOSS):
            record = EpochRecord(epoch, step, None, None, None, rate)
            return replace(self, status="diverged", curve=(*self.curve, record))
        record = EpochRecord(epoch, step, train_loss, val_loss, math.exp(val_word_loss), rate)
        is_best = all(earlier.val_loss is None or val_loss < earlier.val_loss for earlier in self.curve)
        if settings.schedule == "plateau":
            plateau = plateau.after(val_loss, settings.patience, settings.plateau_factor)
        limits = {
            "converged": (plateau.rate_reductions, settings.max_cuts),
            "max_steps": (step, settings.max_steps),
            "max_epochs": (epoch, settings.max_epochs),
        }
        reached = [name for name, (count, limit) in limits.items() if limit is not None and count >= limit]
        best_epoch = epoch if is_best else self.best_epoch
        status = [*reached, "training"][0]
        return Progress(self.seed, plateau, status, best_epoch, (*self.curve, record), self.condition)

    def to_dict(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "plateau": dict(zip(_STORED_PLATEAU, self.plateau, strict=True)),
            "status": self.status,
            "best_epoch": self.best_epoch,
            "curve": [row._asdict() for row in self.curve],
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Progress":
        curve = tuple(EpochRecord(**row) for row in content["curve"])
        plateau = Plateau(*(content["plateau"][key] for key in _STORED_PLATEAU))
        return cls(content["seed"], plateau, content["status"], content["best_epoch"], curve)
