"""A finished evaluation: its tables, its measures, and what a reader must be told."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.folder import MEASURES_FILE
from experiments.analysis_tools.measures import Measure, read_measures
from experiments.analysis_tools.summary import CONTRASTS, ESTIMATES
from experiments.analysis_tools.tidy import Schema
from jaxchild.errors import InputError
from jaxchild.runs.folder import EVALUATION, REPORT
from jaxchild.runs.run import Run

if TYPE_CHECKING:
    from pandas import DataFrame

# A larger table, such as every token's loss under a hundred seeds, stays on the disk until it is asked for.
_MOST_BYTES_HELD = 2**24


class Results(Mapping[str, list[dict[str, Any]]]):
    """A mapping from each table's name to its rows, which are dictionaries. A missing cell is None.

    Attributes:
        run: the run that was evaluated.
        label: its name in the tables' `model` column.
        metrics: for each seed, what the evaluation added to `results.json`.
        warnings, skipped: the report's cautions, and what was left out and why.
        caveats: what was lost or assumed in reading the corpus, and how it was split.
        analyses: the analyses that were made.
        report: the page, or None if a library for it is lacking.

    Example:
        >>> pandas.DataFrame(results["pair_accuracy"])
    """

    def __init__(self, run: Run, listing: Mapping[str, Any], analyses: Sequence[type[Analysis]]) -> None:
        self.run, self.folder = run, run.path / EVALUATION
        self.label: str = listing["label"]
        self.metrics: dict[int, dict[str, float | None]] = dict(listing["metrics"])
        self.warnings: list[str] = listing["warnings"]
        self.caveats: list[str] = listing["caveats"]
        self.skipped: list[str] = listing["skipped"]
        self.report = run.path / REPORT if REPORT in listing["files"] else None
        self.analyses = [each for each in analyses if each.name in listing["analyses"]]
        self._schemas = {schema.name: schema for schema in all_tables(analyses)}
        self._names = [name for name in self._schemas if f"{EVALUATION}/{name}.csv" in listing["files"]]
        paths = [self.folder / MEASURES_FILE, *(self.folder / f"{name}.csv" for name in self._names)]
        self._stamps = {path: _stamp(path) for path in paths}
        self._held = {path: path.read_bytes() for path in paths if path.stat().st_size <= _MOST_BYTES_HELD}

    def __repr__(self) -> str:
        return f"<Results of {self.run.path}: {', '.join(self)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return str(name).removesuffix(".csv") in self._names

    def __getitem__(self, name: str) -> list[dict[str, Any]]:
        if name not in self:
            raise KeyError(f"There is no table '{name}'. This evaluation has: {', '.join(self)}.")
        name = name.removesuffix(".csv")
        return self._schemas[name].parse(self._content(self.folder / f"{name}.csv"))

    def frame(self, table: str | Schema) -> "DataFrame":
        """Return a table as a data frame, which is empty if this evaluation has no such rows."""
        schema = self._schemas[table] if isinstance(table, str) else table
        return schema.frame(self.get(schema.name, []))

    @cached_property
    def _stored(self) -> list[Measure]:
        return read_measures(self._content(self.folder / MEASURES_FILE))

    @property
    def all_measures(self) -> list[Measure]:
        """The scores by seed and item of the run, its baselines and the runs it was compared with."""
        return [each for each in self._stored if not each.cell]

    def cells(self, table: Schema) -> list[tuple[dict[str, Any], Measure]]:
        """The run's own rows of a table of estimates: each one's columns, and the measure behind it."""
        return [(each.cell[1], each) for each in self._stored if each.cell and each.cell[0] == table.name]

    @property
    def measures(self) -> dict[str, Measure]:
        """The run's own, by metric."""
        return {each.metric: each for each in self.all_measures if each.model == self.label}

    @property
    def baselines(self) -> dict[str, dict[str, Measure]]:
        """The other models', by label and metric."""
        found: dict[str, dict[str, Measure]] = {}
        for each in (each for each in self.all_measures if each.model != self.label):
            found.setdefault(each.model, {})[each.metric] = each
        return found

    def _content(self, path: Path) -> bytes:
        if path in self._held:
            return self._held[path]
        if not path.exists() or _stamp(path) != self._stamps[path]:
            raise InputError(f"{path} has changed since these results were made. Evaluate the run again.")
        return path.read_bytes()


def all_tables(analyses: Sequence[type[Analysis]]) -> list[Schema]:
    return [ESTIMATES, CONTRASTS, *(schema for analysis in analyses for schema in analysis.tables)]


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_mtime_ns, path.stat().st_size
