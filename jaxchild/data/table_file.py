"""The small tables that analyses take, with columns found by name. Any fault in them is an error."""

import warnings
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, NoReturn

from jaxchild.data import tables
from jaxchild.data.tables import Row, Table, column_key, is_workbook
from jaxchild.data.text import decode, read_bytes, tidy_text, without_pasted_marks
from jaxchild.errors import InputError

# Each key that the caller wants, with the headers that may stand for it.
Columns = Mapping[str, Sequence[str]]
Cells = dict[str, str]


class Entry(NamedTuple):
    """One row. `place` is its file, sheet and line; `sheet` is empty unless several sheets hold tables."""

    place: str
    line: int
    sheet: str
    cells: Cells


class TableFile:
    """A CSV, TSV or Excel file, read once however many headers are looked for."""

    def __init__(self, path: Path) -> None:
        self.path, self._content = path, read_bytes(path)

    @cached_property
    def sheets(self) -> dict[str, list[Row]]:
        return tables.read_sheets(self._content, str(self.path)) if is_workbook(self._content) else {}

    @cached_property
    def text(self) -> str:
        if is_workbook(self._content):
            return ""
        return without_pasted_marks(decode(self._content, str(self.path)))

    def has_header(self, required: Columns) -> bool:
        return bool(self.tables(required)[0])

    def entries(
        self, required: Columns, optional: Columns | None = None, *, others: bool = False
    ) -> list[Entry]:
        """Return the rows of every sheet that has the `required` columns, and warn of any that has not.

        With `others`, a row also has the remaining columns, under their headers as they are written.
        """
        found, unread = self.tables(required, optional)
        names = " and ".join(f"'{headers[0]}'" for headers in required.values())
        if not found:
            raise InputError(f"{self.path}:1: no header row was found. The table needs the columns {names}.")
        for title in unread:
            message = f"{self.path}: sheet '{title}' lacks the columns {names}, and is not read."
            warnings.warn(message, stacklevel=3)
        columns = {**required, **(optional or {})}
        entries = [entry for table in found for entry in _entries(table, columns, others)]
        if not entries:
            raise InputError(f"{self.path} has a header and no rows.")
        return entries

    def other_columns(self, required: Columns, optional: Columns, used: Container[str]) -> Iterator[Cells]:
        """For each of `entries`, its cells by header, without the columns that stand for a `used` key."""
        for table in self.tables(required, optional)[0]:
            titles = list(map(tidy_text, table.titles))
            known = headers_for({**required, **optional}, titles)
            taken = {title for key, title in known.items() if key in used}
            places = {}
            for place, title in enumerate(titles):
                if title and title not in taken:
                    earlier = titles[:place].count(title)
                    places[f"{title}.{earlier}" if earlier else title] = place  # as R names a second one
            for row in table.rows:
                cells = row.cells + [""] * (len(titles) - len(row.cells))
                yield {title: tidy_text(cells[place]) for title, place in places.items()}

    def tables(self, required: Columns, optional: Columns | None = None) -> tuple[list[Table], list[str]]:
        """Return the tables that have the `required` columns, and the titles of the sheets that do not."""
        needed = [set(map(_key, names)) for names in required.values()]
        known = needed + [set(map(_key, names)) for names in (optional or {}).values()]

        def score(header: set[str]) -> int:
            keys = set(map(_key, header))
            return sum(bool(keys & names) for names in known) if all(keys & names for names in needed) else 0

        if found := tables.find_header(self.text, score):
            return [tables.delimited_table(self.text, str(self.path), found, refuse)], []
        return tables.sheet_tables(self.sheets, str(self.path), score, refuse)


def refuse(problem: str, outcome: str) -> NoReturn:
    raise InputError(f"{problem} Mend or delete it.")


def headers_for(columns: Columns, headers: Iterable[str]) -> dict[str, str]:
    """For each key of `columns` that one of the headers stands for, that header."""
    written = {_key(header): header for header in headers}
    found = {key: [written.get(_key(name)) for name in names] for key, names in columns.items()}
    return {key: next(filter(None, each)) for key, each in found.items() if any(each)}


def _key(header: str) -> str:
    return column_key(header).replace("_", "")


def _entries(table: Table, columns: Columns, others: bool) -> Iterator[Entry]:
    table.header = list(map(_key, table.header))
    found = {name: table.column(*map(_key, headers)) for name, headers in columns.items()}
    texts = {name: table.texts(column) for name, column in found.items() if column}
    if others:
        for number, (key, title) in enumerate(zip(table.header, table.titles, strict=True)):
            if key and key not in found.values():
                texts.setdefault(tidy_text(title), table.texts(key))
            elif not key:
                cells = ["".join(row.cells[number : number + 1]) for row in table.rows]
                texts[f"unnamed column {number + 1}"] = cells
    width = max(place for place, key in enumerate(table.header) if key) + 1
    for index, row in enumerate(table.rows):
        place = f"{table.file}:{row.line}"
        if any(row.cells[width:]):
            cure = "Name every column, and put quotes around a cell that holds the delimiter."
            raise InputError(f"{place}: the row has more cells than the header's {width}. {cure}")
        if any("\n" in column[index] for column in texts.values()):
            raise InputError(f"{place}: a cell runs over several lines. Close its quote, or join them.")
        tidied = {name: tidy_text(column[index]) for name, column in texts.items()}
        yield Entry(place, row.line, table.sheet, tidied)
