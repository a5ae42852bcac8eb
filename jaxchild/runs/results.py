"""`results.json` and `curves.csv`. Checkpoints are the record of training; these files are read off them."""

import csv
import io
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxchild.data.corpus import SPLITS, SYNTHETIC_NOTICE, Corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.files import read_versioned_json, write_json, write_text
from jaxchild.training.progress import EpochRecord, Progress

FORMAT = 1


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
    return read_versioned_json(folder / "results.json", "run", FORMAT)


def write_results(
    folder: Path, config: Mapping[str, Any], corpus: Mapping[str, Any], seeds: Sequence[Mapping[str, Any]]
) -> None:
    content = {"format": FORMAT, "config": config, "corpus": corpus, "seeds": seeds}
    write_json(folder / "results.json", content | {"summary": _summary(seeds)})


def write_progress(
    folder: Path, config: Mapping[str, Any], corpus: Mapping[str, Any], seeds: Iterable[Progress]
) -> None:
    """Rewrite both files. A seed keeps its metrics only while they describe its present best weights."""
    ordered = sorted(seeds, key=lambda seed: seed.seed)
    earlier = read_results(folder)["seeds"] if (folder / "results.json").exists() else []
    metrics = {(entry["seed"], entry["best_epoch"]): entry["metrics"] for entry in earlier}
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
    rows = ((seed.seed, *record, corpus["synthetic"]) for seed in ordered for record in seed.curve)
    csv.writer(table, lineterminator="\n").writerows([("seed", *EpochRecord._fields, "synthetic"), *rows])
    write_text(folder / "curves.csv", table.getvalue())
    write_results(folder, config, corpus, entries)


def read_curves(folder: Path) -> list[dict[str, Any]]:
    with (folder / "curves.csv").open(encoding="utf-8", newline="") as stream:
        return [
            {name: int(row[name]) for name in ("seed", "epoch", "step")}
            | {name: float(row[name]) if row[name] else None for name in EpochRecord._fields[2:]}
            for row in csv.DictReader(stream)
        ]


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
