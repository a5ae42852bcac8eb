"""Vong et al.'s linear probe: what the frozen features would give a learner that was told the labels."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxchild.evaluation.trials import Trial, indexed

_RATE, _BATCH, _EPOCHS = 5e-4, 64, 100
# PyTorch's defaults for Adam.
_B1, _B2, _EPSILON = 0.9, 0.999, 1e-8
Features = Float[np.ndarray, "image feature"]


def probe_scores(
    trials: Sequence[Trial], features: Features, share: float = 1.0
) -> Float[np.ndarray, "word image"]:
    """Return each word's logit for each image, both in the order of `indexed(trials)`.

    The trials say what each image shows. The images are cut into halves, and each half is scored by a layer
    that was trained on `share` of each category's images in the other.
    """
    words, images, _ = indexed(trials)
    places = {name: place for place, name in enumerate(images)}
    members: dict[str, dict[int, None]] = {word: {} for word in words}
    for trial in trials:
        for word, name in zip((trial.word, *trial.foil_words), trial.images, strict=True):
            members.setdefault(word, {})[places[name]] = None
    random = np.random.RandomState(0)
    categories = [random.permutation(list(own)) for own in members.values()]
    halves = np.full(len(images), -1)
    for own in sorted(categories, key=len):
        for image in own[halves[own] < 0]:
            in_first, in_second = ((halves[own] == half).sum() for half in (0, 1))
            halves[image] = random.randint(2) if in_first == in_second else in_first > in_second
    scores, features = np.zeros((len(words), len(images))), np.asarray(features, np.float32)
    for half in (0, 1):
        others = (own[halves[own] != half] for own in categories)
        taught = [own[: max(round(share * len(own)), 1)] for own in others]
        labels = np.repeat(np.arange(len(taught)), list(map(len, taught)))
        weights = fit_probe(features[np.concatenate(taught)], labels, len(taught), random)
        scores[:, halves == half] = (features[halves == half] @ weights[:-1] + weights[-1])[:, : len(words)].T
    return scores


def fit_probe(
    features: Features, labels: Int[np.ndarray, " image"], classes: int, random: np.random.RandomState
) -> Float[np.ndarray, "feature+1 class"]:
    """Train a softmax layer by Adam on the mean loss. Return its weights, with the bias in the last row."""
    inputs = np.pad(features, ((0, 0), (0, 1)), constant_values=1)
    bound = features.shape[1] ** -0.5
    weights = random.uniform(-bound, bound, (inputs.shape[1], classes)).astype(np.float32)
    mu, nu = np.zeros((2, *weights.shape), np.float32)
    orders = (random.permutation(len(labels)) for _ in range(_EPOCHS))
    batches = (order[start : start + _BATCH] for order in orders for start in range(0, len(order), _BATCH))
    for step, rows in enumerate(batches, 1):
        logits = inputs[rows] @ weights
        errors = np.exp(logits - logits.max(axis=1, keepdims=True))
        errors /= errors.sum(axis=1, keepdims=True)
        errors[np.arange(len(rows)), labels[rows]] -= 1
        gradient = inputs[rows].T @ (errors / len(rows))
        mu += (1 - _B1) * (gradient - mu)
        nu += (1 - _B2) * (gradient**2 - nu)
        weights -= _RATE / (1 - _B1**step) * mu / (np.sqrt(nu / (1 - _B2**step)) + _EPSILON)
    return weights
