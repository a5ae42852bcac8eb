"""Pictures of the SRN's results."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from experiments.analysis.tidy import Row, grouped, mean, where
from experiments.report.canvas import WIDTH, add_legend, looks
from experiments.report.poster import POSTER_EXACT, SET_NAMES, item_count
from experiments.report.score_figures import dot_rows

_FEWEST_ITEMS = 10


def draw_exact(figure: Figure, scores: Sequence[Row]) -> None:
    sets = dict(
        sorted(grouped(scores, "set").items(), key=lambda entry: entry[0] * (entry[0] in POSTER_EXACT))
    )
    groups = [
        [{"model": row["model"], "accuracy": row["accuracy"]} for row in own]
        + ([{"model": "the poster", "accuracy": POSTER_EXACT[name]}] if name in POSTER_EXACT else [])
        for name, own in sets.items()
    ]
    names = [f"{SET_NAMES.get(name, name)} ({item_count(own)})" for name, own in sets.items()]
    dot_rows(figure, names, groups, "accuracy", 100).set(xlabel="exact match (%)", ylabel="test set (items)")


def draw_exact_by_length(figure: Figure, scores: Sequence[Row]) -> None:
    sets = {SET_NAMES.get(name, name): rows for name, rows in grouped(scores, "set").items()}
    styles, axes = looks(sets), figure.subplots()
    figure.set_size_inches(WIDTH, 3.6)
    for name, rows in sets.items():
        kept = [row for row in rows if row["items"] >= _FEWEST_ITEMS]
        by_length = dict(sorted(grouped(kept, "length").items()))
        axes.plot(
            list(by_length),
            [100 * mean(own, "accuracy") for own in by_length.values()],
            markersize=4,
            **styles[name],
        )
        seeds = [row["length"] for row in kept], [100 * row["accuracy"] for row in kept]
        axes.scatter(*seeds, marker="_", linewidths=0.6, color=styles[name]["color"])
    axes.set(xlabel="words in the input", ylabel="exact match (%)", ylim=(-3, 103))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(figure, styles)


def draw_predicted_classes(figure: Figure, rows: Sequence[Row]) -> None:
    positions = grouped(rows, "position")
    figure.set_size_inches(WIDTH, 3.6)
    axes, bottom = figure.subplots(), np.zeros(len(positions))
    for index, name in enumerate(grouped(rows, "next_class")):
        heights = np.array([mean(where(own, next_class=name), "probability") for own in positions.values()])
        axes.bar(list(positions), heights, 0.7, bottom, label=name, color=colormaps["tab10"](index % 10))
        for position, height, base in zip(positions, heights, bottom, strict=True):
            if height > 0.06:
                axes.text(position, base + height / 2, name, ha="center", va="center", size=7, color="white")
        bottom += heights
    axes.set_xticks(list(positions), [own[0]["example"] for own in positions.values()])
    axes.set(
        xlabel=f"the word just read (the mean of {rows[0]['items']} questions of this form)",
        ylabel="probability of the next word's class",
        ylim=(0, 1),
    )
    figure.legend(loc="outside right center")
