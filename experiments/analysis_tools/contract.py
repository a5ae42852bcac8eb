"""What every analysis declares. The evaluation, the report, the terminal and the study ask nothing else."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

from experiments.analysis_tools.blocks import Section, Table
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.measures import Measure
from experiments.analysis_tools.request import Request
from experiments.analysis_tools.scoring import Question
from experiments.analysis_tools.systems import System, is_language_model
from experiments.analysis_tools.tidy import Read, Rows, Schema
from jaxchild.runs.run import Run


class Metric(NamedTuple):
    """A number for `results.json` that is not the mean of a `Measure`."""

    seed: int
    name: str
    value: float | None


class Estimated(NamedTuple):
    """A row of a table of estimates: the measure's model, `columns`, and the measure's estimate.

    The measure is stored too, so that a study can make the row again from all its samples.
    """

    schema: Schema
    columns: dict[str, Any]
    measure: Measure

    @property
    def row(self) -> dict[str, Any]:
        return {"model": self.measure.model, **self.columns, **self.measure.estimate()._asdict()}


class Analysis:
    """One question about a run. A subclass is one file of `experiments/analyses/`.

    The constructor chooses the test items. There or later, an `InputError` skips the analysis, and its
    message tells the user why.
    """

    name: ClassVar[str]
    """What `--skip` and `--follow` call it."""
    title: ClassVar[str]
    tables: ClassVar[tuple[Schema, ...]] = ()
    method: ClassVar[str] = ""
    """Its sentences in the report's methods."""
    sources: ClassVar[tuple[str, ...]] = ()
    """What a paper that reports it should cite."""
    needs_corpus: ClassVar[bool] = True
    is_slow: ClassVar[bool] = False
    """A slow analysis follows training only if `--follow` names it."""
    across_conditions: ClassVar[bool] = False
    """Whether a study shows its sections once, with the conditions side by side."""

    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation, self.run = evaluation, evaluation.run

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        return is_language_model(evaluation.run)

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        """Refuse what the user has just asked for and cannot have, before anything is written."""

    @property
    def systems(self) -> list[System]:
        """The models that it scores."""
        return [self.evaluation.own, *self.evaluation.baselines]

    def questions(self, system: System) -> Iterable[Question]:
        """What it will ask of a model, so that each seed's weights are read once for all analyses."""
        return ()

    def measures(self, system: System) -> Iterable[Measure]:
        """Scores by seed and item. They become metrics, intervals, comparisons and learning curves."""
        return ()

    def rows(self) -> Iterable[Rows | Metric | Estimated]:
        """The rows of its tables, which are written as they come."""
        return ()

    @classmethod
    def sections(cls, read: Read) -> Iterable[Section]:
        """Its part of the report, from the tables alone."""
        return ()

    @classmethod
    def console(cls, read: Read) -> Iterable[str | Table | None]:
        """What the terminal shows of it, beyond its headline measures."""
        return ()
