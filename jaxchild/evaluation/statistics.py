"""Intervals and tests that count variation over both seeds and items, power, and Holm's correction."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxchild.errors import InputError, unknown_name

Scores = Float[np.ndarray, "seed item"]
Over = Literal["both", "seeds", "items"]
Bounds = tuple[float, float]
_Z = NormalDist().inv_cdf(0.975)
# Scores that differ by less than this, relative to their size, differ only by rounding.
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Spread:
    """What `seeds_needed` uses: with n seeds on each side, a difference has variance per_seed / n + items."""

    per_seed: float
    items: float
    item_freedom: float
    varying_sides: int


@dataclass(frozen=True)
class Comparison:
    """The first side's mean minus the second's, its 95% interval and its two-sided p. It unpacks to those.

    Where the scores cannot support a test, the last three are None, and `note` says why.
    """

    difference: float
    low: float | None
    high: float | None
    p: float | None
    seeds: tuple[int, int]
    items: int
    clusters: int
    note: str = ""
    spread: Spread | None = field(default=None, repr=False)

    def __iter__(self) -> Iterator[float | None]:
        return iter((self.difference, self.low, self.high, self.p))


@dataclass(frozen=True)
class MeanScore:
    """One side's mean and its 95% interval. It unpacks to those. Without an interval, `note` says why."""

    mean: float
    low: float | None
    high: float | None
    seeds: int
    items: int
    clusters: int
    note: str = ""

    def __iter__(self) -> Iterator[float | None]:
        return iter((self.mean, self.low, self.high))


def compare_scores(
    first: ArrayLike,
    second: ArrayLike,
    paired: bool = True,
    *,
    clusters: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    bounds: Bounds | None = None,
    over: Over = "both",
    one_row_is_fixed: bool = True,
) -> Comparison:
    """Test whether two models differ, on new seeds and new items like these.

    Args:
        first: scores `[seed, item]`. The rows may be any independent replicates, such as samples of a corpus.
            Give a model without seeds, such as an n-gram or chance, as `[item]`.
        second: the other model's scores on the same items, in the same order.
        paired: whether row i of both sides shares something, such as initial weights.
        clusters: a label for each item. Items of one label (a session, a paradigm) count as one observation.
        strata: a label for each item. Each label weighs the same and is fixed; only its items vary.
        weights: each item's weight in the mean, such as its number of tokens.
        bounds: the range of a score. Scores that all lie from 0 to 1 are taken to have that range.
        over: "seeds" or "items" counts only that variation, and says nothing about the other.
        one_row_is_fixed: whether one row that faces several is a model without seeds, or a single seed.

    Returns:
        A `Comparison`. With one seed, one item or no variation it has no interval and no p.

    Example:
        >>> lstm = [[1, 1, 0, 1, 1, 1], [1, 1, 1, 0, 1, 1], [1, 0, 1, 1, 1, 1]]
        >>> difference, low, high, p = compare_scores(lstm, [0, 1, 0, 0, 1, 0])
        >>> round(difference, 2), round(p, 2)
        (0.5, 0.08)
    """
    from scipy.special import stdtr

    one, other = _as_table(first, "The first scores"), _as_table(second, "The second scores")
    if one.shape[1] != other.shape[1]:
        shapes = f"{np.shape(first)} and {np.shape(second)}"
        raise InputError(f"The scores have shapes {shapes}. Give [seed, item], both with the same items.")
    seeds = len(one), len(other)
    if paired and seeds[0] != seeds[1] and min(seeds) > 1:
        raise InputError(
            f"The sides have {seeds[0]} and {seeds[1]} seeds. Give both the same seeds, or set paired=False."
        )
    lowest, highest = _range(bounds, one, other)
    items = _Items(one.shape[1], weights, clusters, strata)
    one, other = one[:, items.kept], other[:, items.kept]
    by_item = one.mean(0) - other.mean(0)
    difference, counts = float(by_item @ items.weights), (seeds, len(by_item), items.clusters)

    has_one_row = any(np.shape(side)[:-1] == (1,) for side in (first, second))
    taken_as_fixed = has_one_row and one_row_is_fixed and max(seeds) > 1
    varying = [one - other] if paired and min(seeds) > 1 else [side for side in (one, other) if len(side) > 1]
    size = max(np.abs(one).max(), np.abs(other).max())
    parts, problem = _variances(varying, by_item, items, over, has_one_row and not taken_as_fixed, size)
    if problem:
        return Comparison(difference, None, None, None, *counts, problem)
    radius = _radius(parts)
    return Comparison(
        difference,
        max(difference - radius, lowest - highest),
        min(difference + radius, highest - lowest),
        float(2 * stdtr(_freedom(parts), -abs(difference) / _error(parts))),
        *counts,
        "The side with one row is taken to have no variation over seeds." if taken_as_fixed else "",
        _spread(varying, parts, items, over),
    )


def mean_score(
    scores: ArrayLike,
    *,
    clusters: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    bounds: Bounds | None = None,
    over: Over = "both",
) -> MeanScore:
    """One model's mean score, with the interval that matches `compare_scores`, whose arguments it takes.

    For bounded scores, such as accuracies, it is Wilson's interval at the same standard error, whose centre
    lies further from the nearer bound than the mean does.

    Example:
        >>> [round(end, 2) for end in mean_score([[0.68], [0.89], [0.245]], over="seeds")]
        [0.6, 0.1, 0.95]
    """
    table = _as_table(scores, "The scores")
    lowest, highest = _range(bounds, table)
    items = _Items(table.shape[1], weights, clusters, strata)
    table = table[:, items.kept]
    mean, counts = float(table.mean(0) @ items.weights), (len(table), table.shape[1], items.clusters)
    varying, one_seed = [table] if len(table) > 1 else [], np.shape(scores)[:-1] == (1,)
    parts, problem = _variances(varying, table.mean(0), items, over, one_seed, np.abs(table).max())
    if problem:
        return MeanScore(mean, None, None, *counts, problem)
    centre, radius = mean, _radius(parts)
    if np.isfinite(highest - lowest):
        pull = radius**2 / ((mean - lowest) * (highest - mean))
        centre = (mean + pull * (lowest + highest) / 2) / (1 + pull)
        radius = (radius**2 + (pull * (highest - lowest) / 2) ** 2) ** 0.5 / (1 + pull)
    return MeanScore(mean, max(lowest, centre - radius), min(highest, centre + radius), *counts)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Correct a family of tests by Holm's method. A None is no test, and stays None.

    Example:
        >>> [round(p, 2) for p in holm([0.01, 0.04, 0.03, 0.005])]
        [0.03, 0.06, 0.06, 0.02]
    """
    tested = as_numbers([p for p in p_values if p is not None], "The p values")
    if ((tested < 0) | (tested > 1)).any():
        raise InputError("A p value lies outside 0 to 1.")
    # statsmodels could do this, but takes seconds to import.
    order, corrected = np.argsort(tested), np.empty_like(tested)
    corrected[order] = np.minimum(1, np.maximum.accumulate(tested[order] * np.arange(len(order), 0, -1)))
    remaining = iter(corrected.tolist())
    return [None if p is None else next(remaining) for p in p_values]


def seeds_needed(comparison: Comparison, difference: float, power: float = 0.8) -> int | None:
    """Estimate from a comparison how many seeds each side needs to detect a true `difference` at p < 0.05.

    Returns None if no number up to 10,000 would, because the items vary too much, or if there was no test
    or neither side had several seeds.
    """
    from scipy.stats import nct, t

    if not difference or not np.isfinite(difference) or not 0 < power < 1:
        raise InputError("Give a finite difference other than 0, and a power between 0 and 1.")
    if not (spread := comparison.spread):
        return None
    seeds = np.arange(2, 10_001)
    of_seeds = spread.per_seed / seeds
    variance = of_seeds + spread.items
    freedom = variance**2 / (
        of_seeds**2 / (spread.varying_sides * (seeds - 1)) + spread.items**2 / spread.item_freedom
    )

    def suffices(place: int) -> bool:
        # SciPy's noncentral t fails for huge effects, for which the power is 1 anyway.
        effect = min(abs(difference) / variance[place] ** 0.5, 30)
        return bool(nct.sf(t.isf(0.025, freedom[place]), freedom[place], effect) >= power)

    place = bisect_left(range(len(seeds)), True, key=suffices)
    return int(seeds[place]) if place < len(seeds) else None


def jackknife(
    statistic: Callable[[Bool[np.ndarray, " unit"]], Any], units: int
) -> Float[np.ndarray, "3 ..."]:
    """Return a statistic of the units that a mask keeps, and its 95% t interval from leaving each one out."""
    from scipy.special import stdtrit

    whole = np.asarray(statistic(np.ones(units, bool)))
    without = np.array([statistic(kept) for kept in ~np.eye(units, dtype=bool)])
    radius = stdtrit(units - 1, 0.975) * np.sqrt((units - 1) * without.var(axis=0))
    return np.stack([whole, whole - radius, whole + radius])


def mean_of_shares(successes: ArrayLike, trials: ArrayLike) -> tuple[float, float, float]:
    """The unweighted mean of independent shares, and the ends of its interval.

    For one share this is Wilson's interval. For several, the distances to their ends are added in quadrature
    (Newcombe's square-and-add). Half credit for a tie only lowers the variance, so the interval still covers.
    """
    sizes = np.asarray(trials, np.float64)
    shares = np.asarray(successes) / sizes
    shrink = 1 + _Z**2 / sizes
    centres = (shares + _Z**2 / (2 * sizes)) / shrink
    radii = _Z * np.sqrt(shares * (1 - shares) / sizes + (_Z / (2 * sizes)) ** 2) / shrink
    below = np.linalg.norm(shares - (centres - radii)) / len(sizes)
    above = np.linalg.norm(centres + radii - shares) / len(sizes)
    mean = float(shares.mean())
    return mean, max(0.0, mean - float(below)), min(1.0, mean + float(above))


def as_numbers(values: ArrayLike, name: str) -> Float[np.ndarray, "..."]:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} are not an array of numbers. Give every row the same length.") from None
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise InputError(
            f"{name} hold a NaN or an infinity, first at {place}. Leave that seed or item out of both sides."
        )
    return array


class _Variance(NamedTuple):
    """The part of a mean's variance that comes from seeds or from items, and its degrees of freedom."""

    value: float
    freedom: float


class _Items:
    """The test items' weights, which sum to 1, and the groups of them that vary independently."""

    def __init__(
        self, count: int, weights: ArrayLike | None, clusters: ArrayLike | None, strata: ArrayLike | None
    ) -> None:
        if clusters is not None and strata is not None:
            raise InputError("Both clusters and strata were given. Keep one.")
        given = np.ones(count) if weights is None else as_numbers(weights, "The weights")
        if given.shape != (count,) or given.min() < 0 or not given.any():
            raise InputError(f"Give one weight for each of the {count:,} items: none negative, not all 0.")
        self.kept = given > 0
        self._cluster = self._numbered(np.arange(count) if clusters is None else clusters, "clusters")
        stratum = self._numbered(np.zeros(count) if strata is None else strata, "strata")
        given = given[self.kept]
        self.weights = given / np.bincount(stratum, given)[stratum] / (stratum.max() + 1)
        self.clusters = int(self._cluster.max()) + 1
        self._stratum_of_cluster = np.zeros(self.clusters, int)
        self._stratum_of_cluster[self._cluster] = stratum
        self.unclustered = self if clusters is None else _Items(count, weights, None, None)

    def _numbered(self, labels: ArrayLike, name: str) -> Int[np.ndarray, " item"]:
        labels = np.asarray(labels)
        if labels.shape != self.kept.shape:
            raise InputError(
                f"The {name} have shape {labels.shape}. Give {len(self.kept):,} labels, one for each item."
            )
        labels = labels.astype(str) if labels.dtype == object else labels
        return np.unique(labels[self.kept], return_inverse=True)[1]

    def variances(self, scores: Float[np.ndarray, " item"]) -> list[_Variance]:
        """Each stratum's share of the weighted mean's variance: the sandwich estimate over its clusters."""
        totals = np.bincount(self._cluster, self.weights * scores)
        weights = np.bincount(self._cluster, self.weights)
        found = []
        for stratum in range(self._stratum_of_cluster.max() + 1):
            inside = self._stratum_of_cluster == stratum
            own, shares = totals[inside], weights[inside] / weights[inside].sum()
            if len(own) == 1:
                # A stratum of one item has no variance of its own: use its distance from the overall mean.
                found.append(_Variance(float((own - weights[inside] * totals.sum())[0] ** 2), 1))
                continue
            # A heavy cluster pulls the mean towards itself, so its residual is scaled up to make up for that.
            residuals = (own - shares * own.sum()) / np.sqrt(1 - shares)
            found.append(_Variance(float(residuals @ residuals), max(1, 1 / float(shares @ shares) - 1)))
        return found

    def of_seeds(self, scores: Scores) -> _Variance:
        return _Variance(float((scores @ self.weights).var(ddof=1)) / len(scores), len(scores) - 1)

    def interaction(self, scores: Scores) -> float:
        """The seed-by-item interaction: the part of the items' variance that more seeds average away."""
        residuals = scores - scores.mean(0)
        return sum(part.value for row in residuals for part in self.variances(row)) / (len(scores) - 1)


def _as_table(given: ArrayLike, name: str) -> Scores:
    scores = as_numbers(given, name)
    if scores.ndim not in (1, 2) or not scores.size:
        raise InputError(f"{name} have shape {scores.shape}. Give [seed, item], with at least one of each.")
    return np.atleast_2d(scores)


def _range(bounds: Bounds | None, *sides: Scores) -> Bounds:
    least, most = min(side.min() for side in sides), max(side.max() for side in sides)
    if bounds is None:
        return (0.0, 1.0) if least >= 0 and most <= 1 else (-np.inf, np.inf)
    if not bounds[0] <= least <= most <= bounds[1]:
        raise InputError(f"The scores run from {least:g} to {most:g}, outside the bounds {bounds}.")
    return float(bounds[0]), float(bounds[1])


def _variances(
    varying: Sequence[Scores], by_item: np.ndarray, items: _Items, over: Over, one_seed: bool, size: float
) -> tuple[list[_Variance], str]:
    """Return the variances from seeds and then those from items, or else the reason why there is no test."""
    if over not in ("both", "seeds", "items"):
        raise unknown_name("source of variation", over, ("both", "seeds", "items"))
    if one_seed and over != "items":
        return [], "One seed cannot show how much seeds vary, so there is no interval and no p."
    if items.clusters == 1 and over != "seeds":
        unit = "item" if len(by_item) == 1 else "cluster"
        return [], f"One {unit} cannot show how much {unit}s vary, so there is no interval and no p."
    of_seeds = [items.of_seeds(side) for side in varying if over != "items"]
    parts = of_seeds + (items.variances(by_item) if over != "seeds" else [])
    if over != "seeds" and items.unclustered is not items:
        # A few clusters can agree by luck, so the interval is never narrower than for independent items.
        apart = of_seeds + items.unclustered.variances(by_item)
        if _error(apart) > _error(parts) and (not _error(parts) or _radius(apart) > _radius(parts)):
            parts = apart
    if _error(parts) <= _ROUNDING * size:
        return [], "There is no variation, so there is no interval and no p."
    return parts, ""


def _spread(varying: list[Scores], parts: list[_Variance], items: _Items, over: Over) -> Spread | None:
    if not varying or over == "items":
        return None
    of_items = parts[len(varying) :]
    own = [items.interaction(side) if of_items else 0 for side in varying]
    per_seed = sum(part.value * len(side) for part, side in zip(parts, varying, strict=False)) + sum(own)
    whole = sum(part.value for part in of_items)
    shared = whole - sum(value / len(side) for value, side in zip(own, varying, strict=True))
    freedom = _freedom(of_items) if whole else 1
    # With few items the interaction is uncertain, so one standard error of their variance is always kept.
    return Spread(per_seed, max(shared, whole * min(1, 2 / freedom) ** 0.5), freedom, len(varying))


def _error(parts: Sequence[_Variance]) -> float:
    return sum(part.value for part in parts) ** 0.5


def _radius(parts: Sequence[_Variance]) -> float:
    """Half the width of the 95% t interval."""
    from scipy.special import stdtrit

    return float(stdtrit(_freedom(parts), 0.975)) * _error(parts)


def _freedom(parts: Sequence[_Variance]) -> float:
    """Satterthwaite's formula, on variances that are made median-unbiased first.

    A variance from three seeds is usually too small. The plain formula then takes its degrees of freedom from
    the items, and false alarms reach 8%. With two seeds the median is not enough, and a quartile is used.
    """
    from scipy.special import chdtri

    values, freedom = np.array(parts, np.float64).T
    values = values / values.max() * freedom / chdtri(freedom, np.where(freedom < 2, 0.75, 0.5))
    return float(values.sum() ** 2 / (values**2 / freedom).sum())
