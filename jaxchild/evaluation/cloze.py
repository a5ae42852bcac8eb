"""Filling blanks: does a model expect a noun or a verb in each, and which words does it find likeliest?

For speed, a judge has a filler scored only until a bound shows that it cannot change the answer.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxchild.data.corpus import WORD_CLASSES, Corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation import word_classes
from jaxchild.evaluation.scoring import Scorer, Sentence, score_sentences
from jaxchild.evaluation.statistics import mean_of_shares

CLOZE_CLASSES = ("noun", "verb")
TOLERANCE = 0.05
# So many of the likeliest fillers are scored in full first. The others' bounds are compared with them.
_FIRST_FILLERS = 24
# Skipped fillers may use only this share of the allowance. The slack saves many rounds of a few rows each.
_SET_ASIDE = 0.97
_FILLERS_PER_ROUND = 512

Chosen = Int[np.ndarray, " chosen"]
# Which words count as nouns and which as verbs: among all fillers, and perhaps among the typical ones.
Sides = Bool[np.ndarray, "question 2 word"]


class Blank(NamedTuple):
    tokens: Sentence
    position: int


class Filling(NamedTuple):
    """The whole sentence's loss under each word, up to a constant that all the words share.

    Where `exact` is false, `losses` is a lower bound, such as the loss of the tokens scored so far.
    """

    losses: Float[np.ndarray, " word"]
    exact: Bool[np.ndarray, " word"]


Judge = Callable[[int, Filling], Generator[Chosen, None, Any]]
"""Takes a blank's number and filling, yields the words to score further, and at last returns its verdict.

After each yield, the search updates those words' entries in the filling. A loss may still be only a bound,
but becomes exact if the judge keeps asking for it.
"""


@runtime_checkable
class BlankSearch(Protocol):
    """What `model.cloze_search()` gives. It is faster than a scorer, as it shares work between fillers."""

    def verdicts(self, blanks: Sequence[Blank], words: Sentence, judge: Judge) -> list[Any]: ...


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
    """Return Wang et al.'s noun-or-verb `clozes`, and their `fillers` with each one's class.

    Args:
        corpus: a corpus with word classes.
        vocabulary: the model's. Clozes and fillers hold only its words. With subwords or characters,
            those are its `cloze_words`.
        split: where the clozes come from.
        share_of: a filler's commonest class must have 90% of its noun and verb tags, as in the authors'
            code, or with "all" 90% of all its tags, as their appendix says.

    Example:
        make_clozes(run.corpus, run.vocabulary).fillers["ball"]
    """
    among = {"nouns_and_verbs": CLOZE_CLASSES, "all": WORD_CLASSES}
    if share_of not in among:
        raise unknown_name("share_of", share_of, among)
    counts, vocabulary = word_classes.tag_counts(corpus.split("train")), vocabulary.cloze_words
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
    """Return how often a model expects the right class, and in `.robust` on typical words alone.

    Args:
        cloze_set: what `make_clozes` gives.
        score: a scorer, or `model.cloze_search()`, which is far faster.
        tolerance: the most that any `noun_probability` may be off by. The answers are exact whatever it is.

    Example:
        >>> score_clozes(make_clozes(run.corpus, run.vocabulary), run.model(0).cloze_search()).accuracy
    """
    judge = cloze_judge(cloze_set, tolerance)
    answers = _verdicts(score, blanks_of(cloze_set.clozes), tuple(cloze_set.fillers), judge)
    return ClozeResults.of([each[0] for each in answers], [each[1] for each in answers if len(each) > 1])


def top_fillers(
    score: Scorer | BlankSearch, tokens: Sequence[str], position: int, words: Sequence[str], count: int = 5
) -> list[tuple[str, float]]:
    """Return the likeliest words for a blank, in order, with their probabilities (the paper's Table 5).

    Args:
        score: a scorer, or `model.cloze_search()`.
        tokens: the sentence. Whatever stands at `position`, from 0, is replaced.
        words: the candidates. Each is scored in full, and their probabilities sum to 1.
        count: how many to return.

    Example:
        >>> top_fillers(model.cloze_search(), ["where", "is", "the", "_", "?"], 3, ["ball", "go"])
    """
    if isinstance(tokens, str) or not 0 <= position < len(tokens) or not len(words):
        raise InputError("Give a list of tokens, the blank's position in it from 0, and some words to try.")
    distinct = tuple(dict.fromkeys(words))
    return _verdicts(score, [Blank(tuple(tokens), position)], distinct, ranking_judge(distinct, count))[0]


def blanks_of(clozes: Iterable[Cloze]) -> list[Blank]:
    return [Blank(cloze.tokens, cloze.position) for cloze in clozes]


def _verdicts(score: Scorer | BlankSearch, blanks: list[Blank], words: Sentence, judge: Judge) -> list[Any]:
    if isinstance(score, BlankSearch):
        return score.verdicts(blanks, words, judge)
    filled = ([(*tokens[:at], word, *tokens[at + 1 :]) for word in words] for tokens, at in blanks)
    return [verdict_on(judge, number, score_sentences(score, each)) for number, each in enumerate(filled)]


def verdict_on(judge: Judge, number: int, losses: Float[np.ndarray, " word"]) -> Any:
    """Return the verdict on losses that are all exact."""
    return judge_together([judge(number, Filling(losses, np.ones(len(losses), bool)))], lambda *_: None)[0]


def judge_together(
    judging: Sequence[Generator[Chosen, None, Any]], refine: Callable[[Chosen, Chosen], None]
) -> list[Any]:
    """Return each judge's verdict. In each turn, one call of `refine(judges, words)` serves them all."""
    found: dict[int, Any] = {}
    while True:
        asked = {}
        for index, judge in enumerate(judging):
            if index not in found:
                try:
                    asked[index] = next(judge)
                except StopIteration as end:
                    found[index] = end.value
        if not asked:
            return [found[index] for index in range(len(judging))]
        chosen = list(asked.values())
        refine(np.repeat(list(asked), list(map(len, chosen))), np.concatenate(chosen))


def finish(filling: Filling, chosen: Chosen) -> Iterator[Chosen]:
    """Keep asking for the chosen words until their losses are all exact."""
    while len(chosen := chosen[~filling.exact[chosen]]):
        yield chosen


def ranking_judge(words: Sentence, count: int) -> Judge:
    """A judge that has every word scored in full, and returns the likeliest with their probabilities."""

    def judge(_: int, filling: Filling) -> Generator[Chosen, None, list[tuple[str, float]]]:
        yield from finish(filling, np.arange(len(words)))
        shares = _weights(filling, filling.exact)
        shares /= shares.sum()
        return [(words[index], float(shares[index])) for index in np.argsort(-shares, kind="stable")[:count]]

    return judge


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


def _weights(filling: Filling, among: Bool[np.ndarray, " word"]) -> Float[np.ndarray, " word"]:
    """Probabilities, or upper bounds on them, scaled so that the best exact one `among` those is 1."""
    if not np.isfinite(filling.losses).all():
        raise InputError("The model gave a loss that is not finite. Its training diverged: lower the rate.")
    # The cap only stops an overflow: in any ratio, a weight of e^500 is as good as infinite.
    return np.exp(np.minimum(filling.losses[filling.exact & among].min() - filling.losses, 500))


def _weigh(filling: Filling, sides: Sides) -> Float[np.ndarray, "question 2 word"]:
    """Return each class's weights, with 0 for the words outside it."""
    return np.array([own * _weights(filling, among=own[0] | own[1]) for own in sides])


def _unsettled(filling: Filling, sides: Sides, tolerance: float) -> Chosen:
    """Return the fillers to score further: none once they can change no answer by `tolerance`."""
    weight, pending = _weigh(filling, sides), np.flatnonzero(~filling.exact)
    scored = (weight @ filling.exact).tolist()
    both = [(_allowance(noun, verb, tolerance), _allowance(verb, noun, tolerance)) for noun, verb in scored]
    allowances = np.array(both)[..., None]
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
    scored, unscored = (weight @ filling.exact).tolist(), (weight @ ~filling.exact).tolist()
    for (nouns, verbs), (more_nouns, more_verbs) in zip(scored, unscored, strict=True):
        total = nouns + verbs
        highest, lowest = (nouns + more_nouns) / (total + more_nouns), nouns / (total + more_verbs)
        yield nouns / total, max(highest - nouns / total, nouns / total - lowest)
