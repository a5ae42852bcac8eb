"""A study's findings: its runs' measures under their conditions' names, and the tables that are made of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from experiments.analyses import ANALYSES
from experiments.analyses.losses import HeldOut
from experiments.analyses.training import curve_rows, kept_epochs
from experiments.report import Results
from experiments.results.findings import Findings, Pairing
from experiments.results.measures import COMPARED, OWN, SCALES, TO_BEAT, TRIGRAM, Measure, pooled
from experiments.results.tables import Row, Rows, columns_of, free_names
from experiments.results.wording import joined, plain
from experiments.study.inputs import Planned
from experiments.study.plan import validation_test
from experiments.study.running import Runner
from jaxchild.models.contract import LanguageModel

if TYPE_CHECKING:
    from pandas import DataFrame

_LOSSES = ("val_loss", "val_pseudo_loss")
_ONE_SAMPLE = "One sample cannot show how much samples vary, so there is no p. Pass --samples 3, or more."
_ONE_DRAW = "It holds for this one random draw of the input."
_ROWS_AT_ONCE = 20_000


class _Sample(NamedTuple):
    """One run of a condition, or someone else's model beside the run with which it was scored.

    `model` is its name in `results`, and `columns` are those that name it in the study's tables.
    """

    planned: Planned | None
    results: Results | None
    model: str
    measures: list[Measure]
    columns: Row


class Outcome:
    """What a study's runs give so far. A run that has not been evaluated gives only its validation scores."""

    def __init__(self, runner: Runner, outsiders: Sequence[str] = ()) -> None:
        self._runner, self._plan, self._seeds = runner, runner.plan, runner.seeds
        self.conditions: dict[str, list[_Sample]] = defaultdict(list)
        conditions: list[Any] = [*(each.condition for each in self._plan.runs), *self._plan.study.outsiders]
        factors, keys = (
            {each.name: each.factors for each in conditions},
            [key for each in conditions for key in each.factors],
        )

        def columns(corpus: str, name: str, sample: int) -> Row:
            values = {key: factors.get(name, {}).get(key) for key in keys}
            texts = {key: str(value) for key, value in values.items() if isinstance(value, bool)}
            return {"corpus": corpus, "condition": name, **values, **texts, "sample": sample}

        for planned in runner.standing:
            name, results = planned.condition.name, runner.results.get(planned.name)
            own = columns(planned.corpus_label, name, self._plan.conditions[name].index(planned) + 1)
            measures = self._measures_of(planned, results)
            self.conditions[name].append(
                _Sample(planned, results, results.label if results else "", measures, own)
            )
        for name, results in ((name, results) for name in outsiders for results in runner.results.values()):
            if theirs := [
                each for each in results.findings.measures if (each.model, each.role) == (name, COMPARED)
            ]:
                self.conditions[name].append(_Sample(None, results, name, theirs, columns("", name, 1)))
        self.findings = Findings(
            list(self._pooled_measures()), [self._pairing(*pair) for pair in self._plan.contrasts]
        )
        self.findings.frame = cache(self._frame)

    @property
    def lowest_validation_loss(self) -> str | None:
        """The condition with the lowest mean, among those that lost no seed and no sample."""
        losses = [each for each in self.findings.measures if each.metric in _LOSSES]
        whole = [
            each
            for each in losses
            if len(each.values) == len(self._seeds) * len(self._plan.conditions[each.model])
        ]
        return min(whole, key=lambda each: each.estimate.mean).model if whole else None

    @property
    def scores(self) -> list[Row]:
        """The rows of `study.csv`."""
        return [
            {
                "corpus": "",
                "condition": "",
                "seed": seed,
                "metric": each.metric,
                "value": value,
                **sample.columns,
            }
            for samples in self.conditions.values()
            for sample in samples
            for each in sample.measures
            if each.metric and each.step is None
            for seed, value in zip(each.row_seeds, each.values.tolist(), strict=True)
        ]

    def tables(self) -> Iterator[Rows]:
        yield Rows.of("study", self.scores)
        yield Rows.of("summary", self._summary())
        contrasts = (
            self._named(each.ours)
            | each.row
            | {"replicates": each.ours.replicates, "reference_replicates": each.theirs.replicates}
            | {"needed": each.needed(self._plan.study.detect)}
            for each in self.findings.contrasts
        )
        yield Rows.of("contrasts", contrasts)
        for table in (name for analysis in ANALYSES for name in analysis.item_tables):
            yield from self._item_rows(table)

    def _measures_of(self, planned: Planned, results: Results | None) -> list[Measure]:
        """A run's measures on the study's seeds, and the other numbers that training and evaluation recorded."""
        run, measures = self._runner.run(planned), []
        if results:
            measures = [each for each in results.findings.all_measures if each.role == OWN]
        elif run.is_a(LanguageModel):
            measures = [
                HeldOut(run, "val").perplexity(
                    run.ensemble(cache=self._runner.folder / "cache"), analysis="losses"
                )
            ]
        measures = [own for each in measures if len((own := each.of_seeds(self._seeds)).scores)]
        if self._plan.study.choose:
            # Validation is the one test that every condition takes.
            is_choice = [each.metric.startswith("val_") and each.key == {"split": "val"} for each in measures]
            measures = [
                replace(each, headline=True) if chosen else each
                for each, chosen in zip(measures, is_choice, strict=True)
            ]
        pseudo, kept = (
            "pseudo_" if run.config.objective.measure.startswith("pseudo") else "",
            kept_epochs(run),
        )
        recorded: dict[str, dict[int, float]] = defaultdict(dict)
        for entry in run.results["seeds"]:
            if (seed := entry["seed"]) in run.seeds and (seed in self._seeds or not run.config.train):
                numbers = {f"val_{pseudo}loss": kept.get(seed, {}).get("val_loss")}
                numbers[f"val_{pseudo}perplexity"] = entry["metrics"].get("val_perplexity")
                numbers[f"test_{pseudo}perplexity"] = (
                    entry["metrics"].get("test_perplexity") if results else None
                )
                for metric, value in (numbers | (results.metrics.get(seed, {}) if results else {})).items():
                    if value is not None and all(each.metric != metric for each in measures):
                        recorded[metric][seed] = value
        return [
            Measure(
                planned.name,
                tuple(values) if run.config.train else (),
                np.array(list(values.values()), float)[:, None],
                test=validation_test(planned.experiment) if metric in _LOSSES else "",
                unit="",
                metric=metric,
                label=plain(metric).replace("val ", "validation "),
                scale="number",
                count=1,
            )
            for metric, values in recorded.items()
        ] + measures

    def _pooled_measures(self) -> Iterator[Measure]:
        """Each condition's measures over its samples, and those of the trigram of each distinct input."""
        inputs: dict[object, list[str]] = defaultdict(list)
        for name, samples in self.conditions.items():
            if experiments := [each.planned.experiment for each in samples if each.planned and each.results]:
                heard = tuple((each.corpus.fingerprint, each.vocabulary.words) for each in experiments)
                inputs[heard] += [name] if experiments[0].is_a(LanguageModel) else []
        # A trigram that is a condition itself needs no second place.
        firsts = [
            names[0]
            for names in inputs.values()
            if names and all(f"{self._label(each)} baseline" != TRIGRAM for each in names)
        ]
        for name, samples in self.conditions.items():
            yield from _pool(samples, [each.measures for each in samples], model=name, role=OWN)
            if name in firsts:
                measures = [each.results.findings.measures if each.results else [] for each in samples]
                trigram = [[each for each in own if each.model == TRIGRAM] for own in measures]
                yield from _pool(
                    samples,
                    trigram,
                    model=TRIGRAM if len(inputs) == 1 else f"trigram for {name}",
                    role=TO_BEAT,
                )

    def _label(self, condition: str) -> str:
        return self._plan.conditions[condition][0].experiment.config.label

    def _pairing(self, first: str, second: str) -> Pairing:
        """Seeds pair with seeds, and samples with samples of the same child's input."""
        ours, theirs = sides = [
            [each.planned for each in self.conditions.get(name, ()) if each.planned]
            for name in (first, second)
        ]
        may_pair = len(ours) == len(theirs) > 0 and (
            len(ours) == 1
            or ours[0].experiment.corpus.split("val") == theirs[0].experiment.corpus.split("val")
        )
        drawn = [[each.drawn for each in side] for side in sides]
        lacks_samples = drawn[0] != drawn[1] and any(len(side) == 1 and side[0] for side in drawn)
        is_one_draw = any(len(side) == 1 and side[0].draw is not None for side in sides)
        return Pairing(
            first, second, may_pair, _ONE_SAMPLE if lacks_samples else "", _ONE_DRAW if is_one_draw else ""
        )

    def _named(self, measure: Measure) -> Row:
        return {"corpus": self.conditions[measure.model][0].columns["corpus"], "condition": measure.model}

    def _summary(self) -> Iterator[Row]:
        """Each condition's estimates, with its trigram's mean and its difference from the reference."""
        findings, reference = self.findings, self._plan.reference
        pairings = (self._pairing(name, reference) for name in self.conditions if name != reference)
        against = {each.ours: each for each in findings.contrasts_of(pairings)}
        corrected = {frozenset((each.ours, each.theirs)): each.p_holm for each in findings.contrasts}
        for each in (each for each in findings.measures if each.metric and each.role == OWN):
            found, row = against.get(each), each.estimate_row
            test = zip(
                ("difference", "difference_low", "difference_high", "p"),
                found.test if found else [None] * 4,
                strict=True,
            )
            yield (
                self._named(each)
                | row
                | {
                    "items": row["items"] if each.unit else None,
                    "samples": len(each.samples) or 1,
                    "replicates": each.replicates,
                    "reference": found and reference,
                    **dict(test),
                    "unit": found and SCALES[each.scale].unit,
                    "p_holm": found and corrected.get(frozenset((each, found.theirs))),
                    "note": joined([row["note"], found and found.row["note"]]),
                }
            )

    def _rows_of(self, sample: _Sample, table: str) -> Iterator[Row]:
        """A sample's own rows of one of its run's tables, for the study's seeds."""
        if table == "curves" and sample.planned:
            # A condition that was not chosen has no evaluation, but its training is still shown.
            rows: Iterable[Row] = curve_rows(self._runner.run(sample.planned))
        else:
            rows = sample.results.rows(table) if sample.results and table in sample.results else ()
        has_seeds = bool(sample.planned and sample.planned.experiment.task)
        for row in rows:
            if row.get("model", sample.model) == sample.model and (
                not has_seeds or row.get("seed", self._seeds[0]) in self._seeds
            ):
                yield row if has_seeds or "seed" not in row else row | {"seed": None}

    def _item_rows(self, table: str) -> Iterator[Rows]:
        """One table of every condition's items. A column of theirs that has one of our names starts with `item_`."""
        samples = [
            each for own in self.conditions.values() for each in own if each.results and table in each.results
        ]
        headers = (name for each in samples if each.results for name in each.results.types[table])
        names = [name for name in dict.fromkeys(headers) if name not in ("corpus", "model")]
        for sample in samples:
            rows, renamed = self._rows_of(sample, table), free_names(names, sample.columns)
            while part := columns_of(islice(rows, _ROWS_AT_ONCE)):
                yield Rows(table, **sample.columns, **{new: part.get(name) for name, new in renamed.items()})

    def _frame(self, table: str) -> "DataFrame":
        """The conditions' rows of a table, as if they were models of one run. Each sample's seeds count apart."""
        from pandas import DataFrame

        rows: list[Row] = []
        described: dict[Any, _Sample] = {}
        for name, sample in ((name, sample) for name, own in self.conditions.items() for sample in own):
            texts = [
                column
                for column, kind in (sample.results.types.get(table, {}) if sample.results else {}).items()
                if kind == "str"
            ]
            for row in self._rows_of(sample, table):
                row |= {column: "" for column in texts if row.get(column) is None}
                if "seed" in row:
                    rows.append(row | {"model": name, "seed": f"{sample.columns['sample']}/{row['seed']}"})
                # A table that describes the suites is taken from the first condition that has each.
                elif described.setdefault(row.get("suite"), sample) is sample:
                    rows.append(row)
        return DataFrame(rows)


def _pool(
    samples: Sequence[_Sample], measures: Sequence[Sequence[Measure]], **names: Any
) -> Iterator[Measure]:
    """One measure for each that the samples have. Of those without a metric, only what a study's page shows."""
    shown = {analysis.name for analysis in ANALYSES if analysis.across_conditions}
    same: dict[object, dict[int, Measure]] = defaultdict(dict)
    for sample, own in zip(samples, measures, strict=True):
        for each in (each for each in own if each.metric or each.analysis in shown):
            step = None if each.key.get("is_final") else each.step
            same[each.metric, step, *each.key.items()][(sample.planned and sample.planned.draw) or 0] = (
                replace(each, **names)
            )
    for by_draw in same.values():
        yield pooled(list(by_draw.values()), list(by_draw))
