"""What a study found: its runs' measures under their conditions' names, and the files that hold them."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, count, islice, product
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from experiments.analyses import ANALYSES
from experiments.analyses.losses import HeldOut
from experiments.analyses.other_speech import OtherSpeech
from experiments.analyses.pair_sets import PAPER_SUFFIX
from experiments.analyses.training import curve_rows
from experiments.results.findings import Findings, Pairing
from experiments.results.folder import DerivedFolder
from experiments.results.measures import (
    BASELINE,
    ENSEMBLE,
    OWN,
    SCALES,
    TO_BEAT,
    UNTRAINED,
    Measure,
    pooled,
)
from experiments.results.tables import DataFrame, Row, Rows, TableWriter, columns_of, free_names, grouped
from experiments.results.wording import joined, listed, plain
from experiments.study.choice import validation_test
from experiments.study.inputs import Planned, slug_of
from experiments.study.report import StudyReport, removed_rows
from experiments.study.running import Runner
from jaxchild.errors import InputError
from jaxchild.evaluation.agreement import OWN_PAIRS
from jaxchild.files import json_checksum, make_private_folder
from jaxchild.models.contract import CausalModel, LanguageModel
from jaxchild.runs.folder import EARLIER, REPORT
from jaxchild.runs.run import Run, ngram_to_beat
from jaxchild.scoring.cache import digest

ONE_SAMPLE = "One sample cannot show how much samples vary, so there is no p. Pass --samples 3, or more."
_ONE_DRAW = "It holds for this one random draw of the input."
_TARGETED: list[Any] = [("credit", "accuracy", {"chance": 0.5}), ("margin", "margin", {"scale": "nats"})]
_MARGIN = "A pair's margin is how far its grammatical sentence is ahead, in nats."
_ITEM_TABLES = [name for analysis in ANALYSES for name in analysis.item_tables]
_OUR_FILES = [REPORT, "study.csv", "summary.csv", "contrasts.csv"]
_ROWS_AT_ONCE = 20_000


def write_results(runner: Runner, folder: DerivedFolder, header: Mapping[str, Any]) -> list[str]:
    """Derive all of the study's own files again, print what was found, and return the notices."""
    plan, failures, earlier = runner.plan, runner.failures, folder.manifest.get("made_from") or {}
    # Without a run that the tables hold, their other numbers would change too.
    if lost := next((name for name in failures if name in earlier.get("weights", ())), None):
        raise InputError(f"The run '{lost}' failed, so the tables are left as they were. {failures[lost]}")
    outcome, runs = Outcome(runner), {each.name: runner.run(each) for each in runner.standing}
    scores = list(outcome.score_rows())
    weights = {name: json_checksum(list(map(run.fingerprint, run.seeds))) for name, run in runs.items()}
    made_from = {"weights": weights, "scores": json_checksum(scores)}
    if earlier and earlier != made_from:
        runner.console.print("The runs or their scores have changed, so the results are made again.")
    _move_users_tables_aside(folder)
    report = StudyReport(runner, outcome.findings)
    with folder.tables() as writer:
        writer.append(Rows.of("study", scores))
        writer.append(Rows.of("summary", outcome.summary_rows()))
        writer.append(Rows.of("contrasts", outcome.contrast_rows()))
        for rows in chain(*map(outcome.item_rows, _ITEM_TABLES), *(each.rows() for each in report.matrices)):
            writer.append(rows)
    for each in (each for each in plan.runs if each.removed):
        with TableWriter(folder.new_file(f"removed/{slug_of(each.name)}.csv").parent) as writer:
            writer.append(Rows.of(slug_of(each.name), removed_rows(each)))
    report.write(folder)
    choice = runner.choice
    ending: Row = {"failures": failures, "notices": report.notices}
    ending |= {"chosen": choice and choice.best, "winners": choice.winners if choice else []}
    folder.finish({**header, **ending, "made_from": made_from}, _OUR_FILES, Path.unlink)
    report.print(folder)
    return report.notices


def _move_users_tables_aside(folder: DerivedFolder) -> None:
    """Earlier releases wrote no tables of items here, so a file of such a name may be the user's own."""
    moves, aside = [], folder.path / EARLIER
    for table in _ITEM_TABLES:
        if (path := folder.path / f"{table}.csv").exists() and path.name not in folder.manifest["files"]:
            names = chain([path.name], (f"{table}-{number}.csv" for number in count(2)))
            free = next(name for name in names if not (aside / name).exists())
            make_private_folder(aside)
            path.rename(aside / free)
            moves.append(f"{path.name} to {EARLIER}/{free}")
    if moves:
        why = "The study needs such names for its tables of items"
        warnings.warn(f"{folder.path}: moved {listed(moves)}. {why}.", stacklevel=2)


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

    def measures_as(self, role: str) -> list[Measure]:
        measures = self.results.findings.measures if self.results and self.planned else ()
        return [each.of_seeds(self._runner.seeds) for each in measures if each.role == role]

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
            validation, ensemble = HeldOut(run, "val"), run.ensemble(cache=runner.cache)
            measures = [validation.perplexity(ensemble, analysis="losses")]
            if run.is_a(CausalModel):
                measures.append(validation.bits_per_word(ensemble, analysis="losses"))
        measures = [kept for each in measures if len((kept := each.of_seeds(runner.seeds)).scores)]
        for place, each in enumerate(measures):
            if each.analysis == "losses":
                # Where conditions are chosen, validation is the only test that all of them take.
                is_main = runner.plan.study.choose or each.key["split"] == "test"
                leads = (each.scale == "bits") == (runner.plan.leads_with_bits and run.is_a(CausalModel))
                measures[place] = replace(each, headline=is_main and leads, repeats=not leads)
            if each.analysis in ("losses", OtherSpeech.name) and runner.plan.study.cross_children:
                # The matrix sums these up.
                measures[place] = replace(measures[place], headline=False)
        measures = [*self._targeted(planned), *measures]
        measured = {each.metric for each in measures}
        return [each for each in self._recorded(planned, run) if each.metric not in measured] + measures

    def _targeted(self, planned: Planned) -> Iterator[Measure]:
        """Accuracy and margin on the paradigms that its edit targets, or without any, that the others' do."""
        targets = self._runner.plan.targets
        own = [targets[self.condition]] if self.condition in targets else dict.fromkeys(targets.values())
        if not own:
            return
        rows = self.rows("pair_items")
        faults = [each for each in self._runner.run(planned).faults.items() if each[0] in self._runner.seeds]
        kept = [e for e in rows if not (e["unheard"] or e["suite"].endswith((PAPER_SUFFIX, OWN_PAIRS)))]
        for (name, pattern), (column, kind, described) in product(own, _TARGETED):
            if chosen := [row for row in kept if re.search(pattern, row["paradigm"])]:
                by_seed, paradigms = (grouped(chosen, itemgetter(key)) for key in ("seed", "paradigm"))
                scores = np.array([[row[column] for row in each] for each in by_seed.values()], float)
                test = digest([row["pair_id"] for row in next(iter(by_seed.values()))])
                seeds, label = [seed for seed in by_seed if seed is not None], f"{kind} on {plain(name)}"
                measure = Measure(
                    planned.name, seeds, scores, test, "pairs", f"targeted/{name}/{kind}", label
                )
                meaning = f"It covers the pairs of {listed(map(plain, paradigms))}. {_MARGIN}"
                yield replace(measure, faults=faults, **described).explained(label, meaning)

    def _recorded(self, planned: Planned, run: Run) -> Iterator[Measure]:
        """The numbers that training and evaluation recorded for each seed, as measures without items."""
        pseudo = "pseudo_" if run.config.objective.measure.startswith("pseudo") else ""
        loss, losses = f"val_{pseudo}loss", self._runner.validation_losses(planned)
        by_metric: dict[str, dict[int, list[float]]] = defaultdict(dict)
        for entry in run.results["seeds"]:
            if (seed := entry["seed"]) not in losses and run.config.train:
                continue
            own = {loss: losses.get(seed), f"val_{pseudo}perplexity": entry["metrics"].get("val_perplexity")}
            if self.results:
                own[f"test_{pseudo}perplexity"] = entry["metrics"].get("test_perplexity")
                own |= self.results.metrics.get(seed, {})
            for metric, value in own.items():
                if value is not None:
                    by_metric[metric][seed] = [value]
        for metric, known in by_metric.items():
            seeds, scores = tuple(known) if run.config.train else (), np.array(list(known.values()), float)
            test = validation_test(planned.experiment) if metric == loss else ""
            label = plain(metric).replace("val ", "validation ")
            yield Measure(planned.name, seeds, scores, test, "", metric, label, scale="number", count=1)


class Outcome:
    """The samples of each run or other model that has not failed, their findings, and the tables' rows."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._plan = runner, runner.plan
        self._samples = [Sample(runner, each.condition.name, each) for each in runner.standing]
        self._samples += [Sample(runner, name) for name in runner.outsider_results]
        self._conditions, measures = grouped(self._samples, lambda each: each.condition), list[Measure]()
        for name, own in self._conditions.items():
            measures += _pooled({each: each.measures for each in own}, model=name, role=OWN)
            measures += _companions(own)
        measures += _trigrams(self._conditions)
        contrasts = [*self._plan.contrasts, *(runner.choice.contrasts if runner.choice else ())]
        pairings = [self._pairing(same[0]) for same in grouped(contrasts, frozenset).values()]
        self.findings = Findings(measures, pairings)
        self.findings.frame = cache(self._frame)

    def score_rows(self) -> Iterator[Row]:
        for sample in self._samples:
            named, columns = self._named(sample.condition), self._sample_columns(sample)
            for each in (each for each in sample.measures if each.metric and each.step is None):
                for seed, value in zip(each.row_seeds, each.values.tolist(), strict=True):
                    yield named | {"seed": seed, "metric": each.metric, "value": value} | columns

    def summary_rows(self) -> Iterator[Row]:
        """Each condition's estimates, and its difference from the reference."""
        findings, references = self.findings, ((name, self._reference(name)) for name in self._conditions)
        pairings = (self._pairing((name, other)) for name, other in references if name != other)
        against = {each.ours: each for each in findings.contrasts_of(pairings)}
        corrected = {frozenset((each.ours, each.theirs)): each.p_holm for each in findings.contrasts}
        tested = ("reference", "difference", "difference_low", "difference_high", "p", "p_holm", "unit")
        for each in (each for each in findings.measures if each.metric and each.role == OWN):
            row = self._named(each.model) | each.estimate_row
            row |= {"samples": len(each.samples) or 1, "replicates": each.replicates, **dict.fromkeys(tested)}
            row["items"] = row["items"] if each.unit else None
            if found := against.get(each):
                p_holm = corrected.get(frozenset((each, found.theirs)))
                values = found.theirs.model, *found.test, p_holm, SCALES[each.scale].unit
                row |= zip(tested, values, strict=True)
                row["note"] = joined([row["note"], found.row["note"]])
            yield row

    def contrast_rows(self) -> Iterator[Row]:
        for each in self.findings.contrasts:
            sizes = {"replicates": each.ours.replicates, "reference_replicates": each.theirs.replicates}
            needed = each.needed(self._plan.study.detect)
            yield self._named(each.ours.model) | each.row | sizes | {"needed": needed}

    def item_rows(self, table: str) -> Iterator[Rows]:
        """One table of every condition's items. An item's column whose name is taken starts with `item_`."""
        headers = [results.types.get(table, ()) for results in self._runner.results.values()]
        names = [name for name in dict.fromkeys(chain(*headers)) if name not in ("corpus", "model")]
        for sample in self._samples:
            columns = self._named(sample.condition) | self._sample_columns(sample)
            rows, renamed = sample.rows(table), free_names(names, columns)
            while part := columns_of(islice(rows, _ROWS_AT_ONCE)):
                yield Rows(table, **columns, **{new: part.get(name) for name, new in renamed.items()})

    def _reference(self, name: str) -> str:
        """Unless the file names one, a loser's is its model's winner, and a winner's is the best of all."""
        if not (choice := self._runner.choice) or self._plan.study.reference:
            return self._plan.reference
        winner = choice.winner_of.get(name, name)
        return winner if winner != name else choice.best or name

    def _named(self, condition: str) -> Row:
        runs = self._plan.conditions.get(condition)
        return {"corpus": runs[0].corpus_label if runs else "", "condition": condition}

    def _sample_columns(self, sample: Sample) -> Row:
        """Its value of each key that the file varies, and its number among its condition's samples."""
        factors = {each.name: each.factors for each in self._plan.all_conditions}
        columns: Row = {key: None for own in factors.values() for key in own}
        for key, value in factors[sample.condition].items():
            columns[key] = value if type(value) in (int, float) else str(value)
        return columns | {"sample": sample.planned.number + 1 if sample.planned else 1}

    def _pairing(self, names: tuple[str, str]) -> Pairing:
        """Seeds pair with seeds, and samples with samples of the same child's input."""
        sides = [[each.planned for each in self._conditions.get(name, ()) if each.planned] for name in names]
        ours, theirs = sides
        held_out = [side[0].experiment.corpus.split("val") for side in sides if side]
        may_pair = len(ours) == len(theirs) and (len(ours) < 2 or held_out[0] == held_out[1])
        single = [side[0] for side in sides if len(side) == 1]
        inputs_differ = [each.drawn for each in ours] != [each.drawn for each in theirs]
        refusal = ONE_SAMPLE if inputs_differ and any(each.drawn for each in single) else ""
        note = _ONE_DRAW if any(each.draw is not None for each in single) else ""
        return Pairing(*names, may_pair, refusal, note)

    def _frame(self, table: str) -> DataFrame:
        """The conditions' rows of a table, as if of one run's models. Each sample's seeds count apart."""
        from pandas import DataFrame

        rows, first_with, texts = list[Row](), dict[object, int](), dict[str, str]()
        for place, sample in enumerate(self._samples):
            types = sample.results.types.get(table, {}) if sample.results else {}
            texts |= {column: "" for column, kind in types.items() if kind == "str"}
            for row in sample.rows(table):
                if "seed" in row:
                    rows.append(row | {"model": sample.condition, "seed": f"{place}/{row['seed']}"})
                # A table without seeds describes the suites. Each comes from the first condition with it.
                elif first_with.setdefault(row.get("suite"), place) == place:
                    rows.append(row)
        return DataFrame(rows).fillna(texts)


def _companions(samples: Sequence[Sample]) -> Iterator[Measure]:
    """A condition's untrained control and its seeds as one ensemble, which are shown and not contrasted."""
    for role in (UNTRAINED, ENSEMBLE):
        measures = {each: each.measures_as(role) for each in samples}
        if first := measures[samples[0]]:
            yield from _pooled(measures, model=first[0].model, role=BASELINE)


def _trigrams(conditions: Mapping[str, Sequence[Sample]]) -> Iterator[Measure]:
    """The trigram of each distinct input, from the evaluation of the first language model that heard it."""
    inputs: dict[object, dict[str, bool]] = defaultdict(dict)
    for name, samples in conditions.items():
        experiments = [each.planned.experiment for each in samples if each.planned and each.results]
        if experiments and experiments[0].is_a(LanguageModel):
            heard = tuple((each.corpus.fingerprint, each.vocabulary.words) for each in experiments)
            inputs[heard][name] = experiments[0].config.model == ngram_to_beat(experiments[0].described).model
    # Where the trigram is a condition, it is on the page already.
    for name in (next(iter(is_trigram)) for is_trigram in inputs.values() if not any(is_trigram.values())):
        measures = {each: each.measures_as(TO_BEAT) for each in conditions[name]}
        # Where a word takes several units, the n-gram is longer than a trigram.
        model = next((each.model for each in chain(*measures.values())), "")
        kind = model.removeprefix("Kneser-Ney ").removesuffix(" baseline")
        if kind != model:
            shown = model if len(inputs) == 1 else f"{kind} for {name}"
            yield from _pooled(measures, model=shown, role=TO_BEAT)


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
