"""What a run shows while it trains: a progress bar on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn
from rich.progress import Progress as Bar

from jaxchild.training.progress import Progress

if TYPE_CHECKING:  # The commands import this file, and `--help` must not wait for JAX.
    from jaxchild.training.task import Task

_SECONDS_BETWEEN_PLAIN_LINES = 60


class TrainingDisplay:
    """Time left is an upper bound, since a seed may converge before its last epoch.

    `names` tell apart the runs that train together.
    """

    def __init__(self, task: "Task | None", console: Console, names: Sequence[str] = ()) -> None:
        self._task, self._console, self._names = task, console, names
        self._bar = Bar(BarColumn(16), TextColumn("{task.description}"), console=console, transient=True)
        self._line: TaskID | None = None
        self._left: dict[tuple[int, int], int] = {}
        self._epoch = 1
        self._steps_done = self._steps_this_epoch = 0
        self._first_report: tuple[float, int] | None = None
        self._last_line = time.monotonic()
        self._loss = float("nan")

    def __enter__(self) -> "TrainingDisplay":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._line is not None:
            self._bar.stop()
        if error_type is KeyboardInterrupt:
            self._console.print("Interrupted. The same command resumes from the last checkpoint.")

    @property
    def has_started(self) -> bool:
        return bool(self._left)

    def on_start(self, seeds: Sequence[Progress]) -> None:
        self._note(seeds)
        self._epoch = min(seed.epoch for seed in seeds) + 1
        if resumed := [f"seed {self._name(seed)} after epoch {seed.epoch}" for seed in seeds if seed.epoch]:
            self._console.print(f"Resuming {', '.join(resumed)}.")
        if self._console.is_terminal:
            self._bar.start()
            self._line = self._bar.add_task("compiling", total=None)

    def on_notice(self, text: str) -> None:
        self._console.print(text)

    def on_steps(self, seed_steps: int, loss: float) -> None:
        self._steps_done += seed_steps
        self._steps_this_epoch += seed_steps
        self._loss = loss
        is_first = self._first_report is None
        self._first_report = self._first_report or (time.monotonic(), self._steps_done)
        if self._line is not None:
            total = self._steps_done + self._steps_left
            self._bar.update(self._line, description=self._status(), completed=self._steps_done, total=total)
        elif is_first or time.monotonic() - self._last_line > _SECONDS_BETWEEN_PLAIN_LINES:
            self._print(self._status())

    def on_epoch(self, seeds: Sequence[Progress]) -> None:
        self._note(seeds)
        self._steps_this_epoch = 0
        if not self._console.is_terminal:
            scores = [score for seed in seeds if (score := seed.curve[-1].val_perplexity) is not None]
            losses = [loss for seed in seeds if (loss := seed.curve[-1].train_loss) is not None]
            if scores:
                self._loss = sum(losses) / len(losses)
                shown = " ".join(f"{score:.2f}" for score in scores[:8]) + (" ..." if scores[8:] else "")
                self._print(f"{self._status()}  validation {shown}")
        for seed in seeds:
            if seed.status == "diverged":
                self._print(f"Seed {self._name(seed)} diverged in epoch {seed.epoch}: loss not finite.")
            elif seed.finished:
                self._print(f"Seed {self._name(seed)} stopped after epoch {seed.epoch} ({seed.status}).")
        self._epoch = min((seed.epoch for seed in seeds if not seed.finished), default=0) + 1

    def _name(self, seed: Progress) -> str:
        return f"{seed.seed} of {self._names[seed.condition]}" if self._names else str(seed.seed)

    def _note(self, seeds: Sequence[Progress]) -> None:
        assert self._task is not None
        self._left |= {seed.key: 0 if seed.finished else self._task.most_steps - seed.step for seed in seeds}

    @property
    def _steps_left(self) -> int:
        return sum(self._left.values()) - self._steps_this_epoch

    def _status(self) -> str:
        status = f"epoch {self._epoch}  loss {self._loss:.3f}"
        # Timed from the first report, which leaves out compilation.
        since, steps_then = self._first_report or (0.0, self._steps_done)
        seconds = time.monotonic() - since
        if self._steps_done > steps_then and seconds > 1:
            speed = (self._steps_done - steps_then) / seconds
            left = timedelta(seconds=round(self._steps_left / speed))
            status += f"  {speed:,.0f} steps/s  at most {left} left"
        return status

    def _print(self, line: str) -> None:
        self._console.print(line)
        self._last_line = time.monotonic()


def plain_console(quiet: bool = False) -> Console:
    """Paths and corpus names are the user's text, so nothing is read as markup."""
    return Console(
        markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=quiet, force_jupyter=False
    )
