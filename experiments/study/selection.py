"""Which of a corpus's utterances a condition keeps. Only `child` touches the held-out splits."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any

from jaxchild.data import subsets
from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError
from jaxchild.settings import checked, flag, real, whole

# Places in a corpus's utterances.
Rows = list[int]


def text(default: str | None = None) -> Any:
    return checked(default, "text in quotes", lambda value: isinstance(value, str) and bool(value))


@dataclass(frozen=True)
class Selection:
    """A condition's keys that choose its input. The samples' random seeds count up from `draw`."""

    child: str | None = text()
    min_age: float | None = real(None, "a number of months, 0 or more", lambda value: value >= 0)
    max_age: float | None = real(None, "a number of months, 0 or more", lambda value: value >= 0)
    tokens: int | str | None = checked(
        None,
        'a whole number, or "smallest"',
        lambda value: value == "smallest" or (type(value) is int and value > 0),
    )
    share: float | None = real(None, "a number above 0, up to 1", lambda value: 0 < value <= 1)
    draw: int = whole(0, least=0, most=2**32 - 1)
    samples: int = whole(1, most=1000)
    whole_vocabulary: bool = flag(False)
    remove: str | None = text()
    remove_class: str | None = text()
    remove_relation: str | None = text()
    remove_like: str | None = text()

    def __post_init__(self) -> None:
        if self.tokens and self.share:
            raise InputError("It has both tokens and share. Keep one.")
        if self.removes and self.remove_like:
            raise InputError("It has both remove_like and something to remove. Keep one.")
        try:
            re.compile(self.remove or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise InputError(f"remove is not a regular expression: {error}.") from None
        if "\b" in (self.remove or ""):
            raise InputError(
                "In double quotes, TOML reads \\b as a backspace. Put the pattern in single quotes."
            )

    @property
    def removes(self) -> bool:
        return bool(self.remove or self.remove_class or self.remove_relation)

    @property
    def by_age(self) -> bool:
        return self.min_age is not None or self.max_age is not None


def rows_of_child(corpus: Corpus, child: str | None) -> Rows:
    rows = range(len(corpus.utterances))
    if child is None:
        return list(rows)
    return list(compress(rows, subsets.heard_by([each.child for each in corpus.utterances], [child])))


def training_rows(corpus: Corpus, rows: Rows) -> Rows:
    return [row for row in rows if corpus.utterances[row].split == "train"]


def training_tokens(corpus: Corpus, rows: Rows) -> int:
    return sum(len(corpus.utterances[row].tokens) for row in training_rows(corpus, rows))


def within_ages(corpus: Corpus, rows: Rows, chosen: Selection) -> Rows:
    if not chosen.by_age:
        return rows
    training = training_rows(corpus, rows)
    ages = [corpus.utterances[row].age_months for row in training]
    if set(ages) == {None}:
        raise InputError(f"The corpus '{corpus.name}' gives no ages. Leave out min_age and max_age.")
    return without(rows, compress(training, ~subsets.within_ages(ages, chosen.min_age, chosen.max_age)))


def within_budget(corpus: Corpus, rows: Rows, tokens: int, draw: int) -> Rows:
    training = training_rows(corpus, rows)
    lengths = [len(corpus.utterances[row].tokens) for row in training]
    if tokens > sum(lengths):
        raise InputError(
            f"It asks for {tokens:,} training tokens, and there are {sum(lengths):,}. Lower tokens."
        )
    return without(rows, compress(training, ~subsets.within_budget(lengths, tokens, draw)))


def without(rows: Rows, removed: Iterable[int]) -> Rows:
    gone = set(removed)
    return [row for row in rows if row not in gone]
