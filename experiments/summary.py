"""The tables that end a run and an evaluation."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from experiments.analysis.findings import Findings
from experiments.analysis.summary import differences, filler_text, headline
from experiments.analysis.tidy import grouped, where
from experiments.report import REPORT
from experiments.report.poster import corpus_table, exact_table, fronting_table
from jaxchild.runs.run import Run

_METRICS = ("val_perplexity", "test_perplexity")
_SEE_BOTH_SIDES = ("cbow", "masked_transformer")


def print_perplexities(results: Mapping[str, Any], console: Console) -> None:
    measure = "pseudo-perplexity" if results["config"]["model"]["kind"] in _SEE_BOTH_SIDES else "perplexity"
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


def print_findings(run: Run, findings: Findings) -> None:
    tables = findings.tables
    for table in (corpus_table(tables), exact_table(tables), fronting_table(tables)):
        if table:
            print(f"\n{table.caption}")
            print_table(table.header, table.rows)
    if tables["perplexity"]:
        print()
        print_table(*headline(findings))
    if len(run.seeds) > 1:
        print("Means over seeds, with the SD in brackets.")
    if tables["loss_differences"]:
        print("\nMean loss difference over word types, in nats. Below zero, the first model predicts better.")
        print_table(*differences(tables))
    asked = where(tables["top_fillers"], word=None, seed=run.seeds[0])
    for cloze, rows in grouped(asked, "cloze").items():
        print(f"{cloze} (seed {run.seeds[0]}):", ", ".join(map(filler_text, rows)))
    for notice in findings.warnings:
        print(f"Note. {notice}")
    for notice in findings.skipped:
        print(f"Skipped. {notice}".replace("evaluate RUN", f"evaluate {run.path}"))
    print(f"Tables: {findings.folder}")
    if run.path / REPORT in findings.files:
        print(f"Report: {run.path / REPORT}")


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    headings = (Text(name.replace(" ", "\n", 1)) for name in header)
    table = Table(*(Column(text, justify="right") for text in headings), box=None, pad_edge=False)
    table.columns[0].justify = "left"
    for row in rows:
        table.add_row(*map(Text, row))
    # Never narrower than the table, which would cut numbers short.
    Console(width=1000).print(table)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}" if value < 1e6 else f"{value:.2e}"
