"""The structure of word embeddings. Every measure is by cosine."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxchild.data.vocabulary import SPECIAL_WORDS
from jaxchild.errors import InputError, unknown_name
from jaxchild.files import replacing

Vectors = Float[np.ndarray, "word width"]
Seeds = Mapping[int, Vectors]


class ClusterScore(NamedTuple):
    """The mean silhouette, its mean and 95th percentile under shuffled labels, and a one-sided p value."""

    silhouette: float
    shuffled_mean: float
    shuffled_95: float
    p: float


class Agreement(NamedTuple):
    """Mean RSA between two models' seeds, and among each one's own. With one seed, the latter is None."""

    between: float
    within_first: float | None
    within_second: float | None
    ceiling: float | None


def cosine_similarities(vectors: Vectors) -> Float[np.ndarray, "word word"]:
    """Return the cosine between each two rows of `vectors`, as a square matrix.

    Example:
        >>> cosine_similarities(np.array([[1, 0], [3, 4]])).round(1).tolist()
        [[1.0, 0.6], [0.6, 1.0]]
    """
    units = _units(vectors)
    return np.clip(units @ units.T, -1, 1)


def nearest_neighbours(
    vectors: Vectors, words: Sequence[str], word: str, count: int = 5
) -> list[tuple[str, float]]:
    """Find the words closest to one word.

    Args:
        vectors: a row for each word.
        words: the rows' words.
        word: the one whose neighbours are wanted.
        count: how many.

    Returns:
        Words and their cosines, nearest first, without `word`, `<pad>`, `<unk>`, `<sos>` and `<eos>`.

    Example:
        >>> nearest_neighbours(np.array([[1, 0], [0, 1], [3, 4]]), ["cat", "go", "dog"], "cat", count=1)
        [('dog', 0.6)]
    """
    if word not in words or word in SPECIAL_WORDS:
        raise InputError(str(unknown_name("word", word, words)).partition(" Choose from")[0])
    return neighbour_lists(vectors, words, [word], count)[word]


def neighbour_lists(
    vectors: Vectors, words: Sequence[str], targets: Sequence[str], count: int
) -> dict[str, list[tuple[str, float]]]:
    _check_rows(vectors, words)
    rows = {word: row for row, word in enumerate(words) if word not in SPECIAL_WORDS}
    real, units = list(rows), _units(np.asarray(vectors)[list(rows.values())])
    cosines = units[[real.index(target) for target in targets]] @ units.T
    nearest = np.argsort(-cosines, axis=1, kind="stable")[:, : count + 1]
    return {
        target: [(real[row], float(own[row])) for row in order if real[row] != target][:count]
        for target, own, order in zip(targets, cosines, nearest, strict=True)
    }


def tsne(vectors: Vectors) -> Float[np.ndarray, "word 2"]:
    """Map words to a plane by the paper's t-SNE.

    Its perplexity is 10 (less for under 31 words), with a PCA start and 1,000 iterations.

    Args:
        vectors: a row for each word. There must be four or more.

    Returns:
        Two coordinates for each word, which are the same at every call.

    Example:
        x, y = tsne(model.embeddings[4:52]).T
    """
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
    """Cluster the rows of `vectors` by average linkage on cosine distance.

    Returns:
        A row for each merge, in the form that SciPy draws.

    Example:
        scipy.cluster.hierarchy.dendrogram(dendrogram_linkage(vectors), labels=words)
    """
    from scipy.cluster.hierarchy import linkage

    return linkage(_units(vectors), method="average", metric="cosine")


def cluster_score(vectors: Vectors, labels: Sequence[str], shuffles: int = 999) -> ClusterScore:
    """Measure how well labels group the words.

    Args:
        vectors: a row for each word.
        labels: each word's kind. There must be two kinds or more, each with two words or more.
        shuffles: how often to shuffle the labels among the words.

    Returns:
        The mean silhouette, from -1 to 1, and how it stands among those of the shuffles.

    Example:
        >>> vectors = np.array([[1, 0], [2, 0], [0, 1], [0, 3]])
        >>> cluster_score(vectors, ["noun", "noun", "verb", "verb"]).silhouette
        1.0
    """
    if shuffles < 1:
        raise InputError("A cluster score needs a shuffle or more.")
    observed, shuffled = _silhouettes(vectors, labels, shuffles)
    p = (1 + np.sum(shuffled >= observed - 1e-12)) / (1 + shuffles)
    return ClusterScore(observed, float(shuffled.mean()), float(np.quantile(shuffled, 0.95)), float(p))


def silhouette(vectors: Vectors, labels: Sequence[str]) -> float:
    """`cluster_score` without its shuffles."""
    return _silhouettes(vectors, labels, shuffles=0)[0]


def rsa(first: Vectors, second: Vectors) -> float:
    """Measure how alike two models arrange words, by representational similarity analysis.

    Args:
        first, second: each model's vectors for the same three or more words, in one order.

    Returns:
        Pearson's r between the upper triangles of the two cosine matrices.

    Example:
        >>> vectors = np.array([[1, 0], [3, 4], [0, 1]])
        >>> round(rsa(vectors, 2 * vectors[:, ::-1]), 6)
        1.0
    """
    return float(_correlations({0: first}, {0: second})[0, 0])


def seed_agreement(seeds: Seeds) -> float | None:
    """The mean RSA between different seeds, or None for one seed."""
    if len(seeds) < 2:
        return None
    return float(_correlations(seeds, seeds)[np.triu_indices(len(seeds), 1)].mean())


def rsa_between(first: Seeds, second: Seeds) -> Agreement:
    """Measure RSA between two models, with the agreement between seeds as its ceiling.

    Args:
        first, second: each model's `{seed: vectors}`, for the same words.

    Returns:
        The mean RSA `between` the models and within each, and the `ceiling`: the geometric mean of the last
        two. A seed may give both models the same initial weights, so `between` compares different seeds
        wherever there are any.

    Example:
        rsa_between(*({seed: run.model(seed).embeddings[4:52] for seed in run.seeds} for run in (lstm, cbow)))
    """
    correlations, independent = _correlations(first, second), np.not_equal.outer(list(first), list(second))
    between = float((correlations[independent] if independent.any() else correlations).mean())
    own, others = seed_agreement(first), seed_agreement(second)
    ceiling = (own * others) ** 0.5 if own and others and min(own, others) > 0 else None
    return Agreement(between, own, others, ceiling)


def write_word2vec(path: str | os.PathLike[str], vectors: Vectors, words: Sequence[str]) -> None:
    """Write embeddings in word2vec's text format.

    Args:
        path: the file, which is replaced.
        vectors: a row for each word.
        words: the rows' words. The format splits at spaces, so a space inside a word becomes U+2581.

    Example:
        write_word2vec("vectors.txt", model.embeddings, model.vocabulary.words)
    """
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
        raise InputError(
            "A vector is zero or not finite, so it has no cosine. Leave out special words such as <pad>."
        )
    return vectors / lengths


def _correlations(first: Seeds, second: Seeds) -> Float[np.ndarray, "seed seed"]:
    every = [*first.values(), *second.values()]
    if len(sizes := sorted(set(map(len, every)))) > 1 or sizes[0] < 3:
        found = " and ".join(map(str, sizes))
        raise InputError(f"RSA needs the same three or more words from each model, not {found}.")
    triangles = np.array([cosine_similarities(each)[np.triu_indices(sizes[0], 1)] for each in every])
    if np.ptp(triangles, axis=1).min() < 1e-12:
        raise InputError("Every pair of these words is equally similar, so RSA is undefined.")
    return np.corrcoef(triangles)[: len(first), len(first) :]


def _silhouettes(
    vectors: Vectors, labels: Sequence[str], shuffles: int
) -> tuple[float, Float[np.ndarray, " shuffle"]]:
    """The mean silhouette of the labels, and of each shuffle of them."""
    _check_rows(vectors, labels)
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2 or sizes.min() < 2:
        raise InputError("A cluster score needs two or more labels, each with two or more words.")
    distances = 1 - cosine_similarities(vectors)
    np.fill_diagonal(distances, 0)
    random = np.random.default_rng(0)
    codes = np.array([codes, *(random.permutation(codes) for _ in range(shuffles))])
    # A test checks this against scikit-learn, which would take seconds to do the shuffles one by one.
    members = codes[..., None] == np.arange(codes.max() + 1)
    means = distances @ members / (members.sum(1, keepdims=True) - members)
    own, nearest = (means * members).sum(2), np.where(members, np.inf, means).min(2)
    scores = np.mean((nearest - own) / np.maximum(np.maximum(nearest, own), 1e-12), axis=1)
    return float(scores[0]), scores[1:]
