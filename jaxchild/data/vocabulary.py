"""Words to ids, by the protocol of Wang et al."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, repeat

import numpy as np
from jaxtyping import Int

from jaxchild.errors import InputError

PAD, UNK, SOS, EOS = range(4)
SPECIAL_WORDS = ("<pad>", "<unk>", "<sos>", "<eos>")
MIN_COUNT = 3
MAX_LENGTH = 25
Rows = Int[np.ndarray, "sentence time"]


class Vocabulary:
    """The words that a model knows. A word's id is its place in `words`.

    `words` are `<pad>`, `<unk>`, `<sos>` and `<eos>`, then each word once.

    Example:
        >>> vocabulary = Vocabulary.from_sentences([["hi", "baby"], ["hi"]], min_count=2)
        >>> vocabulary.encode([["hi", "baby"]]).tolist()
        [[2, 4, 1, 3]]
    """

    def __init__(self, words: Iterable[str]) -> None:
        self.words = tuple(words)
        if self.words[:4] != SPECIAL_WORDS or len(set(self.words)) != len(self.words):
            raise InputError(f"A vocabulary starts with {', '.join(SPECIAL_WORDS)} and repeats no word.")
        # A transcript that spells out "<eos>" or "<pad>" must not end or hide its utterance.
        self._ids = {word: index for index, word in enumerate(self.words) if index > EOS}

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sequence[str]], min_count: int = MIN_COUNT) -> "Vocabulary":
        """Return the vocabulary of the words that occur at least `min_count` times in tokenised `sentences`.

        They are ordered by falling count, with ties in string order.
        """
        counts = Counter(token for sentence in sentences for token in sentence)
        kept = [word for word, count in counts.items() if count >= min_count and word not in SPECIAL_WORDS]
        return cls([*SPECIAL_WORDS, *sorted(kept, key=lambda word: (-counts[word], word))])

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: object) -> bool:
        """Whether `word` is a real word with an id of its own. The four special words are not."""
        return word in self._ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.words == other.words

    def __hash__(self) -> int:
        return hash(self.words)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)} words>"

    def id(self, word: str) -> int:
        """Return the word's id, or that of `<unk>`."""
        return self._ids.get(word, UNK)

    def encode(self, sentences: Sequence[Sequence[str]], max_length: int | None = None) -> Rows:
        """Return a row of SOS, ids, EOS and padding for each of `sentences`, which are lists of tokens.

        `max_length` is the length of a row, by default enough for the longest sentence. Rows are cut after
        EOS is added, so a long one loses it.
        """
        if isinstance(sentences, str) or any(isinstance(sentence, str) for sentence in sentences):
            raise InputError("Give each sentence as a list of tokens, such as [['look', 'here', '.']].")
        lengths = np.array(list(map(len, sentences)), int)[:, None]
        columns = np.arange(max_length or lengths.max(initial=0) + 2)[None]
        ids = np.where(columns == 0, SOS, np.where(columns == lengths + 1, EOS, PAD)).astype(np.int32)
        words = chain.from_iterable(sentence[: columns.size - 1] for sentence in sentences)
        ids[(columns > 0) & (columns <= lengths)] = list(map(self._ids.get, words, repeat(UNK)))
        return ids
