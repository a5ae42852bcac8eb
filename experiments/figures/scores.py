"""Pictures of scores: a row of dots for each word class, paradigm or test set, and loss differences."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from experiments.figures.canvas import (
    BLUE,
    CHANCE,
    GREY,
    ORANGE,
    WIDTH,
    Look,
    add_legend,
    looks,
    seed_opacity,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame


def draw_class_losses(figure: Figure, losses: DataFrame) -> None:
    seeds = losses.assign(row=losses.word_class, value=losses.loss)
    means = seeds.groupby(["model", "row"], sort=False).value.mean().reset_index(name="mean")
    names = {row.word_class: f"{row.word_class} ({row.tokens:,})" for row in losses.itertuples()}
    loss = losses.measure.iloc[0].replace("perplexity", "loss")
    axes = dot_rows(figure, names, means, seeds, 1)
    axes.set(xlabel=f"mean validation {loss} (nats)", ylabel="word class (tokens)", xlim=(0, None))


def draw_pairs(figure: Figure, estimates: DataFrame, scores: DataFrame) -> None:
    names = {row.row: f"{textwrap.fill(row.row, 62)} ({row.pairs:,})" for row in scores.itertuples()}
    axes = dot_rows(figure, names, estimates, scores.assign(value=scores.accuracy), 100, {"chance": CHANCE})
    axes.axvline(50, zorder=1, **CHANCE)
    axes.set(xlabel="accuracy (%)", ylabel=f"{scores.level.iloc[0]} (pairs)", xlim=(-3, 103))


def draw_differences(figure: Figure, types: DataFrame, tests: DataFrame) -> None:
    figure.set_size_inches(WIDTH, 1.5 + 0.4 * len(tests))
    axes = figure.subplots()
    random = np.random.default_rng(0)
    for place, test in enumerate(tests.itertuples()):
        values = types.difference[(types.word_class == test.word_class) | (test.word_class == "all")]
        heights = place + random.uniform(-0.28, 0.28, len(values))
        axes.scatter(values, heights, s=6, color=BLUE, alpha=0.45, linewidths=0)
        axes.plot([test.difference] * 2, [place - 0.38, place + 0.38], color=ORANGE, linewidth=1.6)
        axes.plot([test.low, test.high], [place] * 2, color=ORANGE, linewidth=1.6)
    axes.axvline(0, **CHANCE)
    axes.set_yticks(range(len(tests)), [f"{test.word_class} ({test.types:,})" for test in tests.itertuples()])
    axes.set(ylim=(len(tests) - 0.5, -0.5), ylabel="word class (types)")
    axes.set_xlabel(f"loss of {tests.model.iloc[0]} minus that of {tests.reference.iloc[0]} (nats)")
    mean = "mean, with its 95% interval" if tests.low.notna().any() else "mean"
    styles: dict[str, Look] = {
        "a word type": {"marker": "o", "color": BLUE},
        mean: {"marker": "|", "color": ORANGE, "markersize": 9, "markeredgewidth": 1.6},
    }
    add_legend(figure, styles)


def dot_rows(
    figure: Figure,
    names: Mapping[str, str],
    means: DataFrame,
    seeds: DataFrame,
    factor: float,
    more_legend: Mapping[str, Look] = {},
) -> Axes:
    """For each `row` and `model`: its `mean`, any interval from `low` to `high`, and each seed's `value`."""
    styles, places = looks(means.model), {row: place for place, row in enumerate(names)}
    figure.set_size_inches(WIDTH, 1.3 + len(names) * max(0.28, 0.08 * len(styles)))
    axes = figure.subplots()
    for row, place in places.items():
        if place % 2:
            axes.axhspan(place - 0.5, place + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
        if not (means.row == row).any():
            axes.text(
                0.03, place, "no items", va="center", size=7, color=GREY, transform=axes.get_yaxis_transform()
            )
    for index, (model, style) in enumerate(styles.items()):
        offset, colour = 0.85 * ((index + 0.5) / len(styles) - 0.5), style["color"]
        own, ticks = means[means.model == model], seeds[seeds.model == model]
        heights = own.row.map(places) + offset
        axes.scatter(
            factor * own["mean"], heights, s=22, linewidths=0.4, edgecolors="white", zorder=3, **style
        )
        if "low" in own:
            axes.hlines(heights, factor * own.low, factor * own.high, color=colour, linewidth=0.8)
        if (count := ticks.seed.nunique()) > 1:
            faint: Look = {"linewidths": 0.6, "color": colour, "alpha": seed_opacity(count), "zorder": 2}
            axes.scatter(factor * ticks.value, ticks.row.map(places) + offset, s=22, marker="|", **faint)
    axes.set_yticks(range(len(names)), list(names.values()), size=7)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(names) - 0.5, -0.5)
    add_legend(figure, styles | dict(more_legend))
    return axes
