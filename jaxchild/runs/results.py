"""What training measured: `results.json` and `curves.csv`, both derived from checkpoints, and word curves."""

import csv
import io
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxchild import files
from jaxchild.config import RUN_FORMAT
from jaxchild.data.corpus import SPLITS, SYNTHETIC_NOTICE, Corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import DamagedFile, InputError
from jaxchild.training.progress import EpochRecord, Plateau, Progress

_COUNTED = Progress(0, Plateau(0.0), "counted")
_PROBE = "probes/seed-{seed}/{step}.npy"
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
        results = files.read_versioned_json(path, "run", RUN_FORMAT)
    except InputError:  # `run.json` has shown that this release reads the run
        results = {}
    if not {"config", "corpus", "seeds", "summary"} <= results.keys():
        raise DamagedFile(f"{path} is damaged or was edited.")
    return results


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    files.write_versioned_json(folder / "results.json", {**results, "summary": _summary(results["seeds"])})


def write_progress(folder: Path, header: Mapping[str, Any], seeds: Iterable[Progress]) -> None:
    """Rewrite both files. A seed keeps its metrics only while they describe its present best weights."""
    config, corpus = header["config"], header["corpus"]
    ordered = sorted(seeds, key=lambda seed: seed.seed) if "train" in config else [_COUNTED]
    earlier = {(entry["seed"], entry["best_epoch"]): entry["metrics"] for entry in _earlier_seeds(folder)}
    entries = []
    for seed in ordered:
        metrics = {} if seed.status == "diverged" else earlier.get((seed.seed, seed.best_epoch), {})
        reached = {"epochs": seed.epoch, "steps": seed.step, "best_epoch": seed.best_epoch}
        entries.append({"seed": seed.seed, "status": seed.status, **reached, "metrics": metrics})
    records = [(seed.seed, record) for seed in ordered for record in seed.curve]
    has_exact = any(record.val_exact is not None for _, record in records)
    names = [name for name in EpochRecord._fields if has_exact or name != "val_exact"]
    rows = [(seed, *record[: len(names)], corpus["synthetic"]) for seed, record in records]
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows([("seed", *names, "synthetic"), *rows])
    files.write_text(folder / "curves.csv", table.getvalue())
    described = {"format": RUN_FORMAT, "config": config, "corpus": corpus, "seeds": entries}
    write_results(folder, described | {"curves_checksum": files.file_checksum(folder / "curves.csv")})


def faults_in(results: Mapping[str, Any]) -> dict[int, str]:
    by_status = {"diverged": LEFT_OUT, "training": UNFINISHED}
    # A cosine schedule is meant to run to its limit.
    if results["config"].get("train", {}).get("schedule") != "cosine":
        by_status |= dict.fromkeys(("max_epochs", "max_steps"), UNCONVERGED)
    faults, corpus = {}, results["corpus"]
    # A guess at each unit loses the log of the vocabulary's size.
    guess = math.log(corpus["vocabulary_size"]) * corpus.get("units_per_word", 1)
    for entry in results["seeds"]:
        if math.log(entry["metrics"].get("val_perplexity") or 1) > math.log(2) + guess:
            faults[entry["seed"]] = BLOWN_UP
        elif entry["status"] in by_status:
            faults[entry["seed"]] = by_status[entry["status"]]
    return faults


def read_curves(folder: Path, results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Read `curves.csv`, or raise `DamagedFile` if it is not the one that `results` describes."""
    path = folder / "curves.csv"
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError, csv.Error):
        text, checksum = path.read_text(encoding="utf-8"), files.file_checksum(path)
        rows = list(map(_with_numbers, csv.DictReader(io.StringIO(text))))
        # Without a checksum, a file that was cut short still shows.
        is_complete = text.endswith("\n") and len(rows) == sum(entry["epochs"] for entry in results["seeds"])
        if is_complete and results.get("curves_checksum", checksum) == checksum:
            return rows
    raise DamagedFile(f"{path} is missing, damaged or out of date.")


def _with_numbers(row: Mapping[str, str]) -> dict[str, float | None]:
    counts = {name: int(row[name]) for name in ("seed", "epoch", "step")}
    scores = [name for name in EpochRecord._fields[2:] if name in row]
    return counts | {name: float(row[name]) if row[name] else None for name in scores}


def _earlier_seeds(folder: Path) -> list[dict[str, Any]]:
    path = folder / "results.json"
    if not path.exists():
        return []
    try:
        return read_results(folder)["seeds"]
    except DamagedFile:
        # It may hold metrics of the user's own.
        kept = path.replace(path.with_name("results.damaged.json"))
        cure = "Evaluating the run restores its metrics."
        warnings.warn(f"{path} is damaged, and is set aside as {kept.name}. {cure}", stacklevel=2)
        return []


def _summary(seeds: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each metric's mean and sample SD over the finished seeds that have it."""
    values: dict[str, list[float]] = {}
    for entry in seeds:
        for name, value in entry["metrics"].items():
            if entry["status"] not in ("training", "diverged") and isinstance(value, int | float):
                values.setdefault(name, []).append(value)
    return {
        name: {"mean": fmean(got), "sd": stdev(got) if len(got) > 1 else None, "seeds": len(got)}
        for name, got in values.items()
    }


class WordCurves(NamedTuple):
    """`surprisals` are mean losses in nats, by id in `vocabulary.whole_words`, or NaN if never held out."""

    steps: Int[np.ndarray, " step"]
    surprisals: Float[np.ndarray, "step word"]


def write_word_losses(folder: Path, seed: int, step: int, losses: Any, ids: Any, words: int) -> None:
    """Store each word's mean loss, given the loss of each of `ids`."""
    totals, counts = (np.bincount(ids.ravel(), weights, words) for weights in (losses.ravel(), None))
    means = np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)
    files.write_array(folder / _PROBE.format(seed=seed, step=step), means.astype(np.float32))


def read_word_curves(folder: Path, seed: int, steps: Sequence[int]) -> WordCurves:
    cure = f"Restore it, or delete {folder / 'checkpoints' / f'seed-{seed}'} and train that seed again."
    by_step = [files.read_array(folder / _PROBE.format(seed=seed, step=step), cure) for step in steps]
    return WordCurves(np.array(steps), np.array(by_step, float))
