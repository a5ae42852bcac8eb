"""Which class a word belongs to, the words that the paper sets aside, and whether a corpus is English."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

from jaxchild.data.corpus import WORD_CLASSES, Utterance

# The words that Wang et al. set aside. spaCy also splits off clitics that lack their apostrophe.
ATYPICAL = frozenset[str]().union(
    ("'s", "s", "'", "n't", "nt"),
    ("be", "am", "is", "are", "was", "were", "been", "being", "'m", "m", "'re", "re", "ai"),
    ("i'm", "you're", "he's", "she's", "it's", "we're", "they're", "that's", "there's", "here's"),
    ("what's", "where's", "who's", "let's", "lets"),
    ("lot", "lots", "bit", "one", "help", "looking", "rub", "boop", "bye", "love", "<unk>"),
)
ATYPICAL_IN_CLOZE = ATYPICAL.union(
    ("do", "does", "did", "done", "doing"), ("have", "'ve", "ve"), ("will", "'ll", "ll")
)
_COMMON_IN_ENGLISH = frozenset[str]().union(
    ("the", "a", "an", "and", "to", "of", "in", "on", "with", "for", "at", "by", "not", "some"),
    ("is", "are", "was", "were", "be", "do", "does", "did", "have", "has", "can", "will"),
    ("i", "you", "he", "she", "it", "we", "they", "me", "my", "your", "our"),
    ("this", "that", "these", "those", "there", "here", "what", "who", "where"),
)


def is_atypical(word: str, words: frozenset[str] = ATYPICAL) -> bool:
    # The authors' splits keep the curly apostrophe.
    return word.replace("’", "'") in words


def is_english(words_by_frequency: Iterable[str]) -> bool:
    """Whether over a third of the 20 commonest words are English function words, as most are in English.

    It goes by the words, as transcripts often declare no language, or mix a little English into another.
    """
    commonest = list(islice((word for word in words_by_frequency if word[:1].isalpha()), 20))
    return 3 * sum(word.lower() in _COMMON_IN_ENGLISH for word in commonest) > len(commonest)


def is_tagged(utterances: Sequence[Utterance]) -> bool:
    """Whether at least a third of the words have a class. With fewer, results by class would mislead."""
    classed = sum(len(each.tags) - each.tags.count("other") for each in utterances if each.tags)
    words = sum(token[-1:].isalnum() for each in utterances for token in each.tokens)
    return classed > 0 and 3 * classed >= words


def tag_counts(utterances: Sequence[Utterance]) -> dict[str, Counter[str]]:
    """How often each word has each tag. It is empty if too few words are tagged."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for utterance in utterances if is_tagged(utterances) else ():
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
