"""The built-in SYNTHETIC corpus and its minimal pairs, drawn from a small grammar of speech to a child."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.data.vocabulary import Vocabulary

_SEED = 2023
_UTTERANCES = 1700
_PER_SESSION = 100
_PAIRS_PER_PARADIGM = 100
# More than the protocol's 5% are held out, because so small a corpus would leave too few to evaluate on.
_SPLIT_CYCLE = ("train",) * 8 + ("val", "test")

Phrase = list[tuple[str, str]]  # (word, word class)
_Item = TypeVar("_Item")
_ANY_OBJECT = ("see", "like", "find")
_GENERAL_ADJECTIVES = ("big", "little", "nice")
_MOVES = {
    "animals": ("sleep", "jump", "run", "sit", "swim", "come"),
    "vehicles": ("go", "stop", "arrive", "wait"),
    "toys": ("fall", "tumble"),
}
_ADVERBS = (
    "again",
    "now",
    "slowly",
    "quickly",
    "today",
    "outside",
    "too",
    "quietly",
    "here",
    "there",
    "soon",
    "later",
)
INTRANSITIVE = tuple(verb for verbs in _MOVES.values() for verb in verbs)


class Category(NamedTuple):
    """Nouns, with the adjectives and verbs that occur with them. Those reveal the category to a model."""

    nouns: Sequence[str]
    adjectives: Sequence[str]
    verbs: Sequence[str]


def _category(*lists: str) -> Category:
    return Category(*(words.split() for words in lists))


CATEGORIES = {
    "animals": _category("dog cat duck rabbit bear cow", "furry sleepy hungry", "feed hug"),
    "vehicles": _category("car truck train boat tractor plane", "fast noisy shiny", "drive push"),
    "toys": _category("ball block doll puzzle balloon drum", "new funny broken", "throw share"),
    "food and drink": _category("apple banana cookie egg carrot cracker", "yummy sweet warm", "eat taste"),
    "clothing": _category("sock shoe hat shirt coat mitten", "soft woolly tight", "wear fold"),
    "body parts": _category("hand ear toe knee finger eye", "sticky sore tiny", "wiggle tickle"),
    "household": _category("cup spoon bowl bottle plate brush", "empty clean heavy", "rinse hold"),
    "places": _category("park garden beach farm shop zoo", "sunny busy quiet", "visit leave"),
}
TRANSITIVE = (*_ANY_OBJECT, *(verb for category in CATEGORIES.values() for verb in category.verbs))


def demo_corpus() -> Corpus:
    grammar = _Grammar(_SEED)
    utterances = []
    for number in range(_UTTERANCES):
        tokens, tags = zip(*grammar.utterance(), strict=True)
        session = number // _PER_SESSION
        split = _SPLIT_CYCLE[number % len(_SPLIT_CYCLE)]
        utterances.append(Utterance(tokens, split, "parent", f"synthetic-{session + 1:02}", tags=tags))
    return Corpus(tuple(utterances), "demo", synthetic=True, tagger="the demo grammar")


def demo_categories() -> dict[str, list[str]]:
    """Each semantic category's nouns, and the transitive and intransitive verbs."""
    nouns = {name: [*category.nouns, *map(plural, category.nouns)] for name, category in CATEGORIES.items()}
    return nouns | {"transitive": list(TRANSITIVE), "intransitive": list(INTRANSITIVE)}


def demo_pairs() -> dict[str, list[tuple[str, str]]]:
    """Return (grammatical, ungrammatical) sentences by paradigm: new sentences, made of known words."""
    grammar = _Grammar(_SEED + 1)
    corpus = demo_corpus()
    heard = {" ".join(utterance.tokens) for utterance in corpus.utterances}
    known = Vocabulary.from_sentences(corpus.sentences("train"))
    paradigms: dict[str, Callable[[], tuple[Phrase, Phrase]]] = {
        "agreement_determiner_noun-between_neighbors": lambda: grammar.determiner_pair(adjective=False),
        "agreement_determiner_noun-across_1_adjective": lambda: grammar.determiner_pair(adjective=True),
        "agreement_subject_verb-between_neighbors": lambda: grammar.subject_pair(distractor=False),
        "agreement_subject_verb-across_prepositional_phrase": lambda: grammar.subject_pair(distractor=True),
        "agreement_subject_verb-in_question_with_aux": grammar.question_pair,
        "argument_structure-transitive": grammar.object_pair,
    }
    suite = {}
    for name, draw in paradigms.items():
        pairs: dict[str, str] = {}
        while len(pairs) < _PAIRS_PER_PARADIGM:
            good, bad = (" ".join(word for word, _ in sentence) for sentence in draw())
            if good not in heard and all(word in known for word in f"{good} {bad}".split()):
                pairs[good] = bad
        suite[name] = list(pairs.items())
    return suite


def plural(word: str) -> str:
    """A noun's plural, which is also a verb's third person singular."""
    return word + ("es" if word.endswith(("sh", "ch", "go")) else "s")


def _words(text: str, word_class: str = "function") -> Phrase:
    return [(word, word_class) for word in text.split()]


def _mark(text: str) -> Phrase:
    return _words(text, "other")


def _be(many: bool) -> Phrase:
    return _words("are" if many else "is", "verb")


def _do(many: bool) -> Phrase:
    return _words("do" if many else "does", "verb")


class _Grammar:
    """Draws sentences with word classes, semantic categories and number agreement."""

    def __init__(self, seed: int) -> None:
        # Only `random()` is promised to give the same numbers in every version of Python.
        self._random = random.Random(seed).random

    def utterance(self) -> Phrase:
        frames: list[tuple[Callable[[], Phrase], int]] = [
            (self._pointing, 3),
            (self._command, 3),
            (self._offer, 4),
            (self._where, 2),
            (self._description, 2),
            (lambda: self.subject_pair(distractor=self._chance(0.3))[0], 4),
            (lambda: self.question_pair()[0], 2),
            (lambda: self.object_pair()[0], 1),
            (self._invitation, 2),
            (lambda: _mark(self._pick(("yeah .", "oh !", "okay .", "wow !", "uh oh !", "no ."))), 1),
        ]
        return self._pick([frame for frame, weight in frames for _ in range(weight)])()

    def determiner_pair(self, adjective: bool) -> tuple[Phrase, Phrase]:
        category, many, near = self._pick(list(CATEGORIES)), self._chance(0.5), self._chance(0.5)
        start = _words("can you") + self._verb_for(category)
        rest = self._nominal(category, many, adjective) + _mark("?")
        good, bad = (start + self._demonstrative(number, near) + rest for number in (many, not many))
        return good, bad

    def subject_pair(self, distractor: bool) -> tuple[Phrase, Phrase]:
        category, many = self._pick(list(_MOVES)), self._chance(0.5)
        subject = _words("the") + self._nominal(category, many)
        if distractor:
            subject += _words(self._pick(("near the", "by the")))
            subject += self._nominal("places", self._chance(0.5), adjective=False)
        verb, end = self._pick(_MOVES[category]), self._adverb() + _mark(".")
        good, bad = (
            subject + _words(verb if number else plural(verb), "verb") + end for number in (many, not many)
        )
        return good, bad

    def question_pair(self) -> tuple[Phrase, Phrase]:
        category, many = self._pick(list(_MOVES)), self._chance(0.5)
        rest = _words("the") + self._nominal(category, many) + _words(self._pick(_MOVES[category]), "verb")
        rest += self._adverb() + _mark("?")
        return _do(many) + rest, _do(not many) + rest

    def object_pair(self) -> tuple[Phrase, Phrase]:
        category = self._pick(list(CATEGORIES))
        rest = self._noun_phrase(category, self._chance(0.4)) + _mark(".")
        start = _words(self._pick(("we can", "you can", "i will")))
        transitive, intransitive = self._verb_for(category), _words(self._pick(INTRANSITIVE), "verb")
        return start + transitive + rest, start + intransitive + rest

    def _pointing(self) -> Phrase:
        thing = self._noun_phrase(self._pick(list(CATEGORIES)), self._chance(0.4))
        return _words("look", "verb") + _words("at") + thing + _mark(self._pick(".!"))

    def _command(self) -> Phrase:
        return self._action() + self._adverb() + _mark(".")

    def _offer(self) -> Phrase:
        wish = _do(True) + _words("you") + _words("want", "verb") + _words("to")
        return self._pick((_words("can you"), _words("shall we"), wish)) + self._action() + _mark("?")

    def _where(self) -> Phrase:
        many = self._chance(0.4)
        thing = _words(self._pick(("the", "your"))) + self._nominal(self._pick(list(CATEGORIES)), many)
        return _words("where") + _be(many) + thing + _mark("?")

    def _description(self) -> Phrase:
        category, many = self._pick(list(CATEGORIES)), self._chance(0.4)
        subject = self._demonstrative(many, self._chance(0.5)) + self._nominal(category, many, False)
        return subject + _be(many) + self._adjective(category) + _mark(".")

    def _invitation(self) -> Phrase:
        start = _words(self._pick(("we can", "you can", "i will")))
        return start + _words(self._pick(INTRANSITIVE), "verb") + self._adverb(0.7) + _mark(".")

    def _action(self) -> Phrase:
        category = self._pick(list(CATEGORIES))
        return self._verb_for(category) + self._noun_phrase(category, self._chance(0.4))

    def _noun_phrase(self, category: str, many: bool) -> Phrase:
        determiners = [_words("the"), _words("your")]
        determiners += [self._demonstrative(many, near) for near in (True, False)]
        if many:
            determiners.append(_words(self._pick(("two", "three")), "cardinal"))
        return self._pick(determiners) + self._nominal(category, many)

    def _nominal(self, category: str, many: bool, adjective: bool | None = None) -> Phrase:
        described = self._chance(0.4) if adjective is None else adjective
        noun = self._pick(CATEGORIES[category].nouns)
        head = _words(plural(noun) if many else noun, "noun")
        return self._adjective(category) + head if described else head

    def _adjective(self, category: str) -> Phrase:
        adjectives = _GENERAL_ADJECTIVES if self._chance(0.2) else CATEGORIES[category].adjectives
        return _words(self._pick(adjectives), "adjective")

    def _verb_for(self, category: str) -> Phrase:
        return _words(self._pick(_ANY_OBJECT if self._chance(0.2) else CATEGORIES[category].verbs), "verb")

    def _adverb(self, share: float = 0.4) -> Phrase:
        return _words(self._pick(_ADVERBS), "adverb") if self._chance(share) else []

    @staticmethod
    def _demonstrative(many: bool, near: bool) -> Phrase:
        return _words((("that", "this"), ("those", "these"))[many][near])

    def _chance(self, probability: float) -> bool:
        return self._random() < probability

    def _pick(self, options: Sequence[_Item]) -> _Item:
        return options[int(self._random() * len(options))]
