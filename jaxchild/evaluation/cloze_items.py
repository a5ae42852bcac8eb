"""The cloze test's items: which tokens are blanked, and which words may fill them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jaxchild.data.corpus import WORD_CLASSES, Corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation.scoring import Sentence
from jaxchild.evaluation.word_classes import (
    ATYPICAL_IN_CLOZE,
    commonest_class,
    is_atypical,
    is_unambiguous,
    tag_counts,
)

CLOZE_CLASSES = ("noun", "verb")


class Cloze(NamedTuple):
    """`tokens[position]` is blanked, and tagged `word_class` there. `utterance` indexes the split."""

    utterance: int
    tokens: Sentence
    position: int
    word_class: str

    @property
    def word(self) -> str:
        return self.tokens[self.position]

    @property
    def is_typical(self) -> bool:
        """Whether the cloze belongs to the robustness set."""
        return not is_atypical(self.word, ATYPICAL_IN_CLOZE)

    def __str__(self) -> str:
        return " ".join((*self.tokens[: self.position], "___", *self.tokens[self.position + 1 :]))


@dataclass(frozen=True)
class ClozeSet:
    """`fillers` maps each word that may fill a blank to `noun` or `verb`."""

    clozes: tuple[Cloze, ...] = field(repr=False)
    fillers: Mapping[str, str] = field(repr=False)


def make_clozes(
    corpus: Corpus,
    vocabulary: Vocabulary,
    split: str = "val",
    share_of: Literal["nouns_and_verbs", "all"] = "nouns_and_verbs",
) -> ClozeSet:
    """Make Wang et al.'s noun-or-verb clozes.

    Args:
        corpus: a corpus with word classes.
        vocabulary: the model's. Clozes and fillers hold only its words.
        split: where the clozes come from.
        share_of: a filler's commonest class must have 90% of its noun and verb tags, as in the authors'
            code, or with "all" 90% of all its tags, as their appendix says.

    Returns:
        The `clozes`, and the `fillers` with their classes.

    Example:
        score_clozes(make_clozes(run.corpus, run.vocabulary), run.model(seed=0).cloze_search()).accuracy
    """
    among = {"nouns_and_verbs": CLOZE_CLASSES, "all": WORD_CLASSES}
    if share_of not in among:
        raise unknown_name("share_of", share_of, among)
    counts = tag_counts(corpus.split("train"))
    if not counts:
        raise InputError(
            f"The corpus '{corpus.name}' has no word classes, or too few. Prepare it from transcripts that "
            "have tags, or with a tagger (see `jaxchild prepare --help`), and train again."
        )
    classes = {word: commonest_class(counts[word]) for word in vocabulary.words if word in counts}
    fillers = {
        word: name
        for word, name in classes.items()
        if name in CLOZE_CLASSES
        and word in vocabulary
        and is_unambiguous(counts[word], name, among[share_of])
    }
    heard = set(corpus.sentences("train"))
    clozes = [
        Cloze(index, utterance.tokens, position, tag)
        for index, utterance in enumerate(corpus.split(split))
        if utterance.tags
        and sum(tag != "other" for tag in utterance.tags) >= 3
        and all(token in vocabulary for token in utterance.tokens)
        and utterance.tokens not in heard
        for position, (token, tag) in enumerate(zip(utterance.tokens, utterance.tags, strict=True))
        if tag in CLOZE_CLASSES and token in fillers
    ]
    if not clozes or set(fillers.values()) != set(CLOZE_CLASSES):
        raise InputError(
            f"The corpus '{corpus.name}' gives no clozes. They need nouns and verbs in training, and tagged "
            f"'{split}' utterances of three or more known words that training lacks. Use more speech."
        )
    return ClozeSet(tuple(clozes), fillers)
