"""Every choice that `prepare` offers, with its default."""

import codecs
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxchild.errors import InputError, unknown_name

PathName = str | os.PathLike[str]

PAPER_SPLIT = (90, 5, 5)
# Losing so few is only reported, however small the corpus.
FEW_UTTERANCES = 5
COLUMN_ROLES = ("text", "speaker", "role", "session", "child", "age", "start", "end", "image")
MONTHS_PER = {"days": 1 / 30.4375, "weeks": 7 / 30.4375, "months": 1.0, "years": 12.0}
SECONDS_PER = {"ms": 0.001, "s": 1.0, "min": 60.0}


@dataclass(frozen=True)
class Options:
    """`None` means that the input decides."""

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

    def __post_init__(self) -> None:
        _check_choice("age unit", self.age_unit, MONTHS_PER)
        _check_choice("time unit", self.time_unit, SECONDS_PER)
        _check_choice("tokenizer", self.tokenizer, ("speech", "spacy", "whitespace"))
        _check_choice("split", self.split, ("random", "stretches", "session", "age"))
        _check_choice("tagger", self.tagger, ("corpus", "stanza", "spacy", "none"))
        for role in self.columns:
            _check_choice("kind of column", role, COLUMN_ROLES)
        if self.encoding is not None:
            try:
                codecs.lookup(self.encoding)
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


def too_much_lost(options: Options) -> str:
    return (
        f"which loses more than {options.max_lost:g}% of the input. Mend or remove them, or accept the loss "
        "with `jaxchild prepare --max-lost PERCENT`."
    )


def _check_choice(kind: str, value: str | None, known: Collection[str]) -> None:
    if value is not None and value not in known:
        raise unknown_name(kind, value, known)
