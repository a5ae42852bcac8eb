"""A %mor tier, classic or UD-style, matched to the words of its utterance."""

import re
from collections.abc import Sequence
from functools import lru_cache

from data_pipelines.readers.chat_line import Word
from data_pipelines.records import LineError, SourceTag, WordTags
from data_pipelines.word_classes import is_ud_style, universal_of_mor

_PUNCTUATION = frozenset(("cm", "beg", "end", "bq", "eq", "bq2", "eq2", "punct"))


def uses_ud_style(tiers: Sequence[str]) -> bool:
    return is_ud_style({item.partition("|")[0] for tier in tiers[:200] for item in tier.split()})


def tags_by_word(words: Sequence[Word], tier: str, *, ud_style: bool) -> tuple[WordTags, ...]:
    items = [tags for item in tier.split() if (tags := _item_tags(item, ud_style))]
    expected = sum(word.analysed for word in words)
    if len(items) != expected:
        raise LineError(f"the %mor tier has {len(items)} words and the utterance {expected}.")
    remaining = iter(items)
    return tuple(
        next(remaining) if word.analysed == 1 else sum((next(remaining) for _ in range(word.analysed)), ())
        for word in words
    )


@lru_cache(maxsize=2**17)
def _item_tags(item: str, ud_style: bool) -> WordTags:
    """A tag for a word and for each of its clitics; none for punctuation and for omitted words."""
    category, bar, lemma = item.partition("|")
    if not bar or category in _PUNCTUATION or category.startswith("0") or lemma in ("xxx", "yyy"):
        return ()
    if "^" in item:  # MOR's alternatives, which nobody has chosen among
        return (SourceTag("X"),)
    parts = (part.partition("|") for part in re.split("[~$]", item))
    return tuple(
        SourceTag(universal_of_mor(category, ud_style=ud_style), re.split("[-&=]", lemma)[0])
        for category, _, lemma in parts
    )
