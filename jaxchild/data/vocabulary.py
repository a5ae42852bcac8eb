"""Words to ids, by the protocol of Wang et al."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxchild.errors import InputError

PAD, UNK, SOS, EOS = range(4)
SPECIAL_WORDS = ("<pad>", "<unk>", "<sos>", "<eos>")
MIN_COUNT = 3
MAX_LENGTH = 25
Rows = Int[np.ndarray, "sentence time"]


class Vocabulary:
    """The words that a model knows. A word's id is its place in `words`.

    `words` are `<pad>`, `<unk>`, `<sos>` and `<eos>`, then each word once. A run of subwords or characters
    has the subclass `Units`, where they are the units' spellings.

    Attributes:
        units: words, subwords or characters.
        is_open: whether it can spell any word, as subwords and characters can.
        first_inner: the ids from this one on are units that do not end a word.

    Example:
        >>> vocabulary = Vocabulary.from_sentences([["hi", "baby"], ["hi"]], min_count=2)
        >>> vocabulary.encode([["hi", "baby"]]).tolist()
        [[2, 4, 1, 3]]
    """

    units, is_open = "words", False

    def __init__(self, words: Iterable[str]) -> None:
        self.words = tuple(words)
        self.first_inner = len(self.words)
        if self.words[:4] != SPECIAL_WORDS or len(set(self.words)) != len(self.words):
            raise InputError(f"A vocabulary starts with {', '.join(SPECIAL_WORDS)} and repeats no word.")
        # A transcript that spells out "<eos>" or "<pad>" must not end or hide its utterance.
        self._ids = {word: index for index, word in enumerate(self.words) if index > EOS}

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sequence[str]], min_count: int = MIN_COUNT) -> "Vocabulary":
        """Return the vocabulary of the words that occur at least `min_count` times in tokenised `sentences`.

        They are ordered by falling count, with ties in string order.
        """
        return cls.from_counts(Counter(chain.from_iterable(sentences)), min_count)

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], min_count: int) -> "Vocabulary":
        kept = [word for word, count in counts.items() if count >= min_count and word not in SPECIAL_WORDS]
        return cls([*SPECIAL_WORDS, *sorted(kept, key=lambda word: (-counts[word], word))])

    def extended(self, counts: Mapping[str, int], min_count: int = 1) -> "Vocabulary":
        """Return it with the new words that have at least `min_count`, after its own, whose ids stay."""
        return Vocabulary(dict.fromkeys([*self.words, *Vocabulary.from_counts(counts, min_count).words]))

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: object) -> bool:
        """Whether `word` is a real word with an id of its own. The four special words are not."""
        return word in self._ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.as_stored() == other.as_stored()

    def __hash__(self) -> int:
        return hash(self.words)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)} {self.units}>"

    def as_stored(self) -> dict[str, Any]:
        return {"words": self.words}

    @property
    def description(self) -> str:
        return f"{self.units} ({len(self):,} ids)"

    @property
    def whole_words(self) -> "Vocabulary":
        """Itself, or for subwords and characters a vocabulary of every word in training."""
        return self

    @property
    def cloze_words(self) -> "Vocabulary":
        """Itself, or the words heard three times. With subwords, only those that are one unit."""
        return self

    def require_whole_words(self, what: str = "It") -> None:
        if self.is_open:
            raise InputError(f"{what} needs whole words, not {self.units}. Train with data.units=words.")

    def id(self, word: str) -> int:
        """Return the word's id, or that of `<unk>`."""
        return self._ids.get(word, UNK)

    def ids(self, sentence: Sequence[str]) -> tuple[int, ...]:
        """Return the ids of a list of tokens, without SOS and EOS."""
        return tuple(map(self._ids.get, sentence, repeat(UNK)))

    def encode(self, sentences: Sequence[Sequence[str]], max_length: int | None = None) -> Rows:
        """Return a row of SOS, ids, EOS and padding for each of `sentences`, which are lists of tokens.

        `max_length` is the length of a row, by default enough for the longest sentence. Rows are cut after
        EOS is added, so a long one loses it. Subwords and characters are cut where whole words would be.
        """
        check_tokens(sentences)
        longest = max_length or max(map(len, sentences), default=0) + 2
        rows = [
            (SOS, *self.ids(each), EOS) if len(each) + 2 <= longest else (SOS, *self.ids(each[: longest - 1]))
            for each in sentences
        ]
        lengths = np.array(list(map(len, rows)), int)[:, None]
        ids = np.full((len(rows), lengths.max(initial=2) if self.is_open else longest), PAD, np.int32)
        ids[np.arange(ids.shape[1])[None] < lengths] = list(chain.from_iterable(rows))
        return ids

    def decode(self, ids: Iterable[int]) -> list[str]:
        """Return the words that a row of ids spells, without SOS and EOS."""
        return [self.words[each] for each in ids if each not in (PAD, SOS, EOS)]

    def by_word(
        self, values: Float[np.ndarray, "*row sentence time"], ids: Rows, width: int | None = None
    ) -> Float[np.ndarray, "*row sentence column"]:
        """Sum the values of each word's `ids`, into `width` columns: SOS, one for each word, and EOS."""
        return values

    def ends_word(self, ids: Rows) -> Bool[np.ndarray, "sentence time"]:
        """Return where each word has its last id."""
        return (ids < self.first_inner) & ~np.isin(ids, (PAD, SOS, EOS))

    def units_per_word(self, ids: Rows) -> float:
        return 1 + int((ids >= self.first_inner).sum()) / max(1, int(self.ends_word(ids).sum()))


def check_tokens(sentences: Sequence[Sequence[str]]) -> None:
    if isinstance(sentences, str) or any(isinstance(sentence, str) for sentence in sentences):
        raise InputError("Give each sentence as a list of tokens, such as [['look', 'here', '.']].")
