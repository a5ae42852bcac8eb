"""Prepared transcripts, kept so that the next command need not read and tokenise them again."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import jaxchild.data
from data_pipelines.readers.captions import FLICKR_LISTS
from data_pipelines.readers.paths import source_files
from data_pipelines.records import Log
from jaxchild.data.corpus import HEADER, Corpus, load_corpus
from jaxchild.errors import InputError
from jaxchild.files import json_checksum, make_private_folder
from jaxchild.machine import cache_folder

_MOST_ENTRIES = 20
_LIBRARIES = ("spacy", "numpy", "chardet", "openpyxl", "conllu", "praatio")
# Readers also look at these, where they lie beside a file.
_COMPANIONS = (HEADER, *FLICKR_LISTS.values())


def cached_corpus(name: str, path: Path, prepare: Callable[[], Corpus]) -> Corpus:
    """Return what `prepare` makes of the source `name`, which lies at `path`, with the default options."""
    if os.environ.get("JAXCHILD_NO_CACHE", "") not in ("", "0") or (key := _content_key(name, path)) is None:
        return prepare()
    folder = cache_folder() / "transcripts"
    source = json_checksum([name, str(path.resolve())])[:16]
    entry = folder / f"{source}-{key}"
    with suppress(InputError, OSError):  # absent or damaged
        corpus = load_corpus(entry)
        with suppress(OSError):
            os.utime(entry)
        return corpus
    corpus = prepare()
    # A cache that is full, read-only or in use must not stop the work.
    with suppress(InputError, OSError):
        if _content_key(name, path) == key:  # or a file changed while it was read
            make_private_folder(folder)
            _make_room(folder, source)
            corpus.save(entry)
    return corpus


def _make_room(folder: Path, source: str) -> None:
    """Remove what this source gave before, and whatever has not been used for longest."""
    entries = sorted(folder.iterdir(), key=lambda entry: -entry.stat().st_mtime)
    others = [entry for entry in entries if not entry.name.startswith(source)]
    for entry in set(entries) - set(others[: _MOST_ENTRIES - 1]):
        shutil.rmtree(entry, ignore_errors=True)


def _content_key(name: str, path: Path) -> str | None:
    """Hash all that decides the corpus and its summary. None if some file cannot be read."""
    log = Log()
    try:
        with ExitStack() as archives:
            files = source_files([path], archives, log)
            in_each_folder = {file.path.parent: file for file in files}.values()
            files += filter(None, (file.beside(other) for file in in_each_folder for other in _COMPANIONS))
            contents = [(f.name, str(f.path), f.session, hashlib.sha256(f.read()).hexdigest()) for f in files]
    except InputError:
        return None
    return json_checksum([name, contents, log.damage, log.cautions, _program_key()])


@cache
def _program_key() -> str:
    """Hash the code, which holds the default options, and the versions of the libraries that it calls."""
    folders = (Path(__file__).parent, Path(jaxchild.data.__file__).parent)
    code = b"".join(path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))
    return json_checksum([hashlib.sha256(code).hexdigest(), sys.version, *_versions()])


def _versions() -> Iterator[str]:
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            yield f"{library} {version(library)}"
