"""95% intervals for accuracies, over items."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

_Z = NormalDist().inv_cdf(0.975)


def mean_of_shares(successes: Sequence[float], trials: Sequence[int]) -> tuple[float, float, float]:
    """The unweighted mean of independent shares, and the ends of its interval.

    For one share this is Wilson's interval. For several, the distances to their ends are added in quadrature
    (Newcombe's square-and-add). Half credit for a tie only lowers the variance, so the interval stays safe.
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
