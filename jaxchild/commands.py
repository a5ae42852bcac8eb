"""What every command shares: one message and status 2 for bad input, and no traceback."""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import ParamSpec

import typer

from jaxchild.errors import InputError

Arguments = ParamSpec("Arguments")


def new_app(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )


def reporting_errors(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Wrap a command so that bad input and file-system errors end it with one line."""

    @functools.wraps(command)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
                command(*args, **kwargs)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            raise typer.Exit(2) from None

    return wrapped


def run_command(command: Callable[..., None]) -> None:
    """The body of `python -m package.command`."""
    app = new_app()
    app.command()(reporting_errors(command))
    app()
