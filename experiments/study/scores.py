"""Each condition's scores on each metric, over its seeds and its samples of the input."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

from experiments.analysis_tools.held_out import HeldOut
from experiments.analysis_tools.measures import Measure, pooled
from experiments.analysis_tools.pair_sets import HEADLINE_PAIRS
from experiments.analysis_tools.results import Results
from experiments.analysis_tools.systems import System, is_language_model
from experiments.analysis_tools.wording import plain
from experiments.study.inputs import Planned
from jaxchild.runs.run import Run

LOSSES = ("val_loss", "val_pseudo_loss")
BASELINE = "Kneser-Ney trigram baseline"


@dataclass(frozen=True)
class RunScore:
    """One run's value of one metric for each seed. A count or a training loss has no `measure` by item."""

    planned: Planned
    values: Mapping[int | None, float]
    measure: Measure | None
    baseline: Measure | None = None


@dataclass(frozen=True)
class Score:
    """One condition on one metric. With several runs, its replicates are samples, and otherwise seeds."""

    condition: str
    metric: str
    runs: Sequence[RunScore]

    @property
    def values(self) -> list[float]:
        return [value for run in self.runs for value in run.values.values()]

    @property
    def mean(self) -> float:
        return fmean(fmean(run.values.values()) for run in self.runs)

    @property
    def seeds(self) -> int:
        return max(sum(seed is not None for seed in run.values) for run in self.runs)

    @property
    def replicates(self) -> str:
        """Its numbers of samples and seeds, in words."""
        samples = [f"{len(self.runs)} samples"] * (len(self.runs) > 1)
        seeds = [f"{self.seeds} seed{'s' * (self.seeds > 1)}"] * bool(self.seeds)
        return " × ".join(samples + seeds) or "counted"

    @property
    def label(self) -> str:
        return self.measure.label if self.measure else plain(self.metric).replace("val ", "validation ")

    @property
    def has_one_test(self) -> bool:
        """False where each sample has its own, as with perplexities under the samples' own vocabularies."""
        return len({run.measure and run.measure.items for run in self.runs}) == 1

    @cached_property
    def measure(self) -> Measure | None:
        """The scores with a row for each replicate. A sample's row is the mean of its seeds."""
        measures = [run.measure for run in self.runs if run.measure]
        return pooled(measures, [run.planned.draw or 0 for run in self.runs]) if measures else None


def run_scores(
    planned: Planned, run: Run, seeds: Sequence[int], results: Results | None, cache_folder: Path
) -> dict[str, RunScore]:
    """A run's scores by metric, for the study's seeds. Without `results`, only those of validation."""
    if results is not None:
        measures, baselines = results.measures, results.baselines.get(BASELINE, {})
    elif is_language_model(run):
        validation = HeldOut(System.of(run, planned.name, cache_folder), "val")
        measure = validation.perplexity("val_perplexity", "validation perplexity")
        measures, baselines = {measure.metric: measure}, {}
    else:
        measures, baselines = {}, {}
    measures = {metric: each.of_seeds(seeds) for metric, each in measures.items()}
    values = defaultdict[str, dict[int | None, float]](dict)
    for seed, metric, value in _recorded(planned, run, seeds, results):
        values[metric][seed] = value
    for metric, each in measures.items():
        rows: Sequence[int | None] = each.seeds if each.seeds else (None,)
        values[metric] = dict(zip(rows, each.values.tolist(), strict=False)) | values[metric]
    return {
        metric: RunScore(planned, own, measures.get(metric), baselines.get(metric))
        for metric, own in values.items()
        if own
    }


def _recorded(
    planned: Planned, run: Run, seeds: Sequence[int], results: Results | None
) -> Iterator[tuple[int | None, str, float]]:
    """The seed, name and value of what training and the evaluation recorded."""
    is_trained, usable = planned.experiment.task is not None, run.seeds
    pseudo = "pseudo_" * run.config.objective.measure.startswith("pseudo")
    losses = {(row["seed"], row["epoch"]): row["val_loss"] for row in run.curves()}
    for entry in run.results["seeds"]:
        if (seed := entry["seed"]) not in usable or (is_trained and seed not in seeds):
            continue
        metrics = {f"val_{pseudo}loss": losses.get((seed, entry["best_epoch"]))}
        for split in ("val",) if results is None else ("val", "test"):
            metrics[f"{split}_{pseudo}perplexity"] = entry["metrics"].get(f"{split}_perplexity")
        metrics |= {} if results is None else results.metrics.get(seed, {})
        yield from (
            (seed if is_trained else None, name, value)
            for name, value in metrics.items()
            if value is not None
        )


def by_condition(runs: Sequence[Mapping[str, RunScore]]) -> list[Score]:
    """The runs' scores, gathered by metric and then by condition."""
    gathered = defaultdict[str, dict[str, list[RunScore]]](lambda: defaultdict(list))
    for scores in runs:
        for metric, each in scores.items():
            gathered[metric][each.planned.condition.name].append(each)
    return [Score(name, metric, own) for metric, named in gathered.items() for name, own in named.items()]


def headline_metrics(scores: Sequence[Score]) -> list[str]:
    """The analyses' headlines and, if they are many, the pairs set apart and a suite of small paradigms."""
    metrics = {each.metric for each in scores}
    # Where each sample has its own items, its mean is of no one test, and must not lead the report.
    unshared = {
        each.metric for each in scores if not each.has_one_test and each.measure and each.measure.count
    }

    def is_headline(score: Score) -> bool:
        suite, _, name = score.metric.rpartition("/")
        is_only_mean = name == "accuracy" and f"{suite}/headline_accuracy" not in metrics
        if score.measure and suite.startswith("pairs/") and (is_only_mean or name == "unheard_accuracy"):
            return score.measure.effective_items >= HEADLINE_PAIRS
        return bool(score.measure and score.measure.headline)

    return list(
        dict.fromkeys(each.metric for each in scores if is_headline(each) and each.metric not in unshared)
    )


def lowest_validation_loss(scores: Sequence[Score], seeds: int, samples: Mapping[str, int]) -> str | None:
    """The condition with the lowest mean, among those that lost no seed and no sample."""
    whole = [
        each
        for each in scores
        if each.metric in LOSSES and len(each.values) == seeds * samples[each.condition]
    ]
    return min(whole, key=lambda each: each.mean).condition if whole else None
