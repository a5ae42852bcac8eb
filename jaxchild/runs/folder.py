"""Start a run folder, or check that it holds the same experiment before going on in it."""

import os
import platform
import shlex
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxchild import files
from jaxchild.config import RUN_FORMAT, Config, data_settings, is_run, is_settings_file
from jaxchild.data.corpus import Corpus, is_corpus, load_corpus, same_utterances
from jaxchild.data.text import read_text
from jaxchild.data.units import Units
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import DamagedFile, InputError
from jaxchild.settings import flatten

CONTROLS, EVALUATION, EARLIER, REPORT = "controls", "evaluation", "earlier", "report.html"
_PACKAGES = ("jaxchild", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def make_folder(folder: Path, kind: str = "run") -> None:
    """Make the folder if need be. One that holds anything but that `kind` is refused and left untouched."""
    if folder.exists() and not (folder / f"{kind}.json").is_file():
        leftovers = (*files.LOCK_FILES, files.PARTIAL)
        if not folder.is_dir() or any(not entry.name.startswith(leftovers) for entry in folder.iterdir()):
            raise InputError(f"{folder} exists and is not a {kind}. Choose a new or empty folder with --out.")
    files.make_private_folder(folder)


def read_header(folder: Path) -> dict[str, Any]:
    return _read(folder / "run.json", "config", "corpus", "trainings")


def read_vocabulary(folder: Path) -> Vocabulary:
    if "units" not in (content := _read(path := folder / "vocabulary.json", "words")):
        return Vocabulary(content["words"])
    content = _read(path, "merges", "heard")
    return Units(content["words"], content["units"], content["merges"], content["heard"])


def _read(path: Path, *keys: str) -> dict[str, Any]:
    content = files.read_versioned_json(path, "run", RUN_FORMAT)
    if missing := set(keys) - content.keys():
        raise DamagedFile(f"{path} is damaged: it has no '{min(missing)}'. Restore it from a copy.")
    return content


def describe_origin(config: str | os.PathLike[str] = "", call: str | None = None) -> dict[str, Any]:
    """Return the `command`, which is this process's unless a call is given, and any `settings_file`."""
    program, *arguments = sys.orig_argv or ["python"]
    if arguments and Path(arguments[0]).stem == "jaxchild":
        program, *arguments = arguments
    origin: dict[str, Any] = {"command": call or shlex.join([Path(program).name, *arguments])}
    if is_settings_file(config):
        origin["settings_file"] = {"name": Path(config).name, "text": read_text(Path(config))}
    elif config and is_run(config):
        # With the same tuning on the same devices, a repeat gives the same numbers as that run.
        origin |= {"tunings": tuned} if (tuned := tuned_trainings(Path(config))) else {}
    return origin


def tuned_trainings(folder: Path) -> list[dict[str, Any]]:
    return [each for each in read_header(folder)["trainings"] if "tuning" in each]


def open_folder(folder: Path, header: Mapping[str, Any], corpus: Corpus, vocabulary: Vocabulary) -> None:
    """Write what a new run needs, or refuse an existing run that differs. Call with the lock held."""
    if (folder / "run.json").exists():
        _check_code_to_train(folder, header, vocabulary)
    else:
        files.write_versioned_json(folder / "run.json", {"format": RUN_FORMAT, **header, "trainings": []})
    # `run.json` comes first and marks the folder as a run, so a start that was cut short is finished here.
    if not (folder / "vocabulary.json").exists():
        files.write_versioned_json(
            folder / "vocabulary.json", {"format": RUN_FORMAT, **vocabulary.as_stored()}
        )
    elif read_vocabulary(folder) != vocabulary:
        raise InputError(f"{folder} holds a run with another vocabulary. Choose another --out.")
    if not is_corpus(folder / "corpus"):
        corpus.save(folder / "corpus")
    elif not same_utterances(load_corpus(folder / "corpus"), corpus):
        raise InputError(
            f"{folder} holds a run on the same words with other tags, speakers, sessions or times. "
            f"Pass --data {folder / 'corpus'} to go on with it, or choose another --out."
        )


def keep_images(folder: Path, images: Mapping[str, Float[np.ndarray, "*utterance feature"]]) -> None:
    """Store what evaluation needs of the features, so that the run does not depend on their store."""
    for name, vectors in images.items():
        path = folder / "images" / f"{name}.npy"
        try:
            files.read_array(path, "It is made again.")
        except DamagedFile as error:
            if path.exists():
                warnings.warn(str(error), stacklevel=2)
            files.write_array(path, vectors)


def check_code(folder: Path, stored: Mapping[str, Any], config: Config, vocabulary: Vocabulary) -> None:
    """Refuse a user's code that no longer scores as it did when the run was trained."""
    from jaxchild.models.stock import checks

    parts = ["scoring" if "scoring" in stored else "outputs"]
    present = checks.fingerprint(config.model, len(vocabulary), config.data.max_length, parts)
    checks.refuse_changed_code(folder, stored, present)


def _check_code_to_train(folder: Path, header: Mapping[str, Any], vocabulary: Vocabulary) -> None:
    from jaxchild.models.stock import checks

    earlier = read_header(folder)
    stored, present = earlier.get("code", {}), header.get("code", {})
    if stored and present and "training" not in stored:
        check_code(folder, stored, Config.from_dict(header["config"]), vocabulary)
        warnings.warn(
            f"{folder} is from jaxchild 0.2, which did not record what its model does in training mode. The "
            "code scores as it did. If you have changed its dropout or initial weights, use another --out.",
            stacklevel=2,
        )
        files.write_versioned_json(folder / "run.json", earlier | {"code": {**stored, **present}})
    elif stored or present:
        checks.refuse_changed_code(folder, stored, present)


def record_training(folder: Path, details: Mapping[str, Any]) -> None:
    """Note the software and hardware of this stretch of training: a resumed run may have had several."""
    # The report will no longer describe the weights, even if this training is killed.
    set_aside(folder, folder / REPORT)
    header = read_header(folder)
    started = datetime.now(UTC).isoformat(timespec="seconds")
    header["trainings"].append({"started": started, **details, "versions": package_versions()})
    files.write_versioned_json(folder / "run.json", header)


def set_aside(folder: Path, outdated: Path) -> None:
    """Move an outdated file of the run's evaluation, if it exists, into `evaluation/earlier`."""
    if outdated.is_file():
        files.make_private_folder(folder / EVALUATION / EARLIER)
        outdated.replace(folder / EVALUATION / EARLIER / outdated.name)


def package_versions() -> dict[str, str | None]:
    versions = {"python": platform.python_version(), **dict.fromkeys(_PACKAGES)}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def refuse_differences(folder: Path, config: Config, corpus: Mapping[str, Any]) -> None:
    if not (folder / "run.json").exists():
        return
    header = read_header(folder)
    # Through Config, so that a setting added since the run was made has its default on both sides.
    stored, wanted = flatten(Config.from_dict(header["config"]).to_dict()), flatten(config.to_dict())
    keys = ["model.kind"] if stored["model.kind"] != wanted["model.kind"] else list(wanted)
    changed = [key for key in keys if stored[key] != wanted[key]]
    # Settings that are found from the data can be long. The corpus or setting behind them is named instead.
    filled_in = data_settings(config.architecture)
    differences = [
        f"{key} is {stored[key]} there and {wanted[key]} here" for key in changed if key not in filled_in
    ]
    if header["corpus"]["fingerprint"] != corpus["fingerprint"]:
        differences.append(f"the corpus is {_named(header['corpus'])} there and {_named(corpus)} here")
    elif _features_fingerprint(header["corpus"]) != _features_fingerprint(corpus):
        differences.append("the image features are not the same")
    if header["corpus"].get("parent") != corpus.get("parent"):
        differences.append("it did not start from the same run")
    if changed and not differences:
        differences.append(f"{changed[0]}, which is found from the data, is not the same")
    if differences:
        raise InputError(
            f"{folder} holds a different run: {'; '.join(differences)}. "
            "Repeat its command to resume it, or choose another --out."
        )


def _features_fingerprint(corpus: Mapping[str, Any]) -> str | None:
    return corpus.get("features", {}).get("fingerprint")


def _named(corpus: Mapping[str, Any]) -> str:
    size = sum(corpus["utterances"].values())
    return f"'{corpus['name']}' ({size:,} utterances, fingerprint {corpus['fingerprint'][:8]})"
