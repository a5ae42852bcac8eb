"""CSV, JSON and Excel as rows of text under a header, however they were saved.

pandas is not used: one stray quotation mark would cost the rows below it, and no line would be named.
"""

import csv
import datetime
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from jaxchild.data.text import MAX_FILE_BYTES, Report, numbered_lines
from jaxchild.errors import InputError

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50
MAX_COLUMNS = 1_000
_MISSING = frozenset(("NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "-"))
_NUMBER = re.compile(r"\d{1,4}[.,]\d+(?:[eE][-+]?\d\d?)?")
_LEFT_OUT = "The row is left out."

# Takes a row's `column_key`s, and returns how many are known columns, or 0 if the row cannot be the header.
HeaderScore = Callable[[set[str]], int]

MAX_ZIP_FILES = 100_000
_MAX_SHEET_ROWS = 2**20


class Row(NamedTuple):
    line: int
    cells: list[str]
    broken: bool = False  # its cells cannot be told apart; already reported


class Header(NamedTuple):
    delimiter: str
    start: int  # the index of its line
    width: int


@dataclass
class Table:
    file: str
    header: list[str]  # see `column_key`
    rows: list[Row] = field(repr=False)
    titles: Sequence[str] = ()  # the header as it is written
    sheet: str = ""  # only in a workbook of several tables
    decimal_comma: bool = False
    typed: bool = True  # a person may have typed it, and left cells empty that are the same as above

    def column(self, *names: str) -> str | None:
        """Return the first of these columns that the table has."""
        return next((name for name in names if name in self.header), None)

    def texts(self, name: str | None) -> list[str]:
        """Return a column as it is written, or blanks if there is no such column."""
        if name not in self.header:
            return [""] * len(self.rows)
        if self.header.count(name) > 1:
            raise InputError(f"{self.file}: two columns are called '{name}'. Rename one.")
        index = self.header.index(name)
        return [row.cells[index] if index < len(row.cells) and not row.broken else "" for row in self.rows]

    def values(self, name: str | None) -> list[str]:
        """Return a column that is not speech, where NA means a blank."""
        cells = self.texts(name)
        plain = {cell: " ".join(unicodedata.normalize("NFKC", cell).split()) for cell in set(cells)}
        return ["" if cell in _MISSING else plain[cell] for cell in cells]


def column_key(name: str) -> str:
    """Return a header without its case and punctuation: "Video Name " and "videoName" are video_name."""
    name = unicodedata.normalize("NFKC", name)
    if _NUMBER.fullmatch(name):  # a spreadsheet may write the month 16 as 16.0
        name = f"{float(name.replace(',', '.')):g}"
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name).casefold()).strip("_")


def _header_rank(cells: list[str], score: HeaderScore) -> tuple[int, int]:
    keys = set(map(column_key, cells))
    return (known, len(keys - {""})) if (known := score(keys)) else (0, 0)


def find_header(text: str, score: HeaderScore) -> Header | None:
    """Return the likeliest header among the first lines, under any delimiter."""
    best, found = (0, 0), None
    for index, line in enumerate(text[: 2**18].split("\n")[:HEADER_WITHIN]):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            if (rank := _header_rank(cells, score)) > best:
                best, found = rank, Header(delimiter, index, len(cells))
        if best[0] > 1:
            break
    return found


def delimited_table(text: str, name: str, found: Header, report: Report) -> Table:
    # In a table of one column, a comma belongs to the text.
    layout = found if found.width > 1 else found._replace(delimiter="\x1f")
    header, *rows = split_rows(text, name, layout, report)
    if rows and not text.endswith("\n"):
        last, shortest = rows[-1], min(len(row.cells) for row in [header, *rows[:-1]])
        is_short = len(last.cells) < shortest and any(last.cells)
        if is_short and last.line > text.count("\n") and not last.broken:
            report(f"{name}:{last.line}: the file ends in the middle of a row.", _LEFT_OUT)
            rows[-1] = last._replace(broken=True)
    table = _rows_table(name, header, rows, report)
    table.decimal_comma = found.delimiter == ";"
    return table


def split_rows(text: str, name: str, header: Header, report: Report) -> Iterator[Row]:
    """Yield the rows from the header on. A stray quotation mark spoils only its own row."""
    lines = [f"{line}\n" for _, line in numbered_lines(text, name)]
    delimiter, start, width = header
    while start < len(lines):
        source = (lines[index] for index in range(start, len(lines)))
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, taken = next(reader), reader.line_num
        except csv.Error:
            cells, taken = None, 1
        # If each line of a quoted cell looks like a whole row, two stray quotation marks have joined them.
        spanned = lines[start : start + taken]
        if width > 1 and taken > 1 and all(row.count(delimiter) >= width - 1 for row in spanned):
            cells, taken = None, 1
        # Programs that write tabs, as Whisper does, often quote nothing, so a mark there is part of the text.
        is_plain = delimiter == "\t" and lines[start].count("\t") == width - 1
        unpaired = cells is None and lines[start].count('"') % 2 == 1 and not is_plain
        if unpaired:
            report(f"{name}:{start + 1}: a quotation mark has no partner.", _LEFT_OUT)
        if cells is None:  # such as speech that opens with a quotation, in a cell that is not quoted
            cells = lines[start].split(delimiter)
            if len(cells) != width:
                cells = next(csv.reader([lines[start]], delimiter=delimiter, skipinitialspace=True))
        yield Row(start + 1, [cell.strip() for cell in cells], broken=unpaired)
        start += taken


def _rows_table(name: str, header: Row, rows: Iterable[Row], report: Report) -> Table:
    """Return the table without empty rows and repeated headers."""
    keys = list(map(column_key, header.cells))
    body = []
    for row in rows:
        if not row.broken and (not any(row.cells) or row.cells == header.cells):
            continue
        if not row.broken and any(row.cells[len(keys) :]):
            problem = f"the row has more cells than the header's {len(keys)}; text with commas needs quotes."
            report(f"{name}:{row.line}: {problem}", _LEFT_OUT)
            row = row._replace(broken=True)
        body.append(row)
    return Table(name, keys, body, header.cells)


def objects_table(objects: Iterable[tuple[int, Any]], name: str, report: Report) -> Table:
    """Return a table with a row for each numbered JSON object, and a column for each field."""
    places: dict[str, int] = {}
    rows = []
    for number, fields in objects:
        if not isinstance(fields, Mapping):
            report(f"{name}:{number}: not one JSON object.", "It is left out.")
            rows.append(Row(number, [], broken=True))
            continue
        cells = {places.setdefault(key, len(places)): _json_cell(value) for key, value in fields.items()}
        if len(places) > MAX_COLUMNS:
            raise InputError(f"{name}:{number}: more than {MAX_COLUMNS:,} different fields, the limit.")
        rows.append(Row(number, [cells.get(place, "") for place in range(len(places))]))
    return Table(name, list(map(column_key, places)), rows, typed=False)


def _json_cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    return "" if value is None else str(value).strip()


def is_workbook(content: bytes) -> bool:
    return content.startswith(b"PK\x03\x04")


def read_sheets(content: bytes, name: str) -> dict[str, list[Row]]:
    """Return the rows of each sheet that is not empty, by its title."""
    import openpyxl

    sheets = {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, warnings.catch_warnings(action="ignore"):
            check_expansion(archive, name, MAX_FILE_BYTES)
            workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some programs state a size that leaves rows out
                rows = enumerate(islice(sheet.iter_rows(values_only=True), _MAX_SHEET_ROWS), 1)
                sheets[sheet.title] = [
                    Row(line, list(map(_cell_text, cells[:MAX_COLUMNS])))
                    for line, cells in rows
                    if any(cell is not None for cell in cells)
                ]
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"{name}: not a readable xlsx workbook ({error}). Save it as xlsx or CSV.") from None
    return {title: rows for title, rows in sheets.items() if rows}


def sheet_tables(
    sheets: Mapping[str, list[Row]], name: str, score: HeaderScore, report: Report
) -> tuple[list[Table], list[str]]:
    """Return the tables of the sheets that have a header, and the titles of the others."""
    tables, others = [], []
    for title, rows in sheets.items():
        ranks = [_header_rank(row.cells, score) for row in rows[:HEADER_WITHIN]]
        if max(ranks)[0]:
            first = ranks.index(max(ranks))
            place = f"{name}[{title}]" if len(sheets) > 1 else name
            tables.append(_rows_table(place, rows[first], rows[first + 1 :], report))
            tables[-1].sheet = title
        else:
            others.append(title)
    if len(tables) == 1:
        tables[0].sheet = ""
    return tables, others


def check_expansion(archive: zipfile.ZipFile, name: str, limit: int) -> None:
    # zipfile never returns more than a member's declared size, so the declarations bound the work.
    members = archive.infolist()
    if len(members) > MAX_ZIP_FILES or sum(member.file_size for member in members) > limit:
        problem = f"expands to more than {limit >> 20} MB or {MAX_ZIP_FILES:,} files, the limit."
        raise InputError(f"{name}: {problem} Take out the transcripts that you need.")


def _cell_text(value: Any) -> str:
    """Return a cell as a CSV file would have it."""
    if isinstance(value, datetime.datetime) and value.year <= 1900:  # a time of 24 hours or more
        value -= datetime.datetime(1899, 12, 31)
    elif isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return "" if value is None else str(value).replace("_x000D_", " ").strip()
