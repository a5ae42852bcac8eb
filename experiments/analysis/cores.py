"""Spread many small NumPy jobs over the cores, with a progress bar."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track

from jaxchild.machine import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# More would only wait for Python's lock.
_MOST_THREADS = 6


def map_on_cores(function: Callable[[Item], Result], items: Sequence[Item], title: str) -> list[Result]:
    """A thread for each core, and none for BLAS, whose own threads idle on small products."""
    try:
        from threadpoolctl import threadpool_limits
    except ModuleNotFoundError:
        return _map(function, items, title, 1)
    with threadpool_limits(1, "blas"):
        return _map(function, items, title, min(usable_cores(), _MOST_THREADS))


def _map(function: Callable[[Item], Result], items: Sequence[Item], title: str, threads: int) -> list[Result]:
    console, pool = Console(stderr=True), ThreadPoolExecutor(threads)
    try:
        results = pool.map(function, items)
        if console.is_terminal:
            return list(track(results, escape(title), len(items), console=console, transient=True))
        return list(results)
    finally:
        # Otherwise Ctrl-C would wait for every job.
        pool.shutdown(cancel_futures=True)
