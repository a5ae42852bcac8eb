"""Start a run folder, or check that it holds the same experiment before going on in it."""

import platform
import shutil
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from jaxchild.corpus import Corpus, load_corpus
from jaxchild.errors import InputError
from jaxchild.files import read_versioned_json, write_json
from jaxchild.locking import LOCK_NAME
from jaxchild.results import FORMAT, describe_corpus
from jaxchild.settings import Config, flatten
from jaxchild.vocabulary import Vocabulary

_PACKAGES = ("jaxchild", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def make_folder(folder: Path) -> None:
    """Make the folder if need be. One that holds anything but a run is refused and left untouched."""
    if folder.exists() and not (folder / "run.json").is_file():
        leftovers = (LOCK_NAME, ".partial-")
        if not folder.is_dir() or any(not entry.name.startswith(leftovers) for entry in folder.iterdir()):
            raise InputError(f"{folder} exists and is not a run. Choose a new or empty folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)


def open_folder(folder: Path, config: Config, corpus: Corpus, vocabulary: Vocabulary) -> None:
    """Write what a new run needs, or refuse an existing run that differs. Call with the lock held."""
    for leftover in folder.glob(".partial-*"):
        shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
    described = describe_corpus(corpus, vocabulary)
    if (folder / "run.json").exists():
        _refuse_differences(folder, config, described)
    else:
        header = {"format": FORMAT, "config": config.to_dict(), "corpus": described, "trainings": []}
        write_json(folder / "run.json", header)
    # `run.json` comes first and marks the folder as a run, so a start that was cut short is finished here.
    if not (folder / "vocabulary.json").exists():
        write_json(folder / "vocabulary.json", {"format": FORMAT, "words": vocabulary.words})
    if not (folder / "corpus").exists():
        corpus.save(folder / "corpus")
    elif load_corpus(folder / "corpus").utterances != corpus.utterances:
        raise InputError(
            f"{folder} holds a run on the same words with other tags, speakers, sessions or times. "
            f"Pass --data {folder / 'corpus'} to go on with it, or choose another --out."
        )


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


def _refuse_differences(folder: Path, config: Config, corpus: Mapping[str, Any]) -> None:
    header = read_versioned_json(folder / "run.json", "run", FORMAT)
    # Through Config, so that a setting added since the run was made has its default on both sides.
    stored, wanted = flatten(Config.from_dict(header["config"]).to_dict()), flatten(config.to_dict())
    keys = ["model.kind"] if stored["model.kind"] != wanted["model.kind"] else list(wanted)
    differences = [
        f"{key} is {stored[key]} there and {wanted[key]} here" for key in keys if stored[key] != wanted[key]
    ]
    if header["corpus"]["fingerprint"] != corpus["fingerprint"]:
        differences.append(f"the corpus is {_named(header['corpus'])} there and {_named(corpus)} here")
    if differences:
        raise InputError(
            f"{folder} holds a different run: {'; '.join(differences)}. "
            "Repeat its command to resume it, or choose another --out."
        )


def _named(corpus: Mapping[str, Any]) -> str:
    size = sum(corpus["utterances"].values())
    return f"'{corpus['name']}' ({size:,} utterances, fingerprint {corpus['fingerprint'][:8]})"
