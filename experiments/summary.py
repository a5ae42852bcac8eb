"""The tables that end a run and an evaluation."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from experiments.analysis_tools import blocks
from experiments.analysis_tools.results import Results
from experiments.report.headline import contrast_table, headline_table
from jaxchild.runs.run import Run

_METRICS = ("val_perplexity", "test_perplexity")
_HEADING_WIDTH = 12


def print_perplexities(run: Run, console: Console) -> None:
    results, measure = run.results, run.config.objective.measure
    corpus = results["corpus"]
    console.print(
        f"\n{results['config']['name']} on {corpus['name']}{' (SYNTHETIC)' * corpus['synthetic']}: {measure}"
    )
    table = Table("seed", "status", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in ("best epoch", "validation", "test"):
        table.add_column(heading, justify="right")
    for entry in results["seeds"]:
        best = entry["best_epoch"] if entry["status"] != "diverged" else None
        scores = (_number(entry["metrics"].get(name)) for name in _METRICS)
        table.add_row(str(entry["seed"]), entry["status"], str(best or "-"), *scores)
    summaries = [results["summary"].get(name, {}) for name in _METRICS]
    if summaries[0]:
        table.add_section()
        covered = f"{summaries[0]['seeds']} of {len(results['seeds'])} seeds"
        table.add_row("mean", covered, "", *(_number(summary.get("mean")) for summary in summaries))
        table.add_row("SD", "", "", *(_number(summary.get("sd")) for summary in summaries))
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
    for notice in results.warnings:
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
    table = Table(*(Column(text, justify="right") for text in headings), box=None, pad_edge=False)
    for column in table.columns[:text_columns]:
        column.justify = "left"
    for row in rows:
        table.add_row(*map(Text, row))
    # Never narrower than the table, which would cut numbers short.
    Console(width=1000).print(table)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}" if value < 1e6 else f"{value:.2e}"
