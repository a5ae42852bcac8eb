"""`model.spelling`: word vectors that share stems and endings, so that "dogs" learns from "dog".

The stems and endings are found in the vocabulary alone, so no language is built in.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxchild.data.corpus import Corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.models.contract import ModelSettings
from jaxchild.models.network import Network
from jaxchild.ops.lookup import sum_listed
from jaxchild.settings import flag, from_data

_LONGEST_ENDING, _SHORTEST_STEM, _FEWEST_STEMS = 3, 3, 15


@dataclass(frozen=True)
class SpellingSettings(ModelSettings):
    spelling: bool = flag(False)
    # The ids that share each stem and each ending, such as "7,19 8,31,90". A run stores them, so that it
    # opens whatever a later release would find in its vocabulary.
    stem_words: str = from_data("")
    ending_words: str = from_data("")


def stems_and_endings(words: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Split those of `words` that are another of them plus an ending, as in `{"dogs": ("dog", "s")}`.

    An ending is one to three letters that turn at least 15 of the words, of three letters or more, into
    others of them. A word takes its longest ending.
    """
    known = set(words)
    splits = [
        (word[:-size], word[-size:])
        for size in range(1, _LONGEST_ENDING + 1)
        for word in words
        if len(word) - size >= _SHORTEST_STEM and word[:-size] in known
    ]
    counts = Counter(ending for _, ending in splits)
    return {stem + ending: (stem, ending) for stem, ending in splits if counts[ending] >= _FEWEST_STEMS}


class Spelled(Network):
    """With `model.spelling`, a word's vector is its row of `embedding` plus its stem's and its ending's."""

    @classmethod
    def for_data(cls, settings: Any, corpus: Corpus, vocabulary: Vocabulary) -> Any:
        ids = _word_ids(vocabulary)
        by_stem: dict[str, list[str]] = {}
        by_ending: dict[str, list[str]] = {}
        for word, (stem, ending) in stems_and_endings(list(ids) if settings.spelling else []).items():
            by_stem.setdefault(stem, [ids[stem]]).append(ids[word])
            by_ending.setdefault(ending, []).append(ids[word])
        stem_words, ending_words = (" ".join(map(",".join, each.values())) for each in (by_stem, by_ending))
        return replace(settings, stem_words=stem_words, ending_words=ending_words)

    @classmethod
    def note(cls, settings: Any, vocabulary: Vocabulary) -> str:
        if not settings.stem_words:
            return (
                "Spelling: no ending is common enough, so no words share parts" if settings.spelling else ""
            )
        split = stems_and_endings(list(_word_ids(vocabulary)))
        endings = ", ".join(f"-{ending}" for ending, _ in Counter(e for _, e in split.values()).most_common())
        return f"Spelling: {len(split):,} words are another word plus one of {endings}"

    def add_parts(self) -> None:
        """The parts start at zero, so a seed starts as the same function with and without them."""
        if self.settings.stem_words:
            self.stem_parts, self.ending_parts = (
                nnx.Param(jnp.zeros((len(groups.split()), self.settings.width), jnp.float32))
                for groups in (self.settings.stem_words, self.settings.ending_words)
            )

    def word_table(self) -> Float[Array, "word width"]:
        own = self.embedding[...]
        if not self.settings.stem_words:
            return own
        stems = sum_listed(self.stem_parts[...], *_lists(self.settings.stem_words, len(own)))
        return own + stems + sum_listed(self.ending_parts[...], *_lists(self.settings.ending_words, len(own)))

    def with_operands(self, operands: dict[str, Array]) -> Network:
        """Also add up the table, so that the gradients of its two uses go back to the parts together."""
        if not self.settings.stem_words:
            return super().with_operands(operands)
        others = {name: values for name, values in operands.items() if name != "output_weight"}
        network = super().with_operands(others | {"embedding": self.word_table()})
        network.settings = replace(self.settings, stem_words="")
        return network


def _word_ids(vocabulary: Vocabulary) -> dict[str, str]:
    # Of subwords, only whole words take part. Each is spelled with a space at its end.
    final = (unit.rstrip(" ") for unit in vocabulary.words[: vocabulary.first_inner])
    return {word: str(index) for index, word in enumerate(final) if word in vocabulary}


@cache
def _lists(groups: str, words: int) -> tuple[Int[np.ndarray, "word most"], Int[np.ndarray, "part most"]]:
    """Return each word's parts and each part's words, padded with -1."""
    words_of = [list(map(int, group.split(","))) for group in groups.split()]
    parts_of: list[list[int]] = [[] for _ in range(words)]
    for part, own in enumerate(words_of):
        for word in own:
            parts_of[word].append(part)
    return _padded(parts_of), _padded(words_of)


def _padded(lists: list[list[int]]) -> Int[np.ndarray, "list most"]:
    most = max(map(len, lists))
    return np.array([own + [-1] * (most - len(own)) for own in lists], np.int32)
