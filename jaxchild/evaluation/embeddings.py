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
Neighbours = list[tuple[str, float]]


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


def nearest_neighbours(vectors: Vectors, words: Sequence[str], word: str, count: int = 5) -> Neighbours:
    """Return the `count` words closest to `word` with their cosines, nearest first.

    `vectors` has a row for each of `words`. `<pad>`, `<unk>`, `<sos>` and `<eos>` are never neighbours.

    Example:
        >>> nearest_neighbours(np.array([[1, 0], [0, 1], [3, 4]]), ["cat", "go", "dog"], "cat", count=1)
        [('dog', 0.6)]
    """
    if word not in words or word in SPECIAL_WORDS:
        raise InputError(str(unknown_name("word", word, words)).partition(" Choose from")[0])
    return neighbour_lists(vectors, words, [word], count)[word]


def neighbour_lists(
    vectors: Vectors, words: Sequence[str], targets: Sequence[str], count: int
) -> dict[str, Neighbours]:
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
    """Return two coordinates for each of the four or more rows of `vectors`, the same at every call.

    This is the paper's t-SNE: perplexity 10 (less for under 31 words), a PCA start and 1,000 iterations.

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
    """Cluster the rows of `vectors` by average linkage on cosine distance. Return SciPy's table of merges.

    Example:
        scipy.cluster.hierarchy.dendrogram(dendrogram_linkage(vectors), labels=words)
    """
    from scipy.cluster.hierarchy import linkage

    return linkage(_units(vectors), method="average", metric="cosine")


def cluster_score(vectors: Vectors, labels: Sequence[str], shuffles: int = 999) -> ClusterScore:
    """Return the mean silhouette, from -1 to 1, and how it stands among those of shuffled labels.

    Args:
        vectors: a row for each word.
        labels: each word's kind. There must be two kinds or more, each with two words or more.
        shuffles: how often to shuffle the labels among the words.

    Example:
        >>> vectors = np.array([[1, 0], [2, 0], [0, 1], [0, 3]])
        >>> cluster_score(vectors, ["noun", "noun", "verb", "verb"]).silhouette
        1.0
    """
    _check_rows(vectors, labels)
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2 or sizes.min() < 2 or shuffles < 1:
        raise InputError("A cluster score needs a shuffle, and two or more labels of two or more words each.")
    distances = 1 - cosine_similarities(vectors)
    np.fill_diagonal(distances, 0)
    random = np.random.default_rng(0)
    codes = np.array([codes, *(random.permutation(codes) for _ in range(shuffles))])
    # A test checks this against scikit-learn, which would take seconds to do the shuffles one by one.
    members = codes[..., None] == np.arange(len(sizes))
    means = distances @ members / (members.sum(1, keepdims=True) - members)
    own, nearest = (means * members).sum(2), np.where(members, np.inf, means).min(2)
    scores = np.mean((nearest - own) / np.maximum(np.maximum(nearest, own), 1e-12), axis=1)
    observed, shuffled = float(scores[0]), scores[1:]
    p = (1 + np.sum(shuffled >= observed - 1e-12)) / (1 + shuffles)
    return ClusterScore(observed, float(shuffled.mean()), float(np.quantile(shuffled, 0.95)), float(p))


def rsa(first: Vectors, second: Vectors) -> float:
    """Return Pearson's r between two models' cosines of every two words (representational similarity).

    `first` and `second` are the models' vectors for the same three or more words, in one order.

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
    """Return the mean RSA `between` two models, and within each as a `ceiling` (their geometric mean).

    `first` and `second` are each `{seed: vectors}`, for the same words. A seed may give both models the same
    initial weights, so `between` compares different seeds wherever there are any.

    Example:
        rsa_between(*({seed: run.model(seed).embeddings[4:52] for seed in run.seeds} for run in (lstm, cbow)))
    """
    correlations, independent = _correlations(first, second), np.not_equal.outer(list(first), list(second))
    between = float((correlations[independent] if independent.any() else correlations).mean())
    own, others = seed_agreement(first), seed_agreement(second)
    ceiling = (own * others) ** 0.5 if own and others and min(own, others) > 0 else None
    return Agreement(between, own, others, ceiling)


def write_word2vec(path: str | os.PathLike[str], vectors: Vectors, words: Sequence[str]) -> None:
    """Write `vectors`, a row for each of `words`, in word2vec's text format. It replaces the file `path`.

    The format splits at spaces, so a space inside a word becomes U+2581.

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
        raise InputError(f"Give a vector for each of the {len(names)} words, not shape {np.shape(vectors)}.")


def _units(vectors: Vectors) -> Vectors:
    vectors = np.asarray(vectors, np.float64)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        raise InputError("A vector is zero or not finite, and has no cosine. Leave out words such as <pad>.")
    return vectors / lengths


def _correlations(first: Seeds, second: Seeds) -> Float[np.ndarray, "seed seed"]:
    every = [*first.values(), *second.values()]
    if len(sizes := sorted(set(map(len, every)))) > 1 or sizes[0] < 3:
        raise InputError(f"RSA needs the same three or more words from each model. They have {sizes}.")
    triangles = np.array([cosine_similarities(each)[np.triu_indices(sizes[0], 1)] for each in every])
    if np.ptp(triangles, axis=1).min() < 1e-12:
        raise InputError("Every pair of these words is equally similar, so RSA is undefined.")
    return np.corrcoef(triangles)[: len(first), len(first) :]
