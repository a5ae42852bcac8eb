"""Interpolated Kneser-Ney (Chen & Goodman 1999): the baseline that a network should beat."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxchild.data.vocabulary import PAD, SOS
from jaxchild.models.contract import ModelSettings, register
from jaxchild.models.counted import CountedModel, Counts, Ids
from jaxchild.settings import real, whole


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
    """Each order takes a fixed discount from every count, and spreads it by the next lower order.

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
