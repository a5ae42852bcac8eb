"""From a study's trained runs to its tables and its report, and what the console says of them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console

from experiments.analysis_tools.request import Request
from experiments.analysis_tools.results import Results
from experiments.analysis_tools.systems import data_caveats, seed_warnings
from experiments.analysis_tools.tidy import write_csv
from experiments.study.estimate import most_training_time, size_table
from experiments.study.folder import StudyFolder
from experiments.study.plan import Plan
from experiments.study.removed import removal_summary, removed_rows
from experiments.study.report import write_study_report
from experiments.study.results import StudyResults
from experiments.study.running import Runner
from experiments.study.scores import Score, by_condition, lowest_validation_loss, run_scores
from experiments.study.summary import contrasts_table, means_table
from experiments.study.tables import study_tables
from experiments.summary import print_table
from jaxchild.data.corpus import SYNTHETIC_NOTICE
from jaxchild.files import json_checksum
from jaxchild.runs.run import load_run
from jaxchild.training.hardware import Hardware


def introduce(plan: Plan, seeds: int, hardware: Hardware, console: Console) -> None:
    if console.quiet:
        return
    print_table(*size_table(plan, seeds))
    console.print(
        f"On {hardware.description}, training from the start takes roughly "
        f"{most_training_time(plan, seeds, hardware)} if no seed stops early. Evaluation adds to that."
    )
    for notice in [
        *(removal_summary(runs[0]) for runs in plan.conditions.values() if runs[0].removed),
        *plan.notices,
    ]:
        console.print(f"Note. {notice}")


def header(runner: Runner) -> dict[str, Any]:
    """What `study.json` says of the study. `conditions` has each one's first run, and `runs` all."""
    folders = {each.name: f"runs/{each.slug}" for each in runner.plan.runs}
    first = {name: folders[name] for name in runner.plan.conditions}
    return {"seeds": list(runner.seeds), "conditions": first, "runs": folders, "failures": runner.failures}


def conclude(
    runner: Runner, folder: StudyFolder, request: Request, skip: Sequence[str], console: Console
) -> StudyResults:
    """Evaluate the runs, and derive all of the study's own files from them again."""
    plan, notices, evaluated, chosen = runner.plan, list(runner.plan.notices), runner.standing, None
    if plan.study.choose:
        samples = {name: len(runs) for name, runs in plan.conditions.items()}
        chosen = lowest_validation_loss(_scores(runner, {}), len(runner.seeds), samples)
        evaluated = [each for each in evaluated if each.condition.name == chosen]
        notices.append(
            f"Chosen on validation loss: '{chosen}'. Only it is scored on anything else. Its validation "
            "scores are flattered by the choice."
            if chosen
            else "Every condition lost a seed, so none is chosen."
        )
    found = runner.evaluate(evaluated, request, skip)
    folder.keep_scored(runner.failures)
    scores = _scores(runner, found)
    notices += [*_data_caveats(plan), *_cautions(runner, found)]
    tables = study_tables(plan, scores) if scores else {}
    made_from = {"weights": _fingerprints(runner), "scores": json_checksum(tables.get("study"))}
    if folder.is_stale(made_from):
        console.print("The runs or their scores have changed, so the tables and the report are made again.")
    for name, rows in tables.items():
        if rows:
            write_csv(folder.new_file(f"{name}.csv"), rows)
    for each in (each for each in plan.runs if each.removed):
        write_csv(folder.new_file(f"removed/{each.slug}.csv"), removed_rows(each))
    report = None
    if scores:
        report = write_study_report(runner, folder, scores, tables, found, notices, "figures" not in skip)
    folder.finish(header(runner) | {"chosen": chosen, "notices": notices}, made_from)
    return StudyResults(folder.path, tables, report, notices, runner.failures, chosen)


def print_outcome(plan: Plan, results: StudyResults, console: Console) -> None:
    if console.quiet:
        return
    if results.tables:
        for table in (
            means_table(results["summary"], True),
            contrasts_table(plan, results["contrasts"], True),
        ):
            if table.rows:
                console.print(f"\n{table.caption}")
                print_table(table.header, table.rows)
    for notice in results.notices:
        console.print(f"Note. {notice}")
    if any(each.experiment.corpus.synthetic for each in plan.runs):
        console.print(SYNTHETIC_NOTICE)
    if results.report:
        console.print(f"Table: {results.folder / 'study.csv'}\nReport: {results.report}")


def _scores(runner: Runner, found: Mapping[str, Results]) -> list[Score]:
    return by_condition(
        [
            run_scores(
                each,
                load_run(runner.run_folder(each)),
                runner.seeds,
                found.get(each.name),
                runner.folder / "cache",
            )
            for each in runner.standing
        ]
    )


def _fingerprints(runner: Runner) -> dict[str, str]:
    runs = {each.name: load_run(runner.run_folder(each)) for each in runner.standing}
    return {name: json_checksum([run.fingerprint(seed) for seed in run.seeds]) for name, run in runs.items()}


def _data_caveats(plan: Plan) -> Iterator[str]:
    """What was lost or assumed in reading. Each is said once, with the corpora of which it is true."""
    corpora: dict[str, dict[str, None]] = {}
    for first, *_ in plan.conditions.values():
        for caveat in data_caveats(first.experiment.corpus):
            corpora.setdefault(caveat, {})[first.corpus_label] = None
    is_one = len({each.corpus_label for each in plan.runs}) == 1
    yield from (caveat if is_one else f"{', '.join(names)}: {caveat}" for caveat, names in corpora.items())


def _cautions(runner: Runner, found: Mapping[str, Results]) -> Iterator[str]:
    for name, why in runner.failures.items():
        yield f"The condition '{name}' failed, and is left out. {why}"
    if len({frozenset(each.experiment.vocabulary.words) for each in runner.standing}) > 1:
        yield "Runs with different vocabularies have perplexities that are not comparable, and no contrast."
    for each in runner.standing:
        run = load_run(runner.run_folder(each))
        own = found[each.name].warnings if each.name in found else seed_warnings(run, "This run")
        yield from (f"{each.name}: {warning}" for warning in own)
        if each.experiment.task and (extra := sorted(set(run.seeds) - set(runner.seeds))):
            yield f"{each.name} also has seeds {extra}. Only its own analyses and report count them."
