"""Pictures of the SRN's results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from experiments.figures.canvas import WIDTH, Look, add_legend, looks, seed_opacity
from experiments.figures.scores import dot_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_FEWEST_ITEMS = 10


def draw_exact(figure: Figure, estimates: DataFrame, scores: DataFrame, poster: Mapping[str, float]) -> None:
    from pandas import DataFrame, concat

    published = DataFrame({"model": "the poster", "row": list(poster), "mean": list(poster.values())})
    means = concat([estimates, published], ignore_index=True) if poster else estimates
    names = {row.row: f"{row.row} ({row.items:,})" for row in estimates.itertuples()}
    axes = dot_rows(figure, names, means, scores.assign(value=scores.accuracy), 100)
    axes.set(xlabel="exact match (%)", ylabel="test set (items)")
    # Only scores that are all near the ceiling need a closer look.
    axes.set_xlim((-3, 103) if scores.accuracy.min() < 0.9 else (89.5, 100.5))


def draw_exact_by_length(figure: Figure, scores: DataFrame) -> None:
    styles, axes = looks(scores.row), figure.subplots()
    figure.set_size_inches(WIDTH, 3.6)
    faint: Look = {"marker": "_", "linewidths": 0.6, "alpha": seed_opacity(scores.seed.nunique())}
    for name, rows in scores[scores["items"] >= _FEWEST_ITEMS].groupby("row", sort=False):
        axes.plot(100 * rows.groupby("length").accuracy.mean(), markersize=4, **styles[name])
        axes.scatter(rows.length, 100 * rows.accuracy, color=styles[name]["color"], **faint)
    axes.set(xlabel="words in the input", ylabel="exact match (%)", ylim=(-3, 103))
    axes.locator_params(axis="x", integer=True)
    add_legend(figure, styles)


def draw_predicted_classes(figure: Figure, classes: DataFrame) -> None:
    shares = classes.pivot_table("probability", "position", "next_class", sort=False)
    figure.set_size_inches(WIDTH, 3.6)
    axes, bottom = figure.subplots(), np.zeros(len(shares))
    for index, (name, heights) in enumerate(shares.items()):
        axes.bar(shares.index, heights, 0.7, bottom, label=name, color=f"C{index % 10}")
        for position, height, base in zip(shares.index, heights, bottom, strict=True):
            if height > 0.06:
                axes.text(position, base + height / 2, name, ha="center", va="center", size=7, color="white")
        bottom = bottom + heights.to_numpy()
    axes.set_xticks(shares.index, classes.groupby("position").example.first())
    axes.set(
        xlabel=f"the word just read (the mean of {classes['items'].iloc[0]} questions of this form)",
        ylabel="probability of the next word's class",
        ylim=(0, 1),
    )
    figure.legend(loc="outside right center")
