"""What every command shares: one message and status 2 for bad input, and a clean stop on SIGTERM."""

import atexit
import functools
import gc
import inspect
import io
import os
import re
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NoReturn, ParamSpec, get_args, get_origin

import typer

from jaxchild.errors import InputError, Terminated, out_of_memory_explained

Arguments = ParamSpec("Arguments")
_TERMINATED_STATUS = 128 + signal.SIGTERM
_TERMINATED = "Stopped by SIGTERM. The same command goes on from what was saved."
# SLURM and spot machines kill a process 30 seconds after SIGTERM.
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


def as_command(
    function: Callable[..., object], required: Collection[str] = (), **metavars: str
) -> Callable[..., None]:
    """Return the command that calls `function` with `quiet=False`.

    The first parameter is the command's argument, and the others are its options. Their help comes from the
    docstring's `Args`. A parameter that takes a `Sequence` may be repeated, and any other has the first type
    of its annotation. `required` names the options that only Python may leave out.
    """
    docstring = inspect.getdoc(function) or ""
    entries = re.findall(r"(?m)^    (\w+): (.*(?:\n {8}.*)*)", docstring)
    helps = {name: " ".join(text.split()) for name, text in entries}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "quiet":
            continue
        types = get_args(parameter.annotation) or (parameter.annotation,)
        flags = [f"--{name.replace('_', '-')}"] if parameter.default is False else []  # no --no-FLAG
        declare: Callable[..., Any] = typer.Option if parameters else typer.Argument
        annotation = Annotated[  # type: ignore[valid-type]
            list[str] if any(get_origin(each) is Sequence for each in types) else types[0],
            declare(*flags, metavar=metavars.get(name), help=helps.get(name)),
        ]
        default = parameter.empty if name in required else parameter.default
        parameters.append(parameter.replace(annotation=annotation, default=default))

    def command(*arguments: Any, **options: Any) -> None:
        function(*arguments, **options, quiet=False)

    command.__name__, command.__doc__ = function.__name__, docstring.partition("\n")[0]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def check_output_file(option: str, path: Path | None) -> None:
    """Refuse a path that cannot be written, before the long work whose results go there."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise InputError(f"{option} needs a file in a folder that exists, not {path}.")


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
        # Python runs no signal handler while XLA compiles. Writes are atomic, so exiting is safe.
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
