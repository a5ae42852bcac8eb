"""The cloze test: does a model expect a noun or a verb in each blank?

For speed, a filler is scored only until a bound shows that it cannot change the answer.
"""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxchild.data.corpus import WORD_CLASSES, Corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation import word_classes
from jaxchild.evaluation.blanks import Blank, BlankSearch, Chosen, Filling, Judge, finish, verdicts, weights
from jaxchild.evaluation.scoring import Scorer, Sentence
from jaxchild.evaluation.statistics import mean_of_shares

CLOZE_CLASSES = ("noun", "verb")
TOLERANCE = 0.05
# So many of the likeliest fillers are scored in full first. The others' bounds are compared with them.
_FIRST_FILLERS = 24
# Skipped fillers may use only this share of the allowance. The slack saves many rounds of a few rows each.
_SET_ASIDE = 0.97
_FILLERS_PER_ROUND = 512

# Which words count as nouns and which as verbs: among all fillers, and perhaps among the typical ones.
Sides = Bool[np.ndarray, "question 2 word"]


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
        """Whether the cloze also counts in the `robust` results, which leave out words such as "is"."""
        return _is_typical(self.word)

    def __str__(self) -> str:
        return " ".join((*self.tokens[: self.position], "___", *self.tokens[self.position + 1 :]))


@dataclass(frozen=True)
class ClozeSet:
    """`fillers` maps each word that may fill a blank to `noun` or `verb`."""

    clozes: tuple[Cloze, ...] = field(repr=False)
    fillers: Mapping[str, str] = field(repr=False)


class ClozeAnswer(NamedTuple):
    """The nouns' share of the probability is within `error_bound` of `noun_probability`."""

    cloze: Cloze
    noun_probability: float
    error_bound: float

    @property
    def predicted(self) -> str:
        if abs(self.noun_probability - 0.5) < 1e-12:
            return "tie"
        return "noun" if self.noun_probability > 0.5 else "verb"

    @property
    def credit(self) -> float:
        return 0.5 if self.predicted == "tie" else float(self.predicted == self.cloze.word_class)


@dataclass(frozen=True)
class ClozeResults:
    """`majority` is the accuracy of always giving the commoner class. `low` and `high` are a 95% interval."""

    accuracy: float
    low: float
    high: float
    majority: float
    answers: tuple[ClozeAnswer, ...] = field(repr=False)
    robust: "ClozeResults | None" = None

    @classmethod
    def of(cls, answers: Sequence[ClozeAnswer], robust: Sequence[ClozeAnswer] = ()) -> "ClozeResults":
        nouns = sum(answer.cloze.word_class == "noun" for answer in answers) / len(answers)
        accuracy = mean_of_shares([sum(answer.credit for answer in answers)], [len(answers)])
        return cls(*accuracy, max(nouns, 1 - nouns), tuple(answers), cls.of(robust) if robust else None)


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
    counts = word_classes.tag_counts(corpus.split("train"))
    if not counts:
        raise InputError(
            f"The corpus '{corpus.name}' has no word classes, or too few. Prepare it from transcripts that "
            "have tags, or with a tagger (see `jaxchild prepare --help`), and train again."
        )
    fillers = {
        word: name
        for word in vocabulary.words
        if word in counts
        and word in vocabulary
        and (name := word_classes.commonest_class(counts[word])) in CLOZE_CLASSES
        and word_classes.is_unambiguous(counts[word], name, among[share_of])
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


def score_clozes(
    cloze_set: ClozeSet, score: Scorer | BlankSearch, tolerance: float = TOLERANCE
) -> ClozeResults:
    """Ask whether a model expects a noun or a verb in each blank.

    Args:
        cloze_set: what `make_clozes` gives.
        score: a scorer, or `model.cloze_search()`, which is far faster.
        tolerance: the most that any `noun_probability` may be off by. The answers are exact whatever it is.

    Returns:
        The accuracy and each answer, and in `.robust` those of the typical clozes and fillers alone.

    Example:
        >>> score_clozes(make_clozes(run.corpus, run.vocabulary), run.model(0).cloze_search()).accuracy
    """
    judge = cloze_judge(cloze_set, tolerance)
    return gather_answers(verdicts(score, blanks_of(cloze_set.clozes), tuple(cloze_set.fillers), judge))


def blanks_of(clozes: Iterable[Cloze]) -> list[Blank]:
    return [Blank(cloze.tokens, cloze.position) for cloze in clozes]


def gather_answers(answers: Iterable[Sequence[ClozeAnswer]]) -> ClozeResults:
    found = list(answers)
    return ClozeResults.of([each[0] for each in found], [each[1] for each in found if len(each) > 1])


def cloze_judge(cloze_set: ClozeSet, tolerance: float) -> Judge:
    """A judge that answers a cloze and, if it is typical, answers it again with only the typical fillers."""
    check_tolerance(tolerance)
    words = tuple(cloze_set.fillers)
    places = {word: place for place, word in enumerate(words)}
    usually_noun = np.array([cloze_set.fillers[word] == "noun" for word in words])
    typical = np.array([_is_typical(word) for word in words])

    def judge(number: int, filling: Filling) -> Generator[Chosen, None, list[ClozeAnswer]]:
        cloze = cloze_set.clozes[number]
        is_noun = usually_noun.copy()
        is_noun[places[cloze.word]] = cloze.word_class == "noun"
        classes = np.array([is_noun, ~is_noun])
        sides = np.array([classes, classes & typical[None]][: 1 + cloze.is_typical])
        if not filling.exact.all():
            likeliest = np.argsort(filling.losses)[:_FIRST_FILLERS]
            yield from finish(filling, np.union1d(likeliest, [places[cloze.word]]))
            while len(chosen := _unsettled(filling, sides, tolerance)):
                yield chosen
        return [ClozeAnswer(cloze, *share) for share in _noun_shares(filling, sides)]

    return judge


def check_tolerance(tolerance: float) -> None:
    if not 0 <= tolerance < 0.5:
        raise InputError(f"The cloze tolerance must be at least 0 and under 0.5, not {tolerance}.")


def _is_typical(word: str) -> bool:
    return not word_classes.is_atypical(word, word_classes.ATYPICAL_IN_CLOZE)


def _weigh(filling: Filling, sides: Sides) -> Float[np.ndarray, "question 2 word"]:
    """Return each class's weights, with 0 for the words outside it."""
    return np.array([own * weights(filling, among=own[0] | own[1]) for own in sides])


def _unsettled(filling: Filling, sides: Sides, tolerance: float) -> Int[np.ndarray, " chosen"]:
    """Return the fillers to score further: none once they can change no answer by `tolerance`."""
    weight, pending = _weigh(filling, sides), np.flatnonzero(~filling.exact)
    allowances = np.array(
        [
            [_allowance(nouns, verbs, tolerance), _allowance(verbs, nouns, tolerance)]
            for nouns, verbs in (weight @ filling.exact).tolist()
        ]
    )[..., None]
    pending = pending[np.argsort(-filling.losses[pending])]
    set_aside = weight.take(pending, axis=2).cumsum(axis=2)
    is_wanted = (set_aside[..., -1:] >= allowances) & (set_aside >= _SET_ASIDE * allowances)
    # Score the likeliest first: once their weights are known, the others may not matter.
    return pending[(is_wanted & sides.take(pending, axis=2)).any(axis=(0, 1))][::-1][:_FILLERS_PER_ROUND]


def _allowance(own: float, other: float, tolerance: float) -> float:
    """The most weight that a class's unscored fillers may have.

    With less, its share of the probability cannot rise by `tolerance`, nor can it overtake the other class.
    """
    total = own + other
    excess = other / total - tolerance
    within_tolerance = total * tolerance / excess if excess > 0 else np.inf
    return within_tolerance if own > other else min(within_tolerance, other - own)


def _noun_shares(filling: Filling, sides: Sides) -> Iterator[tuple[float, float]]:
    """The nouns' share among the fillers scored in full, and how far the others could move it."""
    weight = _weigh(filling, sides)
    for (nouns, verbs), (more_nouns, more_verbs) in zip(
        (weight @ filling.exact).tolist(), (weight @ ~filling.exact).tolist(), strict=True
    ):
        total = nouns + verbs
        highest, lowest = (nouns + more_nouns) / (total + more_nouns), nouns / (total + more_verbs)
        yield nouns / total, max(highest - nouns / total, nouns / total - lowest)
