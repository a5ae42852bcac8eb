"""Agreement pairs in a corpus's own words, for any language.

A held-out utterance gives a pair if one word can be swapped for another form of its lemma, and the training
split shows that the word it agrees with does not take such forms. Features alone cannot tell: taggers mark
person on "went" and no number on "these".
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from jaxchild.data.corpus import BROKEN_OFF, GET_MORPHOLOGY, Corpus, Utterance, parse_features
from jaxchild.data.vocabulary import MAX_LENGTH, Vocabulary
from jaxchild.errors import InputError
from jaxchild.evaluation.pair_files import Pair
from jaxchild.evaluation.suites import Suite

# The suite's name, and its layout: its sentences are tokens already, and each has a `session`.
OWN_PAIRS = "own_agreement"
OWN_PAIRS_METHOD = (
    "Agreement pairs were made from validation and test utterances that do not occur in training. A verb, "
    "determiner or noun was swapped for a form of its lemma that, in training, does not agree with its "
    "partner. Each swap was matched by one in the other direction, so that word frequency scores 50%."
)
_FEWEST_PAIRS = 20
# Relations of UD, of classic %gra and of spaCy's models, without their subtypes.
_SUBJECTS = ("nsubj", "nsubjpass", "subj", "sb")
_AUXILIARIES = ("aux", "auxpass", "cop")
_DETERMINERS = ("det", "nummod", "quant", "nk")
_CONJUNCTS = ("conj", "coord", "cc", "cd")
_AGREEING = ("Gender", "Number", "Person")
_UNMARKED = (("VerbForm", "Fin"), ("Mood", "Ind"), ("Tense", "Pres"))  # some annotations leave these out
# Parses have errors, so a share below this counts as none.
_NOISE = 0.1
# A partner rejects an inflection if it is heard with it a fraction as often as chance would have it.
_FEWEST_EXPECTED, _FRACTION_OF_CHANCE = 5, 0.2

_Features = frozenset[tuple[str, str]]


class _Inflection(NamedTuple):
    """What a form is, in one role. English "want" is a verb in the present, with any of several persons."""

    role: str
    other: _Features
    agreeing: frozenset[_Features]


class _Swap(NamedTuple):
    paradigm: str
    utterance: Utterance
    place: int
    partner: int
    form: str
    inflections: tuple[_Inflection, _Inflection]  # of the word that was said, and of `form`

    @property
    def forms(self) -> tuple[str, str]:
        return self.utterance.tokens[self.place], self.form

    @property
    def tokens(self) -> tuple[str, ...]:
        return (*self.utterance.tokens[: self.place], self.form, *self.utterance.tokens[self.place + 1 :])


def agreement_pairs(corpus: Corpus, known: Container[str] | None = None) -> Suite:
    """Return balanced minimal pairs of subject and verb, and of determiner and noun, from held-out speech.

    Args:
        corpus: One with lemmas, features and heads. Its validation and test splits give the sentences.
        known: A model's words, if pairs are to keep to them. They always keep to words heard three times.

    Example:
        >>> agreement_pairs(load_corpus("corpora/sarah")).pairs[0].paradigm
        'determiner_noun'
    """
    if lacking := [name for name in ("lemmas", "features", "heads") if not corpus.has(name)]:
        raise InputError(
            f"{corpus.name} has no {' or '.join(lacking)} to make pairs from. {GET_MORPHOLOGY} A run keeps "
            "the corpus that it began with, so give it the file that `jaxchild pairs` then makes, as --pairs."
        )
    training = corpus.sentences("train")
    common = Vocabulary.from_sentences(training)
    known = common if known is None else {word for word in common.words if word in common and word in known}
    heard, said = _Heard(corpus.split("train")), {utterance.tokens for utterance in corpus.utterances}
    # A model may have memorised a sentence that it heard, and a repeated sentence is only one item.
    seen, swaps = set(training), []
    for utterance in corpus.utterances:
        if utterance.tokens not in seen and _is_usable(utterance, known):
            seen.add(utterance.tokens)
            # A verb with two subjects would give the same sentence twice.
            own = {swap.tokens: swap for swap in heard.swaps(utterance) if swap.form in known}
            swaps += [swap for tokens, swap in own.items() if tokens not in said]
    chosen = _balanced(swaps, Counter(token for sentence in training for token in sentence))
    # Every paradigm weighs the same in a suite's score, so a tiny one would only add noise.
    sizes = Counter(swap.paradigm for swap in chosen)
    if not (chosen := [swap for swap in chosen if sizes[swap.paradigm] >= _FEWEST_PAIRS]):
        raise InputError(
            f"{corpus.name} gives under {_FEWEST_PAIRS} agreement pairs of any kind. Its language may have "
            "little agreement. If not, add transcripts, or hold out more with `prepare --split-percent`."
        )
    return _suite(chosen, name_children=len({utterance.child for utterance in corpus.utterances}) > 1)


def _is_usable(utterance: Utterance, known: Container[str]) -> bool:
    """Whether it is short, of known words, and fluent: not retraced, filled or broken off."""
    tokens, relations, features = utterance.tokens, utterance.relations or ("",), utterance.features or ()
    is_plain = tokens[0][0].isalpha() and tuple(" ".join(tokens).split()) == tokens
    is_fluent = all(relations) and "reparandum" not in relations and BROKEN_OFF not in features
    return is_plain and is_fluent and len(tokens) <= MAX_LENGTH - 2 and all(each in known for each in tokens)


@cache
def _divided(features: str) -> tuple[_Features, _Features]:
    """Return the features in which words agree, and the others."""
    entries = frozenset(parse_features(features).items()).difference(_UNMARKED)
    agreeing = frozenset(entry for entry in entries if entry[0] in _AGREEING)
    return agreeing, entries - agreeing


def _links(utterance: Utterance) -> Iterator[tuple[str, int, int]]:
    """Yield the role and the place of each word that may agree with a partner, and the partner's place."""
    lemmas, features, heads = utterance.lemmas, utterance.features, utterance.heads
    if not (lemmas and heads and utterance.relations):
        return
    relations = [relation.partition(":")[0] for relation in utterance.relations]

    def dependents(head: int, wanted: Sequence[str]) -> list[int]:
        return [place for place, own in enumerate(heads) if own == head + 1 and relations[place] in wanted]

    def could_be(place: int, *classes: str) -> bool:
        return bool(lemmas[place]) and (utterance.tags is None or utterance.tags[place] in classes)

    for place, (relation, number) in enumerate(zip(relations, heads, strict=True)):
        if not number or not lemmas[place]:
            continue
        head = number - 1
        if relation in _DETERMINERS and could_be(place, "function", "cardinal") and could_be(head, "noun"):
            yield from (("determiner", place, head), ("noun", head, place))
        elif relation in _SUBJECTS and not dependents(place, _CONJUNCTS):
            for verb in (*dependents(head, _AUXILIARIES), head):
                if not features or parse_features(features[verb]).get("VerbForm", "Fin") == "Fin":
                    if could_be(verb, "verb", "function"):
                        yield "verb", verb, place
                    break


def _word(utterance: Utterance, place: int) -> tuple[str, str, _Features, _Features]:
    """Return a token, its lemma, its features of agreement and its other features."""
    lemma = utterance.lemmas[place] if utterance.lemmas else ""
    return utterance.tokens[place], lemma, *_divided(utterance.features[place] if utterance.features else "")


class _Heard:
    """Which forms each lemma has in the training split, and with which partners they are heard."""

    def __init__(self, utterances: Sequence[Utterance]) -> None:
        links = Counter(
            (role, _word(utterance, place), _word(utterance, partner))
            for utterance in utterances
            for role, place, partner in _links(utterance)
        )
        uses: dict[tuple[str, str], dict[tuple[str, _Features], Counter[_Features]]] = defaultdict(dict)
        for (role, (form, lemma, agreeing, other), _), count in links.items():
            uses[role, form].setdefault((lemma, other), Counter())[agreeing] += count
        # A form may have several readings, as "put" is both present and past.
        self._readings: dict[tuple[str, str], list[_Inflection]] = defaultdict(list)
        self._forms: dict[tuple[str, str, _Features], dict[str, _Inflection]] = defaultdict(dict)
        for (role, form), readings in uses.items():
            total = sum(counts.total() for counts in readings.values())
            for (lemma, other), counts in readings.items():
                if counts.total() >= _NOISE * total:
                    usual = frozenset(each for each in counts if counts[each] >= _NOISE * counts.total())
                    self._forms[role, lemma, other][form] = inflection = _Inflection(role, other, usual)
                    self._readings[role, form].append(inflection)
        # Each partner counts as itself, as any word with its features, and as any word at all (None).
        self._together: Counter[tuple[Hashable, Hashable]] = Counter()
        for (role, (form, lemma, _, other), (partner, _, agreeing, _)), count in links.items():
            self._together[partner, (role, form)] += count
            for description in (partner, agreeing, None):
                self._together[description, self._forms[role, lemma, other].get(form)] += count

    def swaps(self, utterance: Utterance) -> Iterator[_Swap]:
        """Yield every swap of one word that breaks its agreement."""
        for role, place, partner in _links(utterance):
            said, lemma, _, other = _word(utterance, place)
            word, _, agreeing, _ = _word(utterance, partner)
            forms = self._forms[role, lemma, other]
            for form in forms if said in forms else ():
                inflections = forms[said], forms[form]
                # A clitic in place of a whole word would be wrong for another reason.
                is_alike = all(said[end].isalpha() == form[end].isalpha() for end in (0, -1))
                is_unheard = self._together[word, (role, form)] <= _NOISE * self._together[word, (role, said)]
                paradigm = _paradigm(*inflections)
                if paradigm and is_alike and is_unheard and self._breaks(word, agreeing, form, *inflections):
                    yield _Swap(paradigm, utterance, place, partner, form, inflections)

    def _breaks(self, word: str, agreeing: _Features, form: str, said: _Inflection, new: _Inflection) -> bool:
        """Whether the partner `word`, or else words with its features, take `said` and reject `form`."""
        partners: list[Hashable] = [word, agreeing] if agreeing else [word]
        readings = self._readings[new.role, form]
        for partner in partners:
            if self._against_chance(partner, said, new)[1] >= _FEWEST_EXPECTED:
                counts = (self._against_chance(partner, said, each) for each in readings)
                return all(heard <= _FRACTION_OF_CHANCE * expected for heard, expected in counts)
        return False

    def _against_chance(self, partner: Hashable, said: _Inflection, new: _Inflection) -> tuple[int, float]:
        """Return how often `partner` is heard with `new`, and how often other partners would be."""
        with_said, with_new = self._together[partner, said], self._together[partner, new]
        others_said, others_new = self._together[None, said] - with_said, self._together[None, new] - with_new
        return with_new, (with_said + with_new) * others_new / max(others_said + others_new, 1)


@cache
def _paradigm(said: _Inflection, new: _Inflection) -> str:
    """Name the agreement that a swap tests. It is "" unless the two forms differ in just one feature."""
    conflicts = [
        {name for name, value in first if dict(second).get(name, value) != value}
        for first in said.agreeing
        for second in new.agreeing
    ]
    if not said.agreeing.isdisjoint(new.agreeing) or not any(len(names) < 2 for names in conflicts):
        return ""
    if said.role == "verb":
        return "subject_verb"
    has_gender = any("Gender" in dict(features) for features in said.agreeing | new.agreeing)
    is_gender = has_gender and not all("Number" in names for names in conflicts)
    return "determiner_noun_gender" if is_gender else "determiner_noun"


def _balanced(swaps: list[_Swap], counts: Counter[str]) -> list[_Swap]:
    """Match each swap with one in the other direction, and use each link of two words once.

    The match swaps the same two forms if it can. Failing that, it swaps the same two inflections, of which
    the same one is commoner. So a model that prefers the commoner word, or the singular, scores 50%.
    """
    chosen: dict[Hashable, _Swap] = {}

    def link(swap: _Swap) -> Hashable:
        return swap.utterance.tokens, frozenset((swap.place, swap.partner))

    kinds: list[Callable[[_Swap], Sequence[Hashable]]] = [lambda s: s.forms, lambda s: s.inflections]
    # A checksum orders them as if at random, so that the surplus is not dropped from the last sessions.
    swaps = sorted(swaps, key=lambda swap: zlib.crc32(" ".join(swap.tokens).encode()))
    for kind in kinds:
        groups: dict[Hashable, tuple[list[_Swap], list[_Swap]]] = defaultdict(lambda: ([], []))
        for swap in swaps:
            said, new = ((counts[form], form) for form in swap.forms)
            is_tie = said[0] == new[0]
            order = kind(swap) if said > new else kind(swap)[::-1]
            groups[swap.paradigm, is_tie, *order][said > new].append(swap)
        # The scarce kinds choose first.
        for sides in sorted(groups.values(), key=lambda both: min(map(len, both))):
            free = ((swap for swap in side if link(swap) not in chosen) for side in sides)
            for both in zip(*free, strict=False):
                chosen |= {link(swap): swap for swap in both}
    return list(chosen.values())


def _suite(swaps: list[_Swap], name_children: bool) -> Suite:
    swaps = sorted(swaps, key=lambda swap: (swap.paradigm, swap.utterance.session, swap.tokens))
    pairs, rows = [], []
    for swap in swaps:
        utterance = swap.utterance
        pairs.append(Pair("agreement", swap.paradigm, " ".join(utterance.tokens), " ".join(swap.tokens)))
        session = f"{utterance.child}/{utterance.session}" if name_children else utterance.session
        between = str(abs(swap.place - swap.partner) - 1)
        rows.append((session, utterance.split, *swap.forms, utterance.tokens[swap.partner], between))
    names = ("session", "split", "said", "swapped_for", "agrees_with", "words_between")
    return Suite(OWN_PAIRS, tuple(pairs), OWN_PAIRS, dict(zip(names, zip(*rows, strict=True), strict=True)))
