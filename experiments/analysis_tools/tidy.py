"""Typed, tidy tables, stored as CSV that R, pandas and spreadsheets read alike."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxchild.files import replacing

if TYPE_CHECKING:
    from pandas import DataFrame

Row = Mapping[str, Any]
Read = Callable[["Schema"], "DataFrame"]
"""Gives a table as a data frame, which is empty if nothing was written to it."""

# Text that already has apostrophes before such a sign gets one more, so that the change can be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


class Schema:
    """A table's name, and each column's type: `str`, `int` or `float`. Any cell may be None.

    Example:
        >>> LENGTHS = Schema("lengths", model=str, seed=int, word=str, letters=int)
        >>> rows = LENGTHS.rows(model="lstm", seed=0, word=["a", "ball"], letters=[1, 4])
    """

    def __init__(self, name: str, /, **columns: type) -> None:
        self.name, self.columns = name, columns

    def rows(self, **cells: Any) -> "Rows":
        """Rows from a sequence for each column. A single value is repeated, or alone makes one row."""
        if cells.keys() != self.columns.keys():
            raise TypeError(f"The table '{self.name}' has the columns {[*self.columns]}, not {[*cells]}.")
        lengths = {len(values) for values in cells.values() if _is_column(values)} or {1}
        if len(lengths) > 1:
            raise ValueError(f"The columns of '{self.name}' differ in length: {sorted(lengths)}.")
        (length,) = lengths
        columns = [
            _stored(cells[name], kind) if _is_column(cells[name]) else repeat(*_stored([cells[name]], kind))
            for name, kind in self.columns.items()
        ]
        return Rows(self, (row for _, row in zip(range(length), zip(*columns, strict=False), strict=False)))

    def parse(self, content: bytes) -> list[dict[str, Any]]:
        """The rows of its CSV file, with their types and their text as it was."""
        readers = {name: _unescaped if kind is str else kind for name, kind in self.columns.items()}
        return [
            {name: readers.get(name, _unescaped)(cell) if cell else None for name, cell in row.items()}
            for row in csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""))
        ]

    def frame(self, rows: Sequence[Row]) -> "DataFrame":
        """A missing number is NaN. Missing text is empty, so that grouping keeps its row."""
        from pandas import DataFrame

        frame = DataFrame(rows, columns=list(self.columns))
        for name, kind in self.columns.items():
            if kind is str:
                frame[name] = frame[name].fillna("").astype(str)
            else:
                frame[name] = frame[name].astype(float if frame[name].isna().any() else kind)
        return frame


class Rows(NamedTuple):
    schema: Schema
    cells: Iterator[tuple[Any, ...]]


def columns_of(records: Sequence[Any]) -> dict[str, list[Any]]:
    """One or more named tuples or dictionaries, as the columns that `Schema.rows` takes."""
    rows = [record if isinstance(record, Mapping) else record._asdict() for record in records]
    return {name: [row[name] for row in rows] for name in rows[0]}


@contextmanager
def csv_writer(path: Path, header: Iterable[str]) -> Iterator[Any]:
    # Without the byte-order mark, Excel garbles every accented letter.
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(header)
        yield writer


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    """Write rows that share their keys. None is an empty cell. Text never becomes a formula."""
    rest = iter(rows)
    first = next(rest, {})
    with csv_writer(path, first) as writer:
        for row in chain([first] if first else [], rest):
            writer.writerow(escaped(cell) if isinstance(cell := row[name], str) else cell for name in first)


@lru_cache(2**16)
def escaped(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _is_column(values: Any) -> bool:
    return isinstance(values, Sequence | np.ndarray) and not isinstance(values, str)


def _stored(values: Any, kind: type) -> list[Any]:
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if kind is str:
        return [None if value is None else escaped(value) for value in values]
    return [None if value is None or math.isnan(value) else kind(value) for value in values]
