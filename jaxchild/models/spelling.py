"""`model.spelling`: word vectors that share stems and endings, so that "dogs" learns from "dog".

The stems and endings are found in the vocabulary alone, so no language is built in.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxchild.data.corpus import Corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.models.contract import ModelSettings
from jaxchild.models.network import Network
from jaxchild.settings import flag, from_data

_LONGEST_ENDING, _SHORTEST_STEM, _FEWEST_STEMS = 3, 3, 15


@dataclass(frozen=True)
class SpellingSettings(ModelSettings):
    spelling: bool = flag(False)
    # For each id, the numbers of its parts, such as "0 0 3,17". Part 0 stands for none. A run stores them,
    # so it opens whatever a later release would find in its vocabulary.
    word_parts: str = from_data("")


def shared_parts(words: Sequence[str]) -> list[list[str]]:
    """Return each word's stems and ending, such as `["dog-", "-s"]` for "dogs" and `["dog-"]` for "dog".

    An ending is one to three letters that turn at least 15 of the words, of three letters or more, into
    others of them. A word takes its longest ending.
    """
    known = set(words)
    splits = {
        word: [
            (word[:-size], word[-size:])
            for size in range(_LONGEST_ENDING, 0, -1)
            if len(word) - size >= _SHORTEST_STEM and word[:-size] in known
        ]
        for word in words
    }
    counts = Counter(ending for own in splits.values() for _, ending in own)
    parts: dict[str, set[str]] = {word: set() for word in words}
    for word, own in splits.items():
        if regular := [(stem, ending) for stem, ending in own if counts[ending] >= _FEWEST_STEMS]:
            stem, ending = regular[0]
            parts[word] |= {f"{stem}-", f"-{ending}"}
            parts[stem].add(f"{stem}-")
    return [sorted(parts[word]) for word in words]


class Spelled(Network):
    """A network whose word vectors are `embedding` plus, with `model.spelling`, those of the words' parts."""

    @classmethod
    def for_data(cls, settings: Any, corpus: Corpus, vocabulary: Vocabulary) -> Any:
        if not settings.spelling:
            return replace(settings, word_parts="")
        by_word = shared_parts(vocabulary.words)
        numbers = {part: str(number) for number, part in enumerate(sorted(set().union(*by_word)), 1)}
        listed = (",".join(numbers[part] for part in own) or "0" for own in by_word)
        return replace(settings, word_parts=" ".join(listed))

    def add_parts(self) -> None:
        """The parts start at zero, so a seed starts as the same function with and without them."""
        if self.settings.word_parts:
            shape = (_part_numbers(self.settings.word_parts).max() + 1, self.settings.width)
            self.part_embedding = nnx.Param(jnp.zeros(shape, jnp.float32))

    def word_table(self) -> Float[Array, "word width"]:
        return self.with_parts(self.embedding[...])

    def with_parts(self, own: Float[Array, "word width"]) -> Float[Array, "word width"]:
        if not self.settings.word_parts:
            return own
        parts = self.part_embedding[...].at[0].set(0.0)
        return own + parts[_part_numbers(self.settings.word_parts)].sum(axis=1)


def _part_numbers(word_parts: str) -> Int[np.ndarray, "word part"]:
    by_word = [list(map(int, own.split(","))) for own in word_parts.split()]
    most = max(map(len, by_word))
    return np.array([own + [0] * (most - len(own)) for own in by_word], np.int32)
