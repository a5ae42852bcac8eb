"""Scores that were computed once, kept under a digest of all that they depend on."""

import hashlib
import json
import warnings
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxchild.errors import DamagedFile
from jaxchild.files import read_array, write_array

# Raise this when a change to the code changes a cached score.
CACHE_FORMAT = 3
# What a folder refused is held in memory, so that the evaluation can finish.
_unwritten: dict[Path, dict[str, np.ndarray]] = {}


def digest(*parts: Any) -> str:
    """A name for these values: JSON's own, arrays, sets and dataclasses."""
    return hashlib.sha256(json.dumps(parts, default=_as_json).encode()).hexdigest()[:32]


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if is_dataclass(value):
        return type(value).__name__, [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, Mapping | Set):
        return dict(value) if isinstance(value, Mapping) else sorted(value)
    raise TypeError(f"A {type(value).__name__} has no digest.")


def store(folder: Path, name: str, scores: np.ndarray) -> None:
    try:
        write_array(folder / f"{name}.npy", scores)
    except OSError as error:
        if folder not in _unwritten:
            warnings.warn(
                f"Scores cannot be kept in {folder} ({error.strerror}) for next time.", stacklevel=2
            )
        _unwritten.setdefault(folder, {})[name] = scores


def has(folder: Path, name: str) -> bool:
    try:
        return name in _unwritten.get(folder, ()) or (folder / f"{name}.npy").exists()
    except PermissionError:
        return False


def load(folder: Path, name: str) -> np.ndarray | None:
    """The stored scores, or None if there are none or they are damaged."""
    if name in _unwritten.get(folder, ()):
        return _unwritten[folder][name].copy()
    if has(folder, name):
        try:
            return read_array(folder / f"{name}.npy", "Its scores are computed again.")
        except DamagedFile as error:
            warnings.warn(str(error), stacklevel=2)
            (folder / f"{name}.npy").unlink()
    return None
