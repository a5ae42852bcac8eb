"""The files that a study derives from its runs: its tables, its page and `study.json`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from experiments.analyses import ANALYSES
from experiments.results.findings import Findings
from experiments.results.folder import DerivedFolder
from experiments.results.measures import OWN, SCALES
from experiments.results.tables import Row, Rows, TableWriter, columns_of, free_names
from experiments.results.wording import joined
from experiments.study.inputs import slug_of
from experiments.study.outcome import Sample, gather, pairing
from experiments.study.plan import Plan
from experiments.study.report import StudyReport, removed_rows
from experiments.study.running import Runner
from jaxchild.errors import InputError
from jaxchild.files import json_checksum
from jaxchild.runs.folder import REPORT

_ITEM_TABLES = [name for analysis in ANALYSES for name in analysis.item_tables]
_OUR_FILES = [REPORT, *(f"{name}.csv" for name in ("study", "summary", "contrasts", *_ITEM_TABLES))]
_ROWS_AT_ONCE = 20_000


def write_results(runner: Runner, folder: DerivedFolder, header: Mapping[str, Any]) -> list[str]:
    """Derive all of the study's own files again, print what was found, and return the notices."""
    plan, failures, earlier = runner.plan, runner.failures, folder.manifest.get("made_from") or {}
    # Without a run that the tables hold, their other numbers would change too.
    if lost := next((name for name in failures if name in earlier.get("weights", ())), None):
        raise InputError(f"The run '{lost}' failed, so the tables are left as they were. {failures[lost]}")
    samples, findings = gather(runner)
    scores = list(_score_rows(plan, samples))
    made_from = {"weights": runner.fingerprints(), "scores": json_checksum(scores)}
    if earlier and earlier != made_from:
        runner.console.print("The runs or their scores have changed, so the results are made again.")
    with folder.tables() as writer:
        writer.append(Rows.of("study", scores))
        writer.append(Rows.of("summary", _summary_rows(plan, samples, findings)))
        writer.append(Rows.of("contrasts", _contrast_rows(plan, findings)))
        for table in _ITEM_TABLES:
            for rows in _item_rows(runner, samples, table):
                writer.append(rows)
    for each in (each for each in plan.runs if each.removed):
        with TableWriter(folder.new_file(f"removed/{slug_of(each.name)}.csv").parent) as writer:
            writer.append(Rows.of(slug_of(each.name), removed_rows(each)))
    report = StudyReport(runner, findings)
    report.write(folder)
    outcome = {"failures": failures, "chosen": runner.chosen, "notices": report.notices}
    folder.finish({**header, **outcome, "made_from": made_from}, _OUR_FILES, Path.unlink)
    report.print(folder)
    return report.notices


def _named(plan: Plan, condition: str) -> Row:
    runs = plan.conditions.get(condition)
    return {"corpus": runs[0].corpus_label if runs else "", "condition": condition}


def _sample_columns(plan: Plan, sample: Sample) -> Row:
    """Its value of each key that a list in the file varies, and its number among its condition's samples."""
    factors = {each.name: each.factors for each in plan.all_conditions}
    columns: Row = {key: None for own in factors.values() for key in own}
    for key, value in factors[sample.condition].items():
        columns[key] = value if type(value) in (int, float) else str(value)
    return columns | {"sample": sample.planned.number + 1 if sample.planned else 1}


def _score_rows(plan: Plan, samples: Sequence[Sample]) -> Iterator[Row]:
    for sample in samples:
        named, columns = _named(plan, sample.condition), _sample_columns(plan, sample)
        for each in (each for each in sample.measures if each.metric and each.step is None):
            for seed, value in zip(each.row_seeds, each.values.tolist(), strict=True):
                yield named | {"seed": seed, "metric": each.metric, "value": value} | columns


def _summary_rows(plan: Plan, samples: Sequence[Sample], findings: Findings) -> Iterator[Row]:
    """Each condition's estimates, and its difference from the reference."""
    others = (each.name for each in plan.all_conditions if each.name != plan.reference)
    contrasts = findings.contrasts_of(pairing(samples, name, plan.reference) for name in others)
    against = {each.ours: each for each in contrasts}
    corrected = {frozenset((each.ours, each.theirs)): each.p_holm for each in findings.contrasts}
    for each in (each for each in findings.measures if each.metric and each.role == OWN):
        row = _named(plan, each.model) | each.estimate_row
        row |= {"samples": len(each.samples) or 1, "replicates": each.replicates}
        row["items"] = row["items"] if each.unit else None
        tested = ("reference", "difference", "difference_low", "difference_high", "p", "p_holm", "unit")
        row |= dict.fromkeys(tested)
        if found := against.get(each):
            p_holm = corrected.get(frozenset((each, found.theirs)))
            row |= zip(tested, (plan.reference, *found.test, p_holm, SCALES[each.scale].unit), strict=True)
            row["note"] = joined([row["note"], found.row["note"]])
        yield row


def _contrast_rows(plan: Plan, findings: Findings) -> Iterator[Row]:
    for each in findings.contrasts:
        sizes = {"replicates": each.ours.replicates, "reference_replicates": each.theirs.replicates}
        yield _named(plan, each.ours.model) | each.row | sizes | {"needed": each.needed(plan.study.detect)}


def _item_rows(runner: Runner, samples: Sequence[Sample], table: str) -> Iterator[Rows]:
    """One table of every condition's items. A column of the items whose name is taken starts with `item_`."""
    headers = [results.types.get(table, ()) for results in runner.results.values()]
    names = [name for name in dict.fromkeys(chain(*headers)) if name not in ("corpus", "model")]
    for sample in samples:
        columns = _named(runner.plan, sample.condition) | _sample_columns(runner.plan, sample)
        rows, renamed = sample.rows(table), free_names(names, columns)
        while part := columns_of(islice(rows, _ROWS_AT_ONCE)):
            yield Rows(table, **columns, **{new: part.get(name) for name, new in renamed.items()})
