"""Open the corpus and the features that `--data` names. Transcripts are prepared once, and then cached."""

import hashlib
import os
import shutil
import sys
import warnings
from contextlib import ExitStack, suppress
from functools import cache, partial
from importlib.metadata import distributions
from pathlib import Path

import jaxchild.data
from data_pipelines.build import locate, read_corpus, too_small
from data_pipelines.readers import source_files
from data_pipelines.readers.datasets import FLICKR_LISTS, are_utterances
from data_pipelines.records import Log, Options
from data_pipelines.summary import summary_warnings
from data_pipelines.vision.tfds import load_unpacked, unpacked
from jaxchild.data.corpus import HEADER, LINES, Corpus, is_corpus, load_corpus
from jaxchild.data.features import Features, load_features
from jaxchild.errors import DamagedFile, InputError
from jaxchild.files import json_checksum, make_private_folder
from jaxchild.machine import cache_folder

_MOST_ENTRIES = 20
_LIBRARIES = ("spacy", "numpy", "chardet", "openpyxl", "conllu", "praatio")
# Readers also use these files if they lie beside a transcript, so they are part of the cache's key.
_COMPANIONS = (HEADER, *FLICKR_LISTS.values())


def open_corpus(source: str | os.PathLike[str]) -> Corpus:
    """Return a corpus to train on, with none of its three splits empty. Damage and cautions are warnings.

    `source` is a prepared corpus, a TFDS folder, anything that `jaxchild prepare` reads, or `ud-childes`.
    Transcripts are prepared with the default options, and the result is cached until they change.

    Example:
        >>> corpus = open_corpus("Brown/Sarah")
        >>> corpus.name, len(corpus.utterances)
        ('Sarah', 32854)
    """
    name = os.fspath(source)
    path = Path(name).expanduser()
    if (path / HEADER).is_file() or unpacked(path) != path:
        corpus = load_unpacked(path, load_corpus)
        if problem := too_small([each.split for each in corpus.utterances], corpus.provenance.get("split")):
            raise InputError(f"{name}: {problem}")
        messages = corpus.provenance.get("summary", {}).get("cautions", ())
    else:
        _refuse_half_a_corpus(path)
        corpus = _cached_corpus(name, locate(name))
        messages = summary_warnings(corpus)
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return corpus


def open_features(
    data: str | os.PathLike[str] | None, corpus: Corpus, *, untrained: bool = False
) -> Features:
    """Return the image features that `jaxchild features` made for `corpus`. Their vectors stay on disk.

    `data` is where the corpus was opened from: a prepared corpus's folder, a TFDS folder, or None for the
    demo. `untrained` opens the features that `--untrained` made, for `model.image_network=untrained`.

    Example:
        >>> open_features("corpora/album", open_corpus("corpora/album")).vectors.shape[1:]
        (3, 2048)
    """
    if data is None:
        if untrained:
            raise InputError("The demo's image network is untrained already. Give your own corpus as --data.")
        from data_pipelines.vision.demo import demo_features

        return demo_features(corpus)
    path = Path(data).expanduser()
    if unpacked(path) == path and not is_corpus(path):
        raise InputError(
            f"{data} is not a prepared corpus, so it has no image features. Run:\n"
            f"  jaxchild prepare {data} --out CORPUS\n"
            "  jaxchild features CORPUS --media FOLDER_OF_VIDEOS_OR_IMAGES\n"
            "Then pass --data CORPUS."
        )
    if untrained and not is_corpus(path):
        raise InputError(f"A TFDS folder has one set of features. Give the corpus that {data} was made from.")
    return load_unpacked(path, lambda folder: load_features(folder, corpus, untrained=untrained))


def _refuse_half_a_corpus(folder: Path) -> None:
    """Refuse a corpus that has lost its header, which names its tokenizer and says if it is synthetic."""
    if (folder / LINES).is_file():
        with (folder / LINES).open(encoding="utf-8", errors="replace") as lines:
            first = lines.readline()
        if '"split"' in first and '"session"' in first and are_utterances(first):
            raise DamagedFile(
                f"{folder / HEADER} is missing. Restore it, prepare the corpus again, "
                f"or give {folder / LINES} itself to make a new corpus of it."
            )


def _cached_corpus(name: str, path: Path) -> Corpus:
    """Prepare the source `name`, which lies at `path`, with the default options, unless it is cached."""
    prepare = partial(read_corpus, [name], [path], Options(), for_training=True)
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
        if _content_key(name, path) == key:  # no file changed while it was being read
            make_private_folder(folder)
            # Remove this source's older entries, and the least recently used of the others.
            entries = sorted(folder.iterdir(), key=lambda each: -each.stat().st_mtime)
            others = [each for each in entries if not each.name.startswith(source)]
            for stale in set(entries) - set(others[: _MOST_ENTRIES - 1]):
                shutil.rmtree(stale, ignore_errors=True)
            corpus.save(entry)
    return corpus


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
    versions = [(name, found.version) for name in _LIBRARIES for found in distributions(name=name)]
    return json_checksum([hashlib.sha256(code).hexdigest(), sys.version, versions])
