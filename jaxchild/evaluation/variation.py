"""How much a mean score varies over seeds and over items: the arithmetic of `comparisons`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxchild.errors import InputError

Scores = Float[np.ndarray, "seed item"]


class Variance(NamedTuple):
    """One source's estimated share of a mean's variance, and that estimate's degrees of freedom."""

    value: float
    freedom: float


class Items:
    """The test items' weights, which sum to 1, and the groups of them that vary independently."""

    def __init__(
        self, count: int, weights: ArrayLike | None, clusters: ArrayLike | None, strata: ArrayLike | None
    ) -> None:
        if clusters is not None and strata is not None:
            raise InputError("Both clusters and strata were given. Keep one.")
        given = np.ones(count) if weights is None else as_numbers(weights, "The weights")
        if given.shape != (count,) or given.min() < 0 or not given.any():
            raise InputError(
                f"Give one weight for each of the {count:,} items: none negative, and not all 0."
            )
        self.kept = given > 0
        self._cluster = self._numbered(np.arange(count) if clusters is None else clusters, "clusters")
        stratum = self._numbered(np.zeros(count) if strata is None else strata, "strata")
        self.weights = (
            given[self.kept] / np.bincount(stratum, given[self.kept])[stratum] / (stratum.max() + 1)
        )
        self.clusters = int(self._cluster.max()) + 1
        self._stratum_of_cluster = np.zeros(self.clusters, int)
        self._stratum_of_cluster[self._cluster] = stratum
        self.unclustered = self if clusters is None else Items(count, weights, None, None)

    def _numbered(self, labels: ArrayLike, name: str) -> Int[np.ndarray, " item"]:
        labels = np.asarray(labels)
        if labels.shape != self.kept.shape:
            raise InputError(
                f"The {name} have shape {labels.shape}. Give {len(self.kept):,} labels, one for each item."
            )
        return np.unique(
            labels[self.kept].astype(str) if labels.dtype == object else labels[self.kept],
            return_inverse=True,
        )[1]

    def variances(self, scores: Float[np.ndarray, " item"]) -> list[Variance]:
        """Each stratum's share of the weighted mean's variance: the sandwich estimate over its clusters."""
        totals = np.bincount(self._cluster, self.weights * scores)
        weights = np.bincount(self._cluster, self.weights)
        found = []
        for stratum in range(self._stratum_of_cluster.max() + 1):
            inside = self._stratum_of_cluster == stratum
            own, shares = totals[inside], weights[inside] / weights[inside].sum()
            if len(own) == 1:
                # Alone in its stratum, an item has only the others to vary from.
                found.append(Variance(float((own - weights[inside] * totals.sum())[0] ** 2), 1))
                continue
            # A heavy cluster pulls the mean towards itself, and leaves fewer effective clusters.
            residuals = (own - shares * own.sum()) / np.sqrt(1 - shares)
            found.append(Variance(float(residuals @ residuals), max(1, 1 / float(shares @ shares) - 1)))
        return found

    def of_seeds(self, scores: Scores) -> Variance:
        seeds = len(scores)
        return Variance(float((scores @ self.weights).var(ddof=1)) / seeds, seeds - 1)

    def interaction(self, scores: Scores) -> float:
        """The variance over items that is each seed's own, and that more seeds would average away."""
        residuals = scores - scores.mean(0)
        return sum(part.value for row in residuals for part in self.variances(row)) / (len(scores) - 1)


def degrees_of_freedom(parts: Sequence[Variance]) -> float:
    """Satterthwaite's formula, on variances that are made median-unbiased first.

    A variance from three seeds is usually too small, and the plain formula then takes its degrees of freedom
    from the items: false alarms reach 8%. With two seeds it takes the upper quartile to hold them.
    """
    from scipy.special import chdtri

    values, freedom = np.array(parts, np.float64).T
    values = values / values.max() * freedom / chdtri(freedom, np.where(freedom < 2, 0.75, 0.5))
    return float(values.sum() ** 2 / (values**2 / freedom).sum())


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
