"""Which speech taught this? Regress the scores of many models on the groups of utterances that each heard."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from math import fsum
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxchild.errors import InputError
from jaxchild.evaluation.statistics import as_numbers, jackknife

Heard = Bool[np.ndarray, "model group"]
Scores = Float[np.ndarray, "model score"]
Sentence = Sequence[str]
_PENALTIES = np.logspace(-2, 3, 11)
# Words count as a pair if they are at most this far apart.
_REACH = 3
_FEWEST_FOR_A_MEDIAN = 8


class Effects(NamedTuple):
    """How much hearing each group raises each score, with its 95% interval and two-sided p over models."""

    effect: Float[np.ndarray, "group score"]
    low: Float[np.ndarray, "group score"]
    high: Float[np.ndarray, "group score"]
    p: Float[np.ndarray, "group score"]


def checked_design(heard: Heard) -> Float[np.ndarray, "model 1+group"]:
    design = np.column_stack([np.ones(len(heard)), heard])
    if len(design) <= design.shape[1] or np.linalg.matrix_rank(design) < design.shape[1]:
        raise InputError(
            "These models cannot tell all the groups apart. Use more models, or more even groups."
        )
    return design


def group_effects(heard: Heard, scores: Scores, sizes: Int[np.ndarray, " group"] | None = None) -> Effects:
    """Estimate each group's effect on each score, by least squares.

    Args:
        heard: whether each model trained on each group. It must have been drawn at random.
        scores: each model's scores, such as its mean margin on each paradigm.
        sizes: each group's number of utterances. Any speech takes steps away from the rest, which is a small
            effect of its own. So from eight groups on, p is the larger of two: that against no effect, and
            that against the median effect of so many utterances.

    Example:
        >>> heard = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], bool)
        >>> group_effects(heard, np.array([[1.0], [1.1], [3.1], [3.0]])).effect.round(1).tolist()[0]
        [2.0]
    """
    from scipy.special import stdtr, stdtrit

    design, scores = checked_design(heard), as_numbers(scores, "The scores")
    inverse, freedom = np.linalg.inv(design.T @ design), len(design) - design.shape[1]
    # Without this, a score that never varies would leave rounding errors to be tested.
    scores = scores - scores[:1]
    slopes = inverse @ design.T @ scores
    variances = ((scores - design @ slopes) ** 2).sum(axis=0) / freedom
    effect, error = slopes[1:], np.sqrt(np.outer(inverse.diagonal()[1:], variances))
    distance, radius = np.abs(effect), stdtrit(freedom, 0.975) * error
    if sizes is not None and len(sizes) >= _FEWEST_FOR_A_MEDIAN:
        typical = np.outer(sizes, np.median(effect / np.asarray(sizes)[:, None], axis=0))
        distance = np.minimum(distance, np.abs(effect - typical))
    p = 2 * stdtr(freedom, -distance / np.maximum(error, 1e-300))
    return Effects(effect, effect - radius, effect + radius, p)


def fit_on_fresh_halves(
    heard: Heard,
    scores: Float[np.ndarray, "model item"],
    fresh: Bool[np.ndarray, "half group"],
    real: Float[np.ndarray, "half item"],
    baseline: Float[np.ndarray, "half item"],
    parts: Sequence[Sequence[int]],
) -> Float[np.ndarray, "3 3 part"]:
    """Check that a ridge regression on the groups predicts the scores of models that it was not fitted on.

    Args:
        heard, scores: the groups and the scores of the models to fit on.
        fresh, real: those of the others.
        baseline: a rival's predictions of `real`, such as those of word counts.
        parts: the places of some items, such as each paradigm's.

    Returns:
        The estimate, then its interval's two ends. Each has the fit, the baseline's fit and their difference.
        A fit is the mean over a part's items of Spearman's correlation, which is 0 for a constant.
    """
    from sklearn.linear_model import RidgeCV

    ridge = RidgeCV(_PENALTIES, alpha_per_target=True).fit(heard.astype(float), scores)
    return _rank_fit(real, ridge.predict(fresh.astype(float)).reshape(real.shape), baseline, parts)


def cross_validated_fit(heard: Heard, scores: Scores, baseline: Scores) -> Float[np.ndarray, "3 3 score"]:
    """The same for each score, from the models that `baseline` has, each predicted by all the others."""
    design, rows = checked_design(heard), len(baseline)
    projection = design[:rows] @ np.linalg.pinv(design)
    errors = (scores[:rows] - projection @ scores) / np.maximum(1 - projection.diagonal(), 1e-9)[:, None]
    return _rank_fit(scores[:rows], scores[:rows] - errors, baseline, np.arange(scores.shape[1])[:, None])


def _rank_fit(real: Scores, predicted: Scores, baseline: Scores, parts: Any) -> Float[np.ndarray, "3 3 part"]:
    from scipy.stats import rankdata

    sides = np.stack([real, predicted, baseline]).round(9)

    def fits(kept: Bool[np.ndarray, " half"]) -> Float[np.ndarray, "3 part"]:
        ranks = rankdata(sides[:, kept], axis=1) - (kept.sum() + 1) / 2
        ranks /= np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1e-9)
        ours, theirs = (ranks[1:] * ranks[:1]).sum(axis=1)
        return np.array([[each[places].mean() for places in parts] for each in (ours, theirs, ours - theirs)])

    return jackknife(fits, len(real))


def relevance(
    tests: Iterable[Sequence[Sentence]], sentences: Iterable[Sentence], counts: Counter[tuple[str, ...]]
) -> list[float]:
    """Score sentences by the `pieces` that the first sentence of a test has and the second lacks.

    Pieces with low `counts` in training weigh more. This only points to what to read, and proves nothing.
    """
    wanted = Counter[tuple[str, ...]]()
    for favoured, other in tests:
        wanted.update(pieces(favoured))
        wanted.subtract(pieces(other))
    return [fsum(max(wanted[each], 0) / counts[each] ** 0.5 for each in pieces(own)) for own in sentences]


def pieces(words: Sentence) -> set[tuple[str, ...]]:
    """Its words, and its pairs of nearby words."""
    pairs = (zip(words, words[gap:], strict=False) for gap in range(1, _REACH + 1))
    return set(chain(zip(words), *pairs))
