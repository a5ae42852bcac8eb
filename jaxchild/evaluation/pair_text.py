"""A minimal pair as it is written, and the marks that linguists put on it."""

import re
from typing import NamedTuple

from jaxchild.errors import InputError

_EMPHASIS = re.compile(r"\*\*([^*]+)\*\*")
# A linguist's judgement: "*He go.", "??He go." or "He *go."
_JUDGEMENT = re.compile(r"^[*∗＊?#]+\s*|(?<= )[*∗＊](?=\w)")


class Pair(NamedTuple):
    phenomenon: str
    paradigm: str
    grammatical: str
    ungrammatical: str


def phenomenon_of(paradigm: str) -> str:
    # The last hyphen, for Zorro has "filler-gap-wh_question_object".
    return paradigm.rpartition("-")[0] or paradigm


def unmarked(good: str, bad: str, place: str, *, labelled: bool = True) -> tuple[str, str]:
    """Return a pair without its star. Where nothing else says which is ungrammatical, the star does."""
    if good[:1].isalpha() and bad[:1].isalpha() and "*" not in good + bad and (good + bad).isascii():
        return good, bad  # nearly every pair
    good, bad = _EMPHASIS.sub(r"\1", good), _EMPHASIS.sub(r"\1", bad)
    plain_good, plain_bad = _JUDGEMENT.sub("", good), _JUDGEMENT.sub("", bad)
    if not plain_good or not plain_bad:
        raise InputError(f"{place}: a sentence is missing. Fill it in, or delete the pair.")
    if plain_good == good or plain_bad != bad:
        return plain_good, plain_bad
    if labelled:
        raise InputError(f"{place}: the grammatical sentence is marked as bad: '{good}'. Swap the two.")
    return plain_bad, plain_good
