"""Simulated comparisons. `python -m tests.jaxchild.evaluation.simulations` prints the manual's tables."""

import numpy as np
from scipy.special import ndtr, stdtr

from jaxchild.evaluation import compare_scores, mean_score

ITEMS = 50
# The seeds' share of the variance of the mean, against the items'. 10 is the t interval's worst case.
RATIOS = {"seeds vary most": 10, "both alike": 1, "items vary most": 0.1}
KINDS = (*RATIOS, "binary items", "bimodal seeds", "uneven sessions")


def simulate(kind, seeds, paired, effect, random):
    """Two sides and their options. `effect` is the true difference, in rough standard errors."""
    ratio, options = RATIOS.get(kind, 1), {}
    of_items = random.normal(size=(2, 1, ITEMS))
    of_seeds = random.normal(size=(2, seeds, 1))
    if kind == "bimodal seeds":
        ratio, of_seeds = 10, random.choice([-1, 1], (2, seeds, 1)) + 0.1 * of_seeds
    if kind == "uneven sessions":
        sessions = np.unique(random.geometric(0.12, ITEMS), return_inverse=True)[1]
        options = {"clusters": sessions, "weights": random.integers(1, 12, ITEMS)}
        of_items = of_items[..., sessions] * 0.25
    shared = random.normal(size=(seeds, 1)) * paired + random.normal(size=ITEMS)
    scores = shared + of_items + of_seeds * (ratio * seeds / ITEMS) ** 0.5
    scores += 0.5 * random.normal(size=scores.shape)
    scores[0] += effect * (2 * (1 + ratio) / ITEMS) ** 0.5
    if kind == "binary items":
        scores = random.random(scores.shape) < ndtr(scores)
    return *scores.astype(float), options


def plain_t(first, second, paired):
    """The p of the textbook t interval over seed means and item means, with Satterthwaite's formula."""
    means = [(first - second).mean(1)] if paired else [first.mean(1), second.mean(1)]
    means.append((first - second).mean(0))
    parts = np.array([each.var(ddof=1) / len(each) for each in means])
    freedom = parts.sum() ** 2 / sum(
        part**2 / (len(each) - 1) for part, each in zip(parts, means, strict=True)
    )
    return 2 * stdtr(freedom, -abs(means[-1].mean()) / parts.sum() ** 0.5)


def rates(kind, seeds, paired, effect, repeats):
    """The share of p < 0.05: ours, and the plain t interval's."""
    random, found = np.random.default_rng(0), []
    for _ in range(repeats):
        first, second, options = simulate(kind, seeds, paired, effect, random)
        ours = compare_scores(first, second, paired, **options).p
        found.append([1 if ours is None else ours, plain_t(first, second, paired)])
    return (np.array(found) < 0.05).mean(0)


def paradigm_coverage(paradigms, shape, repeats):
    """How often 3 seeds' intervals hold the truth: for an accuracy, and for a difference of none.

    Each paradigm has 60 pairs, and an accuracy from a beta distribution: mean 0.7, a + b = `shape`.
    """
    random, clusters, held = np.random.default_rng(0), np.repeat(np.arange(paradigms), 60), []
    for _ in range(repeats):
        accuracies = random.beta(0.7 * shape, 0.3 * shape, (2, 1, paradigms))
        first, second = random.random((2, 3, len(clusters))) < accuracies[..., clusters]
        _, low, high = mean_score(first, clusters=clusters)
        p = compare_scores(first, second, clusters=clusters).p
        held.append([low is None or low <= 0.7 <= high, p is None or p >= 0.05])
    return np.mean(held, 0)


if __name__ == "__main__":
    for shape in (1, 5, 200):
        cells = [
            "{:.0f}, {:.0f}".format(*100 * paradigm_coverage(each, shape, 1000)) for each in (2, 3, 4, 5, 13)
        ]
        print("|", " | ".join([f"{100 * (0.21 / (shape + 1)) ** 0.5:.0f} points", *cells]), "|")
    for kind in KINDS:
        for paired in (True, False):
            alarms = [f"{100 * rates(kind, seeds, paired, 0, 2000)[0]:.1f}" for seeds in (2, 3, 10, 30)]
            power = [
                "{:.0f} ({:.0f})".format(*100 * rates(kind, seeds, paired, 3, 500)) for seeds in (3, 10, 30)
            ]
            print("|", " | ".join([kind, "paired" if paired else "unpaired", *alarms, *power]), "|")
