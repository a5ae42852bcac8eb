"""One writer per folder."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from jaxchild.errors import InputError
from jaxchild.files import PARTIAL, held_folders, keep_private, remove

LOCK_NAME, _MARKER_NAME = LOCK_FILES = (".lock", ".lock.owner")
# What `flock` answers on Lustre without its mount option, on some NFS servers, and on Cray's DVS.
_NO_FLOCK = (errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK, 524)


@contextmanager
def run_lock(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Hold the folder, or refuse at once if another process does. A process may take it again.

    Taking it closes the folder to other users, and removes what killed writers left in it.
    """
    place = Path(folder).resolve(strict=True)
    if place in held_folders:
        yield
        return
    try:
        lock = _acquired(place / LOCK_NAME)
    except Timeout as error:
        raise InputError(
            f"{folder} is in use by another jaxchild process. Wait for it, or choose another --out. "
            f"If none is running on any host, delete {error.lock_file}."
        ) from None
    held_folders.add(place)
    try:
        keep_private(place, Path(lock.lock_file))
        _remove_leftovers(place)
        yield
    finally:
        held_folders.remove(place)
        lock.release()


def _remove_leftovers(place: Path) -> None:
    for parent, folders, files in os.walk(place):
        if Path(parent) != place and {*LOCK_FILES} & {*files}:
            # A study's run, or a run's control, may have a writer of its own.
            folders.clear()
            with suppress(InputError, OSError), run_lock(parent):
                pass
        else:
            for name in (name for name in (*folders, *files) if name.startswith(PARTIAL)):
                remove(Path(parent, name))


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
