"""Which class a word belongs to, by its tags, and the words that the paper sets aside."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from jaxchild.data.corpus import WORD_CLASSES, Utterance

# Each clitic is listed as spaCy splits it both with and without its apostrophe.
ATYPICAL = frozenset(
    [
        *("'s", "s", "'", "n't", "nt"),
        *("be", "am", "is", "are", "was", "were", "been", "being", "'m", "m", "'re", "re", "ai"),
        *("i'm", "you're", "he's", "she's", "it's", "we're", "they're", "that's", "there's", "here's"),
        *("what's", "where's", "who's", "let's", "lets"),
        *("lot", "lots", "bit", "one", "help", "looking", "rub", "boop", "bye", "love", "<unk>"),
    ]
)
ATYPICAL_IN_CLOZE = ATYPICAL | {
    "do",
    "does",
    "did",
    "done",
    "doing",
    "have",
    "'ve",
    "ve",
    "will",
    "'ll",
    "ll",
}
# What tokenising leaves of gonna, wanna, gotta, lemme, gimme, can't, won't and shan't.
FRAGMENTS = frozenset(["gon", "wan", "na", "ta", "lem", "gim", "ca", "wo", "sha", "'d"])


def is_atypical(word: str, words: frozenset[str] = ATYPICAL) -> bool:
    # The authors' splits keep the curly apostrophe.
    return word.replace("’", "'") in words


def tag_counts(utterances: Iterable[Utterance]) -> dict[str, Counter[str]]:
    """How often each word has each tag. Untagged utterances add nothing."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for utterance in utterances:
        if utterance.tags:
            for token, tag in zip(utterance.tokens, utterance.tags, strict=True):
                counts[token][tag] += 1
    return dict(counts)


def commonest_class(counts: Counter[str]) -> str | None:
    """A tie goes to the class that comes first in `WORD_CLASSES`, whatever the order of the corpus."""
    return max(WORD_CLASSES, key=counts.__getitem__) if counts else None


def is_unambiguous(counts: Counter[str], word_class: str, among: Iterable[str] = WORD_CLASSES) -> bool:
    """Whether `word_class` has 90% or more of the word's tags `among` those classes."""
    return 10 * counts[word_class] >= 9 * sum(counts[name] for name in among)
