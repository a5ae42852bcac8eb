"""The table that ends a run."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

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
    if summaries := [results["summary"][name] for name in _METRICS if name in results["summary"]]:
        table.add_section()
        covered = f"{summaries[0]['seeds']} of {len(results['seeds'])} seeds"
        table.add_row("mean", covered, "", *(_number(summary["mean"]) for summary in summaries))
        table.add_row("SD", "", "", *(_number(summary["sd"]) for summary in summaries))
    console.print(table)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}" if value < 1e6 else f"{value:.2e}"
