"""Free text without its transcriber's notes, by the protocol of Wang et al."""

import html
import re

from data_pipelines.options import Options
from data_pipelines.records import UNKNOWN, Log, Record

# A note holds no mark of its own kind, so the speech between two notes stays.
_NOTE = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|(?<!\*)\*+[^*]+\*+")
_INAUDIBLE = re.compile(r"(?i)\b(?:inaudible|xxx|yyy)\b")
_MARKS = re.compile(r"[\[\]()*]")
# What pasting from a web page or a terminal leaves behind.
_FORMATTING = re.compile(
    r"(?i)</?(?:b|i|u|p|em|strong|span|font|div|br)(?:[\s/][^<>]*)?>|\x1b\[[\d;]*m|[\x00-\x1f\x7f]"
)
_ENTITY = re.compile(r"&#?\w{2,8};")
_MAX_NESTING = 10


def remove_notes(text: str) -> tuple[str, str]:
    """The speech in `text`, and the first mark that has no partner, or ""."""
    for _ in range(_MAX_NESTING):
        text, count = _NOTE.subn(lambda note: " inaudible " if _INAUDIBLE.search(note[0]) else " ", text)
        if not count:
            break
    stray = _MARKS.search(text)
    return _INAUDIBLE.sub(UNKNOWN, _MARKS.sub(" ", text)), stray[0] if stray else ""


def with_words(record: Record, options: Options, log: Log, speech: str | None = None) -> Record:
    """The record, with the words of `speech` or else of its text."""
    speech = _FORMATTING.sub(" ", record.text if speech is None else speech)
    speech = _ENTITY.sub(lambda entity: html.unescape(entity[0]), speech)
    if not options.keep_notes:
        speech, stray = remove_notes(speech)
        if stray:
            problem = f"'{stray}' has no partner, so a note may be taken for speech."
            log.damaged(record.file, record.line, problem, "The words are kept without the mark.")
    record.words = tuple(speech.split())
    return record
