"""A user's own feature arrays, joined to the utterances by id."""

import re
import zipfile
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from data_pipelines.readers.sources import IMAGE_SUFFIXES
from data_pipelines.vision.clips import MOST_FRAMES, NOTHING_TO_SHOW, Problem, recording_names
from data_pipelines.vision.store import Job, StoreWriter, Tally
from jaxchild.data.corpus import Utterance
from jaxchild.data.text import read_text
from jaxchild.errors import InputError

_MOMENT = re.compile(r"(.+)@(\d+(?:\.\d*)?)")
_NEAREST_SECONDS = 0.5
_Rows = tuple[tuple[int, ...], list[Problem]]


def join_arrays(job: Job, path: Path, ids: Path | None) -> Tally:
    """Write a feature store from the arrays in `path`."""
    corpus, (vectors, names, mean) = job.corpus, read_arrays(path, ids)
    index = _Index(names, str(ids or path))
    users: dict[tuple[int, ...], list[int]] = defaultdict(list)
    tally, is_training = Tally(), [utterance.split == "train" for utterance in corpus.utterances]
    for number, recording in enumerate(recording_names(corpus)):
        rows, problems = index.rows(corpus.utterances[number], recording)
        users[rows].append(number)
        tally.add(problems, len(rows), 1)
    training = {row for rows, own in users.items() if any(is_training[n] for n in own) for row in rows}
    if not training:
        raise InputError(
            f"{ids or path}: no id belongs to a training utterance. The first is '{names[0]}'. "
            f"{next(iter(tally.messages), '')} Ids are images' names, or SESSION@SECONDS."
        )
    writer = StoreWriter(job.folder, vectors.shape[1:], {"arrays": path.name}, overwrite=job.overwrite)
    writer.check_room(sum(map(len, users)))
    spans = np.zeros((len(corpus.utterances), 2), np.int64)
    for rows, numbers in users.items():
        if rows:
            spans[numbers] = writer.append(vectors[list(rows)], f"'{names[rows[0]]}' in {path}")
    origin = "as given" if mean is not None else "the mean training vector, since no 'mean' was given"
    if mean is None:
        mean = np.asarray(sum(vectors[row, 0].astype(np.float64) for row in sorted(training))) / len(training)
    encoder = {"name": path.name, "synthetic": False, "views": vectors.shape[1] - 1, "mean": origin}
    tally.check(corpus, job.max_lost)
    writer.finish(corpus, spans, mean, encoder, tally.as_json())
    return tally


def read_arrays(path: Path, ids: Path | None) -> tuple[np.ndarray, list[str], np.ndarray | None]:
    """Return the vectors as [frame, view, width], their ids, and the mean vector if the file has one."""
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            arrays = {"vectors": stored}
        else:
            with stored:
                arrays = dict(stored)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is cut short, or is not plain NumPy arrays. Pickles and object arrays are never loaded. "
            "Save it with np.savez(path, vectors=vectors, ids=np.array(ids, dtype=str))."
        ) from None
    if "vectors" not in arrays:
        raise InputError(f"{path} holds {', '.join(arrays) or 'nothing'}. It needs 'vectors' and 'ids'.")
    vectors, mean = arrays["vectors"], arrays.get("mean")
    if vectors.ndim not in (2, 3) or vectors.dtype.kind not in "fiub" or not vectors.size:
        cure = "Save numbers, as [frame, width] or [frame, view, width]."
        raise InputError(f"{path}: the vectors are {vectors.dtype} {list(vectors.shape)}. {cure}")
    if mean is not None and (mean.shape != vectors.shape[-1:] or mean.dtype.kind not in "fiub"):
        raise InputError(f"{path}: 'mean' must be {vectors.shape[-1]} numbers, not {list(mean.shape)}.")
    if ids is not None:
        names = [line.strip() for line in read_text(ids).split("\n") if line.strip()]
    elif "ids" in arrays and arrays["ids"].ndim == 1 and arrays["ids"].dtype.kind in "US":
        names = [n.decode(errors="replace") if isinstance(n, bytes) else n for n in arrays["ids"].tolist()]
    else:
        raise InputError(f"{path} has no list of text called 'ids'. Add it, or give --ids FILE, one a line.")
    if len(names) != len(vectors):
        raise InputError(f"{ids or path} has {len(names):,} ids for {len(vectors):,} vectors. Give one each.")
    return vectors.reshape(len(vectors), -1, vectors.shape[-1]), names, mean


class _Index:
    """Finds an utterance's rows by their ids, which are images' names or SESSION@SECONDS."""

    def __init__(self, names: Sequence[str], source: str) -> None:
        self._images: dict[str, int] = {}
        # Ids are often whole paths where the corpus has only names.
        self._by_file_name: dict[str, list[int]] = defaultdict(list)
        moments: dict[str, dict[float, int]] = defaultdict(dict)
        for row, name in enumerate(names):
            first = self._images.setdefault(name, row)
            if match := _MOMENT.fullmatch(name):
                first = moments[match[1]].setdefault(round(float(match[2]), 6), row)
            if first != row:
                raise InputError(f"{source}: ids {first + 1} and {row + 1} are both '{name}'. Keep one.")
            if name.lower().endswith(IMAGE_SUFFIXES):
                self._by_file_name[PureWindowsPath(name).name].append(row)
        self._moments = {recording: sorted(rows.items()) for recording, rows in moments.items()}

    def rows(self, utterance: Utterance, recording: str) -> _Rows:
        if utterance.start is not None and recording in self._moments:
            return self._during(recording, utterance.start, utterance.end)
        if utterance.images:
            found = {name: self._image(name) for name in utterance.images[:MOST_FRAMES]}
            absent = [name for name, row in found.items() if row is None]
            problems = [Problem("no such id", f"No id, or more than one, matches '{n}'.") for n in absent]
            return tuple(row for row in found.values() if row is not None), problems
        if utterance.start is None:
            return (), [Problem(NOTHING_TO_SHOW, f"Some utterances of '{recording}' have no time or image.")]
        return (), [Problem("no such id", f"No id starts with '{recording}@'.")]

    def _image(self, name: str) -> int | None:
        namesakes = self._by_file_name.get(name, [])
        return self._images.get(name, namesakes[0] if len(namesakes) == 1 else None)

    def _during(self, recording: str, start: float, end: float | None) -> _Rows:
        moments = self._moments[recording]
        first, last = (bisect_left(moments, (round(time, 6), -1)) for time in (start, end or start))
        inside = moments[first:last][:MOST_FRAMES]
        if not inside:
            neighbours = moments[max(first - 1, 0) : first + 1]
            nearest = min(neighbours, key=lambda moment: abs(moment[0] - start))
            if abs(nearest[0] - start) > _NEAREST_SECONDS:
                return (), [Problem("no id near its time", f"No id is near '{recording}@{start:g}'.")]
            inside = [nearest]
        return tuple(row for _, row in inside), []
