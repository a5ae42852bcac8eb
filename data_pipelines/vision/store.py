"""Write a feature store. It is built in a separate folder, which is renamed only when it is complete."""

import json
import os
import shutil
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Float16, Int64

from data_pipelines.records import FEW_UTTERANCES, PathName
from data_pipelines.summary import indented
from data_pipelines.vision.clips import NOTHING_TO_SHOW, Problem
from jaxchild.data import features as stores
from jaxchild.data.corpus import SPLITS, Corpus, is_corpus
from jaxchild.data.features import FOLDER, HEADER, UNFINISHED_FOLDER, Features
from jaxchild.errors import InputError
from jaxchild.files import keep_private, make_private_folder, replacing, write_versioned_json

_CHECKPOINT = "checkpoint.npz"
_FLOAT16 = np.dtype("<f2")
_MOST_STORED = 10_000
_Json = Mapping[str, Any]
_Spans = Int64[np.ndarray, "utterance 2"]


class Job(NamedTuple):
    """The features to make: those of `corpus`, in a store under `folder`."""

    folder: Path
    corpus: Corpus
    overwrite: bool
    max_lost: float


class StoreWriter:
    """`recipe` holds all that determines the vectors. Unfinished work is resumed only if it is the same."""

    def __init__(self, parent: Path, frame_shape: tuple[int, int], recipe: _Json, *, overwrite: bool) -> None:
        self._folder = parent / UNFINISHED_FOLDER
        self._vectors = self._folder / "vectors.npy"
        self._frame_shape = frame_shape
        self._recipe = json.loads(json.dumps(recipe))
        self.frame_bytes = frame_shape[0] * frame_shape[1] * _FLOAT16.itemsize
        self.frames = self._appended_checksum = 0
        self.resumed = self._resume(overwrite)
        if not self.resumed:
            shutil.rmtree(self._folder, ignore_errors=True)
            make_private_folder(self._folder)
            self._vectors.touch()
            keep_private(self._vectors)
        self._start = self._flush()

    def _resume(self, overwrite: bool) -> dict[str, np.ndarray]:
        if not (self._folder / _CHECKPOINT).exists():
            return {}
        try:
            with np.load(self._folder / _CHECKPOINT) as stored:
                saved = dict(stored)
            before, frames = json.loads(str(saved.pop("recipe"))), int(saved.pop("frames"))
            if changed := [key for key, value in self._recipe.items() if before.get(key) != value]:
                raise ValueError(f"they were begun with other {' and '.join(changed)}")
            start, size, checksum = self._flush(), frames * self.frame_bytes, 0
            if self._vectors.stat().st_size < start + size:
                raise ValueError("vectors.npy is cut short")
            os.truncate(self._vectors, start + size)
            with self._vectors.open("rb") as stream:
                stream.seek(start)
                while block := stream.read(2**24):
                    checksum = zlib.crc32(block, checksum)
            if checksum != saved.pop("checksum", checksum):
                raise ValueError("vectors.npy is damaged")
        except Exception as error:  # NumPy passes on whatever zipfile raises
            if overwrite:
                return {}
            cure = "Run the command as it was, or pass --overwrite to start again."
            raise InputError(f"The features in {self._folder} cannot be resumed: {error}. {cure}") from None
        self.frames, self._appended_checksum = frames, checksum
        return saved

    def check_room(self, frames: int) -> None:
        needed, free = frames * self.frame_bytes, shutil.disk_usage(self._folder).free
        if needed > free:
            sizes = f"{needed / 1e9:.1f} GB more, and the disk of {self._folder} has {free / 1e9:.1f} GB"
            raise InputError(f"The features need {sizes}. Make room, move the corpus, or use fewer --views.")

    def append(self, vectors: Float[np.ndarray, "frame view width"], source: str) -> tuple[int, int]:
        """Add frames, and return their span."""
        first = self.frames if len(vectors) else 0
        self.write(first, vectors, source)
        return first, len(vectors)

    def write(self, first: int, vectors: Float[np.ndarray, "frame view width"], source: str) -> None:
        content = _as_float16(vectors, source).reshape(len(vectors), *self._frame_shape).tobytes()
        with self._vectors.open("rb+") as stream:
            stream.seek(self._start + first * self.frame_bytes)
            stream.write(content)
        self._appended_checksum = zlib.crc32(content, self._appended_checksum)
        self.frames = max(self.frames, first + len(vectors))

    def checkpoint(self, state: _Json) -> None:
        """Save the frames so far to disk. A later writer finds `state` in `resumed`."""
        self._flush()
        recipe, checksum = json.dumps(self._recipe), self._appended_checksum
        with replacing(self._folder / _CHECKPOINT) as scratch:
            np.savez(scratch, recipe=recipe, frames=self.frames, checksum=checksum, **state)

    def _flush(self) -> int:
        """Write the header, and return where the vectors start."""
        # NumPy pads the header so that the first axis can grow in place.
        header = {"descr": _FLOAT16.str, "fortran_order": False, "shape": (self.frames, *self._frame_shape)}
        with self._vectors.open("rb+") as stream:
            np.lib.format.write_array_header_1_0(stream, header)
            stream.flush()
            os.fsync(stream.fileno())
            return stream.tell()

    def finish(
        self, corpus: Corpus, spans: _Spans, mean: Float[np.ndarray, " width"], encoder: _Json, report: _Json
    ) -> None:
        mean, shape = _as_float16(mean, "the mean image"), [self.frames, *self._frame_shape]
        checksum = stores.index_checksum(mean, spans)
        self._flush()
        for name, array in (("spans", spans), ("mean", mean)):
            with replacing(self._folder / f"{name}.npy") as scratch:
                np.save(scratch, array)
        header = {
            "format": stores.FORMAT,
            "corpus": stores.scene_fingerprint(corpus),
            "fingerprint": stores.store_fingerprint(self._vectors, checksum),
            "index_checksum": checksum,
            "shape": shape,
            "encoder": dict(encoder),
            "report": dict(report),
        }
        write_versioned_json(self._folder / HEADER, header)
        finished, replaced = self._folder.with_name(FOLDER), self._folder.with_name(f".replaced-{FOLDER}")
        shutil.rmtree(replaced, ignore_errors=True)
        if finished.exists():
            finished.rename(replaced)
        self._folder.rename(finished)
        (finished / _CHECKPOINT).unlink(missing_ok=True)
        shutil.rmtree(replaced, ignore_errors=True)


class Tally:
    """Counts, by reason, the utterances that lost all or some frames. It keeps each clip's first message."""

    def __init__(self, lost_all: Any = (), lost_some: Any = (), messages: Sequence[str] = ()) -> None:
        self.lost_all, self.lost_some = Counter[str](lost_all), Counter[str](lost_some)
        self.messages = dict.fromkeys(messages)

    def add(self, problems: Sequence[Problem], frames: int, utterances: int) -> None:
        if problems:
            (self.lost_some if frames else self.lost_all)[problems[0].reason] += utterances
            if len(self.messages) < _MOST_STORED:
                self.messages[problems[0].message] = None

    def check(self, corpus: Corpus, max_lost: float) -> None:
        """Refuse if too many of the utterances that have a time or an image got no frame."""
        without = sum(each.start is None and not each.images for each in corpus.utterances)
        lost, total = self.lost_all.total() - self.lost_all[NOTHING_TO_SHOW], len(corpus.utterances) - without
        if lost > max(FEW_UTTERANCES, total * max_lost / 100):
            named = [message for message in self.messages if not message.startswith("Some utterances")]
            raise InputError(
                f"{lost:,} of {total:,} utterances lost all their frames, which is more than {max_lost:g}%. "
                f"{' '.join(named[:3])} Mend that, or accept the loss with --max-lost PERCENT."
            )

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "messages": [*self.messages]}


def features_text(corpus: Corpus, features: Features, tally: Tally) -> str:
    """Return the summary that `jaxchild features` prints."""
    frames, views, width = features.vectors.shape
    counts = features.spans[:, 1].tolist()
    splits = Counter(utterance.split for utterance in corpus.utterances)
    framed = Counter(utterance.split for utterance, n in zip(corpus.utterances, counts, strict=True) if n)
    lines = [
        f"Features of {corpus.name}: {frames:,} frames, {features.vectors.nbytes / 1e6:,.1f} MB",
        f"  encoder        {features.encoder['name']}, width {width:,}",
        f"  views          plain, and {views - 1} augmented",
        f"  with a frame   {', '.join(f'{name} {framed[name]:,} of {splits[name]:,}' for name in SPLITS)}",
        f"  mean           {features.encoder['mean']}",
    ]
    no_frame = "Utterances with no frame, which get the mean vector"
    for title, lost in ((no_frame, tally.lost_all), ("Utterances that lost some frames", tally.lost_some)):
        if lost:
            lines += ["", title, *(f"{count:>9,}  {reason}" for reason, count in lost.most_common())]
    if tally.messages:
        lines += ["", "Problems", *indented([*tally.messages], HEADER)]
    return "\n".join(lines)


def corpus_folder(corpus: PathName) -> Path:
    """Return the folder of a prepared corpus, and refuse anything else."""
    if isinstance(corpus, Corpus):
        raise InputError("Features lie in the corpus's folder. Give the folder that was `out` of `prepare`.")
    if not is_corpus(folder := Path(corpus).expanduser()):
        raise InputError(f"{corpus} is not a prepared corpus. First run: jaxchild prepare INPUT --out CORPUS")
    return folder


def check_store_destination(parent: Path, *, overwrite: bool) -> None:
    folder = parent / FOLDER
    if (folder / HEADER).exists() or (folder / "spans.npy").exists():
        if not overwrite:
            raise InputError(f"{folder} already holds features. To replace them, pass --overwrite.")
    elif folder.exists():
        raise InputError(f"{folder} exists and is not a feature store. Move it.")


def _as_float16(values: Float[np.ndarray, "..."], source: str) -> Float16[np.ndarray, "..."]:
    with np.errstate(over="ignore"):
        halves = values.astype(_FLOAT16)
    if not np.isfinite(halves).all():
        cure = "Check the weights, or scale your own arrays down."
        raise InputError(f"The features of {source} are NaN, or beyond float16's limit of 65,504. {cure}")
    return halves
