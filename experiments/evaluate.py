"""Evaluate every seed of a run, and write its tables, figures and report."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text
from typer import Argument, Option

from experiments.analysis.cloze import analyse_blank, analyse_cloze, parse_blank
from experiments.analysis.comparison import analyse_comparison
from experiments.analysis.embeddings import analyse_embeddings, word_sets_of
from experiments.analysis.findings import Findings
from experiments.analysis.losses import analyse_losses
from experiments.analysis.pairs import analyse_pairs, select
from experiments.analysis.request import Request, read_suites
from experiments.analysis.summary import filler_text, headline
from experiments.analysis.systems import System, baseline_systems, run_label, seed_systems, seed_warnings
from experiments.analysis.tidy import grouped, where
from experiments.report import REPORT, write_report
from jaxchild.commands import run_command
from jaxchild.corpus import SYNTHETIC_NOTICE
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation import read_animacy, read_categories
from jaxchild.evaluation.cloze import TOLERANCE, check_tolerance
from jaxchild.runs import Run, load_run, run_lock

PARTS = ("cloze", "pairs", "embeddings", "figures")


def evaluate(
    run: Annotated[Path, Argument(help="The folder that `run` made.")],
    pairs: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="Minimal pairs: a file, a folder, zorro or blimp. May be repeated."),
    ] = None,
    paper_protocol: Annotated[
        bool,
        Option("--paper-protocol", help="Score every suite in the paper's way too, as Zorro's always are."),
    ] = False,
    blank: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="Show the likeliest words for ___ in a sentence. May be repeated."),
    ] = None,
    categories: Annotated[
        Path | None, Option(metavar="FILE", help="A Wordbank export, or a table of word and category.")
    ] = None,
    animacy: Annotated[Path | None, Option(metavar="FILE", help="Norms with Word and AnimPhysical.")] = None,
    compare: Annotated[
        list[Path] | None, Option(metavar="RUN", help="Another run to compare with. May be repeated.")
    ] = None,
    cloze_tolerance: Annotated[
        float | None,
        Option(
            help=f"The most error in a cloze's probability; answers are always exact. [default: {TOLERANCE}]"
        ),
    ] = None,
    skip: Annotated[
        list[str] | None, Option(metavar="PART", help=f"Leave out {', '.join(PARTS)}. May be repeated.")
    ] = None,
    fresh: Annotated[bool, Option("--fresh", help="Forget what earlier evaluations were given.")] = False,
) -> None:
    """Evaluate every seed of a run, and write its tables, figures and report.

    The run remembers what it is given, so each evaluation adds to the last.
    """
    for part in skip or ():
        if part not in PARTS:
            raise unknown_name("part to skip", part, PARTS)
    check_tolerance(cloze_tolerance or 0)
    opened = load_run(run)
    request = Request(
        read_suites(pairs or ()),
        paper_protocol,
        blank or [],
        read_categories(categories) if categories else {},
        read_animacy(animacy) if animacy else {},
        [str(load_run(other).path.resolve()) for other in compare or ()],
        cloze_tolerance,
    )
    # What was asked for by name must be possible, before anything is written or remembered.
    for suite in request.suites.values():
        select(opened, suite)
    for text in request.blanks:
        parse_blank(opened, text)
    if str(opened.path.resolve()) in request.compare:
        raise InputError(f"--compare names {run} itself. Name another run.")
    _evaluate(run, request, skip or (), fresh)


def evaluate_run(run_folder: Path, pairs: Sequence[str] = ()) -> None:
    """Evaluate on whatever is at hand. What cannot be done is skipped, with the reason and the cure."""
    _evaluate(run_folder, Request(read_suites(pairs)))


def check_pairs(pairs: Sequence[str]) -> None:
    """Refuse a malformed suite, and fetch one that is asked for by name, before any training is spent."""
    read_suites(pairs)


def _evaluate(folder: Path, request: Request, skip: Collection[str] = (), fresh: bool = False) -> None:
    with run_lock(folder):
        run = load_run(folder)
        findings = Findings(run.path, run.corpus)
        request = request if fresh else Request.load(findings.folder).adding(request)
        seeds = seed_systems(run, run_label(run))
        request.save(findings.folder)
        findings.warnings += seed_warnings(run, "This run")
        for part in skip:
            findings.skip(part.capitalize(), f"Left out by `--skip {part}`.")
        _analyse(run, seeds, request, skip, findings)
        findings.write_tables()
        run.record_metrics(findings.metrics)
        with findings.attempt("The report"):
            write_report(run, findings, with_figures="figures" not in skip)
        findings.finish()
    _print_summary(run, findings)


def _analyse(
    run: Run, seeds: list[System], request: Request, skip: Collection[str], findings: Findings
) -> None:
    baselines = baseline_systems(run)
    analyse_losses(run, seeds, baselines, findings)
    rivals = _compare(run, seeds, request, findings)
    if "pairs" not in skip:
        analyse_pairs(run, seeds, [*rivals, *baselines], request, findings)
    if "embeddings" not in skip and seeds[0].model.embeddings is not None:
        with findings.attempt("Embeddings"):
            analyse_embeddings(run, seeds, request, findings)
    for text in request.blanks:
        with findings.attempt(f"The blank '{text}'"):
            analyse_blank(run, seeds, text, findings)
    if "cloze" not in skip:
        with findings.attempt("Cloze"):
            analyse_cloze(run, seeds, baselines, request.cloze_tolerance, findings)


def _compare(run: Run, seeds: list[System], request: Request, findings: Findings) -> list[System]:
    """Compare with each other run, and return those of their seeds that can take the same minimal pairs."""
    alike = []
    for path in request.compare:
        with findings.attempt(f"The comparison with {path}"):
            other = load_run(path)
            # Two runs of one preset, or in folders of one name, must not be averaged as one model.
            taken = {row["model"] for row in findings.tables["perplexity"]}
            names = (f"{run_label(other)} ({place})" for place in (other.path.name, path))
            label = next(name for name in names if name not in taken)
            rivals = seed_systems(
                other, label + (" SYNTHETIC" if other.corpus.synthetic > run.corpus.synthetic else "")
            )
            findings.warnings += seed_warnings(other, label)
            analyse_comparison(run, seeds, other, rivals, word_sets_of(run, request), findings)
            if set(other.vocabulary.words) == set(run.vocabulary.words):
                alike += rivals
    return alike


def _print_summary(run: Run, findings: Findings) -> None:
    header, lines = headline(findings)
    headings = (Text(name.replace(" ", "\n", 1)) for name in header)
    table = Table(*(Column(text, justify="right") for text in headings), box=None, pad_edge=False)
    table.columns[0].justify = "left"
    for line in lines:
        table.add_row(*map(Text, line))
    # Never narrower than the table, which would cut numbers short.
    Console(width=1000).print(table)
    if len(run.seeds) > 1:
        print("Means over seeds, with the SD in brackets.")
    asked = where(findings.tables["top_fillers"], word=None, seed=run.seeds[0])
    for cloze, rows in grouped(asked, "cloze").items():
        print(f"{cloze} (seed {run.seeds[0]}):", ", ".join(map(filler_text, rows)))
    if run.corpus.synthetic:
        print(SYNTHETIC_NOTICE)
    for notice in findings.skipped:
        print(f"Skipped. {notice}".replace("evaluate RUN", f"evaluate {run.path}"))
    print(f"Tables: {findings.folder}")
    if run.path / REPORT in findings.files:
        print(f"Report: {run.path / REPORT}")


if __name__ == "__main__":
    run_command(evaluate)
