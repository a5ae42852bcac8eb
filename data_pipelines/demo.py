"""The built-in SYNTHETIC corpus and its minimal pairs, drawn from the grammar in `demo_grammar.py`."""

import random
from collections.abc import Callable

from data_pipelines.demo_grammar import CATEGORIES, INTRANSITIVE, TRANSITIVE, Grammar, Phrase, plural
from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.data.vocabulary import Vocabulary

_SEED = 2023
_UTTERANCES = 1700
_PER_SESSION = 100
_PAIRS_PER_PARADIGM = 100
# More than the protocol's 5% are held out, because so small a corpus would leave too few to evaluate on.
_SPLIT_CYCLE = ("train",) * 8 + ("val", "test")


def demo_corpus() -> Corpus:
    grammar = Grammar(random.Random(_SEED))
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
    """(grammatical, ungrammatical) sentences by paradigm. Their words are known, and they are new."""
    grammar = Grammar(random.Random(_SEED + 1))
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
