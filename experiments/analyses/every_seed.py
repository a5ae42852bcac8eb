"""Every seed on McCoy, Frank & Linzen's (2020) tasks, beside the spread of their hundred runs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from experiments.analyses.contract import MCCOY, Evaluation
from experiments.analyses.exact_match import OfOutputs
from experiments.results.figures import BLUE, GREY, WIDTH, Look, add_legend, seed_opacity
from experiments.results.findings import Findings
from experiments.results.page import Block, Plot, Section, Table
from experiments.results.tables import Rows
from experiments.results.wording import MISSING
from jaxchild.evaluation import judge_tense

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_BOX = "#bbbbbb"
_PREFIX = "mccoy2020/"
_AXES = {"questions": "fronts the main auxiliary", "tense": "main verb agrees with the subject"}
# The least, the quartiles and the most of the authors' 100 runs, in percent: test, then generalisation.
_PUBLISHED = {
    ("questions", "SRN"): ((0, 0, 0, 0, 0), (25, 44, 49, 50, 57)),
    ("questions", "GRU"): ((72, 84, 88, 90, 95), (0, 1, 1, 3, 10)),
    ("questions", "LSTM"): ((82, 91, 94, 96, 98), (0, 1, 2, 3, 12)),
    ("questions", "GRU, location attention"): ((63, 76, 77, 88, 100), (38, 63, 79, 90, 98)),
    ("questions", "LSTM, location attention"): ((92, 97, 98, 99, 100), (0, 1, 5, 17, 59)),
    ("tense", "SRN"): ((0, 0, 0, 0, 0), (2, 5, 6, 6, 7)),
    ("tense", "GRU"): ((64, 85, 91, 93, 97), (1, 3, 4, 6, 32)),
    ("tense", "LSTM"): ((84, 94, 96, 97, 99), (0, 2, 4, 6, 26)),
}


class EverySeed(OfOutputs):
    name, title, place, tables = "seeds", "Every seed, beside the published runs", 14, ("every_seed",)
    sources, across_conditions = (MCCOY,), True

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        run = evaluation.run
        return run.has_corpus and run.corpus.provenance.get("task", "").startswith(_PREFIX)

    def describe(self) -> Iterator[Rows]:
        task, config = self.run.corpus.provenance["task"].removeprefix(_PREFIX), self.run.config
        for seed, answers in self.written(self.evaluation.own):
            is_hierarchical = (
                judge_tense(each.target, each.output) == "subject"
                if task == "tense"
                else each.output[:1] == each.target[:1]
                for each in answers
                if each.group == "gen"
            )
            yield Rows(
                "every_seed",
                model=self.evaluation.own.name,
                seed=seed,
                task=task,
                variant=config.architecture.variant(config.model) or "",
                test=fmean(each.output == each.target for each in answers if each.group == "test"),
                generalisation=fmean(is_hierarchical),
            )

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        seeds, rows, published = findings.frame("every_seed"), [], {}
        for (task, model, variant), own in seeds.groupby(["task", "model", "variant"], sort=False):
            cells = []
            if theirs := _PUBLISHED.get((task, variant)):
                published[model] = theirs
            for place, name in enumerate(("test", "generalisation")):
                cells.append("{1:.1f} ({0:.1f} to {2:.1f})".format(*100 * own[name].quantile([0, 0.5, 1])))
                cells.append("{2} ({0} to {4})".format(*theirs[place]) if theirs else MISSING)
            rows.append([task, model, str(len(own)), *cells])
        about = "The published runs are McCoy et al.'s 100 of that architecture, with their recipe and data."
        header = ("task", "model", "seeds", "test, exact %", "published", "hierarchical %", "published")
        draw = partial(_draw, seeds=seeds, published=published)
        blocks: list[Block] = [
            Plot("every_seed", "every seed", f"Each dot is one of our seeds. {about}", draw),
            Table(f"Medians, with the lowest and the highest seed. {about}", header, rows, 2),
        ]
        yield Section(cls.title, blocks)


def _draw(figure: "Figure", seeds: "DataFrame", published: Mapping[str, Sequence[Sequence[float]]]) -> None:
    """`published` has, for a model and each of its two scores, the least, the quartiles and the most."""
    tasks, random = list(seeds.groupby("task", sort=False)), np.random.default_rng(0)
    heights = [0.3 + own.model.nunique() for _, own in tasks]
    figure.set_size_inches(WIDTH, 0.8 + 0.6 * len(tasks) + 0.42 * sum(heights))
    grid = figure.subplots(len(tasks), 2, sharey="row", squeeze=False, height_ratios=heights)
    for panels, (task, own) in zip(grid, tasks, strict=True):
        models = list(own.groupby("model", sort=False))
        names = {"test": "exact match on the test set", "generalisation": _AXES[str(task)]}
        for column, (axes, (score, name)) in enumerate(zip(panels, names.items(), strict=True)):
            for place, (model, rows) in enumerate(models):
                jitter = random.uniform(-0.13, 0.13, len(rows)) if len(rows) > 1 else 0
                opacity = seed_opacity(len(rows) // 4 + 1)
                axes.scatter(
                    100 * rows[score], place - 0.17 + jitter, 14, BLUE, alpha=opacity, lw=0, zorder=3
                )
                if model in published:
                    least, lower, median, upper, most = published[str(model)][column]
                    axes.hlines(place + 0.2, least, most, GREY, linewidth=0.8)
                    axes.hlines(place + 0.2, lower, upper, _BOX, linewidth=7)
                    axes.vlines(median, place + 0.08, place + 0.32, "black", linewidth=1)
                if place % 2:
                    axes.axhspan(place - 0.5, place + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
            axes.set(xlabel=f"{task}: {name} (%)", xlim=(-3, 103), ylim=(len(models) - 0.5, -0.5))
            axes.set_yticks(range(len(models)), [f"{model} ({len(rows)})" for model, rows in models])
            axes.tick_params(axis="y", length=0)
        panels[0].set_ylabel("model (seeds)")
    legend: dict[str, Look] = {"one of our seeds": {"marker": "o", "color": BLUE, "markersize": 4}}
    if published:
        legend["published: range, quartiles and median"] = {
            "marker": "s",
            "color": GREY,
            "markerfacecolor": _BOX,
            "markeredgewidth": 0,
            "linestyle": "-",
            "linewidth": 0.8,
            "markersize": 7,
        }
    add_legend(figure, legend)
