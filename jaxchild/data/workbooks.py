"""Excel workbooks as tables, a sheet each."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Mapping
from itertools import islice
from typing import Any

from jaxchild.data.tables import HEADER_WITHIN, MAX_COLUMNS, HeaderScore, Row, Table, header_rank, rows_table
from jaxchild.data.text import MAX_FILE_BYTES, Report
from jaxchild.errors import InputError

MAX_ZIP_FILES = 100_000
_MAX_SHEET_ROWS = 2**20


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
        ranks = [header_rank(row.cells, score) for row in rows[:HEADER_WITHIN]]
        if max(ranks)[0]:
            first = ranks.index(max(ranks))
            place = f"{name}[{title}]" if len(sheets) > 1 else name
            tables.append(rows_table(place, rows[first], rows[first + 1 :], report))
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
        raise InputError(
            f"{name}: expands to more than {limit >> 20} MB or {MAX_ZIP_FILES:,} files, the limit. "
            "Take out the transcripts that you need."
        )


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
