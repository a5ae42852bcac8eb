"""Lewis and Elman's test: what a next-word model expects along a question of the withheld type."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from experiments.analyses.contract import FRANK, Analysis, Evaluation
from experiments.results.figures import WIDTH
from experiments.results.findings import Findings
from experiments.results.measures import Measure, clustered
from experiments.results.page import Block, Plot, Section, score_table
from experiments.results.tables import Rows
from experiments.results.wording import plain
from jaxchild.models.contract import CausalModel
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import OurModels

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_AUXILIARY = "AUX"
_MEANING = (
    "This is the probability of an auxiliary as the next word. In a question it should be high after the "
    "relative pronoun, and low after the relative clause. Training had no such question."
)


class Prediction(Analysis):
    name, title, place, kind = "prediction", "Predictions along a withheld question", 18, CausalModel
    tables = "auxiliary_expected", "predicted_classes"
    method = (
        "The probability of an auxiliary was read after the relative pronoun and after the relative clause, "
        "in withheld questions and in declaratives with the same subjects."
    )
    sources = (FRANK, "Lewis and Elman (2001)")

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        provenance, vocabulary = self.run.corpus.provenance, self.run.vocabulary
        self._class_of = {**provenance["classes"], "<eos>": "end"}
        self._classes = list(dict.fromkeys([*self._class_of.values(), _AUXILIARY]))
        self._membership = np.array(
            [[self._class_of.get(word) == name for name in self._classes] for word in vocabulary.words], float
        )
        texts, pronouns, subjects = zip(*provenance["withheld"], strict=True)
        self._texts, self._pronouns, self._subjects = texts, np.array(pronouns), np.array(subjects)

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        run = evaluation.run
        return super().applies(evaluation) and run.has_corpus and "withheld" in run.corpus.provenance

    @property
    def models(self) -> list[OurModels]:
        return [self.evaluation.own]

    def score(self, ensemble: OurModels) -> Iterator[Float[np.ndarray, "seed item time class"]]:
        """The classes' probabilities after each number of words: in the questions, then in their declaratives."""
        from scipy.special import softmax

        # A declarative starts as its question does, less the fronted word.
        for start in (0, 1):
            ids = ensemble.vocabulary.encode([text.split()[start:] for text in self._texts])
            logits = (view.logits(ids)[0].astype(np.float64) for view in ensemble.each())
            yield np.array([softmax(own, axis=-1) @ self._membership for own in logits])

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        auxiliary, rows = self._classes.index(_AUXILIARY), np.arange(len(self._texts))
        asked, told = self.score(ensemble)
        points = {
            "question_after_pronoun": asked[:, rows, self._pronouns + 2, auxiliary],
            "declarative_after_pronoun": told[:, rows, self._pronouns + 1, auxiliary],
            "question_after_clause": asked[:, rows, self._subjects + 1, auxiliary],
            "declarative_after_clause": told[:, rows, self._subjects, auxiliary],
        }
        for point, scores in points.items():
            measure = Measure.of(
                ensemble,
                scores,
                test=digest(self._texts),
                unit="items",
                metric=f"auxiliary/{point}",
                label=f"auxiliary expected, {plain(point)}",
                part=plain(point),
                key={"point": point},
                headline=True,
                topic="expecting an auxiliary",
                meaning=_MEANING,
                **clustered(self._texts, "distinct questions"),
            )
            yield measure
            yield measure.seed_rows("auxiliary_expected", items=len(self._texts), probability=measure.values)
        alike = self._commonest_form()
        for seed, classes in zip(ensemble.rows, asked, strict=True):
            for position, word in enumerate(self._texts[alike[0]].split(), 1):
                place = {
                    "model": ensemble.name,
                    "seed": seed,
                    "items": len(alike),
                    "position": position,
                    "example": word,
                }
                chances = classes[alike, position].mean(0)
                yield Rows("predicted_classes", **place, next_class=self._classes, probability=chances)

    def _commonest_form(self) -> list[int]:
        """The questions that share the commonest sequence of classes."""
        patterns = [tuple(self._class_of[word] for word in text.split()) for text in self._texts]
        # The poster's example has an auxiliary in its relative clause.
        like_poster = [
            each
            for each, place in zip(patterns, self._pronouns, strict=True)
            if each[place + 2] == _AUXILIARY
        ]
        pattern = Counter(like_poster or patterns).most_common(1)[0][0]
        return [row for row, each in enumerate(patterns) if each == pattern]

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        blocks: list[Block] = [
            "Lewis and Elman's network, as the poster reports it, expects an auxiliary after the relative "
            "pronoun of a withheld question, and none at the end of its relative clause. The same subjects "
            "in declaratives, which were trained and allow an auxiliary at both points, give the standard to "
            "read that by.",
            score_table("The probability of an auxiliary as the next word.", findings.of(cls.name), "where"),
            Plot(
                "predicted_classes",
                "along a withheld question",
                "The class of the next word, averaged over seeds and over questions of this form.",
                partial(_draw, classes=findings.frame("predicted_classes")),
            ),
        ]
        yield Section(cls.title, blocks)


def _draw(figure: "Figure", classes: "DataFrame") -> None:
    shares = classes.pivot_table("probability", "position", "next_class", sort=False)
    figure.set_size_inches(WIDTH, 3.6)
    axes, bottom = figure.subplots(), np.zeros(len(shares))
    for index, (name, heights) in enumerate(shares.items()):
        axes.bar(shares.index, heights, 0.7, bottom, label=name, color=f"C{index % 10}")
        for position, height, base in zip(shares.index, heights, bottom, strict=True):
            if height > 0.06:
                axes.text(position, base + height / 2, name, ha="center", va="center", size=7, color="white")
        bottom = bottom + heights.to_numpy()
    axes.set_xticks(shares.index, classes.groupby("position").example.first())
    axes.set(
        xlabel=f"the word just read (the mean of {classes['items'].iloc[0]} questions of this form)",
        ylabel="probability of the next word's class",
        ylim=(0, 1),
    )
    figure.legend(loc="outside right center")
