"""A user's four-way trials: finding their images, and encoding them as a run's frames were encoded."""

import os
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePath, PureWindowsPath
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float16

from data_pipelines.readers.sources import IMAGE_SUFFIXES
from data_pipelines.records import some_of
from data_pipelines.vision.clips import recording_names
from data_pipelines.vision.own_arrays import _Index, read_arrays
from jaxchild.data.corpus import Corpus
from jaxchild.data.text import tidy_text
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation.spelling import lower_case
from jaxchild.evaluation.trials import Trial, indexed, make_trials, read_trials
from jaxchild.files import file_checksum
from jaxchild.runs.sketch import Sketch, sketched

if TYPE_CHECKING:
    from PIL.Image import Image

    from jaxchild.vision.resnext import ResNeXt

_SAME_NETWORK = "Trial images must have their features from the run's own image network"
_COMMAND = "evaluate --trials PATH --trial-encoder FILE"
_NOT_PICTURES = (".txt", ".md", ".csv", ".tsv", ".xlsx", ".json", ".db", ".ini", ".xmp", ".aae")
# Between devices and precisions, one network's vectors differ by at most this share of their length.
_ROUNDING = 0.02
# What a run records of the image network that made its features.
Encoder = Mapping[str, Any]


@dataclass(frozen=True)
class TrialSet:
    name: str
    trials: Sequence[Trial] = field(repr=False)
    files: Mapping[str, Sequence[str]] = field(repr=False)  # the path and checksum of each image found
    shrink: bool = False
    encoder: Sequence[str] = ()  # the user's file of weights or of vectors, if any, and its checksum
    # Each word as the user wrote it, since languages differ in how they lower-case.
    written: Mapping[str, str] = field(default_factory=dict, repr=False)
    unread: Sequence[str] = ()  # the files of a folder that could not be opened as pictures

    @property
    def images(self) -> list[str]:
        return indexed(self.trials)[1]

    @property
    def has_own_vectors(self) -> bool:
        return bool(self.encoder) and self.encoder[0].lower().endswith(".npz")


def open_trials(
    source: str | os.PathLike[str],
    media: Sequence[Path] = (),
    encoder: str | os.PathLike[str] | None = None,
    words: Mapping[str, str] | None = None,
    shrink: bool = False,
) -> TrialSet:
    """Read a file of trials, or make them from a folder of folders that are named for words.

    `words` maps a category to the word that is asked for it, where that is not the category's name.
    """
    path = Path(source).expanduser().resolve()
    unread: list[str] = []
    if path.is_dir():
        categories, unread = _categories(path)
        lost = f" {describe_unread(unread)}" if unread else ""
        try:
            trials, name, places = make_trials(categories), path.name, [path]
        except InputError as error:
            raise InputError(f"{path}: {error} Name a folder of images for each word.{lost}") from None
        if unread:
            warnings.warn(f"{path}:{lost}", stacklevel=2)
        names = [PurePath(images[0]).parts[0] for images in categories.values()]
    else:
        trials, places = read_trials(path), [path.parent, *media]
        name = path.parent.name if path.stem == "trials" else path.stem
        names = [each for trial in trials for each in (trial.word, *trial.foil_words)]
    asked = {lower_case(each): each for each in map(tidy_text, names)}
    for category, word in (words or {}).items():
        if lower_case(category) not in asked:
            raise unknown_name(f"category of {name}", category, asked)
        asked[lower_case(category)] = word
    written = {lower_case(each): each for each in asked.values()}
    word_of = {category: lower_case(word) for category, word in asked.items()}
    trials = [
        Trial(word_of[lower_case(word)], target, foils, tuple(word_of[lower_case(each)] for each in others))
        for word, target, foils, others in trials
    ]
    found = {image: file for image in indexed(trials)[1] if (file := _located(image, places))}
    files = {image: [str(file), file_checksum(file)] for image, file in found.items()}
    given = []
    if encoder:
        own = Path(encoder).expanduser().resolve()
        given = [str(own), file_checksum(own)] if own.is_file() else [str(encoder), ""]
    opened = TrialSet(name, trials, files, shrink, given, written, unread)
    if not files and not opened.has_own_vectors:
        cure = "Give their folder as --media."
        raise InputError(f"{path}: none of its images was found, such as {trials[0].target}. {cure}")
    return opened


def _categories(folder: Path) -> tuple[dict[str, list[str]], list[str]]:
    """Return each word's pictures, and the files that are in no format that Pillow opens."""
    from PIL import Image

    from data_pipelines.vision.frames import read_still

    opened = Image.registered_extensions().keys() & IMAGE_SUFFIXES
    categories: dict[str, list[str]] = {}
    unread = []
    for file in sorted(folder.glob("*/**/*")):
        parts, suffix = file.relative_to(folder).parts, file.suffix.lower()
        is_hidden = any(part.startswith((".", "__")) for part in parts)
        if is_hidden or suffix in _NOT_PICTURES or not file.is_file():
            continue
        if suffix in opened or isinstance(read_still(file), Image.Image):
            categories.setdefault(lower_case(tidy_text(parts[0])), []).append("/".join(parts))
        else:
            unread.append("/".join(parts))
    return categories, unread


def describe_unread(names: Sequence[str]) -> str:
    files = f"({len(names):,}): {some_of(names)}"
    return f"Files that cannot be opened as pictures are in no trial {files}. Save them as JPEG or PNG."


def _endings(name: str) -> list[str]:
    """The path, and its shorter endings down to folder/file. Trial files have paths from other computers."""
    path = PureWindowsPath(name)
    parts = path.parts[1:] if path.anchor else path.parts
    return [name, *("/".join(parts[start:]) for start in range(len(parts) - 1))]


def _located(name: str, places: Sequence[Path]) -> Path | None:
    # A Mac stores an accented letter as two characters.
    spellings = dict.fromkeys([name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))])
    paths = (place / ending for each in spellings for ending in _endings(each) for place in places)
    return next((path.resolve() for path in paths if os.path.isfile(path)), None)  # noqa: PTH113


def check_encoder(trials: TrialSet, encoder: Encoder, width: int) -> None:
    """Refuse trials that cannot be encoded by the image network that `encoder` describes."""
    if encoder.get("synthetic"):
        raise InputError(f"{_SAME_NETWORK}, and the demo's takes only drawn scenes. Leave --trials out.")
    if "sha256" in encoder:
        _network(trials, encoder)
    else:
        _own_arrays(trials, encoder, width)


def trial_features(trials: TrialSet, encoder: Encoder, width: int) -> Float16[np.ndarray, "image feature"]:
    """Return the features of `trials.images`, and NaN for one that is missing, changed or damaged."""
    features, rows = np.full((len(trials.images), width), np.nan, np.float16), []
    if "sha256" not in encoder:
        vectors, ids = _own_arrays(trials, encoder, width)
        for place, row in _rows_of_trials(trials, ids).items():
            features[place] = vectors[row, 0]
        return features
    from jaxchild.vision.resnext import encode

    def pixels() -> Iterator[np.ndarray]:
        for row, name in enumerate(trials.images):
            if picture := trial_picture(trials, name):
                rows.append(row)
                yield np.asarray(picture)

    for place, vector in enumerate(encode(_network(trials, encoder), pixels())):
        features[rows[place]] = vector
    return features


def trial_picture(trials: TrialSet, name: str) -> "Image | None":
    """Return the whole image as a square. With `shrink`, it is half as wide, with a white border."""
    from PIL import Image

    from data_pipelines.vision.frames import SIDE, read_still

    file, checksum = trials.files.get(name, ("", ""))
    if not Path(file).is_file() or file_checksum(Path(file)) != checksum:
        return None
    if not isinstance(image := read_still(Path(file)), Image.Image):
        return None
    side, picture = SIDE // 2 if trials.shrink else SIDE, Image.new("RGB", (SIDE, SIDE), "white")
    picture.paste(image.resize((side, side), Image.Resampling.BICUBIC), ((SIDE - side) // 2,) * 2)
    return picture


def _network(trials: TrialSet, encoder: Encoder) -> "ResNeXt":
    if "untrained" in encoder:
        return _loaded(None, "", encoder["architecture"])[0]
    start = f"{_SAME_NETWORK}, {encoder['name']}"
    source, checksum = trials.encoder or (encoder["name"], "")
    if trials.has_own_vectors:
        raise InputError(f"{start}, and nothing shows that {source} came from it. Leave --trial-encoder out.")
    try:
        network, described = _loaded(source, checksum, None)
    except InputError as error:
        raise InputError(f"{start}. Give its file as `{_COMMAND}`. {error}") from None
    if described["sha256"] != encoder["sha256"]:
        cure = "Give those as --trial-encoder."
        raise InputError(f"{start}, and the weights of {source} are not the same. {cure}")
    return network


@lru_cache(maxsize=2)
def _loaded(source: str | None, checksum: str, architecture: str | None) -> tuple["ResNeXt", dict[str, Any]]:
    from data_pipelines.vision.weights import load_encoder, untrained_encoder

    return load_encoder(source) if source else untrained_encoder(architecture)


def _own_arrays(trials: TrialSet, encoder: Encoder, width: int) -> tuple[np.ndarray, list[str]]:
    start = f"{_SAME_NETWORK}, which made your {encoder['name']}"
    if not trials.has_own_vectors:
        raise InputError(f"{start}. Give its vectors for them as `{_COMMAND}.npz`.")
    path = Path(trials.encoder[0])
    if not path.is_file() or file_checksum(path) != trials.encoder[1]:
        raise InputError(f"{path} is missing or has changed. Give --trials and --trial-encoder again.")
    vectors, ids, _ = read_arrays(path, None)
    if vectors.shape[2] != width:
        raise InputError(f"{start}, of width {width}. The vectors of {path} have {vectors.shape[2]}.")
    return vectors, ids


def _rows_of_trials(trials: TrialSet, ids: Sequence[str]) -> dict[int, int]:
    """From an image's place in `trials.images` to the one id that names it."""
    rows: dict[str, set[int]] = {}
    for row, name in enumerate(ids):
        for ending in _endings(unicodedata.normalize("NFC", name)):
            rows.setdefault(ending, set()).add(row)
    endings = (_endings(unicodedata.normalize("NFC", name)) for name in trials.images)
    found = (next((rows[each] for each in own if each in rows), set()) for own in endings)
    return {place: min(own) for place, own in enumerate(found) if len(own) == 1}


def compare_vectors(trials: TrialSet, encoder: Encoder, width: int, corpus: Corpus, sketch: Sketch) -> None:
    """Refuse a user's trial vectors unless they include some of the run's own, with the same values."""
    vectors, ids = _own_arrays(trials, encoder, width)
    # Leave out the trials' own images, so that ball/1.jpg is not mistaken for the run's 1.jpg.
    names = {name for each in corpus.utterances for name in each.images or ()}
    apart = {row for row in _rows_of_trials(trials, ids).values() if ids[row] not in names}
    others = [row for row in range(len(ids)) if row not in apart]
    index, given = _Index([ids[row] for row in others], trials.encoder[0]), sketched(vectors[others, 0])
    agrees, wanted = False, []
    frames = zip(corpus.utterances, recording_names(corpus), sketch.astype(float), strict=True)
    for utterance, recording, own in frames:
        if not (length := np.linalg.norm(own)) > 0:
            continue
        wanted.append(utterance.images[0] if utterance.images else f"{recording}@{utterance.start:g}")
        rows = list(index.rows(utterance, recording)[0])
        is_same = (np.linalg.norm(given[rows] - own, axis=1) <= _ROUNDING * length).any()
        agrees |= bool(is_same)
        # The run's sketch is of an utterance's first frame, so a mismatch is a fault only if it has just one.
        if rows and not is_same and len(utterance.images or ()) == 1 and "@" not in ids[others[rows[0]]]:
            raise InputError(
                f"{_SAME_NETWORK}, and {trials.encoder[0]} has another vector for '{wanted[-1]}' than "
                f"the run has. Encode its images as you did for {encoder['name']}."
            )
    if not agrees:
        raise InputError(
            f"{_SAME_NETWORK}, and nothing shows that {trials.encoder[0]} came from it: none of its vectors "
            "is one of the run's. Encode a few of the run's own images with those of the trials, and include "
            f"them under their ids in {encoder['name']}, such as {some_of(dict.fromkeys(wanted), 3)}."
        )
