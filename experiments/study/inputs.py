"""What each run of a condition hears: its corpus, opened once, and the part of it that the run trains on."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, compress
from pathlib import Path

import numpy as np

from experiments.options import corpus_for, features_for, wants_untrained_features
from experiments.report import corpus_label
from experiments.results.tables import grouped
from experiments.study.spec import Condition
from jaxchild.config import Config
from jaxchild.data import subsets
from jaxchild.data.corpus import WORD_CLASSES, Corpus, Utterance, as_stored
from jaxchild.data.features import FOLDER, UNFINISHED_FOLDER, UNTRAINED, Features
from jaxchild.data.subsets import checked_names, children_of, name_key
from jaxchild.errors import InputError, unknown_name
from jaxchild.models.contract import LanguageModel, SeesImages
from jaxchild.runs.experiment import Experiment

Data = Sequence[str | Corpus]
# Places in a corpus's utterances.
Places = list[int]
# For each utterance that is removed, the words that made it match. A random removal has none.
Matches = dict[int, tuple[str, ...]]


@dataclass(frozen=True, eq=False)
class Planned:
    """One run: a condition on one sample of its input.

    `number` counts the condition's samples from 0. `draw` seeded its random choices, if it made any. `cut`
    identifies its sample, if it was cut to a number of tokens. `removed` has each utterance that a removal
    took, with the words that matched.
    """

    name: str
    condition: Condition
    number: int
    experiment: Experiment
    draw: int | None
    cut: str | None
    removed: tuple[tuple[Utterance, tuple[str, ...]], ...]

    @property
    def drawn(self) -> str | None:
        """A fingerprint of its random sample, or of what a random removal left. None if nothing was drawn."""
        return self.experiment.corpus.fingerprint if self.condition.keys.remove_like else self.cut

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


class Input:
    """One condition's utterances: its child's, then those of its ages, then a sample, less a removal.

    Only the choice of a child touches the held-out splits.
    """

    def __init__(self, condition: Condition, corpus: Corpus, features: Features | None) -> None:
        self.condition, self.keys, self.corpus, self.features = condition, condition.keys, corpus, features
        self._whole = list(range(len(corpus.utterances)))
        if self.keys.child:
            is_heard = subsets.heard_by([each.child for each in corpus.utterances], [self.keys.child])
            self._whole = list(compress(self._whole, is_heard))
        self._of_age = self._within_ages() if self.keys.by_age else self._whole
        self._lengths = {row: len(said.tokens) for row, said in self._training(self._of_age).items()}
        self._tokens = sum(self._lengths.values())

    def runs(self, inputs: Mapping[str, "Input"]) -> list[Planned]:
        """One for each sample. `inputs` has every condition's, as a size or a removal may copy another."""
        is_cut = self._sample(0, inputs) != self._of_age
        is_random, runs = is_cut or bool(self.keys.remove_like), []
        for number in range(self.keys.samples if is_random else 1):
            rows = self._sample(number, inputs)
            removed = self._removed(rows, number, inputs)
            # The first sample has the condition's own name, so that a finished study can take more samples.
            name = f"{self.condition.name} sample {number + 1}" if number else self.condition.name
            experiment = self._experiment(name, rows, _without(rows, removed))
            draw = self._draw(number) if is_random else None
            cut = self._part(rows).fingerprint if is_cut else None
            taken = tuple((self.corpus.utterances[row], words) for row, words in removed.items())
            runs.append(Planned(name, self.condition, number, experiment, draw, cut, taken))
        return runs

    def cautions(self) -> Iterator[str]:
        training = self._training(self._whole).values()
        if self.keys.by_age and (ageless := sum(said.age_months is None for said in training)):
            start = f"Of the {len(training):,} training utterances of '{self.condition.name}'"
            yield f"{start}, {ageless:,} have no age, and are left out."

    def _training(self, rows: Places) -> dict[int, Utterance]:
        return {row: said for row in rows if (said := self.corpus.utterances[row]).split == "train"}

    def _within_ages(self) -> Places:
        training = self._training(self._whole)
        ages = [said.age_months for said in training.values()]
        if set(ages) == {None}:
            raise InputError(f"The corpus '{self.corpus.name}' gives no ages. Leave out min_age and max_age.")
        is_kept = subsets.within_ages(ages, self.keys.min_age, self.keys.max_age)
        return _without(self._whole, compress(training, ~is_kept))

    def _draw(self, number: int) -> int:
        return (self.keys.draw + number) % 2**32

    def _sample(self, number: int, inputs: Mapping[str, "Input"]) -> Places:
        budget = round(self.keys.share * self._tokens) if self.keys.share else self.keys.tokens
        if isinstance(budget, str):
            budget = min(each._tokens for each in inputs.values() if each.keys.tokens == "smallest")
        if budget is None:
            return self._of_age
        if budget > self._tokens:
            raise InputError(f"It asks for {budget:,} training tokens, of {self._tokens:,}. Lower tokens.")
        is_kept = subsets.within_budget(list(self._lengths.values()), budget, self._draw(number))
        return _without(self._of_age, compress(self._lengths, ~is_kept))

    def _removed(self, rows: Places, number: int, inputs: Mapping[str, "Input"]) -> Matches:
        if self.keys.removes:
            return self._matching(rows)
        if not (like := self.keys.remove_like):
            return {}
        removing = {name: each for name, each in inputs.items() if each.keys.removes}
        if like not in removing:
            raise unknown_name("condition with a pattern to remove", like, removing)
        if removing[like].corpus is not self.corpus or removing[like]._sample(number, inputs) != rows:
            raise InputError(f"It must start from the same utterances as '{like}'.")
        return self._sample_like(rows, list(removing[like]._matching(rows)), self._draw(number))

    def _matching(self, rows: Places) -> Matches:
        """The training utterances that hold the pattern, and a token of that class and relation inside it.

        An utterance without classes or relations might have such a token, so the pattern alone removes it.
        """
        keys, training = self.keys, self._training(rows)
        wanted = {layer: _labels(layer, asked, training.values()) for layer, asked in keys.labels.items()}
        found, unknown = Matches(), Matches()
        for row, said in training.items():
            if (places := _places_in_pattern(said.tokens, keys.remove)) is None:
                continue
            if keys.is_unannotated(said):
                unknown[row] = ()
                continue
            for layer, labels in wanted.items():
                places = [place for place in places if getattr(said, layer)[place] in labels]
            if places or not wanted:
                found[row] = tuple(said.tokens[place] for place in places)
        if not found:
            hint = " It is tried on tokens with spaces between." if keys.remove else ""
            raise InputError(f"No training utterance matches {keys.removal}.{hint}")
        if len(unknown) > max(len(found), len(training) / 10):
            raise InputError(
                f"{len(unknown):,} of {len(training):,} training utterances lack the annotation to remove "
                "by, and may hold the evidence. Annotate them, or name the words with `remove`."
            )
        return dict(sorted((found | unknown).items()))

    def _sample_like(self, rows: Places, theirs: Places, draw: int) -> Matches:
        """As many other training utterances as `theirs`, each as near in length as can be."""
        others = np.random.RandomState(draw).permutation(_without(self._training(rows), theirs)).tolist()
        if len(others) < len(theirs):
            raise InputError("The pattern matches over half of training, so too few remain. Narrow it.")
        by_length, sample = grouped(others, self._lengths.__getitem__), []
        for wanted in sorted(self._lengths[row] for row in theirs):
            _, nearest = min((abs(length - wanted), length) for length, left in by_length.items() if left)
            sample.append(by_length[nearest].pop())
        return dict.fromkeys(sorted(sample), ())

    def _experiment(self, name: str, sample: Places, kept: Places) -> Experiment:
        config, features = replace(self.condition.config, name=name), self.features
        # A removal or a span of ages keeps the vocabulary, so that conditions are scored on the same items.
        known = self._whole if self.keys.whole_vocabulary or self.keys.by_age else sample
        features = features and replace(features, spans=features.spans[kept])
        return Experiment(config, self._part(kept), features, config.vocabulary_of(self._part(known)))

    def _part(self, rows: Places) -> Corpus:
        if len(rows) == len(self.corpus.utterances):
            return self.corpus
        utterances = tuple(self.corpus.utterances[row] for row in rows)
        return replace(self.corpus, utterances=utterances, name=self.keys.child or self.corpus.name)


def _without(rows: Iterable[int], removed: Iterable[int]) -> Places:
    gone = set(removed)
    return [row for row in rows if row not in gone]


def _places_in_pattern(tokens: Sequence[str], pattern: str | None) -> Sequence[int] | None:
    """The tokens that some match of the pattern touches, or None without a match."""
    if pattern is None:
        return range(len(tokens))
    if not (spans := [match.span() for match in re.finditer(pattern, " ".join(tokens))]):
        return None
    starts = accumulate((len(token) + 1 for token in tokens), initial=0)
    return [
        place
        for place, (token, start) in enumerate(zip(tokens, starts, strict=False))
        if any(start < end and begin < start + len(token) for begin, end in spans)
    ]


def _labels(layer: str, asked: str, utterances: Iterable[Utterance]) -> set[str]:
    """The corpus's labels that were `asked` for. A relation such as acl includes acl:relcl."""
    present = {label for said in utterances for label in getattr(said, layer) or () if label}
    if not present:
        cure = {
            "tags": "word classes. Prepare it with a --tagger",
            "relations": "dependency relations. Prepare it from CHAT with %gra, or from CoNLL-U",
        }
        raise InputError(f"The corpus has no {cure[layer]}.")
    known = set(WORD_CLASSES) if layer == "tags" else present | {label.split(":")[0] for label in present}
    kind = "word class" if layer == "tags" else "relation"
    wanted = checked_names(kind, [name.strip() for name in re.split("[|,]", asked)], known)
    return {label for label in present if wanted & {name_key(label), name_key(label.split(":")[0])}}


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
        conditions = _by_child(condition, corpus) if keys.each_child else [condition]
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
