"""What extraction shows: the disk it needs, then a bar on a terminal and plain lines anywhere else."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_BETWEEN_PLAIN_LINES = 60


@contextmanager
def progress(total: int, left: int, frame_bytes: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each number of frames done."""
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    resuming = f" Resuming with {left:,} left." if left < total else ""
    console.print(f"Encoding {total:,} frames, which need {total * frame_bytes / 1e6:,.1f} MB.{resuming}")
    columns = (BarColumn(16), TextColumn("{task.description}"))
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    line = bar.add_task("", total=left)
    started = last_line = time.monotonic()
    done = 0

    def advance(frames: int) -> None:
        nonlocal done, last_line
        done += frames
        now = time.monotonic()
        remaining = timedelta(seconds=round((left - done) * (now - started) / max(done, 1)))
        text = f"{total - left + done:,} of {total:,} frames, {remaining} left"
        bar.update(line, completed=done, description=text)
        if not console.is_terminal and now - last_line >= _SECONDS_BETWEEN_PLAIN_LINES:
            console.print(text)
            last_line = now

    try:
        with bar:
            yield advance
    except KeyboardInterrupt:
        console.print("Interrupted. The same command resumes.")
        raise
