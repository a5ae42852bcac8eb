"""What was in view during each utterance, as vectors, and their format on disk."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from jaxtyping import Float16, Int64

from jaxchild.data.corpus import Corpus
from jaxchild.errors import DamagedFile, InputError
from jaxchild.files import read_versioned_json

FORMAT = 1
FOLDER, UNFINISHED_FOLDER, HEADER = "features", "features.unfinished", "features.json"
# The corpus's subfolder for a second store, made by an untrained image network.
UNTRAINED = "untrained"
_FRAMES_CHECKED = 64


@dataclass(frozen=True, eq=False)
class Features:
    """Encoded frames. View 0 is the plain frame, and the others are augmented.

    `mean` encodes the mean training image, and stands in where there is no frame. `spans` holds each
    utterance's first row of `vectors` and its number of rows, in corpus order; utterances may share rows.
    `encoder` has at least `name` and `synthetic`. `fingerprint` changes when any of the arrays does.
    """

    vectors: Float16[np.ndarray, "frame view width"] = field(repr=False)
    mean: Float16[np.ndarray, " width"] = field(repr=False)
    spans: Int64[np.ndarray, "utterance 2"] = field(repr=False)
    encoder: Mapping[str, Any]
    fingerprint: str

    def __post_init__(self) -> None:
        vectors, mean, spans = self.vectors, self.mean, self.spans
        if vectors.ndim != 3 or vectors.dtype != np.float16 or not vectors.size:
            raise InputError(f"'vectors' must be float16 [frame, view, width], not {_kind(vectors)}")
        if mean.shape != vectors.shape[2:] or mean.dtype != np.float16:
            raise InputError(f"'mean' must be float16 [{vectors.shape[2]}], not {_kind(mean)}")
        if spans.shape[1:] != (2,) or spans.dtype != np.int64:
            raise InputError(f"'spans' must be int64 [utterance, 2], not {_kind(spans)}")
        if (spans < 0).any() or (spans.sum(axis=1) > len(vectors)).any():
            raise InputError(f"'spans' reach outside the {len(vectors):,} frames")
        # A sample is enough: a store checks every vector when it is written, and its checksum when opened.
        sample = vectors[:: max(len(vectors) // _FRAMES_CHECKED, 1)]
        if not (np.isfinite(mean).all() and np.isfinite(sample).all()):
            raise InputError("some values are NaN, or beyond float16's limit of 65,504")


def _kind(array: np.ndarray) -> str:
    return f"{array.dtype} {list(array.shape)}"


def scene_fingerprint(corpus: Corpus) -> str:
    """A hash of the corpus's words and splits, and of all that decides which frames go with them."""
    digest = hashlib.sha256(corpus.fingerprint.encode())
    for utterance in corpus.utterances:
        times = [None if time is None else float(time) for time in (utterance.start, utterance.end)]
        digest.update(json.dumps([utterance.session, *times, utterance.images]).encode())
    return digest.hexdigest()


def index_checksum(mean: np.ndarray, spans: np.ndarray) -> str:
    return hashlib.sha256(mean.tobytes() + spans.tobytes()).hexdigest()


def store_fingerprint(path: Path, index: str) -> str:
    """Hash every vector in the file, with their shape and the `index_checksum`."""
    vectors = np.load(path, mmap_mode="r")
    if not vectors.flags.c_contiguous:
        raise ValueError(f"{path.name} is not in row order")
    with path.open("rb") as stream:
        stream.seek(vectors.offset)
        start = f"{list(vectors.shape)}{index}".encode()
        return hashlib.file_digest(stream, lambda: hashlib.sha256(start)).hexdigest()


def load_features(
    corpus_folder: str | os.PathLike[str], corpus: Corpus, *, untrained: bool = False
) -> Features:
    """Open the features of a prepared corpus, and verify them. The vectors stay on disk, mapped read-only."""
    folder = Path(corpus_folder, UNTRAINED if untrained else "", FOLDER)
    command = f"jaxchild features {corpus_folder}{' --untrained' if untrained else ''}"
    if not folder.exists():
        if folder.with_name(UNFINISHED_FOLDER).exists():
            raise InputError(f"The features of {corpus_folder} are unfinished. Run `{command}` as before.")
        kind = "untrained image features" if untrained else "image features"
        raise InputError(f"{corpus_folder} has no {kind}. Make them with: {command}")
    header = read_versioned_json(folder / HEADER, "feature store", FORMAT)
    cure = f"Make them again with: {command} --overwrite"
    if header.get("corpus") != scene_fingerprint(corpus):
        cause = "its words, splits, times or images differ"
        raise InputError(f"The features in {folder} were made for another corpus: {cause}. {cure}")
    try:
        vectors = np.load(folder / "vectors.npy", mmap_mode="r")
        mean, spans = (np.load(folder / f"{name}.npy") for name in ("mean", "spans"))
        if list(vectors.shape) != header["shape"] or index_checksum(mean, spans) != header["index_checksum"]:
            raise ValueError(f"the arrays are not those that {HEADER} describes")
        features = Features(vectors, mean, spans, header["encoder"], header["fingerprint"])
        if store_fingerprint(folder / "vectors.npy", header["index_checksum"]) != features.fingerprint:
            raise ValueError("vectors.npy does not match its checksum")
        return features
    # The last three come from NumPy, which parses an array's header as Python.
    except (ValueError, EOFError, KeyError, FileNotFoundError, SyntaxError, TypeError, TokenError) as error:
        raise DamagedFile(f"The features in {folder} are cut short or damaged ({error}). {cure}") from None
