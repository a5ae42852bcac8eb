"""Judge the words that may fill blanks, whatever the model and its units."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxchild.data.encoding import stacked
from jaxchild.data.vocabulary import EOS, PAD, SOS, Vocabulary
from jaxchild.evaluation.cloze import Blank, Filling, Judge, judge_together
from jaxchild.models.contract import CausalModel, Objective
from jaxchild.models.ngram import CountedModel
from jaxchild.scoring.loading import Group
from jaxchild.scoring.model_inputs import BlankRows, Found, Ids, Images, Rows, checked_ids, cut_up

_COUNTED_AT_ONCE, _SPELLED_AT_ONCE = 64, 16


def search_blanks(
    group: Group,
    vocabulary: Vocabulary,
    blanks: Sequence[Blank],
    words: Sequence[str],
    judge: Judge,
    images: Images | None,
) -> Iterator[Found]:
    """Yield every row's verdicts, on a few blanks at a time and in no set order."""
    model, numbers, word_ids = group.model, np.arange(len(blanks)), np.array(vocabulary.ids(words), np.int32)
    # CBOW's own search takes every unit for a word.
    if len(word_ids) > len(words) or (vocabulary.is_open and model.objective is Objective.CBOW):
        if not model.is_a(CausalModel):
            # It would take a pass for every unit of every filled sentence.
            vocabulary.require_whole_words("With this model, filling a blank")
        filled, scorers = _filler(group, vocabulary, words), list(_scorers(group, images))
        for some in cut_up(numbers, _SPELLED_AT_ONCE):
            sentences, starts = zip(*(filled(blanks[number]) for number in some), strict=True)
            ids = stacked(sentences).reshape(len(some), len(words), -1)
            yield some, [_pruned(score, some, ids, np.array(starts), judge) for score in scorers]
        return
    ids = vocabulary.encode([(*tokens[:at], "<unk>", *tokens[at + 1 :]) for tokens, at in blanks])
    positions = np.array([len(vocabulary.ids(tokens[:at])) + 1 for tokens, at in blanks], np.int32)
    rows = BlankRows(numbers, checked_ids(model, vocabulary, ids), positions, images, word_ids)
    if isinstance(model, CountedModel):
        for part in rows.in_parts(numbers, _COUNTED_AT_ONCE):
            losses = model.blank_losses(part.ids, part.positions, part.words)
            yield part.numbers, part.verdicts(judge, losses[None])
    else:
        from jaxchild.scoring.blank_search import search

        yield from search(group.stacks, rows, judge)


def _filler(group: Group, vocabulary: Vocabulary, words: Sequence[str]) -> Callable[[Blank], tuple[Ids, int]]:
    """For words of several units: from a blank to its sentence with each of them, and where they start."""
    fillers = vocabulary.encode([[word] for word in words])[:, 1:]
    lengths = np.count_nonzero(fillers, axis=1) - 1
    # An n-gram needs only the units within reach of the blank.
    reach = None if group.stacks else max(1, group.model.order - 1)

    def filled(blank: Blank) -> tuple[Ids, int]:
        before = (SOS, *vocabulary.ids(blank.tokens[: blank.position]))[-(reach or 0) :]
        after = (*vocabulary.ids(blank.tokens[blank.position + 1 :]), EOS)[:reach]
        rows = np.hstack([np.tile(before, (len(words), 1)), np.pad(fillers, ((0, 0), (0, len(after) - 1)))])
        np.put_along_axis(rows, len(before) + lengths[:, None] + np.arange(len(after))[None], [after], axis=1)
        return rows if reach else checked_ids(group.model, vocabulary, rows), len(before)

    return filled


def _scorers(group: Group, images: Images | None) -> Iterator[Callable[[Ids, Rows], np.ndarray]]:
    """Yield each row's losses as a function of ids and their blanks. Each seed is pruned in its own way."""
    if not group.stacks:
        yield lambda ids, _: group.model.token_losses(ids)
        return
    from jaxchild.scoring.losses import token_losses
    from jaxchild.scoring.stacks import Stack

    def score(stack: Stack, ids: Ids, numbers: Rows) -> np.ndarray:
        return token_losses([stack], ids, None if images is None else images[numbers])[0]

    yield from (partial(score, Stack.alone(network)) for network in group.networks())


def _pruned(
    score: Callable[[Ids, Rows], Float[np.ndarray, "sentence time"]],
    numbers: Rows,
    ids: Int[np.ndarray, "blank word time"],
    starts: Rows,
    judge: Judge,
) -> list[Any]:
    """A filled sentence's first units bound its loss, so it is read further only while the judge asks."""
    whole, shown = np.count_nonzero(ids, axis=2), np.zeros(ids.shape[:2], int)
    losses, exact = np.zeros(shown.shape), np.zeros(shown.shape, bool)

    def refine(*pairs: Rows) -> None:
        shown[pairs], first = 2 * shown[pairs] + 1, starts[pairs[0]]
        ends = np.minimum(first + shown[pairs], whole[pairs])
        times = np.arange(ends.max())[None]
        found = score(np.where(times < ends[:, None], ids[pairs][:, : times.size], PAD), numbers[pairs[0]])
        losses[pairs] = np.where(times >= first[:, None], found, 0).sum(axis=1)
        exact[pairs] = ends == whole[pairs]

    refine(*np.nonzero(~exact))
    judging = [judge(number, Filling(losses[at], exact[at])) for at, number in enumerate(numbers.tolist())]
    return judge_together(judging, refine)
