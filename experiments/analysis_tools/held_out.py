"""A held-out split as a model scores it, and its perplexity as a measure."""

from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool

from experiments.analysis_tools.cache import digest
from experiments.analysis_tools.measures import Measure, by_session
from experiments.analysis_tools.scoring import TokenLosses
from experiments.analysis_tools.systems import System
from jaxchild.data.vocabulary import EOS, PAD, SOS

SPLIT_NAMES = {"val": "validation", "test": "test"}


class HeldOut:
    def __init__(self, system: System, split: str) -> None:
        self.system, self.split = system, split
        self.utterances = system.run.corpus.split(split)
        self.ids = system.run.ids(split)
        self.is_word = ~np.isin(self.ids, (PAD, SOS, EOS))
        self.question = TokenLosses(self.ids, system.images(split))
        self.measure_name = system.config.objective.measure

    @cached_property
    def order(self) -> list[int]:
        """The utterances in alphabetical order, in which two corpora that hold the same ones agree."""
        return sorted(range(len(self.utterances)), key=lambda row: self.utterances[row].tokens)

    def perplexity(
        self, metric: str, label: str, among: Bool[np.ndarray, " utterance"] | None = None, **described: Any
    ) -> Measure:
        """Each utterance's mean loss, weighted by its words. "perplexity" in the names is made exact."""
        rows = [row for row in self.order if among is None or among[row]]
        utterances, is_word = [self.utterances[row] for row in rows], self.is_word[rows]
        run, words = self.system.run, is_word.sum(1)
        yardstick = self.system.config.objective, run.config.data.max_length, sorted(run.vocabulary.words)
        return Measure.of(
            self.system,
            [(losses[rows] * is_word).sum(1) / words for _, losses in self.system.answers(self.question)],
            metric=metric.replace("perplexity", self.measure_name.replace("-", "_")),
            label=label.replace("perplexity", self.measure_name),
            items=digest(yardstick, [each.tokens for each in utterances]),
            unit="utterances",
            scale="perplexity",
            weights=words,
            **by_session(utterances),
            **described,
        )
