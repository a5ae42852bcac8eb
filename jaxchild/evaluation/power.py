"""Planning and correcting tests: the seeds that a difference needs, and Holm's method for a family."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from jaxchild.errors import InputError
from jaxchild.evaluation.comparisons import Comparison
from jaxchild.evaluation.variation import as_numbers


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Correct a family of tests by Holm's method. A None is no test, and stays None.

    Example:
        >>> [round(p, 2) for p in holm([0.01, 0.04, 0.03, 0.005])]
        [0.03, 0.06, 0.06, 0.02]
    """
    tested = as_numbers([p for p in p_values if p is not None], "The p values")
    if ((tested < 0) | (tested > 1)).any():
        raise InputError("A p value lies outside 0 to 1.")
    # statsmodels has this, and takes seconds to import for these two lines.
    order, corrected = np.argsort(tested), np.empty_like(tested)
    corrected[order] = np.minimum(1, np.maximum.accumulate(tested[order] * np.arange(len(order), 0, -1)))
    remaining = iter(corrected.tolist())
    return [None if p is None else next(remaining) for p in p_values]


def seeds_needed(comparison: Comparison, difference: float, power: float = 0.8) -> int | None:
    """The seeds a side that would detect a true `difference` at p < 0.05, given a comparison's spread.

    Returns None if no number up to 10,000 would, because the items vary too much, or if there was no test
    or no seed to learn the spread from.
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
        # SciPy's noncentral t fails far out, where the power is 1 anyway.
        effect = min(abs(difference) / variance[place] ** 0.5, 30)
        return bool(nct.sf(t.isf(0.025, freedom[place]), freedom[place], effect) >= power)

    place = bisect_left(range(len(seeds)), True, key=suffices)
    return int(seeds[place]) if place < len(seeds) else None
