"""A transcript's tags and relations, which belong to its words, spread over our tokens."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from data_pipelines.records import UNKNOWN, Record, SourceTag, WordTags
from data_pipelines.word_classes import class_of_contraction, class_of_universal, is_word
from jaxchild.data.tokenizer import CLITICS, Tokenizer

_ENGLISH_ENDINGS = frozenset((*CLITICS, "'", "na", "ta"))


class _Class(NamedTuple):
    name: str
    # False for a retraced word or a part of a compound: `name` is then only a last resort.
    certain: bool = True


def align_tags(records: Sequence[Record], tokenize: Tokenizer, *, english: bool) -> None:
    """Give `tags` to every record that has `word_tags`."""

    @cache
    def classes_of(word: str, tags: WordTags, in_english: bool) -> list[_Class]:
        return _word_classes(tokenize(word), tags, in_english)

    seen: dict[str, Counter[str]] = defaultdict(Counter)
    tagged = []
    for record in records:
        if record.word_tags is None or record.tokens is None:
            continue
        words = zip(record.words, record.word_tags, strict=True)
        spoken = record.spoken_language
        in_english = spoken == "eng" if spoken else english or record.language == "eng"
        classes = [found for word, tags in words for found in classes_of(word, tags, in_english)]
        for token, found in zip(record.tokens, classes, strict=True):
            if found.certain:
                seen[token][found.name] += 1
        tagged.append((record, record.tokens, classes))
    commonest = {token: counts.most_common(1)[0][0] for token, counts in seen.items()}
    for record, tokens, classes in tagged:
        pairs = list(zip(tokens, classes, strict=True))
        nearby = {token: found.name for token, found in reversed(pairs) if found.certain}
        record.tags = tuple(
            found.name if found.certain else nearby.get(token) or commonest.get(token, found.name)
            for token, found in pairs
        )


def align_relations(records: Sequence[Record], tokenize: Tokenizer) -> None:
    """Give `relations` to every record that has `word_relations`."""

    @cache
    def relations_of(word: str, labels: tuple[str, ...]) -> list[str]:
        return _word_relations(tokenize(word), labels)

    for record in records:
        if record.word_relations is not None:
            words = zip(record.words, record.word_relations, strict=True)
            record.relations = tuple(found for word, labels in words for found in relations_of(word, labels))


def _word_relations(tokens: list[str], labels: tuple[str, ...]) -> list[str]:
    """Return a label for each token of one word. Clitics have their own, and a compound's parts share one."""
    if len(tokens) == len(labels):
        return list(labels)
    relations = ["" if is_word(token) or token == UNKNOWN else "punct" for token in tokens]
    places, left = [i for i, token in enumerate(tokens) if is_word(token)], list(labels)
    while len(places) > 1 and tokens[places[-1]] in _ENGLISH_ENDINGS:
        place = places.pop()
        if len(left) > 1 or (
            left and tokens[place] not in CLITICS
        ):  # "gonna" may be one word, as "teddy bear" is
            relations[place] = left.pop() if len(left) > 1 else left[0]
    for number, place in enumerate(places if left else ()):
        relations[place] = left[number if len(left) == len(places) else 0]
    return relations


def _word_classes(tokens: list[str], tags: WordTags, english: bool) -> list[_Class]:
    """A class for each token of one word of the transcript."""
    classes = [_Class("other", certain=not is_word(token)) for token in tokens]
    places = [i for i, token in enumerate(tokens) if is_word(token) or (english and i and token == "'")]
    if not tags or not places:
        return classes

    def class_at(place: int, tag: SourceTag) -> str:
        return class_of_universal(tag, tokens[place], english=english)

    left = list(tags)
    while english and len(places) > 1 and tokens[places[-1]] in _ENGLISH_ENDINGS:
        place = places.pop()
        own = left.pop() if len(left) > 1 else _untagged_ending(tokens[place], tokens[place - 1], left[0])
        classes[place] = _Class(class_at(place, own))
    if len(places) > 1 and len(left) == 1 and len(places) == len(left[0].parts):
        left = list(map(SourceTag, left[0].parts))
    if len(places) == 1 or len(places) == len(left):
        for place, tag in zip(places, left, strict=False):
            classes[place] = _Class(class_at(place, tag))
    else:  # one tag for "a_lot_of" or "teddy_bear": only a final noun is sure to share it
        for place in places:
            name = class_at(place, left[0])
            head = place == places[-1] and tokens[place] != "you"  # %mor calls "thank_you" a noun
            classes[place] = _Class(name, certain=name == "noun" and head)
    if english:
        for place, token in enumerate(tokens):
            if (contracted := class_of_contraction(token)) and (token not in ("na", "ta") or place):
                classes[place] = _Class(contracted)
        if tokens == ["got", "ta"]:
            classes[0] = _Class("verb")
        elif tokens == ["can", "not"]:
            classes = [_Class("function"), _Class("adverb")]
    return classes


def _untagged_ending(ending: str, host: str, host_tag: SourceTag) -> SourceTag:
    """childes-db tags no clitic, and older %mor tiers no possessive."""
    possessive = ending == "'" or (ending == "'s" and host_tag.category in ("NOUN", "PROPN", "ADJ"))
    return SourceTag("PART" if possessive or (host, ending) == ("let", "'s") else "AUX")
