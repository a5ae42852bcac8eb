"""A second process that shares the making of figures, as Matplotlib keeps to one core.

A command starts it early, so that it imports its libraries while other work leaves a core idle. Whatever it
fails to do is done in the command's own process, which gives the same result or the proper error.
"""

import os
import pickle
import subprocess
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, TypeVar

from jaxchild.machine import usable_cores

_Result = TypeVar("_Result")
_LIBRARIES = ("sklearn.manifold", "matplotlib.backends.backend_pdf", "matplotlib.figure", "textalloc")
_helpers: list[subprocess.Popen[bytes]] = []


@contextmanager
def helper_for_figures() -> Iterator[None]:
    """Keep the process for as long as the block runs. If the command is killed, it ends by itself."""
    if usable_cores() == 1:
        yield
        return
    same_modules = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    helper = subprocess.Popen([sys.executable, "-P", "-m", __name__], env=same_modules, **pipes)
    with suppress(BrokenPipeError), helper:
        _helpers.append(helper)
        try:
            yield
        finally:
            _helpers.remove(helper)
            helper.kill()


def shared(calls: Sequence[Callable[[], _Result]]) -> list[Future[_Result]]:
    """Make the calls, and return their outcomes. If there is a helper, it takes the first and what it can."""
    outcomes = [Future[_Result]() for _ in calls]
    waiting = deque(zip(calls, outcomes, strict=True))
    asking = None
    if _helpers and waiting:
        asking = threading.Thread(target=_ask, args=(_helpers[-1], waiting.popleft(), waiting), daemon=True)
        asking.start()
    with suppress(IndexError):
        while True:
            _settle(*waiting.pop())
    if asking:
        asking.join()
    for call, outcome in zip(calls, outcomes, strict=True):
        if not outcome.done():
            _settle(call, outcome)
    return outcomes


def _settle(call: Callable[[], _Result], outcome: Future[_Result]) -> None:
    try:
        outcome.set_result(call())
    except Exception as error:
        outcome.set_exception(error)


def _ask(helper: Any, task: tuple[Any, Future[Any]], waiting: deque[Any]) -> None:
    # This ends when nothing is waiting, or a call cannot be sent, or the helper has gone.
    with suppress(Exception):
        while True:
            helper.stdin.write(pickle.dumps(task[0]))
            helper.stdin.flush()
            for result in pickle.load(helper.stdout):
                task[1].set_result(result)
            task = waiting.popleft()


def _serve() -> None:
    """Answer each call with a list of its result, or an empty one if it failed or warned."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    for name in _LIBRARIES:
        import_module(name)
    while True:
        call, found = pickle.load(sys.stdin.buffer), []
        with warnings.catch_warnings(record=True) as caught, suppress(Exception):
            found = [call()]
        answers.write(pickle.dumps([] if caught else found))
        answers.flush()


if __name__ == "__main__":
    _serve()
