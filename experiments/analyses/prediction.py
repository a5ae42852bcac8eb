"""Lewis and Elman's test: what a next-word model expects along a question of the withheld kind."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
from jaxtyping import Float

from experiments.analyses.contract import FRANK, Analysis
from experiments.results import figures
from experiments.results.figures import Figure
from experiments.results.findings import Findings
from experiments.results.measures import Measure, clustered
from experiments.results.page import Block, Plot, score_table
from experiments.results.tables import DataFrame, Rows
from jaxchild.models.contract import CausalModel
from jaxchild.scoring.cache import digest
from jaxchild.scoring.our_models import OurModels

_AUXILIARY = "AUX"
_CLASSES = (
    "DET is a determiner, N a noun, PREP a preposition, REL a relative pronoun, AUX an auxiliary, IV an "
    "intransitive verb and TV a transitive one."
)
_EXPECTATION = (
    "These are the probabilities of an auxiliary as the next word. A question, unlike a declarative, allows "
    "none after its subject's relative clause. Training had no such question."
)


class Prediction(Analysis):
    name, title, place, kind = "prediction", "Predictions along a withheld question", 18, CausalModel
    tables = "auxiliary_expected", "predicted_classes"
    method = (
        "The probability of an auxiliary was read after the relative pronoun and after the relative clause, "
        "in withheld questions and in declaratives with the same subjects."
    )
    sources, has_baselines = (FRANK, "Lewis and Elman (2001)"), False

    def prepare(self) -> None:
        provenance, vocabulary = self.run.corpus.provenance, self.run.vocabulary
        vocabulary.require_whole_words()
        self._class_of = {**provenance["classes"], "<eos>": "end"}
        self._classes = list(dict.fromkeys([*self._class_of.values(), _AUXILIARY]))
        classes = [self._class_of.get(word) for word in vocabulary.words]
        self._membership = np.array([[own == name for name in self._classes] for own in classes], float)
        texts, pronouns, subjects = zip(*provenance["withheld"], strict=True)
        self._texts, self._pronouns, self._subjects = texts, np.array(pronouns), np.array(subjects)

    def applies(self) -> bool:
        return super().applies() and self.run.has_corpus and "withheld" in self.run.corpus.provenance

    def score(self, ensemble: OurModels) -> Iterator[Float[np.ndarray, "seed item time class"]]:
        """The classes' probabilities after each number of words: in questions, then in declaratives."""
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
        test, design = digest(self._texts), clustered(self._texts, "distinct questions")
        for point, scores in points.items():
            sentence, _, word = point.split("_")
            part = f"in a {sentence}, after the relative {word}"
            measure = Measure.of(ensemble, scores, test=test, unit="items", **design)
            label = f"the probability of an auxiliary {part}"
            measure = measure.named(f"auxiliary/{point}", label, part, point=point)
            yield measure.explained("expecting an auxiliary", _EXPECTATION)
            yield measure.seed_rows("auxiliary_expected", items=len(self._texts), probability=measure.values)
        alike = self._commonest_form()
        for seed, classes in zip(ensemble.rows, asked, strict=True):
            key = {"model": ensemble.name, "seed": seed, "items": len(alike)}
            for position, word in enumerate(self._texts[alike[0]].split(), 1):
                chances = {"next_class": self._classes, "probability": classes[alike, position].mean(0)}
                yield Rows("predicted_classes", **key, position=position, example=word, **chances)

    def _commonest_form(self) -> list[int]:
        """The questions that share the commonest sequence of classes."""
        forms = [tuple(self._class_of[word] for word in text.split()) for text in self._texts]
        # The poster's example has an auxiliary in its relative clause.
        like_poster = [each for row, each in enumerate(forms) if each[self._pronouns[row] + 2] == _AUXILIARY]
        form = Counter(like_poster or forms).most_common(1)[0][0]
        return [row for row, each in enumerate(forms) if each == form]

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        yield (
            "Training had no question with a relative clause in its subject. In one, a network that knows "
            "the rule expects an auxiliary after the relative pronoun and none at the clause's end, as Lewis "
            "and Elman's did. Declaratives with the same subjects allow one at both points, and so set the "
            "standard."
        )
        yield score_table("The probability of an auxiliary as the next word.", findings.of(cls.name), "where")
        caption = f"The next word's class, averaged over seeds and questions of this form. {_CLASSES}"
        draw = partial(_draw_classes, classes=findings.frame("predicted_classes"))
        yield Plot("predicted_classes", "along a withheld question", caption, draw)


def _draw_classes(figure: Figure, classes: DataFrame) -> None:
    shares = classes.pivot_table("probability", "position", "next_class", sort=False)
    (axes,), bottom = figures.panels(figure, 1, 2.9), np.zeros(len(shares))
    for index, (name, heights) in enumerate(shares.items()):
        bars = axes.bar(shares.index, heights, 0.7, bottom, label=name, color=f"C{index % 10}")
        axes.bar_label(bars, np.where(heights > 0.06, name, ""), label_type="center", size=7, color="white")
        bottom = bottom + heights.to_numpy()
    axes.set_xticks(shares.index, classes.groupby("position").example.first())
    axes.set_xlabel(f"the word just read (the mean of {classes['items'].iloc[0]} questions of this form)")
    axes.set(ylabel="probability of the next word's class", ylim=(0, 1))
    figure.legend(loc="outside right center")
