"""Perplexity, and the loss of every held-out token, word and word class."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from experiments.analysis_tools.blocks import Block, Plot, Section, Table
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.held_out import SPLIT_NAMES, HeldOut
from experiments.analysis_tools.measures import Measure
from experiments.analysis_tools.scoring import Question
from experiments.analysis_tools.sources import WANG
from experiments.analysis_tools.systems import System, has_corpus
from experiments.analysis_tools.tidy import Read, Rows, Schema, columns_of
from experiments.analysis_tools.wording import mean_and_sd
from experiments.figures.scores import draw_class_losses
from jaxchild.evaluation import loss_by_class, loss_by_word, perplexity

PERPLEXITY = Schema("perplexity", model=str, seed=int, split=str, measure=str, value=float, words=int)
CLASS_LOSSES = Schema(
    "class_losses", model=str, seed=int, word_class=str, tokens=int, loss=float, measure=str
)
WORD_LOSSES = Schema(
    "word_losses", model=str, seed=int, word=str, word_class=str, occurrences=int, loss=float
)
TOKEN_LOSSES = Schema(
    "token_losses", model=str, seed=int, split=str, utterance=int, position=int, token=str, known=int,
    word_class=str, loss=float,
)  # fmt: skip


class Losses(Analysis):
    name, title = "losses", "Perplexity and loss"
    tables = PERPLEXITY, CLASS_LOSSES, WORD_LOSSES, TOKEN_LOSSES
    method = (
        "Perplexity is the exponential of the mean loss over held-out words, without the marks for an "
        "utterance's start and end. Its baseline is an interpolated Kneser-Ney trigram of the same training "
        "split and vocabulary."
    )
    sources = (WANG, "Kneser and Ney (1995)")

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._compared = [other for other in evaluation.language_models if has_corpus(other.run)]

    @property
    def systems(self) -> list[System]:
        return super().systems + self._compared

    def questions(self, system: System) -> list[Question]:
        return [HeldOut(system, split).question for split in SPLIT_NAMES]

    def measures(self, system: System) -> Iterator[Measure]:
        for split, name in SPLIT_NAMES.items():
            # Training records these two.
            yield HeldOut(system, split).perplexity(
                f"{split}_perplexity", f"{name} perplexity", is_recorded=False
            )

    def rows(self) -> Iterator[Rows]:
        for system in self.systems:
            for split in SPLIT_NAMES:
                held_out = HeldOut(system, split)
                described = {
                    "split": split,
                    "measure": held_out.measure_name,
                    "words": held_out.is_word.sum(),
                }
                for key, losses in system.answers(held_out.question):
                    yield PERPLEXITY.rows(**key, **described, value=perplexity(losses, held_out.ids))
                if system not in self._compared:
                    yield from self._token_rows(held_out)
            if system not in self._compared:
                yield from self._word_rows(HeldOut(system, "val"))

    def _word_rows(self, validation: HeldOut) -> Iterator[Rows]:
        for key, losses in validation.system.answers(validation.question):
            scored = losses, validation.utterances, self.run.vocabulary
            yield CLASS_LOSSES.rows(
                **key, **columns_of(loss_by_class(*scored)), measure=validation.measure_name
            )
            yield WORD_LOSSES.rows(**key, **columns_of(loss_by_word(*scored)))

    def _token_rows(self, held_out: HeldOut) -> Iterator[Rows]:
        rows, columns = np.nonzero(held_out.is_word)
        places = [(held_out.utterances[row], column - 1) for row, column in zip(rows, columns, strict=True)]
        tokens = [utterance.tokens[place] for utterance, place in places]
        described = {
            "split": held_out.split,
            "utterance": rows + 1,
            "position": columns,
            "token": tokens,
            "known": [token in self.run.vocabulary for token in tokens],
            "word_class": [utterance.tags[place] if utterance.tags else None for utterance, place in places],
        }
        for key, losses in held_out.system.answers(held_out.question):
            yield TOKEN_LOSSES.rows(**key, **described, loss=losses[rows, columns])

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        losses = read(CLASS_LOSSES)
        measure = losses.measure.iloc[0]
        # A model that sees later words shares no table and no axis with those that do not.
        losses = losses[losses.measure == measure]
        loss, models = measure.replace("perplexity", "loss"), list(losses.model.unique())
        rows = [
            [
                name,
                f"{own.tokens.iloc[0]:,}",
                *(mean_and_sd(own.loss[own.model == each], 2, 1) for each in models),
            ]
            for name, own in losses.groupby("word_class", sort=False)
        ]
        caption = f"Validation {loss} by word class. Lower is better. Ticks are single seeds."
        plot = Plot(
            "class_losses", f"{loss} by word class", caption, partial(draw_class_losses, losses=losses)
        )
        blocks: list[Block] = [
            "Perplexity is exp(mean loss) over the held-out words, without the marks for an utterance's "
            "start and end. It compares models only on one vocabulary and one split. Kneser-Ney is the "
            "baseline to beat. The bigram and unigram are Wang et al.'s, and that bigram's scores do not sum "
            "to one.",
            Table(
                f"Mean validation {loss} in nats (SD), by each token's tag.",
                ["word class", "tokens", *models],
                rows,
            ),
            plot if (losses.word_class != "untagged").any() else None,
        ]
        yield Section(cls.title, blocks)
