"""SAYCam's transcription sheets, by the protocol of Wang et al."""

import re
from collections.abc import Callable, Iterator

from data_pipelines.options import Options
from data_pipelines.readers.cells import clock_seconds, is_number, minutes_became_hours, read_column
from data_pipelines.readers.grid import Table
from data_pipelines.readers.table import choose_columns, row_records
from data_pipelines.records import LineError, Log, Record
from data_pipelines.sources import SourceFile

_MINUTES_SECONDS = r"(\d{0,3})(?: ?[:.,;] ?(\d{0,2}))?"
_TIME = re.compile(rf"(?=[:.,;]?\d){_MINUTES_SECONDS}")
_RANGE = re.compile(r"([\d:.,; ]+?) ?(?:-+|–|—|to) ?[\d:.,; ]*")
_DAY_FRACTION = re.compile(r"[01]?[.,]\d{5,}(?:[eE]-\d+)?|\d[.,]\d+[eE]-\d+")
_MINUTES_PER_DAY = 1440


def is_saycam(table: Table) -> bool:
    return {"time", "speaker", "utterance", "video_name"} <= set(table.header)


def read_saycam(file: SourceFile, table: Table, options: Options, log: Log) -> Iterator[Record]:
    columns = choose_columns(table, options)
    cells = table.values(columns["start"])
    starts = read_column(table, cells, _time_parser(cells, log), log)
    records = list(row_records(file, table, columns, options, log))
    following: dict[str, Record] = {}
    for record, start in zip(reversed(records), reversed(starts), strict=True):
        record.many_sentences = True
        if start is None:
            continue
        record.start, after = start, following.get(record.session)
        if after is not None and after.start is not None and after.start < start:
            problem = f"the time goes back, from {start:g} s to {after.start:g} s."
            log.damaged(table.file, after.line, problem, "The row above is kept without an end.")
        elif after is not None:
            record.end = after.start
        following[record.session] = record
    yield from records


def saycam_seconds(cell: str) -> float:
    """Minutes then seconds, as the transcribers wrote them."""
    if (span := _RANGE.fullmatch(cell)) is not None:
        cell = span[1].strip()
    if (match := _TIME.fullmatch(cell)) is None:
        if (seconds := clock_seconds(cell)) is None:
            raise LineError("is not minutes:seconds. A spreadsheet may have made a date of it.")
        return seconds
    # 2.3 was 2.30 until a spreadsheet took it for a number.
    seconds = int(match[2] or 0) * (10 if match[2] in ("1", "2", "3", "4", "5") else 1)
    if seconds >= 60:
        raise LineError("has 60 seconds or more.")
    return 60 * int(match[1] or 0) + seconds


def _time_parser(cells: list[str], log: Log) -> Callable[[str], float]:
    shifted = minutes_became_hours(cells)
    days = [float(cell.replace(",", ".")) for cell in cells if _DAY_FRACTION.fullmatch(cell)]
    # Whole minutes of a day mean that the spreadsheet read 2:30 as half past two.
    whole = all(abs(day * _MINUTES_PER_DAY - round(day * _MINUTES_PER_DAY)) < 0.01 for day in days)
    if shifted or days:
        log.note("A spreadsheet rewrote some times, as 2:30:00 or as parts of a day. They are read as typed.")

    def parse(cell: str) -> float:
        if days and is_number(cell) and (day := float(cell.replace(",", "."))) < (2.5 if whole else 1):
            return round(day * _MINUTES_PER_DAY * (1 if whole else 60))
        return saycam_seconds(cell) / (
            60 if shifted and _RANGE.fullmatch(cell) is None and cell.count(":") == 2 else 1
        )

    return parse
