"""What this computer offers: its cores, its memory, and a place for caches."""

import os
from contextlib import suppress
from pathlib import Path

from jaxchild.files import keep_private, make_private_folder

_ASSUMED_HOST_BYTES = 8 * 2**30


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def host_bytes() -> int:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):  # Windows
        return _ASSUMED_HOST_BYTES


def cache_folder() -> Path:
    """Return the folder for caches, closed to other users, as it holds prepared transcripts."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxchild"
    with suppress(OSError):  # a home that is full or read-only
        make_private_folder(folder)
    keep_private(folder)
    return folder
