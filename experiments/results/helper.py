"""Two more processes that make the figures, as Matplotlib keeps to one core.

A command starts them early, so that they import their libraries while other work leaves a core idle. Whatever
they fail to do is done in the command's own process, which gives the same result or the proper error.
"""

import atexit
import gc
import os
import pickle
import signal
import subprocess
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from subprocess import DEVNULL, PIPE
from threading import Lock, Thread
from typing import Any, TypeVar

from jaxchild.machine import usable_cores

_Result = TypeVar("_Result")
_FOR_DRAWING = (
    "matplotlib.backends.backend_pdf",
    "pandas",
    "scipy.cluster.hierarchy",
    "textalloc",
    "experiments.analyses",
)
# A call that comes alone goes to the first helper, so only that one needs t-SNE.
_IMPORTS = ((*_FOR_DRAWING, "sklearn.manifold"), _FOR_DRAWING)


class _Helper:
    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self.process: Any = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=env)
        self._busy = Lock()

    def work_through(self, waiting: deque[tuple[Any, Future[Any]]]) -> None:
        # This ends when nothing is waiting, or a call cannot be sent, or the process has gone.
        with self._busy, suppress(Exception):
            while True:
                call, outcome = waiting.popleft()
                self.process.stdin.write(pickle.dumps(call))
                self.process.stdin.flush()
                for result in pickle.load(self.process.stdout):
                    outcome.set_result(result)

    def stop(self) -> None:
        _helpers.remove(self)
        with suppress(OSError), self.process:
            self.process.terminate()


_helpers: list[_Helper] = []


@contextmanager
def helper_for_figures(is_wanted: bool = True) -> Iterator[None]:
    """Keep the processes for as long as the block runs. If the command is killed, they end by themselves."""

    def import_in_turn(helpers: Sequence[_Helper]) -> None:
        for helper, names in zip(helpers, _IMPORTS, strict=False):
            helper.work_through(deque((partial(_import, name), Future()) for name in names))

    with ExitStack() as started:
        with suppress(OSError):
            for _ in _IMPORTS if is_wanted and usable_cores() > 1 else ():
                _helpers.append(_Helper())
                started.callback(_helpers[-1].stop)
        Thread(target=import_in_turn, args=(list(_helpers),), daemon=True).start()
        yield


def shared(calls: Sequence[Callable[[], _Result]]) -> list[Future[_Result]]:
    """Make the calls, in the helpers if there are any, and return their outcomes."""
    outcomes = [Future[_Result]() for _ in calls]
    waiting = deque(zip(calls, outcomes, strict=True))
    needed = _helpers[: len(calls)]
    asking = [Thread(target=each.work_through, args=(waiting,), daemon=True) for each in needed]
    for thread in asking:
        thread.start()
    for thread in asking:
        thread.join()
    for call, outcome in zip(calls, outcomes, strict=True):
        if not outcome.done():
            try:
                outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)
    return outcomes


def _import(name: str) -> None:
    import_module(name)


def _serve() -> None:
    """Answer each call with a list of its result, or an empty one if it failed or warned."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    gc.set_threshold(50_000, 10, 10)
    atexit.register(gc.freeze)
    # Otherwise a scratch file, or Matplotlib's lock on its list of fonts, could be left behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    while True:
        call, found = pickle.load(sys.stdin.buffer), []
        with warnings.catch_warnings(record=True) as caught, suppress(Exception):
            found = [call()]
        answers.write(pickle.dumps([] if caught else found))
        answers.flush()


if __name__ == "__main__":
    _serve()
