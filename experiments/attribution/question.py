"""What an attribution asks: the groups of training utterances, and the scores that they are to explain."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from data_pipelines.editing import listed_labels, users_values
from experiments.analyses.contract import File
from experiments.analyses.pair_sets import PairSet, names_at_hand, suite_at_hand
from experiments.results.tables import grouped
from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.errors import InputError
from jaxchild.evaluation import Suite
from jaxchild.evaluation.word_classes import is_english
from jaxchild.runs.run import HELD_OUT
from jaxchild.scoring.loading import OneModel
from jaxchild.scoring.our_models import OurModels

if TYPE_CHECKING:
    from jaxchild.runs.experiment import Experiment

By = File | Callable[[Utterance], Any]
Hears = Bool[np.ndarray, " utterance"]
Scores = Float[np.ndarray, "model item"]
ALL, WORDS = "all items", "words"


class Groups:
    """The groups' `names`, and the `number` of each training utterance's group. -1 is always heard."""

    def __init__(self, corpus: Corpus, by: By) -> None:
        self.utterances = corpus.split("train")
        self.kind, labels = _labels(corpus, by)
        self.names = list(dict.fromkeys(filter(None, labels)))
        if self.kind != "group":
            self.names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
        if len(self.names) < 2:
            raise InputError(f"'{corpus.name}' has fewer than two such groups. Choose others with --by.")
        places = {name: place for place, name in enumerate(self.names)}
        self.number = np.array([places.get(label, -1) for label in labels])
        self.sizes = np.bincount(self.number[self.number >= 0])

    def hearing(self, is_heard: Bool[np.ndarray, " group"]) -> Hears:
        return np.append(is_heard, True)[self.number]

    def without_as_many(self, is_top: Hears, seed: int) -> Hears:
        """Take as many utterances from other groups. They go whole, at random, and the last in part."""
        turns = np.random.RandomState([seed, 0, 3]).permutation(len(self.names))
        order = np.where(is_top | (self.number < 0), np.inf, turns[self.number]).argsort(kind="stable")
        return np.argsort(order) >= is_top.sum()


def _labels(corpus: Corpus, by: By) -> tuple[str, list[str]]:
    """What a group is called, and the label of each training utterance, which is "" if it has none."""
    training = corpus.split("train")
    if callable(by):
        return "group", ["" if each is None else str(each) for each in users_values(by, training)]
    if by in ("session", "speaker", "child"):
        labels = [getattr(each, str(by)) or "" for each in training]
        children = grouped({(each.child, each.session) for each in training}, lambda each: each[1])
        if by == "session":  # Two children's recordings may have one name.
            labels = [f"{e.child}/{e.session}" if children[e.session][1:] else e.session for e in training]
        return str(by), labels
    if span := re.fullmatch(r"age(?::([1-9]\d*))?", str(by)):
        months = int(span[1] or 1)
        starts = np.floor(np.array([each.age_months for each in training], float) / months) * months
        return "age band", ["" if math.isnan(at) else f"months {at:g} to {at + months:g}" for at in starts]
    if not Path(by).expanduser().is_file():
        raise InputError(f"--by takes session, speaker, child, age, age:MONTHS or a file, not '{by}'.")
    found = listed_labels(Path(by).expanduser(), corpus, with_labels=True)
    return "group", [found.get(each, "") for each in training]


class Target(NamedTuple):
    """One score to explain: the mean of the items at `places`. A word's paradigm is the word."""

    suite: str
    paradigm: str
    places: list[int]


class Items:
    """Each pair's margin, and each word's mean log-probability in held-out speech, both in nats.

    `sentences` has each pair, with its grammatical sentence first, and then each word against nothing.
    """

    def __init__(self, experiment: "Experiment", suites: Collection[Suite], words: Sequence[str]) -> None:
        config, corpus, vocabulary = experiment.config, experiment.corpus, experiment.vocabulary
        at_hand = names_at_hand(corpus.name, corpus.synthetic, is_english(vocabulary.whole_words.words))
        if not (words or (suites := suites or list(map(suite_at_hand, at_hand)))):
            raise InputError("There is nothing to explain. Give --pairs, such as zorro, or --word.")
        # Its settings say what it can take, so it needs no weights.
        model = OurModels(config.name, (), OneModel(config.model, dict), vocabulary)
        model.tokenizer, self.notices, pairs = lambda: corpus.tokenizer, list[str](), list[Any]()
        for suite in suites:
            found = PairSet(model, suite, vocabulary)
            pairs += [(suite.name, pair.paradigm, pair[-2:]) for pair in found.kept.pairs]
            self.notices += filter(None, [found.too_long])
            if (kept := len(found.kept.pairs)) < len(suite.pairs):
                self.notices.append(f"Of {suite.name}, {kept:,} of {len(suite.pairs):,} pairs can be scored.")
        self._pairs, self._max_length = len(pairs), config.data.max_length
        self._words = list(dict.fromkeys(" ".join(each) for each in model.tokens(words).values()))
        held_out = [each for split in HELD_OUT for each in config.sentences(corpus, split)]
        self._held_out = [each for each in held_out if not set(each).isdisjoint(self._words)]
        self._ids = vocabulary.whole_words.encode(self._held_out, self._max_length)
        for word in self._words:
            if word not in vocabulary or not any(word in each for each in self._held_out):
                raise InputError(f"--word '{word}' must be a word of the vocabulary, and in held-out speech.")
        items = pairs + [(WORDS, word, ((word,), ())) for word in self._words]
        self.sentences, self.targets = [each[2] for each in items], list[Target]()
        for name, places in grouped(range(len(items)), lambda place: items[place][0]).items():
            paradigms = grouped(places, lambda place: items[place][1])
            self.targets += [Target(name, ALL, places)] if len(paradigms) > 1 else []
            self.targets += [Target(name, *each) for each in paradigms.items()]

    def scores(self, models: OurModels) -> Scores:
        losses = models.sentence_losses([each for pair in self.sentences[: self._pairs] for each in pair])
        columns = [losses[:, 1::2] - losses[:, ::2]]
        by_word = models.word_losses(self._held_out, max_length=self._max_length) if self._words else losses
        for word in self._words:
            is_word = self._ids == models.vocabulary.whole_words.id(word)
            columns.append(-by_word[:, is_word].mean(axis=1, keepdims=True))
        return np.hstack(columns)

    def by_counts(self, heard: Iterable[Utterance]) -> Float[np.ndarray, " item"]:
        """The scores of a unigram of these utterances, with one added to each count."""
        counts = Counter(word for each in heard for word in each.tokens)
        total = counts.total() + len(counts)
        logs = (
            [math.fsum(math.log((counts[word] + 1) / total) for word in side) for side in pair]
            for pair in self.sentences
        )
        return np.array([favoured - other for favoured, other in logs])

    def means(self, scores: Scores) -> Float[np.ndarray, "model target"]:
        return np.column_stack([scores[:, each.places].mean(axis=1, dtype=float) for each in self.targets])
