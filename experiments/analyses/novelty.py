"""How much of validation training already holds word for word, and the perplexity of the rest."""

from collections.abc import Iterator

import numpy as np

from experiments.analysis_tools.blocks import Section, Table
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.held_out import HeldOut
from experiments.analysis_tools.measures import ESTIMATE_COLUMNS, Measure
from experiments.analysis_tools.scoring import Question
from experiments.analysis_tools.systems import System
from experiments.analysis_tools.tidy import Read, Rows, Schema
from experiments.analysis_tools.wording import estimate_cells, interval_note

SHARES = Schema("verbatim", utterances=int, verbatim=int, share=float, token_share=float)
PERPLEXITIES = Schema("verbatim_perplexity", model=str, among=str, measure=str, size=str, **ESTIMATE_COLUMNS)


class Novelty(Analysis):
    name, title, tables = "novelty", "New and repeated utterances", (SHARES, PERPLEXITIES)
    method = "Validation utterances that do not occur word for word in training were also scored apart."

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        heard, self._sentences = set(self.run.corpus.sentences("train")), self.run.corpus.sentences("val")
        self._is_repeated = np.array([sentence in heard for sentence in self._sentences])

    def questions(self, system: System) -> list[Question]:
        return [HeldOut(system, "val").question]

    def measures(self, system: System) -> Iterator[Measure]:
        validation = HeldOut(system, "val")
        for name, among in (("new", ~self._is_repeated), ("repeated", self._is_repeated)):
            if among.any():
                label = f"perplexity of {name} utterances"
                yield validation.perplexity(f"val_perplexity/{name}", label, among, headline=name == "new")

    def rows(self) -> Iterator[Rows]:
        repeated = self._is_repeated
        by_tokens = np.average(repeated, weights=list(map(len, self._sentences)))
        yield SHARES.rows(
            utterances=len(repeated), verbatim=repeated.sum(), share=repeated.mean(), token_share=by_tokens
        )
        for system in self.systems:
            for measure in self.measures(system):
                described = {
                    "among": measure.metric.partition("/")[2],
                    "measure": system.config.objective.measure,
                }
                yield PERPLEXITIES.rows(
                    model=system.label, **described, size=measure.size, **measure.estimate()._asdict()
                )

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        perplexities = read(PERPLEXITIES).sort_values("among", kind="stable")
        # A pseudo-perplexity shares no table with the baselines' perplexities.
        comparable = perplexities[perplexities.measure == perplexities.measure.iloc[0]]
        rows = [
            [row.among, row.model, row.size, *estimate_cells(row, "perplexity")]
            for row in comparable.itertuples()
        ]
        header = ["utterances", "model", "items", f"{comparable.measure.iloc[0]} (SD)", "95% interval"]
        caption = f"Remembering is enough for the repeated ones. {interval_note(comparable.seeds)}"
        yield Section(cls.title, [*cls.console(read), Table(caption, header, rows, 3)])

    @classmethod
    def console(cls, read: Read) -> Iterator[str]:
        for row in read(SHARES).itertuples():
            yield (
                f"Of {row.utterances:,} validation utterances, {row.verbatim:,} ({row.share:.1%}, with "
                f"{row.token_share:.1%} of the tokens) occur word for word in training."
            )
