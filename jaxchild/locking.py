"""One writer per run folder. The system drops the lock when its process ends, however it ends."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxchild.errors import InputError

LOCK_NAME = ".lock"
_held: set[Path] = set()


@contextmanager
def run_lock(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Hold the folder, or refuse at once if another process does. A process may take it again."""
    path = Path(folder).resolve() / LOCK_NAME
    if path in _held:
        yield
        return
    with path.open("a") as handle:
        try:
            _take(handle.fileno())
        except (BlockingIOError, PermissionError):
            raise InputError(
                f"{folder} is in use by another jaxchild process. Wait for it, or choose another --out."
            ) from None
        _held.add(path)
        try:
            yield
        finally:
            _held.remove(path)


# Not the filelock package: training must need nothing that an accelerator host may lack.
def _take(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
