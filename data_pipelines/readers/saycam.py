"""SAYCam's transcription sheets, by the protocol of Wang et al."""

import math
import re
from collections.abc import Iterator

from data_pipelines.options import Options
from data_pipelines.readers.cells import clock_seconds, is_number, minutes_became_hours, read_column
from data_pipelines.readers.columns import choose_columns
from data_pipelines.readers.sources import SourceFile
from data_pipelines.readers.table import MEDIA_SUFFIX, row_records, without_media_suffix
from data_pipelines.records import LineError, Log, Record, some_of
from jaxchild.data.tables import Table

_MINUTES_SECONDS = r"(\d{0,3})(?: ?[:.,;] ?(\d{0,2}))?"
_TIME = re.compile(rf"(?=[:.,;]?\d){_MINUTES_SECONDS}")
_RANGE = re.compile(r"([\d:.,; ]+?) ?(?:-+|–|—|to) ?[\d:.,; ]*")
_DAY_FRACTION = re.compile(r"[01]?[.,]\d{5,}(?:[eE]-\d+)?|\d[.,]\d+[eE]-\d+")
_VIDEO_FILE = re.compile(rf"(?i).+?{MEDIA_SUFFIX}\b")
_MINUTES_PER_DAY = 1440


def is_saycam(table: Table) -> bool:
    return {"time", "speaker", "utterance", "video_name"} <= set(table.header)


def read_saycam(file: SourceFile, table: Table, options: Options, log: Log) -> Iterator[Record]:
    columns = choose_columns(table, options)
    starts = _read_starts(table, table.values(columns["start"]), log)
    videos = table.values(columns["session"])
    if columns["session"] == "video_name":
        videos = _videos(videos, file, log)
    records = row_records(file, table, columns, options, log, sessions=videos, in_chat=False)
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
    """Return the seconds of minutes then seconds, as the transcribers wrote them."""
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


def _read_starts(table: Table, cells: list[str], log: Log) -> list[float | None]:
    """Return the times as they were typed, whichever of them a spreadsheet rewrote."""
    shifted = minutes_became_hours(cells)
    days = {cell: float(cell.replace(",", ".")) for cell in cells if is_number(cell)}
    rewritten = {cell for cell in days if _DAY_FRACTION.fullmatch(cell)}
    # Whole minutes of a day mean that the spreadsheet read 2:30 as half past two.
    whole = all(_is_whole_minute(days[cell]) for cell in rewritten)
    day, longest = (_MINUTES_PER_DAY, 2.5) if whole else (60 * _MINUTES_PER_DAY, 1)
    as_days = {cell: float(round(value * day)) for cell, value in days.items() if value < longest}
    short = (cell for cell in as_days if not _TIME.fullmatch(cell))  # 0.125 is 3:00
    rewritten = {
        cell
        for cell in (*rewritten, *short)
        if cell in as_days and (cell in rewritten or _is_whole_minute(days[cell]))
    }
    if shifted or rewritten:
        log.note("A spreadsheet rewrote some times, as 2:30:00 or as parts of a day. They are read as typed.")
    either = set(as_days) - rewritten if rewritten else set()

    def parse(cell: str) -> float:
        if cell in rewritten or (cell in either and not _is_typed(cell)):
            return as_days[cell]
        return saycam_seconds(cell) / (
            60 if shifted and not _RANGE.fullmatch(cell) and cell.count(":") == 2 else 1
        )

    starts = read_column(table, cells, parse, log)
    # 0.25 is 0:25 as typed, or 6:00 as a part of a day. The times around it tell, or else their kind.
    prefers_days = set(cells) <= {"", *as_days} and len(rewritten) >= len(either)
    for index, cell in enumerate(cells):
        if cell in either and (typed := starts[index]) is not None:
            earliest = next((time for time in reversed(starts[:index]) if time is not None), 0)
            later = zip(cells[index + 1 :], starts[index + 1 :], strict=True)
            latest = next(
                (time for other, time in later if time is not None and other not in either), math.inf
            )
            readings = (as_days[cell], typed) if prefers_days else (typed, as_days[cell])
            starts[index] = next((time for time in readings if earliest <= time <= latest), readings[0])
    return starts


def _is_whole_minute(days: float) -> bool:
    return abs(days * _MINUTES_PER_DAY - round(days * _MINUTES_PER_DAY)) < 0.01


def _is_typed(cell: str) -> bool:
    try:
        saycam_seconds(cell)
    except LineError:
        return False
    return True


def _videos(cells: list[str], file: SourceFile, log: Log) -> list[str]:
    """Return the column of videos without the remarks, such as "part 2", that transcribers put in it."""
    files = [match[0] if (match := _VIDEO_FILE.match(cell)) else "" for cell in cells]
    first = next(filter(None, files), "") or next(
        (cell for cell in cells if re.fullmatch(r"\S*\d\S*", cell)), ""
    )
    if not first:
        return cells
    shapes = {_shape(name) for name in (first, file.path.stem, *files)}
    names = [
        name or (cell if _shape(cell) in shapes else "") for cell, name in zip(cells, files, strict=True)
    ]
    if remarks := sorted({cell for cell, name in zip(cells, names, strict=True) if cell and not name}):
        log.note(f"{file.name}: in 'Video Name', these are taken for remarks: {some_of(remarks)}.")
    return [first] * len(cells) if len({without_media_suffix(name) for name in names} - {""}) == 1 else names


def _shape(name: str) -> str:
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", without_media_suffix(name)))
