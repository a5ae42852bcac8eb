"""A user's four-way trials: finding their images, and encoding them as a run's frames were encoded."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float16

from data_pipelines.readers.sources import IMAGE_SUFFIXES
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation.trials import Trial, indexed, make_trials, read_trials
from jaxchild.files import file_checksum

if TYPE_CHECKING:
    from PIL.Image import Image

    from jaxchild.vision.resnext import ResNeXt

_ANOTHER = "Trial images must have their features from the run's own image network"


@dataclass(frozen=True)
class TrialSet:
    """`files` has the path and the checksum of each image that was found.

    `encoder` is the user's file of weights or of vectors, if one was given, with its checksum.
    """

    name: str
    trials: Sequence[Trial] = field(repr=False)
    files: Mapping[str, Sequence[str]] = field(repr=False)
    shrink: bool = False
    encoder: Sequence[str] = ()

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

    `words` has the word to ask for any category whose name is not it.
    """
    path = Path(source).expanduser().resolve()
    if path.is_dir():
        try:
            trials, name, places = make_trials(_categories(path)), path.name, [path]
        except InputError as error:
            raise InputError(f"{path}: {error} Put each word's images in a folder of that name.") from None
    else:
        trials, places = read_trials(path), [path.parent, *media]
        name = path.parent.name if path.stem == "trials" else path.stem
    asked = {each.lower(): each.lower() for trial in trials for each in (trial.word, *trial.foil_words)}
    for category, word in (words or {}).items():
        if category.lower() not in asked:
            raise unknown_name(f"category of {name}", category, asked)
        asked[category.lower()] = word
    trials = [
        Trial(asked[word.lower()], target, foils, tuple(asked[each.lower()] for each in foil_words))
        for word, target, foils, foil_words in trials
    ]
    found = {image: file for image in indexed(trials)[1] if (file := _located(image, places))}
    files = {image: [str(file), file_checksum(file)] for image, file in found.items()}
    own = Path(encoder or "").expanduser().resolve()
    given = [] if not encoder else [str(own), file_checksum(own)] if own.is_file() else [str(encoder), ""]
    opened = TrialSet(name, trials, files, shrink, given)
    if not files and not opened.has_own_vectors:
        raise InputError(
            f"{path}: none of its images was found, such as {trials[0].target}. Give their folder as --media."
        )
    return opened


def _categories(folder: Path) -> dict[str, list[str]]:
    categories: dict[str, list[str]] = {}
    for file in sorted(folder.glob("*/**/*")):
        parts = file.relative_to(folder).parts
        if file.suffix.lower() in IMAGE_SUFFIXES and not any(part.startswith((".", "__")) for part in parts):
            categories.setdefault(parts[0].lower(), []).append("/".join(parts))
    return categories


def _endings(name: str) -> list[str]:
    """A path, and each end of it that still has the image's folder. Trial files name others' disks."""
    parts = PureWindowsPath(name).parts
    return [
        name,
        *("/".join(parts[start:]) for start in range(bool(PureWindowsPath(name).anchor), len(parts) - 1)),
    ]


def _located(name: str, places: Sequence[Path]) -> Path | None:
    paths = (place / ending for ending in _endings(name) for place in places)
    return next((path.resolve() for path in paths if os.path.isfile(path)), None)  # noqa: PTH113


def check_encoder(trials: TrialSet, encoder: Mapping[str, Any], width: int) -> None:
    """Refuse trials that cannot be encoded by the image network that `encoder` describes."""
    if encoder.get("synthetic"):
        raise InputError(f"{_ANOTHER}, and the demo's takes only drawn scenes. Leave --trials out.")
    if "sha256" in encoder:
        _network(trials, encoder)
    else:
        _own_vectors(trials, encoder, width)


def trial_features(
    trials: TrialSet, encoder: Mapping[str, Any], width: int
) -> Float16[np.ndarray, "image feature"]:
    """Return the features of `trials.images`, and NaN for one that is missing, changed or damaged."""
    if "sha256" not in encoder:
        return _own_vectors(trials, encoder, width)
    from jaxchild.vision.encoding import encode

    features, rows = np.full((len(trials.images), width), np.nan, np.float16), []

    def pixels() -> Any:
        for row, name in enumerate(trials.images):
            if picture := trial_picture(trials, name):
                rows.append(row)
                yield np.asarray(picture)

    for place, vector in enumerate(encode(_network(trials, encoder), pixels())):
        features[rows[place]] = vector
    return features


def trial_picture(trials: TrialSet, name: str) -> "Image | None":
    """Return the whole image as a square. Shrunk, it has half the side, at the centre of a white one."""
    from PIL import Image

    from data_pipelines.vision.frames import read_still
    from data_pipelines.vision.views import SIDE

    file, checksum = trials.files.get(name, ("", ""))
    if not Path(file).is_file() or file_checksum(Path(file)) != checksum:
        return None
    if not isinstance(image := read_still(Path(file)), Image.Image):
        return None
    side, picture = SIDE // (1 + trials.shrink), Image.new("RGB", (SIDE, SIDE), "white")
    picture.paste(image.resize((side, side), Image.Resampling.BICUBIC), ((SIDE - side) // 2,) * 2)
    return picture


def _network(trials: TrialSet, encoder: Mapping[str, Any]) -> "ResNeXt":
    if "untrained" in encoder:
        return _loaded(None, "", encoder["architecture"])[0]
    start = f"{_ANOTHER}, {encoder['name']}"
    if trials.has_own_vectors:
        raise InputError(
            f"{start}, and nothing shows that {trials.encoder[0]} has. Leave --trial-encoder out."
        )
    source, checksum = trials.encoder or (encoder["name"], "")
    try:
        network, described = _loaded(source, checksum, None)
    except InputError as error:
        raise InputError(
            f"{start}. Give its file as `evaluate --trials PATH --trial-encoder FILE`. {error}"
        ) from None
    if described["sha256"] != encoder["sha256"]:
        raise InputError(
            f"{start}, and the weights of {source} are not the same. Give those as --trial-encoder."
        )
    return network


@lru_cache(maxsize=2)
def _loaded(source: str | None, checksum: str, architecture: str | None) -> tuple["ResNeXt", dict[str, Any]]:
    from data_pipelines.vision.weights import load_encoder, untrained_encoder

    return load_encoder(source) if source else untrained_encoder(architecture)


def _own_vectors(
    trials: TrialSet, encoder: Mapping[str, Any], width: int
) -> Float16[np.ndarray, "image feature"]:
    from data_pipelines.vision.own_arrays import read_arrays

    start = f"{_ANOTHER}, which made your {encoder['name']}"
    if not trials.has_own_vectors:
        raise InputError(
            f"{start}. Give its vectors for them as `evaluate --trials PATH --trial-encoder FILE.npz`."
        )
    path = Path(trials.encoder[0])
    if not path.is_file() or file_checksum(path) != trials.encoder[1]:
        raise InputError(f"{path} is missing or has changed. Give --trials and --trial-encoder again.")
    vectors, ids, _ = read_arrays(path, None)
    if vectors.shape[2] != width:
        raise InputError(f"{start}, of width {width}. The vectors of {path} have {vectors.shape[2]}.")
    rows: dict[str, set[int]] = {}
    for row, name in enumerate(ids):
        for ending in _endings(name):
            rows.setdefault(ending, set()).add(row)
    features = np.full((len(trials.images), width), np.nan, np.float16)
    for place, name in enumerate(trials.images):
        if len(own := next((rows[ending] for ending in _endings(name) if ending in rows), set())) == 1:
            features[place] = vectors[min(own), 0]
    return features
