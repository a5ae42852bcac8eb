"""One model's scores by seed and item, from which every interval and comparison is made."""

import io
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from experiments.analysis_tools.systems import System
from experiments.analysis_tools.wording import interval_note
from jaxchild.data.corpus import Utterance
from jaxchild.evaluation import compare_scores, mean_score
from jaxchild.evaluation.comparisons import Comparison
from jaxchild.files import replacing

Scale = Literal["share", "perplexity", "index", "bits"]
_BOUNDS = {"share": (0.0, 1.0), "perplexity": (0.0, np.inf), "index": (-1.0, 1.0), "bits": (0.0, np.inf)}
# Fewer clusters say next to nothing of how clusters vary, so the items themselves are taken.
FEWEST_CLUSTERS = 5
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
        count: the number of items, where `scores` has only each seed's total.
        headline: whether the summary shows it.
        is_recorded: whether each seed's value goes to `results.json`.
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

    @classmethod
    def of(cls, system: System, scores: Any, **described: Any) -> "Measure":
        """The measure of a system, given a row of scores for each of its seeds."""
        seeds = () if system.config.architecture.is_baseline else tuple(system.seeds)
        # Rounding can put a loss or a probability just outside its range.
        inside = np.clip(np.asarray(scores, np.float64), *_BOUNDS[described.get("scale", "share")])
        return cls(model=system.label, seeds=seeds, scores=inside, **described)  # type: ignore[arg-type]

    @property
    def bounds(self) -> tuple[float, float]:
        return _BOUNDS[self.scale]

    @property
    def values(self) -> Float[np.ndarray, " seed"]:
        """Each seed's result, as a reader knows it."""
        return self.on_scale(np.average(self.scores, axis=1, weights=self.weights))

    @property
    def size(self) -> str:
        """Such as "911 pairs in 13 paradigms"."""
        groups = "" if self.clusters is None else f" in {len(set(self.clusters)):,} {self.cluster_unit}"
        count = self.count or self.scores.shape[1]
        return f"{count:,} {self.unit.removesuffix('s') if count == 1 else self.unit}{groups}"

    def on_scale(self, mean: Any) -> Any:
        return np.exp(mean) if self.scale == "perplexity" else mean

    def of_seeds(self, seeds: Collection[int]) -> "Measure":
        rows = [row for row, seed in enumerate(self.seeds) if seed in seeds]
        kept = tuple(self.seeds[row] for row in rows)
        return replace(self, seeds=kept, scores=self.scores[rows]) if self.seeds else self

    def estimate(self) -> Estimate:
        alone = len(self.seeds) == 1 and self.count is None
        design = self._design
        design["over"] = "items" if alone else design["over"]
        found = mean_score(self._side, **design)
        values = self.values
        low, high = (None if end is None else float(self.on_scale(end)) for end in (found.low, found.high))
        return Estimate(
            len(self.seeds),
            self.count or found.items,
            found.clusters,
            float(values.mean()),
            float(values.std(ddof=1)) if len(values) > 1 else None,
            low,
            high,
            found.note or interval_note([1]) * alone,
        )

    def contrast(self, other: "Measure", may_pair: bool = True) -> Comparison:
        """This model minus the other, seed by seed if they have the same seeds. For perplexity, in nats."""
        if self.items != other.items:
            raise ValueError(f"{self.model} and {other.model} took different tests for {self.metric}.")
        paired = may_pair and tuple(self.seeds) == tuple(other.seeds)
        return compare_scores(self._side, other._side, paired, one_row_is_fixed=False, **self._design)

    @property
    def _side(self) -> np.ndarray:
        return self.scores if self.seeds else self.scores[0]

    @property
    def _design(self) -> dict[str, Any]:
        over = "both" if self.count is None else "seeds"
        return {"clusters": self.clusters, "weights": self.weights, "bounds": self.bounds, "over": over}


def clustered(labels: Iterable[Any], unit: str) -> dict[str, Any]:
    """A measure's `clusters` and `cluster_unit`, or nothing if the labels are too few."""
    numbers: dict[Any, int] = {}
    clusters = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
    return {"clusters": clusters, "cluster_unit": unit} if len(numbers) >= FEWEST_CLUSTERS else {}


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
