"""Public data sets by name: from JAXCHILD_DATA, from the cache, or from their pinned addresses."""

import atexit
import hashlib
import json
import logging
import os
import shutil
import tempfile
import warnings
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from data_pipelines.records import some_of
from jaxchild.errors import InputError, unknown_name
from jaxchild.files import make_private_folder
from jaxchild.machine import cache_folder


class _DataSet(NamedTuple):
    repository: str
    commit: str
    folder: str
    credit: str


_HOST = "https://raw.githubusercontent.com"
_DATA_SETS = {
    "ud-childes": _DataSet(
        "UniversalDependencies/UD_English-CHILDES",
        "1036d3e0348f4a3c867d2951ecc9228c0ca9095f",
        "not-to-release/CHILDES_gold",
        "UD English-CHILDES: Yang, Ju, Bu, Liu & Schneider (2025), CC BY-SA 4.0; CHILDES: MacWhinney (2000).",
    ),
    "zorro": _DataSet(
        "phueb/Zorro",
        "687ba433e91a3815e8204a8fc0cf0577303b1660",
        "sentences/babyberta",
        "Zorro: Huebner et al. (2021), MIT licence.",
    ),
    "blimp": _DataSet(
        "alexwarstadt/blimp",
        "3e56b06fcabca9b30822fc66435fca6b1aa40bb1",
        "data",
        "BLiMP: Warstadt et al. (2020), CC BY 4.0.",
    ),
}
PUBLIC_NAMES = tuple(_DATA_SETS)
PUBLIC_CORPORA = ("ud-childes",)


def public_credit(name: str) -> str:
    """Say whom to cite for a public data set, and give its licence.

    Args:
        name: `ud-childes`, `zorro` or `blimp`.

    Returns:
        One line of text.

    Example:
        >>> public_credit("zorro")
        'Zorro: Huebner et al. (2021), MIT licence.'
    """
    return _data_set(name).credit


def public_data(name: str, *, download: bool = True) -> Path | None:
    """Find a public data set in `JAXCHILD_DATA` or in the cache, or else download it.

    Args:
        name: `ud-childes`, `zorro` or `blimp`.
        download: Whether to download what is missing.

    Returns:
        Its folder. None if it is not here and `download` is false.

    Example:
        >>> suite = jaxchild.evaluation.read_suite(public_data("zorro"))
    """
    data_set = _data_set(name)
    checksums = _checksums(name)
    if (root := os.environ.get("JAXCHILD_DATA")) and (own := Path(root).expanduser() / name).is_dir():
        if changed := _differing(own, checksums):
            warnings.warn(
                f"{own} is not the published {name}: missing or changed are {some_of(changed, 3)}.",
                stacklevel=2,
            )
        return own
    if not _differing(cache_folder() / name, checksums):
        return cache_folder() / name
    if not download:
        return None
    folder = writable_folder(cache_folder() / name)
    if needed := _differing(folder, checksums):
        _download(name, data_set, {file: checksums[file] for file in needed}, folder)
    return folder


@cache
def writable_folder(folder: Path) -> Path:
    """Return this folder of the cache or, if it cannot be written, a temporary one."""
    try:
        make_private_folder(folder)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="jaxchild-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _data_set(name: str) -> _DataSet:
    if name not in _DATA_SETS:
        raise unknown_name("public data set", name, _DATA_SETS)
    return _DATA_SETS[name]


def _checksums(name: str) -> dict[str, str]:
    return json.loads(files("data_pipelines").joinpath("public_checksums.json").read_text("utf-8"))[name]


def _differing(folder: Path, checksums: dict[str, str]) -> list[str]:
    return [
        file
        for file, checksum in checksums.items()
        if not (folder / file).is_file()
        or hashlib.sha256((folder / file).read_bytes()).hexdigest() != checksum
    ]


def _download(name: str, data_set: _DataSet, checksums: dict[str, str], cache: Path) -> None:
    address = f"{_HOST}/{data_set.repository}/{data_set.commit}/{data_set.folder}"
    cure = f"Try again, or copy its files to a folder DIR/{name} and set JAXCHILD_DATA=DIR."
    try:
        import pooch
    except ImportError:
        raise InputError(f"Downloading {name} needs pooch (pip install pooch). {cure}") from None
    pooch.get_logger().setLevel(logging.WARNING)
    for file, checksum in checksums.items():
        try:
            # pooch downloads under a temporary name, and renames the file only if its checksum is right.
            pooch.retrieve(f"{address}/{file}", f"sha256:{checksum}", fname=file, path=cache)
        except ValueError:
            raise InputError(f"{address}/{file} arrived with the wrong checksum. {cure}") from None
        except OSError as error:
            raise InputError(
                f"Could not download {address}/{file} ({type(error).__name__}). {cure}"
            ) from None
