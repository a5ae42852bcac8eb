"""Plain text: one utterance on each line, perhaps after its times and its speaker's label."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from data_pipelines.readers.cells import clock_seconds, look_like_milliseconds
from data_pipelines.readers.sources import SourceFile
from data_pipelines.readers.speakers import (
    carry_speakers,
    is_person,
    keep_unlabelled,
    role_of_label,
    split_labels,
)
from data_pipelines.readers.words import with_words
from data_pipelines.records import SECONDS_PER, Log, Options, Record
from jaxchild.data.text import numbered_lines
from jaxchild.errors import InputError

_CLOCK = r"\d{1,3}:[0-5]\d(?::[0-5]\d)?(?:[.,]\d+)?"
_TIME = rf"{_CLOCK}|\d{{1,9}}(?:[.,]\d+)?"
_AFTER = r"[\])]?:?(?:\s+(?:[-–—|] +)?|$|(?<=[\])]))"
_SPAN = re.compile(
    rf"[\[(]? *(?P<start>{_TIME})s?(?: *(?P<arrow>-+>|→) *| *[-–] *|,? +|\t+)"
    rf"(?P<end>{_TIME})s? ?(?=[\])\s:]|$){_AFTER}"
)
_START = re.compile(rf"[\[(]?(?P<start>{_CLOCK}){_AFTER}")
_BEFORE_TIME = re.compile(r"([^\W\d]\w{0,24}(?: \w{1,24}){0,2}?)\s+(?=[\[(]?\d+[:.,]\d)")
# The line with which BabyLM starts each document.
_DOCUMENT = re.compile(r"= = = (.+) = = =")


class _Stamp(NamedTuple):
    """The times at the start of a line, and the `rest` of it."""

    start: float
    end: float | None
    rest: str
    has_arrow: bool = False
    is_whole: bool = False  # two plain numbers with no fraction
    is_plain: bool = False  # numbers, and not minutes:seconds


def read_plain_text(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    records, session = [], file.session
    for number, line in numbered_lines(text, file.name):
        if title := _DOCUMENT.fullmatch(line.strip()):
            session = f"{file.session}/{title[1]}"
        elif line.strip():
            records.append(Record(file.name, number, line.strip(), session=session))
    timed = list(_with_times(records, options, log))
    spoken = [speech for _, speech in timed]
    unread = [r for r, line in timed if re.search(rf"{_CLOCK}|^[\[(]?\d+\.\d", line)]
    if len(unread) > max(len(spoken) / 5, 2) and options.format is None:
        raise InputError(
            f"{file.name}:{unread[0].line}: many lines hold times, which would be read as speech. Put each "
            "line's time first, or save it as a table. If they were spoken, pass --format text."
        )
    records, heading = [], None
    for (record, _), (label, speech) in zip(timed, split_labels(spoken, file.name, log), strict=True):
        record.speaker, record.role = label, role_of_label(label)
        if heading and (not label or not heading.speaker):  # a label or a time on a line of its own
            if not label:
                record.speaker, record.role = heading.speaker, heading.role
            if record.start is None:
                record.start, record.end = heading.start, heading.end
        heading = None if speech else record
        if speech:
            records.append(with_words(record, options, log, speech))
    carry_speakers(records, log, always=True)
    keep_unlabelled(records, log)
    yield from records


def _with_times(records: list[Record], options: Options, log: Log) -> Iterator[tuple[Record, str]]:
    """Yield each record with its times, and the text that follows them."""
    stamps = line_times([record.text for record in records])
    timed = [index for index, stamp in enumerate(stamps) if stamp]
    found = list(filter(None, stamps))
    is_recogniser_log = found and all(stamp.has_arrow for stamp in found)
    if is_recogniser_log and (others := len(records) - 1 - timed[-1] + timed[0]):
        log.caution(
            f"{records[0].file}: {others:,} lines before the first time or after the last are taken for the "
            "recogniser's messages, and left out.",
            "Lines before a recogniser's first time or after its last were left out.",
        )
        records, stamps = records[timed[0] : timed[-1] + 1], stamps[timed[0] : timed[-1] + 1]
    unit = options.time_unit or ("ms" if found and all(stamp.is_whole for stamp in found) else "s")
    if any(stamp.is_plain for stamp in found):
        spelt = "seconds" if unit == "s" else unit
        log.note(f"Times that are plain numbers are read as {spelt} (--time-unit).")
    for record, stamp in zip(records, stamps, strict=True):
        if stamp:
            scale = SECONDS_PER[unit] if stamp.is_plain else 1
            end = None if stamp.end is None else round(stamp.end * scale, 4)
            record.start, record.end = round(stamp.start * scale, 4), end
            log.check_times(record)
        yield record, stamp.rest if stamp else record.text


def line_times(lines: Sequence[str]) -> list[_Stamp | None]:
    """Return each line's times, if most lines have them. A lone "7:30 is bedtime" or "1 2 3" is speech."""
    stamps = list(map(_stamp, lines))
    found = list(filter(None, stamps))
    if found and all(stamp.is_whole and not stamp.has_arrow for stamp in found):
        found = found if look_like_milliseconds([(stamp.start, stamp.end) for stamp in found]) else []
    # A time on a line of its own heads a paragraph, so it counts for several lines.
    weight = sum(4 if not stamp.rest or stamp.rest.endswith(":") else 1 for stamp in found)
    if 2 * weight >= len(lines) or (found and all(stamp.has_arrow for stamp in found)):
        return stamps
    return [None] * len(lines)


def _stamp(line: str) -> _Stamp | None:
    if label := _BEFORE_TIME.match(line):  # Mom (0:05): look
        stamp = _stamp(line[label.end() :])
        if stamp and (
            is_person(label[1]) or (label[1].istitle() and (not stamp.rest or re.search(r"[\])]:", line)))
        ):
            return stamp._replace(rest=f"{label[1]}: {stamp.rest}".strip())
        return None
    if (span := _SPAN.match(line)) and (":" in span["start"]) == (":" in span["end"]):
        start, end = (_seconds(span[name]) for name in ("start", "end"))
        is_whole = (span["start"] + span["end"]).isdecimal()
        return _Stamp(start, end, line[span.end() :], bool(span["arrow"]), is_whole, ":" not in span["start"])
    if match := _START.match(line):
        return _Stamp(_seconds(match["start"]), None, line[match.end() :])
    return None


def _seconds(time: str) -> float:
    return (clock_seconds(time) or 0.0) if ":" in time else float(time.replace(",", "."))
