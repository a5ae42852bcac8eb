"""SubRip (SRT) and WebVTT."""

import html
import re
from collections.abc import Iterator

from data_pipelines.options import Options
from data_pipelines.readers.cells import clock_seconds
from data_pipelines.readers.notes import with_words
from data_pipelines.readers.plain_text import split_label
from data_pipelines.records import Log, Record
from data_pipelines.roles import role_of_label
from data_pipelines.sources import SourceFile, line_blocks

_TIMING = re.compile(r"(\S+?)\s*(?:--?|–|—)>\s*(\S+).*")
_NOT_A_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)\b")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]+)>")
_BEFORE_VOICE = re.compile(r"(?=<v[\s.])")
_MARKUP = re.compile(r"<(?!unk>)[/\w][^<>]*>|\{\\[^{}]*\}|\\[Nnh]|[♪♫]")
_NEW_TURN = re.compile(r"\s*(?:[-–—](?!-)|>>)\s*")
_WORD_TIME = re.compile(r"<\d+:[\d:.]+><c>")

_Lines = list[tuple[int, str]]


def read_subtitles(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    # Automatic captions scroll: each cue repeats the last line of the one before.
    scrolling = _WORD_TIME.search(text) is not None
    shown = ""
    records = []
    for (number, timing), lines in _cues(text, file.name, log):
        if scrolling and lines:
            first, last = (_MARKUP.sub("", lines[place][1]) for place in (0, -1))
            lines, shown = lines[first == shown :], last
        match = _TIMING.fullmatch(timing)
        start, end = map(clock_seconds, match.groups()) if match else (None, None)
        if start is None or end is None:
            log.damaged(
                file.name, number, f"'{timing[:60]}' is not two times.", "The text is kept without a time."
            )
            start = end = None
        for speaker, speech in _turns(lines):
            record = Record(
                file.name, number, " ".join(line for _, line in lines), session=file.session, speaker=speaker,
                role=role_of_label(speaker), start=start, end=end,
            )  # fmt: skip
            log.check_times(record)
            records.append(with_words(record, options, log, speech))
    anonymous = not any(record.speaker for record in records)
    for record in records:
        record.keep_by_default = anonymous
    yield from records


def _cues(text: str, name: str, log: Log) -> Iterator[tuple[tuple[int, str], _Lines]]:
    """Each timing line with the lines of speech below it."""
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


def _turns(lines: _Lines) -> list[tuple[str, str]]:
    """The speakers in one cue, each with their speech. A voice tag, a label or a dash starts a turn."""
    turns: list[tuple[str, str]] = []
    for piece in (piece for _, line in lines for piece in _BEFORE_VOICE.split(line)):
        voice = _VOICE.match(piece)
        speech = html.unescape(_MARKUP.sub(lambda mark: " " * (mark[0][0] not in "<{"), piece))
        dash = _NEW_TURN.match(speech)
        speech = speech[dash.end() :] if dash else speech
        label, rest = split_label(speech)
        # "Look: a ball" is speech; "MOM:", "Mom:" and "Speaker 1:" are labels.
        if voice or not (label.isupper() or role_of_label(label) or label[-1:].isdecimal()):
            label, rest = voice[1].strip() if voice else "", speech
        if label or (rest.strip() and (dash or not turns)):
            turns.append((label, rest))
        elif turns:
            turns[-1] = (turns[-1][0], f"{turns[-1][1]} {rest}")
    return turns
