"""Tidy tables: rows as dicts, written as CSV that R, pandas and spreadsheets read alike."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from jaxchild.files import replacing

Row = Mapping[str, Any]

# Text that already has apostrophes before such a sign gets one more, so that the change can be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    """Write rows that share their keys. None is an empty cell. Text never becomes a formula."""
    # Without the byte-order mark, Excel garbles every accented letter.
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream)
        columns: list[str] = []
        for row in rows:
            if not columns:
                writer.writerow(columns := list(row))
            writer.writerow([_cell(row[column]) for column in columns])


def _cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def where(rows: Iterable[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if all(row[column] == value for column, value in wanted.items())]


def grouped(rows: Iterable[Row], *columns: str) -> dict[Any, list[Row]]:
    """Rows by their value in one column, or by the tuple of several, in order of first appearance."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[columns[0]] if len(columns) == 1 else tuple(row[column] for column in columns)].append(row)
    return dict(groups)


def mean(rows: Sequence[Row], column: str) -> float:
    return fmean(row[column] for row in rows)


def mean_and_sd(rows: Sequence[Row], column: str, digits: int = 1, scale: float = 100) -> str:
    """Such as `64.7 (1.2)`, with no SD for one row, and a dash for what is missing."""
    values = [scale * row[column] for row in rows if row[column] is not None]
    if not values:
        return "–"
    return f"{fmean(values):.{digits}f}" + (f" ({stdev(values):.{digits}f})" if len(values) > 1 else "")
