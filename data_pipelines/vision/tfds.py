"""A corpus and its features as a TensorFlow Datasets (TFDS) data set.

Its records can only be read in order, so it is unpacked into the cache for training.
"""

import hashlib
import io
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock

from data_pipelines.feed import load_tensorflow, load_tfds
from data_pipelines.public import writable_folder
from data_pipelines.records import PathName
from data_pipelines.vision.store import StoreWriter, corpus_folder
from jaxchild.data.corpus import SPLITS, Corpus, Utterance, described_corpus, is_corpus, load_corpus
from jaxchild.data.features import FOLDER, Features, load_features, scene_fingerprint
from jaxchild.errors import InputError
from jaxchild.files import keep_private, make_private_folder, scratch_beside
from jaxchild.machine import cache_folder

_Loaded = TypeVar("_Loaded")
NAME, VERSION = "jaxchild_corpus", "1.0.0"
KEY, FORMAT = "jaxchild", 2
_CURE = "Copy it again, or make it again with `jaxchild package`."


def package(corpus: PathName, out: PathName, *, quiet: bool = True) -> Path:
    """Package a corpus and its features for TensorFlow Datasets.

    This is `jaxchild package`. It never replaces a data set that is there. It returns `out`, which
    `tfds.load` takes as `data_dir` and `open_corpus` as its source.

    Args:
        corpus: The folder of a prepared corpus, with its features.
        out: The folder to write to, which TFDS calls data_dir.
        quiet: Print nothing. If false, say what is done, and how to read the result.

    Example:
        >>> dataset = tfds.load("jaxchild_corpus", data_dir=package("corpora/album", "tfds/album"))
    """
    folder, out = corpus_folder(corpus), Path(out).expanduser()
    prepared = load_corpus(folder)
    features = load_features(folder, prepared)
    # TFDS would silently keep the old data set, as if it were this corpus.
    if any((out / NAME).glob("*/dataset_info.json")):
        raise InputError(f"{out / NAME} already holds a data set. Choose another --out, or remove it.")
    builder = _builder(_require_tfds("Packaging"), prepared, features)
    if not quiet:
        print(f"Packaging {len(prepared.utterances):,} utterances.", flush=True)
    make_private_folder(out / NAME)
    try:
        with redirect_stdout(io.StringIO()):  # TFDS says "Downloading", though nothing is
            builder(data_dir=out.resolve()).download_and_prepare()
    except load_tensorflow().errors.OpError as error:  # TensorFlow's own kind of OSError
        raise InputError(f"{out} cannot be written: {error.message}. Check that the disk has room.") from None
    keep_private(out / NAME, *(out / NAME).rglob("*"))
    if not quiet:
        call = f'tfds.load("{NAME}", data_dir="{out}")'
        print(f"Saved in {out / NAME}. Read it with {call}, or as --data {out}")
    return out


def _builder(tfds: Any, corpus: Corpus, features: Features) -> Any:
    """Return the class that writes this corpus. It is defined here because TensorFlow is slow to import."""
    described = {
        "format": FORMAT,
        "corpus": corpus.header(),
        "scenes": scene_fingerprint(corpus),
        "utterances": len(corpus.utterances),
        "fingerprint": features.fingerprint,
        "shape": features.vectors.shape,
        "encoder": dict(features.encoder),
        "mean": features.mean.tolist(),
    }
    kinds, frames = tfds.features, (None, *features.vectors.shape[1:])
    fields = {
        "id": np.int64,
        "tokens": kinds.Sequence(kinds.Text()),
        "tags": kinds.Sequence(kinds.Text()),
        "session": kinds.Text(),
        # As bytes: TFRecord has no half floats, and the files would double.
        "vectors": kinds.Tensor(shape=frames, dtype=np.float16, encoding="bytes"),
        "first_row": np.int64,
        "utterance": kinds.Text(),
    }

    def example(number: int) -> dict[str, Any]:
        utterance, (first, count) = corpus.utterances[number], features.spans[number]
        return {
            "id": number,
            "tokens": utterance.tokens,
            "tags": utterance.tags or (),
            "session": utterance.session,
            "vectors": np.asarray(features.vectors[first : first + count]),
            "first_row": first,
            "utterance": json.dumps(asdict(utterance), ensure_ascii=False),
        }

    # The class is not registered, so that `tfds.load` reads the files and needs none of this code.
    class CorpusBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore
        name, VERSION = NAME, tfds.core.Version(VERSION)

        def _info(self) -> Any:
            about = f"The utterances of {corpus.name}, with the features of their frames."
            layout, metadata = kinds.FeaturesDict(fields), tfds.core.MetadataDict({KEY: described})
            return tfds.core.DatasetInfo(builder=self, description=about, features=layout, metadata=metadata)

        def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
            return {split: self._generate_examples(split) for split in SPLITS if corpus.split(split)}

        def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, Any]]]:
            return ((n, example(n)) for n, each in enumerate(corpus.utterances) if each.split == split)

    return CorpusBuilder


def _require_tfds(purpose: str) -> Any:
    try:
        return load_tfds()
    except ModuleNotFoundError as error:
        cure = "Run: pip install tensorflow tensorflow-datasets importlib_resources"
        raise InputError(f"{purpose} needs {error.name}. {cure}") from None


def unpacked(path: Path) -> Path:
    """Return the prepared corpus that a TFDS folder holds. Any other path is returned as it is."""
    candidates = (path, path / VERSION, path / NAME / VERSION)
    folder = next((inner for inner in candidates if (inner / "dataset_info.json").is_file()), None)
    if folder is None or is_corpus(path):
        return path
    try:
        described = json.loads((folder / "metadata.json").read_bytes())[KEY]
        is_newer = described["format"] > FORMAT
    except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{folder} is a TFDS data set without jaxchild's metadata.json. {_CURE}") from None
    if is_newer:
        raise InputError(f"{folder} was packaged by a newer jaxchild. Upgrade jaxchild.")
    key = hashlib.sha256(json.dumps(described).encode()).hexdigest()[:24]
    copy = writable_folder(cache_folder() / "tfds") / key
    if copy.exists():
        return copy
    with FileLock(copy.parent.with_suffix(".lock")), scratch_beside(copy) as scratch:
        if not copy.exists():  # another process may have unpacked it meanwhile
            print(f"Unpacking {folder} into {copy}", file=sys.stderr)
            _unpack(folder, described, scratch).rename(copy)
    return copy


def load_unpacked(path: Path, load: Callable[[Path], _Loaded]) -> _Loaded:
    """Load from a prepared corpus, or from a TFDS folder's copy, which is unpacked again if it is damaged."""
    folder = unpacked(path)
    try:
        return load(folder)
    except InputError:
        if folder == path:
            raise
        shutil.rmtree(folder, ignore_errors=True)
        return load(unpacked(path))


def _unpack(folder: Path, described: dict[str, Any], scratch: Path) -> Path:
    shape = described["shape"]
    utterances, spans = {}, np.zeros((described["utterances"], 2), np.int64)
    writer = StoreWriter(scratch, (shape[1], shape[2]), {}, overwrite=True)
    writer.check_room(shape[0])
    for example in _examples(folder):
        number, first = int(example["id"]), int(example["first_row"])
        utterances[number] = Utterance(**json.loads(example["utterance"]))
        spans[number] = first, len(example["vectors"])
        writer.write(first, example["vectors"], str(folder))
    corpus = described_corpus(tuple(utterances[number] for number in sorted(utterances)), described["corpus"])
    if scene_fingerprint(corpus) != described["scenes"]:
        raise InputError(f"{folder} has lost or changed some utterances. {_CURE}")
    writer.finish(corpus, spans, np.array(described["mean"]), described["encoder"], {})
    if load_features(scratch, corpus).fingerprint != described["fingerprint"]:
        raise InputError(f"The features in {folder} are not those that were packaged. {_CURE}")
    # A corpus is saved only in a new folder, so the features join it afterwards.
    corpus.save(scratch / "corpus")
    (scratch / FOLDER).rename(scratch / "corpus" / FOLDER)
    return scratch / "corpus"


def _examples(folder: Path) -> Iterator[dict[str, Any]]:
    tfds = _require_tfds(f"Reading {folder}")
    try:
        builder = tfds.builder_from_directory(os.fspath(folder.resolve()))
        for split in builder.info.splits:
            # TFDS would keep a small data set in memory for a second pass.
            once = tfds.ReadConfig(try_autocache=False)
            yield from builder.as_dataset(split=split, read_config=once).as_numpy_iterator()
    except (load_tensorflow().errors.OpError, ValueError, OSError) as error:
        raise InputError(f"{folder} is cut short or damaged ({type(error).__name__}). {_CURE}") from None
