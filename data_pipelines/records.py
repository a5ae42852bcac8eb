"""The record that every reader yields, and the log of what was wrong or assumed."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxchild.data.tokenizer import UNKNOWN as UNKNOWN
from jaxchild.errors import InputError

DAMAGED = "damaged"
# The subtitles visit.en.vtt go with visit.mp4.
SUBTITLE_LANGUAGE = re.compile(r"\.[a-z]{2,3}(?:-[A-Za-z]+)?$")
FILE_LEFT_OUT = "The file is left out."


class SourceTag(NamedTuple):
    """A transcript's own tag for one word or clitic, as a Universal Dependencies category."""

    category: str
    lemma: str = ""
    parts: tuple[str, ...] = ()  # the category of each part of a compound
    modal: bool = False


WordTags = tuple[SourceTag, ...]


@dataclass(slots=True)
class Record:
    """One utterance on its way from a file to a corpus."""

    file: str
    line: int
    text: str  # as the file has it
    words: tuple[str, ...] = ()  # without markup, not yet tokenised
    session: str = ""
    speaker: str = ""
    role: str = ""
    child: str = ""
    child_facts: tuple[str, ...] = ()  # study, sex, birth date: they tell namesakes apart
    age_months: float | None = None
    start: float | None = None
    end: float | None = None
    images: tuple[str, ...] | None = None  # the files that show what was in view
    media: str = ""  # the path of the recording that the transcript links
    checksum: bytes = b""  # of the file's bytes
    identifier: str = ""  # unique in its database, where the format has one
    born: tuple[float, float] | None = None  # the earliest and latest month that the date and the age allow
    language: str = ""
    spoken_language: str = ""  # where the utterance is marked as being in another than its file's
    segmented: bool = False  # the format puts spaces between words, whatever the script
    many_sentences: bool = False
    keep_by_default: bool = False  # the file does not say who speaks, or was already selected
    word_tags: tuple[WordTags, ...] | None = None  # one entry per word; empty where it has no tag
    word_relations: tuple[tuple[str, ...], ...] | None = None  # alike, with a label for each clitic
    tag_source: str = ""
    tag_problem: str = ""
    tokens: tuple[str, ...] | None = None
    tags: tuple[str, ...] | None = None
    relations: tuple[str, ...] | None = None
    split: str | None = None
    dropped: str | None = None  # the reason


class LineError(ValueError):
    """A fault in one line or cell. The reader that catches it adds the file and the line."""


class StrictError(InputError):
    """Damage under --strict. Unlike one unreadable file, it ends the reading."""


@dataclass
class Log:
    """Damage is wrong input; a caution needs the user's attention; a note says how the input was read.

    A fact is a sentence for the report's summary and methods, on what was lost or assumed. It names no file.
    """

    strict: bool = False
    damage: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)

    def damaged(self, file: str, line: int | None, problem: str, outcome: str) -> None:
        self.report(f"{file}{f':{line}' if line else ''}: {problem}", outcome)

    def report(self, problem: str, outcome: str) -> None:
        if self.strict:
            raise StrictError(f"{problem} Mend it, or leave out --strict.")
        self.damage.append(f"{problem} {outcome}")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def caution(self, text: str, fact: str = "") -> None:
        if text not in self.cautions:
            self.cautions.append(text)
        self.fact(fact)

    def fact(self, sentence: str) -> None:
        if sentence and sentence not in self.facts:
            self.facts.append(sentence)

    def check_times(self, record: Record) -> None:
        if record.start is not None and record.end is not None and record.end < record.start:
            problem = f"the time runs backwards, from {record.start:g} s to {record.end:g} s."
            self.damaged(record.file, record.line, problem, "The text is kept without a time.")
            record.start = record.end = None


def stored_facts(summary: Mapping[str, Any]) -> list[str]:
    """What a stored summary says was lost or assumed. Release 0.2 kept only its messages."""
    lost = [message for message in summary.get("damage", ()) if message.endswith(FILE_LEFT_OUT)]
    return list(summary.get("facts", [*lost, *summary.get("cautions", ())]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Collection[str], most: int = 8) -> str:
    shown = ", ".join(list(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
