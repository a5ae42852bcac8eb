"""The n-grams: the unigram and bigram of Wang, Vong, Kim & Lake (2023), and Kneser-Ney, the one to beat."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxchild.data.vocabulary import PAD, SOS
from jaxchild.errors import InputError
from jaxchild.models.contract import CausalModel, ModelSettings, register
from jaxchild.settings import build, real, whole

Ids = Int[np.ndarray, "sentence time"]
BACKOFF = 0.1


class Counts(NamedTuple):
    """How often each key was seen. The keys are sorted."""

    keys: Int[np.ndarray, " key"]
    counts: Int[np.ndarray, " key"]

    @classmethod
    def of(cls, keys: Int[np.ndarray, " seen"]) -> "Counts":
        return cls(*np.unique(keys, return_counts=True))

    def find(self, keys: Ids) -> tuple[Ids, Bool[np.ndarray, "sentence time"]]:
        """Return each key's place, and whether it was seen."""
        # Keys often repeat down a column, so searching by columns is several times as fast.
        places = np.minimum(np.searchsorted(self.keys, keys.T).T, len(self.keys) - 1)
        return places, self.keys[places] == keys


class CountedModel(CausalModel):
    """An n-gram, which looks back `order - 1` tokens. It is counted once, in NumPy, and has no seeds."""

    def __init__(self, settings: Any, vocabulary_size: int, training_ids: Ids) -> None:
        self.settings = settings
        self.order: int = settings.order
        self.vocabulary_size = vocabulary_size
        self._count(self._checked(training_ids))

    @classmethod
    def label(cls, settings: Any) -> str:
        names = {1: "unigram", 2: "bigram", 3: "trigram"}
        return cls.title.format(gram=names.get(settings.order, f"{settings.order}-gram"))

    @classmethod
    def of(cls, training_ids: Ids, vocabulary_size: int, **settings: Any) -> Self:
        """Count a model with these `model.` settings."""
        return cls(build(cls.Settings, settings, "model."), vocabulary_size, training_ids)

    def __call__(self, tokens: Ids) -> Float[np.ndarray, "sentence time word"]:
        """Return the log score of every word after each token."""
        return np.stack([self.next_logits(tokens[:, : time + 1]) for time in range(tokens.shape[1])], axis=1)

    def next_logits(self, prefixes: Ids) -> Float[np.ndarray, "sentence word"]:
        """Return the log score of every word after each row's last token."""
        words = np.arange(self.vocabulary_size)[:, None]
        logits = np.empty((len(prefixes), len(words)), np.float32)
        for row, context in zip(logits, prefixes[:, -max(1, self.order - 1) :], strict=True):
            row[:] = -self.token_losses(np.hstack([np.tile(context, words.shape), words]))[:, -1]
        logits[:, PAD] = -np.inf
        return logits

    def token_losses(self, ids: Ids) -> Float[np.ndarray, "sentence time"]:
        """Return each token's loss in nats: 0 in the first column and at padding."""
        ids = self._checked(ids)
        losses = self._losses(ids)
        losses[:, :1] = 0
        losses[ids == PAD] = 0
        return losses

    def blank_losses(
        self, tokens: Ids, positions: Int[np.ndarray, " sentence"], words: Int[np.ndarray, " word"]
    ) -> Float[np.ndarray, "sentence word"]:
        """Return the loss of the n-grams that hold the blank, as only they differ from word to word."""
        losses = np.empty((len(tokens), len(words)))
        for row, blank, own in zip(tokens, positions, losses, strict=True):
            start = max(0, blank - max(1, self.order - 1))
            windows = np.tile(row[start : blank + self.order], (len(words), 1))
            windows[:, blank - start] = words
            own[:] = self.token_losses(windows)[:, blank - start :].sum(axis=1)
        return losses

    def word_vectors(self) -> None:
        return None

    def _count(self, ids: Ids) -> None:
        raise NotImplementedError

    def _losses(self, ids: Ids) -> Float[np.ndarray, "sentence time"]:
        raise NotImplementedError

    def _checked(self, ids: Ids) -> Ids:
        ids = np.asarray(ids, np.int64)
        if ids.ndim != 2 or (ids.size and not 0 <= ids.min() <= ids.max() < self.vocabulary_size):
            raise InputError(f"Give rows of ids from 0 to {self.vocabulary_size - 1}, as `encode` does.")
        return ids


@dataclass(frozen=True)
class NGramSettings(ModelSettings):
    kind: str = "ngram"
    order: int = whole(2, most=512)


@register
class NGram(CountedModel):
    """Add-one unigrams, under higher orders that back off.

    A seen n-gram gets 0.9 of its relative frequency, and an unseen one 0.1 of the next lower order's score.
    As in the paper, scores above order 1 do not sum to one. No context reaches back beyond SOS.
    """

    Settings = NGramSettings
    presets = {"bigram": {}, "unigram": {"model.order": 1}}
    title = "{gram}"

    def _count(self, ids: Ids) -> None:
        vocabulary_size = self.vocabulary_size
        targets = ids[:, 1:][ids[:, 1:] != PAD]
        counts = np.bincount(targets, minlength=vocabulary_size)
        self._unigram_losses = -np.log((counts + 1) / (len(targets) + vocabulary_size))

        # A context is numbered by its place among those of its length, so keys fit 64 bits at any order.
        self._levels: list[tuple[Counts, Counts]] = []
        places = np.zeros_like(ids)
        for length in range(1, self.order):
            real = ids[:, length:] != PAD
            if not real.any():
                break
            context_keys = places[:, 1:] * vocabulary_size + ids[:, :-length]
            contexts = Counts.of(context_keys[real])
            places, _ = contexts.find(context_keys)
            self._levels.append((contexts, Counts.of((places * vocabulary_size + ids[:, length:])[real])))

    def _losses(self, ids: Ids) -> Float[np.ndarray, "sentence time"]:
        losses = self._unigram_losses[ids]
        places, known = np.zeros_like(ids), np.ones(ids.shape, bool)
        for length in range(1, min(self.order, ids.shape[1])):
            losses[:, length:] -= np.log(BACKOFF)
            if length > len(self._levels):
                continue
            contexts, grams = self._levels[length - 1]
            places, found = contexts.find(places[:, 1:] * self.vocabulary_size + ids[:, :-length])
            known = known[:, 1:] & found
            gram_places, seen = grams.find(places * self.vocabulary_size + ids[:, length:])
            seen &= known
            frequency = grams.counts[gram_places[seen]] / contexts.counts[places[seen]]
            losses[:, length:][seen] = -np.log((1 - BACKOFF) * frequency)
        return losses


@dataclass(frozen=True)
class KneserNeySettings(ModelSettings):
    kind: str = "kneser_ney"
    order: int = whole(3, most=512)
    discount: float = real(0.75, "a number above 0, up to 1", lambda v: 0 < v <= 1)


class _Level(NamedTuple):
    """The n-grams of one length, and for each of their contexts the total count and the distinct words."""

    contexts: Counts
    grams: Counts
    distinct: Int[np.ndarray, " context"]


@register
class KneserNey(CountedModel):
    """Interpolated Kneser-Ney (Chen & Goodman 1999). Each order discounts its counts in favour of the next.

    Lower orders count the distinct words that came before an n-gram. Under them all lies the uniform
    distribution over every id but PAD and SOS. A context that reaches back beyond SOS is filled with SOS.
    """

    Settings = KneserNeySettings
    presets = {"kneser_ney": {}}
    title = "Kneser-Ney {gram}"

    def _count(self, ids: Ids) -> None:
        is_target = (ids != PAD) & (np.arange(ids.shape[1]) > 0)[None]
        words, size = ids[is_target], self.vocabulary_size
        # A context is numbered by its place among those of its length, so keys fit 64 bits at any order.
        places = np.zeros_like(words)
        context_keys, gram_keys = [], []
        for length in range(self.order):
            known, places = np.unique(places * size + _before(ids, length)[is_target], return_inverse=True)
            context_keys.append(known)
            gram_keys.append(places * size + words)
        self._levels = []
        for length, keys in enumerate(gram_keys):
            is_highest = length == self.order - 1
            counted = keys if is_highest else keys[np.unique(gram_keys[length + 1], return_index=True)[1]]
            grams = Counts.of(counted)
            contexts = Counts(context_keys[length], np.bincount(counted // size))
            self._levels.append(_Level(contexts, grams, np.bincount(grams.keys // size)))

    def _losses(self, ids: Ids) -> Float[np.ndarray, "sentence time"]:
        size, discount = self.vocabulary_size, self.settings.discount
        chances = np.where((ids == PAD) | (ids == SOS), 0.0, 1 / (size - 2))
        places, is_known = np.zeros_like(ids), np.ones(ids.shape, bool)
        for length, (contexts, grams, distinct) in enumerate(self._levels):
            places, found = contexts.find(places * size + _before(ids, length))
            is_known &= found
            gram_places, seen = grams.find(places * size + ids)
            own = np.where(seen, grams.counts[gram_places] - discount, 0.0)
            mixed = (own + discount * distinct[places] * chances) / contexts.counts[places]
            chances = np.where(is_known, mixed, chances)
        with np.errstate(divide="ignore"):
            return -np.log(chances)


def _before(ids: Ids, distance: int) -> Ids:
    """The token `distance` places before each one. At no distance there is no context, and all are alike."""
    if not distance:
        return np.zeros_like(ids)
    return np.hstack([np.full((len(ids), distance), SOS), ids])[:, : ids.shape[1]]
