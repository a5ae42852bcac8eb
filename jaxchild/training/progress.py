"""The state of one seed's training: its learning curve, its learning rate, and whether it has stopped."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from jaxchild.settings import TrainSettings

_RELATIVE_THRESHOLD = 1e-4
_SMALLEST_CUT = 1e-8
# The perplexity of a larger mean loss overflows a float, so such a seed counts as diverged.
_LARGEST_LOSS = 700.0
# The names that `Plateau`'s fields have in stored runs.
_STORED_PLATEAU = ("rate", "best_loss", "bad_epochs", "cuts")


class Plateau(NamedTuple):
    """The learning rate, lowered when the loss stops improving, as by PyTorch's `ReduceLROnPlateau`."""

    rate: float
    best_loss: float | None = None
    bad_epochs: int = 0
    rate_reductions: int = 0

    def after(self, loss: float, patience: int, factor: float) -> "Plateau":
        if self.best_loss is None or loss < self.best_loss * (1 - _RELATIVE_THRESHOLD):
            return self._replace(best_loss=loss, bad_epochs=0)
        if self.bad_epochs < patience:
            return self._replace(bad_epochs=self.bad_epochs + 1)
        lowered = self.rate * factor
        rate = lowered if self.rate - lowered > _SMALLEST_CUT else self.rate
        return self._replace(rate=rate, bad_epochs=0, rate_reductions=self.rate_reductions + 1)


class Validation(NamedTuple):
    """The means of a model's `validation_totals`."""

    loss: float
    word_loss: float | None = None
    exact: float | None = None


class EpochRecord(NamedTuple):
    """One epoch of the learning curve. A value is None where it was not finite, or the model has none."""

    epoch: int
    step: int
    train_loss: float | None
    val_loss: float | None
    val_perplexity: float | None
    learning_rate: float
    val_exact: float | None = None

    def error(self, criterion: str) -> float:
        """Return the value that `train.criterion` minimises."""
        value = self.val_loss if criterion == "loss" or self.val_exact is None else 1 - self.val_exact
        return math.inf if value is None else value

    def as_stored(self) -> dict[str, Any]:
        fields = self._asdict().items()
        return {name: value for name, value in fields if name != "val_exact" or value is not None}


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

    def fewest_epochs_to_converge(self, settings: TrainSettings) -> float:
        """Return the epochs left if none improves: infinity if only max_epochs or max_steps can stop it."""
        if settings.schedule == "constant":
            errors = [record.error(settings.criterion) for record in self.curve]
            since_best = self.epoch - 1 - errors.index(min(errors)) if errors else -1
            return max(settings.patience, 1) - since_best
        if settings.schedule != "plateau" or not settings.max_cuts:
            return math.inf
        cuts = settings.max_cuts - self.plateau.rate_reductions
        return cuts * (settings.patience + 1) - self.plateau.bad_epochs + (not self.curve)

    def after_epoch(
        self, steps: int, train_loss: float, validation: Validation, settings: TrainSettings
    ) -> "Progress":
        epoch, step = self.epoch + 1, self.step + steps
        (val_loss, word_loss, exact), rate, plateau = validation, self.plateau.rate, self.plateau
        if settings.schedule == "cosine" and settings.max_steps:
            rate *= (1 + math.cos(math.pi * self.step / settings.max_steps)) / 2
        if not (math.isfinite(train_loss) and val_loss < _LARGEST_LOSS and (word_loss or 0) < _LARGEST_LOSS):
            record = EpochRecord(epoch, step, None, None, None, rate)
            return replace(self, status="diverged", curve=(*self.curve, record))
        perplexity = None if word_loss is None else math.exp(word_loss)
        curve = (*self.curve, EpochRecord(epoch, step, train_loss, val_loss, perplexity, rate, exact))
        errors = [record.error(settings.criterion) for record in curve]
        since_best = epoch - 1 - errors.index(min(errors))
        # In McCoy et al.'s recipe, a tie in exact match replaces the kept weights, but does not reset the
        # patience.
        is_tie_kept = settings.criterion == "exact" and errors[-1] == min(errors)
        is_kept = settings.keep == "last" or not since_best or is_tie_kept
        if settings.schedule == "plateau":
            plateau = plateau.after(errors[-1], settings.patience, settings.plateau_factor)
        has_stalled = settings.schedule == "constant" and since_best >= max(settings.patience, 1)
        has_no_cuts_left = plateau.rate_reductions >= (settings.max_cuts or math.inf)
        limits = {
            "converged": step >= settings.min_steps and (has_stalled or has_no_cuts_left),
            "max_steps": step >= (settings.max_steps or math.inf),
            "max_epochs": epoch >= settings.max_epochs,
        }
        status = next((name for name, is_reached in limits.items() if is_reached), "training")
        best_epoch = epoch if is_kept else self.best_epoch
        return replace(self, plateau=plateau, status=status, best_epoch=best_epoch, curve=curve)

    def to_dict(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "plateau": dict(zip(_STORED_PLATEAU, self.plateau, strict=True)),
            "status": self.status,
            "best_epoch": self.best_epoch,
            "curve": [row.as_stored() for row in self.curve],
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Progress":
        curve = tuple(EpochRecord(**row) for row in content["curve"])
        plateau = Plateau(*(content["plateau"][key] for key in _STORED_PLATEAU))
        return cls(content["seed"], plateau, content["status"], content["best_epoch"], curve)
