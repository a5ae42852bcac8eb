"""The sets of words whose embeddings are plotted and scored, chosen by the corpus's own frequencies."""

from collections.abc import Callable, Collection, Mapping

from jaxchild.data.corpus import Corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.evaluation.word_classes import (
    ATYPICAL_IN_CLOZE,
    FRAGMENTS,
    commonest_class,
    is_atypical,
    is_unambiguous,
    tag_counts,
)

Categories = Mapping[str, Collection[str]]
VERB_CATEGORIES = ("transitive", "intransitive")
PAPER_CATEGORIES: Categories = {
    name: tuple(words.split())
    for name, words in {
        "transitive": "let make take say find show pick says watch use push throw",
        "intransitive": "go going gon come walk goes gone sit coming went work stand",
        "animals": "kitty bear bunny doggy duck cow",
        "vehicles": "train car truck cars boat trucks",
        "toys": "ball puzzle balloon balls blocks dolly",
        "food and drink": "water banana bread eggs egg milk",
        "clothing": "shoes socks shirt pants jacket sock",
        "body parts": "hand foot mouth hands head feet",
        "household": "cup bottle brush bucket spoon bag",
        "places": "beach farm library store playground park",
    }.items()
}
# Tags call these verbs, but they stand for no class. A list, such as the paper's, may still name them.
_UNTYPICAL_OF_CLASS = ATYPICAL_IN_CLOZE | FRAGMENTS


def choose_words(
    corpus: Corpus, vocabulary: Vocabulary, categories: Categories = PAPER_CATEGORIES
) -> dict[str, dict[str, str]]:
    """Choose the commonest words of each kind, for plotting and scoring embeddings.

    Args:
        corpus: its training split's tags give each word's class.
        vocabulary: the model's.
        categories: nouns by meaning, and verbs under `transitive` and `intransitive`. The paper's lists stand
            in for either kind if it has none.

    Returns:
        Up to three sets, each `{word: label}`: `nouns_and_verbs`, `word_classes` and `semantic`. A label
        needs two words, and a set two labels, or it is left out.

    Example:
        labels = choose_words(run.corpus, run.vocabulary)["word_classes"]
    """
    counts = tag_counts(corpus.split("train"))
    # The vocabulary is in order of falling frequency in training.
    words = [word for word in vocabulary.words if word in vocabulary and not is_atypical(word)]

    def commonest(size: int, belongs: Callable[[str], bool]) -> list[str]:
        return [word for word in words if belongs(word)][:size]

    def tagged(size: int, name: str) -> list[str]:
        return commonest(
            size,
            lambda word: (
                word in counts
                and is_unambiguous(counts[word], name)
                and not is_atypical(word, _UNTYPICAL_OF_CLASS)
            ),
        )

    def listed(size: int, members: Collection[str], name: str) -> list[str]:
        return commonest(
            size,
            lambda word: word in members and (word not in counts or commonest_class(counts[word]) == name),
        )

    verbs, meanings = (
        _lists(categories, are_verbs) or _lists(PAPER_CATEGORIES, are_verbs) for are_verbs in (True, False)
    )
    nouns = tagged(24, "noun") if counts else listed(24, set().union(*meanings.values()), "noun")
    groups = {
        "nouns_and_verbs": {"noun": nouns}
        | {f"{name} verb": listed(12, verbs[name], "verb") for name in verbs},
        "word_classes": {name: tagged(12, name) for name in ("noun", "verb", "adjective", "adverb")},
        "semantic": {name: listed(6, members, "noun") for name, members in meanings.items()},
    }
    sets = {name: _labelled(group) for name, group in groups.items()}
    return {name: labels for name, labels in sets.items() if len(set(labels.values())) >= 2}


def _lists(categories: Categories, are_verbs: bool) -> dict[str, set[str]]:
    """The verbs' lists or the nouns', without a word that is on two of them or names its own."""
    lists = {name: set(words) for name, words in categories.items() if (name in VERB_CATEGORIES) == are_verbs}
    return {
        name: words.difference(
            [name, name.removesuffix("s")], *(lists[other] for other in lists if other != name)
        )
        for name, words in lists.items()
    }


def _labelled(groups: Mapping[str, list[str]]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for label, words in groups.items():
        if len(fresh := [word for word in words if word not in labels]) >= 2:
            labels |= dict.fromkeys(fresh, label)
    return labels
