"""Several models' measures on the same tests, and the contrasts between them: what every report shows."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from experiments.results.measures import SCALES, SEEDS_ONLY, Measure, fault_counts
from experiments.results.tables import DataFrame, Row
from experiments.results.wording import as_sentence, joined
from jaxchild.evaluation import compare_scores, holm, seeds_needed
from jaxchild.evaluation.statistics import Comparison
from jaxchild.scoring.cache import digest

LEVEL = 0.05
_AT_CHANCE = (
    "Each model is at chance on these items, or gives one answer whatever the sentence. That they agree is "
    "no evidence of how they would learn this, so there is no interval."
)
_SEE_PERPLEXITY = "Not tested here: see the row for perplexity."
_REPEATED = "Another row tests the same sentences, so this one is not counted again, and has no corrected p."


class Pairing(NamedTuple):
    """Two models to contrast on every test that both took.

    `may_pair` says whether rows with the same seed or sample belong together. `refusal` is a reason why
    the design allows no test, and `note` one that qualifies it.
    """

    model: str
    reference: str
    may_pair: bool = True
    refusal: str = ""
    note: str = ""


@dataclass(eq=False)
class Contrast:
    """One model minus another, on the scale of their scores. For a perplexity, that is nats per word."""

    ours: Measure
    theirs: Measure
    test: Comparison
    p_holm: float | None = None

    @classmethod
    def of(cls, ours: Measure, theirs: Measure, pairing: Pairing) -> "Contrast":
        if ours.test != theirs.test:
            raise ValueError(f"{ours.model} and {theirs.model} took different tests for {ours.metric}.")
        test = _tested(ours, theirs, pairing.may_pair)
        test = replace(test, note=test.note or joined([SEEDS_ONLY if ours.is_total else "", pairing.note]))
        refusal = _SEE_PERPLEXITY if ours.scale == "number" else pairing.refusal
        if refusal:
            test = replace(test, low=None, high=None, p=None, spread=None, note=refusal)
        elif ours.is_at_chance and theirs.is_at_chance and (test.p is None or test.p >= LEVEL):
            # Its p stays, or the other tests of its family would be corrected less.
            test = replace(test, low=None, high=None, spread=None, note=joined([test.note, _AT_CHANCE]))
        return cls(ours, theirs, replace(test, note=joined([test.note, _REPEATED if ours.repeats else ""])))

    @property
    def headline(self) -> bool:
        return self.ours.headline or self.theirs.headline

    @property
    def is_reliable(self) -> bool:
        return self.p_holm is not None and self.p_holm < LEVEL

    @property
    def favours_ours(self) -> bool:
        return (self.test.difference < 0) == self.ours.lower_is_better

    @property
    def caveat(self) -> str:
        """What must stand beside the verdict."""
        ours, theirs, floor = self.ours, self.theirs, ""
        if ours.fixed_answer and ours.fixed_answer == theirs.fixed_answer:
            floor = f"both always prefer {ours.fixed_answer}"
        elif ours.is_at_chance and theirs.is_at_chance:
            floor = "both at chance"
        return "; ".join(filter(None, (floor, fault_counts([*ours.faults, *theirs.faults]))))

    def needed(self, detect: float) -> float | None:
        """The seeds or samples that would detect this much accuracy, or this share of a perplexity.

        It is infinite if only more items would do.
        """
        scale = self.ours.scale
        if not self.test.spread or scale not in ("share", "perplexity") or self.ours.is_small:
            return None
        return seeds_needed(self.test, math.log1p(detect) if scale == "perplexity" else detect) or math.inf

    @property
    def row(self) -> Row:
        """Its row in `contrasts.csv`, after the column that names our model."""
        ours, theirs = self.ours, self.theirs
        return {
            "reference": theirs.model,
            **{name: getattr(ours, name) for name in ("metric", "label", "scale", "size")},
            "seeds": ours.estimate.seeds,
            "reference_seeds": theirs.estimate.seeds,
            **dict(zip(("difference", "low", "high", "p"), self.test, strict=True)),
            "unit": SCALES[ours.scale].unit,
            "p_holm": self.p_holm,
            "headline": self.headline,
            "note": joined([self.test.note, as_sentence(self.caveat)]),
            "caveat": self.caveat,
        }


@dataclass
class Findings:
    """The measures of a run and the models beside it, or of a study's conditions.

    Attributes:
        all_measures: those of the final models, and those of their learning curves.
        pairings: the models to contrast.
        frame: gives a table by its name, as a data frame, which is empty if there is no such table. It is set
            once the tables are written.
    """

    all_measures: Sequence[Measure]
    pairings: Sequence[Pairing]
    frame: Callable[[str], DataFrame] = field(init=False)

    @cached_property
    def measures(self) -> list[Measure]:
        """Those of the final models."""
        return [each for each in self.all_measures if each.step is None]

    def of(self, analysis: str, /, **key: object) -> list[Measure]:
        """An analysis's measures whose key has these values."""
        own = (each for each in self.all_measures if each.analysis == analysis)
        return [each for each in own if key.items() <= each.key.items()]

    def rows(self, table: str, /, **key: object) -> list[Any]:
        """A table's rows that have these values, as named tuples. A missing table has none."""
        rows = self.frame(table).itertuples(index=False)
        return [row for row in rows if all(getattr(row, name) == value for name, value in key.items())]

    def groups(self, table: str, by: str | list[str]) -> dict[Any, DataFrame]:
        """A table's rows for each value of these columns, in their order. A missing table has none."""
        frame = self.frame(table)
        return {} if frame.empty else dict(list(frame.groupby(by, sort=False)))

    def contrasts_of(self, pairings: Iterable[Pairing]) -> list[Contrast]:
        """The uncorrected contrasts of these models, in the order of the measures."""
        named = {(each.metric, each.model): each for each in self.measures if each.metric and each.test}
        pairings = list(pairings)
        return [
            Contrast.of(ours, theirs, pairing)
            for metric in dict.fromkeys(metric for metric, _ in named)
            for pairing in pairings
            if (ours := named.get((metric, pairing.model)))
            and (theirs := named.get((metric, pairing.reference)))
            and ours.test == theirs.test
        ]

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """Holm's method corrects the headline contrasts as one family, and all others as a second.

        Contrasts of the very same scores are one test, and share a corrected p.
        """
        contrasts = self.contrasts_of(self.pairings)
        tests: dict[frozenset[str], list[Contrast]] = {}
        for each in contrasts:
            if each.test.p is not None and not each.ours.repeats:
                sides = frozenset(digest(side.scores, side.weights) for side in (each.ours, each.theirs))
                tests.setdefault(sides | {f"{each.test.p:.6g}"}, []).append(each)
        for is_headline in (True, False):
            family = [same for same in tests.values() if any(each.headline for each in same) == is_headline]
            for same, corrected in zip(family, holm([same[0].test.p for same in family]), strict=True):
                for each in same:
                    each.p_holm = corrected
        return contrasts


def _tested(ours: Measure, theirs: Measure, may_pair: bool) -> Comparison:
    """Samples share their seeds, so of the tests over samples and over seeds, the less certain one counts."""
    test = _compared(_facing(ours, theirs), _facing(theirs, ours), may_pair)
    if not (ours.by_seed or theirs.by_seed):
        return test
    sides = ours.by_seed or ours, theirs.by_seed or theirs
    over_seeds = _compared(*sides, may_pair=True)
    if any(len(side.seeds) == 1 for side in sides):
        return over_seeds
    # Where the seeds decide, more samples would not help, so the number that is needed is unknown.
    return replace(over_seeds, spread=None) if test.p is not None and (over_seeds.p or 0) > test.p else test


def _facing(measure: Measure, other: Measure) -> Measure:
    """Against samples that have its seeds, a single run counts as its mean. `by_seed` pairs those seeds."""
    if measure.samples or not other.by_seed or tuple(measure.seeds) != tuple(other.by_seed.seeds):
        return measure
    return replace(measure, seeds=(), scores=measure.scores.mean(0, keepdims=True))


def _compared(ours: Measure, theirs: Measure, may_pair: bool) -> Comparison:
    paired = may_pair and tuple(ours.seeds) == tuple(theirs.seeds)
    return compare_scores(ours.side, theirs.side, paired, one_row_is_fixed=False, **ours.design(theirs))
