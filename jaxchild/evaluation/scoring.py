"""The scoring function that the evaluators take: sentences in, one loss each out."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Protocol

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError

Sentence = tuple[str, ...]
Scorer = Callable[[list[Sentence]], ArrayLike]
"""Maps sentences, each a tuple of tokens, to each one's summed loss in nats. Lower is more probable."""

_ROWS_AT_ONCE = 20_000


class TokenModel(Protocol):
    @property
    def vocabulary(self) -> Vocabulary: ...

    def token_losses(self, ids: Int[np.ndarray, "sentence time"]) -> Float[np.ndarray, "sentence time"]: ...


def sentence_scorer(model: TokenModel) -> Scorer:
    """The scorer of a model with `vocabulary` and `token_losses`: every position's loss, EOS's too."""

    def score(sentences: list[Sentence]) -> Float[np.ndarray, " sentence"]:
        totals = np.zeros(len(sentences))
        by_length = sorted(range(len(sentences)), key=lambda index: len(sentences[index]))
        # One very long sentence must not pad all the others.
        for _, group in groupby(by_length, key=lambda index: len(sentences[index]) // 32):
            members = list(group)
            for start in range(0, len(members), _ROWS_AT_ONCE):
                rows = members[start : start + _ROWS_AT_ONCE]
                losses = model.token_losses(model.vocabulary.encode([sentences[index] for index in rows]))
                # An exact sum, so that word order cannot break a true tie.
                totals[rows] = [math.fsum(row) for row in np.asarray(losses).tolist()]
        return totals

    return score


def score_sentences(score: Scorer, sentences: Sequence[Sentence]) -> Float[np.ndarray, " sentence"]:
    """Call `score` once for each distinct sentence, and refuse an answer that cannot be right."""
    distinct = list(dict.fromkeys(sentences))
    losses = np.asarray(score(list(distinct)), np.float64)
    if losses.shape != (len(distinct),):
        raise InputError(
            f"The scorer gave shape {losses.shape} for {len(distinct)} sentences. Return one loss for each."
        )
    if not np.isfinite(losses).all():
        first = int(np.argmin(np.isfinite(losses)))
        raise InputError(
            f"The scorer gave {losses[first]} for '{' '.join(distinct[first])}'. Return finite losses."
        )
    if losses.min(initial=0) < -1e-3:
        raise InputError(
            "The scorer gave negative numbers. Return losses, which are minus the log probabilities."
        )
    by_sentence = dict(zip(distinct, losses, strict=True))
    return np.array([by_sentence[sentence] for sentence in sentences])
