"""Four-way trials: does a word lie nearer to a picture of its thing than to pictures of three others?"""

import os
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxchild.data.text import read_json, tidy_text
from jaxchild.errors import InputError

CHOICES = 4
# Cosines this close are equal within float32's rounding.
_TIE = 1e-6
_MOST_NAMED = 8
# The linear probe's training, with PyTorch's defaults for Adam.
_RATE, _BATCH, _EPOCHS = 5e-4, 64, 100
_B1, _B2, _EPSILON = 0.9, 0.999, 1e-8

Features = Float[np.ndarray, "image feature"]
Scores = Float[np.ndarray, "word image"]
Vectors = Mapping[str, ArrayLike]
ImagesByWord = Mapping[str, Sequence[str]]


class Trial(NamedTuple):
    """A word, the name of an image of its category, and those of three others with their categories."""

    word: str
    target: str
    foils: tuple[str, ...]
    foil_words: tuple[str, ...]

    @property
    def images(self) -> tuple[str, ...]:
        return (self.target, *self.foils)


@dataclass(frozen=True, eq=False)
class TrialResults:
    """A model's results on four-way trials.

    `trials` were scored. Each one's credit is 1 if its target was nearest, 0 if not, and a share if it tied.
    `unknown_words` and `missing_images` give the number of trials that each of them kept from being scored.
    """

    trials: list[Trial] = field(repr=False)
    credits: Float[np.ndarray, " trial"] = field(repr=False)
    unknown_words: dict[str, int]
    missing_images: dict[str, int]

    @property
    def accuracy(self) -> float:
        return float(self.credits.mean())

    @property
    def by_word(self) -> dict[str, float]:
        words = np.array([trial.word for trial in self.trials])
        return {word: float(self.credits[words == word].mean()) for word in dict.fromkeys(words.tolist())}


def read_trials(path: str | os.PathLike[str]) -> list[Trial]:
    """Return the trials in a file like Vong et al.'s `eval_test.json`. An image is named by its path there.

    `path` is JSON whose `data` lists trials, with `target_category`, `target_img_filename`, `foil_categories`
    and `foil_img_filenames`.

    Example:
        trials = read_trials("konkle/trials.json")
    """
    content = read_json(Path(path).expanduser())
    entries = content.get("data") if isinstance(content, Mapping) else content
    if not isinstance(entries, list) or not entries:
        raise InputError(f'{path} holds no trials. It should be {{"data": [trial, ...]}}.')
    return [_trial(entry, f"{path}: trial {number}") for number, entry in enumerate(entries, 1)]


def _trial(entry: Any, place: str) -> Trial:
    keys = ("target_category", "target_img_filename", "foil_img_filenames", "foil_categories")
    if missing := [key for key in keys if not isinstance(entry, Mapping) or key not in entry]:
        raise InputError(f"{place} has no '{missing[0]}'. Add it.")
    word, target, foils, foil_words = (entry[key] for key in keys)
    if not all(isinstance(each, list) and len(each) == CHOICES - 1 for each in (foils, foil_words)):
        raise InputError(f"{place} must have {CHOICES - 1} foil images and {CHOICES - 1} foil categories.")
    if not all(isinstance(each, str) and each for each in (word, target, *foils, *foil_words)):
        raise InputError(f"{place} has a category or a file name that is not text. Mend it.")
    word, foil_words = tidy_text(word), tuple(map(tidy_text, foil_words))
    if word in foil_words or target in foils:
        raise InputError(f"{place} has its target, '{word}', among its foils. Mend or delete it.")
    return Trial(word, target, tuple(foils), foil_words)


def make_trials(
    categories: ImagesByWord, per_image: int = 5, seed: int = 0, most_targets: int | None = None
) -> list[Trial]:
    """Draw trials as Vong et al. do: for each target, one image from each of three other categories.

    `categories` has the names of each word's images. An image with several words is no foil for any of them.
    Up to `most_targets` of a word's images are targets, each in `per_image` trials. `seed` fixes the draws.

    Example:
        >>> trials = make_trials({word: [f"{word}.jpg"] for word in ("ball", "car", "cat", "cup")})
        >>> len(trials), sorted(trials[0].images)
        (20, ['ball.jpg', 'car.jpg', 'cat.jpg', 'cup.jpg'])
    """
    images = {word: sorted(set(categories[word])) for word in sorted(categories) if len(categories[word])}
    random, trials = np.random.RandomState(seed), []
    for word, own in images.items():
        barred = set(own)
        pools = {other: [name for name in names if name not in barred] for other, names in images.items()}
        pools = {other: pool for other, pool in pools.items() if pool}
        if len(pools) < CHOICES - 1:
            continue
        for target in np.repeat(random.permutation(own)[:most_targets], per_image).tolist():
            others = random.choice(list(pools), CHOICES - 1, replace=False).tolist()
            foils = tuple(pools[other][random.randint(len(pools[other]))] for other in others)
            trials.append(Trial(word, target, foils, tuple(others)))
    if not trials:
        found = f"there are {len(images)}: {_named(images)}" if images else "there are none"
        raise InputError(f"Trials need {CHOICES} categories with images of their own, and {found}.")
    return trials


def score_trials(trials: Sequence[Trial], word_vectors: Vectors, image_vectors: Vectors) -> TrialResults:
    """Score anyone's vectors: in each trial, the image with the highest cosine to the word is chosen.

    `trials` come from `read_trials` or `make_trials`. The vectors lie in one space, and go by word and by the
    image's name. A trial whose word or image has no vector is left out, not counted as wrong.

    Example:
        >>> trial = Trial("cat", "a", ("b", "c", "d"), ("car", "cup", "dog"))
        >>> images = {"a": [2, 0], "b": [1, 0], "c": [0, 1], "d": [1, 1]}
        >>> score_trials([trial], {"cat": [1, 0]}, images).accuracy
        0.5
    """
    kept, unknown, missing = scorable(trials, word_vectors, image_vectors)
    words, images, places = indexed(kept)
    try:
        vectors = np.array([*map(word_vectors.get, words), *map(image_vectors.get, images)], np.float64)
    except (ValueError, TypeError):
        vectors = np.empty(0)
    if vectors.ndim != 2 or not np.isfinite(vectors).all():
        raise InputError("Every word and image needs one vector of finite numbers, all of the same length.")
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    cosines = vectors[: len(words)] @ vectors[len(words) :].T
    return TrialResults(kept, credits(cosines, places), unknown, missing)


def scorable(
    trials: Sequence[Trial], words: Container[str], images: Container[str]
) -> tuple[list[Trial], dict[str, int], dict[str, int]]:
    """Return the trials that can be scored, and the number lost to each unknown word and missing image."""
    kept, unknown, missing = [], Counter[str](), Counter[str]()
    for trial in trials:
        if trial.word not in words:
            unknown[trial.word] += 1
        elif absent := [name for name in trial.images if name not in images]:
            missing[absent[0]] += 1
        else:
            kept.append(trial)
    if not kept:
        raise InputError(f"No trial can be scored. {describe_losses(unknown, missing)}")
    return kept, dict(unknown), dict(missing)


def describe_losses(unknown_words: Mapping[str, int], missing_images: Mapping[str, int]) -> str:
    reasons = {"words outside the vocabulary": unknown_words, "images that are missing": missing_images}
    return " ".join(
        f"{sum(counts.values()):,} trials are left out for {reason} ({len(counts):,}): {_named(counts)}."
        for reason, counts in reasons.items()
        if counts
    )


def _named(names: Mapping[str, Any]) -> str:
    listed = ", ".join(list(names)[:_MOST_NAMED])
    return f"{listed} and others" if len(names) > _MOST_NAMED else listed


def indexed(trials: Sequence[Trial]) -> tuple[list[str], list[str], Int[np.ndarray, "trial 5"]]:
    """Return the words and the images, and the places among them of each trial's word and images."""
    words = {word: place for place, word in enumerate(dict.fromkeys(trial.word for trial in trials))}
    names = dict.fromkeys(name for trial in trials for name in trial.images)
    images = {name: place for place, name in enumerate(names)}
    places = [[words[trial.word], *map(images.get, trial.images)] for trial in trials]
    return list(words), list(images), np.array(places)


def credits(scores: Scores, places: Int[np.ndarray, "trial 5"]) -> Float[np.ndarray, " trial"]:
    """Each trial's credit. A tie is shared here, whereas the authors' code gives it to the target."""
    shown = scores[places[:, :1], places[:, 1:]]
    is_chosen = shown >= shown.max(axis=1, keepdims=True) - _TIE
    return is_chosen[:, 0] / is_chosen.sum(axis=1)


def probe_scores(trials: Sequence[Trial], features: Features, share: float = 1.0) -> Scores:
    """Return a linear probe's logit for each word and image, both in the order of `indexed(trials)`.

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
