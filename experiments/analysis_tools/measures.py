"""One model's scores by seed and item, from which every interval and comparison is made."""

import io
import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from experiments.analysis_tools.systems import System
from experiments.analysis_tools.wording import as_sentence, interval_note, notes
from jaxchild.data.corpus import Utterance
from jaxchild.evaluation import compare_scores, mean_score
from jaxchild.evaluation.statistics import Comparison, MeanScore
from jaxchild.files import replacing

Scale = Literal["share", "perplexity", "index", "bits"]
_BOUNDS = {"share": (0.0, 1.0), "perplexity": (0.0, np.inf), "index": (-1.0, 1.0), "bits": (0.0, np.inf)}
# With fewer, an accuracy is not known to within 20 points, and has no place in a summary.
FEWEST_ITEMS = 20
AT_CHANCE = "both at chance"
_AT_CHANCE_NOTE = (
    "Each model is at chance on these items, or gives one answer whatever the sentence. That they agree is "
    "no evidence of how they would learn this, so there is no interval."
)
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


ESTIMATE_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("seeds", "items", "clusters"), int),
    **dict.fromkeys(("mean", "sd", "low", "high"), float),
    "note": str,
}


@dataclass(frozen=True, eq=False)
class Measure:
    """One model's scores on one test.

    Attributes:
        metric: its name in `results.json` and in studies, such as `cloze_accuracy`.
        label: the same in a reader's words.
        items: a digest of the test. Two measures can be compared only if theirs are equal.
        unit: what the items are, such as "pairs".
        seeds: those of the rows of `scores`. A counted model has none, and one row.
        scale: a share is from 0 to 1, and an index from -1 to 1. A perplexity's scores are mean losses.
        clusters: a number for each item. Items of one cluster depend on each other.
        count: the number of items, where `scores` has only each seed's total or each row has its own.
        headline: whether the summary shows it.
        is_recorded: whether each seed's value goes to `results.json`.
        faults: each seed whose training went wrong, with how. One that was left out has no row.
        fixed_answer: what the model prefers whatever the sentence, if it does.
        cell: the table of estimates that it is a row of, and that row's own columns.
        is_pooled: whether the rows are samples of an input.
        by_seed: where they are, the same scores with a row for each seed. Samples share their seeds, so the
            less certain of the two views is reported.
    """

    metric: str
    label: str
    items: str
    unit: str
    model: str
    seeds: Sequence[int]
    scores: Float[np.ndarray, "seed item"] = field(repr=False)
    scale: Scale = "share"
    weights: Float[np.ndarray, " item"] | None = field(default=None, repr=False)
    clusters: Int[np.ndarray, " item"] | None = field(default=None, repr=False)
    cluster_unit: str = ""
    count: int | None = None
    chance: float | None = None
    headline: bool = True
    is_recorded: bool = True
    faults: Sequence[tuple[int, str]] = ()
    fixed_answer: str = ""
    cell: tuple[str, dict[str, Any]] | None = None
    is_pooled: bool = False
    by_seed: "Measure | None" = field(default=None, repr=False)

    @classmethod
    def of(cls, system: System, scores: Any, **described: Any) -> "Measure":
        """The measure of a system, given a row of scores for each seed. NaN marks an item it did not take."""
        seeds = () if system.config.architecture.is_baseline else tuple(system.seeds)
        # Rounding can put a loss or a probability just outside its range.
        inside = np.clip(np.asarray(scores, np.float64), *_BOUNDS[described.get("scale", "share")])
        described |= {"model": system.label, "seeds": seeds, "faults": system.faults}
        measure = cls(scores=_without_gaps(inside), **described)
        if np.isnan(inside).any():
            measure = replace(measure, count=int(np.isfinite(inside).sum(1).min()))
        return replace(measure, headline=False) if measure.is_small else measure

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

    @property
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
    def values(self) -> Float[np.ndarray, " seed"]:
        """Each seed's result, as a reader knows it."""
        return self.on_scale(self._totals)

    @property
    def _totals(self) -> Float[np.ndarray, " seed"]:
        return np.average(self.scores, axis=1, weights=self.weights)

    @property
    def size(self) -> str:
        """Such as "911 pairs in 13 paradigms"."""
        count, groups = self.count or self.scores.shape[1], ""
        if self.clusters is not None and count == len(self.clusters):
            groups = f" in {len(set(self.clusters)):,} {self.cluster_unit}"
        return f"{count:,} {self.unit.removesuffix('s') if count == 1 else self.unit}{groups}"

    def on_scale(self, mean: Any) -> Any:
        return np.exp(np.minimum(mean, 700)) if self.scale == "perplexity" else mean

    def of_seeds(self, seeds: Collection[int]) -> "Measure":
        rows = [row for row, seed in enumerate(self.seeds) if seed in seeds]
        kept = tuple(self.seeds[row] for row in rows)
        faults = [each for each in self.faults if each[0] in seeds]
        return replace(self, seeds=kept, scores=self.scores[rows], faults=faults) if self.seeds else self

    def estimate(self) -> Estimate:
        alone = len(self.seeds) == 1 and not self.is_total
        design = self._design(self)
        design["over"] = "items" if alone else design["over"]
        found = mean_score(self._side, **design)
        if self.by_seed and len(self.by_seed.seeds) > 1:
            found = max(found, mean_score(self.by_seed.scores, **self.by_seed._design(self)), key=_width)
        elif self.by_seed:
            found = replace(
                found, note=found.note or "With one seed, the interval says nothing of other seeds."
            )
        values = self.values
        low, high = (
            None if end is None else float(self.on_scale(np.clip(end, *_BOUNDS[self.scale])))
            for end in (found.low, found.high)
        )
        return Estimate(
            len(self.seeds),
            self.count or found.items,
            found.clusters,
            float(values.mean()),
            float(values.std(ddof=1)) if len(values) > 1 else None,
            low,
            high,
            notes([found.note or interval_note([1]) * alone, as_sentence(self.caveat)]),
        )

    def contrast(self, other: "Measure", may_pair: bool = True) -> Comparison:
        """This model minus the other, seed by seed if they have the same seeds. For perplexity, in nats."""
        if self.items != other.items:
            raise ValueError(f"{self.model} and {other.model} took different tests for {self.metric}.")
        found = self._facing(other)._compared(other._facing(self), may_pair)
        if self.by_seed or other.by_seed:
            sides = self.by_seed or self, other.by_seed or other
            over_seeds = sides[0]._compared(sides[1], may_pair=True)
            if any(len(side.seeds) == 1 for side in sides):
                found = over_seeds
            elif found.p is not None and (over_seeds.p or 0) > found.p:
                # More samples would not help there, so the number that is needed is unknown.
                found = replace(over_seeds, spread=None)
        if self.is_at_chance and other.is_at_chance and (found.p is None or found.p >= 0.05):
            # Its p stays, or the other tests of its family would be corrected less.
            found = replace(
                found, low=None, high=None, spread=None, note=notes([found.note, _AT_CHANCE_NOTE])
            )
        return found

    def _facing(self, other: "Measure") -> "Measure":
        """Against samples that have its seeds, a single run is its mean. `by_seed` pairs those seeds."""
        if self.is_pooled or not other.by_seed or tuple(self.seeds) != tuple(other.by_seed.seeds):
            return self
        return replace(self, seeds=(), scores=self.scores.mean(0, keepdims=True))

    def _compared(self, other: "Measure", may_pair: bool) -> Comparison:
        paired = may_pair and tuple(self.seeds) == tuple(other.seeds)
        return compare_scores(self._side, other._side, paired, one_row_is_fixed=False, **self._design(other))

    def caveat_against(self, other: "Measure") -> str:
        """What must stand beside the verdict on two models."""
        fixed = self.fixed_answer and self.fixed_answer == other.fixed_answer
        floor = f"both always prefer {self.fixed_answer}" if fixed else AT_CHANCE
        faults = fault_counts([*self.faults, *other.faults])
        return "; ".join(filter(None, (floor if self.is_at_chance and other.is_at_chance else "", faults)))

    @property
    def _side(self) -> np.ndarray:
        return self.scores if self.seeds else self.scores[0]

    def _design(self, other: "Measure") -> dict[str, Any]:
        # Rows that stand for different items can leave the range, though their means cannot.
        lowest, highest = _BOUNDS[self.scale]
        sides = self.scores, other.scores
        bounds = min(lowest, *map(np.min, sides)), max(highest, *map(np.max, sides))
        over = "seeds" if self.is_total else "both"
        return {"clusters": self.clusters, "weights": self.weights, "bounds": bounds, "over": over}


def _width(found: MeanScore) -> float:
    return 0 if found.low is None or found.high is None else found.high - found.low


def _without_gaps(scores: Float[np.ndarray, "seed item"]) -> Float[np.ndarray, "seed item"]:
    """Fill in the items that a seed did not take, which are NaN, keeping its mean and that mean's error."""
    if (taken := np.isfinite(scores)).all():
        return scores
    means = np.nanmean(scores, axis=1, keepdims=True)
    return means + np.where(taken, scores - means, 0) / taken.mean(1, keepdims=True)


def pooled(samples: Sequence[Measure], draws: Sequence[int]) -> Measure:
    """One measure of several samples of an input, with each sample's mean over its seeds as a row."""
    if len(samples) == 1:
        return samples[0]
    smallest = min(samples, key=lambda each: each.scores.shape[1])
    is_one_test = len({each.items for each in samples}) == 1
    rows = [each.scores.mean(0) for each in samples]
    count = smallest.count
    # Samples share their held-out utterances, whatever their vocabularies.
    has_one_design = smallest.scale == "perplexity" and all(
        each.scores.shape[1] == len(rows[0])
        and np.array_equal(np.asarray(each.weights), np.asarray(smallest.weights))
        for each in samples
    )
    if not (is_one_test or has_one_design):
        # Their items overlap, so averaging the samples does not average the items' error away.
        means = [each._totals.mean() for each in samples]
        errors = smallest.scores.mean(0) - means[samples.index(smallest)]
        rows = [mean + errors for mean in means]
        count = min(each.count or each.scores.shape[1] for each in samples)
    whole = replace(
        smallest,
        items=smallest.items if is_one_test else "/".join(each.items for each in samples),
        seeds=tuple(draws),
        is_pooled=True,
        scores=np.array(rows),
        count=count,
        faults=[fault for each in samples for fault in each.faults],
        fixed_answer=smallest.fixed_answer if all(each.fixed_answer for each in samples) else "",
    )
    if not (seeds := sorted(set.intersection(*(set(each.seeds) for each in samples)))):
        return whole
    totals = np.mean([each._totals[list(map(list(each.seeds).index, seeds))] for each in samples], axis=0)
    by_seed = whole.scores.mean(0) + (totals - totals.mean())[:, None]
    return replace(whole, by_seed=replace(whole, seeds=tuple(seeds), scores=by_seed))


def fault_counts(faults: Iterable[tuple[int, str]]) -> str:
    counts = Counter(fault for _, fault in faults)
    return "; ".join(f"{count} seed{'s' * (count > 1)} {fault}" for fault, count in counts.items())


def fixed_answer(
    pairs: Sequence[tuple[Sequence[str], Sequence[str]]], credit: Float[np.ndarray, "seed pair"]
) -> str:
    """What a model prefers in nearly all these (grammatical, ungrammatical) pairs, right or wrong.

    That shows only where nearly all turn on two forms, such as "is" and "are", each right in some.
    """
    places = defaultdict(list)
    for place, (good, bad) in enumerate(pairs):
        if len(good) == len(bad):
            places[tuple(each for each in zip(good, bad, strict=True) if each[0] != each[1])].append(place)
    leans, sizes = {}, []
    for swaps, own in places.items():
        if swaps and (opposite := places.get(tuple(each[::-1] for each in swaps))):
            leans[" ".join(good for good, _ in swaps), swaps] = credit[:, own].mean(1) - credit[
                :, opposite
            ].mean(1)
            sizes.append(len(own))
    if sum(sizes) < max(0.8 * len(pairs), FEWEST_ITEMS):
        return ""
    if np.average(np.abs(list(leans.values())).mean(1), weights=sizes) < 0.8:
        return ""
    favourites = {word for (word, _), lean in leans.items() if lean.max() > 0}
    return f"'{favourites.pop()}'" if len(favourites) == 1 else "one form"


def clustered(labels: Iterable[Any], unit: str) -> dict[str, Any]:
    """A measure's `clusters` and `cluster_unit`. With one label, the claim is about that label's items."""
    numbers: dict[Any, int] = {}
    clusters = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
    return {"clusters": clusters, "cluster_unit": unit} if len(numbers) > 1 else {}


def by_session(utterances: Iterable[Utterance]) -> dict[str, Any]:
    """Clusters for items that come from these utterances, one each."""
    return clustered(((each.child, each.session) for each in utterances), "sessions")


def write_measures(path: Path, measures: Sequence[Measure]) -> None:
    plain = [entry.name for entry in fields(Measure) if entry.name not in _ARRAYS]
    described = json.dumps([{name: getattr(each, name) for name in plain} for each in measures])
    arrays: dict[str, Any] = {
        f"{name}-{place}": values
        for place, each in enumerate(measures)
        for name in _ARRAYS
        if (values := getattr(each, name)) is not None
    }
    with replacing(path) as scratch:
        np.savez_compressed(scratch, described=described, **arrays)


def read_measures(content: bytes) -> list[Measure]:
    with np.load(io.BytesIO(content), allow_pickle=False) as stored:
        return [
            Measure(**described, **{name: stored.get(f"{name}-{place}") for name in _ARRAYS})
            for place, described in enumerate(json.loads(stored["described"].item()))
        ]
