"""Scoring the words that may fill one blank, all at once or a little at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxchild.errors import InputError
from jaxchild.evaluation.scoring import Scorer, Sentence, score_sentences


class Filling(Protocol):
    """The whole sentence's loss under each word, up to a constant that all the words share.

    Where `exact` is false, `losses` is a lower bound, such as the loss of the tokens scored so far. `refine`
    tightens the chosen bounds, and makes them exact after finitely many calls.
    """

    losses: Float[np.ndarray, " word"]
    exact: Bool[np.ndarray, " word"]

    def refine(self, chosen: Int[np.ndarray, " chosen"]) -> None: ...


@runtime_checkable
class BlankSearch(Protocol):
    """A faster stand-in for a scorer, which knows the model's structure."""

    def fill(self, tokens: Sentence, position: int, words: Sentence) -> Filling: ...


@dataclass
class ExactFilling:
    losses: Float[np.ndarray, " word"]

    def __post_init__(self) -> None:
        self.exact = np.ones(len(self.losses), bool)

    def refine(self, chosen: Int[np.ndarray, " chosen"]) -> None:
        """Nothing is left to score."""


def fill(score: Scorer | BlankSearch, tokens: Sentence, position: int, words: Sentence) -> Filling:
    if isinstance(score, BlankSearch):
        return score.fill(tokens, position, words)
    before, after = tokens[:position], tokens[position + 1 :]
    return ExactFilling(score_sentences(score, [(*before, word, *after) for word in words]))


def finish(filling: Filling, chosen: Int[np.ndarray, " chosen"]) -> None:
    while len(chosen := chosen[~filling.exact[chosen]]):
        filling.refine(chosen)


def weights(filling: Filling, among: Bool[np.ndarray, " word"]) -> Float[np.ndarray, " word"]:
    """Probabilities, or upper bounds on them, scaled so that the best exact one `among` those is 1."""
    if not np.isfinite(filling.losses).all():
        raise InputError("The model gave a loss that is not finite. Its training diverged: lower the rate.")
    # The cap only stops an overflow: in any ratio, a weight of e^500 is as good as infinite.
    return np.exp(np.minimum(filling.losses[filling.exact & among].min() - filling.losses, 500))


def top_fillers(
    score: Scorer | BlankSearch, tokens: Sequence[str], position: int, words: Sequence[str], count: int = 5
) -> list[tuple[str, float]]:
    """The likeliest of `words` in place of `tokens[position]`, with their probabilities (Table 5)."""
    if isinstance(tokens, str) or not 0 <= position < len(tokens) or not len(words):
        raise InputError("Give a list of tokens, the blank's position in it from 0, and some words to try.")
    distinct = tuple(dict.fromkeys(words))
    filling = fill(score, tuple(tokens), position, distinct)
    finish(filling, np.arange(len(distinct)))
    shares = weights(filling, filling.exact)
    shares /= shares.sum()
    return [(distinct[index], float(shares[index])) for index in np.argsort(-shares, kind="stable")[:count]]
