"""Scores that were computed once, stored under a digest of everything that they depend on."""

import hashlib
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import fields, is_dataclass
from functools import cache
from glob import glob
from pathlib import Path
from typing import Any

import numpy as np

from jaxchild.errors import DamagedFile
from jaxchild.files import read_array, write_array

# Raise this when a change to the code changes a cached score.
CACHE_FORMAT = 3
# Scores that could not be written are held in memory, so that the evaluation can finish.
_unwritten: dict[Path, dict[str, np.ndarray]] = {}


class ScoreCache:
    """A folder with one file for each seed and request. A request is the digest of a call's arguments.

    Attributes:
        requests: those that have been looked up so far.
    """

    def __init__(self, folder: Path, identity: Callable[[int | None], Any] | None = None) -> None:
        """`identity(seed)` gives all that the seed's scores depend on. Without it, the request says all."""
        self._folder = folder
        self._prefix = cache(lambda seed: f"{digest(CACHE_FORMAT, identity(seed))}-" if identity else "")
        self.requests: set[str] = set()

    def load(self, seed: int | None, request: str) -> np.ndarray | None:
        """Return the stored scores, or None if there are none or they are damaged."""
        self.requests.add(request)
        path = self._path(seed, request)
        if path.name in _unwritten.get(self._folder, ()):
            return _unwritten[self._folder][path.name].copy()
        # Here and below, the methods of `Path` would raise in a folder that cannot be read.
        if os.path.exists(path):  # noqa: PTH110
            try:
                return read_array(path, "Its scores are computed again.")
            except DamagedFile as error:
                warnings.warn(str(error), stacklevel=2)
        return None

    def store(self, seed: int | None, request: str, scores: np.ndarray) -> None:
        path = self._path(seed, request)
        try:
            write_array(path, scores)
        except OSError as error:
            if self._folder not in _unwritten:
                warnings.warn(
                    f"Scores cannot be kept in {self._folder} ({error.strerror}) for next time.", stacklevel=2
                )
            _unwritten.setdefault(self._folder, {})[path.name] = scores

    def has_any(self, seed: int) -> bool:
        return bool(glob(self._path(seed, "*").name, root_dir=self._folder))  # noqa: PTH207

    def has(self, seed: int | None, requests: Iterable[str]) -> bool:
        """Whether there are some requests, and the folder has the seed's scores for them all."""
        paths = [self._path(seed, request) for request in requests]
        return bool(paths) and all(map(os.path.exists, paths))

    def _path(self, seed: int | None, request: str) -> Path:
        return self._folder / f"{self._prefix(seed)}{request}.npy"


def digest(*parts: Any) -> str:
    """Return a checksum of these values, which may be JSON's types, arrays, sets and dataclasses."""
    return hashlib.sha256(json.dumps(parts, default=_as_json).encode()).hexdigest()[:32]


def _as_json(value: Any) -> Any:
    if hasattr(value, "__array__"):
        value = np.asarray(value)
        if value.dtype == object:  # its bytes are only addresses
            return value.tolist()
        return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if is_dataclass(value):
        return type(value).__name__, [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, Mapping | Set):
        return dict(value) if isinstance(value, Mapping) else sorted(value)
    raise TypeError(f"A {type(value).__name__} has no digest.")
