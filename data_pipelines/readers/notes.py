"""Free text without its transcriber's notes, by the protocol of Wang et al."""

import html
import re
from collections.abc import Sequence

from data_pipelines.options import Options
from data_pipelines.readers.chat_line import spoken_words, take_times
from data_pipelines.records import DAMAGED, UNKNOWN, LineError, Log, Record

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
# What is left of CHAT in text that was made from it, or typed by someone who knows it.
CHAT_CODE = re.compile(r"\[[:/=]|&[=+-]\w")
NO_SPEECH = re.compile(r"0 ?\.")
_EVENT = re.compile(r"(?<!\S)&=[\w:+-]+")
_COMPOUND = re.compile(r"(?<=[^\W\d_])\+(?=[^\W\d_])")


def remove_notes(text: str) -> tuple[str, str]:
    """Return the speech in `text`, and the first mark that has no partner, or ""."""
    for _ in range(_MAX_NESTING):
        text, count = _NOTE.subn(lambda note: " inaudible " if _INAUDIBLE.search(note[0]) else " ", text)
        if not count:
            break
    stray = _MARKS.search(text)
    return _INAUDIBLE.sub(UNKNOWN, _MARKS.sub(" ", text)), stray[0] if stray else ""


def with_words(record: Record, options: Options, log: Log, speech: str | None = None) -> Record:
    """Return the record, with the words of `speech` or else of its text."""
    speech = _FORMATTING.sub(" ", record.text if speech is None else speech)
    speech = _ENTITY.sub(lambda entity: html.unescape(entity[0]), speech)
    if not options.keep_notes:
        speech, stray = remove_notes(speech)
        if stray:
            problem = f"'{stray}' has no partner, so a note may be taken for speech."
            log.damaged(record.file, record.line, problem, "The words are kept without the mark.")
        speech = "" if NO_SPEECH.fullmatch(speech.strip()) else _EVENT.sub(" ", speech)
    record.words = tuple(_COMPOUND.sub(" ", speech).split())
    return record


def with_chat_words(record: Record, log: Log, speech: str) -> Record:
    """Return the record, with the words of `speech`, which is in CHAT's notation."""
    record.segmented = True
    try:
        record.words = tuple(word.text for word in spoken_words(take_times(speech)[0]))
    except LineError as error:
        log.damaged(record.file, record.line, str(error), "The utterance is left out.")
        record.dropped = DAMAGED
    return record


def uses_chat_notation(texts: Sequence[str]) -> bool:
    """Whether more lines hold codes that only CHAT's rules can read than notes that those would misread."""
    codes = sum(CHAT_CODE.search(_EVENT.sub("", text)) is not None for text in texts)
    return codes > 0 and codes > sum(
        re.search(r"(?<!\w)\([^().]+\)(?!\w)|\*\w[^*]*\*", text) is not None for text in texts
    )
