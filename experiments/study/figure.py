"""A study's picture: each condition's seeds, mean and interval, with a panel for each metric."""

import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from experiments.analysis.tidy import Row, grouped, where
from experiments.report.canvas import GREY, WIDTH, add_legend

_COLUMNS = 3
_BLUE = "#0072B2"


def draw_conditions(figure: Figure, summary: Sequence[Row], scores: Sequence[Row]) -> None:
    metrics, shown = grouped(summary, "metric"), grouped(summary, "condition")
    conditions = [name for name in grouped(scores, "condition") if name in shown]
    columns = min(_COLUMNS, len(metrics))
    rows = -(-len(metrics) // columns)
    figure.set_size_inches(WIDTH, 0.8 + rows * (0.65 + 0.24 * len(conditions)))
    panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).ravel())
    for axes, (metric, entries) in zip(panels, metrics.items(), strict=False):
        for entry in entries:
            place = conditions.index(entry["condition"])
            values = [row["value"] for row in where(scores, metric=metric, condition=entry["condition"])]
            axes.scatter(values, [place] * len(values), marker="|", s=40, linewidths=0.7, color=GREY)
            axes.scatter([entry["mean"]], [place], s=20, color=_BLUE, zorder=3)
            if entry["low"] is not None:
                axes.hlines(place, entry["low"], entry["high"], color=_BLUE, linewidth=1)
        axes.set_xlabel(textwrap.fill(metric.replace("/", " / ").replace("_", " "), 32))
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.grid(axis="y", color="#eeeeee")
    for axes in panels[len(metrics) :]:
        axes.set_visible(False)
    panels[0].set_yticks(range(len(conditions)), [textwrap.fill(name, 36) for name in conditions], size=7)
    panels[0].set_ylim(len(conditions) - 0.5, -0.5)
    add_legend(
        figure,
        {
            "a seed": {"marker": "|", "color": GREY},
            "mean and 95% interval": {"marker": "o", "color": _BLUE, "linestyle": "-"},
        },
    )
