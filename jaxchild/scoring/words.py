"""Results in words whatever the units: what unknown words cost to spell, and fillers of several units."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxchild.data.encoding import stacked
from jaxchild.data.units import BYTES
from jaxchild.data.vocabulary import EOS, PAD, SOS, SPECIAL_WORDS, UNK, Vocabulary
from jaxchild.evaluation.cloze import Blank, Filling, Judge, judge_together
from jaxchild.models.ngram import KneserNey
from jaxchild.scoring.model_inputs import Ids, Rows, cut_up

Sentences = Sequence[Sequence[str]]
_SPELLING_ORDER = 5
_BLANKS_AT_ONCE = 16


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


def spelled_verdicts(
    token_losses: Callable[[Ids, Rows], Float[np.ndarray, "sentence time"]],
    vocabulary: Vocabulary,
    blanks: Sequence[Blank],
    words: Sequence[str],
    judge: Judge,
    reach: int | None = None,
) -> Iterator[list[Any]]:
    """Yield one causal model's verdicts on fillers of several units each, a few blanks at a time.

    `token_losses` takes rows of ids and each one's blank. A filled sentence's first units bound its loss, so
    it is read further only while the judge asks. An n-gram needs only the units within `reach` of the blank.
    """
    fillers = vocabulary.encode([[word] for word in words])[:, 1:]
    lengths = np.count_nonzero(fillers, axis=1) - 1

    def filled(blank: Blank) -> tuple[Ids, int]:
        """Return the sentence with each filler, and where they start."""
        before = (SOS, *vocabulary.ids(blank.tokens[: blank.position]))[-(reach or 0) :]
        after = (*vocabulary.ids(blank.tokens[blank.position + 1 :]), EOS)[:reach]
        rows = np.hstack([np.tile(before, (len(words), 1)), np.pad(fillers, ((0, 0), (0, len(after) - 1)))])
        np.put_along_axis(rows, len(before) + lengths[:, None] + np.arange(len(after))[None], [after], axis=1)
        return rows, len(before)

    def verdicts(numbers: Rows) -> list[Any]:
        sentences, starts = zip(*(filled(blanks[number]) for number in numbers), strict=True)
        ids, first = stacked(sentences).reshape(len(numbers), len(words), -1), np.array(starts)
        whole, shown = np.count_nonzero(ids, axis=2), np.zeros(ids.shape[:2], int)
        losses, exact = np.zeros(shown.shape), np.zeros(shown.shape, bool)

        def refine(*pairs: Rows) -> None:
            shown[pairs] = 2 * shown[pairs] + 1
            ends = np.minimum(first[pairs[0]] + shown[pairs], whole[pairs])
            times = np.arange(ends.max())[None]
            found = token_losses(
                np.where(times < ends[:, None], ids[pairs][:, : times.size], PAD), numbers[pairs[0]]
            )
            losses[pairs] = np.where(times >= first[pairs[0], None], found, 0).sum(axis=1)
            exact[pairs] = ends == whole[pairs]

        refine(*np.nonzero(~exact))
        return judge_together(list(map(judge, numbers.tolist(), map(Filling, losses, exact))), refine)

    yield from map(verdicts, cut_up(np.arange(len(blanks)), _BLANKS_AT_ONCE))
