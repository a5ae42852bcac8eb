"""Scoring the words that may fill a blank, all at once or only as far as a judge asks."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxchild.errors import InputError
from jaxchild.evaluation.scoring import Scorer, Sentence, score_sentences

Chosen = Int[np.ndarray, " chosen"]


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


def top_fillers(
    score: Scorer | BlankSearch, tokens: Sequence[str], position: int, words: Sequence[str], count: int = 5
) -> list[tuple[str, float]]:
    """Rank the words that might fill a blank, as in the paper's Table 5. Every word is scored in full.

    Args:
        score: a scorer, or `model.cloze_search()`.
        tokens: the sentence. Whatever stands at `position`, from 0, is replaced.
        words: the candidates.
        count: how many to return.

    Returns:
        The likeliest words with their probabilities among `words`, likeliest first.

    Example:
        >>> top_fillers(model.cloze_search(), ["where", "is", "the", "_", "?"], 3, ["ball", "go"])
    """
    if isinstance(tokens, str) or not 0 <= position < len(tokens) or not len(words):
        raise InputError("Give a list of tokens, the blank's position in it from 0, and some words to try.")
    distinct = tuple(dict.fromkeys(words))
    return verdicts(score, [Blank(tuple(tokens), position)], distinct, ranking_judge(distinct, count))[0]


def ranking_judge(words: Sentence, count: int) -> Judge:
    """A judge that has every word scored in full, and returns the likeliest with their probabilities."""

    def judge(_: int, filling: Filling) -> Generator[Chosen, None, list[tuple[str, float]]]:
        yield from finish(filling, np.arange(len(words)))
        shares = weights(filling, filling.exact)
        shares /= shares.sum()
        return [(words[index], float(shares[index])) for index in np.argsort(-shares, kind="stable")[:count]]

    return judge


def verdicts(
    score: Scorer | BlankSearch, blanks: Sequence[Blank], words: Sentence, judge: Judge
) -> list[Any]:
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


def weights(filling: Filling, among: Bool[np.ndarray, " word"]) -> Float[np.ndarray, " word"]:
    """Probabilities, or upper bounds on them, scaled so that the best exact one `among` those is 1."""
    if not np.isfinite(filling.losses).all():
        raise InputError("The model gave a loss that is not finite. Its training diverged: lower the rate.")
    # The cap only stops an overflow: in any ratio, a weight of e^500 is as good as infinite.
    return np.exp(np.minimum(filling.losses[filling.exact & among].min() - filling.losses, 500))
