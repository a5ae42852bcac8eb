"""The bigram objection: does a model prefer the grammatical question, and which word's loss decides that?"""

import random
from collections.abc import Container, Sequence
from itertools import product
from typing import NamedTuple

from jaxchild.errors import InputError
from jaxchild.evaluation.pairs import TIE_TOLERANCE
from jaxchild.evaluation.scoring import Sentence, TokenLosses, TokenModel, checked_token_losses, word_losses

_WORDS = {
    "PERSON": "boy girl man lady baby dog cat",
    "RELATIVE": "sister brother mother daddy friend",
    "THING": "wagon ball car book box truck chair",
    "V-ing": "smoking crying eating sleeping playing running singing talking",
    "Vt-ing": "pushing holding pulling making getting using taking",
    "MOOD": "crazy happy tired hungry sick nice",
    "LOOK": "red big little blue new dirty",
    "MODAL": "can will should",
    "VERB": "cough laugh trip sing jump",
}
# The grammatical questions. In the ungrammatical one, the auxiliary and the verb after it change places.
TEMPLATES = {
    "subject_relative": "is the PERSON who is V-ing MOOD",
    "object_relative": "is the THING your RELATIVE is Vt-ing LOOK",
    "modal_subject_relative": "MODAL the PERSON who MODAL VERB VERB",
}
PARTS = ("auxiliary", "verb", "predicate", "rest")
_PAIRS_PER_KIND = 200


class ObjectionPair(NamedTuple):
    """The two sentences differ by a swap of the words at `place` and after it."""

    kind: str
    grammatical: Sentence
    ungrammatical: Sentence
    place: int


class ObjectionVerdict(NamedTuple):
    """`margin` is the ungrammatical loss minus the grammatical. `margins` split it by the word predicted.

    `deciding` is the part that contributes most to the outcome, or None in a tie.
    """

    pair: ObjectionPair
    margin: float
    margins: dict[str, float]
    deciding: str | None

    @property
    def credit(self) -> float:
        """1 if the grammatical question wins, 0 if it loses, and a half in a tie."""
        return 0.5 if self.deciding is None else float(self.margin > 0)


def objection_pairs(vocabulary: Container[str]) -> list[ObjectionPair]:
    """Return questions that front the main auxiliary, each with one that fronts the first.

    There are up to 200 pairs of each kind, made only of words that are in `vocabulary`.

    Example:
        >>> (pair,) = objection_pairs({"is", "the", "boy", "who", "crying", "sick"})
        >>> " ".join(pair.grammatical), " ".join(pair.ungrammatical)
        ('is the boy who is crying sick', 'is the boy who crying is sick')
    """
    pairs = []
    for kind, template in TEMPLATES.items():
        choices = (_WORDS.get(slot, slot).split() for slot in template.split())
        slots = [[word for word in words if word in vocabulary] for words in choices]
        fillings = [words for words in product(*slots) if words[-1] != words[-2]]
        for words in sorted(random.Random(0).sample(fillings, min(len(fillings), _PAIRS_PER_KIND))):
            *start, auxiliary, verb, predicate = words
            end = (predicate, "?") if "?" in vocabulary else (predicate,)
            good, bad = (*start, auxiliary, verb, *end), (*start, verb, auxiliary, *end)
            pairs.append(ObjectionPair(kind, good, bad, len(start)))
    if not pairs:
        raise InputError(
            "The vocabulary lacks the words for a question like 'is the boy who is crying sick'."
        )
    return pairs


def score_objection(pairs: Sequence[ObjectionPair], model: TokenModel) -> list[ObjectionVerdict]:
    """Return a verdict for each pair: which question a model prefers, and which word decides that.

    `pairs` come from `objection_pairs`, and `model` is anything with `vocabulary` and `token_losses`.

    Example:
        verdicts = score_objection(objection_pairs(run.vocabulary), run.model(seed=0))
    """
    return judge_objection(pairs, word_losses(model, objection_sentences(pairs)))


def objection_sentences(pairs: Sequence[ObjectionPair]) -> list[Sentence]:
    return [sentence for pair in pairs for sentence in (pair.grammatical, pair.ungrammatical)]


def judge_objection(pairs: Sequence[ObjectionPair], token_losses: TokenLosses) -> list[ObjectionVerdict]:
    """The verdicts, given the token losses of `objection_sentences`."""
    losses = checked_token_losses(token_losses, objection_sentences(pairs))
    verdicts = []
    for pair, good, bad in zip(pairs, losses[::2], losses[1::2], strict=True):
        column = pair.place + 1
        # Undo the swap, so that each word's loss is compared with that of the same word.
        bad[[column, column + 1]] = bad[[column + 1, column]]
        gaps = bad - good
        margin, own = float(gaps.sum()), gaps[column : column + 3].tolist()
        margins = dict(zip(PARTS, [*own, margin - sum(own)], strict=True))
        strongest = max(PARTS, key=lambda part: margins[part] * margin)
        deciding = strongest if abs(margin) > TIE_TOLERANCE else None
        verdicts.append(ObjectionVerdict(pair, margin, margins, deciding))
    return verdicts


def bigrams(sentence: Sequence[str], place: int, part: str) -> tuple[str, str]:
    """The bigram that predicts `part` in this grammatical sentence or template, and in its counterpart."""
    before, auxiliary, verb, predicate = sentence[place - 1 : place + 3]
    return {
        "auxiliary": (f"{before} {auxiliary}", f"{verb} {auxiliary}"),
        "verb": (f"{auxiliary} {verb}", f"{before} {verb}"),
        "predicate": (f"{verb} {predicate}", f"{auxiliary} {predicate}"),
        "rest": ("", ""),
    }[part]
