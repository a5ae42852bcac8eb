"""How often a model that answers cues writes the whole of the right answer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from experiments.analysis_tools.blocks import Block, Plot, Section, Table
from experiments.analysis_tools.cache import digest
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.measures import ESTIMATE_COLUMNS, Measure, clustered
from experiments.analysis_tools.scoring import Outputs
from experiments.analysis_tools.systems import System
from experiments.analysis_tools.tidy import Read, Rows, Schema, columns_of
from experiments.analysis_tools.wording import (
    MISSING,
    count_range,
    estimate_cells,
    interval_note,
    mean_and_sd,
    plain,
)
from experiments.analysis_tools.written import (
    GIVEN,
    SET_NAMES,
    TEXT_COLUMNS,
    TestInputs,
    Written,
    scores_among,
)
from experiments.figures.srn import draw_exact, draw_exact_by_length
from jaxchild.evaluation.statistics import mean_of_shares
from jaxchild.runs.perplexities import learns_a_task

if TYPE_CHECKING:
    from pandas import DataFrame

_CELL: dict[str, type] = {"level": str, "set": str, "type": str, "length": int}
OUTPUTS = Schema("outputs", model=str, seed=int, **TEXT_COLUMNS)
EXACT = Schema(
    "exact", model=str, seed=int, **_CELL, items=int, right=int, accuracy=float, low=float, high=float
)
EXACT_ESTIMATES = Schema("exact_estimates", model=str, **_CELL, **ESTIMATE_COLUMNS)

_LENGTHS = (4, 5, 6, 7, 8)
_POSTER = {
    f"{cue}-{length}": percent / 100
    for cue, row in {"IDENT": (100, 99.8, 100, 99.3, 98.2), "TRANS": (100, 99.8, 99.9, 99.3, 97.1)}.items()
    for length, percent in zip(_LENGTHS, row, strict=True)
}
_POSTER_ITEMS = dict(zip(map(str, _LENGTHS), (1, 604, 4962, 7870, 8599), strict=True))
_POSTER_WORDS = {"declaratives": "correct", "questions": "correct", "withheld": "fails"}
_SEEDS_LISTED = 8

# A level, a test set, and a type or a length.
Cell = tuple[str, str, str | None, int | None]


class ExactMatch(Analysis):
    name, title, tables = "exact", "Exact match", (OUTPUTS, EXACT, EXACT_ESTIMATES)
    method = "An output counted as right if all of it and its end mark matched the target."

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._inputs = TestInputs(self.run.corpus)

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        return learns_a_task(evaluation.run)

    def questions(self, system: System) -> list[Outputs]:
        return [self._inputs.question]

    def measures(self, system: System) -> Iterator[Measure]:
        return (measure for _, measure in self._measures(system, ("set",)))

    def _measures(self, system: System, levels: Sequence[str]) -> Iterator[tuple[Cell, Measure]]:
        marks: dict[Cell, dict[int, np.ndarray]] = defaultdict(dict)
        inputs = {}
        for key, answers in self._inputs.written(system):
            cells = _cells(answers, levels)
            for cell, own in cells.items():
                whole = cells[cell[0], "withheld", *cell[2:]] if cell[1] == GIVEN else own
                marks[cell][key["seed"]] = scores_among(
                    whole, own, [each.output == each.target for each in own]
                )
                inputs[cell] = [(each.source, each.cue) for each in whole]
        for cell, by_seed in marks.items():
            group, scores = cell[1], list(by_seed.values())
            design = clustered(inputs[cell], "distinct inputs")
            described = {"metric": f"exact/{group}", "label": f"exact match, {SET_NAMES.get(group, group)}"}
            items = digest(group, inputs[cell])
            yield (
                cell,
                Measure.of(
                    replace(system, seeds=list(by_seed)),
                    scores,
                    **described,
                    items=items,
                    unit="items",
                    **design,
                ),
            )

    def rows(self) -> Iterator[Rows]:
        own = self.evaluation.own
        for key, answers in self._inputs.written(own):
            yield OUTPUTS.rows(
                **key, **columns_of([each.as_text() for each in answers if each.group != GIVEN])
            )
            for cell, members in _cells(answers, ("set", "distinct", "type", "length")).items():
                right, distinct = sum(each.output == each.target for each in members), len(set(members))
                # An input that recurs adds no evidence.
                _, low, high = mean_of_shares([distinct * right / len(members)], [distinct])
                score = {"items": len(members), "right": right, "accuracy": right / len(members)}
                yield EXACT.rows(**key, **dict(zip(_CELL, cell, strict=True)), **score, low=low, high=high)
        for cell, measure in self._measures(own, ("set", "distinct", "type")):
            place = dict(zip(_CELL, cell, strict=True))
            yield EXACT_ESTIMATES.rows(model=own.label, **place, **measure.estimate()._asdict())

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        scores, estimates = (_titled(read(schema)) for schema in (EXACT, EXACT_ESTIMATES))
        sets, distinct, by_length = (scores[scores.level == level] for level in ("set", "distinct", "length"))
        by_set, caveat = (
            estimates[estimates.level == "set"],
            interval_note(estimates.seeds),
        )
        poster = {SET_NAMES.get(name, name): _POSTER[name] for name in by_set["set"] if name in _POSTER}
        blocks: list[Block] = [
            *cls.console(read),
            Plot(
                "exact",
                "exact match",
                f"Exact match on each test set. Marks are means, and ticks are single seeds. {caveat}",
                partial(draw_exact, estimates=by_set, scores=sets, poster=poster),
            ),
            _breakdown(
                estimates[estimates.level == "distinct"],
                "Test items recur as often as they are drawn. Here each counts once.",
            )
            if sets["items"].sum() != distinct["items"].sum()
            else None,
            _breakdown(
                estimates[(estimates.level == "type") & (estimates["type"] != "")],
                "By the kind of subject, or by cue.",
            ),
        ]
        # In copying and reversal, each set has one length.
        if by_length.groupby("set").length.nunique().max() > 1:
            caption = "Exact match by the input's length, for lengths with ten items or more."
            blocks.append(
                Plot(
                    "exact_by_length",
                    "exact match by length",
                    caption,
                    partial(draw_exact_by_length, scores=by_length),
                )
            )
        yield Section(cls.title, blocks)

    @classmethod
    def console(cls, read: Read) -> Iterator[Table]:
        scores = _titled(read(EXACT))
        seeds = scores.seed.unique()[:_SEEDS_LISTED]
        rows = [
            [
                title,
                count_range(own["items"]),
                mean_and_sd(own.accuracy, 2),
                *(mean_and_sd(own.accuracy[own.seed == seed], 2) for seed in seeds),
                f"{100 * _POSTER[name]:.1f} (n = {_POSTER_ITEMS[name[-1]]:,})"
                if name in _POSTER
                else _POSTER_WORDS.get(name, MISSING),
            ]
            for (name, title), own in scores[scores.level == "set"].groupby(["set", "row"], sort=False)
        ]
        header = ["test set", "items", "mean % (SD)", *(f"seed {seed}" for seed in seeds), "the poster"]
        shown = len(header) - all(row[-1] == MISSING for row in rows)
        caption = "Exact match: the whole answer and its end mark are right."
        yield Table(caption, header[:shown], [row[:shown] for row in rows])


def _cells(answers: Sequence[Written], levels: Sequence[str]) -> dict[Cell, list[Written]]:
    cells = defaultdict(list)
    for level in levels:
        # The same input always gets the same output.
        for each in dict.fromkeys(answers) if level == "distinct" else answers:
            kind, length = (
                (level == "type" and each.kind) or None,
                len(each.source) if level == "length" else None,
            )
            cells[level, each.group, kind, length].append(each)
    return cells


def _titled(table: "DataFrame") -> "DataFrame":
    """The rows with their sets' names for a reader, and the poster's sets in order of cue and length."""
    ordered = table.sort_values("set", kind="stable", key=lambda names: names.where(names.isin(_POSTER), ""))
    return ordered.assign(row=ordered["set"].replace(SET_NAMES))


def _breakdown(estimates: "DataFrame", caption: str) -> Table:
    rows = [
        [row.row, plain(row.type or "all"), f"{row.items:,}", *estimate_cells(row)]
        for row in estimates.itertuples()
    ]
    return Table(caption, ("test set", "type", "items", "exact % (SD)", "95% interval"), rows, 2)
