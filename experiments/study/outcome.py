"""What a study found: its runs' measures, pooled over samples and put under their conditions' names."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from experiments.analyses import ANALYSES
from experiments.analyses.losses import HeldOut
from experiments.analyses.training import curve_rows
from experiments.results.findings import Findings, Pairing
from experiments.results.measures import OWN, TO_BEAT, TRIGRAM, Measure, pooled
from experiments.results.tables import Row, columns_of, grouped
from experiments.results.wording import plain
from experiments.study.inputs import Planned
from experiments.study.plan import validation_test
from experiments.study.running import Runner
from jaxchild.config import load_config
from jaxchild.models.contract import LanguageModel
from jaxchild.runs.run import Run

if TYPE_CHECKING:
    from pandas import DataFrame

ONE_SAMPLE = "One sample cannot show how much samples vary, so there is no p. Pass --samples 3, or more."
_ONE_DRAW = "It holds for this one random draw of the input."


class Sample:
    """One run of a condition, on the study's seeds. Someone else's model is one too, with no `planned` run.

    `results` is the evaluation that holds its scores. A run that was not chosen has none.
    """

    def __init__(self, runner: Runner, condition: str, planned: Planned | None = None) -> None:
        self.condition, self.planned, self._runner = condition, planned, runner
        self.results = runner.results.get(planned.name) if planned else runner.outsider_results[condition]
        self._model = self.results.label if planned and self.results else condition
        self.measures = self._run_measures(planned) if planned else self.measures_of(condition)

    def measures_of(self, model: str) -> list[Measure]:
        measures = self.results.findings.all_measures if self.results else ()
        return [each for each in measures if each.model == model]

    def rows(self, table: str) -> Iterator[Row]:
        """Its rows of one of the evaluation's tables, without the baselines' and those of further seeds."""
        rows: Iterable[Row] = self.results.rows(table) if self.results and table in self.results else ()
        if table == "curves" and self.planned and not self.results:
            rows = curve_rows(self._runner.run(self.planned))
        is_trained = self.planned and self.planned.experiment.task
        for row in (row for row in rows if row.get("model", self._model) == self._model):
            if "seed" not in row or (is_trained and row["seed"] in self._runner.seeds):
                yield row
            elif not is_trained:
                yield row | {"seed": None}

    def _run_measures(self, planned: Planned) -> list[Measure]:
        runner, run, measures = self._runner, self._runner.run(planned), self.measures_of(self._model)
        if not self.results and run.is_a(LanguageModel):
            measures = [HeldOut(run, "val").perplexity(run.ensemble(cache=runner.cache), analysis="losses")]
        measures = [kept for each in measures if len((kept := each.of_seeds(runner.seeds)).scores)]
        for place, each in enumerate(measures):
            # Where one condition is chosen, validation is the only test that all of them take.
            if runner.plan.study.choose and each.key == {"split": "val"}:
                measures[place] = replace(each, headline=True)
        measured = {each.metric for each in measures}
        return [each for each in self._recorded(planned, run) if each.metric not in measured] + measures

    def _recorded(self, planned: Planned, run: Run) -> Iterator[Measure]:
        """The numbers that training and evaluation recorded for each seed, as measures without items."""
        pseudo = "pseudo_" if run.config.objective.measure.startswith("pseudo") else ""
        loss, losses = f"val_{pseudo}loss", self._runner.validation_losses(planned)
        by_seed = {}
        for entry in run.results["seeds"]:
            if (seed := entry["seed"]) in losses or not run.config.train:
                recorded = entry["metrics"]
                by_seed[seed] = {
                    loss: losses.get(seed),
                    f"val_{pseudo}perplexity": recorded.get("val_perplexity"),
                }
                if self.results:
                    by_seed[seed][f"test_{pseudo}perplexity"] = recorded.get("test_perplexity")
                    by_seed[seed] |= self.results.metrics.get(seed, {})
        for metric, column in columns_of(by_seed.values()).items():
            if known := {
                seed: [value] for seed, value in zip(by_seed, column, strict=True) if value is not None
            }:
                seeds, scores = (
                    tuple(known) if run.config.train else (),
                    np.array(list(known.values()), float),
                )
                test = validation_test(planned.experiment) if metric == loss else ""
                label = plain(metric).replace("val ", "validation ")
                yield Measure(planned.name, seeds, scores, test, "", metric, label, scale="number", count=1)


def gather(runner: Runner) -> tuple[list[Sample], Findings]:
    """Return a sample for each run or other model that has not failed, and the findings of them all."""
    samples = [Sample(runner, each.condition.name, each) for each in runner.standing]
    samples += [Sample(runner, name) for name in runner.outsider_results]
    conditions, measures = grouped(samples, lambda each: each.condition), list[Measure]()
    for name, own in conditions.items():
        measures += _pooled({each: each.measures for each in own}, model=name, role=OWN)
    measures += _trigrams(conditions)
    findings = Findings(measures, [pairing(samples, *names) for names in runner.plan.contrasts])
    findings.frame = cache(partial(_frame, samples))
    return samples, findings


def pairing(samples: Sequence[Sample], first: str, second: str) -> Pairing:
    """Seeds pair with seeds, and samples with samples of the same child's input."""
    ours, theirs = sides = [
        [each.planned for each in samples if each.planned and each.condition == name]
        for name in (first, second)
    ]
    held_out = [side[0].experiment.corpus.split("val") for side in sides if side]
    may_pair = len(ours) == len(theirs) and (len(ours) < 2 or held_out[0] == held_out[1])
    single = [side[0] for side in sides if len(side) == 1]
    inputs_differ = [each.drawn for each in ours] != [each.drawn for each in theirs]
    refusal = ONE_SAMPLE if inputs_differ and any(each.drawn for each in single) else ""
    note = _ONE_DRAW if any(each.draw is not None for each in single) else ""
    return Pairing(first, second, may_pair, refusal, note)


def _trigrams(conditions: Mapping[str, Sequence[Sample]]) -> Iterator[Measure]:
    """The trigram of each distinct input, from the evaluation of the first language model that heard it."""
    trigram_settings = load_config("kneser_ney").model
    inputs: dict[object, dict[str, Any]] = defaultdict(dict)
    for name, samples in conditions.items():
        experiments = [each.planned.experiment for each in samples if each.planned and each.results]
        if experiments and experiments[0].is_a(LanguageModel):
            heard = tuple((each.corpus.fingerprint, each.vocabulary.words) for each in experiments)
            inputs[heard][name] = experiments[0].config.model
    # Where the trigram is a condition, it is on the page already.
    for name in (next(iter(models)) for models in inputs.values() if trigram_settings not in models.values()):
        measures = {each: each.measures_of(TRIGRAM) for each in conditions[name]}
        yield from _pooled(
            measures, model=TRIGRAM if len(inputs) == 1 else f"trigram for {name}", role=TO_BEAT
        )


def _pooled(samples: Mapping[Sample, Sequence[Measure]], **names: Any) -> Iterator[Measure]:
    """One measure for each that these samples have. One without a metric is kept if the page shows it."""
    shown = {analysis.name for analysis in ANALYSES if analysis.across_conditions}
    same: dict[tuple[Any, ...], dict[int, Measure]] = defaultdict(dict)
    for sample, measures in samples.items():
        draw = (sample.planned and sample.planned.draw) or 0
        for each in (each for each in measures if each.metric or each.analysis in shown):
            # The samples' final models belong together, at whatever step each one stopped.
            step = None if each.key.get("is_final") else each.step
            same[each.metric, step, *each.key.items()][draw] = replace(each, **names)
    for (_, step, *_), by_draw in same.items():
        # A step that only some samples reached would be a point of another curve.
        if step is None or len(by_draw) == len(samples):
            yield pooled(list(by_draw.values()), list(by_draw))


def _frame(samples: Sequence[Sample], table: str) -> "DataFrame":
    """The conditions' rows of a table, as if they were models of one run. Each sample's seeds count apart."""
    from pandas import DataFrame

    rows, first_with, texts = list[Row](), dict[object, int](), dict[str, str]()
    for place, sample in enumerate(samples):
        types = sample.results.types.get(table, {}) if sample.results else {}
        texts |= {column: "" for column, kind in types.items() if kind == "str"}
        for row in sample.rows(table):
            if "seed" in row:
                rows.append(row | {"model": sample.condition, "seed": f"{place}/{row['seed']}"})
            # A table without seeds describes the suites. Each is taken from the first condition that has it.
            elif first_with.setdefault(row.get("suite"), place) == place:
                rows.append(row)
    return DataFrame(rows).fillna(texts)
