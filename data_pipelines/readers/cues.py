"""The cues of SubRip (SRT) and WebVTT, each said once.

pysubs2 is not used: it reads WebVTT's comments and cue names, and a mistyped line of times, as speech.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from data_pipelines.readers.cells import clock_seconds
from data_pipelines.readers.sources import line_blocks
from data_pipelines.records import Log

MARKUP = re.compile(r"<(?!unk>)[/\w][^<>]*>|\{\\[^{}]*\}|\\[Nnh]|[♪♫]")
_TIMING = re.compile(r"(\S+?)\s*(?:--?|–|—)>\s*(\S+).*")
_NOT_A_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)\b")
_WORD_TIME = re.compile(r"<\d+:[\d:.]+><c>")
_HIGHLIGHT = re.compile(r"(?is)<(u|font)\b[^<>]*>.*?</\1>")
_SAME_MOMENT = 0.021

_Lines = list[tuple[int, str]]


@dataclass
class Cue:
    line: int
    start: float | None
    end: float | None
    lines: list[str]

    @property
    def plain(self) -> str:
        return " ".join(MARKUP.sub("", " ".join(self.lines)).split())


def read_cues(text: str, name: str, log: Log) -> list[Cue]:
    cues = []
    for (number, timing), lines in _timed_blocks(text, name, log):
        match = _TIMING.fullmatch(timing)
        start, end = map(clock_seconds, match.groups()) if match else (None, None)
        if start is None or end is None:
            log.damaged(
                name, number, f"'{timing[:60]}' is not two times.", "The text is kept without a time."
            )
            start = end = None
        cues.append(Cue(number, start, end, [line for _, line in lines]))
    if _WORD_TIME.search(text):
        _remove_scrolled_lines(cues)
    return list(_join_highlights(cues)) if any(map(_highlight_end, cues)) else cues


def _remove_scrolled_lines(cues: list[Cue]) -> None:
    """Automatic captions scroll: each cue repeats the last line of the one before."""
    shown = ""
    for cue in cues:
        first, last = (MARKUP.sub("", cue.lines[place]) for place in (0, -1))
        cue.lines, shown = cue.lines[first == shown :], last


def _join_highlights(cues: list[Cue]) -> Iterator[Cue]:
    """Whisper shows the whole text for each word that it underlines, and again for each gap between words."""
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


def _highlight_end(cue: Cue) -> int:
    """Return how many characters of the cue have been said when its highlight ends; 0 if it has none."""
    text = " ".join(cue.lines)
    match = _HIGHLIGHT.search(text)
    return len(" ".join(MARKUP.sub("", text[: match.end()]).split())) if match else 0


def _repeats(first: Cue, second: Cue) -> bool:
    if first.end is None or second.start is None:
        return False
    return abs(second.start - first.end) < _SAME_MOMENT and first.plain == second.plain


def _timed_blocks(text: str, name: str, log: Log) -> Iterator[tuple[tuple[int, str], _Lines]]:
    """Yield each timing line with the lines of speech below it."""
    waiting = None  # a cue whose speech has not come yet: some programs put a blank line before it
    for block in line_blocks(text, name):
        timings = [i for i, (_, line) in enumerate(block) if "-->" in line or _is_timing(line)]
        if not timings:
            if waiting and not _NOT_A_CUE.match(block[0][1]):
                yield waiting, block
            elif not _NOT_A_CUE.match(block[0][1]) and not (len(block) == 1 and block[0][1].isdecimal()):
                log.damaged(name, block[0][0], "text without a line of times above it.", "It is left out.")
            waiting = None
            continue
        if timings[0] > 1 and not _NOT_A_CUE.match(block[0][1]):
            if waiting:
                yield waiting, block[: timings[0] - 1]
            else:
                log.damaged(name, block[0][0], "text without a line of times above it.", "It is left out.")
        for first, following in zip(timings, [*timings[1:], len(block)], strict=True):
            lines = block[first + 1 : following]
            if following < len(block) and lines and lines[-1][1].isdecimal():  # the next cue's number
                lines.pop()
            waiting = None if lines else block[first]
            if lines:
                yield block[first], lines


def _is_timing(line: str) -> bool:
    return line[0].isdecimal() and (match := _TIMING.fullmatch(line[:200])) is not None and ":" in match[1]
