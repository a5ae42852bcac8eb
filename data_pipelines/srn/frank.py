"""The corpora of Frank et al.: a grammar's declaratives and questions, and strings to copy or reverse."""

import hashlib
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice, product
from statistics import fmean
from typing import Any, NamedTuple

from data_pipelines.srn.grammar import AUXILIARY, Grammar, family
from data_pipelines.srn.sentences import DO_SUPPORT, PREPOSITIONAL_PHRASE, RELATIVE_CLAUSE, Sentence, sample
from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.errors import InputError
from jaxchild.settings import GeneratedDataSettings

_SEED = 2006
# Training examples for each validation example, each test example, and each withheld sentence.
_PER_VAL, _PER_TEST, _PER_WITHHELD = 25, 10, 100
_MOST_FRUITLESS_DRAWS = 50_000

LETTERS, CUES = "ABCD", ("IDENT", "TRANS")
_LENGTHS = range(1, 9)
# Frank et al. test from this length on. There are too few shorter strings to hold any out.
_SHORTEST_TESTED = 4
_MOST_VAL_STRINGS = 200

_VAL_PERCENT, _TEST_PERCENT = 5, 15
_Wanted = Callable[[Sentence], bool]


class _Example(NamedTuple):
    sentence: Sentence
    is_question: bool
    split: str


def question_corpus(
    grammar: Grammar, name: str, settings: GeneratedDataSettings, phrase: str = RELATIVE_CLAUSE
) -> Corpus:
    """Withhold the questions whose subject holds `phrase`.

    An example's `session` is its set, a slash, and the kind of its subject.
    """

    def utterance(sentence: Sentence, is_question: bool, split: str, group: str) -> Utterance:
        tokens = (*sentence.words, "QUEST" if is_question else "DECL")
        target = sentence.question(grammar) if is_question else sentence.words
        return Utterance(tokens, split, session=f"{group}/{sentence.kind}", target=target)

    examples, withheld = _draw(grammar, settings, phrase, unseen_only=True)
    utterances = [utterance(*each, "questions" if each.is_question else "declaratives") for each in examples]
    for group, is_question in (("withheld", True), ("withheld_declaratives", False)):
        utterances += [utterance(sentence, is_question, "test", group) for sentence in withheld]
    provenance = _provenance("questions", grammar, examples, phrase)
    return Corpus(tuple(utterances), name, synthetic=True, provenance=provenance)


def prediction_corpus(grammar: Grammar, name: str, settings: GeneratedDataSettings) -> Corpus:
    """Return the same training sentences for word prediction. The withheld questions are in no split.

    Validation and test are drawn like training, and may repeat its sentences. On sentences that are barred
    from training, a predictor gets worse as it learns, so its first epoch would be kept as its best.
    """
    examples, withheld = _draw(grammar, settings, RELATIVE_CLAUSE, unseen_only=False)
    utterances = tuple(
        Utterance(sentence.question(grammar) if is_question else sentence.words, split)
        for sentence, is_question, split in examples
    )
    classes = {word: family(symbol) for symbol in grammar.rules for word in grammar.words(symbol)}
    probes = [
        [" ".join(sentence.question(grammar)), sentence.first(RELATIVE_CLAUSE), sentence.subject_words]
        for sentence in withheld
    ]
    provenance = _provenance("prediction", grammar, examples, RELATIVE_CLAUSE)
    provenance |= {"classes": classes | dict.fromkeys(DO_SUPPORT, AUXILIARY), "withheld": probes}
    return Corpus(utterances, name, synthetic=True, provenance=provenance)


def _draw(
    grammar: Grammar, settings: GeneratedDataSettings, phrase: str, unseen_only: bool
) -> tuple[list[_Example], list[Sentence]]:
    """Return the examples and the withheld sentences.

    All sets pick from one series of sentences, so `withheld_share` changes no held-out item.
    """
    draws = random.Random(_SEED)
    series: list[tuple[Sentence | None, str]] = []

    def stream(name: str, split: str, wanted: _Wanted, places: Iterator[int]) -> Iterator[Sentence]:
        last_found = 0
        while (place := next(places)) < last_found + _MOST_FRUITLESS_DRAWS:
            while len(series) <= place:
                drawn = sample(grammar, draws, settings.max_words)
                series.append((drawn, split_of(drawn.words) if drawn else ""))
            sentence, its_split = series[place]
            if sentence and its_split == split and wanted(sentence):
                last_found = place
                yield sentence
        raise InputError(
            f"The grammar gives no {name} of at most {settings.max_words} words. It needs many sentences, "
            f"some with the withheld phrase ({phrase}) in the subject and some without. Add rules, "
            "or raise data.max_words."
        )

    lottery = random.Random(_SEED)

    def may_be_asked(split: str) -> _Wanted:
        share = settings.withheld_share if split == "train" else 0
        return lambda sentence: not sentence.subject_holds(phrase) or lottery.random() < share

    examples = []
    for split, per in (("train", 1), ("val", _PER_VAL), ("test", _PER_TEST)):
        if unseen_only or split == "train":
            declaratives = stream(f"{split} declaratives", split, lambda _: True, count(0, 2))
            questions = stream(f"{split} questions", split, may_be_asked(split), count(1, 2))
        for number in range(settings.examples // per):
            is_question = number % 2 == 1
            examples.append(_Example(next(questions if is_question else declaratives), is_question, split))
    withheld = stream("withheld questions", "test", lambda sentence: sentence.subject_holds(phrase), count())
    return examples, list(islice(withheld, settings.examples // _PER_WITHHELD))


def _provenance(task: str, grammar: Grammar, examples: list[_Example], phrase: str) -> dict[str, Any]:
    trained = [example for example in examples if example.split == "train"]
    statistics = {
        "sentences": len(trained),
        "mean_length": fmean(len(each.sentence.words) for each in trained),
        "with_pp": fmean(each.sentence.first(PREPOSITIONAL_PHRASE) is not None for each in trained),
        "with_rc": fmean(each.sentence.first(RELATIVE_CLAUSE) is not None for each in trained),
        "questions": fmean(each.is_question for each in trained),
        "withheld_type": sum(each.is_question and each.sentence.subject_holds(phrase) for each in trained),
    }
    return {"task": task, "grammar": grammar.text, "statistics": statistics}


def reversal_corpus(examples: int) -> Corpus:
    """Training has lengths and cues in equal numbers. Every test string comes under both cues."""
    draws = random.Random(_SEED)
    strings: dict[tuple[str, int], list[tuple[str, ...]]] = {}
    for length in _LENGTHS:
        for string in product(LETTERS, repeat=length):
            split = split_of(string) if length >= _SHORTEST_TESTED else "train"
            strings.setdefault((split, length), []).append(string)
    utterances = []
    for number in range(examples):
        turn, place = divmod(number, len(_LENGTHS))
        pool = strings["train", _LENGTHS[place]]
        utterances.append(_string_example(pool[int(draws.random() * len(pool))], CUES[turn % 2], "train"))
    for (split, _), pool in sorted(strings.items()):
        if split != "train":
            kept = pool if split == "test" else pool[:: -(-len(pool) // _MOST_VAL_STRINGS)]
            utterances += [_string_example(string, cue, split) for cue in CUES for string in kept]
    return Corpus(tuple(utterances), "reversal", synthetic=True, provenance={"task": "reversal"})


def _string_example(string: tuple[str, ...], cue: str, split: str) -> Utterance:
    target = string if cue == "IDENT" else string[::-1]
    return Utterance((*string, cue), split, session=f"{cue}-{len(string)}", target=target)


def split_of(words: Sequence[str]) -> str:
    """Return the only split in which these words may occur, under any cue.

    It is fixed before sampling. Testing on whatever the sample lacks would test mostly long sentences.
    """
    percentile = int.from_bytes(hashlib.sha256(" ".join(words).encode()).digest()[:4]) % 100
    return "val" if percentile < _VAL_PERCENT else "test" if percentile >= 100 - _TEST_PERCENT else "train"
