"""What a model that answers cues writes for each test input, and how often all of it is right."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from experiments.analyses.contract import Analysis, Evaluation
from experiments.results.figures import WIDTH, Look, add_legend, looks, seed_opacity
from experiments.results.findings import Findings
from experiments.results.measures import Measure, clustered
from experiments.results.page import Block, Plot, Section, score_plot, score_table
from experiments.results.tables import Row, Rows
from experiments.results.wording import MISSING, listed, plain
from jaxchild.data.encoding import unseen_tests
from jaxchild.models.contract import Transducer
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import OurModels

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Words = tuple[str, ...]
GIVEN = "withheld_given_declarative"
SET_NAMES = {
    "declaratives": "unseen declaratives",
    "questions": "unseen questions of trained types",
    "withheld": "withheld questions",
    "withheld_declaratives": "declaratives of the same sentences",
    "test": "test set",
    "gen": "generalisation set",
    GIVEN: "withheld, where the declarative is right",
}
# The sets of a kind that training lacks.
WITHHELD_SETS = ("withheld", "gen", GIVEN)
_LENGTHS = (4, 5, 6, 7, 8)
_POSTER = {
    f"{cue}-{length}": percent / 100
    for cue, row in {"IDENT": (100, 99.8, 100, 99.3, 98.2), "TRANS": (100, 99.8, 99.9, 99.3, 97.1)}.items()
    for length, percent in zip(_LENGTHS, row, strict=True)
}
_POSTER_ITEMS = dict(zip(map(str, _LENGTHS), (1, 604, 4962, 7870, 8599), strict=True))
_POSTER_WORDS = {"declaratives": "correct", "questions": "correct", "withheld": "fails"}
_MEANING = "An answer is an exact match if all of it, and its end, are right."
_FEWEST_OF_A_LENGTH = 10


class Written(NamedTuple):
    """One test item and a model's output. `group` is its set, and `kind` its kind of subject or its cue."""

    group: str
    kind: str
    source: Words
    cue: str
    target: Words
    output: Words

    @property
    def row(self) -> Row:
        texts = {name: " ".join(getattr(self, name)) for name in ("source", "target", "output")}
        return {
            "set": self.group,
            "type": self.kind,
            "cue": self.cue,
            **texts,
            "exact": self.output == self.target,
        }


class OfOutputs(Analysis):
    """An analysis of what the run's model writes for its test inputs."""

    kind = Transducer

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._examples = unseen_tests(self.run.corpus)

    @property
    def models(self) -> list[OurModels]:
        return [self.evaluation.own]

    def score(self, ensemble: OurModels) -> Sequence[Sequence[Words]]:
        longest = max(len(example.target or ()) for example in self._examples)
        return ensemble.answers([example.tokens for example in self._examples], longest + 2)

    def written(self, ensemble: OurModels) -> Iterator[tuple[int, list[Written]]]:
        """Each seed's outputs. The withheld questions whose declarative it copied come again, as the set GIVEN."""
        for view in ensemble.each():
            answers = [
                Written(group or "test", kind, each.tokens[:-1], each.tokens[-1], each.target or (), output)
                for each, output in zip(self._examples, self.score(view)[0], strict=True)
                for group, _, kind in [each.session.partition("/")]
            ]
            declaratives = (each for each in answers if each.group == "withheld_declaratives")
            copied = {each.source for each in declaratives if each.output == each.target}
            given = [
                each._replace(group=GIVEN)
                for each in answers
                if each.group == "withheld" and each.source in copied
            ]
            yield view.seeds[0], answers + given


def marks_measure(
    ensemble: OurModels, whole: Sequence[Written], marks: Mapping[int, Mapping[Any, bool]], **described: Any
) -> Measure:
    """A measure from each seed's marks by input and cue. A seed may have taken only some of the `whole` set."""
    inputs = [(each.source, each.cue) for each in whole]
    scores = [[own.get(each, np.nan) for each in inputs] for own in marks.values()]
    design = clustered(inputs, "distinct inputs")
    return Measure.of(
        ensemble, scores, seeds=list(marks), test=digest(inputs), unit="items", **design, **described
    )


class ExactMatch(OfOutputs):
    name, title, place = "exact", "Exact match", 10
    tables = "outputs", "exact"
    method = "An output counted as right if all of it and its end mark matched the target."

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        marks, wholes = defaultdict[Any, dict[int, Any]](dict), {}
        for seed, answers in self.written(ensemble):
            yield Rows.of(
                "outputs",
                (each.row for each in answers if each.group != GIVEN),
                model=ensemble.name,
                seed=seed,
            )
            cells = _cells(answers)
            for cell, own in cells.items():
                level, group, kind, length = cell
                right = sum(each.output == each.target for each in own)
                key = {
                    "model": ensemble.name,
                    "seed": seed,
                    "level": level,
                    "set": group,
                    "type": kind,
                    "length": length,
                }
                yield Rows("exact", **key, items=len(own), right=right, accuracy=right / len(own))
                if level != "length":
                    marks[cell][seed] = {(each.source, each.cue): each.output == each.target for each in own}
                    wholes[cell] = cells[level, "withheld", kind, None] if group == GIVEN else own
        # The poster's sets go in order of cue and length.
        for cell in sorted(marks, key=lambda cell: cell[1] if cell[1] in _POSTER else ""):
            (level, group, kind, _), name = cell, SET_NAMES.get(cell[1], cell[1])
            yield marks_measure(
                ensemble,
                wholes[cell],
                marks[cell],
                metric=f"exact/{group}" if level == "set" else "",
                label=f"exact match, {name}",
                part=f"{name}: {plain(kind)}" if kind else name,
                key={"level": level, "set": group, "type": kind},
                headline=level == "set",
                topic="writing the right answer",
                meaning=_MEANING,
            )

    @classmethod
    def conclusion(cls, findings: Findings) -> str:
        means = {each.key["set"]: each.estimate.mean for each in findings.of(cls.name, level="set")}
        trained = sorted(
            mean for name, mean in means.items() if name not in (*WITHHELD_SETS, "withheld_declaratives")
        )
        spread = " to ".join(dict.fromkeys(f"{mean:.0%}" for mean in trained[:1] + trained[-1:]))
        clauses = [f"{spread} of new inputs like those it was trained on"] if trained else []
        clauses += [
            f"{means[name]:.0%} of those of the kind that training withheld"
            for name in WITHHELD_SETS[:2]
            if name in means
        ]
        return f"It writes exactly the right answer for {listed(clauses)}." if clauses else ""

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        sets, distinct, types = (findings.of(cls.name, level=level) for level in ("set", "distinct", "type"))
        poster = {each.part: _POSTER[name] for each in sets if (name := each.key["set"]) in _POSTER}
        is_posters = any(each.key["set"] in (*_POSTER, *_POSTER_WORDS) for each in sets)
        # Only scores that are all near the ceiling need a closer look.
        limits = (-3, 103) if min(each.values.min() for each in sets) < 0.9 else (89.5, 100.5)
        axis = {"xlabel": "exact match (%)", "ylabel": "test set (items)", "xlim": limits}
        blocks: list[Block] = [
            score_table(_MEANING, sets, "test set", {"the poster": _posters_cell} if is_posters else {}),
            score_plot(
                "exact", "exact match", "Exact match on each test set.", sets, {"the poster": poster}, **axis
            ),
        ]
        if [each.estimate.items for each in sets] != [each.estimate.items for each in distinct]:
            blocks.append(
                score_table(
                    "Test items recur as often as they are drawn. Here each counts once.",
                    distinct,
                    "test set",
                )
            )
        blocks.append(
            score_table(
                "By the kind of subject, or by cue.", [each for each in types if each.key["type"]], "type"
            )
        )
        by_length = findings.frame("exact").query("level == 'length'")
        # In copying and reversal, each set has one length.
        if by_length.groupby("set").length.nunique().max() > 1:
            caption = (
                f"Exact match by the input's length, for lengths with {_FEWEST_OF_A_LENGTH} items or more."
            )
            blocks.append(
                Plot(
                    "exact_by_length",
                    "exact match by length",
                    caption,
                    partial(_draw_by_length, scores=by_length),
                )
            )
        yield Section(cls.title, blocks)


def _cells(answers: Sequence[Written]) -> dict[tuple[str, str, str, int | None], list[Written]]:
    """The answers by level, test set, type and length."""
    cells = defaultdict(list)
    for level in ("set", "distinct", "type", "length"):
        # The same input always gets the same output.
        for each in dict.fromkeys(answers) if level == "distinct" else answers:
            kind, length = (
                each.kind if level == "type" else "",
                len(each.source) if level == "length" else None,
            )
            cells[level, each.group, kind, length].append(each)
    return cells


def _posters_cell(measure: Measure) -> str:
    if (name := measure.key["set"]) in _POSTER:
        return f"{100 * _POSTER[name]:.1f} (n = {_POSTER_ITEMS[name[-1]]:,})"
    return _POSTER_WORDS.get(name, MISSING)


def _draw_by_length(figure: "Figure", scores: "DataFrame") -> None:
    scores = scores.assign(row=scores["set"].replace(SET_NAMES))
    styles, axes = looks(scores.row), figure.subplots()
    figure.set_size_inches(WIDTH, 3.6)
    faint: Look = {"marker": "_", "linewidths": 0.6, "alpha": seed_opacity(scores.seed.nunique())}
    for name, rows in scores[scores["items"] >= _FEWEST_OF_A_LENGTH].groupby("row", sort=False):
        axes.plot(100 * rows.groupby("length").accuracy.mean(), markersize=4, **styles[name])
        axes.scatter(rows.length, 100 * rows.accuracy, color=styles[name]["color"], **faint)
    axes.set(xlabel="words in the input", ylabel="exact match (%)", ylim=(-3, 103))
    axes.locator_params(axis="x", integer=True)
    add_legend(figure, styles)
