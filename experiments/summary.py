"""The tables that end a run and an evaluation."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean, stdev

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from experiments.analysis_tools import blocks
from experiments.analysis_tools.results import Results
from experiments.analysis_tools.systems import seed_statuses
from experiments.report.headline import contrast_table, headline_table
from jaxchild.runs.run import Run

_METRICS = {"validation": "val_perplexity", "test": "test_perplexity"}
_HEADING_WIDTH = 12


def print_perplexities(run: Run, console: Console) -> None:
    """Each seed's perplexities, or the validation loss of a model that has none."""
    results, objective = run.results, run.config.objective
    corpus, entries = results["corpus"], results["seeds"]
    measure = objective.measure if objective.predicts_tokens else "loss"
    console.print(
        f"\n{results['config']['name']} on {corpus['name']}{' (SYNTHETIC)' * corpus['synthetic']}: {measure}"
    )
    if objective.predicts_tokens:
        columns = {
            title: [entry["metrics"].get(name) for entry in entries] for title, name in _METRICS.items()
        }
    else:
        losses = {(row["seed"], row["epoch"]): row["val_loss"] for row in run.curves()}
        columns = {"validation": [losses.get((entry["seed"], entry["best_epoch"])) for entry in entries]}
    table = Table("seed", "status", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in ("epoch kept", *columns):
        table.add_column(heading, justify="right")
    finished, statuses = [], seed_statuses(run)
    for entry, *scores in zip(entries, *columns.values(), strict=True):
        if entry["status"] == "diverged":
            entry, scores = entry | {"best_epoch": None}, [None] * len(scores)
        table.add_row(
            str(entry["seed"]),
            statuses[entry["seed"]],
            str(entry["best_epoch"] or "-"),
            *map(_number, scores),
        )
        finished += [scores] * (scores[0] is not None and entry["status"] != "training")
    if finished:
        known = [[score for score in column if score is not None] for column in zip(*finished, strict=True)]
        table.add_section()
        covered = f"{len(finished)} of {len(entries)} seeds"
        table.add_row("mean", covered, "", *(_number(fmean(own) if own else None) for own in known))
        table.add_row("SD", "", "", *(_number(stdev(own) if len(own) > 1 else None) for own in known))
    console.print(table)


def print_results(results: Results) -> None:
    shown: list[str | blocks.Table | None] = [headline_table(results, brief=True), contrast_table(results)]
    # Without pandas there is no report either, and its notice says what to install.
    with suppress(ModuleNotFoundError):
        shown += [block for analysis in results.analyses for block in analysis.console(results.frame)]
    for block in shown:
        if isinstance(block, str):
            print(f"\n{block}")
        elif block and block.rows:
            print(f"\n{block.caption}")
            print_table(block.header, block.rows, block.text_columns)
    print()
    for notice in [*results.caveats, *results.warnings]:
        print(f"Note. {notice}")
    for notice in results.skipped:
        print(f"Skipped. {notice}".replace("evaluate RUN", f"evaluate {results.run.path}"))
    print(f"Tables: {results.folder}")
    if results.report:
        print(f"Report: {results.report}")


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
    headings = (
        Text(textwrap.fill(name, _HEADING_WIDTH, break_long_words=False, break_on_hyphens=False))
        for name in header
    )
    table = Table(*(Column(text) for text in headings), box=None, pad_edge=False)
    layout = blocks.Table("", header, rows, text_columns)
    for place, column in enumerate(table.columns):
        column.justify = "left" if layout.is_text(place) else "right"
    for row in rows:
        table.add_row(*map(Text, row))
    # Never narrower than the table, which would cut numbers short.
    Console(width=1000).print(table)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}" if value < 1e6 else f"{value:.2e}"
