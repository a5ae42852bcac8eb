"""Pictures of when words are learned."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.analysis.tidy import Row, grouped
from experiments.report.canvas import GREY, WIDTH, add_legend, looks


def draw_word_curves(figure: Figure, points: Sequence[Row]) -> None:
    words = grouped(points, "word")
    styles, axes = looks(words), figure.subplots()
    figure.set_size_inches(WIDTH, 3.6)
    for word, own in words.items():
        axes.plot(
            [row["step"] for row in own],
            [row["surprisal"] for row in own],
            linewidth=1,
            markersize=2.5,
            **styles[word],
        )
        axes.axvline(own[0]["learned_at"], color=styles[word]["color"], linewidth=0.7, linestyle=":")
    axes.axhline(points[0]["chance"], color=GREY, linestyle="--", linewidth=0.7)
    _log_x(axes, "training steps")
    axes.set(ylabel="held-out surprisal (nats)", ylim=(0, None))
    add_legend(figure, styles)


def draw_acquisition(figure: Figure, rows: Sequence[Row]) -> None:
    words = grouped(
        (row for row in rows if row["step"] and row["children_months"] is not None), "word"
    ).values()
    steps = [np.exp(np.mean([np.log(row["step"]) for row in own])) for own in words]
    months, counts = ([own[0][column] for own in words] for column in ("children_months", "count"))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, values, label in zip(
        panels, (steps, counts), ("the model's step of acquisition", "count in training"), strict=True
    ):
        axes.scatter(values, months, s=9, color="#0072B2", alpha=0.6, linewidths=0)
        _log_x(axes, label)
    panels[0].set_ylabel("children's age of acquisition (months)")


def _log_x(axes: Axes, label: str) -> None:
    axes.set(xscale="log", xlabel=label)
    # The default labels of a log axis are mathematics, which is switched off.
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_formatter("")
