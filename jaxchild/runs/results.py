"""What training measured: `results.json` and `curves.csv`, both derived from checkpoints, and word curves."""

import csv
import io
import statistics
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxchild.config import RUN_FORMAT
from jaxchild.data.corpus import SPLITS, SYNTHETIC_NOTICE, Corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import DamagedFile, InputError
from jaxchild.files import (
    file_checksum,
    read_array,
    read_versioned_json,
    write_array,
    write_text,
    write_versioned_json,
)
from jaxchild.training.progress import EpochRecord, Plateau, Progress

COUNTED = Progress(0, Plateau(0.0), "counted")
# What can go wrong in a seed's training, as `Run.faults` says it.
LEFT_OUT, BLOWN_UP = "diverged (left out)", "diverged (worse than guessing)"
UNFINISHED, UNCONVERGED = "had not finished", "did not converge"


def describe_corpus(corpus: Corpus, vocabulary: Vocabulary) -> dict[str, Any]:
    return {
        "name": corpus.name,
        "synthetic": corpus.synthetic,
        **({"notice": SYNTHETIC_NOTICE} if corpus.synthetic else {}),
        "fingerprint": corpus.fingerprint,
        "vocabulary_size": len(vocabulary),
        "utterances": {name: len(corpus.split(name)) for name in SPLITS},
    }


def read_results(folder: Path) -> dict[str, Any]:
    """Read `results.json`, or raise `DamagedFile`."""
    path = folder / "results.json"
    if not path.exists():
        raise DamagedFile(f"{path} is missing.")
    try:
        results = read_versioned_json(path, "run", RUN_FORMAT)
    except InputError:  # `run.json` has shown that this release reads the run
        results = {}
    if not {"config", "corpus", "seeds", "summary"} <= results.keys():
        raise DamagedFile(f"{path} is damaged or was edited.")
    return results


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    write_versioned_json(folder / "results.json", {**results, "summary": _summary(results["seeds"])})


def write_progress(
    folder: Path, config: Mapping[str, Any], corpus: Mapping[str, Any], seeds: Iterable[Progress]
) -> None:
    """Rewrite both files. A seed keeps its metrics only while they describe its present best weights."""
    ordered = sorted(seeds, key=lambda seed: seed.seed)
    metrics = {(entry["seed"], entry["best_epoch"]): entry["metrics"] for entry in _earlier_seeds(folder)}
    entries = [
        {
            "seed": seed.seed,
            "status": seed.status,
            "epochs": seed.epoch,
            "steps": seed.step,
            "best_epoch": seed.best_epoch,
            "metrics": {} if seed.status == "diverged" else metrics.get((seed.seed, seed.best_epoch), {}),
        }
        for seed in ordered
    ]
    table = io.StringIO()
    has_exact = any(record.val_exact is not None for seed in ordered for record in seed.curve)
    names = [name for name in EpochRecord._fields if has_exact or name != "val_exact"]
    rows = (
        (seed.seed, *record[: len(names)], corpus["synthetic"]) for seed in ordered for record in seed.curve
    )
    csv.writer(table, lineterminator="\n").writerows([("seed", *names, "synthetic"), *rows])
    write_text(folder / "curves.csv", table.getvalue())
    described = {"format": RUN_FORMAT, "config": config, "corpus": corpus, "seeds": entries}
    write_results(folder, described | {"curves_checksum": file_checksum(folder / "curves.csv")})


def read_curves(folder: Path, results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Read `curves.csv`, or raise `DamagedFile` if it is not the one that `results` describes."""
    path = folder / "curves.csv"
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError, csv.Error):
        text, checksum = path.read_text(encoding="utf-8"), file_checksum(path)
        rows = [
            {name: int(row[name]) for name in ("seed", "epoch", "step")}
            | {
                name: float(row[name]) if row[name] else None
                for name in EpochRecord._fields[2:]
                if name in row
            }
            for row in csv.DictReader(io.StringIO(text))
        ]
        # Without a checksum, a file that was cut short still shows.
        is_complete = text.endswith("\n") and len(rows) == sum(entry["epochs"] for entry in results["seeds"])
        if is_complete and results.get("curves_checksum", checksum) == checksum:
            return rows
    raise DamagedFile(f"{path} is missing, damaged or out of date.")


def _earlier_seeds(folder: Path) -> list[dict[str, Any]]:
    path = folder / "results.json"
    if not path.exists():
        return []
    try:
        return read_results(folder)["seeds"]
    except DamagedFile:
        # It may hold metrics of the user's own.
        kept = path.replace(path.with_name("results.damaged.json"))
        warnings.warn(
            f"{path} is damaged, and is set aside as {kept.name}. Evaluating the run restores its metrics.",
            stacklevel=2,
        )
        return []


def _summary(seeds: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each metric's mean and sample SD over the finished seeds that have it."""
    values: dict[str, list[float]] = {}
    for entry in seeds:
        for name, value in entry["metrics"].items():
            if entry["status"] not in ("training", "diverged") and isinstance(value, int | float):
                values.setdefault(name, []).append(value)
    return {
        name: {
            "mean": statistics.fmean(got),
            "sd": statistics.stdev(got) if len(got) > 1 else None,
            "seeds": len(got),
        }
        for name, got in values.items()
    }


class WordCurves(NamedTuple):
    """`surprisals` are mean losses in nats, by id, and NaN for a word that the held-out splits lack."""

    steps: Int[np.ndarray, " step"]
    surprisals: Float[np.ndarray, "step word"]


def mean_by_word(
    losses: Float[np.ndarray, "sentence time"], ids: Int[np.ndarray, "sentence time"], words: int
) -> Float[np.ndarray, " word"]:
    totals, counts = (np.bincount(ids.ravel(), weights, words) for weights in (losses.ravel(), None))
    return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)


def write_word_losses(folder: Path, seed: int, step: int, surprisals: Float[np.ndarray, " word"]) -> None:
    write_array(_probe_path(folder, seed, step), surprisals.astype(np.float32))


def read_word_curves(folder: Path, seed: int, steps: Int[np.ndarray, " step"]) -> WordCurves:
    cure = f"Restore it, or delete {folder / 'checkpoints' / f'seed-{seed}'} and train that seed again."
    return WordCurves(
        steps, np.array([read_array(_probe_path(folder, seed, step), cure) for step in steps], float)
    )


def _probe_path(folder: Path, seed: int, step: int) -> Path:
    return folder / "probes" / f"seed-{seed}" / f"{step}.npy"
