"""Pictures with lines: training by epoch, measures by step, and surprisal by region."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from experiments.figures.canvas import (
    BLUE,
    CHANCE,
    ORANGE,
    WIDTH,
    Look,
    add_legend,
    looks,
    plain_log_labels,
    seed_opacity,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

_SEEDS_NAMED = 8
_BASELINE: Look = {"color": "#222222", "linestyle": ":", "linewidth": 1.1, "marker": ""}
_COLUMNS = 3


def draw_training(figure: Figure, curves: DataFrame, baselines: DataFrame) -> None:
    validation = {
        "val_exact": "validation exact match",
        "val_perplexity": f"validation {curves.measure.iloc[0]}",
    }
    shown = [item for item in validation.items() if curves[item[0]].notna().any()]
    second = [*shown, ("val_loss", "validation loss (nats)")][0]
    panels = dict([("train_loss", "training loss (nats)"), second, ("learning_rate", "learning rate")])
    by_seed = {f"seed {seed}": rows for seed, rows in curves.groupby("seed")}
    legend = {name: {**style, "linestyle": "-", "markersize": 2.5} for name, style in looks(by_seed).items()}
    styles = legend
    if len(by_seed) > _SEEDS_NAMED:
        legend = {f"each of {len(by_seed)} seeds": {"color": BLUE, "linestyle": "-", "marker": ""}}
        styles = {name: {"color": BLUE, "alpha": seed_opacity(len(by_seed))} for name in by_seed}
    figure.set_size_inches(WIDTH, 2.8)
    loss, perplexity, rate = figure.subplots(1, 3)
    for axes, (column, title) in zip((loss, perplexity, rate), panels.items(), strict=True):
        for name, rows in by_seed.items():
            axes.plot(rows.epoch, rows[column], linewidth=1, **styles[name])
        axes.set(xlabel="epoch", ylabel=title)
        axes.locator_params(axis="x", nbins=5, integer=True, min_n_ticks=1)
    for baseline in baselines.itertuples():
        perplexity.axhline(baseline.mean, **_BASELINE)
        legend = legend | {baseline.model: _BASELINE}
    rate.set_yscale("log")
    plain_log_labels(rate.yaxis, "{x:g}")
    rates = curves.learning_rate[curves.learning_rate > 0].tolist()
    rate.set_ylim(min(rates, default=1) / 4, max(rates, default=1) * 4)
    add_legend(figure, legend)


def draw_learning(figure: Figure, estimates: DataFrame, curves: DataFrame, baselines: DataFrame) -> None:
    """A panel for each metric of `estimates`."""
    metrics = estimates.groupby("metric", sort=False)
    legend: dict[str, Look] = {
        "mean of the seeds": {"color": ORANGE, "linestyle": "-", "marker": ""},
        "the final model": {"color": ORANGE, "linestyle": "", "marker": "o"},
    }
    for axes, (metric, means) in zip(_panels(figure, len(metrics), 1.9), metrics, strict=True):
        first, seeds = means.iloc[0], curves[curves.metric == metric].sort_values("step").groupby("seed")
        factor = 100 if first.scale == "share" else 1
        if (count := len(seeds)) > 1:
            for _, own in seeds:
                axes.plot(own.step, factor * own.value, color=BLUE, linewidth=0.5, alpha=seed_opacity(count))
            legend[f"each of {count} seeds"] = {
                "color": BLUE,
                "linestyle": "-",
                "linewidth": 0.5,
                "marker": "",
            }
        axes.plot(means.step, factor * means["mean"], color=ORANGE, linewidth=1.5)
        final = means[means.is_final == 1]
        axes.plot(final.step, factor * final["mean"], **legend["the final model"])
        axes.fill_between(
            means.step, factor * means.low, factor * means.high, color=ORANGE, alpha=0.2, linewidth=0
        )
        if not np.isnan(first.chance):
            axes.axhline(factor * first.chance, **CHANCE)
            legend["chance"] = CHANCE
        for baseline in baselines[baselines.metric == metric].itertuples():
            axes.axhline(factor * baseline.mean, **_BASELINE)
            legend[baseline.model] = _BASELINE
        axes.set(xscale="log", xlabel="training steps", ylabel="%" if first.scale == "share" else "")
        axes.set_title(f"{textwrap.fill(first.label, 38)}\n({first['size']})", size=7.5)
        plain_log_labels(axes.xaxis)
        if first.scale == "perplexity":
            axes.set_yscale("log")
            lowest, highest = axes.get_ylim()
            if highest < 1000 * lowest:
                axes.locator_params(axis="y", subs=(1, 2, 5))
            plain_log_labels(axes.yaxis)
    add_legend(figure, legend)


def draw_regions(figure: Figure, means: DataFrame) -> None:
    """A panel for each model, and in it a line for each condition."""
    models, styles = means.groupby("model", sort=False), looks(means.condition)
    names = means.groupby("region", sort=False).region_name.first()
    panels = _panels(figure, len(models), 2.7, columns=2 if len(names) <= 7 else 1, sharey=True)
    for axes, (model, own) in zip(panels, models, strict=True):
        for index, (condition, rows) in enumerate(own.groupby("condition", sort=False)):
            places = np.arange(len(rows)) + 0.3 * ((index + 0.5) / len(styles) - 0.5)
            axes.plot(places, rows["mean"], linewidth=1, markersize=4, **styles[condition])
            axes.vlines(places, rows.low, rows.high, color=styles[condition]["color"], linewidth=0.7)
        axes.set_xticks(
            range(len(names)), [name.replace("_", " ") for name in names], size=7, rotation=30, ha="right"
        )
        axes.set(title=model, ylabel="surprisal (bits)")
    panels[0].set_ylim(0, None)
    add_legend(figure, styles)


def _panels(
    figure: Figure, count: int, height: float, columns: int = _COLUMNS, sharey: bool = False
) -> list[Axes]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure.set_size_inches(WIDTH, 0.7 + rows * height)
    panels = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).ravel())
    for spare in panels[count:]:
        spare.set_visible(False)
    return panels[:count]
