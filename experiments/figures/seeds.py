"""A picture of every seed of each model, beside a published distribution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from experiments.figures.canvas import BLUE, GREY, WIDTH, Look, add_legend, seed_opacity

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_BOX = "#bbbbbb"


def draw_every_seed(
    figure: Figure,
    seeds: DataFrame,
    published: Mapping[str, Sequence[Sequence[float]]],
    axis_names: Mapping[str, str],
) -> None:
    """`published` has, for a model and each of its two scores, the least, the quartiles and the most."""
    tasks, random = list(seeds.groupby("task", sort=False)), np.random.default_rng(0)
    heights = [0.3 + own.model.nunique() for _, own in tasks]
    figure.set_size_inches(WIDTH, 0.8 + 0.6 * len(tasks) + 0.42 * sum(heights))
    grid = figure.subplots(len(tasks), 2, sharey="row", squeeze=False, height_ratios=heights)
    for panels, (task, own) in zip(grid, tasks, strict=True):
        models = list(own.groupby("model", sort=False))
        names = {"test": "exact match on the test set", "generalisation": axis_names[str(task)]}
        for column, (axes, (score, name)) in enumerate(zip(panels, names.items(), strict=True)):
            for place, (model, rows) in enumerate(models):
                jitter = random.uniform(-0.13, 0.13, len(rows)) * (len(rows) > 1)
                axes.scatter(
                    100 * rows[score],
                    place - 0.17 + jitter,
                    14,
                    BLUE,
                    alpha=seed_opacity(len(rows) // 4 + 1),
                    lw=0,
                    zorder=3,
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
