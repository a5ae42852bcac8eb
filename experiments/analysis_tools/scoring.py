"""Every call that an evaluation makes to a model. Analyses ask questions, and get plain arrays back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from rich.console import Console
from rich.progress import Progress

from experiments.analysis_tools.cache import digest
from jaxchild.errors import InputError
from jaxchild.evaluation.blanks import Judge, ranking_judge
from jaxchild.evaluation.cloze import Cloze, ClozeSet, blanks_of, cloze_judge
from jaxchild.evaluation.scoring import Sentence, checked_losses
from jaxchild.runs.run import Run
from jaxchild.runs.trained import TrainedModel
from jaxchild.runs.waves import Wave, waves

Images = Float[np.ndarray, "sentence feature"] | None
Answer = tuple[int | None, "Question", np.ndarray | InputError]
_LIKELIEST = 5


class Question:
    """A frozen dataclass whose fields are all that its answer depends on, besides the model."""

    @cached_property
    def key(self) -> str:
        return digest(self)

    def answers(self, wave: Wave) -> Iterable[np.ndarray]:
        """Each of the wave's seeds' answers, in order."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class TokenLosses(Question):
    ids: Int[np.ndarray, "sentence time"]
    images: Images = None

    def answers(self, wave: Wave) -> Float[np.ndarray, "seed sentence time"]:
        return wave.token_losses(self.ids, self.images)


@dataclass(frozen=True, eq=False)
class SentenceLosses(Question):
    sentences: Sequence[Sentence]

    def answers(self, wave: Wave) -> Iterator[Float[np.ndarray, " sentence"]]:
        return (checked_losses(own, self.sentences) for own in wave.sentence_losses(self.sentences))


@dataclass(frozen=True, eq=False)
class Logits(Question):
    ids: Int[np.ndarray, "sentence time"]

    def answers(self, wave: Wave) -> Iterator[Float[np.ndarray, "sentence time word"]]:
        return (model.logits(self.ids) for model in _models(wave))


@dataclass(frozen=True, eq=False)
class Embeddings(Question):
    """The answer is empty for a model that has none."""

    def answers(self, wave: Wave) -> Iterator[Float[np.ndarray, "word width"]]:
        for model in _models(wave):
            yield np.zeros((0, 0)) if (vectors := model.embeddings) is None else vectors


@dataclass(frozen=True, eq=False)
class Outputs(Question):
    """What the model writes for each input, with a tab between the words."""

    inputs: Sequence[Sentence]
    max_words: int

    def answers(self, wave: Wave) -> Iterator[np.ndarray]:
        for written in wave.answers(wave.vocabulary.encode(self.inputs), self.max_words):
            yield np.array(["\t".join(words) for words in written])


@dataclass(frozen=True, eq=False)
class Similarities(Question):
    """The cosine of each word, alone, with each image."""

    words: Sequence[str]
    images: Float[np.ndarray, "image feature"]

    def answers(self, wave: Wave) -> Float[np.ndarray, "seed word image"]:
        ids = np.array([[wave.vocabulary.id(word)] for word in self.words], np.int32)
        return wave.text_vectors(ids) @ wave.image_vectors(self.images).swapaxes(1, 2)


@dataclass(frozen=True, eq=False)
class NounShares(Question):
    """Each cloze's noun probability and error bound. A typical cloze has a second row, for robustness."""

    cloze_set: ClozeSet
    tolerance: float
    images: Images

    def answers(self, wave: Wave) -> Iterator[Float[np.ndarray, "answer 2"]]:
        judge, words = cloze_judge(self.cloze_set, self.tolerance), tuple(self.cloze_set.fillers)
        for own in _verdicts(wave, self.cloze_set.clozes, words, judge, self.images, "Cloze"):
            yield np.array([(each.noun_probability, each.error_bound) for found in own for each in found])


@dataclass(frozen=True, eq=False)
class LikeliestFillers(Question):
    """For each blank and rank, a place in `words` and that word's probability."""

    clozes: Sequence[Cloze]
    words: Sequence[str]
    images: Images

    def answers(self, wave: Wave) -> Iterator[Float[np.ndarray, "cloze rank 2"]]:
        words = tuple(self.words)
        judge = ranking_judge(words, _LIKELIEST)
        for own in _verdicts(wave, self.clozes, words, judge, self.images, "Likeliest fillers"):
            yield np.array([[(words.index(word), chance) for word, chance in ranked] for ranked in own])


def _models(wave: Wave) -> Iterator[TrainedModel]:
    return (TrainedModel(network, wave.vocabulary, wave.default_image) for network in wave.networks())


def _verdicts(
    wave: Wave, clozes: Sequence[Cloze], words: Sentence, judge: Judge, images: Images, title: str
) -> list[list[Any]]:
    """A captioning model sees a cloze's first frame, and the mean image for a blank of the user's."""
    if images is not None:
        images = np.array([wave.default_image if c.utterance < 0 else images[c.utterance] for c in clozes])
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        advance = partial(progress.advance, progress.add_task(title, total=len(clozes)))
        return wave.verdicts(blanks_of(clozes), words, judge, images, advance)


def answer_in_waves(
    run: Run, seeds: Sequence[int], step: int | None, questions: Sequence[Question]
) -> Iterator[Answer]:
    """Each seed's answers as they are ready. A question that the model refuses gives the reason instead."""
    # Imported late, so that `jaxchild --help` and the other commands do not wait for JAX.
    from jaxchild.training.hardware import cache_compilations

    cache_compilations()
    for wave in waves(run, seeds, step):
        yield from _answers(wave, wave.seeds, questions)


def answer_by_baseline(run: Run, config: Any, questions: Sequence[Question]) -> Iterator[Answer]:
    """As `answer_in_waves`, for an n-gram of the run's training split."""
    counts = config.architecture(config.model, len(run.vocabulary), run.ids("train"))
    return _answers(Wave.of_one(counts, run.vocabulary), [None], questions)


def _answers(wave: Wave, seeds: Sequence[int | None], questions: Sequence[Question]) -> Iterator[Answer]:
    for question in questions:
        try:
            for seed, answer in zip(seeds, question.answers(wave), strict=True):
                yield seed, question, answer
        except InputError as error:
            yield seeds[-1], question, error
