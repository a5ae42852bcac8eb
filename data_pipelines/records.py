"""What every step of `prepare` shares: its options, the record of one utterance, and the log of problems."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from jaxchild.data.column_names import TRANSCRIPT_COLUMNS
from jaxchild.errors import InputError, unknown_name

PathName = str | os.PathLike[str]
_Key = TypeVar("_Key")

PAPER_SPLIT = (90, 5, 5)
# Losing this many utterances is reported but never refused, however small the corpus.
FEW_UTTERANCES = 5
MONTHS_PER = {"days": 1 / 30.4375, "weeks": 7 / 30.4375, "months": 1.0, "years": 12.0}
SECONDS_PER = {"ms": 0.001, "s": 1.0, "min": 60.0}

DAMAGED = "damaged"
# The subtitles visit.en.vtt go with visit.mp4.
SUBTITLE_LANGUAGE = re.compile(r"\.[a-z]{2,3}(?:-[A-Za-z]+)?$")
FILE_LEFT_OUT = "The file is left out."


@dataclass(frozen=True)
class Options:
    """The options of `prepare`, which describes each. Where one is None, the input decides."""

    format: str | None = None
    encoding: str | None = None
    strict: bool = False
    max_lost: float = 10.0
    keep_similar: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    age_unit: str | None = None
    time_unit: str | None = None
    tiers: tuple[str, ...] = ()
    keep_notes: bool = False
    language: str | None = None
    tokenizer: str | None = None
    split_sentences: bool | None = None
    sentence_model: str | None = None
    speakers: tuple[str, ...] = ()
    children: tuple[str, ...] = ()
    min_age: float | None = None
    max_age: float | None = None
    max_tokens: int | None = None
    split: str | None = None
    split_percent: tuple[int, ...] = PAPER_SPLIT
    seed: int = 0
    tagger: str = "corpus"
    tagger_model: str | None = None

    @property
    def asks_for_a_split(self) -> bool:
        return self.split is not None or self.split_percent != PAPER_SPLIT

    def too_much_lost(self, loss: str) -> str:
        return (
            f"{loss}, which loses more than {self.max_lost:g}% of the input. Mend or remove them, or accept "
            "the loss with `jaxchild prepare --max-lost PERCENT`."
        )

    def __post_init__(self) -> None:
        check_choice("age unit", self.age_unit, MONTHS_PER)
        check_choice("time unit", self.time_unit, SECONDS_PER)
        check_choice("tokenizer", self.tokenizer, ("speech", "spacy", "whitespace"))
        check_choice("split", self.split, ("random", "stretches", "session", "age"))
        check_choice("tagger", self.tagger, ("corpus", "stanza", "spacy", "none"))
        for kind in self.columns:
            check_choice("kind of column", kind, TRANSCRIPT_COLUMNS)
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except LookupError:
                raise InputError(f"Unknown encoding '{self.encoding}'. Try utf-8 or cp1252.") from None
        if len(self.split_percent) != 3 or sum(self.split_percent) != 100 or min(self.split_percent) < 1:
            raise InputError("--split-percent takes three whole numbers that add up to 100, such as 90,5,5.")
        check_max_lost(self.max_lost)
        if self.max_tokens is not None and self.max_tokens < 1:
            raise InputError(f"--max-tokens must be at least 1, not {self.max_tokens}.")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"--seed must be from 0 to {2**32 - 1}, not {self.seed}.")
        if self.min_age is not None and self.max_age is not None and self.min_age > self.max_age:
            raise InputError(f"--min-age ({self.min_age:g} months) is above --max-age ({self.max_age:g}).")
        if self.tagger_model is not None and self.tagger not in ("stanza", "spacy"):
            raise InputError("--tagger-model needs --tagger stanza or --tagger spacy.")


class SourceTag(NamedTuple):
    """A transcript's own tag for one word or clitic, as a Universal Dependencies category."""

    category: str
    lemma: str = ""
    parts: tuple[str, ...] = ()  # the category of each part of a compound
    modal: bool = False


WordTags = tuple[SourceTag, ...]


class Analysis(NamedTuple):
    """A transcript's morphology and parse of one word or clitic."""

    lemma: str = ""
    features: str = ""
    is_noun: bool = False
    number: int | None = None  # in the transcript's own count, as is the head
    head: int | None = None
    relation: str = ""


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
    child_facts: tuple[str, ...] = ()  # study, sex and birth date, to tell apart children of one name
    age_months: float | None = None
    start: float | None = None
    end: float | None = None
    images: tuple[str, ...] | None = None  # the files that show what was in view
    media: str = ""  # the path of the recording that the transcript links
    checksum: bytes = b""  # of the file's bytes
    identifier: str = ""  # unique in its database, where the format has one
    born: tuple[float, float] | None = None  # the child's earliest and latest possible month of birth
    language: str = ""
    spoken_language: str = ""  # set only if this utterance is marked as differing from its file's language
    segmented: bool = False  # the format puts spaces between words, whatever the script
    many_sentences: bool = False  # the format usually has several sentences in a row
    keep_by_default: bool = False  # the file does not say who speaks, or was already selected
    word_tags: tuple[WordTags, ...] | None = None  # one entry per word; empty where it has no tag
    analyses: tuple[tuple[Analysis, ...], ...] | None = None  # per word, with one for each clitic
    tag_source: str = ""
    tag_problem: str = ""
    tokens: tuple[str, ...] | None = None
    tags: tuple[str, ...] | None = None
    relations: tuple[str, ...] | None = None
    lemmas: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    heads: tuple[int | None, ...] | None = None
    split: str | None = None
    dropped: str | None = None  # the reason


class LineError(ValueError):
    """A fault in one line or cell. The reader that catches it adds the file and the line."""


class StrictError(InputError):
    """Damage under --strict. Unlike one unreadable file, it ends the reading."""


@dataclass
class Log:
    """What the user should know about how the input was read."""

    strict: bool = False  # the first damage is an error
    damage: list[str] = field(default_factory=list)  # input that is wrong, with its file and line
    cautions: list[str] = field(default_factory=list)  # doubts for the user to check, which become warnings
    notes: list[str] = field(default_factory=list)  # how the input was interpreted, only for the summary
    # Sentences for the report's methods, on what was lost or assumed. They name no file.
    facts: list[str] = field(default_factory=list)

    def damaged(self, file: str, line: int | None, problem: str, outcome: str) -> None:
        self.report(f"{file}{f':{line}' if line else ''}: {problem}", outcome)

    def leave_out(self, record: Record, problem: str, outcome: str = "The utterance is left out.") -> Record:
        """Report that a record is too damaged to read, and drop it."""
        self.damaged(record.file, record.line, problem, outcome)
        record.dropped = DAMAGED
        return record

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


def listed(values: Any) -> list[str]:
    """Return none, one or several names or paths as a list."""
    if values is None:
        return []
    if isinstance(values, os.PathLike):
        return [os.fspath(values)]
    if isinstance(values, Iterable) and not isinstance(values, str):
        return [name for value in values for name in listed(value)]
    return [str(values)]


def check_max_lost(percent: float) -> None:
    if not 0 <= percent <= 100:
        raise InputError(f"--max-lost is a percentage from 0 to 100, not {percent:g}.")


def grouped(records: Iterable[Record], key: Callable[[Record], _Key]) -> dict[_Key, list[Record]]:
    """Return the records by their key, in the order in which they came."""
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def check_choice(kind: str, value: str | None, known: Collection[str]) -> None:
    if value is not None and value not in known:
        raise unknown_name(kind, value, known)


def stored_facts(summary: Mapping[str, Any]) -> list[str]:
    """Return a stored summary's facts. Release 0.2 stored none, so its messages stand in for them."""
    lost = [message for message in summary.get("damage", ()) if message.endswith(FILE_LEFT_OUT)]
    return list(summary.get("facts", [*lost, *summary.get("cautions", ())]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Collection[str], most: int = 8) -> str:
    shown = ", ".join(list(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
