"""Every call that an evaluation makes to a model. Analyses ask questions, and get plain arrays back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from experiments.analysis.cache import digest
from experiments.analysis.cores import map_on_cores
from jaxchild.errors import InputError
from jaxchild.evaluation import sentence_scorer, top_fillers
from jaxchild.evaluation.cloze import cloze_answerer
from jaxchild.evaluation.cloze_items import Cloze, ClozeSet
from jaxchild.evaluation.scoring import Sentence, score_sentences
from jaxchild.runs.run import Run
from jaxchild.runs.trained import TrainedModel

Images = Float[np.ndarray, "sentence feature"] | None


class Question:
    """A frozen dataclass whose fields are all that its answer depends on, besides the model."""

    @cached_property
    def key(self) -> str:
        return digest(self)

    def answer(self, model: TrainedModel) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class TokenLosses(Question):
    ids: Int[np.ndarray, "sentence time"]
    images: Images = None

    def answer(self, model: TrainedModel) -> Float[np.ndarray, "sentence time"]:
        return model.token_losses(self.ids, self.images)


@dataclass(frozen=True, eq=False)
class SentenceLosses(Question):
    sentences: Sequence[Sentence]

    def answer(self, model: TrainedModel) -> Float[np.ndarray, " sentence"]:
        return score_sentences(sentence_scorer(model), self.sentences)


@dataclass(frozen=True, eq=False)
class Logits(Question):
    ids: Int[np.ndarray, "sentence time"]

    def answer(self, model: TrainedModel) -> Float[np.ndarray, "sentence time word"]:
        return model.logits(self.ids)


@dataclass(frozen=True, eq=False)
class Embeddings(Question):
    """The answer is empty for a model that has none."""

    def answer(self, model: TrainedModel) -> Float[np.ndarray, "word width"]:
        return np.zeros((0, 0)) if (vectors := model.embeddings) is None else vectors


@dataclass(frozen=True, eq=False)
class Outputs(Question):
    """What the model writes for each input, with a tab between the words."""

    inputs: Sequence[Sentence]
    max_words: int

    def answer(self, model: TrainedModel) -> np.ndarray:
        return np.array(["\t".join(words) for words in model.transform(self.inputs, self.max_words)])


@dataclass(frozen=True, eq=False)
class NounShares(Question):
    """Each cloze's noun probability and error bound. A typical cloze has a second row, for robustness."""

    cloze_set: ClozeSet
    tolerance: float
    images: Images

    def answer(self, model: TrainedModel) -> Float[np.ndarray, "answer 2"]:
        answerer = cloze_answerer(self.cloze_set, _searches(model, self.images), self.tolerance)
        answers = map_on_cores(answerer, self.cloze_set.clozes, "Cloze")
        return np.array([(each.noun_probability, each.error_bound) for found in answers for each in found])


@dataclass(frozen=True, eq=False)
class LikeliestFillers(Question):
    """For each blank and rank, a place in `words` and that word's probability."""

    clozes: Sequence[Cloze]
    words: Sequence[str]
    images: Images

    def answer(self, model: TrainedModel) -> Float[np.ndarray, "cloze rank 2"]:
        search_for = _searches(model, self.images)

        def rank(cloze: Cloze) -> list[tuple[int, float]]:
            likeliest = top_fillers(search_for(cloze), cloze.tokens, cloze.position, self.words)
            return [(self.words.index(word), probability) for word, probability in likeliest]

        return np.array(map_on_cores(rank, self.clozes, "Likeliest fillers"))


def _searches(model: TrainedModel, images: Images) -> Callable[[Cloze], Any]:
    """A captioning model sees a cloze's first frame, and the mean image for a blank of the user's."""
    # Imported late, so that `jaxchild --help` and the other commands do not wait for JAX.
    from jaxchild.scoring.cloze_search import searches_by_image

    seeing = searches_by_image(model)
    return lambda cloze: seeing(None if images is None or cloze.utterance < 0 else images[cloze.utterance])


def answer_in_waves(
    run: Run, seeds: Sequence[int], step: int | None, questions: Sequence[Question]
) -> Iterator[tuple[int, Question, np.ndarray | InputError]]:
    """Each seed's answers as they are ready. A question that the model refuses gives the reason instead."""
    for seed in seeds:
        model = run.model(seed, step)
        for question in questions:
            yield seed, question, answer_or_refusal(model, question)


def answer_or_refusal(model: TrainedModel, question: Question) -> np.ndarray | InputError:
    try:
        return question.answer(model)
    except InputError as error:
        return error


def baseline_model(run: Run, config: Any) -> TrainedModel:
    """An n-gram of the run's training split."""
    counts = config.architecture(config.model, len(run.vocabulary), run.ids("train"))
    return TrainedModel(counts, run.vocabulary)
