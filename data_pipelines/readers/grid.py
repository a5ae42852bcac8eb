"""CSV, xlsx and JSON Lines as rows of text under a header, however they were saved."""

import csv
import datetime
import io
import json
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from data_pipelines.records import Log, some_of
from data_pipelines.sources import check_expansion
from jaxchild.data.text import MAX_FILE_BYTES, numbered_lines
from jaxchild.errors import InputError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_MAX_COLUMNS = 1_000
_MAX_SHEET_ROWS = 2**20
_MISSING = frozenset(("NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "-"))


class Row(NamedTuple):
    line: int
    cells: list[str]
    broken: bool = False  # its cells cannot be told apart; already reported


@dataclass
class Table:
    file: str
    header: list[str]  # see `column_key`
    rows: list[Row]
    sheet: str = ""  # only in a workbook of several tables
    decimal_comma: bool = False

    def column(self, *names: str) -> str | None:
        """The first of these columns that the table has."""
        return next((name for name in names if name in self.header), None)

    def texts(self, name: str | None) -> list[str]:
        """A column as it is written; blanks if there is no such column."""
        if name not in self.header:
            return [""] * len(self.rows)
        if self.header.count(name) > 1:
            raise InputError(f"{self.file}: two columns are called '{name}'. Rename one.")
        index = self.header.index(name)
        return [row.cells[index] if index < len(row.cells) and not row.broken else "" for row in self.rows]

    def values(self, name: str | None) -> list[str]:
        """A column that is not speech, where NA means a blank."""
        cells = self.texts(name)
        plain = {cell: " ".join(unicodedata.normalize("NFKC", cell).split()) for cell in set(cells)}
        return ["" if cell in _MISSING else plain[cell] for cell in cells]


def column_key(name: str) -> str:
    """A header without its case and punctuation: "Video Name " and "videoName" are video_name."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name).casefold()).strip("_")


def find_header(text: str, known: Collection[str], speech: Collection[str]) -> tuple[str, int, int] | None:
    """The delimiter, line index and width of the likeliest header: a row that names a column of speech."""
    best, found = (0, 0), None
    for index, line in enumerate(text[: 2**18].split("\n")[:_HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            if (score := _header_score(cells, known, speech)) > best:
                best, found = score, (delimiter, index, len(cells))
        if best[0] > 1:
            break
    return found


def delimited_table(text: str, name: str, known: Collection[str], speech: Collection[str], log: Log) -> Table:
    lines = [f"{line}\n" for _, line in numbered_lines(text, name)]
    found = find_header(text, known, speech)
    if found is None:
        raise _no_header(name, next((line for line in lines if line.strip()), ""), speech)
    delimiter, first, width = found
    # In a table of one column, a comma belongs to the speech.
    header, *rows = _split_rows(lines, first, delimiter if width > 1 else "\x1f", width, name, log)
    if (
        rows
        and not text.endswith("\n")
        and len(rows[-1].cells) < min(len(r.cells) for r in [header, *rows[:-1]])
    ):
        last = rows[-1]
        if last.line == len(lines) and not last.broken:
            log.damaged(name, last.line, "the file ends in the middle of a row.", "The row is left out.")
            rows[-1] = last._replace(broken=True)
    table = _table(name, header, rows, log)
    table.decimal_comma = delimiter == ";"
    return table


def _split_rows(
    lines: list[str], start: int, delimiter: str, width: int, name: str, log: Log
) -> Iterator[Row]:
    """Row by row, so that a stray quotation mark costs its own row and not those below it."""
    while start < len(lines):
        source = (lines[index] for index in range(start, len(lines)))
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, taken = next(reader), reader.line_num
        except csv.Error:
            cells, taken = None, 1
        # Two stray marks make one cell of lines that are each a whole row.
        if (
            width > 1
            and taken > 1
            and all(row.count(delimiter) >= width - 1 for row in lines[start : start + taken])
        ):
            cells, taken = None, 1
        unpaired = cells is None and lines[start].count('"') % 2 == 1
        if unpaired:
            log.damaged(name, start + 1, "a quotation mark has no partner.", "The row is left out.")
        if cells is None:  # such as speech that opens with a quotation, in a cell that is not quoted
            cells = lines[start].split(delimiter)
            if len(cells) != width:
                cells = next(csv.reader([lines[start]], delimiter=delimiter, skipinitialspace=True))
        yield Row(start + 1, [cell.strip() for cell in cells], broken=unpaired)
        start += taken


def workbook_tables(
    content: bytes, name: str, known: Collection[str], speech: Collection[str], log: Log
) -> list[Table]:
    sheets = _sheets(content, name)
    tables = []
    for title, rows in sheets.items():
        scores = [_header_score(row.cells, known, speech) for row in rows[:_HEADER_WITHIN]]
        if any(score[0] for score in scores):
            first = scores.index(max(scores))
            place = f"{name}[{title}]" if len(sheets) > 1 else name
            tables.append(_table(place, rows[first], rows[first + 1 :], log))
            tables[-1].sheet = title
        elif rows:
            log.cautions.append(f"{name}: sheet '{title}' has no column of speech, and is not read.")
    if not tables:
        raise _no_header(
            name, next((", ".join(rows[0].cells) for rows in sheets.values() if rows), ""), speech
        )
    if len(tables) == 1:
        tables[0].sheet = ""
    return tables


def _sheets(content: bytes, name: str) -> dict[str, list[Row]]:
    import openpyxl

    sheets = {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, warnings.catch_warnings(action="ignore"):
            check_expansion(archive, name, MAX_FILE_BYTES)
            for sheet in openpyxl.load_workbook(
                io.BytesIO(content), read_only=True, data_only=True
            ).worksheets:
                sheet.reset_dimensions()  # some programs state a size that leaves rows out
                rows = enumerate(islice(sheet.iter_rows(values_only=True), _MAX_SHEET_ROWS), 1)
                sheets[sheet.title] = [
                    Row(line, list(map(_cell_text, cells[:_MAX_COLUMNS])))
                    for line, cells in rows
                    if any(cell is not None for cell in cells)
                ]
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"{name}: not a readable xlsx workbook ({error}). Save it as xlsx or CSV.") from None
    return sheets


def _cell_text(value: Any) -> str:
    """A cell as a CSV file would have it."""
    if isinstance(value, datetime.datetime) and value.year <= 1900:  # a time of 24 hours or more
        value -= datetime.datetime(1899, 12, 31)
    elif isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    if isinstance(value, list):
        return " ".join(map(str, value))
    return "" if value is None else str(value).replace("_x000D_", " ").strip()


def json_lines_table(text: str, name: str, log: Log) -> Table:
    places: dict[str, int] = {}
    rows = []
    for number, line in numbered_lines(text, name):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
            cells = {places.setdefault(key, len(places)): _cell_text(value) for key, value in fields.items()}
            "".join(cells.values()).encode()  # JSON can spell half of a character
        except (ValueError, AttributeError, RecursionError):
            log.damaged(name, number, "not one JSON object.", "The line is left out.")
            rows.append(Row(number, [], broken=True))
            continue
        if len(places) > _MAX_COLUMNS:
            raise InputError(f"{name}:{number}: more than {_MAX_COLUMNS:,} different fields, the limit.")
        rows.append(Row(number, [cells.get(place, "") for place in range(len(places))]))
    return Table(name, list(map(column_key, places)), rows)


def _header_score(cells: list[str], known: Collection[str], speech: Collection[str]) -> tuple[int, int]:
    keys = set(map(column_key, cells))
    return (len(keys.intersection(known)), len(keys - {""})) if keys.intersection(speech) else (0, 0)


def _table(name: str, header: Row, rows: Iterable[Row], log: Log) -> Table:
    keys = list(map(column_key, header.cells))
    body = []
    for row in rows:
        if not row.broken and (not any(row.cells) or row.cells == header.cells):
            continue
        if not row.broken and any(row.cells[len(keys) :]):
            problem = (
                f"the row has more cells than the header's {len(keys)}; speech with commas needs quotes."
            )
            log.damaged(name, row.line, problem, "The row is left out.")
            row = row._replace(broken=True)
        body.append(row)
    return Table(name, keys, body)


def _no_header(name: str, first_row: str, speech: Collection[str]) -> InputError:
    if not first_row:
        return InputError(f"{name}: holds no utterances. Check that it is a transcript.")
    return InputError(
        f"{name}:1: no header names a column of speech ({some_of(speech)}). The table starts "
        f"'{first_row.strip()[:80]}'. Add a header, or name the column with --column text=NAME."
    )
