"""What the n-gram baselines share. They are counted once, in NumPy, and have no seeds."""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxchild.data.vocabulary import PAD
from jaxchild.errors import InputError
from jaxchild.models.contract import CausalModel
from jaxchild.settings import build

Ids = Int[np.ndarray, "sentence time"]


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
    """A model whose loss for a token depends on no more than the `order - 1` tokens before it."""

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
