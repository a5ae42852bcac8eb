"""A measure: one model's scores by replicate and item. Every estimate and contrast is made from measures."""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from experiments.results.tables import Row, Rows
from experiments.results.wording import as_sentence, counted, joined, number
from jaxchild.evaluation import mean_score
from jaxchild.evaluation.statistics import MeanScore
from jaxchild.files import replacing
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import Ensemble

# A model's part in a report. Its own models are the run, or a study's conditions.
OWN, TO_BEAT, BASELINE, COMPARED = "own", "baseline to beat", "baseline", "compared"
UNTRAINED, ENSEMBLE = "untrained control", "ensemble"
# With fewer, an accuracy is not known to within 20 points, and has no place in a summary.
FEWEST_ITEMS = 20
ONE_SEED = "With one seed, a 95% interval covers only the test items, and says nothing of other seeds."
SEEDS_ONLY = "It has one value for each seed or sample, so its interval covers their variation only."


class Scale(NamedTuple):
    """The range of a kind of score, how a report shows it, and the unit of a difference in the tables."""

    lowest: float
    highest: float
    factor: int
    digits: int
    unit: str
    sign: str = ""


SCALES = {
    "share": Scale(0, 1, 100, 1, "proportion", "%"),
    "perplexity": Scale(0, math.inf, 1, 2, "nats per word"),
    "index": Scale(-1, 1, 1, 3, "index"),
    "bits": Scale(0, math.inf, 1, 2, "bits"),
    "nats": Scale(-math.inf, math.inf, 1, 2, "nats"),
    # A count, or a loss that training recorded. Only the losses are contrasted.
    "number": Scale(-math.inf, math.inf, 1, 3, "nats per token"),
}
_ARRAYS = ("scores", "weights", "clusters")


class Estimate(NamedTuple):
    """The mean and SD over seeds, and the 95% interval over seeds and items. `note` qualifies it."""

    seeds: int
    items: int
    clusters: int
    mean: float
    sd: float | None
    low: float | None
    high: float | None
    note: str


@dataclass(frozen=True, eq=False)
class Measure:
    """One model's scores on one test. An analysis makes it with `Measure.of`.

    Attributes:
        seeds: those of the rows of `scores`. A model without seeds, such as an n-gram, has one row.
        test: a digest of the items. Two measures can be compared only if theirs are equal.
        unit: what the items are, such as "pairs".
        metric: its name in `results.json` and in studies. One without a name is estimated, but not compared.
        label: its name for a reader, and `part` its shorter name among its analysis's measures.
        key: the columns that tell it from its analysis's other measures in the tables, such as the suite.
        columns: the items' own columns. Each has a value for each item, or for each seed and item.
        scale: a share is from 0 to 1, and an index from -1 to 1. A perplexity's scores are mean losses.
        clusters: a number for each item. Items of one cluster depend on each other.
        count: the number of items, where `scores` has only each seed's total, or each row has its own items.
        headline: whether the summary speaks of it. There, `topic` is the skill that it tests, `meaning`
            defines it, and `limit` says what a reader should not conclude.
        is_recorded: whether each seed's value goes to `results.json`.
        repeats: whether another measure tests the same thing, so that this one must not count as a new test.
        fixed_answer: what the model prefers whatever the sentence, if it does.
        faults: each seed whose training went wrong, with how. One that was left out has no row.
        step: the step of training whose weights were scored, for a learning curve.
        samples: for a study's condition with several samples of its input, each one's measure. The rows of
            `scores` are then the samples, and `by_seed` has the same scores with a row for each seed.
    """

    model: str
    seeds: Sequence[int]
    scores: Float[np.ndarray, "seed item"] = field(repr=False)
    test: str
    unit: str
    metric: str = ""
    label: str = ""
    part: str = ""
    key: Mapping[str, Any] = field(default_factory=dict)
    columns: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    scale: Literal["share", "perplexity", "index", "bits", "nats", "number"] = "share"
    weights: Float[np.ndarray, " item"] | None = field(default=None, repr=False)
    clusters: Int[np.ndarray, " item"] | None = field(default=None, repr=False)
    cluster_unit: str = ""
    count: int | None = None
    chance: float | None = None
    headline: bool = False
    topic: str = ""
    meaning: str = ""
    limit: str = ""
    is_recorded: bool = True
    repeats: bool = False
    fixed_answer: str = ""
    faults: Sequence[tuple[int, str]] = ()
    step: int | None = None
    analysis: str = ""
    role: str = OWN
    samples: Sequence["Measure"] = field(default=(), repr=False)
    by_seed: "Measure | None" = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.is_small:
            object.__setattr__(self, "headline", False)

    @classmethod
    def of(
        cls, ensemble: Ensemble, scores: ArrayLike, columns: Mapping[str, Any] = {}, **described: Any
    ) -> "Measure":
        """An ensemble's measure, from a row of scores for each seed. NaN marks a skipped item."""
        scale = SCALES[described.get("scale", "share")]
        # Rounding can put a loss or a probability just outside its range.
        inside = np.clip(np.asarray(scores, np.float64), scale.lowest, scale.highest)
        if np.isnan(inside).any():
            described["count"] = int(np.isfinite(inside).sum(1).min())
        described = {"seeds": ensemble.seeds, "faults": list(ensemble.faults.items())} | described
        # As objects, since an array of text would give every item the room of the longest.
        arrays = {name: np.asarray(each, getattr(each, "dtype", object)) for name, each in columns.items()}
        return cls(ensemble.name, scores=_without_gaps(inside), columns=arrays, **described)

    def named(self, metric: str, label: str, part: str = "", /, **key: Any) -> "Measure":
        """The measure under these names. `key` adds columns to its key."""
        return replace(self, metric=metric, label=label, part=part, key={**self.key, **key})

    def explained(self, topic: str, meaning: str, limit: str = "", *, headline: bool = True) -> "Measure":
        """The measure with the words that the summary needs to speak of it."""
        return replace(self, topic=topic, meaning=meaning, limit=limit, headline=headline)

    def among(self, chosen: ArrayLike, **described: Any) -> "Measure":
        """The measure on some of its items, given as their places or as a mask."""
        places = np.arange(self.scores.shape[1])[np.asarray(chosen)]
        part = {
            "scores": self.scores[:, places],
            "test": digest(self.test, places),
            "columns": {name: values[..., places] for name, values in self.columns.items()},
            "weights": None if self.weights is None else self.weights[places],
            **clustered([] if self.clusters is None else self.clusters[places].tolist(), self.cluster_unit),
        }
        return replace(self, **part | described)

    def of_seeds(self, seeds: Collection[int]) -> "Measure":
        rows = [row for row, seed in enumerate(self.seeds) if seed in seeds]
        kept = tuple(self.seeds[row] for row in rows)
        faults = [each for each in self.faults if each[0] in seeds]
        return replace(self, seeds=kept, scores=self.scores[rows], faults=faults) if self.seeds else self

    def item_rows(self, table: str) -> Iterator[Rows]:
        """A table with a row for each seed and item: the model, the seed, the `key` and the `columns`."""
        for row, seed in enumerate(self.row_seeds):
            own = {name: values[row] if values.ndim == 2 else values for name, values in self.columns.items()}
            yield Rows(table, model=self.model, seed=seed, **self.key, **own)

    def seed_rows(self, table: str, /, **columns: Any) -> Rows:
        """A table with a row for each seed: the model, the seed, the `key` and these columns."""
        return Rows(table, model=self.model, seed=self.row_seeds, **self.key, **columns)

    @property
    def row_seeds(self) -> Sequence[int | None]:
        return self.seeds or (None,)

    @property
    def short_label(self) -> str:
        return self.part or self.label

    @property
    def shown_mean(self) -> str:
        return self.text(self.estimate.mean) + SCALES[self.scale].sign

    @property
    def values(self) -> Float[np.ndarray, " seed"]:
        """Each seed's result, as a reader knows it. With several samples, those of every sample."""
        if self.samples:
            return np.concatenate([each.values for each in self.samples])
        return self._on_scale(self._totals)

    @property
    def lower_is_better(self) -> bool:
        return self.scale in ("perplexity", "bits")

    @property
    def is_total(self) -> bool:
        """Whether each seed has one value, so that only the seeds can vary."""
        return self.count is not None and self.scores.shape[1] == 1

    @property
    def effective_items(self) -> int:
        """Kish's number, which is smaller than the true one where a few items carry most of the weight."""
        if self.count or self.weights is None:
            return self.count or self.scores.shape[1]
        return round(self.weights.sum() ** 2 / (self.weights**2).sum())

    @property
    def is_small(self) -> bool:
        return self.scale in ("share", "index") and self.effective_items < FEWEST_ITEMS

    @cached_property
    def is_at_chance(self) -> bool:
        """Whether nothing on these very items shows that the model has learned what they test."""
        if self.fixed_answer or self.chance is None or self.is_total:
            return bool(self.fixed_answer)
        found = mean_score(self.scores.mean(0), weights=self.weights)
        if found.low is None or found.high is None:
            return math.isclose(found.mean, self.chance)
        return found.low <= self.chance <= found.high

    @property
    def caveat(self) -> str:
        """What must stand beside its mean, such as "2 seeds did not converge"."""
        fixed = f"always prefers {self.fixed_answer}" if self.fixed_answer else ""
        return "; ".join(filter(None, (fixed, fault_counts(self.faults))))

    @property
    def size(self) -> str:
        """Such as "911 pairs in 13 paradigms"."""
        count, groups = self.count or self.scores.shape[1], ""
        if self.clusters is not None and count == len(self.clusters):
            groups = f" in {len(set(self.clusters)):,} {self.cluster_unit}"
        return counted(count, self.unit) + groups if self.unit else ""

    @property
    def replicates(self) -> str:
        """Its numbers of samples and seeds, in words."""
        counts = {"samples": len(self.samples), "seeds": self.estimate.seeds}
        return " × ".join(counted(count, name) for name, count in counts.items() if count) or "no seeds"

    def text(self, value: float | None) -> str:
        """A value of this measure as a report shows it. A share is in percent."""
        scale = SCALES[self.scale]
        is_whole = self.scale == "number" and value is not None and not value % 1
        return number(value, 0 if is_whole else scale.digits, scale.factor)

    @cached_property
    def estimate(self) -> Estimate:
        has_one_seed = len(self.seeds) == 1 and not self.is_total
        design: dict[str, Any] = self.design(self) | ({"over": "items"} if has_one_seed else {})
        found, note = mean_score(self.side, **design), ONE_SEED if has_one_seed else ""
        if self.by_seed and len(self.by_seed.seeds) > 1:
            # The samples share their seeds, so the less certain of the two views is reported.
            found = max(found, mean_score(self.by_seed.scores, **self.by_seed.design(self)), key=_width)
        elif self.by_seed:
            note = "With one seed, the interval says nothing of other seeds."
        scale, values, samples = SCALES[self.scale], self.values, self.samples or [self]
        low, high = (
            None if end is None else float(self._on_scale(np.clip(end, scale.lowest, scale.highest)))
            for end in (found.low, found.high)
        )
        return Estimate(
            max(len(each.seeds) for each in samples),
            self.count or found.items,
            found.clusters,
            float(np.mean([each.values.mean() for each in samples])),
            float(values.std(ddof=1)) if len(values) > 1 else None,
            low,
            high,
            joined([found.note or note or (SEEDS_ONLY if self.is_total else ""), as_sentence(self.caveat)]),
        )

    @property
    def estimate_row(self) -> Row:
        """Its row in a table of estimates, less its model and its key."""
        described = {name: getattr(self, name) for name in ("metric", "label", "scale", "size", "chance")}
        return described | {"headline": self.headline, **self.estimate._asdict(), "caveat": self.caveat}

    @property
    def side(self) -> Float[np.ndarray, "*seed item"]:
        """The scores as `compare_scores` takes them: without a seed axis if the model has no seeds."""
        return self.scores if self.seeds else self.scores[0]

    def design(self, other: "Measure") -> dict[str, Any]:
        """The other arguments of `compare_scores`, for a test against `other`."""
        # Rows that stand for different items can leave the range, though their means cannot.
        scale, sides = SCALES[self.scale], (self.scores, other.scores)
        bounds = min(scale.lowest, *map(np.min, sides)), max(scale.highest, *map(np.max, sides))
        over = "seeds" if self.is_total else "both"
        return {"clusters": self.clusters, "weights": self.weights, "bounds": bounds, "over": over}

    @property
    def _totals(self) -> Float[np.ndarray, " seed"]:
        return np.average(self.scores, axis=1, weights=self.weights)

    def _on_scale(self, mean: Any) -> Any:
        return np.exp(np.minimum(mean, 700)) if self.scale == "perplexity" else mean


def clustered(labels: Iterable[Any], unit: str) -> dict[str, Any]:
    """A measure's `clusters` and `cluster_unit`. Items that all have one label are not clustered."""
    numbers: dict[Any, int] = {}
    clusters = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
    return {"clusters": clusters if len(numbers) > 1 else None, "cluster_unit": unit}


def fault_counts(faults: Iterable[tuple[int, str]]) -> str:
    counts = Counter(fault for _, fault in faults)
    return "; ".join(f"{counted(count, 'seeds')} {fault}" for fault, count in counts.items())


def pooled(samples: Sequence[Measure], draws: Sequence[int]) -> Measure:
    """One measure of several samples of an input, with each sample's mean over its seeds as a row."""
    if len(samples) == 1:
        return samples[0]
    smallest = min(samples, key=lambda each: each.scores.shape[1])
    is_one_test = len({each.test for each in samples}) == 1
    rows, count = [each.scores.mean(0) for each in samples], smallest.count
    # Samples share their held-out utterances, whatever their vocabularies.
    has_same_utterances = smallest.scale == "perplexity" and all(
        each.weights is not None and np.array_equal(each.weights, np.asarray(smallest.weights))
        for each in samples
    )
    if not (is_one_test or has_same_utterances):
        # Their items overlap, so averaging the samples does not average the items' error away.
        means = [each._totals.mean() for each in samples]
        errors = smallest.scores.mean(0) - means[samples.index(smallest)]
        rows = [mean + errors for mean in means]
        count = min(each.count or each.scores.shape[1] for each in samples)
    whole = replace(
        smallest,
        test=smallest.test if is_one_test else "/".join(each.test for each in samples),
        seeds=tuple(draws),
        samples=samples,
        scores=np.array(rows),
        count=count,
        # Where each sample has its own items, the mean is of no one test, and must not lead the report.
        headline=smallest.headline and (is_one_test or has_same_utterances),
        faults=[fault for each in samples for fault in each.faults],
        fixed_answer=smallest.fixed_answer if all(each.fixed_answer for each in samples) else "",
    )
    if not (seeds := sorted(set.intersection(*(set(each.seeds) for each in samples)))):
        return whole
    totals = np.mean([each._totals[list(map(list(each.seeds).index, seeds))] for each in samples], axis=0)
    by_seed = whole.scores.mean(0) + (totals - totals.mean())[:, None]
    return replace(whole, by_seed=replace(whole, seeds=tuple(seeds), scores=by_seed))


def write_measures(path: Path, measures: Sequence[Measure]) -> None:
    """Store a run's measures. Their items' columns are in the CSV files, and are left out."""
    plain = [entry.name for entry in fields(Measure) if entry.name not in (*_ARRAYS, "columns")]
    described = json.dumps([{name: getattr(each, name) for name in plain} for each in measures])
    held = {f"{name}-{place}": getattr(each, name) for place, each in enumerate(measures) for name in _ARRAYS}
    arrays = {name: values for name, values in held.items() if values is not None}
    with replacing(path) as scratch:
        np.savez_compressed(scratch, described=np.frombuffer(described.encode(), np.uint8), **arrays)


def read_measures(path: Path) -> list[Measure]:
    with np.load(path, allow_pickle=False) as stored:
        return [
            Measure(**described, **{name: stored.get(f"{name}-{place}") for name in _ARRAYS})
            for place, described in enumerate(json.loads(stored["described"].tobytes()))
        ]


def _width(found: MeanScore) -> float:
    return 0 if found.low is None or found.high is None else found.high - found.low


def _without_gaps(scores: Float[np.ndarray, "seed item"]) -> Float[np.ndarray, "seed item"]:
    """Fill in the items that a seed skipped, which are NaN, keeping its mean and that mean's error."""
    if (taken := np.isfinite(scores)).all():
        return scores
    means = np.nanmean(scores, axis=1, keepdims=True)
    return means + np.where(taken, scores - means, 0) / taken.mean(1, keepdims=True)
