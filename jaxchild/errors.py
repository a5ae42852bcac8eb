"""The one error that means "the input is wrong", as opposed to "the program is wrong"."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file, the line and the cure; commands print it and exit with 2."""


class DamagedFile(InputError):
    """A stored file is shown not to be what was written. One that is derived can be made again."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a misspelt name, which suggests the nearest known one."""
    choices = sorted(known)
    nearest = get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return InputError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices)}.")
