"""What each run of a condition hears: a child's input, of some ages, sampled, less what is removed."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from experiments.study import removal, selection
from experiments.study.selection import Rows
from experiments.study.sources import Source
from experiments.study.spec import Condition
from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.errors import InputError, unknown_name
from jaxchild.runs.experiment import Experiment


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
        """What identifies the random part of its input, if any: its sample, or what a random removal left."""
        return self.experiment.corpus.fingerprint if self.condition.keys.remove_like else self.cut

    @property
    def slug(self) -> str:
        """The name, as any file system takes it."""
        return re.sub(r"[^\w.=-]+", "-", self.name).strip(".-")[:120] or "condition"

    @property
    def takes_pairs(self) -> bool:
        config, is_task = self.experiment.config, "joins_targets" in self.experiment.described
        return config.objective.scores_sentences and not (config.architecture.generates_data or is_task)

    @property
    def corpus_label(self) -> str:
        return self.experiment.corpus.name + " (SYNTHETIC)" * self.experiment.corpus.synthetic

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

    def sample(self, number: int) -> Rows:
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

    def _removed(self, rows: Rows, number: int) -> removal.Matches:
        if self.keys.removes:
            return removal.matching(self.corpus, rows, self.keys)
        if not (like := self.keys.remove_like):
            return {}
        removing = {name: each for name, each in self._others.items() if each.keys.removes}
        if like not in removing:
            raise unknown_name("condition with a pattern to remove", like, removing)
        if removing[like].corpus is not self.corpus or removing[like].sample(number) != rows:
            raise InputError(f"It must start from the same utterances as '{like}'.")
        model = removal.matching(self.corpus, rows, removing[like].keys)
        return removal.matched_sample(self.corpus, rows, list(model), self._draw(number))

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

    def _part(self, rows: Rows) -> Corpus:
        if len(rows) == len(self.corpus.utterances):
            return self.corpus
        utterances = tuple(self.corpus.utterances[row] for row in rows)
        return replace(self.corpus, utterances=utterances, name=self.keys.child or self.corpus.name)
