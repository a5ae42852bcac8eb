"""A study's picture: each condition's seeds, mean and interval, with a panel for each test."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from experiments.figures.canvas import BLUE, CHANCE, GREY, ORANGE, WIDTH, add_legend, seed_opacity
from experiments.study.scores import BASELINE, Score, headline_metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMNS = 3
_MOST_PANELS = 9


def panels_of(scores: Sequence[Score]) -> list[list[Score]]:
    """The headline scores, by test. Only scores on the same items and vocabulary ever share an axis."""
    headlines, panels = headline_metrics(scores), defaultdict(list)
    for each in scores:
        if each.metric in headlines and each.measure and each.has_one_test:
            panels[each.metric, each.measure.items].append(each)
    # A test that only one condition took compares nothing.
    shown = [panel for panel in panels.values() if len(panel) > 1] or list(panels.values())
    return sorted(shown, key=lambda panel: "perplexity" in panel[0].metric)[:_MOST_PANELS]


def draw_conditions(figure: "Figure", panels: Sequence[Sequence[Score]], order: Sequence[str]) -> None:
    shown = {each.condition for panel in panels for each in panel}
    conditions = [name for name in order if name in shown]
    columns = min(_COLUMNS, len(panels)) if len(panels) != 4 else 2
    rows = -(-len(panels) // columns)
    figure.set_size_inches(WIDTH, 0.8 + rows * (0.8 + 0.22 * len(conditions)))
    grid = list(figure.subplots(rows, columns, sharey=True, squeeze=False).ravel())
    for axes, panel in zip(grid, panels, strict=False):
        _draw_panel(axes, panel, conditions)
    for axes in grid[len(panels) :]:
        axes.set_visible(False)
    grid[0].set_yticks(range(len(conditions)), [textwrap.fill(name, 36) for name in conditions])
    grid[0].set_ylim(len(conditions) - 0.5, -0.5)
    scores = [each for panel in panels for each in panel]
    legend = {
        "mean and 95% interval": {"marker": "o", "color": BLUE, "linestyle": "-"},
        "a seed or sample": {"marker": "|", "color": GREY},
    }
    if any(each.runs[0].baseline for each in scores):
        legend[BASELINE] = {"marker": "x", "color": ORANGE}
    if any(each.measure and each.measure.chance is not None for each in scores):
        legend["chance"] = CHANCE
    add_legend(figure, legend)


def _draw_panel(axes: "Axes", panel: Sequence[Score], conditions: Sequence[str]) -> None:
    for score in panel:
        assert score.measure
        measure, place = score.measure, conditions.index(score.condition)
        factor, estimate = 100 if measure.scale == "share" else 1, measure.estimate()
        heights = [place] * len(score.values)
        axes.scatter(
            [factor * each for each in score.values],
            heights,
            marker="|",
            s=40,
            lw=0.7,
            color=GREY,
            alpha=seed_opacity(len(heights)),
        )
        axes.scatter([factor * score.mean], [place], s=20, color=BLUE, zorder=3)
        if estimate.low is not None and estimate.high is not None:
            axes.hlines(place, factor * estimate.low, factor * estimate.high, color=BLUE, linewidth=1)
        if baselines := [float(run.baseline.values[0]) for run in score.runs if run.baseline]:
            axes.scatter(
                [factor * fmean(baselines)], [place], marker="x", s=16, lw=0.9, color=ORANGE, zorder=4
            )
    if measure.chance is not None:
        axes.axvline(factor * measure.chance, **CHANCE)
    label = measure.label + " (%)" * (factor == 100)
    axes.set_xlabel(f"{textwrap.fill(label, 36)}\n{measure.size}", size=7)
    axes.tick_params(axis="y", labelsize=7)
    axes.locator_params(axis="x", nbins=4)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.grid(axis="y", color="#eeeeee")
