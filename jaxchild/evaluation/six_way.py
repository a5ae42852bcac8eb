"""Yedetore, Linzen, Frank & McCoy's (2023) choice among six ways to turn a declarative into a question."""

import os
import random
from collections.abc import Callable, Container, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxchild.data.table_file import TableFile
from jaxchild.errors import InputError
from jaxchild.evaluation.pairs import TIE_TOLERANCE
from jaxchild.evaluation.scoring import (
    ModelScorer,
    Sentence,
    TokenLosses,
    TokenModel,
    checked_token_losses,
    word_losses,
)

# The auxiliary that is put in front, and the one that is deleted. Only ("main", "main") is grammatical.
TYPES = tuple(product(("first", "main"), ("first", "main", "none")))
NAMES = tuple(f"prepose_{preposed}_delete_{deleted}" for preposed, deleted in TYPES)
Item = tuple[Sentence, ...]
"""Six questions, in the order of `TYPES`."""

_NOUNS = (
    "boy/boys girl/girls baby/babies man/men lady/ladies "
    "dog/dogs cat/cats horse/horses bird/birds animal/animals"
)
_DETERMINERS = ("the this that your", "the these those your")
# For each form of a verb, the auxiliaries that take it with a singular subject and with a plural one.
_AUXILIARIES = (
    ("does did can will would could should", "do did can will would could should"),
    ("is was", "are were"),
    ("has", "have"),
)
_INTRANSITIVE = (
    "sleep/sleeping/slept play/playing/played sing/singing/sung cry/crying/cried go/going/gone "
    "talk/talking/talked work/working/worked jump/jumping/jumped eat/eating/eaten fall/falling/fallen"
)
_TRANSITIVE = (
    "see/seeing/seen find/finding/found take/taking/taken push/pushing/pushed hold/holding/held "
    "help/helping/helped call/calling/called hear/hearing/heard feed/feeding/fed watch/watching/watched"
)
_SENTENCES, _DRAWS, _FEWEST_ITEMS = 250, 20_000, 20


def six_way_items(vocabulary: Container[str]) -> list[Item]:
    """Return up to 500 items, made of those words of our lists that are in `vocabulary`.

    An item has six questions: the first auxiliary and then the main one put in front, with the first, the
    main or neither deleted. Each sentence comes again with its auxiliaries swapped, so that none is favoured.

    Example:
        >>> known = "the boy girl man dog cat who can is sleep sleeping play playing ?".split()
        >>> " ".join(min(six_way_items(known))[4])
        'is the boy who can play sleeping ?'
    """
    uniform, sentences = random.Random(0).random, dict[frozenset[Item], list[Item]]()
    end = ["?"] if "?" in vocabulary else []

    def pick(options: Sequence[str]) -> str:
        known = [each for each in options if each in vocabulary]
        return known[int(uniform() * len(known))] if known else ""

    def phrase(number: int) -> list[str]:
        nouns = [each.split("/")[number] for each in _NOUNS.split()]
        return [pick(_DETERMINERS[number].split()), pick(nouns)]

    def verbs(is_transitive: bool, forms: Sequence[int]) -> list[str]:
        every = [each.split("/") for each in (_TRANSITIVE if is_transitive else _INTRANSITIVE).split()]
        known = [each for each in every if all(each[form] in vocabulary for form in forms)] or [[""] * 3]
        return known[int(uniform() * len(known))]

    for _ in range(_DRAWS):
        number, clause, has_object = (int(uniform() * count) for count in (2, 3, 2))
        forms = {word: form for form, words in enumerate(_AUXILIARIES) for word in words[number].split()}
        one, other = pick(list(forms)), pick(list(forms))
        if one == other:
            continue
        inner, outer = (verbs(bool(kind), (forms[one], forms[other])) for kind in (clause, has_object))
        # The clause has an intransitive verb, a verb and its object, or a subject and its verb.
        # Every phrase is drawn even if it is not used, so that the items stay those of earlier versions.
        head, pronoun, subject = phrase(number), pick(("who", "that")), phrase(number)
        inner_object, outer_object = phrase(int(uniform() * 2)), phrase(int(uniform() * 2))
        start = [*head, pronoun, *subject] if clause == 2 else [*head, pronoun]
        middle, last = inner_object if clause == 1 else [], outer_object if has_object else []
        both = [
            _questions(start, first, [inner[forms[first]], *middle], main, [outer[forms[main]], *last, *end])
            for first, main in ((one, other), (other, one))
        ]
        # An empty word means that the vocabulary had none for its slot.
        if inner != outer and all(both[0][-1] + both[1][-1]):
            sentences.setdefault(frozenset(both), both)
        if len(sentences) == _SENTENCES:
            break
    if 2 * len(sentences) < _FEWEST_ITEMS:
        example = "can the boy who is playing sleep"
        raise InputError(f"The model knows too few words for questions like '{example}'.")
    return [item for both in sentences.values() for item in both]


def _questions(start: list[str], first: str, clause: list[str], main: str, rest: list[str]) -> Item:
    auxiliaries = {"first": first, "main": main}
    without = {
        "first": (*start, *clause, main, *rest),
        "main": (*start, first, *clause, *rest),
        "none": (*start, first, *clause, main, *rest),
    }
    return tuple((auxiliaries[preposed], *without[deleted]) for preposed, deleted in TYPES)


def read_six_way(
    path: str | os.PathLike[str], tokenize: Callable[[str], Sequence[str]] = str.split
) -> list[Item]:
    """Return the items of a CSV, TSV or Excel file, each once. `tokenize` splits a question into tokens.

    The table at `path` has a column for each of the six types, such as `prepose_first_delete_none`.

    Example:
        items = read_six_way("six_way.tsv", data_pipelines.tokenizer_for(run.tokenizer))
    """
    items = []
    for place, _, _, cells in TableFile(Path(path).expanduser()).entries({name: (name,) for name in NAMES}):
        items.append(tuple(tuple(tokenize(cells[name])) for name in NAMES))
        if min(map(len, items[-1])) < 2 or len(set(items[-1])) < len(NAMES):
            raise InputError(f"{place}: an item needs six different questions of two words or more. Mend it.")
    return list(dict.fromkeys(items))


def score_six_way(items: Sequence[Item], model: TokenModel) -> Float[np.ndarray, "item 6"]:
    """Return, for each item, 1 under the question with the lowest perplexity per token. A tie is shared.

    `items` come from `six_way_items` or `read_six_way`, and `model` is anything with `vocabulary` and
    `token_losses`. As in the paper, neither the auxiliary in front nor the end mark is scored.

    Example:
        shares = score_six_way(six_way_items(run.vocabulary), run.model(seed=0)).mean(axis=0)
    """
    scorer = ModelScorer(model)
    questions = scorer.respelled([question for item in items for question in item])
    items = [tuple(questions[start : start + len(TYPES)]) for start in range(0, len(questions), len(TYPES))]
    if unknown := scorer.unknown_words(questions):
        raise InputError(f"The vocabulary lacks {', '.join(unknown[:10])}. Leave out items with those.")
    return judge_six_way(items, word_losses(model, questions))


def judge_six_way(items: Sequence[Item], token_losses: TokenLosses) -> Float[np.ndarray, "item 6"]:
    """The choices, given the losses of every item's questions, encoded."""
    if not (questions := [question for item in items for question in item]):
        raise InputError("There are no items to score.")
    losses, lengths = checked_token_losses(token_losses, questions), np.array(list(map(len, questions)))
    places = np.arange(losses.shape[1])[None]
    is_scored = (places > 1) & (places <= lengths[:, None])
    means = ((losses * is_scored).sum(axis=1) / (lengths - 1)).reshape(-1, len(TYPES))
    is_chosen = means <= means.min(axis=1, keepdims=True) + TIE_TOLERANCE
    return is_chosen / is_chosen.sum(axis=1, keepdims=True)
