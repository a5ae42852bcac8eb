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
    """A stored file is shown not to be what was written. One that is derived can be made again."""


class Terminated(BaseException):
    """SIGTERM was received. Like `KeyboardInterrupt`, it passes every handler of faults."""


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
    return (
        any(map(Path(name).is_relative_to, _LIBRARY_FOLDERS))
        or "site-packages" in name
        or "dist-packages" in name
    )


def describe_failure(error: Exception) -> str:
    """Return an exception in a user's code as one line, with the last of their lines that it passed."""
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
