"""Lewis and Elman's test: what a next-word model expects along a question of the withheld type."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
from jaxtyping import Float

from experiments.analysis_tools.blocks import Block, Plot, Section, Table
from experiments.analysis_tools.cache import digest
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.measures import Measure, clustered
from experiments.analysis_tools.scoring import Logits
from experiments.analysis_tools.sources import FRANK
from experiments.analysis_tools.summary import ESTIMATES
from experiments.analysis_tools.systems import Key, System, has_corpus
from experiments.analysis_tools.tidy import Read, Rows, Schema
from experiments.analysis_tools.wording import estimate_cells, interval_note, plain
from experiments.figures.srn import draw_predicted_classes

EXPECTED = Schema("auxiliary_expected", model=str, seed=int, point=str, items=int, probability=float)
CLASSES = Schema(
    "predicted_classes",
    model=str,
    seed=int,
    items=int,
    position=int,
    example=str,
    next_class=str,
    probability=float,
)
_AUXILIARY = "AUX"


class Prediction(Analysis):
    name, title, tables = "prediction", "Predictions along a withheld question", (EXPECTED, CLASSES)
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
        # A declarative starts as its question does, less the fronted word.
        self._asked, self._told = (
            Logits(vocabulary.encode([text.split()[start:] for text in texts])) for start in (0, 1)
        )

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        run = evaluation.run
        return (
            run.config.objective.predicts_next_word
            and has_corpus(run)
            and "withheld" in run.corpus.provenance
        )

    @property
    def systems(self) -> list[System]:
        return [self.evaluation.own]

    def questions(self, system: System) -> list[Logits]:
        return [self._asked, self._told]

    def _expected(
        self, system: System, question: Logits
    ) -> Iterator[tuple[Key, Float[np.ndarray, "item time class"]]]:
        """Column t has the classes' probabilities after t words."""
        from scipy.special import softmax

        for key, logits in system.answers(question):
            yield key, softmax(logits.astype(np.float64), axis=-1) @ self._membership

    def measures(self, system: System) -> Iterator[Measure]:
        auxiliary, rows = self._classes.index(_AUXILIARY), np.arange(len(self._texts))
        asked, told = (
            np.array([classes[..., auxiliary] for _, classes in self._expected(system, question)])
            for question in (self._asked, self._told)
        )
        points = {
            "question_after_pronoun": asked[:, rows, self._pronouns + 2],
            "declarative_after_pronoun": told[:, rows, self._pronouns + 1],
            "question_after_clause": asked[:, rows, self._subjects + 1],
            "declarative_after_clause": told[:, rows, self._subjects],
        }
        for point, scores in points.items():
            yield Measure.of(
                system,
                scores,
                metric=f"auxiliary/{point}",
                label=f"auxiliary expected, {plain(point)}",
                items=digest(self._texts),
                unit="items",
                **clustered(self._texts, "distinct questions"),
            )

    def rows(self) -> Iterator[Rows]:
        own = self.evaluation.own
        for measure in self.measures(own):
            point = measure.metric.removeprefix("auxiliary/")
            yield EXPECTED.rows(
                model=own.label,
                seed=own.seeds,
                point=point,
                items=len(self._texts),
                probability=measure.values,
            )
        alike = self._commonest_form()
        for key, classes in self._expected(own, self._asked):
            for position, word in enumerate(self._texts[alike[0]].split(), 1):
                place = {"items": len(alike), "position": position, "example": word}
                yield CLASSES.rows(
                    **key, **place, next_class=self._classes, probability=classes[alike, position].mean(0)
                )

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
    def sections(cls, read: Read) -> Iterator[Section]:
        estimates = read(ESTIMATES)
        estimates = estimates[estimates.metric.str.startswith("auxiliary/")]
        rows = [
            [row.label.partition(", ")[2], row.size, *estimate_cells(row)] for row in estimates.itertuples()
        ]
        caption = f"The probability of an auxiliary as the next word. {interval_note(estimates.seeds)}"
        blocks: list[Block] = [
            "Lewis and Elman's network, as the poster reports it, expects an auxiliary after the relative "
            "pronoun of a withheld question, and none at the end of its relative clause. The same subjects "
            "in declaratives, which were trained and allow an auxiliary at both points, give the standard to "
            "read that by.",
            Table(caption, ("where", "items", "% (SD)", "95% interval"), rows, 2),
            Plot(
                "predicted_classes",
                "along a withheld question",
                "The class of the next word, averaged over seeds and over questions of this form.",
                partial(draw_predicted_classes, classes=read(CLASSES)),
            ),
        ]
        yield Section(cls.title, blocks)
