"""The errors that mean "the input is wrong", as opposed to "the program is wrong", and their wording."""

import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

_LIBRARY_FOLDERS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parent)
LOWER_MEMORY = "Lower --seeds-at-once, train.batch_size, or the model's size, such as model.width."


class InputError(ValueError):
    """Bad input. The message names the file, the line and the cure; commands print it and exit with 2."""


class DamagedFile(InputError):
    """A stored file differs from what was written. A caller that can make the file again may catch this."""


class Terminated(BaseException):
    """SIGTERM was received. Like `KeyboardInterrupt`, it is not caught by `except Exception`."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a misspelt name, which suggests the nearest known one."""
    choices = sorted(known)
    nearest = get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return InputError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices)}.")


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def is_library_file(name: str) -> bool:
    """Whether code comes from Python, an installed package or jaxchild, and so is not the user's."""
    is_installed = "site-packages" in name or "dist-packages" in name
    return is_installed or any(map(Path(name).is_relative_to, _LIBRARY_FOLDERS))


def describe_failure(error: Exception) -> str:
    """Return an exception in a user's code as one line, with its innermost place in their own files."""
    own = [each for each in traceback.extract_tb(error.__traceback__) if not is_library_file(each.filename)]
    place = f"{own[-1].filename}:{own[-1].lineno}: " if own else ""
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return f"{place}{kind}{first_line(error)}"


@contextmanager
def out_of_memory_explained() -> Iterator[None]:
    """Turn the host's or a device's lack of memory into one message that says what to lower."""
    try:
        yield
    except InputError:
        raise
    except (MemoryError, RuntimeError, ValueError) as error:
        text = str(error).lower()
        if not (isinstance(error, MemoryError) or "resource_exhausted" in text or "out of memory" in text):
            raise
        raise InputError(f"Out of memory ({first_line(error)}). {LOWER_MEMORY}") from None
