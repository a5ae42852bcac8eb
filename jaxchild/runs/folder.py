"""Start a run folder, or check that it holds the same experiment before going on in it."""

import platform
import shutil
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxchild.config import Config
from jaxchild.data.corpus import Corpus, is_corpus, load_corpus, same_utterances
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError
from jaxchild.files import read_versioned_json, replacing, write_json
from jaxchild.locking import LOCK_NAME
from jaxchild.runs.results import FORMAT
from jaxchild.settings import flatten

_PACKAGES = ("jaxchild", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def make_folder(folder: Path, kind: str = "run") -> None:
    """Make the folder if need be. One that holds anything but that `kind` is refused and left untouched."""
    if folder.exists() and not (folder / f"{kind}.json").is_file():
        leftovers = (LOCK_NAME, ".partial-")
        if not folder.is_dir() or any(not entry.name.startswith(leftovers) for entry in folder.iterdir()):
            raise InputError(f"{folder} exists and is not a {kind}. Choose a new or empty folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)


def open_folder(
    folder: Path, config: Config, described: Mapping[str, Any], corpus: Corpus, vocabulary: Vocabulary
) -> None:
    """Write what a new run needs, or refuse an existing run that differs. Call with the lock held."""
    for leftover in folder.glob(".partial-*"):
        shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
    refuse_differences(folder, config, described)
    if not (folder / "run.json").exists():
        header = {"format": FORMAT, "config": config.to_dict(), "corpus": described, "trainings": []}
        write_json(folder / "run.json", header)
    # `run.json` comes first and marks the folder as a run, so a start that was cut short is finished here.
    if not (folder / "vocabulary.json").exists():
        write_json(folder / "vocabulary.json", {"format": FORMAT, "words": vocabulary.words})
    elif tuple(read_versioned_json(folder / "vocabulary.json", "run", FORMAT)["words"]) != vocabulary.words:
        raise InputError(f"{folder} holds a run with another vocabulary. Choose another --out.")
    if not is_corpus(folder / "corpus"):
        corpus.save(folder / "corpus")
    elif not same_utterances(load_corpus(folder / "corpus"), corpus):
        raise InputError(
            f"{folder} holds a run on the same words with other tags, speakers, sessions or times. "
            f"Pass --data {folder / 'corpus'} to go on with it, or choose another --out."
        )


def keep_images(
    folder: Path,
    held_out: Mapping[str, Float[np.ndarray, "utterance feature"]],
    mean: Float[np.ndarray, " feature"],
) -> None:
    """Store what evaluation needs of the features, so that the run does not depend on their store."""
    for name, vectors in {**held_out, "mean": mean}.items():
        if not (path := folder / "images" / f"{name}.npy").exists():
            with replacing(path) as scratch:
                np.save(scratch, vectors)


def record_training(folder: Path, details: Mapping[str, Any]) -> None:
    """Note the software and hardware of this stretch of training: a resumed run may have had several."""
    header = read_versioned_json(folder / "run.json", "run", FORMAT)
    started = datetime.now(UTC).isoformat(timespec="seconds")
    header["trainings"].append({"started": started, **details, "versions": package_versions()})
    write_json(folder / "run.json", header)


def package_versions() -> dict[str, str | None]:
    def version(name: str) -> str | None:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            return None

    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


def refuse_differences(folder: Path, config: Config, corpus: Mapping[str, Any]) -> None:
    if not (folder / "run.json").exists():
        return
    header = read_versioned_json(folder / "run.json", "run", FORMAT)
    # Through Config, so that a setting added since the run was made has its default on both sides.
    stored, wanted = flatten(Config.from_dict(header["config"]).to_dict()), flatten(config.to_dict())
    keys = ["model.kind"] if stored["model.kind"] != wanted["model.kind"] else list(wanted)
    differences = [
        f"{key} is {stored[key]} there and {wanted[key]} here" for key in keys if stored[key] != wanted[key]
    ]
    if header["corpus"]["fingerprint"] != corpus["fingerprint"]:
        differences.append(f"the corpus is {_named(header['corpus'])} there and {_named(corpus)} here")
    elif header["corpus"].get("features", {}).get("fingerprint") != corpus.get("features", {}).get(
        "fingerprint"
    ):
        differences.append("the image features are not the same")
    if differences:
        raise InputError(
            f"{folder} holds a different run: {'; '.join(differences)}. "
            "Repeat its command to resume it, or choose another --out."
        )


def _named(corpus: Mapping[str, Any]) -> str:
    size = sum(corpus["utterances"].values())
    return f"'{corpus['name']}' ({size:,} utterances, fingerprint {corpus['fingerprint'][:8]})"
