"""Text whose lines may carry times and speakers' labels: plain text, and SRT and WebVTT subtitles.

Plain text has an utterance on each line, and subtitles have one for each speaker in a cue.
pysubs2 is not used: it reads WebVTT's comments and cue names, and a mistyped line of times, as speech.
"""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from data_pipelines.readers import speakers
from data_pipelines.readers.cells import clock_seconds, look_like_milliseconds
from data_pipelines.readers.sources import SourceFile, line_blocks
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

# Subtitles.
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]+)>")
_BEFORE_VOICE = re.compile(r"(?=<v[\s.])")
_DASH = re.compile(r"\s*(?:[-–—](?!-)|>>)\s*")

_MARKUP = re.compile(r"<(?!unk>)[/\w][^<>]*>|\{\\[^{}]*\}|\\[Nnh]|[♪♫]")
_TIMING = re.compile(r"(\S+?)\s*(?:--?|–|—)>\s*(\S+).*")
_NOT_A_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)\b")
_WORD_TIME = re.compile(r"<\d+:[\d:.]+><c>")
_HIGHLIGHT = re.compile(r"(?is)<(u|font)\b[^<>]*>.*?</\1>")
_SAME_MOMENT = 0.021

_Line = tuple[int, str]  # its number and its text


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
        problem = f"{file.name}:{unread[0].line}: many lines hold times, which would be read as speech."
        cure = "Put each line's time first, or save it as a table. If they were spoken, pass --format text."
        raise InputError(f"{problem} {cure}")
    records, heading = [], None
    labelled = speakers.split_labels(spoken, file.name, log)
    for (record, _), (label, speech) in zip(timed, labelled, strict=True):
        record.speaker, record.role = label, speakers.role_of_label(label)
        if heading and (not label or not heading.speaker):  # a label or a time on a line of its own
            if not label:
                record.speaker, record.role = heading.speaker, heading.role
            if record.start is None:
                record.start, record.end = heading.start, heading.end
        heading = None if speech else record
        if speech:
            records.append(with_words(record, options, log, speech))
    speakers.carry_speakers(records, log, always=True)
    speakers.keep_unlabelled(records, log)
    yield from records


def _with_times(records: list[Record], options: Options, log: Log) -> Iterator[tuple[Record, str]]:
    """Yield each record with its times, and the text that follows them."""
    stamps = line_times([record.text for record in records])
    timed = [index for index, stamp in enumerate(stamps) if stamp]
    found = list(filter(None, stamps))
    is_recogniser_log = found and all(stamp.has_arrow for stamp in found)
    if is_recogniser_log and (others := len(records) - 1 - timed[-1] + timed[0]):
        lines = f"{others:,} lines before the first time or after the last"
        doubt = f"{records[0].file}: {lines} are taken for the recogniser's messages, and left out."
        log.caution(doubt, "Lines before a recogniser's first time or after its last were left out.")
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
    is_timed = 2 * weight >= len(lines) or (found and all(stamp.has_arrow for stamp in found))
    return stamps if is_timed else [None] * len(lines)


def _stamp(line: str) -> _Stamp | None:
    if label := _BEFORE_TIME.match(line):  # Mom (0:05): look
        if (stamp := _stamp(line[label.end() :])) is None:
            return None
        is_heading = not stamp.rest or re.search(r"[\])]:", line)
        is_name = speakers.is_person(label[1]) or (label[1].istitle() and is_heading)
        return stamp._replace(rest=f"{label[1]}: {stamp.rest}".strip()) if is_name else None
    if (span := _SPAN.match(line)) and (":" in span["start"]) == (":" in span["end"]):
        start, end = (_seconds(span[name]) for name in ("start", "end"))
        is_whole = (span["start"] + span["end"]).isdecimal()
        return _Stamp(start, end, line[span.end() :], bool(span["arrow"]), is_whole, ":" not in span["start"])
    match = _START.match(line)
    return _Stamp(_seconds(match["start"]), None, line[match.end() :]) if match else None


def _seconds(time: str) -> float:
    return (clock_seconds(time) or 0.0) if ":" in time else float(time.replace(",", "."))


@dataclass
class _Cue:
    line: int
    start: float | None
    end: float | None
    lines: list[str]

    @property
    def plain(self) -> str:
        return " ".join(_MARKUP.sub("", " ".join(self.lines)).split())


@dataclass
class _Turn:
    cue: _Cue
    speaker: str
    speech: str
    has_dash: bool


def read_subtitles(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    cues = _read_cues(text, file.name, log)
    records: list[Record] = []
    dashed, announced, has_announcements = set(), "", False
    for turn in _turns(cues, file.name, log):
        if not turn.speech.strip():  # a label alone says who speaks next
            announced, has_announcements = turn.speaker, True
            continue
        speaker, announced, cue = turn.speaker or announced, "", turn.cue
        if turn.has_dash:
            dashed.add(len(records))
        record = Record(
            file.name, cue.line, " ".join(cue.lines), session=file.session, speaker=speaker,
            role=speakers.role_of_label(speaker), start=cue.start, end=cue.end,
        )  # fmt: skip
        log.check_times(record)
        records.append(with_words(record, options, log, turn.speech))
    speakers.carry_speakers(records, log, new_turns=dashed, always=has_announcements)
    speakers.keep_unlabelled(records, log)
    yield from records


def _turns(cues: list[_Cue], name: str, log: Log) -> list[_Turn]:
    """Return the speakers of each cue with their speech. A voice tag, a label or a dash starts a turn."""
    texts = ((cue, text) for cue in cues for line in cue.lines for text in _BEFORE_VOICE.split(line) if text)
    pieces = []
    for cue, text in texts:
        speech = html.unescape(_MARKUP.sub(lambda mark: "" if mark[0][0] in "<{" else " ", text))
        voice, dash = _VOICE.match(text), _DASH.match(speech)
        speech = speech[dash.end() :] if dash else speech
        pieces.append(_Turn(cue, voice[1].strip() if voice else "", speech, has_dash=bool(dash)))
    unvoiced = [piece for piece in pieces if not piece.speaker]
    labelled = speakers.split_labels([piece.speech for piece in unvoiced], name, log, cues=len(cues))
    for piece, (label, speech) in zip(unvoiced, labelled, strict=True):
        piece.speaker, piece.speech = label, speech
    turns: list[_Turn] = []
    for piece in pieces:
        same_cue = bool(turns) and turns[-1].cue is piece.cue
        if piece.speaker or (piece.speech.strip() and (piece.has_dash or not same_cue)):
            turns.append(piece)
        elif same_cue:
            turns[-1].speech += f" {piece.speech}"
    return turns


def _read_cues(text: str, name: str, log: Log) -> list[_Cue]:
    """Return the cues, without the repetitions that automatic captions add."""
    cues = []
    for (number, timing), lines in _timed_blocks(text, name, log):
        match = _TIMING.fullmatch(timing)
        start, end = map(clock_seconds, match.groups()) if match else (None, None)
        if start is None or end is None:
            problem = f"'{timing[:60]}' is not two times."
            log.damaged(name, number, problem, "The text is kept without a time.")
            start = end = None
        cues.append(_Cue(number, start, end, [line for _, line in lines]))
    if _WORD_TIME.search(text):  # automatic captions scroll: each cue repeats the last line of the one before
        shown = ""
        for cue in cues:
            first, last = (_MARKUP.sub("", cue.lines[place]) for place in (0, -1))
            cue.lines, shown = cue.lines[1:] if first == shown else cue.lines, last
    return list(_join_highlights(cues)) if any(map(_highlight_end, cues)) else cues


def _join_highlights(cues: list[_Cue]) -> Iterator[_Cue]:
    """Join the cues in which Whisper repeats a text: one for each underlined word, and for each gap."""
    run, reached = cues[0], _highlight_end(cues[0])
    for cue, following in zip(cues[1:], [*cues[2:], None], strict=True):
        place = _highlight_end(cue)
        if place:
            goes_on = cue.plain == run.plain and place > reached and (reached > 0 or _repeats(run, cue))
        else:
            starts_next = reached >= len(run.plain) and following is not None and _repeats(cue, following)
            goes_on = reached > 0 and _repeats(run, cue) and not starts_next
        if goes_on:
            run.end, reached = cue.end, max(place, reached)
        else:
            yield run
            run, reached = cue, place
    yield run


def _highlight_end(cue: _Cue) -> int:
    """Return how many characters of the cue have been said when its highlight ends; 0 if it has none."""
    text = " ".join(cue.lines)
    match = _HIGHLIGHT.search(text)
    return len(" ".join(_MARKUP.sub("", text[: match.end()]).split())) if match else 0


def _repeats(first: _Cue, second: _Cue) -> bool:
    if first.end is None or second.start is None:
        return False
    return abs(second.start - first.end) < _SAME_MOMENT and first.plain == second.plain


def _timed_blocks(text: str, name: str, log: Log) -> Iterator[tuple[_Line, list[_Line]]]:
    """Yield each timing line with the lines of speech below it."""
    waiting = None  # a cue whose speech has not come yet: some programs put a blank line before it
    for block in line_blocks(text, name):
        timings = [i for i, (_, line) in enumerate(block) if "-->" in line or _is_timing(line)]
        # Lines above the block's first times, other than that cue's number, belong to the waiting cue.
        above = block[: max(timings[0] - 1, 0)] if timings else block
        if above and not _NOT_A_CUE.match(block[0][1]):
            if waiting:
                yield waiting, above
            elif len(block) > 1 or not block[0][1].isdecimal():
                log.damaged(name, block[0][0], "text without a line of times above it.", "It is left out.")
        waiting = None
        for first, following in pairwise([*timings, len(block)]):
            lines = block[first + 1 : following]
            if following < len(block) and lines and lines[-1][1].isdecimal():  # the next cue's number
                lines.pop()
            waiting = None if lines else block[first]
            if lines:
                yield block[first], lines


def _is_timing(line: str) -> bool:
    return line[0].isdecimal() and (match := _TIMING.fullmatch(line[:200])) is not None and ":" in match[1]
