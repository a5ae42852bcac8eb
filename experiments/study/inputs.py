"""What each run of a condition hears: its corpus, opened once, and the part of it that the run trains on."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from experiments.inputs import corpus_for, features_for, wants_untrained_features
from experiments.report import corpus_label
from experiments.study import selection
from experiments.study.selection import Places
from experiments.study.spec import Condition
from jaxchild.data.corpus import Corpus, Utterance, as_stored
from jaxchild.data.features import FOLDER, UNFINISHED_FOLDER, UNTRAINED, Features
from jaxchild.data.subsets import children_of
from jaxchild.errors import InputError, unknown_name
from jaxchild.models.contract import LanguageModel, SeesImages
from jaxchild.runs.experiment import Experiment


@dataclass(frozen=True)
class Source:
    """A condition, and the whole corpus from which it takes its input."""

    condition: Condition
    corpus: Corpus
    features: Features | None


@dataclass(frozen=True, eq=False)
class Planned:
    """One run: a condition on one sample of its input.

    `draw` seeded its random choices, if it made any. `cut` identifies its sample, if it was cut to a number
    of tokens. `removed` has each utterance that a removal took, with the words that matched.
    """

    name: str
    condition: Condition
    experiment: Experiment
    draw: int | None
    cut: str | None
    removed: tuple[tuple[Utterance, tuple[str, ...]], ...]

    @property
    def drawn(self) -> str | None:
        """A fingerprint of its random sample, or of what a random removal left. None if nothing was drawn."""
        return self.experiment.corpus.fingerprint if self.condition.keys.remove_like else self.cut

    @property
    def slug(self) -> str:
        """The name, as any file system takes it."""
        return re.sub(r"[^\w.=-]+", "-", self.name).strip(".-")[:120] or "condition"

    @property
    def takes_pairs(self) -> bool:
        return self.experiment.is_a(LanguageModel) and not self.experiment.config.is_generated

    @property
    def corpus_label(self) -> str:
        return corpus_label(self.experiment.corpus.name, self.experiment.corpus.synthetic)

    @cached_property
    def unheard_words(self) -> list[str]:
        """The words of its vocabulary that its training never holds."""
        vocabulary, training = self.experiment.vocabulary, self.experiment.corpus.split("train")
        heard = {word for said in training for word in said.tokens + (said.target or ())}
        return [word for word in vocabulary.words if word in vocabulary and word not in heard]


class Input:
    """One condition's rows: its child's, then those of its ages, then a sample, less what it removes."""

    def __init__(self, source: Source, others: Mapping[str, "Input"]) -> None:
        self.source, self._others = source, others
        self.keys, self.corpus = source.condition.keys, source.corpus
        self._whole = selection.rows_of_child(self.corpus, self.keys.child)
        self._of_age = selection.within_ages(self.corpus, self._whole, self.keys)
        self.tokens = selection.training_tokens(self.corpus, self._of_age)

    def sample(self, number: int) -> Places:
        budget = round(self.keys.share * self.tokens) if self.keys.share else self.keys.tokens
        if isinstance(budget, str):
            budget = min(each.tokens for each in self._others.values() if each.keys.tokens == "smallest")
        if budget is None:
            return self._of_age
        return selection.within_budget(self.corpus, self._of_age, budget, self._draw(number))

    def runs(self) -> list[Planned]:
        is_cut = self.sample(0) != self._of_age
        is_random = is_cut or bool(self.keys.remove_like)
        return [
            self._run(number, is_cut, is_random) for number in range(self.keys.samples if is_random else 1)
        ]

    def cautions(self) -> Iterator[str]:
        training = [self.corpus.utterances[row] for row in selection.training_rows(self.corpus, self._whole)]
        start = f"Of the {len(training):,} training utterances of '{self.source.condition.name}'"
        if self.keys.by_age and (ageless := sum(said.age_months is None for said in training)):
            yield f"{start}, {ageless:,} have no age, and are left out."

    def _draw(self, number: int) -> int:
        return (self.keys.draw + number) % 2**32

    def _removed(self, rows: Places, number: int) -> selection.Matches:
        if self.keys.removes:
            return selection.matching(self.corpus, rows, self.keys)
        if not (like := self.keys.remove_like):
            return {}
        removing = {name: each for name, each in self._others.items() if each.keys.removes}
        if like not in removing:
            raise unknown_name("condition with a pattern to remove", like, removing)
        if removing[like].corpus is not self.corpus or removing[like].sample(number) != rows:
            raise InputError(f"It must start from the same utterances as '{like}'.")
        model = selection.matching(self.corpus, rows, removing[like].keys)
        return selection.matched_sample(self.corpus, rows, list(model), self._draw(number))

    def _run(self, number: int, is_cut: bool, is_random: bool) -> Planned:
        condition, features, rows = self.source.condition, self.source.features, self.sample(number)
        removed = self._removed(rows, number)
        kept = selection.without(rows, removed)
        # The first sample has the condition's own name, so that a finished study can take more samples.
        name = f"{condition.name} sample {number + 1}" if number else condition.name
        # A removal or a span of ages keeps the vocabulary, so that conditions are scored on the same items.
        known = self._whole if self.keys.whole_vocabulary or self.keys.by_age else rows
        experiment = Experiment(
            replace(condition.config, name=name),
            self._part(kept),
            features and replace(features, spans=features.spans[kept]),
            condition.config.vocabulary_of(self._part(known)),
        )
        taken = tuple((self.corpus.utterances[row], words) for row, words in removed.items())
        cut = self._part(rows).fingerprint if is_cut else None
        return Planned(name, condition, experiment, self._draw(number) if is_random else None, cut, taken)

    def _part(self, rows: Places) -> Corpus:
        if len(rows) == len(self.corpus.utterances):
            return self.corpus
        utterances = tuple(self.corpus.utterances[row] for row in rows)
        return replace(self.corpus, utterances=utterances, name=self.keys.child or self.corpus.name)


def sources_of(
    condition: Condition,
    data: Sequence[str | Corpus],
    opened: dict[object, Corpus],
    notices: list[str],
    stored: Sequence[Path],
) -> list[Source]:
    """The condition with its corpus, or a condition for each child. It is left out if it lacks its features."""
    config, keys = condition.config, condition.keys
    is_generated = config.is_generated
    paths: Sequence[str | Corpus | None] = (
        [keys.corpus] if keys.corpus or keys.task or is_generated or not data else data
    )
    if len(paths) > 1 and not keys.each_child:
        raise InputError("It takes one corpus, and --data was given more than once.")
    found = []
    for path in paths:
        if isinstance(path, Corpus):
            if config.is_a(SeesImages):
                raise InputError("It needs images. Give its data as the path of a corpus with features.")
            source = Source(condition, path, None)
        elif (
            keys.needs_features
            and wants_untrained_features(config)
            and not (path and Path(path, UNTRAINED).exists())
        ):
            why = (
                f"`jaxchild features {path} --untrained` makes its features"
                if path
                else "the demo's image network is untrained already"
            )
            notices.append(f"'{condition.name}' is left out: {why}.")
            return []
        elif keys.needs_features and path and not _may_have_features(Path(path)):
            notices.append(
                f"'{condition.name}' is left out: {path} has no image features. `jaxchild features` makes "
                "them."
            )
            return []
        else:
            limit = config.architecture.input_limit(config.model) if path or keys.task else None
            key = (
                (path, keys.task, config.objective, config.data, limit) if is_generated or keys.task else path
            )
            if key not in opened:
                corpus = as_stored(corpus_for(config, path, keys.task), *stored)
                opened[key] = _with_children_and_ages(corpus) if key is None else corpus
            source = Source(condition, opened[key], features_for(config, path, opened[key]))
        found += _by_child(source) if keys.each_child else [source]
    if keys.each_child and len(found) < 2:
        raise InputError("It compares children, and the data has one. Give --data once for each child.")
    return found


def _may_have_features(path: Path) -> bool:
    marks = (FOLDER, UNFINISHED_FOLDER, "dataset_info.json", "*/*/dataset_info.json")
    return any(any(path.glob(mark)) for mark in marks)


def _with_children_and_ages(demo: Corpus) -> Corpus:
    """The demo corpus with made-up ones, so that every shipped study can be tried without data."""
    places = [row / len(demo.utterances) for row in range(len(demo.utterances))]
    utterances = (
        replace(each, child="demo A" if place < 0.5 else "demo B", age_months=18 + 12 * place)
        for each, place in zip(demo.utterances, places, strict=True)
    )
    return replace(demo, utterances=tuple(utterances))


def _by_child(source: Source) -> list[Source]:
    corpus, condition = source.corpus, source.condition
    children: Sequence[str | None] = children_of(each.child for each in corpus.utterances)
    sources = []
    for child in children if len(children) > 1 else [None]:
        label = child or corpus.name
        own = replace(
            condition,
            name=f"{condition.name} {label}",
            keys=replace(condition.keys, child=child),
            factors={**condition.factors, "child": label},
        )
        sources.append(replace(source, condition=own))
    return sources
