"""The one mapping from tags to the word classes of Wang et al., which are groups of Penn tags."""

from data_pipelines.records import UNKNOWN, SourceTag

_PENN_PREFIXES = {"NN": "noun", "VB": "verb", "JJ": "adjective", "RB": "adverb", "CD": "cardinal"}
_PENN_FUNCTION = frozenset(
    ["CC", "DT", "EX", "IN", "MD", "PDT", "POS", "PRP", "PRP$", "RP", "TO", "WDT", "WP", "WP$", "WRB"]
)

_UNIVERSAL = {
    "NOUN": "noun", "PROPN": "noun", "VERB": "verb", "AUX": "verb", "ADJ": "adjective", "ADV": "adverb",
    "NUM": "cardinal", "ADP": "function", "CCONJ": "function", "SCONJ": "function", "DET": "function",
    "PRON": "function", "PART": "function",
}  # fmt: skip

# The categories of CLAN's MOR grammars. A subcategory that is not listed follows its category.
_MOR = {
    "n": "NOUN", "v": "VERB", "part": "VERB", "ger": "VERB", "cop": "AUX", "aux": "AUX", "mod": "AUX",
    "adj": "ADJ", "adv": "ADV", "neg": "ADV", "post": "ADV", "num": "NUM", "det:num": "NUM", "det": "DET",
    "art": "DET", "qn": "DET", "pro": "PRON", "rel": "PRON", "prep": "ADP", "prepart": "ADP", "conj": "SCONJ",
    "comp": "SCONJ", "coord": "CCONJ", "inf": "PART", "poss": "PART", "ptl": "PART",
}  # fmt: skip


def _by_word(word_class: str, categories: str, words: str) -> dict[tuple[str, str], str]:
    return {(category, word): word_class for category in categories.split() for word in words.split()}


# Where Penn's conventions for English differ from those of UD or MOR.
_ENGLISH = {
    **_by_word("function", "AUX", "can ca could will wo 'll would 'd shall sha should may might must ought"),
    **_by_word("function", "ADV", "how when where why whenever wherever all both"),
    **_by_word("adverb", "PART AUX", "not n't"),
    **_by_word("adverb", "NOUN", "here there"),
    **_by_word("adverb", "PRON", "here"),
    **_by_word("adjective", "DET", "many much more most few less other several same"),
    **_by_word(
        "noun",
        "PRON",
        "one ones none something anything nothing everything someone anyone everyone "
        "somebody anybody nobody everybody",
    ),
}
# Automatic %mor tiers call these adverbs, particles or interjections. Penn has verbs, and TO.
_CONTRACTED = {
    **dict.fromkeys(("gon", "wanna", "hafta", "hasta", "hadta", "sposta", "useta"), "verb"),
    **dict.fromkeys(("na", "ta"), "function"),
}


def is_word(token: str) -> bool:
    return token != UNKNOWN and any(map(str.isalnum, token))


def class_of_penn(tag: str) -> str:
    return "function" if tag in _PENN_FUNCTION else _PENN_PREFIXES.get(tag[:2], "other")


def class_of_universal(tag: SourceTag, token: str, *, english: bool) -> str:
    usual = _UNIVERSAL.get(tag.category, "other")
    # English MOR also calls "do", "have to" and the like modals, and Penn does not.
    if tag.modal and not english and tag.lemma not in ("do", "have"):
        return "function"
    if not english or (token == "'d" and tag.lemma in ("do", "have")):
        return usual
    return _ENGLISH.get((tag.category, token), usual)


def class_of_contraction(token: str) -> str | None:
    """The class of a piece of "gonna", "hafta" and the like, whatever its tag."""
    return _CONTRACTED.get(token)


def universal_of_mor(category: str, *, ud_style: bool) -> str:
    """`part` is a particle in UD-style %mor and a participle in the classic kind, so the style matters."""
    if ud_style:
        return category.upper()
    category = category.rpartition("#")[2].lower()  # un#v is a verb with a prefix
    return _MOR.get(category) or _MOR.get(category.partition(":")[0], "X")


def tag_of_mor(category: str, *, ud_style: bool) -> SourceTag:
    return SourceTag(universal_of_mor(category, ud_style=ud_style), modal=category.partition(":")[0] == "mod")


def is_ud_style(categories: set[str]) -> bool:
    return not categories.isdisjoint(("noun", "verb", "pron", "adp", "propn", "intj", "cconj", "sconj"))
