"""The two tasks of McCoy, Frank & Linzen (2020): question formation and tense reinflection.

Their training sets are not public. The shares of each kind of phrase here are those of their held-out sets.
"""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.errors import InputError
from jaxchild.evaluation import transformations as lexicon
from jaxchild.settings import SyntaxTaskSettings

_SEED = 2020
# Each set's split, and the number of training examples for each of its own.
_SETS = {"gen": ("test", 10), "test": ("test", 10), "dev": ("val", 100), "train": ("train", 1)}
_MOST_FRUITLESS_DRAWS = 20_000
_Item = TypeVar("_Item")
Words = tuple[str, ...]


class _Shares(NamedTuple):
    """The relative frequencies of the kinds of phrase."""

    subjects: Sequence[float]  # a bare noun phrase, one with a preposition, and one with a relative clause
    objects: Sequence[float]
    # The frequency of no object, on the scale of `objects`: after a bare subject, and after any other.
    intransitive: tuple[float, float]
    subject_clauses: Sequence[float] = (1, 1, 1)  # a verb alone, a verb and an object, a subject and a verb
    object_clauses: Sequence[float] = (1, 1, 1)


_QUESTIONS = _Shares((45, 24, 31), (3, 3, 4), (0.11, 3), (1, 1, 2), (2, 1, 1))
# The third kind of clause is drawn twice as often, because half are rejected for their subject's number.
_WITHHELD_QUESTIONS = _Shares((0, 0, 1), (1, 1, 0), (3, 3), (1, 1, 2))
_TENSE = _Shares((1, 1, 1), (1, 1, 1), (1, 1))


class _Predicate(NamedTuple):
    """A verb, with the number of its subject and that of the last noun before it. 0 is singular, 1 plural."""

    verb: lexicon.Verb
    number: int
    nearest: int
    is_main: bool
    auxiliary: str


Parts = list[str | _Predicate]


class _Sampler:
    def __init__(self) -> None:
        # Only `random()` is promised to give the same numbers in every version of Python.
        self.uniform = random.Random(_SEED).random
        self._nearest = 0

    def sentence(self, shares: _Shares) -> Parts:
        kind, number = self._weighted(shares.subjects), self._pick((0, 1))
        parts = self._phrase(number, kind, shares.subject_clauses)
        after = self._weighted([*shares.objects, shares.intransitive[kind > 0]])
        parts.append(self._predicate(number, after < 3, is_main=True))
        if after < 3:
            parts += self._phrase(self._pick((0, 1)), after, shares.object_clauses)
        return parts

    def _phrase(self, number: int, kind: int = 0, clauses: Sequence[float] = ()) -> Parts:
        parts: Parts = [self._pick(lexicon.DETERMINERS), self._pick(lexicon.NOUNS)[number]]
        self._nearest, other = number, self._pick((0, 1))
        if kind == 1:
            return [*parts, self._pick(lexicon.PREPOSITIONS), *self._phrase(other)]
        if kind == 2:
            parts.append(self._pick(lexicon.PRONOUNS))
            if (clause := self._weighted(clauses)) == 2:
                return [*parts, *self._phrase(other), self._predicate(other, True)]
            parts.append(self._predicate(number, clause == 1))
            return parts + (self._phrase(other) if clause == 1 else [])
        return parts

    def _predicate(self, number: int, is_transitive: bool, is_main: bool = False) -> _Predicate:
        verb = self._pick(lexicon.TRANSITIVE if is_transitive else lexicon.INTRANSITIVE)
        is_negated = self.uniform() < 0.5
        return _Predicate(verb, number, self._nearest, is_main, lexicon.AUXILIARIES[number][is_negated])

    def _pick(self, options: Sequence[_Item]) -> _Item:
        return options[int(self.uniform() * len(options))]

    def _weighted(self, weights: Sequence[float]) -> int:
        rest = self.uniform() * sum(weights)
        return next((place for place, weight in enumerate(weights) if (rest := rest - weight) < 0), 0)


class _Example(NamedTuple):
    tokens: Words
    target: Words
    is_ambiguous: bool  # the linear rule gives the same target as the hierarchical one
    is_telling: bool  # it tells the two rules apart, as the generalisation set needs


def _spelt(parts: Parts, form: Callable[[_Predicate], Words]) -> Words:
    return tuple(word for part in parts for word in ((part,) if isinstance(part, str) else form(part)))


def _question(parts: Parts, is_changed: bool) -> _Example:
    said = _spelt(parts, lambda each: (each.auxiliary, each.verb.plural))
    if not is_changed:
        return _Example((*said, ".", "decl"), (*said, "."), True, False)
    predicates = [part for part in parts if isinstance(part, _Predicate)]
    first, main = predicates[0], next(each for each in predicates if each.is_main)
    rest = _spelt(parts, lambda p: (p.verb.plural,) if p.is_main else (p.auxiliary, p.verb.plural))
    is_telling = len(predicates) == 2 and first.number == main.number and first.auxiliary != main.auxiliary
    return _Example((*said, ".", "quest"), (main.auxiliary, *rest, "?"), first.is_main, is_telling)


def _tense(parts: Parts, is_changed: bool) -> _Example:
    said = _spelt(parts, lambda each: (each.verb.past,))
    if not is_changed:
        return _Example((*said, ".", "PAST"), (*said, "."), True, False)
    misleading = [part for part in parts if isinstance(part, _Predicate) and part.number != part.nearest]
    present = _spelt(parts, lambda each: (each.verb[each.number],))
    is_telling = any(each.is_main for each in misleading)
    return _Example((*said, ".", "PRESENT"), (*present, "."), not misleading, is_telling)


def mccoy_corpus(settings: SyntaxTaskSettings) -> Corpus:
    """No sentence occurs twice, under any cue. An example's `session` is its set, a slash, and its cue."""
    transform, usual, withheld = {
        "questions": (_question, _QUESTIONS, _WITHHELD_QUESTIONS),
        "tense": (_tense, _TENSE, _TENSE),
    }[settings.task]
    sampler, seen = _Sampler(), set[Words]()

    def draw(name: str) -> _Example:
        for _ in range(_MOST_FRUITLESS_DRAWS):
            parts = sampler.sentence(withheld if name == "gen" else usual)
            example = transform(parts, name == "gen" or sampler.uniform() < 0.5)
            is_given_back = name == "train" and sampler.uniform() < settings.withheld_share
            is_wanted = example.is_telling if name == "gen" else example.is_ambiguous or is_given_back
            sentence = example.tokens[:-1]  # without the cue, and with the full stop
            if is_wanted and sentence not in seen and len(sentence) - 1 <= settings.max_words:
                seen.add(sentence)
                return example
        raise InputError(f"Too few {name} sentences fit in {settings.max_words} words. Raise data.max_words.")

    # The held-out sets come first, so that giving withheld items back to training changes none of them.
    sets = {name: [draw(name) for _ in range(settings.examples // per)] for name, (_, per) in _SETS.items()}
    utterances = (
        Utterance(each.tokens, _SETS[name][0], session=f"{name}/{each.tokens[-1]}", target=each.target)
        for name in reversed(sets)
        for each in sets[name]
    )
    provenance = {"task": f"mccoy2020/{settings.task}"}
    return Corpus(tuple(utterances), settings.task, synthetic=True, provenance=provenance)
