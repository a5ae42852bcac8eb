"""Times and ages in a table's cells. A column is judged whole, since a spreadsheet rewrites all of it."""

import re
from collections.abc import Callable, Mapping, Sequence
from statistics import median

from data_pipelines.options import MONTHS_PER, SECONDS_PER
from data_pipelines.readers.ages import chat_age
from data_pipelines.records import LineError, Log
from jaxchild.data.tables import Table
from jaxchild.errors import InputError

_NUMBER = re.compile(r"\+?(?:\d{1,15}(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d{1,2})?")
# Thousands that cannot be decimals: 1,200.5 and 1.200,5 and 1 200 and 1,200,500.
_GROUPED = re.compile(
    r"(?!\d+[.,]\d+$)(?P<whole>\d{1,3}(?P<mark>[,. '’])\d{3}(?:(?P=mark)\d{3}){0,3})"
    r"(?:(?!(?P=mark))[.,](?P<fraction>\d+))?"
)
_THOUSAND = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_CLOCK = re.compile(r"(?i)(?:(\d{1,3}):)?(\d{1,4}):([0-5]?\d(?:[.,]\d+)?)(?:\s*([ap])\.?m\.?)?")
_WITH_MILLISECONDS = re.compile(r"(\d+:\d\d:\d\d):(\d{3})")  # as Datavyu writes a time
_LONGEST_USUAL_SECONDS = 100
# Between these, the oldest age could be a baby's in days or a pupil's in months.
_SURELY_MONTHS, _SURELY_DAYS = 96, 240
_TIME_UNITS = {
    "ms": ("ms", "msec", "milliseconds"),
    "min": ("min", "minutes"),
    "s": ("s", "sec", "secs", "seconds"),
}
_WHOLE_MINUTE = re.compile(r"(?i)\d{1,3}:\d\d:00(?:[.,]0+)?(?:\s*[ap]\.?m\.?)?")


def read_column(
    table: Table, cells: list[str], parse: Callable[[str], float], log: Log
) -> list[float | None]:
    values: list[float | None] = []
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
    # 1,250 is a decimal only where something shows that the comma is the decimal mark.
    commas = [cell for cell in cells if "," in cell and is_number(cell)]
    decimal_comma = table.decimal_comma or any(
        not re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell) for cell in commas
    )
    # Beside 1,204.5 the comma of 1,206 marks thousands, unless the column has decimal commas too.
    marks = {found["mark"] for found in map(_GROUPED.fullmatch, cells) if found}
    marks -= {
        mark
        for mark in ",."
        for c in cells
        if marks and mark in c and is_number(c) and not _THOUSAND.fullmatch(c)
    }

    def parse(cell: str) -> float:
        if marks and _THOUSAND.fullmatch(cell) and cell[-4] in marks:
            return float(cell[:-4] + cell[-3:])
        if grouped := _GROUPED.fullmatch(cell):
            return float(re.sub(r"\D", "", grouped["whole"]) + "." + (grouped["fraction"] or "0"))
        if not is_number(cell):
            raise LineError(f"is not {kind}.")
        if "," in cell and not decimal_comma:
            raise LineError("may be a decimal or thousands; write it without the comma.")
        if "." in cell and commas and decimal_comma and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell):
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


def minutes_became_hours(cells: list[str]) -> bool:
    """Whether a spreadsheet took 2:30 for hours and minutes, and so wrote every time as 2:30:00."""
    long_times = [cell for cell in cells if cell.count(":") == 2 and clock_seconds(cell)]
    return bool(long_times) and all(map(_WHOLE_MINUTE.fullmatch, long_times))


def read_times(
    table: Table, columns: list[str | None], unit: str | None, log: Log
) -> list[list[float | None]]:
    """Return the starts and the ends in seconds. Plain numbers are in `unit`, or else in the header's."""
    cells = [table.values(column) for column in columns]
    if (unit or _unit_in(columns[0] or "", _TIME_UNITS)) == "ms" and all(map(_is_whole, cells)):
        cells = [[re.sub("[.,]", "", cell) for cell in column] for column in cells]
    together = [cell for column in cells for cell in column]
    shifted = unit is None and minutes_became_hours(together)
    if shifted:
        log.caution(
            f"{table.file}: every time ends in :00, as when a spreadsheet rewrites 2:30 as 2:30:00. They are "
            "read as minutes and seconds. If they are hours and minutes, pass --time-unit s.",
            "Times such as 2:30:00 were taken for minutes and seconds that a spreadsheet had rewritten.",
        )
    number = number_parser(table, together, "a time")

    unstated = not any(_unit_in(column or "", _TIME_UNITS) for column in columns)
    if unit is None and unstated and _are_milliseconds(table, cells, number, log):
        unit = "ms"

    def parser(column: str) -> Callable[[str], float]:
        stated = unit or _unit_in(column, _TIME_UNITS)

        def parse(cell: str) -> float:
            if (seconds := clock_seconds(cell)) is not None:
                return seconds / 60 if shifted and cell.count(":") == 2 else seconds
            if stated is None:
                log.note("Times that are plain numbers are read as seconds (--time-unit).")
            return number(cell) * SECONDS_PER[stated or "s"]

        return parse

    return [
        read_column(table, values, parser(column or ""), log)
        for column, values in zip(columns, cells, strict=True)
    ]


def _is_whole(milliseconds: list[str]) -> bool:
    """Whether every point and comma marks thousands, as in 120.400, and none a fraction."""
    marked = (cell for cell in milliseconds if "." in cell or "," in cell)
    return all(re.fullmatch(r"[1-9]\d{0,2}(?:[.,]\d{3})+", cell) for cell in marked)


def _are_milliseconds(table: Table, cells: list[list[str]], number: Callable[[str], float], log: Log) -> bool:
    starts, ends = (read_column(table, column, number, Log()) for column in cells)
    is_whole = not any(time % 1 for time in (*starts, *ends) if time)
    if not is_whole or not look_like_milliseconds(list(zip(starts, ends, strict=True))):
        return False
    is_whisper = set(table.header) - {"", "speaker"} == {"start", "end", "text"}
    text = (
        f"{table.file}: its times are read as milliseconds, since utterances would last minutes otherwise. "
        "If they are seconds, pass --time-unit s."
    )
    if is_whisper:
        log.note(text)
    else:
        log.caution(text, "Times without a unit were taken for milliseconds.")
    return True


def read_ages(table: Table, column: str | None, unit: str | None, log: Log) -> list[float | None]:
    """Return a column in months."""
    cells = table.values(column)
    unit = unit or _unit_in(column or "", {name: (name, name[:-1]) for name in MONTHS_PER})
    # Without another of childes-db's columns, the table may be a lab's own, with ages in years.
    from_childes_db = table.column("gloss", "transcript_id", "target_child_id", "target_child_name")
    if unit is None and column == "target_child_age" and from_childes_db:
        unit = _childes_db_unit(table, log)
    if unit is None and any(map(is_number, cells)):
        log.caution(
            f"{table.file}: '{column}' has no unit, so its ages are left out. Pass --age-unit.",
            "Ages without a unit were left unknown.",
        )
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
        raise InputError(
            f"{table.file}: ages up to {oldest:g} could be days or months. Pass --age-unit days or months."
        )
    unit = "days" if oldest > _SURELY_DAYS else "months"
    log.note(f"childes-db's ages are read as {unit} (--age-unit).")
    return unit


def _unit_in(column: str, spellings: Mapping[str, tuple[str, ...]]) -> str | None:
    return next((unit for unit, words in spellings.items() if set(words) & set(column.split("_"))), None)
