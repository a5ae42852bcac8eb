"""Every seed on McCoy, Frank and Linzen's tasks, beside the spread of their hundred runs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean

import numpy as np

from experiments.analyses.contract import MCCOY
from experiments.analyses.exact_match import OfOutputs
from experiments.results import figures
from experiments.results.figures import BLUE, GREY, WIDTH, Axes, Figure, Look
from experiments.results.findings import Findings
from experiments.results.page import Block, Plot, Table
from experiments.results.tables import DataFrame, Rows
from experiments.results.wording import MISSING
from jaxchild.evaluation.transformations import judge_tense

_BOX = "#bbbbbb"
_BOX_IN_LEGEND = {"color": _BOX, "linestyle": "-", "linewidth": 5}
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

    def applies(self) -> bool:
        return self.run.has_corpus and self.run.corpus.provenance.get("task", "").startswith(_PREFIX)

    def describe(self) -> Iterator[Rows]:
        task, config = self.run.corpus.provenance["task"].removeprefix(_PREFIX), self.run.config
        own, variant = self.own, config.architecture.variant(config.model) or ""
        for seed, answers in self.written(own):
            withheld = [each for each in answers if each.group == "gen"]
            if task == "tense":
                share = fmean(judge_tense(each.target, each.output) == "subject" for each in withheld)
            else:
                share = fmean(each.output[:1] == each.target[:1] for each in withheld)
            test = fmean(each.is_exact for each in answers if each.group == "test")
            key = {"model": own.name, "seed": seed, "task": task, "variant": variant}
            yield Rows("every_seed", **key, test=test, generalisation=share)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        yield (
            "Seeds of one network can learn different rules, so each is shown: its exact match on new inputs "
            "of trained kinds, and its share of hierarchical answers on the withheld kind. The published "
            "runs are McCoy et al.'s 100 of that architecture, with their recipe and data."
        )
        draw = partial(_draw_seeds, tasks=findings.groups("every_seed", "task"))
        yield Plot("every_seed", "every seed", "Each dot is one of our seeds.", draw)
        rows = []
        for (task, model), own in findings.groups("every_seed", ["task", "model"]).items():
            rows.append(row := [task, model, str(len(own))])
            theirs = _PUBLISHED.get((task, own.variant.iloc[0]))
            for place, name in enumerate(("test", "generalisation")):
                row.append("{1:.1f} ({0:.1f} to {2:.1f})".format(*100 * own[name].quantile([0, 0.5, 1])))
                row.append("{2} ({0} to {4})".format(*theirs[place]) if theirs else MISSING)
        header = ("task", "model", "seeds", "exact match %", "published", "hierarchical %", "published")
        yield Table("Medians, with the lowest and the highest seed.", header, rows, 2)


def _draw_seeds(figure: Figure, tasks: Mapping[str, DataFrame]) -> None:
    heights = [0.3 + own.model.nunique() for own in tasks.values()]
    figure.set_size_inches(WIDTH, 0.8 + 0.6 * len(tasks) + 0.42 * sum(heights))
    grid = figure.subplots(len(tasks), 2, sharey="row", squeeze=False, height_ratios=heights)
    legend: dict[str, Look] = {"one of our seeds": {"marker": "o", "color": BLUE, "markersize": 4}}
    for panels, (task, own) in zip(grid, tasks.items(), strict=True):
        models = list(own.groupby("model", sort=False))
        names = {"test": "exact match on the test set", "generalisation": _AXES[task]}
        for column, (axes, (score, name)) in enumerate(zip(panels, names.items(), strict=True)):
            for place, (_, rows) in enumerate(models):
                if theirs := _PUBLISHED.get((task, rows.variant.iloc[0])):
                    legend["published: range, quartiles and median"] = _BOX_IN_LEGEND
                _draw_row(axes, place, (100 * rows[score]).tolist(), theirs[column] if theirs else None)
            axes.set(xlabel=f"{task}: {name} (%)", xlim=(-3, 103), ylim=(len(models) - 0.5, -0.5))
            axes.set_yticks(range(len(models)), [f"{model} ({len(rows)})" for model, rows in models])
            axes.tick_params(axis="y", length=0)
        panels[0].set_ylabel("model (seeds)")
    figures.add_legend(figure, legend)


def _draw_row(axes: Axes, place: int, ours: Sequence[float], published: Sequence[float] | None) -> None:
    jitter = np.random.default_rng(0).uniform(-0.13, 0.13, len(ours)) if len(ours) > 1 else 0
    opacity = figures.seed_opacity(len(ours) // 4 + 1)
    axes.scatter(ours, place - 0.17 + jitter, 14, BLUE, alpha=opacity, lw=0, zorder=3)
    if published:
        least, lower, median, upper, most = published
        axes.hlines([place + 0.2] * 2, [least, lower], [most, upper], [GREY, _BOX], linewidth=[0.8, 7])
        axes.vlines(median, place + 0.08, place + 0.32, "black", linewidth=1)
    if place % 2:
        axes.axhspan(place - 0.5, place + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
