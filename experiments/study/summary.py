"""A study's means and contrasts, as the report and the console show them."""

import math
from collections.abc import Sequence

from experiments.analysis_tools.blocks import Table
from experiments.analysis_tools.wording import MISSING, number, on_scale, p_value
from experiments.report.headline import note_without_caveat
from experiments.study.plan import Plan
from experiments.study.tables import Row


def means_table(summary: Sequence[Row], headline: bool) -> Table:
    rows = [row for row in summary if row["headline"] == headline]
    cells = [
        [
            _label(row),
            row["condition"],
            row["replicates"],
            row["size"] or MISSING,
            _value(row["mean"], row),
            _interval(row),
        ]
        for row in rows
    ]
    caption = (
        "Each condition's mean. Intervals cover new test items, and new seeds or samples."
        if headline
        else "Every other measure. One without test items has an interval over seeds or samples alone."
    )
    if any(row["seeds"] == row["samples"] == 1 for row in rows):
        caption += " With one seed, an interval covers only the items."
    header = ["measure", "condition", "replicates", "test items", "mean", "95% interval"]
    return Table(caption, *_with_caveats(header, cells, rows), 4, folded=not headline)


def contrasts_table(plan: Plan, contrasts: Sequence[Row], headline: bool) -> Table:
    rows = [row for row in contrasts if row["headline"] == headline]
    notes = dict.fromkeys(filter(None, map(note_without_caveat, rows)))
    marks = {note: f"[{place}]" for place, note in enumerate(notes, 1)}
    cells = [
        [
            _label(row),
            f"{row['condition']} − {row['reference']} {marks.get(note_without_caveat(row), '')}".strip(),
            _value(row["difference"], row),
            _interval(row),
            p_value(row["p"]),
            p_value(row["p_holm"]),
            _needed(row),
        ]
        for row in rows
    ]
    tests, detect = sum(row["p"] is not None for row in rows), f"{100 * plan.study.detect:g}"
    sentences = [
        "Contrasts, on the same test items." if headline else "Contrasts on every other measure.",
        f"Holm's method corrects these {tests} tests as one family. 'Needed' is what would detect {detect} "
        f"points of accuracy, or {detect}% of perplexity, 80% of the time." * bool(tests),
        *(f"{mark} {note}" for note, mark in marks.items()),
    ]
    header = ["measure", "contrast", "difference", "95% interval", "p", "corrected p", "needed"]
    return Table(
        " ".join(filter(None, sentences)), *_with_caveats(header, cells, rows), 2, folded=not headline
    )


def _with_caveats(
    header: list[str], cells: list[list[str]], rows: Sequence[Row]
) -> tuple[list[str], list[list[str]]]:
    if not any(row["caveat"] for row in rows):
        return header, cells
    return [*header, "caveat"], [[*own, row["caveat"]] for own, row in zip(cells, rows, strict=True)]


def _label(row: Row) -> str:
    return row["label"] + " (%)" * (row["scale"] == "share")


def _value(value: float, row: Row) -> str:
    return on_scale(value, row["scale"]) if row["scale"] else number(value, 3 if value % 1 else 0)


def _interval(row: Row) -> str:
    return MISSING if row["low"] is None else f"{_value(row['low'], row)} to {_value(row['high'], row)}"


def _needed(row: Row) -> str:
    if row["needed"] is None:
        return MISSING
    unit = "samples" if "samples" in row["replicates"] + row["reference_replicates"] else "seeds"
    return "more items" if math.isinf(row["needed"]) else f"{row['needed']:,} {unit}"
