"""Each token's lemma, features, relation and head, as Universal Dependencies writes them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from data_pipelines.records import Analysis, Record
from data_pipelines.tagging import ENGLISH_ENDINGS, is_word, tag_of_mor
from jaxchild.data.tokenizer import CLITICS, UNKNOWN, tokenizer_for

# The marks of %mor, in lower case. UD-style tiers use the values themselves, and classic ones also these.
_CLASSIC = {
    "sg": "sing", "pl": "plur", "m": "masc", "f": "fem", "presp": "pres-part", "prog": "pres-part",
    "ing": "pres-part", "pastp": "past-part", "pp": "past-part", "gerund": "ger", "pret": "past",
    "cond": "cnd", "subj": "sub", "cp": "cmp", "sp": "sup",
}  # fmt: skip
_VALUES = {
    "Number": "sing plur dual", "Gender": "masc fem neut", "Case": "nom acc dat gen ins loc voc abl",
    "VerbForm": "fin inf part ger", "Mood": "ind imp sub cnd", "Tense": "pres past fut pqp",
    "Degree": "pos cmp sup dim", "PronType": "prs art dem int rel tot emp", "Definite": "def",
}  # fmt: skip
_FEATURE_OF = {value: name for name, values in _VALUES.items() for value in values.split()}
_PERSON_AND_NUMBER = re.compile(r"[sp][123]?|[123]+[sp]")


def read_mor(piece: str, ud_style: bool) -> tuple[str, str, bool]:
    """Return the lemma and features of a word or clitic in %mor, such as `v|go-3S`, and if it is a noun."""
    category, _, body = piece.lower().partition("|")
    prefixes, _, category = category.rpartition("#")
    # A compound, such as +n|pan+n|cake-PL, is inflected at its end. A translation may follow "=".
    parts = [re.split("[-&]", part.rpartition("|")[2]) for part in body.partition("=")[0].split("+")]
    lemma = prefixes.replace("#", "") + "".join(stem for stem, *_ in parts).replace("–", "-")
    written = re.findall(r"[^\W_]+", " ".join(parts[-1][1:]))
    marks = [each for mark in written for each in _CLASSIC.get(mark, mark).split("-")]
    universal = tag_of_mor(category, ud_style=ud_style).category
    found = _features(marks, universal, ud_style)
    if is_noun := universal in ("NOUN", "PROPN"):  # %mor leaves the singular unmarked
        found.setdefault("Number", {"plur" if category == "n:pt" else "sing"})
    features = (f"{name}={','.join(sorted(map(str.capitalize, found[name])))}" for name in sorted(found))
    return lemma, "|".join(features), is_noun


def _features(marks: list[str], universal: str, ud_style: bool) -> dict[str, set[str]]:
    """Return the values of each feature. Marks that are not known here are the values of `Other`.

    The program that writes UD-style %mor fills every gap with a default: singular, first person, definite.
    They are left out wherever they may be mere defaults.
    """
    found: dict[str, set[str]] = defaultdict(set)
    is_verb = universal in ("VERB", "AUX")
    for place, mark in enumerate(marks):
        name = _FEATURE_OF.get(mark, "Other")
        # On a determiner, UD-style %mor gives the person and number of the possessor.
        if _PERSON_AND_NUMBER.fullmatch(mark) and not (ud_style and universal == "DET"):
            persons = mark.strip("sp") if is_verb or "prs" in marks or not ud_style else ""
            if persons:
                found["Person"].update(persons)
            if persons or "p" in mark or not ud_style:
                found["Number"].add("plur" if "p" in mark else "sing")
        elif mark == "ind" and not is_verb:
            found["Definite" if "art" in marks else "PronType"].add(mark)
        elif mark == "imp" and any(_FEATURE_OF.get(later) == "Mood" for later in marks[place + 1 :]):
            found["Aspect"].add(mark)  # the imperfective stands before the mood, and the imperfect after it
        elif mark == "imp" and "Mood" in found:
            found["Tense"].add(mark)
        elif mark != "def" or universal != "DET" or "art" in marks:
            found[name].add(mark)
    return found


def add_morphology(records: Sequence[Record], tokenizer: Mapping[str, Any]) -> None:
    """Spread the analyses of each record's words over its tokens."""

    @cache
    def shares_of(word: str, count: int, is_noun: bool) -> list[tuple[int | None, bool, str]]:
        return _shares(tokenizer_for(tokenizer)(word), count, is_noun)

    for record in records:
        if record.analyses is None:
            continue
        lemmas, features, relations, heads = [], [], [], []
        places: dict[int | None, int | None] = {0: 0}  # from the transcript's numbers to the tokens'
        for word, analyses in zip(record.words, record.analyses, strict=True):
            is_noun = bool(analyses) and analyses[0].is_noun
            for index, is_main, default in shares_of(word, len(analyses), is_noun):
                analysis = Analysis() if index is None else analyses[index]
                lemmas.append(analysis.lemma if is_main else "")
                features.append(analysis.features if is_main else "")
                relations.append(analysis.relation or default)
                heads.append(analysis.head)
                if is_main and analysis.number:
                    places[analysis.number] = len(heads)
        record.lemmas, record.features = (tuple(each) if any(each) else None for each in (lemmas, features))
        if any(analysis.relation for analyses in record.analyses for analysis in analyses):
            # A head that has no token, such as an omitted word, is lost: no other word stands in for it.
            found = (places.get(head) for head in heads)
            record.heads = tuple(None if head == own else head for own, head in enumerate(found, 1))
            record.relations = tuple(relations)


def _shares(tokens: list[str], count: int, is_noun: bool) -> list[tuple[int | None, bool, str]]:
    """Share out one word's `count` analyses. Clitics have their own, and a compound's parts have one.

    Returns:
        For each token: the index of its analysis, whether it is the main one of the tokens that have that
        analysis, and its relation if it has none.
    """
    owners: list[int | None] = list(range(count)) if len(tokens) == count else [None] * len(tokens)
    places = [] if len(tokens) == count else [i for i, token in enumerate(tokens) if is_word(token)]
    while len(places) > 1 and tokens[places[-1]] in ENGLISH_ENDINGS:
        place = places.pop()
        if count > 1:
            owners[place] = count = count - 1
        elif count and tokens[place] not in CLITICS:  # the transcript has "gonna" as one word
            owners[place] = 0
    for number, place in enumerate(places if count else ()):
        owners[place] = number if count == len(places) else 0
    # The main part of "teddy_bear" is the last, and of "has_to" the first.
    order = range(len(tokens)) if is_noun else reversed(range(len(tokens)))
    main = {owners[place]: place for place in order}
    defaults = ("" if is_word(token) or token == UNKNOWN else "punct" for token in tokens)
    return [(owners[i], main[owners[i]] == i, default) for i, default in enumerate(defaults)]
