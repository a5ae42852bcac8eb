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
from pathlib import Path

from data_pipelines.records import check_choice, some_of
from jaxchild.errors import InputError
from jaxchild.files import make_private_folder
from jaxchild.machine import cache_folder

_HOST = "https://raw.githubusercontent.com"
# Each is OWNER/REPOSITORY/COMMIT/FOLDER.
_ADDRESSES = {
    "ud-childes": "UniversalDependencies/UD_English-CHILDES/1036d3e0348f4a3c867d2951ecc9228c0ca9095f/"
    "not-to-release/CHILDES_gold",
    "zorro": "phueb/Zorro/687ba433e91a3815e8204a8fc0cf0577303b1660/sentences/babyberta",
    "blimp": "alexwarstadt/blimp/3e56b06fcabca9b30822fc66435fca6b1aa40bb1/data",
    "posh": "xiulinyang/posh-bench/530fcd7/posh",
}
_CREDITS = {
    "ud-childes": "UD English-CHILDES: Yang, Ju, Bu, Liu & Schneider (2025), CC BY-SA 4.0; "
    "CHILDES: MacWhinney (2000).",
    "zorro": "Zorro: Huebner et al. (2021), MIT licence.",
    "blimp": "BLiMP: Warstadt et al. (2020), CC BY 4.0.",
    "posh": "PoSH-Bench: Yang, Bisazza, Schneider & Wilcox (2026). No licence is stated.",
}
PUBLIC_NAMES = tuple(_ADDRESSES)
PUBLIC_CORPORA = ("ud-childes",)


def public_credit(name: str) -> str:
    """Return a line that says whom to cite for `ud-childes`, `zorro`, `blimp` or `posh`, and its licence.

    Example:
        >>> public_credit("zorro")
        'Zorro: Huebner et al. (2021), MIT licence.'
    """
    check_choice("public data set", name, PUBLIC_NAMES)
    return _CREDITS[name]


def public_data(name: str, *, download: bool = True) -> Path | None:
    """Return the folder of `ud-childes`, `zorro`, `blimp` or `posh`, from `JAXCHILD_DATA` or the cache.

    A data set that is in neither is downloaded. If `download` is false, the result is then None.

    Example:
        >>> suite = jaxchild.evaluation.read_suite(public_data("zorro"))
    """
    check_choice("public data set", name, PUBLIC_NAMES)
    checksums = _checksums(name)
    if (root := os.environ.get("JAXCHILD_DATA")) and (own := Path(root).expanduser() / name).is_dir():
        if changed := _differing(own, checksums):
            message = f"{own} is not the published {name}: missing or changed are {some_of(changed, 3)}."
            warnings.warn(message, stacklevel=2)
        return own
    if not _differing(cache_folder() / name, checksums):
        return cache_folder() / name
    if not download:
        return None
    folder = writable_folder(cache_folder() / name)
    if needed := _differing(folder, checksums):
        _download(name, {file: checksums[file] for file in needed}, folder)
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


def _checksums(name: str) -> dict[str, str]:
    return json.loads(Path(__file__).with_name("public_checksums.json").read_text("utf-8"))[name]


def _differing(folder: Path, checksums: dict[str, str]) -> list[str]:
    present = (file for file in checksums if (folder / file).is_file())
    found = {file: hashlib.sha256((folder / file).read_bytes()).hexdigest() for file in present}
    return [file for file, checksum in checksums.items() if found.get(file) != checksum]


def _download(name: str, checksums: dict[str, str], cache: Path) -> None:
    cure = f"Try again, or copy its files to a folder DIR/{name} and set JAXCHILD_DATA=DIR."
    try:
        import pooch
    except ImportError:
        raise InputError(f"Downloading {name} needs pooch (pip install pooch). {cure}") from None
    pooch.get_logger().setLevel(logging.WARNING)
    for file, checksum in checksums.items():
        address = f"{_HOST}/{_ADDRESSES[name]}/{file}"
        try:
            # pooch downloads under a temporary name, and renames the file only if its checksum is right.
            pooch.retrieve(address, f"sha256:{checksum}", fname=file, path=cache)
        except ValueError:
            raise InputError(f"{address} arrived with the wrong checksum. {cure}") from None
        except OSError as error:
            raise InputError(f"Could not download {address} ({type(error).__name__}). {cure}") from None
