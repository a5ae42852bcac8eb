"""From a study's trained runs to its tables and its report."""

from collections.abc import Mapping, Sequence
from typing import Any

from experiments.analysis.request import Request
from experiments.analysis.systems import seed_warnings
from experiments.analysis.tidy import Row, write_csv
from experiments.study.report import write_study_report
from experiments.study.running import Runner
from experiments.study.scores import lowest_validation_loss, score_rows, summarise
from jaxchild.runs.run import load_run


def conclude(runner: Runner, request: Request, skip: Sequence[str]) -> tuple[list[Row], list[str]]:
    """Evaluate, and write the study's files. Return its summary, and what a reader must be told."""
    study, notices = runner.plan.study, list(runner.plan.notices)
    evaluated, chosen = runner.standing, None
    if study.choose:
        chosen = lowest_validation_loss(_scores(runner, {}), len(runner.seeds))
        evaluated = [each for each in evaluated if each.name == chosen]
        notices.append(
            f"Chosen on validation loss: '{chosen}'. Only it is scored on anything else."
            if chosen
            else "Every condition lost a seed, so none is chosen."
        )
    found = runner.evaluate(evaluated, request, skip)
    scores = _scores(runner, found)
    conditions = {each.name: each for each in runner.standing}
    summary = summarise(scores, conditions, study.reference or runner.plan.conditions[0].name)
    notices += [
        f"The condition '{name}' failed, and is left out. {why}" for name, why in runner.failures.items()
    ]
    notices += _cautions(runner, found)
    factors = {key: None for each in conditions.values() for key in each.condition.factors}
    if scores:
        rows = ({**row, **factors, **conditions[row["condition"]].condition.factors} for row in scores)
        write_csv(runner.folder / "study.csv", rows)
        write_csv(runner.folder / "summary.csv", summary)
        write_study_report(runner, scores, summary, found, notices, "figures" not in skip)
    runner.write_header(finished=True, chosen=chosen, notices=notices)
    return summary, notices


def _scores(runner: Runner, found: Mapping[str, Any]) -> list[Row]:
    return [
        row
        for each in runner.standing
        for row in score_rows(each, load_run(runner.run_folder(each)), runner.seeds, found.get(each.name))
    ]


def _cautions(runner: Runner, found: Mapping[str, Any]) -> list[str]:
    cautions = []
    if len({frozenset(each.experiment.vocabulary.words) for each in runner.standing}) > 1:
        cautions.append(
            "The conditions have different vocabularies, so their perplexities are not comparable."
        )
    for each in runner.standing:
        run = load_run(runner.run_folder(each))
        own = found[each.name]["warnings"] if each.name in found else seed_warnings(run, "This run")
        cautions += [f"{each.name}: {warning}" for warning in own]
        if each.experiment.task and (extra := sorted(set(run.seeds) - set(runner.seeds))):
            cautions.append(
                f"{each.name} also has seeds {extra}. The summary leaves them out; later sections do not."
            )
    return cautions
