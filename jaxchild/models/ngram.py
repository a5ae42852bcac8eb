"""The unigram and bigram baselines of Wang, Vong, Kim & Lake (2023)."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxchild.data.vocabulary import PAD
from jaxchild.models.contract import ModelSettings, register
from jaxchild.models.counted import CountedModel, Counts, Ids
from jaxchild.settings import whole

BACKOFF = 0.1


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
