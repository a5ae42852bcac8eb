"""What each run of a condition hears: its corpus, opened once, its variant of that, and its vocabulary."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import chain, combinations
from pathlib import Path

import numpy as np

from data_pipelines.editing import RANDOM_SHUFFLES
from experiments.options import corpus_for, features_for, wants_untrained_features
from experiments.study.spec import Condition
from experiments.study.variants import Places, Variant, without
from jaxchild.config import Config
from jaxchild.data.corpus import Corpus, Utterance, as_stored, corpus_label
from jaxchild.data.features import FOLDER, UNFINISHED_FOLDER, UNTRAINED, Features
from jaxchild.data.subsets import children_of
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError
from jaxchild.models.contract import LanguageModel, SeesImages
from jaxchild.runs.experiment import Experiment

Data = Sequence[str | Corpus]


@dataclass(frozen=True, eq=False)
class Planned:
    """One run: a condition on one sample of its input.

    `number` counts the condition's samples from 0. `draw` seeded its random choices, if it made any. `cut`
    identifies its sample, if it was cut to a number of tokens, and `drawn` whatever input was chosen at
    random. `removed` has each utterance that a removal took, with the words that matched.
    """

    name: str
    condition: Condition
    number: int
    experiment: Experiment
    draw: int | None
    cut: str | None
    drawn: str | None
    removed: tuple[tuple[Utterance, tuple[str, ...]], ...]

    @property
    def takes_pairs(self) -> bool:
        return self.experiment.is_a(LanguageModel) and not self.experiment.config.is_generated

    @property
    def corpus_label(self) -> str:
        return corpus_label(self.experiment.corpus.name, self.experiment.corpus.synthetic)

    @cached_property
    def unheard_words(self) -> list[str]:
        """The words of its vocabulary that it never trains on, such as one only past `data.max_length`."""
        experiment, vocabulary = self.experiment, self.experiment.vocabulary.whole_words
        heard = set(experiment.config.encode(experiment.corpus, "train", vocabulary).ravel().tolist())
        return [word for id_, word in enumerate(vocabulary.words) if word in vocabulary and id_ not in heard]


class Input(Variant):
    """A condition's variant of its corpus, which gives a run for each sample."""

    def __init__(self, condition: Condition, corpus: Corpus, features: Features | None) -> None:
        super().__init__(condition.name, condition.keys, corpus)
        self.condition, self.features = condition, features

    def runs(self, inputs: Mapping[str, "Input"]) -> list[Planned]:
        """One for each sample. `inputs` has every condition's, as a size or a removal may copy another."""
        is_cut, keys, runs = self.sample(0, inputs) != self.of_age, self.keys, []
        is_drawn, is_shuffled = keys.remove_like or self.adds_at_random, keys.rewrite in RANDOM_SHUFFLES
        is_random = is_cut or is_drawn or is_shuffled
        for number in range(keys.samples if is_random else 1):
            rows = self.sample(number, inputs)
            removed = self.removed(rows, number, inputs)
            # The first sample has the condition's own name, so that a finished study can take more samples.
            name = f"{self.name} sample {number + 1}" if number else self.name
            corpus, features = self.edited(kept := without(rows, removed), number), self.features
            # An added sentence has no frame.
            added = ((0, len(corpus.utterances) - len(kept)), (0, 0))
            features = features and replace(features, spans=np.pad(features.spans[kept], added))
            config = replace(self.condition.config, name=name)
            experiment = Experiment(config, corpus, features, self._vocabulary(rows, inputs))
            draw = self.draw(number) if is_random else None
            cut = self.part(rows).fingerprint if is_cut else None
            drawn = corpus.fingerprint if is_drawn else cut
            taken = tuple((self.corpus.utterances[row], words) for row, words in removed.items())
            runs.append(Planned(name, self.condition, number, experiment, draw, cut, drawn, taken))
        return runs

    @cached_property
    def added_words(self) -> list[str]:
        """The words of its file of sentences, and any common ones that only its rewrite makes."""
        words = [word for said in self.additions.values() for word in said.tokens]
        if self.keys.rewrite:
            counts = Counter(chain.from_iterable(self.edited(self.whole, 0).sentences("train")))
            least, known = self.condition.config.data.min_count, set(chain(*self.corpus.sentences("train")))
            words += [word for word in counts.keys() - known if counts[word] >= least]
        return words

    def _vocabulary(self, sample: Places, inputs: Mapping[str, "Input"]) -> Vocabulary:
        # A removal or a span of ages keeps the vocabulary, so that conditions are scored on the same items.
        known = self.part(self.whole if self.keys.whole_vocabulary or self.keys.by_age else sample)
        if self.keys.shared_vocabulary:
            sharing = (each for each in inputs.values() if each.keys.shared_vocabulary)
            parts = {(own := each.part(each.sample(0, inputs))).fingerprint: own for each in sharing}
            known = replace(known, utterances=tuple(chain(*(each.utterances for each in parts.values()))))
        added = (word for each in inputs.values() for word in each.added_words)
        return self.condition.config.vocabulary_of(known).extended(dict.fromkeys(added, 1))


def slug_of(name: str) -> str:
    """A run's name, as any file system takes it."""
    return re.sub(r"[^\w.=-]+", "-", name).strip(".-")[:120] or "condition"


def inputs_of(
    condition: Condition, data: Data, opened: dict[object, Corpus], notices: list[str], stored: Sequence[Path]
) -> list[Input]:
    """The condition's input, or one for each child. There is none if it lacks the features that it needs."""
    config, keys, found = condition.config, condition.keys, list[Input]()
    paths: Sequence[str | Corpus | None] = [keys.corpus] if condition.has_own_data or not data else data
    if len(paths) > 1 and not keys.each_child:
        raise InputError("It takes one corpus, and --data was given more than once.")
    for path in paths:
        if isinstance(path, Corpus):
            if config.is_a(SeesImages):
                raise InputError("It needs images. Give its data as the path of a corpus with features.")
            corpus, features = path, None
        elif keys.needs_features and (why := _lacking_features(config, path)):
            notices.append(f"'{condition.name}' is left out: {why}.")
            return []
        else:
            key: object = path
            if config.is_generated or keys.task:
                # Generated examples also depend on the model's settings.
                limit = config.architecture.input_limit(config.model) if path or keys.task else None
                key = path, keys.task, config.objective, config.data, limit
            if key not in opened:
                corpus = as_stored(corpus_for(config, path, keys.task), *stored)
                opened[key] = _with_children_and_ages(corpus) if key is None else corpus
            corpus, features = opened[key], features_for(config, path, opened[key])
        conditions = list(_by_child(condition, corpus)) if keys.each_child else [condition]
        for one, other in combinations(filter(None, (each.keys.child for each in conditions)), 2):
            notice = f"{one} and {other} count as two children. If they are one, prepare with --child NAME."
            notices += (
                [notice] if get_close_matches(one, [other], cutoff=0.85) and notice not in notices else []
            )
        found += [Input(each, corpus, features) for each in conditions]
    if keys.each_child and len(found) < 2:
        raise InputError("It compares children, and the data has one. Give --data once for each child.")
    return found


def _lacking_features(config: Config, path: str | None) -> str:
    """Why this data does not have the model's image features, or ""."""
    if wants_untrained_features(config) and not path:
        return "the demo's image network is untrained already"
    if wants_untrained_features(config) and path and not Path(path, UNTRAINED).exists():
        return f"`jaxchild features {path} --untrained` makes its features"
    marks = (FOLDER, UNFINISHED_FOLDER, "dataset_info.json", "*/*/dataset_info.json")
    if path and not any(any(Path(path).glob(mark)) for mark in marks):
        return f"{path} has no image features. `jaxchild features` makes them"
    return ""


def _with_children_and_ages(demo: Corpus) -> Corpus:
    """The demo corpus with made-up ones, so that every shipped study can be tried without data."""
    places = [row / len(demo.utterances) for row in range(len(demo.utterances))]
    utterances = (
        replace(each, child="demo A" if place < 0.5 else "demo B", age_months=18 + 12 * place)
        for each, place in zip(demo.utterances, places, strict=True)
    )
    return replace(demo, utterances=tuple(utterances))


def _by_child(condition: Condition, corpus: Corpus) -> Iterator[Condition]:
    children: Sequence[str | None] = children_of(each.child for each in corpus.utterances)
    for child in children if len(children) > 1 else [None]:
        label, keys = child or corpus.name, replace(condition.keys, child=child)
        factors = {**condition.factors, "child": label}
        yield replace(condition, name=f"{condition.name} {label}", keys=keys, factors=factors)
