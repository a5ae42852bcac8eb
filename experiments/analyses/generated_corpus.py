"""The statistics of a generated training corpus, beside those of Frank et al.'s."""

from collections.abc import Iterator

from experiments.analyses.contract import Analysis
from experiments.results.findings import Findings
from experiments.results.page import Table
from experiments.results.tables import Rows
from experiments.results.wording import is_missing
from jaxchild.data.vocabulary import EOS
from jaxchild.models.contract import Transducer


class GeneratedCorpus(Analysis):
    name, title, place, tables = "corpus", "The training corpus", 62, ("corpus_statistics",)

    def applies(self) -> bool:
        return self.run.has_corpus and "statistics" in self.run.corpus.provenance

    def describe(self) -> Iterator[Rows]:
        # Padding, <unk> and the start mark, whose ids are below the end mark's, have no unit in the network.
        units = len(self.run.vocabulary) - EOS if self.run.config.is_a(Transducer) else None
        yield Rows("corpus_statistics", **self.run.corpus.provenance["statistics"], units=units)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Table]:
        (ours,) = findings.rows("corpus_statistics")
        rows = [
            *([] if is_missing(ours.units) else [("input and output units", str(ours.units), "34")]),
            ("sentences", f"{ours.sentences:,}", "100,000"),
            ("mean length in words", f"{ours.mean_length:.2f}", "5.54"),
            ("with a prepositional phrase", f"{ours.with_pp:.1%}", "about 15%"),
            ("with a relative clause", f"{ours.with_rc:.1%}", "about 8%"),
            ("questions", f"{ours.questions:.1%}", "half"),
            ("questions of the withheld kind", f"{ours.withheld_type:,}", "0"),
        ]
        caption = "The training corpus, beside that of the question task in Frank et al.'s poster."
        yield Table(caption, ("", "ours", "the poster"), rows)
