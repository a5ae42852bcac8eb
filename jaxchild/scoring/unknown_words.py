"""What a closed vocabulary owes for its unknown words, so that bits per word compares any two models."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from jaxchild.data.units import BYTES
from jaxchild.data.vocabulary import EOS, PAD, SPECIAL_WORDS, UNK, Vocabulary
from jaxchild.models.ngram import KneserNey

Sentences = Sequence[Sequence[str]]
_SPELLING_ORDER = 5


def spelling_losses(
    vocabulary: Vocabulary, training: Sentences, held_out: Sentences
) -> Float[np.ndarray, " sentence"]:
    """Return the nats that each held-out sentence still owes for the words that were scored as `<unk>`.

    First it pays for saying whether each is a word or the transcript's own `<unk>`, by their shares in
    training. Then a word is spelled by a Kneser-Ney 5-gram of the characters of the distinct training words.
    """
    if vocabulary.is_open:
        return np.zeros(len(held_out))
    own_mark, heard = SPECIAL_WORDS[UNK], [word for sentence in training for word in sentence]
    mark_share = (heard.count(own_mark) + 1) / (sum(word not in vocabulary for word in heard) + 2)
    words = sorted(set(heard) - {own_mark})
    letters = Vocabulary([*SPECIAL_WORDS, *BYTES, *sorted(set("".join(words)))])
    speller = KneserNey.of(_in_one_row(words, letters), len(letters), order=_SPELLING_ORDER)
    unknown = sorted({word for sentence in held_out for word in sentence if word not in vocabulary})
    ids = _in_one_row(unknown, letters)
    totals = speller.token_losses(ids).cumsum()[ids[0] == EOS]
    owed = dict(zip(unknown, np.diff(totals, prepend=0) - np.log(1 - mark_share), strict=True))
    owed[own_mark] = -np.log(mark_share)
    return np.array([sum(owed.get(word, 0.0) for word in sentence) for sentence in held_out])


def _in_one_row(words: Iterable[str], letters: Vocabulary) -> np.ndarray:
    """Padding keeps the words apart. With a row for each, one very long word would widen them all."""
    row: list[int] = []
    for word in words:
        row += [PAD] * _SPELLING_ORDER
        for letter in word:
            row += letters.ids([letter] if letter in letters else [BYTES[each] for each in letter.encode()])
        row.append(EOS)
    return np.array([row], int)
