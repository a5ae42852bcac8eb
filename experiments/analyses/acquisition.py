"""Each word's learning curve and fitted age of acquisition, beside children's."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from experiments.analyses.contract import Analysis, Evaluation, Option
from experiments.analyses.embeddings import in_lower_case, spelled_for
from experiments.results.figures import BLUE, CHANCE, WIDTH, add_legend, looks, plain_log_labels
from experiments.results.findings import Findings
from experiments.results.measures import Measure
from experiments.results.page import Block, Plot, Section, Table, score_table
from experiments.results.tables import Rows
from experiments.results.wording import count_range, number, p_value
from jaxchild.evaluation import acquisition_step, compare_acquisition, read_acquisition_ages
from jaxchild.evaluation.acquisition import AcquisitionAgreement
from jaxchild.runs.folder import read_header
from jaxchild.runs.perplexities import HELD_OUT
from jaxchild.runs.run import Run
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import OurModels

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from jaxchild.runs.experiment import Experiment

_CORRELATIONS = {
    "r": "correlation with children's ages of acquisition",
    "partial_r": "the same correlation, beyond word frequency",
}
_CHILDREN = "Children's ages of acquisition"
_MEANING = "A correlation above zero means that the model learns early the words that children learn early."
_FEWEST_HELD_OUT = 3
_CURVES_SHOWN = 6

WORDBANK = Option(
    "wordbank",
    "--wordbank",
    "A Wordbank export, for children's ages of acquisition.",
    read=lambda path: read_acquisition_ages(path, in_lower_case),
    stored_as="acquisition_ages",
)


class Acquisition(Analysis):
    name, title, place, options = "acquisition", "When words are learned", 55, (WORDBANK,)
    tables = "word_curves", "example_curves", "acquisition", "acquisition_agreement"
    method = (
        "A word counted as learned at the step where a sigmoid, fitted to its held-out surprisal against log "
        "steps, fell halfway from chance to its lowest value."
    )
    sources = ("Chang and Bergen (2022), Word Acquisition in Neural Language Models",)

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        run, self._months = self.run, spelled_for(self.run, WORDBANK.of(evaluation.request, {}))
        self._counts = Counter(word for sentence in run.corpus.sentences("train") for word in sentence)
        ids = np.concatenate([run.ids(split) for split in read_header(run.path).get("probed", HELD_OUT)])
        self._held_out = np.bincount(ids.ravel(), minlength=len(run.vocabulary))
        self._words = {
            word: index
            for index, word in enumerate(run.vocabulary.words)
            if word in run.vocabulary and self._held_out[index] >= _FEWEST_HELD_OUT
        }
        self._chance = math.log(len(run.vocabulary))
        self._steps = {seed: self._fitted_steps(seed) for seed in run.seeds}
        self._agreements: dict[int, AcquisitionAgreement] = {}
        for seed, steps in self._steps.items() if self._months else ():
            with self.notices.attempt(_CHILDREN):
                self._agreements[seed] = compare_acquisition(steps, self._months, self._counts)
        if not self._months:
            self.notices.skip(_CHILDREN, "Give a Wordbank export with `--wordbank FILE`.")

    def _fitted_steps(self, seed: int) -> dict[str, float | None]:
        curves = self.run.word_curves(seed)
        return {
            word: acquisition_step(curves.steps, curves.surprisals[:, index], self._chance)
            for word, index in self._words.items()
        }

    @classmethod
    def refusal(cls, model: "Run | Experiment") -> str:
        has_curves = model.config.train and model.config.train.probes_per_decade
        return super().refusal(model) or (
            "" if has_curves else "needs word curves, which --set train.probes_per_decade=8 records"
        )

    @property
    def models(self) -> list[OurModels]:
        return [self.evaluation.own]

    def measure(self, ensemble: OurModels) -> Iterator[Measure]:
        # It is a result of the whole of training, so no step has one of its own.
        for name, label in _CORRELATIONS.items() if self._agreements and ensemble.step is None else ():
            yield Measure.of(
                ensemble,
                [[getattr(each, name)] for each in self._agreements.values()],
                seeds=list(self._agreements),
                # Each seed has its own words with a fitted age, so no two runs take the same test.
                test=digest(list(self._steps.values())),
                unit="words or more" if len(self._agreements) > 1 else "words",
                metric=f"acquisition/{name}",
                label=label,
                count=min(each.words for each in self._agreements.values()),
                scale="index",
                chance=0.0,
                headline=name == "r",
                topic="learning words in children's order",
                meaning=_MEANING,
            )

    def describe(self) -> Iterator[Rows]:
        words, columns, label = list(self._words), list(self._words.values()), self.evaluation.own.name
        for seed, steps in self._steps.items():
            key, curves = {"model": label, "seed": seed}, self.run.word_curves(seed)
            yield Rows(
                "word_curves",
                **key,
                word=np.repeat(words, len(curves.steps)),
                step=np.tile(curves.steps, len(words)),
                surprisal=curves.surprisals[:, columns].T.ravel(),
            )
            yield Rows(
                "acquisition",
                **key,
                word=words,
                count=[self._counts[word] for word in words],
                held_out=self._held_out[columns],
                step=list(steps.values()),
                children_months=list(map(self._months.get, words)),
            )
            if seed in self._agreements:
                yield Rows("acquisition_agreement", **key, **self._agreements[seed]._asdict())
            fitted = [word for word in words if steps[word] and (word in self._months or not self._months)]
            shown = fitted[:: max(1, len(fitted) // _CURVES_SHOWN)][:_CURVES_SHOWN]
            for word in shown if seed == min(self._steps) else ():
                points = {"step": curves.steps, "surprisal": curves.surprisals[:, self._words[word]]}
                yield Rows(
                    "example_curves", **key, word=word, **points, learned_at=steps[word], chance=self._chance
                )

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        ages, examples = findings.frame("acquisition"), findings.frame("example_curves")
        agreements = [
            [
                str(row.seed),
                str(row.words),
                *map(number, (row.model_frequency_r, row.children_frequency_r, row.r)),
                p_value(row.p),
                number(row.partial_r),
                p_value(row.partial_p),
            ]
            for row in findings.frame("acquisition_agreement").itertuples()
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
            Plot("word_curves", "learning curves of words", curves, partial(_draw_curves, points=examples))
            if len(examples)
            else None,
            score_table(_MEANING, findings.of(cls.name), "measure"),
            Table(
                "Pearson's r between log steps, log frequency, and the age at which half of Wordbank's "
                "children say the word. The last is the partial correlation, given log frequency. Each p is "
                "over one seed's words.",
                [*header, "beyond frequency", "p"],
                agreements,
                folded=len(agreements) > 8,
            ),
            Plot("acquisition", "ages of acquisition", words, partial(_draw_ages, ages=ages))
            if agreements
            else None,
        ]
        yield Section(cls.title, blocks)


def _draw_curves(figure: "Figure", points: "DataFrame") -> None:
    styles, axes = looks(points.word), figure.subplots()
    figure.set_size_inches(WIDTH, 3.6)
    for word, own in points.groupby("word", sort=False):
        axes.plot(own.step, own.surprisal, linewidth=1, markersize=2.5, **styles[word])
        axes.axvline(own.learned_at.iloc[0], color=styles[word]["color"], linewidth=0.7, linestyle=":")
    axes.axhline(points.chance.iloc[0], **CHANCE)
    axes.set(xscale="log", xlabel="training steps", ylabel="held-out surprisal (nats)", ylim=(0, None))
    plain_log_labels(axes.xaxis)
    add_legend(figure, styles)


def _draw_ages(figure: "Figure", ages: "DataFrame") -> None:
    known = ages.dropna(subset=["step", "children_months"])
    words = known.assign(step=np.log(known.step)).groupby("word")[["step", "count", "children_months"]].mean()
    measures = {"the model's step of acquisition": np.exp(words.step), "count in training": words["count"]}
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (label, values) in zip(panels, measures.items(), strict=True):
        axes.scatter(values, words.children_months, s=9, color=BLUE, alpha=0.6, linewidths=0)
        axes.set(xscale="log", xlabel=label)
        plain_log_labels(axes.xaxis)
    panels[0].set_ylabel("children's age of acquisition (months)")
