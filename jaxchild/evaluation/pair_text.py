"""A minimal pair as it is written, and the marks that linguists put on it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from jaxchild.errors import InputError

# What R, pandas and spreadsheets write in an empty cell. In lower case, "na" and "nan" are words.
NO_VALUE = frozenset(("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "NULL"))
_EMPHASIS = re.compile(r"\*\*([^*]+)\*\*")
# A linguist's judgement: "*He go.", "??He go." or "He *go."
_JUDGEMENT = re.compile(r"^[*∗＊?#]+\s*|(?<= )[*∗＊](?=\w)")


class Pair(NamedTuple):
    phenomenon: str
    paradigm: str
    grammatical: str
    ungrammatical: str


class PairRecord(NamedTuple):
    """A pair, and the other columns of each of its two sentences' rows, by header."""

    pair: Pair
    of_grammatical: Mapping[str, str] = {}
    of_ungrammatical: Mapping[str, str] = {}


def phenomenon_of(paradigm: str) -> str:
    # The last hyphen, for Zorro has "filler-gap-wh_question_object".
    return paradigm.rpartition("-")[0] or paradigm


def is_marked(sentence: str) -> bool:
    return without_judgement(sentence) != _EMPHASIS.sub(r"\1", sentence)


def without_judgement(sentence: str) -> str:
    return _JUDGEMENT.sub("", _EMPHASIS.sub(r"\1", sentence))


def unmarked(good: str, bad: str, place: str) -> tuple[str, str]:
    """Return a pair without its star, which must not be on the grammatical sentence alone."""
    if good[:1].isalpha() and bad[:1].isalpha() and "*" not in good + bad and (good + bad).isascii():
        return good, bad  # nearly every pair
    pair = without_judgement(good), without_judgement(bad)
    if not all(pair):
        raise InputError(f"{place}: a sentence is missing. Fill it in, or delete the pair.")
    if is_marked(good) and not is_marked(bad):
        raise InputError(f"{place}: the grammatical sentence is marked as bad: '{good}'. Swap the two.")
    return pair
