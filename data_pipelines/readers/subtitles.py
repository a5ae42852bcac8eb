"""SubRip (SRT) and WebVTT subtitles, with an utterance for each speaker in a cue.

pysubs2 is not used: it reads WebVTT's comments and cue names, and a mistyped line of times, as speech.
"""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from data_pipelines.readers.cells import clock_seconds
from data_pipelines.readers.sources import SourceFile, line_blocks
from data_pipelines.readers.speakers import carry_speakers, keep_unlabelled, role_of_label, split_labels
from data_pipelines.readers.words import with_words
from data_pipelines.records import Log, Options, Record

_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]+)>")
_BEFORE_VOICE = re.compile(r"(?=<v[\s.])")
_DASH = re.compile(r"\s*(?:[-–—](?!-)|>>)\s*")

_MARKUP = re.compile(r"<(?!unk>)[/\w][^<>]*>|\{\\[^{}]*\}|\\[Nnh]|[♪♫]")
_TIMING = re.compile(r"(\S+?)\s*(?:--?|–|—)>\s*(\S+).*")
_NOT_A_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)\b")
_WORD_TIME = re.compile(r"<\d+:[\d:.]+><c>")
_HIGHLIGHT = re.compile(r"(?is)<(u|font)\b[^<>]*>.*?</\1>")
_SAME_MOMENT = 0.021

_Lines = list[tuple[int, str]]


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
            role=role_of_label(speaker), start=cue.start, end=cue.end,
        )  # fmt: skip
        log.check_times(record)
        records.append(with_words(record, options, log, turn.speech))
    carry_speakers(records, log, new_turns=dashed, always=has_announcements)
    keep_unlabelled(records, log)
    yield from records


def _turns(cues: list[_Cue], name: str, log: Log) -> list[_Turn]:
    """Return the speakers of each cue with their speech. A voice tag, a label or a dash starts a turn."""
    pieces = [
        _piece(cue, text) for cue in cues for line in cue.lines for text in _BEFORE_VOICE.split(line) if text
    ]
    unvoiced = [piece for piece in pieces if not piece.speaker]
    labelled = split_labels([piece.speech for piece in unvoiced], name, log, cues=len(cues))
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


def _piece(cue: _Cue, text: str) -> _Turn:
    voice = _VOICE.match(text)
    speech = html.unescape(_MARKUP.sub(lambda mark: "" if mark[0][0] in "<{" else " ", text))
    dash = _DASH.match(speech)
    return _Turn(cue, voice[1].strip() if voice else "", speech[dash.end() :] if dash else speech, bool(dash))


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
    if _WORD_TIME.search(text):
        _remove_scrolled_lines(cues)
    return list(_join_highlights(cues)) if any(map(_highlight_end, cues)) else cues


def _remove_scrolled_lines(cues: list[_Cue]) -> None:
    """Automatic captions scroll: each cue repeats the last line of the one before."""
    shown = ""
    for cue in cues:
        first, last = (_MARKUP.sub("", cue.lines[place]) for place in (0, -1))
        cue.lines, shown = cue.lines[1:] if first == shown else cue.lines, last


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


def _timed_blocks(text: str, name: str, log: Log) -> Iterator[tuple[tuple[int, str], _Lines]]:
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
