"""Read the small tables that analyses take: CSV, TSV or Excel, with columns found by name."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from jaxchild.data.text import read_text, tidy_text
from jaxchild.errors import InputError

Columns = Mapping[str, Sequence[str]]
Row = tuple[int, list[str]]
_TITLE_ROWS = 20


def has_header(path: Path, required: Columns) -> bool:
    return any(_find_header(rows, required) for rows in _readings(path))


def read_table(
    path: Path, required: Columns, optional: Columns | None = None, others: bool = False
) -> list[tuple[int, dict[str, str]]]:
    """Each row's line number and its cells. `Columns` maps a key to the headers that may stand for it.

    With `others`, the remaining columns come too, under their own headers.
    """
    for rows in _readings(path):
        if header := _find_header(rows, required):
            places = _places(path, header, {**required, **(optional or {})})
            if others:
                rest = (cell for place, cell in enumerate(header[1]) if place not in places.values())
                places = _places(path, header, {tidy_text(cell): [cell] for cell in rest}) | places
            table = list(_records(path, rows, header[1], places))
            if not table:
                raise InputError(f"{path} has a header and no rows.")
            return table
    names = " and ".join(f"'{headers[0]}'" for headers in required.values())
    raise InputError(f"{path}:1: no header row was found. The table needs the columns {names}.")


def _readings(path: Path) -> Iterator[Iterator[Row]]:
    """The file's rows under each delimiter, or those of each sheet: the header tells which is meant."""
    if path.suffix.lower() == ".xlsx":
        yield from _sheets(path)
        return
    text = read_text(path)
    for delimiter in ",\t;|":
        yield _delimited_rows(path, text, delimiter)


def _delimited_rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'{path}:{line}: {error}. Put a cell that holds a quote in quotes, and double its own: "a ""b""".'
        ) from None


def _sheets(path: Path) -> Iterator[Iterator[Row]]:
    import openpyxl

    try:
        workbook = openpyxl.load_workbook(path, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise InputError(f"{path} is not an Excel workbook. Save it again as .xlsx or .csv.") from None
    for sheet in workbook.worksheets:
        rows = (
            ["" if cell is None else str(cell) for cell in row] for row in sheet.iter_rows(values_only=True)
        )
        yield enumerate(rows, 1)


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def _find_header(rows: Iterator[Row], required: Columns) -> Row | None:
    try:
        for _, (line, cells) in zip(range(_TITLE_ROWS), rows, strict=False):
            present = set(map(_key, cells))
            if all(present & set(map(_key, headers)) for headers in required.values()):
                return line, cells
    except InputError:
        pass  # Quotes do not parse under the wrong delimiter.
    return None


def _places(path: Path, header: Row, columns: Columns) -> dict[str, int]:
    line, keys = header[0], list(map(_key, header[1]))
    places = {}
    for name, headers in columns.items():
        if found := next((key for key in map(_key, headers) if key in keys), None):
            if keys.count(found) > 1:
                raise InputError(f"{path}:{line}: two columns are called '{found}'. Rename or delete one.")
            places[name] = keys.index(found)
    return places


def _records(
    path: Path, rows: Iterable[Row], header: list[str], places: Mapping[str, int]
) -> Iterator[tuple[int, dict[str, str]]]:
    width = max(place for place, cell in enumerate(header) if cell.strip()) + 1
    for line, cells in rows:
        if not "".join(cells).strip() or cells == header:
            continue
        if "".join(cells[width:]).strip():
            raise InputError(
                f"{path}:{line}: this row has more cells than the header's {width}. "
                "Name every column, and put quotes around a cell that holds the delimiter."
            )
        record = {name: cells[place] if place < len(cells) else "" for name, place in places.items()}
        if any("\n" in cell.strip() for cell in record.values()):
            raise InputError(f"{path}:{line}: a cell runs over several lines. Close its quote, or join them.")
        yield line, {name: tidy_text(cell) for name, cell in record.items()}
