"""Evaluate every seed of a run, and write its tables, figures and report."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from experiments import options
from experiments.analysis.cloze import parse_blank
from experiments.analysis.pairs import select
from experiments.analysis.request import Request
from experiments.evaluating import check_parts, evaluate_run
from experiments.summary import print_findings
from jaxchild.commands import run_command
from jaxchild.data.corpus import SYNTHETIC_NOTICE
from jaxchild.errors import InputError
from jaxchild.evaluation.cloze import TOLERANCE, check_tolerance
from jaxchild.runs.run import load_run


def evaluate(
    run: Annotated[Path, Argument(help="The folder that `run` made.")],
    pairs: options.Pairs = None,
    paper_protocol: Annotated[
        bool,
        Option("--paper-protocol", help="Score every suite in the paper's way too, as Zorro's always are."),
    ] = False,
    blank: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="Show the likeliest words for ___ in a sentence. May be repeated."),
    ] = None,
    categories: options.Categories = None,
    animacy: options.Animacy = None,
    wordbank: options.Wordbank = None,
    compare: Annotated[
        list[Path] | None, Option(metavar="RUN", help="Another run to compare with. May be repeated.")
    ] = None,
    cloze_tolerance: Annotated[
        float | None,
        Option(
            help=f"The most error in a cloze's probability; answers are always exact. [default: {TOLERANCE}]"
        ),
    ] = None,
    skip: options.Skip = None,
    fresh: Annotated[bool, Option("--fresh", help="Forget what earlier evaluations were given.")] = False,
) -> None:
    """Evaluate every seed of a run, and write its tables, figures and report.

    The run remembers what it is given, so each evaluation adds to the last.
    """
    check_parts(skip or ())
    check_tolerance(cloze_tolerance or 0)
    opened = load_run(run)
    request = replace(
        Request.from_files(pairs or (), categories, animacy, wordbank),
        paper_protocol=paper_protocol,
        blanks=blank or [],
        compare=[str(load_run(other).path.resolve()) for other in compare or ()],
        cloze_tolerance=cloze_tolerance,
    )
    # What was asked for by name must be possible, before anything is written or remembered.
    if not opened.config.objective.scores_sentences and request != Request():
        raise InputError(f"{run} answers cues, and those options are for language models. Leave them out.")
    for suite in request.suites.values():
        select(opened, suite)
    for text in request.blanks:
        parse_blank(opened, text)
    if wordbank and opened.seeds:
        opened.word_curves(opened.seeds[0])
    if str(opened.path.resolve()) in request.compare:
        raise InputError(f"--compare names {run} itself. Name another run.")
    print_findings(opened, evaluate_run(run, request, skip or (), fresh=fresh))
    if opened.corpus.synthetic:
        print(SYNTHETIC_NOTICE)


if __name__ == "__main__":
    run_command(evaluate)
