"""Times and ages in a table's cells. A column is judged whole, since a spreadsheet rewrites all of it."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import median

from data_pipelines.records import MONTHS_PER, SECONDS_PER, LineError, Log
from jaxchild.data.tables import Table
from jaxchild.errors import InputError

_Numbers = list[float | None]  # one for each row of a table

_NUMBER = re.compile(r"\+?(?:\d{1,15}(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d{1,2})?")
# Numbers whose marks can only separate thousands: 1,200.5 and 1.200,5 and 1 200 and 1,200,500.
_GROUPED = re.compile(
    r"(?!\d+[.,]\d+$)(?P<whole>\d{1,3}(?P<mark>[,. '’])\d{3}(?:(?P=mark)\d{3}){0,3})"
    r"(?:(?!(?P=mark))[.,](?P<fraction>\d+))?"
)
_THOUSAND = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WHOLE_IN_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:[.,]\d{3})+")
_CLOCK = re.compile(r"(?i)(?:(\d{1,3}):)?(\d{1,4}):([0-5]?\d(?:[.,]\d+)?)(?:\s*([ap])\.?m\.?)?")
_WITH_MILLISECONDS = re.compile(r"(\d+:\d\d:\d\d):(\d{3})")  # as Datavyu writes a time
_LONGEST_USUAL_SECONDS = 100
# If the oldest age lies between these, it could be a baby's in days or a school child's in months.
_SURELY_MONTHS, _SURELY_DAYS = 96, 240
# Patterns for each unit, as a word of a header spells it.
_TIME_UNITS = {"ms": "ms|msec|milliseconds", "min": "min|minutes", "s": "s|secs?|seconds"}
_AGE_UNITS = {unit: f"{unit}?" for unit in MONTHS_PER}
_WHOLE_MINUTE = re.compile(r"(?i)\d{1,3}:\d\d:00(?:[.,]0+)?(?:\s*[ap]\.?m\.?)?")
_SAYCAM_TIME = re.compile(r"(?=[:.,;]?\d)(\d{0,3})(?: ?[:.,;] ?(\d{0,2}))?")  # minutes, then seconds
_SAYCAM_RANGE = re.compile(r"([\d:.,; ]+?) ?(?:-+|–|—|to) ?[\d:.,; ]*")
_DAY_FRACTION = re.compile(r"[01]?[.,]\d{5,}(?:[eE]-\d+)?|\d[.,]\d+[eE]-\d+")
_MINUTES_PER_DAY = 1440

_CHAT_AGE = re.compile(r"(\d{1,3});(?:(\d{1,2})(?:\.(\d{1,2})?)?)?")
_FILE_NAME_AGE = re.compile(r"([01]\d)(0\d|1[01])([0-2]\d|3[01])[a-z]?")
_AGE_UNIT = r"(?:y|yo|yrs?|years?|m|mo|mos|mths?|months?|w|wks?|weeks?)"
_AGE_FOLDER = re.compile(
    rf"(?i)(?:age[ _-]?)?(?:\d{{1,3}}(?:[.-]\d{{1,2}})?[ _-]?{_AGE_UNIT}[ _-]?){{1,2}}(?:olds?)?|"
    r"\d{1,2};[\d.]*|(?:age|years?|months?|visit|session|time|wave)[ _-]?\d[\d;._-]*|0[a-z]{3,}"
)
_DATE = re.compile(r"(\d\d?)-([A-Za-z]{3})-(\d{4})")
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def read_column(table: Table, cells: list[str], parse: Callable[[str], float], log: Log) -> _Numbers:
    """Return the cells as numbers. An empty one is None, and so is a bad one, which is reported."""
    values: _Numbers = []
    for row, cell in zip(table.rows, cells, strict=True):
        try:
            values.append(round(parse(cell), 4) if cell else None)
        except LineError as error:
            log.damaged(table.file, row.line, f"'{cell[:40]}' {error}", "The text is kept without it.")
            values.append(None)
    return values


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def number_parser(table: Table, cells: list[str], kind: str) -> Callable[[str], float]:
    """Return a parser for a column's numbers. The other cells show what the comma of 1,250 means."""
    commas = [cell for cell in cells if "," in cell and is_number(cell)]
    decimal_comma = table.decimal_comma or not all(map(_THOUSAND.fullmatch, commas))
    # Beside 1,204.5 the comma of 1,206 marks thousands, unless the column has decimal commas too.
    marks = {found["mark"] for found in map(_GROUPED.fullmatch, cells) if found}
    if marks:
        decimals = [cell for cell in cells if is_number(cell) and not _THOUSAND.fullmatch(cell)]
        marks -= set("".join(decimals))

    def parse(cell: str) -> float:
        if marks and _THOUSAND.fullmatch(cell) and cell[-4] in marks:
            return float(cell[:-4] + cell[-3:])
        if grouped := _GROUPED.fullmatch(cell):
            return float(re.sub(r"\D", "", grouped["whole"]) + "." + (grouped["fraction"] or "0"))
        if not is_number(cell):
            raise LineError(f"is not {kind}.")
        if "," in cell and not decimal_comma:
            raise LineError("may be a decimal or thousands; write it without the comma.")
        if "." in cell and commas and decimal_comma and _THOUSAND.fullmatch(cell):
            raise LineError("may be a decimal or thousands; write it without the point.")
        return float(cell.replace(",", "."))

    return parse


def clock_seconds(cell: str) -> float | None:
    """Return the seconds of m:ss or h:mm:ss, with any fraction and AM or PM; None if `cell` is neither."""
    match = _CLOCK.fullmatch(_WITH_MILLISECONDS.sub(r"\1.\2", cell))
    if match is None:
        return None
    hours, minutes, seconds = int(match[1] or 0), int(match[2]), float(match[3].replace(",", "."))
    if match[4]:
        afternoon = 12 * (match[4].lower() == "p")
        hours, minutes = (hours % 12 + afternoon, minutes) if match[1] else (0, minutes % 12 + afternoon)
    return 3600 * hours + 60 * minutes + seconds


def look_like_milliseconds(spans: Sequence[tuple[float | None, float | None]]) -> bool:
    """Whether utterances would usually last over 100 s if these were seconds."""
    lengths = [end - start for start, end in spans if start is not None and end is not None]
    return bool(lengths) and median(lengths) > _LONGEST_USUAL_SECONDS


def _minutes_became_hours(cells: list[str]) -> bool:
    """Whether a spreadsheet took 2:30 for hours and minutes, and so wrote every time as 2:30:00."""
    long_times = [cell for cell in cells if cell.count(":") == 2 and clock_seconds(cell)]
    return bool(long_times) and all(map(_WHOLE_MINUTE.fullmatch, long_times))


def read_times(table: Table, columns: list[str | None], unit: str | None, log: Log) -> list[_Numbers]:
    """Return the starts and the ends in seconds. Plain numbers are in `unit`, or else in the header's."""
    cells = [table.values(column) for column in columns]
    header_units = [_unit_in(column, _TIME_UNITS) for column in columns]
    # Milliseconds are whole numbers if every point and comma can mark thousands, as in 120.400.
    marked = (cell for column in cells for cell in column if "." in cell or "," in cell)
    if (unit or header_units[0]) == "ms" and all(map(_WHOLE_IN_THOUSANDS.fullmatch, marked)):
        cells = [[re.sub("[.,]", "", cell) for cell in column] for column in cells]
    together = [cell for column in cells for cell in column]
    shifted = unit is None and _minutes_became_hours(together)
    if shifted:
        doubt = f"{table.file}: every time ends in :00, as when a spreadsheet rewrites 2:30 as 2:30:00."
        cure = "They are read as minutes and seconds. If they are hours and minutes, pass --time-unit s."
        fact = "Times such as 2:30:00 were taken for minutes and seconds that a spreadsheet had rewritten."
        log.caution(f"{doubt} {cure}", fact)
    number = number_parser(table, together, "a time")
    if unit is None and not any(header_units) and _are_milliseconds(table, cells, number, log):
        unit = "ms"

    def parse(stated: str | None, cell: str) -> float:
        if (seconds := clock_seconds(cell)) is not None:
            return seconds / 60 if shifted and cell.count(":") == 2 else seconds
        if stated is None:
            log.note("Times that are plain numbers are read as seconds (--time-unit).")
        return number(cell) * SECONDS_PER[stated or "s"]

    parsers = [partial(parse, unit or stated) for stated in header_units]
    return [read_column(table, column, parser, log) for column, parser in zip(cells, parsers, strict=True)]


def _are_milliseconds(table: Table, cells: list[list[str]], number: Callable[[str], float], log: Log) -> bool:
    starts, ends = (read_column(table, column, number, Log()) for column in cells)
    is_whole = not any(time % 1 for time in (*starts, *ends) if time)
    if not is_whole or not look_like_milliseconds(list(zip(starts, ends, strict=True))):
        return False
    reason = "since utterances would last minutes otherwise. If they are seconds, pass --time-unit s."
    text = f"{table.file}: its times are read as milliseconds, {reason}"
    if set(table.header) - {"", "speaker"} == {"start", "end", "text"}:  # Whisper's, which are in ms
        log.note(text)
    else:
        log.caution(text, "Times without a unit were taken for milliseconds.")
    return True


def read_saycam_times(table: Table, cells: list[str], log: Log) -> _Numbers:
    """Return the times in seconds. A spreadsheet may have rewritten 2:30 as 2:30:00, or as part of a day."""
    shifted = _minutes_became_hours(cells)
    days = {cell: float(cell.replace(",", ".")) for cell in cells if is_number(cell)}
    rewritten = {cell for cell in days if _DAY_FRACTION.fullmatch(cell)}
    # If all the fractions of a day are whole minutes, the spreadsheet read 2:30 as half past two.
    whole = all(_is_whole_minute(days[cell]) for cell in rewritten)
    day, longest = (_MINUTES_PER_DAY, 2.5) if whole else (60 * _MINUTES_PER_DAY, 1)
    as_days = {cell: float(round(value * day)) for cell, value in days.items() if value < longest}
    short = {cell for cell in as_days if not _SAYCAM_TIME.fullmatch(cell)}  # 0.125 is 3:00
    rewritten = (rewritten & as_days.keys()) | {cell for cell in short if _is_whole_minute(days[cell])}
    if shifted or rewritten:
        log.note("A spreadsheet rewrote some times, as 2:30:00 or as parts of a day. They are read as typed.")
    either = set(as_days) - rewritten if rewritten else set()

    def parse(cell: str) -> float:
        if cell in rewritten:
            return as_days[cell]
        try:
            seconds = saycam_seconds(cell)
        except LineError:
            if cell in either:
                return as_days[cell]
            raise
        became_hours = shifted and not _SAYCAM_RANGE.fullmatch(cell) and cell.count(":") == 2
        return seconds / (60 if became_hours else 1)

    starts = read_column(table, cells, parse, log)
    # 0.25 is 0:25 as typed, or 6:00 as part of a day. Take the reading that fits between its neighbours,
    # and prefer the kind that most of the column has.
    prefers_days = set(cells) <= {"", *as_days} and len(rewritten) >= len(either)
    for index, cell in enumerate(cells):
        if cell in either and (typed := starts[index]) is not None:
            earliest = next((time for time in reversed(starts[:index]) if time is not None), 0)
            later = zip(cells[index + 1 :], starts[index + 1 :], strict=True)
            sure = (time for other, time in later if time is not None and other not in either)
            latest = next(sure, math.inf)
            readings = (as_days[cell], typed) if prefers_days else (typed, as_days[cell])
            starts[index] = next((time for time in readings if earliest <= time <= latest), readings[0])
    return starts


def saycam_seconds(cell: str) -> float:
    """Return the seconds of a time as SAYCam's transcribers typed it: 2:30, 2.30, or a range from there."""
    if (span := _SAYCAM_RANGE.fullmatch(cell)) is not None:
        cell = span[1].strip()
    if (match := _SAYCAM_TIME.fullmatch(cell)) is None:
        if (seconds := clock_seconds(cell)) is None:
            raise LineError("is not minutes:seconds. A spreadsheet may have made a date of it.")
        return seconds
    # A spreadsheet drops the last zero of 2.30, so 2.3 means 30 seconds.
    seconds = int(match[2] or 0) * (10 if match[2] in ("1", "2", "3", "4", "5") else 1)
    if seconds >= 60:
        raise LineError("has 60 seconds or more.")
    return 60 * int(match[1] or 0) + seconds


def _is_whole_minute(days: float) -> bool:
    return abs(days * _MINUTES_PER_DAY - round(days * _MINUTES_PER_DAY)) < 0.01


def read_ages(table: Table, column: str | None, unit: str | None, log: Log) -> _Numbers:
    """Return a column in months."""
    cells = table.values(column)
    unit = unit or _unit_in(column, _AGE_UNITS)
    # A lab's own table may also have `target_child_age`, in years. So look for childes-db's other columns.
    from_childes_db = table.column("gloss", "transcript_id", "target_child_id", "target_child_name")
    if unit is None and column == "target_child_age" and from_childes_db:
        unit = _childes_db_unit(table, log)
    if unit is None and any(map(is_number, cells)):
        fact = "Ages without a unit were left unknown."
        log.caution(f"{table.file}: '{column}' has no unit, so its ages are left out. Pass --age-unit.", fact)
        cells = ["" if is_number(cell) else cell for cell in cells]
    number = number_parser(table, cells, "an age")

    def parse(cell: str) -> float:
        months = chat_age(cell)
        return number(cell) * MONTHS_PER[unit or "months"] if months is None else months

    return read_column(table, cells, parse, log)


def _childes_db_unit(table: Table, log: Log) -> str:
    """Older exports count days and newer ones months, under the same header."""
    ages = read_ages(table, "target_child_age", "months", Log())
    oldest = max((age for age in ages if age is not None), default=0)
    if _SURELY_MONTHS < oldest <= _SURELY_DAYS:
        raise InputError(f"{table.file}: ages up to {oldest:g} could be days or months. Pass --age-unit.")
    unit = "days" if oldest > _SURELY_DAYS else "months"
    log.note(f"childes-db's ages are read as {unit} (--age-unit).")
    return unit


def _unit_in(column: str | None, units: Mapping[str, str]) -> str | None:
    return next((unit for unit, word in units.items() if re.search(f"_(?:{word})_", f"_{column}_")), None)


def chat_age(text: str) -> float | None:
    """Return the months of an age written years;months.days, or None if `text` is not one."""
    return _age_in_months(_CHAT_AGE.fullmatch(text.strip()))


def file_name_age(stem: str) -> float | None:
    """Return the age in a TalkBank file name, YYMMDD, or None if `stem` is not one."""
    return _age_in_months(_FILE_NAME_AGE.fullmatch(stem))


def is_named_for_an_age(folder: str) -> bool:
    """Whether a folder is named for an age or a visit, such as 2y, 30mo or visit2, and so not for a child.

    A bare 14 may be a child's number. TalkBank's folders of extras, such as 0wav, name no child either.
    """
    return _AGE_FOLDER.fullmatch(folder) is not None or file_name_age(folder) is not None


def birth_months(date: str, age: str) -> tuple[float, float] | None:
    """Return the earliest and latest birth, in calendar months, of a child of this age on this date."""
    day, known = _DATE.fullmatch(date.strip()), _CHAT_AGE.fullmatch(age.strip())
    if day is None or known is None or day[2].lower() not in _MONTH_NAMES:
        return None
    month = 12 * int(day[3]) + _MONTH_NAMES.index(day[2].lower())
    latest = month + int(day[1]) * MONTHS_PER["days"] - (_age_in_months(known) or 0)
    # An age without days may be up to a month short, and one without months up to a year.
    return latest - (0 if known[3] else 1 if known[2] else 12), latest


def _age_in_months(match: re.Match[str] | None) -> float | None:
    if match is None:
        return None
    years, months, days = (int(part or 0) for part in match.groups())
    return round(12 * years + months + days * MONTHS_PER["days"], 4)
