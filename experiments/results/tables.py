"""Tidy tables, stored as CSV that R, pandas and spreadsheets read alike."""

import csv
import io
import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from jaxchild.errors import InputError
from jaxchild.files import replacing

if TYPE_CHECKING:
    from pandas import DataFrame
else:
    # So that annotations can name it without loading pandas.
    DataFrame = Any

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")
Row = dict[str, Any]
# For each table, each column's type. A column without any value has None.
Types = dict[str, dict[str, str | None]]
# Text that already has apostrophes before such a sign gets one more, so that the change can be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_WIDER_TYPES = (None, "int", "float", "str")
_NUMBERS: dict[str | None, Callable[[str], Any]] = {"int": int, "float": float}
# A larger table, such as every token's loss under a hundred seeds, stays on the disk until it is asked for.
_MOST_BYTES_HELD = 2**24


class Rows:
    """Some rows of a table, given as a sequence for each column. A single value is repeated in every row.

    Missing text is "", and a missing number is None or NaN.

    Example:
        >>> rows = Rows("lengths", model="lstm", word=["a", "ball"], letters=[1, 4])
    """

    def __init__(self, table: str, /, **columns: Any) -> None:
        self.table, self.columns = table, columns

    @classmethod
    def of(cls, table: str, records: Iterable[Any], /, **first: Any) -> "Rows":
        """Rows from named tuples or dictionaries, whose columns come after those of `first`."""
        columns = columns_of(records)
        return cls(table, **first, **columns) if columns else cls(table)

    def __len__(self) -> int:
        lengths = {len(values) for values in self.columns.values() if _is_column(values)}
        if len(lengths) > 1:
            raise ValueError(f"The columns of '{self.table}' differ in length: {sorted(lengths)}.")
        return lengths.pop() if lengths else min(1, len(self.columns))


def columns_of(records: Iterable[Any]) -> dict[str, list[Any]]:
    """Named tuples of one type, or dictionaries, as columns. A dictionary's missing cell is None."""
    rows = list(records)
    if rows and hasattr(rows[0], "_fields"):
        return dict(zip(rows[0]._fields, map(list, zip(*rows, strict=True)), strict=True))
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """The items by their keys, both in the order in which they come."""
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def free_names(names: Collection[str], taken: Container[str]) -> dict[str, str]:
    """Each column's name beside other columns: its own, or with `item_` in front if that is `taken`."""
    free = {}
    for name in names:
        free[name] = name
        while free[name] in taken or (free[name] != name and free[name] in names):
            free[name] = f"item_{free[name]}"
    return free


def users_columns(columns: Mapping[str, Sequence[str]], ours: Iterable[str]) -> dict[str, Sequence[Any]]:
    """A user's columns of text, to stand beside ours in a table of items."""
    names = free_names(columns, {"corpus", "model", "seed", *ours})
    return {names[name]: _signed_numbers(cells) or cells for name, cells in columns.items()}


def _signed_numbers(cells: Sequence[str]) -> list[float | None] | None:
    """A column such as -0.5, 0.5 must be stored as numbers: as text, its signs would be escaped."""
    try:
        has_signs = any(map(_FORMULA.match, cells))
        return [float(cell) if cell else None for cell in cells] if has_signs else None
    except ValueError:
        return None


class TableWriter(ExitStack):
    """Appends rows to the tables in a folder. If its `with` block fails, no table is written."""

    def __init__(self, folder: Path, **first_columns: str) -> None:
        super().__init__()
        self.types: Types = {}
        self._folder, self._first_columns = folder, first_columns
        self._writers: dict[str, Any] = {}

    def append(self, rows: Rows) -> None:
        if not (length := len(rows)):
            return
        columns = self._first_columns | rows.columns
        if rows.table not in self._writers:
            self._open(rows.table, columns)
        types, stored = self.types[rows.table], []
        if columns.keys() != types.keys():
            raise TypeError(f"The table '{rows.table}' has the columns {[*types]}, not {[*columns]}.")
        for name in types:
            is_column = _is_column(columns[name])
            cells, kind = _cells(columns[name] if is_column else [columns[name]])
            types[name] = max(types[name], kind, key=_WIDER_TYPES.index)
            stored.append(cells if is_column else repeat(cells[0], length))
        self._writers[rows.table].writerows(zip(*stored, strict=True))

    def _open(self, table: str, header: Iterable[str]) -> None:
        scratch = self.enter_context(replacing(self._folder / f"{table}.csv"))
        # Without the byte-order mark, Excel garbles every accented letter.
        file = self.enter_context(scratch.open("w", encoding="utf-8-sig", newline=""))
        self._writers[table] = csv.writer(file)
        self._writers[table].writerow(map(_escaped, header))
        self.types[table] = dict.fromkeys(header)


class Tables(Mapping[str, list[Row]]):
    """A mapping from each table's name to its rows, which are dictionaries. A missing cell is None."""

    def __init__(self, folder: Path, types: Types) -> None:
        self.folder, self.types = folder, types
        # A later evaluation must not change these results, so each file is held, or else checked when read.
        self._stamps = {path: _stamp(path) for path in (folder / f"{name}.csv" for name in types)}
        small = (path for path, (_, size) in self._stamps.items() if size <= _MOST_BYTES_HELD)
        self._held = {path: path.read_bytes() for path in small}

    def __repr__(self) -> str:
        return f"<Tables of {self.folder}: {', '.join(self)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self.types)

    def __len__(self) -> int:
        return len(self.types)

    def __contains__(self, name: object) -> bool:
        return str(name).removesuffix(".csv") in self.types

    def __getitem__(self, name: str) -> list[Row]:
        if name not in self:
            raise KeyError(f"There is no table '{name}'. These results have: {', '.join(self) or 'none'}.")
        return list(self.rows(name.removesuffix(".csv")))

    def rows(self, name: str) -> Iterator[Row]:
        """Yield a table's rows one at a time, for one that is too large to hold."""
        path, types = self.folder / f"{name}.csv", self.types[name]
        if path not in self._held and not (path.exists() and _stamp(path) == self._stamps[path]):
            raise InputError(f"{path} has changed since these results were made. Make them again.")
        readers = [(column, _NUMBERS.get(kind, _unescaped)) for column, kind in types.items()]
        content = io.BytesIO(self._held[path]) if path in self._held else path.open("rb")
        with io.TextIOWrapper(content, "utf-8-sig", newline="") as text:
            for line in islice(csv.reader(text), 1, None):
                cells = zip(readers, line, strict=True)
                yield {column: read(cell) if cell else None for (column, read), cell in cells}

    def frame(self, name: str) -> DataFrame:
        """Return a table as a data frame, which is empty if there is no such table.

        A missing number is NaN. Missing text is "", so that grouping keeps its row.
        """
        from pandas import DataFrame

        frame = DataFrame(self.get(name, []))
        for column, kind in self.types.get(name.removesuffix(".csv"), {}).items():
            if kind == "str":
                frame[column] = frame[column].fillna("").astype(str)
            elif frame[column].isna().any():
                frame[column] = frame[column].astype(float)
        return frame


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_mtime_ns, path.stat().st_size


def _is_column(values: Any) -> bool:
    return isinstance(values, Sequence | np.ndarray) and not isinstance(values, str)


def _cells(values: Any) -> tuple[list[Any], str | None]:
    """A column as the CSV writer takes it, and the name of its type."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, str) for kind in kinds):
        return [_escaped(value) if isinstance(value, str) else value for value in values], "str"
    if any(issubclass(kind, float | np.floating) for kind in kinds):
        return [None if value is None or value != value else float(value) for value in values], "float"
    return [None if value is None else int(value) for value in values], "int" if kinds else None


@lru_cache(2**16)
def _escaped(text: str) -> str:
    """So that a spreadsheet never runs a word as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def _unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
