"""A study's tidy table, its intervals over seeds, and its paired differences."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from scipy.stats import t

from experiments.analysis.tidy import Row, grouped, where
from experiments.study.plan import Planned, same_measure
from jaxchild.runs.run import Run

_COUNTS = ("/pairs", "/ties")


def score_rows(
    planned: Planned, run: Run, seeds: Sequence[int], findings: Mapping[str, Any] | None
) -> list[Row]:
    """One row for each seed and metric. Without `findings`, only those of validation."""
    task, corpus = planned.experiment.task, planned.experiment.corpus
    is_pseudo = task and task.template.best.objective in ("cbow", "masked")
    rows: list[Row] = []
    val_losses = {(row["seed"], row["epoch"]): row["val_loss"] for row in run.curves()}
    perplexities = ("val_perplexity", "test_perplexity") if findings else ("val_perplexity",)
    usable = run.seeds
    for entry in run.results["seeds"]:
        seed = entry["seed"]
        if seed not in usable or (task and seed not in seeds):
            continue
        metrics = {"val_loss": val_losses.get((seed, entry["best_epoch"]))}
        metrics |= {name: entry["metrics"].get(name) for name in perplexities}
        if is_pseudo:
            metrics = {name.replace("_", "_pseudo_"): value for name, value in metrics.items()}
        if findings:
            metrics |= dict(findings["metrics"]).get(seed, {})
            by_phenomenon = where(
                findings["tables"].get("pair_accuracy", []),
                model=findings["label"],
                seed=seed,
                level="phenomenon",
            )
            metrics |= {
                f"pairs/{row['suite']}/accuracy/{row['phenomenon']}": row["accuracy"] for row in by_phenomenon
            }
        key = {
            "corpus": corpus.name + " (SYNTHETIC)" * corpus.synthetic,
            "condition": planned.name,
            "seed": seed if task else None,
        }
        rows += [
            {**key, "metric": name, "value": value} for name, value in metrics.items() if value is not None
        ]
    return rows


def lowest_validation_loss(scores: Sequence[Row], seeds: int) -> str | None:
    """The condition with the lowest mean, among those that lost no seed."""
    losses = grouped((row for row in scores if row["metric"] in ("val_loss", "val_pseudo_loss")), "condition")
    means = {name: fmean(row["value"] for row in rows) for name, rows in losses.items() if len(rows) == seeds}
    return min(means, key=lambda name: means[name], default=None)


def summarise(scores: Sequence[Row], conditions: Mapping[str, Planned], reference: str | None) -> list[Row]:
    """For each metric and condition, t intervals of the seeds and of their gaps from the reference."""
    base = conditions.get(reference or "")
    measures_alike = {
        name: base and same_measure(each.experiment, base.experiment) for name, each in conditions.items()
    }
    summary: list[Row] = []
    for metric, by_metric in grouped(scores, "metric").items():
        standard = {row["seed"]: row["value"] for row in where(by_metric, condition=reference)}
        for name, rows in grouped(by_metric, "condition").items():
            own = {row["seed"]: row["value"] for row in rows}
            is_paired = (
                base
                and name != reference
                and _comparable(metric, conditions[name], base, bool(measures_alike[name]))
            )
            gaps = _paired(own, standard) if is_paired else []
            mean, sd, low, high, _ = _interval(list(own.values()))
            difference, _, difference_low, difference_high, p = _interval(gaps)
            summary.append(
                {
                    "corpus": rows[0]["corpus"],
                    "condition": name,
                    "metric": metric,
                    "seeds": sum(seed is not None for seed in own),
                    "mean": mean,
                    "sd": sd,
                    "low": low,
                    "high": high,
                    "reference": reference if gaps else None,
                    "difference": difference,
                    "difference_low": difference_low,
                    "difference_high": difference_high,
                    "p": p,
                }
            )
    return summary


def _comparable(metric: str, first: Planned, second: Planned, measures_alike: bool) -> bool:
    """Whether both were scored on the same items."""
    one, other = first.experiment, second.experiment
    if metric.startswith("pairs/"):
        return not metric.endswith(_COUNTS)
    if metric.startswith("acquisition/"):
        # Each model has its own words with a fitted age.
        return False
    if metric.startswith("objection/"):
        return set(one.vocabulary.words) == set(other.vocabulary.words)
    if metric.startswith(("val_", "test_", "exact/", "fronted/", "auxiliary/")):
        return measures_alike
    # Clozes and word sets are chosen by what training holds.
    return one.corpus.fingerprint == other.corpus.fingerprint and one.vocabulary == other.vocabulary


def _paired(own: Mapping[int | None, float], standard: Mapping[int | None, float]) -> list[float]:
    """Seed by seed. An n-gram's one value stands against every seed."""
    if None in own or None in standard:
        return [value - other for value in own.values() for other in standard.values()]
    return [value - standard[seed] for seed, value in own.items() if seed in standard]


def _interval(values: Sequence[float]) -> tuple[float | None, ...]:
    """The mean, the SD, the ends of the 95% interval, and the two-sided p of a mean of zero."""
    if len(values) < 2:
        return (float(values[0]) if values else None, None, None, None, None)
    mean, sd, freedom = fmean(values), stdev(values), len(values) - 1
    error = sd / math.sqrt(len(values))
    radius = float(t.ppf(0.975, freedom)) * error
    return (
        mean,
        sd,
        mean - radius,
        mean + radius,
        float(2 * t.sf(abs(mean) / error, freedom)) if sd > 1e-12 else None,
    )
