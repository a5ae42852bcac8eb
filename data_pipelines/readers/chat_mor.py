"""The %mor and %gra tiers, classic or UD-style, matched to the words of their utterance."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

from data_pipelines.readers.chat_line import Word
from data_pipelines.records import LineError, SourceTag, WordTags
from data_pipelines.word_classes import is_ud_style, tag_of_mor, universal_of_mor

_Item = TypeVar("_Item")
_PUNCTUATION = frozenset(("cm", "beg", "end", "bq", "eq", "bq2", "eq2", "punct"))


def uses_ud_style(tiers: Sequence[str]) -> bool:
    return is_ud_style({item.partition("|")[0] for tier in tiers[:200] for item in tier.split()})


def tags_by_word(words: Sequence[Word], tier: str, *, ud_style: bool) -> tuple[WordTags, ...]:
    items = [tags for item in tier.split() if (tags := _item_tags(item, ud_style))]
    expected = sum(word.analysed for word in words)
    if len(items) != expected:
        raise LineError(f"the %mor tier has {len(items)} words and the utterance {expected}.")
    return _by_word(words, items)


def relations_by_word(words: Sequence[Word], mor: str, gra: str) -> tuple[tuple[str, ...], ...] | None:
    """Return each word's labels in %gra, given a %mor that matches the words. None if the tiers differ."""
    labels = list(map(_relation, gra.split()))
    items, used = [], 0
    for item in mor.split():
        # %gra also numbers clitics, punctuation and omitted words.
        count = 1 + item.count("~") + item.count("$")
        if _item_tags(item, False):
            items.append(tuple(labels[used : used + count]))
        used += count
    lacks_terminator = used == len(labels) + 1 and "|" not in mor.split()[-1]
    if (used != len(labels) and not lacks_terminator) or "" in labels or "^" in mor:
        return None
    return _by_word(words, items)


def _by_word(words: Sequence[Word], items: list[tuple[_Item, ...]]) -> tuple[tuple[_Item, ...], ...]:
    remaining = iter(items)
    return tuple(
        next(remaining) if word.analysed == 1 else sum((next(remaining) for _ in range(word.analysed)), ())
        for word in words
    )


@lru_cache(maxsize=2**17)
def _relation(item: str) -> str:
    """Return the label of 2|3|NMOD-POSS as CoNLL-U spells it: nmod:poss."""
    fields = item.split("|")
    return fields[2].lower().replace("-", ":") if len(fields) == 3 else ""


@lru_cache(maxsize=2**17)
def _item_tags(item: str, ud_style: bool) -> WordTags:
    """Return a tag for a word and for each of its clitics; none for punctuation and for omitted words."""
    category, bar, lemma = item.partition("|")
    if not bar or category in _PUNCTUATION or category.startswith("0") or lemma in ("xxx", "yyy"):
        return ()
    if "^" in item:  # MOR's alternatives, which nobody has chosen among
        return (SourceTag("X"),)
    pieces = (piece.partition("|") for piece in re.split("[~$]", item))
    return tuple(_tag(category, lemma, ud_style) for category, _, lemma in pieces)


def _tag(category: str, lemma: str, ud_style: bool) -> SourceTag:
    # A compound is n|+adj|high+n|chair.
    parts = tuple(universal_of_mor(part, ud_style=ud_style) for part in re.findall(r"\+([^+|]+)\|", lemma))
    return tag_of_mor(category, ud_style=ud_style)._replace(lemma=re.split("[-&=]", lemma)[0], parts=parts)
