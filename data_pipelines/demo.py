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

_Pair = tuple[str, str]  # a grammatical sentence, and an ungrammatical one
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
_PROPOSALS = ("we can", "you can", "i will")
_EXCLAMATIONS = ("yeah .", "oh !", "okay .", "wow !", "uh oh !", "no .")
# These are indexed by whether the noun is plural, and a demonstrative also by whether it is near.
_BE, _DO = ("is", "are"), ("does", "do")
_DEMONSTRATIVES = (("that", "this"), ("those", "these"))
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
    grammar, classes = _Grammar(_SEED), _word_classes()
    utterances = []
    for number in range(_UTTERANCES):
        tokens = tuple(grammar.utterance().split())
        tags = tuple(classes.get(token, "function") for token in tokens)
        session = number // _PER_SESSION
        split = _SPLIT_CYCLE[number % len(_SPLIT_CYCLE)]
        utterances.append(Utterance(tokens, split, "parent", f"synthetic-{session + 1:02}", tags=tags))
    return Corpus(tuple(utterances), "demo", synthetic=True, tagger="the demo grammar")


def demo_categories() -> dict[str, list[str]]:
    """Each semantic category's nouns, and the transitive and intransitive verbs."""
    nouns = {name: [*category.nouns, *map(plural, category.nouns)] for name, category in CATEGORIES.items()}
    return nouns | {"transitive": list(TRANSITIVE), "intransitive": list(INTRANSITIVE)}


def demo_pairs() -> dict[str, list[_Pair]]:
    """Return (grammatical, ungrammatical) sentences by paradigm: new sentences, made of known words."""
    grammar = _Grammar(_SEED + 1)
    corpus = demo_corpus()
    heard = {" ".join(utterance.tokens) for utterance in corpus.utterances}
    known = Vocabulary.from_sentences(corpus.sentences("train"))
    paradigms: dict[str, Callable[[], _Pair]] = {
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
            good, bad = draw()
            if good not in heard and all(word in known for word in f"{good} {bad}".split()):
                pairs[good] = bad
        suite[name] = list(pairs.items())
    return suite


def plural(word: str) -> str:
    """A noun's plural, which is also a verb's third person singular."""
    return word + ("es" if word.endswith(("sh", "ch", "go")) else "s")


def _word_classes() -> dict[str, str]:
    """Return the class of every word but the function words."""
    nouns = [noun for category in CATEGORIES.values() for noun in category.nouns]
    adjectives = [adjective for category in CATEGORIES.values() for adjective in category.adjectives]
    words = {
        "noun": [*nouns, *map(plural, nouns)],
        "verb": [*TRANSITIVE, *INTRANSITIVE, *map(plural, INTRANSITIVE), *_BE, *_DO, "look", "want"],
        "adjective": [*_GENERAL_ADJECTIVES, *adjectives],
        "adverb": [*_ADVERBS],
        "cardinal": ["two", "three"],
        "other": ["?", *" ".join(_EXCLAMATIONS).split()],
    }
    return {word: name for name, members in words.items() for word in members}


class _Grammar:
    """Draws sentences with semantic categories and number agreement. `many` means that a noun is plural."""

    def __init__(self, seed: int) -> None:
        # Only `random()` is promised to give the same numbers in every version of Python.
        self._random = random.Random(seed).random

    def utterance(self) -> str:
        frames: list[tuple[Callable[[], str], int]] = [
            (lambda: f"look at {self._noun_phrase(self._pick(list(CATEGORIES)))} {self._pick('.!')}", 3),
            (lambda: f"{self._action()} {self._ending('.')}", 3),
            (lambda: f"{self._pick(('can you', 'shall we', 'do you want to'))} {self._action()} ?", 4),
            (self._where, 2),
            (self._description, 2),
            (lambda: self.subject_pair(distractor=self._chance(0.3))[0], 4),
            (lambda: self.question_pair()[0], 2),
            (lambda: self.object_pair()[0], 1),
            (lambda: f"{self._pick(_PROPOSALS)} {self._pick(INTRANSITIVE)} {self._ending('.', 0.7)}", 2),
            (lambda: self._pick(_EXCLAMATIONS), 1),
        ]
        return self._pick([frame for frame, weight in frames for _ in range(weight)])()

    def determiner_pair(self, adjective: bool) -> _Pair:
        category, many, near = self._pick(list(CATEGORIES)), self._chance(0.5), self._chance(0.5)
        verb, noun = self._verb_for(category), self._nominal(category, many, adjective)
        good, bad = _DEMONSTRATIVES[many][near], _DEMONSTRATIVES[not many][near]
        return f"can you {verb} {good} {noun} ?", f"can you {verb} {bad} {noun} ?"

    def subject_pair(self, distractor: bool) -> _Pair:
        category, many = self._pick(list(_MOVES)), self._chance(0.5)
        subject = f"the {self._nominal(category, many)}"
        if distractor:
            preposition = self._pick(("near", "by"))
            subject += f" {preposition} the {self._nominal('places', self._chance(0.5), adjective=False)}"
        verb, end = self._pick(_MOVES[category]), self._ending(".")
        good, bad = (verb, plural(verb)) if many else (plural(verb), verb)
        return f"{subject} {good} {end}", f"{subject} {bad} {end}"

    def question_pair(self) -> _Pair:
        category, many = self._pick(list(_MOVES)), self._chance(0.5)
        rest = f"the {self._nominal(category, many)} {self._pick(_MOVES[category])} {self._ending('?')}"
        return f"{_DO[many]} {rest}", f"{_DO[not many]} {rest}"

    def object_pair(self) -> _Pair:
        category = self._pick(list(CATEGORIES))
        thing, start = self._noun_phrase(category), self._pick(_PROPOSALS)
        good, bad = self._verb_for(category), self._pick(INTRANSITIVE)
        return f"{start} {good} {thing} .", f"{start} {bad} {thing} ."

    def _where(self) -> str:
        many, determiner = self._chance(0.4), self._pick(("the", "your"))
        return f"where {_BE[many]} {determiner} {self._nominal(self._pick(list(CATEGORIES)), many)} ?"

    def _description(self) -> str:
        category, many, near = self._pick(list(CATEGORIES)), self._chance(0.4), self._chance(0.5)
        noun = self._nominal(category, many, adjective=False)
        return f"{_DEMONSTRATIVES[many][near]} {noun} {_BE[many]} {self._adjective(category)} ."

    def _action(self) -> str:
        category = self._pick(list(CATEGORIES))
        return f"{self._verb_for(category)} {self._noun_phrase(category)}"

    def _noun_phrase(self, category: str) -> str:
        many = self._chance(0.4)
        determiners = ["the", "your", *reversed(_DEMONSTRATIVES[many])]
        if many:
            determiners.append(self._pick(("two", "three")))
        return f"{self._pick(determiners)} {self._nominal(category, many)}"

    def _nominal(self, category: str, many: bool, adjective: bool | None = None) -> str:
        described = self._chance(0.4) if adjective is None else adjective
        noun = self._pick(CATEGORIES[category].nouns)
        head = plural(noun) if many else noun
        return f"{self._adjective(category)} {head}" if described else head

    def _adjective(self, category: str) -> str:
        return self._pick(_GENERAL_ADJECTIVES if self._chance(0.2) else CATEGORIES[category].adjectives)

    def _verb_for(self, category: str) -> str:
        return self._pick(_ANY_OBJECT if self._chance(0.2) else CATEGORIES[category].verbs)

    def _ending(self, mark: str, adverb_share: float = 0.4) -> str:
        return f"{self._pick(_ADVERBS)} {mark}" if self._chance(adverb_share) else mark

    def _chance(self, probability: float) -> bool:
        return self._random() < probability

    def _pick(self, options: Sequence[_Item]) -> _Item:
        return options[int(self._random() * len(options))]
