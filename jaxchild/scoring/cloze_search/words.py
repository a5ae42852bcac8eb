"""From the evaluators' words to the models' ids."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from jaxtyping import Int

from jaxchild.data.vocabulary import Vocabulary
from jaxchild.evaluation.blanks import Filling
from jaxchild.evaluation.scoring import Sentence

Row = Int[np.ndarray, " time"]
Ids = Int[np.ndarray, " word"]


class WordSearch:
    """A `BlankSearch` made from a function of an encoded row, the blank's column and the fillers' ids."""

    def __init__(self, vocabulary: Vocabulary, fill_row: Callable[[Row, int, Ids], Filling]) -> None:
        self._vocabulary, self._fill_row = vocabulary, fill_row
        self._ids = lru_cache(1)(lambda words: np.array([vocabulary.id(word) for word in words]))

    def fill(self, tokens: Sentence, position: int, words: Sentence) -> Filling:
        return self._fill_row(self._vocabulary.encode([tokens])[0], position + 1, self._ids(words))
