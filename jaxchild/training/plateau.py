"""PyTorch's `ReduceLROnPlateau`. Optax's version cuts one epoch sooner."""

from typing import NamedTuple

_RELATIVE_THRESHOLD = 1e-4
_SMALLEST_CUT = 1e-8


class Plateau(NamedTuple):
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
