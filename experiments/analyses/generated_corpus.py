"""A grammar's corpus, beside the one that Frank et al. describe."""

from collections.abc import Iterator

from experiments.analysis_tools.blocks import Section, Table
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.systems import System, has_corpus
from experiments.analysis_tools.tidy import Read, Rows, Schema
from experiments.analysis_tools.wording import is_missing
from jaxchild.data.vocabulary import EOS

STATISTICS = Schema(
    "corpus_statistics", sentences=int, mean_length=float, with_pp=float, with_rc=float, questions=float,
    withheld_type=int, units=int,
)  # fmt: skip


class GeneratedCorpus(Analysis):
    name, title, tables = "corpus", "The training corpus", (STATISTICS,)

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        return has_corpus(evaluation.run) and "statistics" in evaluation.run.corpus.provenance

    @property
    def systems(self) -> list[System]:
        return []

    def rows(self) -> Iterator[Rows]:
        # The ids below the end mark's have no unit.
        units = len(self.run.vocabulary) - EOS if self.run.config.objective.answers_cues else None
        yield STATISTICS.rows(**self.run.corpus.provenance["statistics"], units=units)

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        yield Section(cls.title, list(cls.console(read)))

    @classmethod
    def console(cls, read: Read) -> Iterator[Table]:
        for ours in read(STATISTICS).itertuples():
            rows = [
                *([] if is_missing(ours.units) else [("input and output units", str(ours.units), "34")]),
                ("sentences", f"{ours.sentences:,}", "100,000"),
                ("mean length", f"{ours.mean_length:.2f}", "5.54"),
                ("with a PP", f"{ours.with_pp:.1%}", "about 15%"),
                ("with a relative clause", f"{ours.with_rc:.1%}", "about 8%"),
                ("questions", f"{ours.questions:.1%}", "half"),
                ("questions of the withheld type", f"{ours.withheld_type:,}", "0"),
            ]
            caption = "The training corpus, beside that of the poster's question task."
            yield Table(caption, ("", "ours", "the poster"), rows)
