"""Subwords and characters: open vocabularies, which can spell any word."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxchild.data.vocabulary import MIN_COUNT, PAD, SPECIAL_WORDS, UNK, Rows, Vocabulary
from jaxchild.errors import InputError

# A unit that ends a word ends in this. So a word's probability is complete at its own last unit.
END = " "
BYTES = tuple(f"<0x{value:02X}>" for value in range(256))
USUAL_MERGES = 2000
_PRIVATE_USE = 0xF0000
Merges = Sequence[tuple[str, str]]


class Units(Vocabulary):
    """A vocabulary of subwords or characters. `words` has each unit's spelling, in order of id.

    No unit crosses a word's boundary, and one that ends a word ends in a space. A character that training
    lacked is spelled in bytes, such as `<0xC3>`. `word in vocabulary` says whether training had the word.

    Example:
        >>> units = Units.fitted([["dogs", "dog", "dig"]], "characters")
        >>> [units.words[each] for each in units.ids(["gods"])]
        ['g', 'o', 'd', 's ']
    """

    is_open = True

    def __init__(self, words: Iterable[str], units: str, merges: Merges, heard: Mapping[str, int]) -> None:
        super().__init__(words)
        self.units, self._counts = units, dict(heard)
        self._merges = [(left, right) for left, right in merges]
        self.first_inner = sum(map(_ends_word, self.words))
        self._spellings: dict[str, tuple[int, ...]] = {SPECIAL_WORDS[UNK]: (UNK,)}

    @classmethod
    def fitted(cls, sentences: Iterable[Sequence[str]], units: str, size: int | None = None) -> "Units":
        """Return the `characters` of tokenised `sentences`, or their `subwords` by byte-pair encoding.

        `size` counts every id, and is not reached if too few pairs occur twice. By default there are
        2,000 subwords besides the characters and bytes.
        """
        counts = Counter(chain.from_iterable(sentences))
        heard = {word: counts[word] for word in sorted(counts.keys() - set(SPECIAL_WORDS))}
        letters = [letter + end for letter in sorted(set("".join(heard))) for end in ("", END)]
        given = [*SPECIAL_WORDS, *BYTES, *letters]
        if size is not None and size <= len(given):
            raise InputError(
                f"data.vocabulary_size={size} leaves no room for subwords, as the corpus's characters and "
                f"the bytes take {len(given):,} ids. Raise it, or use data.units=characters."
            )
        more = USUAL_MERGES if size is None else size - len(given)
        merges = _learned_merges(heard, letters, more) if units == "subwords" else []
        spellings = dict.fromkeys([*given, *map("".join, merges)])
        return cls(sorted(spellings, key=lambda unit: not _ends_word(unit)), units, merges, heard)

    def extended(self, counts: Mapping[str, int], min_count: int = 1) -> "Units":
        """The units can spell the new words already, so these only count as heard."""
        new = {word: count for word, count in counts.items() if word not in SPECIAL_WORDS}
        return Units(self.words, self.units, self._merges, Counter(self._counts) + Counter(new))

    def __contains__(self, word: object) -> bool:
        return word in self._counts

    def as_stored(self) -> dict[str, Any]:
        return super().as_stored() | {"units": self.units, "merges": self._merges, "heard": self._counts}

    @cached_property
    def whole_words(self) -> Vocabulary:
        return Vocabulary.from_counts(self._counts, 1)

    @cached_property
    def cloze_words(self) -> Vocabulary:
        # The search for fillers is some twenty times as fast if each is one unit.
        kept = (word for word in self._counts if self.units == "characters" or len(self.ids([word])) == 1)
        return Vocabulary.from_counts({word: self._counts[word] for word in kept}, MIN_COUNT)

    @cached_property
    def tokenizer(self) -> Any:
        """A `tokenizers.Tokenizer` whose model cuts one word into these units."""
        from tokenizers import Tokenizer, models

        ids = {unit: index for index, unit in enumerate(self.words)}
        return Tokenizer(models.BPE(ids, self._merges, end_of_word_suffix=END, byte_fallback=True))

    def id(self, word: str) -> int:
        first, *others = self.ids([word])
        if others:
            raise InputError(f"'{word}' is several {self.units}, so it has no one id. Use `encode`.")
        return first

    def ids(self, sentence: Sequence[str]) -> tuple[int, ...]:
        for word in sentence:
            if word not in self._spellings:
                if not word or END in word:
                    raise InputError(f"The token {word!r} is empty or holds a space. Give one word a token.")
                self._spellings[word] = tuple(unit.id for unit in self.tokenizer.model.tokenize(word))
        return tuple(chain.from_iterable(map(self._spellings.__getitem__, sentence)))

    def decode(self, ids: Iterable[int]) -> list[str]:
        spelled = b"".join(self._bytes[each] for each in ids)
        return [word.decode(errors="replace") for word in spelled.split(END.encode()) if word]

    def by_word(
        self, values: Float[np.ndarray, "*row sentence time"], ids: Rows, width: int | None = None
    ) -> Float[np.ndarray, "*row sentence column"]:
        is_first = np.pad(ids[:, :-1] < self.first_inner, ((0, 0), (1, 0)), constant_values=True)
        is_first &= ids != PAD
        rows, columns = np.nonzero(is_first)[0], (is_first.cumsum(axis=1) - 1)[is_first]
        sums = np.zeros((*values.shape[:-1], width or columns.max(initial=1) + 1))
        starts = np.flatnonzero(is_first[ids != PAD])
        sums[..., rows, columns] = np.add.reduceat(values[..., ids != PAD], starts, axis=-1, dtype=float)
        return sums

    @cached_property
    def _bytes(self) -> list[bytes]:
        others = {name: bytes([value]) for value, name in enumerate(BYTES)}
        others |= dict.fromkeys(SPECIAL_WORDS, b"") | {"<unk>": b"<unk> "}
        return [others.get(unit, unit.encode()) for unit in self.words]


def _ends_word(unit: str) -> bool:
    return unit.endswith(END) or unit in (*SPECIAL_WORDS, BYTES[ord(END)])


def _learned_merges(counts: Mapping[str, int], letters: Sequence[str], most: int) -> Merges:
    """Return the pairs of units to join, commonest first. Each occurs twice or more."""
    from tokenizers import Tokenizer, models, trainers

    # The trainer numbers letters with an end mark in an order that differs between processes, and breaks
    # ties by those numbers. So it gets a character of its own for each letter, marked or not.
    codes = {letter: chr(_PRIVATE_USE + index) for index, letter in enumerate(letters)}
    # Joined with its neighbours, a "<" could spell the name of a byte or a special word.
    plain = (word for word in counts if "<" not in word)
    coded = {"".join(map(codes.__getitem__, [*word[:-1], word[-1] + END])): counts[word] for word in plain}
    trainer = trainers.BpeTrainer(
        # The trainer reserves memory for all that is asked.
        vocab_size=len(letters) + min(most, sum(map(len, coded))),
        min_frequency=2,
        initial_alphabet=list(codes.values()),
        show_progress=False,
    )
    tokenizer = Tokenizer(models.BPE())
    tokenizer.train_from_iterator(Counter(coded).elements(), trainer)
    spelling = {ord(code): letter for letter, code in codes.items()}
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    return [(left.translate(spelling), right.translate(spelling)) for left, right in merges]
