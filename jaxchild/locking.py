"""One writer per folder."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from jaxchild.errors import InputError

LOCK_NAME, _MARKER_NAME = LOCK_FILES = (".lock", ".lock.owner")
# What `flock` answers on Lustre without its mount option, on some NFS servers, and on Cray's DVS.
_NO_FLOCK = (errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK, 524)
_held: set[Path] = set()


@contextmanager
def run_lock(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Hold the folder, or refuse at once if another process does. A process may take it again."""
    path = Path(folder).resolve(strict=True) / LOCK_NAME
    if path in _held:
        yield
        return
    try:
        lock = _acquired(path)
    except Timeout as error:
        raise InputError(
            f"{folder} is in use by another jaxchild process. Wait for it, or choose another --out. "
            f"If none is running on any host, delete {error.lock_file}."
        ) from None
    _held.add(path)
    try:
        yield
    finally:
        _held.remove(path)
        lock.release()


def _acquired(path: Path) -> BaseFileLock:
    """The system's lock ends with its process. A marker file, which a kill may leave, is second best."""
    lock: BaseFileLock = FileLock(path, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        lock = SoftFileLock(path.with_name(_MARKER_NAME), blocking=False)
        lock.acquire()
    return lock
