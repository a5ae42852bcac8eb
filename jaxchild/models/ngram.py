"""The n-gram baselines of Wang et al., in NumPy."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxchild.data.vocabulary import PAD
from jaxchild.errors import InputError

BACKOFF = 0.1


class _Counts(NamedTuple):
    """How often each key was seen. The keys are sorted."""

    keys: Int[np.ndarray, " key"]
    counts: Int[np.ndarray, " key"]

    @classmethod
    def of(cls, keys: Int[np.ndarray, " seen"]) -> "_Counts":
        return cls(*np.unique(keys, return_counts=True))

    def find(
        self, keys: Int[np.ndarray, "*shape"]
    ) -> tuple[Int[np.ndarray, "*shape"], Bool[np.ndarray, "*shape"]]:
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return places, self.keys[places] == keys


class NGram:
    """Add-one unigrams, under higher orders that back off.

    A seen n-gram gets 0.9 of its relative frequency, and an unseen one 0.1 of the next lower order's score.
    As in the paper, scores above order 1 do not sum to one. No context reaches back beyond SOS.
    """

    def __init__(self, ids: Int[np.ndarray, "sentence time"], vocabulary_size: int, order: int) -> None:
        if order < 1:
            raise InputError(f"An n-gram's order must be 1 or more, not {order}.")
        self.order = order
        self.vocabulary_size = vocabulary_size
        ids = self._checked(ids)
        targets = ids[:, 1:][ids[:, 1:] != PAD]
        counts = np.bincount(targets, minlength=vocabulary_size)
        self._unigram_losses = -np.log((counts + 1) / (len(targets) + vocabulary_size))

        # A context is numbered by its place among those of its length, so keys fit 64 bits at any order.
        self._levels: list[tuple[_Counts, _Counts]] = []
        places = np.zeros_like(ids)
        for length in range(1, order):
            real = ids[:, length:] != PAD
            if not real.any():
                break
            context_keys = places[:, 1:] * vocabulary_size + ids[:, :-length]
            contexts = _Counts.of(context_keys[real])
            places, _ = contexts.find(context_keys)
            self._levels.append((contexts, _Counts.of((places * vocabulary_size + ids[:, length:])[real])))

    def token_losses(self, ids: Int[np.ndarray, "sentence time"]) -> Float[np.ndarray, "sentence time"]:
        """Each token's loss in nats: 0 in the first column and at padding."""
        ids = self._checked(ids)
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
        losses[:, :1] = 0
        losses[ids == PAD] = 0
        return losses

    def _checked(self, ids: Int[np.ndarray, "sentence time"]) -> Int[np.ndarray, "sentence time"]:
        ids = np.asarray(ids, np.int64)
        if ids.ndim != 2 or (ids.size and not 0 <= ids.min() <= ids.max() < self.vocabulary_size):
            raise InputError(
                f"Give rows of ids from 0 to {self.vocabulary_size - 1}, as `encode` makes them."
            )
        return ids
