"""What a model that answers cues writes for each test input, and how often all of it is right."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from experiments.analyses.contract import Analysis
from experiments.results.figures import Figure, add_legend, looks, panels, seed_opacity
from experiments.results.findings import Findings
from experiments.results.measures import Measure, clustered
from experiments.results.page import Block, Plot, score_plot, score_table
from experiments.results.tables import DataFrame, Row, Rows, grouped
from experiments.results.wording import MISSING, listed, plain
from jaxchild.data.encoding import unseen_tests
from jaxchild.models.contract import Transducer
from jaxchild.scoring.cache import digest
from jaxchild.scoring.our_models import OurModels, Tokens

GIVEN = "withheld_given_declarative"
# The sets of a kind that training lacks.
WITHHELD_SETS = ("withheld", "gen", GIVEN)
# The poster's results: for each length its number of items, and its percent right in copying and in reversal.
_POSTER_ITEMS = {4: 1, 5: 604, 6: 4962, 7: 7870, 8: 8599}
_POSTER = {
    f"{cue}-{length}": percent / 100
    for cue, row in {"IDENT": (100, 99.8, 100, 99.3, 98.2), "TRANS": (100, 99.8, 99.9, 99.3, 97.1)}.items()
    for length, percent in zip(_POSTER_ITEMS, row, strict=True)
}
_POSTER_WORDS = {"declaratives": "correct", "questions": "correct", "withheld": "fails"}
SET_NAMES = {
    "declaratives": "new declaratives",
    "questions": "new questions of trained kinds",
    "withheld": "withheld questions",
    "withheld_declaratives": "the withheld questions' declaratives",
    "test": "new inputs of trained kinds",
    "gen": "inputs of the withheld kind",
    GIVEN: "withheld questions whose declarative is right",
    **{f"IDENT-{length}": f"copies of {length} letters" for length in _POSTER_ITEMS},
    **{f"TRANS-{length}": f"reversals of {length} letters" for length in _POSTER_ITEMS},
}
_MEANING = "An answer is an exact match if every word is right, and it ends where it should."
_FEWEST_OF_A_LENGTH = 10
# Whether one seed passed each item that it took, by the item's input.
Marks = Mapping[Tokens, bool]


class Written(NamedTuple):
    """One test item and a model's output. `group` is its set, and `kind` its kind of subject or its cue."""

    group: str
    kind: str
    source: Tokens
    cue: str
    target: Tokens
    output: Tokens

    @property
    def input(self) -> Tokens:
        return (*self.source, self.cue)

    @property
    def is_exact(self) -> bool:
        return self.output == self.target

    @property
    def row(self) -> Row:
        texts = {name: " ".join(getattr(self, name)) for name in ("source", "target", "output")}
        return {"set": self.group, "type": self.kind, "cue": self.cue, **texts, "exact": self.is_exact}


class OfOutputs(Analysis):
    """An analysis of what the run's model writes for its test inputs."""

    kind, has_baselines = Transducer, False

    def prepare(self) -> None:
        self._examples = unseen_tests(self.run.corpus)

    def score(self, ensemble: OurModels) -> Sequence[Sequence[Tokens]]:
        longest = max(len(example.target or ()) for example in self._examples)
        return ensemble.answers([example.tokens for example in self._examples], longest + 2)

    def written(self, ensemble: OurModels) -> Iterator[tuple[int, list[Written]]]:
        """Each seed's outputs. The withheld questions whose declarative it copied come again, as GIVEN."""
        for view in ensemble.each():
            answers = [
                Written(group or "test", kind, each.tokens[:-1], each.tokens[-1], each.target or (), output)
                for each, output in zip(self._examples, self.score(view)[0], strict=True)
                for group, _, kind in [each.session.partition("/")]
            ]
            declaratives = (each for each in answers if each.group == "withheld_declaratives")
            copied = {each.source for each in declaratives if each.is_exact}
            given = [each for each in answers if each.group == "withheld" and each.source in copied]
            yield view.seeds[0], answers + [each._replace(group=GIVEN) for each in given]


def kind_name(kind: str) -> str:
    """A grammar's name for a kind of sentence, in words."""
    kind = kind.replace("pp_subject", "subject with a prepositional phrase")
    return plain(kind.replace("rc_subject", "subject with a relative clause"))


def share_of(ensemble: OurModels, whole: Sequence[Written], marks: Mapping[int, Marks]) -> Measure:
    """A measure from each seed's marks. A seed may have taken only some of the `whole` set."""
    inputs = [each.input for each in whole]
    scores = [[own.get(each, np.nan) for each in inputs] for own in marks.values()]
    design = clustered(inputs, "distinct inputs") if len(set(inputs)) < len(inputs) else {}
    return Measure.of(ensemble, scores, seeds=list(marks), test=digest(inputs), unit="items", **design)


class ExactMatch(OfOutputs):
    name, title, place, tables = "exact", "Exact match", 10, ("outputs", "exact")
    method = "An output counted as right if all of it and its end mark matched the target."

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        marks, wholes = defaultdict[Any, dict[int, Marks]](dict), {}
        for seed, answers in self.written(ensemble):
            key, cells = {"model": ensemble.name, "seed": seed}, _cells(answers)
            if ensemble.step is None:
                yield Rows.of("outputs", (each.row for each in answers if each.group != GIVEN), **key)
            for (level, group, kind, length), own in cells.items():
                right = sum(each.is_exact for each in own)
                place = {"level": level, "set": group, "type": kind, "length": length}
                yield Rows("exact", **key, **place, items=len(own), right=right, accuracy=right / len(own))
                if level == "set" or (level != "length" and ensemble.step is None):
                    marks[level, group, kind][seed] = {each.input: each.is_exact for each in own}
                    whole_set = "withheld" if group == GIVEN else group
                    wholes[level, group, kind] = cells[level, whole_set, kind, None]
        # The poster's sets go in order of cue and length.
        for cell in sorted(marks, key=lambda cell: cell[1] if cell[1] in _POSTER else ""):
            (level, group, kind), name = cell, SET_NAMES.get(cell[1], f"‘{cell[1]}’")
            metric = f"exact/{group}" if level == "set" else ""
            part = f"{name}: {kind_name(kind)}" if kind else name
            measure = share_of(ensemble, wholes[cell], marks[cell])
            measure = measure.named(metric, f"exact match on {name}", part, level=level, set=group, type=kind)
            yield measure.explained("writing exactly the right answer", _MEANING, headline=level == "set")

    @classmethod
    def conclusion(cls, findings: Findings) -> str:
        means = {each.key["set"]: each.estimate.mean for each in findings.of(cls.name, level="set")}
        trained = sorted(mean for name, mean in means.items() if name != "gen" and "withheld" not in name)
        withheld = [f"{means[name]:.0%} of withheld ones" for name in ("withheld", "gen") if name in means]
        if not trained:
            return ""
        spread = " to ".join(dict.fromkeys((f"{trained[0]:.0%}", f"{trained[-1]:.0%}")))
        shares = listed([f"{spread} of new inputs of the kinds that training had", *withheld])
        text = f"The model writes exactly the right answer for {shares}."
        if trained[0] >= 0.5:
            return text
        consequence = ", and its choice of rule says little" if withheld else ""
        return f"{text} So it has not learned the task{consequence}."

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        sets, distinct, types = (findings.of(cls.name, level=level) for level in ("set", "distinct", "type"))
        is_posters = any(each.key["set"] in (*_POSTER, *_POSTER_WORDS) for each in sets)
        yield f"{_MEANING} The poster is Frank et al.'s, on this task." if is_posters else _MEANING
        if any(each.key["set"] in WITHHELD_SETS for each in sets):
            yield "Withheld inputs are of a kind that training never showed."
        more = {"the poster": _posters_cell} if is_posters else {}
        yield score_table("On each test set.", sets, "test set", more)
        poster = {each.part: _POSTER[name] for each in sets if (name := each.key["set"]) in _POSTER}
        # Only scores that are all near the ceiling need a closer look.
        limits = (-3, 103) if min(each.values.min() for each in sets) < 0.9 else (89.5, 100.5)
        axis = {"xlabel": "exact match (%)", "ylabel": "test set (items)", "xlim": limits}
        yield score_plot("exact", "exact match", "By test set.", sets, {"the poster": poster}, **axis)
        if [each.estimate.items for each in sets] != [each.estimate.items for each in distinct]:
            yield score_table("Some items recur in a test set. Here each counts once.", distinct, "test set")
        types = [each for each in types if each.key["type"]]
        yield score_table("By the kind of subject, or by cue.", types, "kind")
        # In copying and reversal, each set has one length.
        if (scores := findings.groups("exact", "level")["length"]).groupby("set").length.nunique().max() > 1:
            caption = f"By the input's length, for lengths with {_FEWEST_OF_A_LENGTH} items or more."
            yield Plot("exact_by_length", "exact match by length", caption, partial(_draw, scores=scores))


def _cells(answers: Sequence[Written]) -> dict[tuple[str, str, str, int | None], list[Written]]:
    """The answers by level, test set, type and length."""
    return {
        **grouped(answers, lambda each: ("set", each.group, "", None)),
        # The same input always gets the same output.
        **grouped(dict.fromkeys(answers), lambda each: ("distinct", each.group, "", None)),
        **grouped(answers, lambda each: ("type", each.group, each.kind, None)),
        **grouped(answers, lambda each: ("length", each.group, "", len(each.source))),
    }


def _posters_cell(measure: Measure) -> str:
    if (name := measure.key["set"]) in _POSTER:
        return f"{_POSTER[name]:.1%} (n = {_POSTER_ITEMS[int(name[-1])]:,})"
    return _POSTER_WORDS.get(name, MISSING)


def _draw(figure: Figure, scores: DataFrame) -> None:
    scores = scores.assign(row=scores["set"].replace(SET_NAMES))
    styles, (axes,), opacity = looks(scores.row), panels(figure, 1, 2.9), seed_opacity(scores.seed.nunique())
    for name, rows in scores[scores["items"] >= _FEWEST_OF_A_LENGTH].groupby("row", sort=False):
        axes.plot(100 * rows.groupby("length").accuracy.mean(), markersize=4, **styles[name])
        axes.plot(rows.length, 100 * rows.accuracy, "_", color=styles[name]["color"], alpha=opacity, mew=0.6)
    axes.set(xlabel="words in the input", ylabel="exact match (%)", ylim=(-3, 103))
    axes.locator_params(axis="x", integer=True)
    add_legend(figure, styles)
