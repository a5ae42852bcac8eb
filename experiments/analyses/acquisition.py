"""Each word's learning curve and fitted age of acquisition, beside children's."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from experiments.analysis_tools.blocks import Block, Plot, Section, Table
from experiments.analysis_tools.cache import digest
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.measures import Measure
from experiments.analysis_tools.request import Request
from experiments.analysis_tools.systems import System
from experiments.analysis_tools.tidy import Read, Rows, Schema
from experiments.analysis_tools.wording import count_range, number, p_value
from experiments.figures.acquisition import draw_acquisition, draw_word_curves
from jaxchild.evaluation import acquisition_step, compare_acquisition
from jaxchild.evaluation.acquisition import AcquisitionAgreement
from jaxchild.runs.folder import read_header
from jaxchild.runs.perplexities import HELD_OUT
from jaxchild.runs.run import Run

_POINT: dict[str, type] = {"model": str, "seed": int, "word": str, "step": int, "surprisal": float}
WORD_CURVES = Schema("word_curves", **_POINT)
EXAMPLES = Schema("example_curves", **_POINT, learned_at=float, chance=float)
AGES = Schema(
    "acquisition", model=str, seed=int, word=str, count=int, held_out=int, step=float, children_months=float
)
AGREEMENT = Schema(
    "acquisition_agreement", model=str, seed=int, words=int, r=float, p=float, model_frequency_r=float,
    children_frequency_r=float, partial_r=float, partial_p=float,
)  # fmt: skip
_CORRELATIONS = {
    "r": "r with children's ages of acquisition",
    "partial_r": "the same r beyond word frequency",
}
_CHILDREN = "Children's ages of acquisition"
_FEWEST_HELD_OUT = 3
_CURVES_SHOWN = 6


class Acquisition(Analysis):
    name, title = "acquisition", "When words are learned"
    tables = WORD_CURVES, EXAMPLES, AGES, AGREEMENT
    method = (
        "A word counted as learned at the step where a sigmoid, fitted to its held-out surprisal against log "
        "steps, fell halfway from chance to its lowest value."
    )
    sources = ("Chang and Bergen (2022), Word Acquisition in Neural Language Models",)

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        run, self._months = self.run, evaluation.request.acquisition_ages
        self._counts = Counter(word for sentence in run.corpus.sentences("train") for word in sentence)
        self._held_out = np.bincount(
            np.concatenate(
                [run.ids(split) for split in read_header(run.path).get("probed", HELD_OUT)]
            ).ravel(),
            minlength=len(run.vocabulary),
        )
        self._words = {
            word: index
            for index, word in enumerate(run.vocabulary.words)
            if word in run.vocabulary and self._held_out[index] >= _FEWEST_HELD_OUT
        }
        self._chance = math.log(len(run.vocabulary))
        self._steps = {seed: self._fitted_steps(seed) for seed in run.seeds}
        self._agreements: dict[int, AcquisitionAgreement] = {}
        for seed, steps in self._steps.items() if self._months else ():
            with evaluation.notices.attempt(_CHILDREN):
                self._agreements[seed] = compare_acquisition(steps, self._months, self._counts)
        if not self._months:
            evaluation.notices.skip(_CHILDREN, "Give a Wordbank export with `--wordbank FILE`.")

    def _fitted_steps(self, seed: int) -> dict[str, float | None]:
        curves = self.run.word_curves(seed)
        return {
            word: acquisition_step(curves.steps, curves.surprisals[:, index], self._chance)
            for word, index in self._words.items()
        }

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        train = evaluation.run.config.train
        return super().applies(evaluation) and bool(train and train.probes_per_decade)

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        if request.acquisition_ages:
            run.word_curves(run.seeds[0])

    @property
    def systems(self) -> list[System]:
        return [self.evaluation.own]

    def measures(self, system: System) -> Iterator[Measure]:
        # It is a result of the whole of training, and no step has one of its own.
        if system.step is not None or not self._agreements:
            return
        for name, label in _CORRELATIONS.items():
            yield Measure.of(
                replace(system, seeds=list(self._agreements)),
                [[getattr(each, name)] for each in self._agreements.values()],
                metric=f"acquisition/{name}",
                label=label,
                # Each seed has its own words with a fitted age, so no two runs take the same test.
                items=digest(list(self._steps.values())),
                unit="words or more" if len(self._agreements) > 1 else "words",
                count=min(each.words for each in self._agreements.values()),
                scale="index",
                chance=0.0,
            )

    def rows(self) -> Iterator[Rows]:
        words, columns, label = list(self._words), list(self._words.values()), self.evaluation.own.label
        for seed, steps in self._steps.items():
            key, curves = {"model": label, "seed": seed}, self.run.word_curves(seed)
            yield WORD_CURVES.rows(
                **key,
                word=np.repeat(words, len(curves.steps)),
                step=np.tile(curves.steps, len(words)),
                surprisal=curves.surprisals[:, columns].T.ravel(),
            )
            yield AGES.rows(
                **key,
                word=words,
                count=[self._counts[word] for word in words],
                held_out=self._held_out[columns],
                step=list(steps.values()),
                children_months=list(map(self._months.get, words)),
            )
            if seed in self._agreements:
                yield AGREEMENT.rows(**key, **self._agreements[seed]._asdict())
            fitted = [word for word in words if steps[word] and (word in self._months or not self._months)]
            shown = fitted[:: max(1, len(fitted) // _CURVES_SHOWN)][:_CURVES_SHOWN]
            for word in shown if seed == min(self._steps) else ():
                points = {"step": curves.steps, "surprisal": curves.surprisals[:, self._words[word]]}
                yield EXAMPLES.rows(**key, word=word, **points, learned_at=steps[word], chance=self._chance)

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        ages, examples = read(AGES), read(EXAMPLES)
        if ages.empty:
            return
        agreements = [
            [
                str(row.seed),
                str(row.words),
                *map(number, (row.model_frequency_r, row.children_frequency_r, row.r)),
                p_value(row.p),
                number(row.partial_r),
                p_value(row.partial_p),
            ]
            for row in read(AGREEMENT).itertuples()
        ]
        header = ["seed", "words", "model and frequency", "children and frequency", "model and children", "p"]
        curves = (
            "Some words, from common to rare. Dotted lines are their steps, and the dashed line is chance."
        )
        words = "Each word, at the geometric mean of its seeds' steps."
        blocks: list[Block] = [
            "A word is learned at the step where a sigmoid, fitted to its held-out surprisal, falls halfway "
            f"from chance to its lowest value. Of {ages.word.nunique():,} words that are held out three "
            f"times or more, {count_range(ages.groupby('seed').step.count())} have such a step. The others "
            "are missing.",
            Plot(
                "word_curves", "learning curves of words", curves, partial(draw_word_curves, points=examples)
            )
            if len(examples)
            else None,
            Table(
                "Pearson's r between log steps, log frequency, and the age at which half of Wordbank's "
                "children say the word. The last is the partial correlation, given log frequency. Each p is "
                "over one seed's words; the summary has the interval over seeds.",
                [*header, "beyond frequency", "p"],
                agreements,
                folded=len(agreements) > 8,
            ),
            Plot("acquisition", "ages of acquisition", words, partial(draw_acquisition, ages=ages))
            if agreements
            else None,
        ]
        yield Section(cls.title, blocks)
