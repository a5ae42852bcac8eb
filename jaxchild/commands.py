"""What every command shares: one message and status 2 for bad input, and a clean stop on SIGTERM."""

import atexit
import functools
import gc
import io
import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn, ParamSpec

import typer

from jaxchild.errors import InputError, Terminated, out_of_memory_explained

Arguments = ParamSpec("Arguments")
_TERMINATED_STATUS = 128 + signal.SIGTERM
_TERMINATED = "Stopped by SIGTERM. The same command goes on from what was saved."
# SLURM and spot machines wait 30 seconds before they kill.
_GRACE_SECONDS = 10


def new_app(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )


def reporting_errors(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Wrap a command so that bad input, file-system errors and SIGTERM end it with one line."""

    @functools.wraps(command)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A console that is not UTF-8 gets escapes for the words that it cannot show.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings(), _stopping_on_sigterm(), out_of_memory_explained():
                warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
                command(*args, **kwargs)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            raise typer.Exit(2) from None
        except Terminated:
            print(_TERMINATED, file=sys.stderr)
            raise typer.Exit(_TERMINATED_STATUS) from None

    return wrapped


def run_command(command: Callable[..., None]) -> None:
    """The body of `python -m package.command`."""
    app = new_app()
    app.command()(reporting_errors(command))
    run_app(app)


def run_app(app: typer.Typer) -> None:
    """Run the process's one command."""
    # Libraries and corpora are millions of objects that live to the end. By default Python would search them
    # for garbage over and over, and again at exit, which takes a tenth of a short run.
    gc.set_threshold(50_000, 50, 10)
    atexit.register(gc.freeze)
    app()


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    ended = threading.Event()

    def raise_terminated(*_: object) -> NoReturn:
        raise Terminated

    def end_if_stuck() -> None:
        # Python runs no handler while XLA compiles. Every write is atomic, so leaving at once is safe.
        with signals:
            while number := signals.recv(1):
                if number[0] == signal.SIGTERM and not ended.wait(_GRACE_SECONDS):
                    print(_TERMINATED, file=sys.stderr, flush=True)
                    os._exit(_TERMINATED_STATUS)

    threading.Thread(target=end_if_stuck, daemon=True).start()
    earlier_wakeup = signal.set_wakeup_fd(wakeup.fileno())
    earlier_handler = signal.signal(signal.SIGTERM, raise_terminated)
    try:
        yield
    finally:
        ended.set()
        signal.signal(signal.SIGTERM, earlier_handler or signal.SIG_DFL)
        signal.set_wakeup_fd(earlier_wakeup)
        wakeup.close()
