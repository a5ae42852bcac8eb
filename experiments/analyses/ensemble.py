"""The run's seeds scored as one model. It has a section of its own, so that it never passes for a seed."""

from collections.abc import Iterator
from dataclasses import replace

from experiments.analyses.contract import Analysis, Option, RunOrPlan
from experiments.analyses.losses import HeldOut
from experiments.analyses.pair_sets import MEANS
from experiments.analyses.pairs import MinimalPairs
from experiments.results.findings import Findings
from experiments.results.measures import ENSEMBLE, OWN, Measure
from experiments.results.page import Block, score_table
from experiments.results.tables import Rows
from jaxchild.models.contract import CausalModel
from jaxchild.runs.run import HELD_OUT

AS_ONE = Option("--ensemble", "Also score the seeds as one model, by the mean of their probabilities.", bool)
_ONE_MODEL = (
    "An ensemble is one model made of all the seeds, so its interval covers only the test items. Do not "
    "quote its score as that of a single model."
)


class SeedsAsOne(Analysis):
    name, title, place, options = "ensemble", "The seeds as one ensemble", 48, (AS_ONE,)
    tables = ("ensemble_pair_items",)
    method = "The ensemble's probability for each token was the mean of the seeds' probabilities."
    needs_corpus, across_conditions = False, True

    @classmethod
    def refusal(cls, model: RunOrPlan) -> str:
        return super().refusal(model) or ("" if model.config.train else "is for networks, which have seeds")

    def applies(self) -> bool:
        return super().applies() and AS_ONE.of(self.request, False)

    def prepare(self) -> None:
        self._model = self.run.averaged(cache=self.evaluation.cache)

    def describe(self) -> Iterator[Measure | Rows]:
        taken = {each.metric for each in self.evaluation.measures if each.role == OWN}
        for each in self._scores():
            if isinstance(each, Measure) and each.metric in taken - {""}:
                yield replace(each, role=ENSEMBLE, headline=False, limit=_ONE_MODEL)
            elif isinstance(each, Rows) and each.table == "pair_items":
                yield Rows("ensemble_pair_items", **each.columns)

    def _scores(self) -> Iterator[object]:
        for held_out in (HeldOut(self.run, split) for split in HELD_OUT if self.run.has_corpus):
            yield held_out.perplexity(self._model)
            if self.run.is_a(CausalModel):
                yield held_out.bits_per_word(self._model)
        for analysis in (each for each in self.evaluation.analyses if isinstance(each, MinimalPairs)):
            yield from analysis.measure(self._model)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        yield f"{cls.method} {_ONE_MODEL}"
        # Two means of the very same pairs are shown once.
        together = {
            each.test: each for each in findings.of(cls.name) if each.key.get("level", "total") in MEANS
        }
        tests = {(each.metric, each.test) for each in together.values()}
        shown = [each for each in findings.measures if (each.metric, each.test) in tests]
        rows = [each for each in shown if each.role == OWN or each.analysis == cls.name]
        table = score_table("", rows, "measure", {"measure": lambda each: each.label})
        yield replace(table, caption="The mean of the single seeds' scores, and the ensemble's score.")
