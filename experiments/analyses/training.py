"""Each seed's training, epoch by epoch."""

from collections.abc import Iterator
from functools import partial

from experiments.analysis_tools.blocks import Plot, Section
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.summary import ESTIMATES, TO_BEAT
from experiments.analysis_tools.tidy import Read, Rows, Schema
from experiments.figures.curves import draw_training

CURVES = Schema(
    "curves", model=str, seed=int, epoch=int, step=int, train_loss=float, val_loss=float,
    val_perplexity=float, learning_rate=float, measure=str, val_exact=float,
)  # fmt: skip


class Training(Analysis):
    name, title, tables = "training", "Training", (CURVES,)
    needs_corpus = False

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        return not evaluation.run.config.architecture.is_baseline

    def rows(self) -> Iterator[Rows]:
        for row in self.run.curves():
            yield CURVES.rows(
                model=self.evaluation.own.label,
                **{"val_exact": None} | row,
                measure=self.run.config.objective.measure,
            )

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        curves, estimates = read(CURVES), read(ESTIMATES)
        # A pseudo-perplexity has another name, so no baseline is ever drawn beside one.
        is_comparable = (estimates.metric == "val_perplexity") & (curves.measure == "perplexity").all()
        baseline = estimates[is_comparable & (estimates.role == TO_BEAT)]
        caption = "Each seed's training. The summary says which epoch's weights it kept."
        draw = partial(draw_training, curves=curves, baselines=baseline)
        yield Section(cls.title, [Plot("curves", "training", caption, draw)] if len(curves) else [])
