"""The structure of word embeddings. Every measure is by cosine."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxchild.data.vocabulary import SPECIAL_WORDS
from jaxchild.errors import InputError, unknown_name
from jaxchild.files import replacing

Vectors = Float[np.ndarray, "word width"]


class ClusterScore(NamedTuple):
    """The mean silhouette, its mean and 95th percentile under shuffled labels, and a one-sided p value."""

    silhouette: float
    shuffled_mean: float
    shuffled_95: float
    p: float


class Agreement(NamedTuple):
    """Mean RSA between two models' seeds, and among each one's own. What needs more seeds is None."""

    between: float
    within_first: float | None
    within_second: float | None
    ceiling: float | None


def cosine_similarities(vectors: Vectors) -> Float[np.ndarray, "word word"]:
    units = _units(vectors)
    return np.clip(units @ units.T, -1, 1)


def nearest_neighbours(
    vectors: Vectors, words: Sequence[str], word: str, count: int = 5
) -> list[tuple[str, float]]:
    """The words closest to `word`, without itself, `<pad>`, `<unk>`, `<sos>` and `<eos>`."""
    if word not in words or word in SPECIAL_WORDS:
        raise InputError(str(unknown_name("word", word, words)).partition(" Choose from")[0])
    return neighbour_lists(vectors, words, [word], count)[word]


def neighbour_lists(
    vectors: Vectors, words: Sequence[str], targets: Sequence[str], count: int
) -> dict[str, list[tuple[str, float]]]:
    _check_rows(vectors, words)
    rows = {word: row for row, word in enumerate(words) if word not in SPECIAL_WORDS}
    real, units = list(rows), _units(np.asarray(vectors)[list(rows.values())])
    lists = {}
    for target in targets:
        cosines = units @ units[real.index(target)]
        nearest = np.argsort(-cosines, kind="stable")[: count + 1]
        lists[target] = [(real[row], float(cosines[row])) for row in nearest if real[row] != target][:count]
    return lists


def tsne(vectors: Vectors) -> Float[np.ndarray, "word 2"]:
    """The paper's t-SNE: perplexity 10 (less for under 31 words), a PCA start and 1,000 iterations."""
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    if len(_units(vectors)) < 4 or np.shape(vectors)[1] < 2:
        raise InputError("t-SNE needs four or more words, and vectors of width 2 or more.")
    perplexity = min(10, (len(vectors) - 1) / 3)
    method = TSNE(metric="cosine", perplexity=perplexity, init="pca", max_iter=1000, random_state=0)
    # With so few points, threads spend their time waiting for each other.
    with threadpool_limits(1):
        return method.fit_transform(np.asarray(vectors, np.float64))


def dendrogram_linkage(vectors: Vectors) -> Float[np.ndarray, "merge 4"]:
    """Average linkage, in the form that `scipy.cluster.hierarchy.dendrogram` draws."""
    from scipy.cluster.hierarchy import linkage

    return linkage(_units(vectors), method="average", metric="cosine")


def cluster_score(vectors: Vectors, labels: Sequence[str], shuffles: int = 999) -> ClusterScore:
    """How well the labels group the words, from -1 to 1, against the same labels dealt out at random."""
    if shuffles < 1:
        raise InputError("A cluster score needs a shuffle or more.")
    distances, codes = _distances_and_codes(vectors, labels)
    random = np.random.default_rng(0)
    observed = float(_silhouettes(distances, codes[None])[0])
    shuffled = _silhouettes(distances, np.array([random.permutation(codes) for _ in range(shuffles)]))
    p = (1 + np.sum(shuffled >= observed - 1e-12)) / (1 + shuffles)
    return ClusterScore(observed, float(shuffled.mean()), float(np.quantile(shuffled, 0.95)), float(p))


def silhouette(vectors: Vectors, labels: Sequence[str]) -> float:
    """`cluster_score` without its shuffles."""
    distances, codes = _distances_and_codes(vectors, labels)
    return float(_silhouettes(distances, codes[None])[0])


def rsa(first: Vectors, second: Vectors) -> float:
    """Pearson's r between the upper triangles of two cosine matrices. Rows must be the same words."""
    if len(first) != len(second) or len(first) < 3:
        raise InputError(f"RSA needs the same three or more words twice, not {len(first)} and {len(second)}.")
    return float(np.clip(_pattern(first) @ _pattern(second), -1, 1))


def _pattern(vectors: Vectors) -> Float[np.ndarray, " word_pair"]:
    """The upper triangle of the cosines, centred and of length 1, so that a product of two is their r."""
    if len(vectors) < 3:
        raise InputError(f"RSA needs three or more words, not {len(vectors)}.")
    triangle = cosine_similarities(vectors)[np.triu_indices(len(vectors), 1)]
    if np.ptp(triangle) < 1e-12:
        raise InputError("Every pair of these words is equally similar, so RSA is undefined.")
    return (triangle - triangle.mean()) / np.linalg.norm(triangle - triangle.mean())


def _correlations(
    first: Mapping[int, Vectors], second: Mapping[int, Vectors]
) -> Float[np.ndarray, "seed seed"]:
    if len(sizes := {len(vectors) for side in (first, second) for vectors in side.values()}) > 1:
        raise InputError(f"RSA needs the same words throughout, not {min(sizes)} and {max(sizes)}.")
    one, other = (np.array([_pattern(vectors) for vectors in side.values()]) for side in (first, second))
    return np.clip(one @ other.T, -1, 1)


def seed_agreement(seeds: Mapping[int, Vectors]) -> float | None:
    """The mean RSA between different seeds, or None for one seed."""
    return (
        float(_correlations(seeds, seeds)[np.triu_indices(len(seeds), 1)].mean()) if len(seeds) > 1 else None
    )


def rsa_between(first: Mapping[int, Vectors], second: Mapping[int, Vectors]) -> Agreement:
    """RSA between two models, each given as `{seed: vectors}`, with agreement between seeds as the ceiling.

    Two runs with one seed can share their initial weights, so such pairs count only if there is no other.
    The ceiling is the geometric mean of the two models' own agreements.
    """
    correlations, independent = _correlations(first, second), np.not_equal.outer(list(first), list(second))
    between = float((correlations[independent] if independent.any() else correlations).mean())
    own, others = seed_agreement(first), seed_agreement(second)
    ceiling = (own * others) ** 0.5 if own and others and min(own, others) > 0 else None
    return Agreement(between, own, others, ceiling)


def write_word2vec(path: str | os.PathLike[str], vectors: Vectors, words: Sequence[str]) -> None:
    """Write word2vec's text format. It splits at spaces, so a space inside a word becomes U+2581."""
    _check_rows(vectors, words)
    with replacing(Path(path)) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        stream.write(f"{len(words)} {np.shape(vectors)[1]}\n")
        # Nine digits give a float32 back exactly.
        numbers = " %.9g" * np.shape(vectors)[1]
        for word, vector in zip(words, np.asarray(vectors), strict=True):
            stream.write(re.sub(r"\s", "\u2581", word) + numbers % tuple(vector.tolist()) + "\n")


def _check_rows(vectors: Vectors, names: Sequence[str]) -> None:
    if np.ndim(vectors) != 2 or len(vectors) != len(names):
        raise InputError(
            f"Give one vector for each of the {len(names)} words, not shape {np.shape(vectors)}."
        )


def _units(vectors: Vectors) -> Vectors:
    vectors = np.asarray(vectors, np.float64)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        raise InputError("A vector is zero or not finite, so it has no cosine. Leave out <pad> and its like.")
    return vectors / lengths


def _distances_and_codes(
    vectors: Vectors, labels: Sequence[str]
) -> tuple[Float[np.ndarray, "word word"], Int[np.ndarray, " word"]]:
    _check_rows(vectors, labels)
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2 or sizes.min() < 2:
        raise InputError("A cluster score needs two or more labels, each with two or more words.")
    distances = 1 - cosine_similarities(vectors)
    np.fill_diagonal(distances, 0)
    return distances, codes


def _silhouettes(
    distances: Float[np.ndarray, "word word"], codes: Int[np.ndarray, "labelling word"]
) -> Float[np.ndarray, " labelling"]:
    # scikit-learn, which a test holds this to, takes one labelling a call: seconds a seed for the shuffles.
    members = codes[..., None] == np.arange(codes.max() + 1)
    means = distances @ members / (members.sum(1, keepdims=True) - members)
    own, nearest = (means * members).sum(2), np.where(members, np.inf, means).min(2)
    return np.mean((nearest - own) / np.maximum(np.maximum(nearest, own), 1e-12), axis=1)
