"""Atomic and private writes, checksums, versioned JSON and locks, for everything that jaxchild stores."""

import errno
import fnmatch
import glob
import hashlib
import io
import json
import os
import shutil
import stat
import tokenize
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from jaxchild.errors import DamagedFile, InputError

PARTIAL = ".partial-"
LOCK_NAME, _MARKER_NAME = LOCK_FILES = (".lock", ".lock.owner")
# What `flock` answers on Lustre without its mount option, on some NFS servers, and on Cray's DVS.
_NO_FLOCK = (errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK, 524)
# The folders that this process has locked. Locking removed the partial files of killed writers from them.
held_folders: set[Path] = set()


def make_private_folder(folder: Path) -> None:
    """Make the folder and any missing parents, closed to other users. Those that exist stay as they are."""
    for each in reversed([folder, *takewhile(lambda each: not each.exists(), folder.parents)]):
        each.mkdir(0o777 & ~_withheld(each.parent), exist_ok=True)


def keep_private(*paths: Path) -> None:
    """Close files or folders that exist already to other users."""
    for path in paths:
        # Only its owner can change a mode, and some file systems have none.
        with suppress(OSError):
            mode, withheld = path.stat().st_mode, _withheld(path if path.is_dir() else path.parent)
            if mode & withheld:
                path.chmod(stat.S_IMODE(mode) & ~withheld)


def _withheld(folder: Path) -> int:
    """Return the permissions to remove from what is stored in `folder`.

    On many clusters all users have one group, so the group keeps access only in a setgid folder, which a lab
    chose to share.
    """
    return stat.S_IRWXO if folder.stat().st_mode & stat.S_ISGID else stat.S_IRWXO | stat.S_IRWXG


def remove(path: Path) -> None:
    """Remove a file or a folder, if it exists and can be removed."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Yield an unused path, and remove it afterwards. Partial files of killed writers are removed too."""
    if held_folders.isdisjoint(path.resolve().parents):
        for leftover in path.parent.glob(f"{PARTIAL}{'[0-9a-f]' * 8}-{glob.escape(path.name)}"):
            remove(leftover)
    scratch = path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
    finally:
        remove(scratch)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an empty file, closed to other users, that becomes `path` only if the block succeeds."""
    make_private_folder(path.parent)
    with scratch_beside(path) as scratch:
        scratch.touch(0o666 & ~_withheld(path.parent))
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    # NaN is not JSON, and R and JavaScript refuse it: a missing number must be None.
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False, default=_from_numpy)
    write_text(path, text + "\n")


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"A {type(value).__name__} cannot be written as JSON.")
    return value.tolist()


def write_versioned_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a JSON object that has a `format`, with a checksum that `read_versioned_json` verifies."""
    as_read = json.loads(json.dumps(content, default=_from_numpy))
    as_read.pop("checksum", None)
    write_json(path, as_read | {"checksum": json_checksum(as_read)})


def write_array(path: Path, array: np.ndarray) -> None:
    """Write a .npy file that ends in a checksum. `np.load` ignores it, and `read_array` verifies it."""
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    with replacing(path) as scratch:
        scratch.write_bytes(content.getvalue() + hashlib.sha256(content.getvalue()).digest())


def read_array(path: Path, cure: str) -> np.ndarray:
    """Read a .npy file, and verify its checksum if it has one."""
    try:
        content = io.BytesIO(path.read_bytes())
        array = np.load(content, allow_pickle=False)
    except FileNotFoundError:
        raise DamagedFile(f"{path} is missing. {cure}") from None
    except (ValueError, EOFError, SyntaxError, TypeError, tokenize.TokenError):
        raise DamagedFile(f"{path} is damaged. {cure}") from None
    checksum = hashlib.sha256(content.getvalue()[: content.tell()]).digest()
    if content.read() not in (b"", checksum):
        raise DamagedFile(f"{path} is damaged: its checksum does not match. {cure}")
    return array


def json_checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=_from_numpy).encode()).hexdigest()[:32]


def file_checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def read_versioned_json(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read a JSON object whose `format` is at most `version`, and verify its checksum if it has one."""
    cure = f"Restore it, or make the {kind} again."
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path.parent} is not a {kind}: it has no {path.name}.") from None
    except (ValueError, RecursionError) as error:
        raise DamagedFile(f"{path} is damaged ({error}). {cure}") from None
    found = content.get("format") if isinstance(content, Mapping) else None
    if not isinstance(found, int):
        raise DamagedFile(f"{path} has no format number: it is damaged, or not part of a {kind}. {cure}")
    stored = content.pop("checksum", None)
    is_whole = stored is None or stored == json_checksum(content)
    if found > version:
        raise InputError(
            f"{path} is in {kind} format {found}, and this jaxchild reads up to {version}. Upgrade jaxchild"
            + ("." if is_whole else ", or restore the file if it is damaged.")
        )
    if not is_whole:
        raise DamagedFile(f"{path} is damaged or was edited: its checksum does not match. {cure}")
    return content


@contextmanager
def run_lock(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Lock the folder, or refuse at once if another process has. Locks may nest within one process.

    Locking closes the folder to other users, and removes the partial files of killed writers.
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
            # Another process may be writing a study's run or a run's control, so clean it under its own lock.
            folders.clear()
            with suppress(InputError, OSError), run_lock(parent):
                pass
        else:
            for name in fnmatch.filter(folders + files, f"{PARTIAL}*"):
                remove(Path(parent, name))


def _acquired(path: Path) -> BaseFileLock:
    """Prefer the system's lock, which ends with its process, to a marker file, which outlives a kill."""
    lock: BaseFileLock = FileLock(path, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        lock = SoftFileLock(path.with_name(_MARKER_NAME), blocking=False)
        lock.acquire()
    return lock
