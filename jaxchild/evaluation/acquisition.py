"""When a model learns each word, and whether children learn words in that order."""

import math
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxchild.errors import InputError

_FEWEST_PROBES = 6
_FEWEST_WORDS = 10
_LEAST_FIT = 0.5


class AcquisitionAgreement(NamedTuple):
    """Pearson's r between the model's log steps and children's ages. `partial_r` controls log frequency."""

    words: int
    r: float
    p: float
    model_frequency_r: float
    children_frequency_r: float
    partial_r: float
    partial_p: float


def acquisition_step(steps: ArrayLike, surprisals: ArrayLike, chance: float) -> float | None:
    """Find when a model learned a word, as Chang and Bergen (2022) do.

    Args:
        steps: training steps, above 0.
        surprisals: one word's held-out surprisal at each.
        chance: the surprisal of a guess: the log of the vocabulary's size.

    Returns:
        The step at which a sigmoid in log steps falls halfway from `chance` to the lowest surprisal. It is
        None if the word never beats chance, the fit fails or explains under half of the variance, or the
        crossing lies outside the steps.

    Example:
        >>> round(acquisition_step([1, 10, 100, 1e3, 1e4, 1e5, 1e6], [8, 8, 7.5, 5, 2.5, 2, 2], chance=8))
        1000
    """
    from scipy.optimize import curve_fit
    from scipy.special import expit

    steps, values = np.asarray(steps, np.float64), np.asarray(surprisals, np.float64)
    if steps.ndim != 1 or steps.shape != values.shape or not (steps > 0).all():
        raise InputError("Give one surprisal for each step, and only steps above 0.")
    if len(steps) < _FEWEST_PROBES or not np.isfinite(values).all():
        return None
    if values.min() >= chance or not np.ptp(values):
        return None

    def sigmoid(log_steps: np.ndarray, early: float, late: float, middle: float, slope: float) -> np.ndarray:
        return early + (late - early) * expit(slope * (log_steps - middle))

    log_steps, cutoff = np.log10(steps), (chance + values.min()) / 2
    guess = (values.max(), values.min(), log_steps[np.argmax(values < values.mean())], 2.0)
    try:
        # It warns about the covariance, which is not used.
        with warnings.catch_warnings(action="ignore"):
            fitted = curve_fit(sigmoid, log_steps, values, guess, maxfev=2000)[0]
    except RuntimeError:
        return None
    curve = sigmoid(log_steps, *fitted)
    explained = 1 - ((values - curve) ** 2).mean() / values.var()
    if not (explained >= _LEAST_FIT and curve[log_steps.argmin()] > cutoff > curve[log_steps.argmax()]):
        return None
    early, late, middle, slope = fitted
    return float(10 ** (middle + math.log((cutoff - early) / (late - cutoff)) / slope))


def acquisition_month(by_month: Mapping[int, float]) -> float | None:
    """The age at which a logistic curve, through the shares of children who say a word, reaches a half.

    None if the curve does not rise, or crosses further outside the ages than half of their range.
    """
    from scipy.optimize import minimize

    if len(by_month) < 3:
        return None
    months, shares = np.array(list(by_month.items())).T
    centre, reach = (months.max() + months.min()) / 2, np.ptp(months)

    def deviance(line: np.ndarray) -> float:
        odds = line[0] + line[1] * (months - centre) / reach
        return float((np.logaddexp(0, odds) - shares * odds).sum())

    intercept, slope = minimize(deviance, np.zeros(2)).x
    return float(centre - reach * intercept / slope) if slope > max(abs(intercept), 1e-3) else None


def compare_acquisition(
    steps: Mapping[str, float | None], months: Mapping[str, float | None], counts: Mapping[str, int]
) -> AcquisitionAgreement:
    """Return the correlation between the orders in which a model and children learn words.

    For each word, `steps` has when the model acquired it, `months` when children do, and `counts` how often
    it was in the model's training. Ten words or more must have all three.

    Example:
        compare_acquisition(steps, read_acquisition_ages("wordbank.csv"), counts).partial_r
    """
    from scipy.stats import pearsonr, t

    rows = [
        (math.log10(step), month, math.log10(counts[word]))
        for word, step in steps.items()
        if step is not None and (month := months.get(word)) is not None and counts.get(word)
    ]
    if len(rows) < _FEWEST_WORDS:
        raise InputError(
            f"Only {len(rows)} words have an age for both the model and children, and {_FEWEST_WORDS} are "
            "needed. Train for longer, or on more speech."
        )
    model, children, frequency = np.array(rows).T
    if np.linalg.matrix_rank(np.array(rows) - np.mean(rows, axis=0)) < 3:
        raise InputError("r is undefined: the ages or frequencies are constant, or follow from each other.")
    r, p = map(float, pearsonr(model, children))
    model_r, children_r = (float(pearsonr(ages, frequency).statistic) for ages in (model, children))
    partial = (r - model_r * children_r) / math.sqrt((1 - model_r**2) * (1 - children_r**2))
    freedom = len(rows) - 3
    partial_p = float(2 * t.sf(abs(partial) * math.sqrt(freedom / (1 - partial**2)), freedom))
    return AcquisitionAgreement(len(rows), r, p, model_r, children_r, partial, partial_p)
