"""Pictures of scores: learning curves, losses by class, minimal pairs, and loss differences."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from experiments.analysis.summary import paradigm_name
from experiments.analysis.tidy import Row, grouped, mean, where
from experiments.report.canvas import GREY, WIDTH, add_legend, looks


def draw_curves(figure: Figure, curves: Sequence[Row]) -> None:
    panels = {
        "train_loss": "training loss (nats)",
        "val_perplexity": f"validation {curves[0]['measure']}",
        "learning_rate": "learning rate",
    }
    by_seed = {f"seed {seed}": rows for seed, rows in grouped(curves, "seed").items()}
    styles = {name: {**style, "linestyle": "-", "markersize": 2.5} for name, style in looks(by_seed).items()}
    figure.set_size_inches(WIDTH, 2.8)
    for axes, (column, title) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for name, rows in by_seed.items():
            values = np.array([(row["epoch"], row[column]) for row in rows], float)
            axes.plot(*values.T, linewidth=1, **styles[name])
        axes.set(xlabel="epoch", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.set_yscale("log")
    # The default labels of a log axis are mathematics, which is switched off.
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    rates = [row["learning_rate"] for row in curves if row["learning_rate"]]
    axes.set_ylim(min(rates, default=1) / 4, max(rates, default=1) * 4)
    if len(styles) <= 8:
        add_legend(figure, styles)


def draw_class_losses(figure: Figure, rows: Sequence[Row]) -> None:
    groups = {
        f"{name} ({members[0]['tokens']:,})": members for name, members in grouped(rows, "word_class").items()
    }
    axes = dot_rows(figure, list(groups), list(groups.values()), "loss", 1)
    axes.set(xlabel="mean validation loss (nats)", ylabel="word class (tokens)", xlim=(0, None))


def draw_pairs(figure: Figure, scores: Sequence[Row]) -> None:
    groups = list(grouped(scores, "phenomenon", "paradigm").values())
    names = [f"{textwrap.fill(paradigm_name(rows[0]), 62)} ({rows[0]['pairs']:,})" for rows in groups]
    axes = dot_rows(figure, names, groups, "accuracy", 100)
    axes.axvline(50, color=GREY, linestyle="--", linewidth=0.7, zorder=1)
    axes.set(xlabel="accuracy (%)", ylabel=f"{scores[0]['level']} (pairs)", xlim=(-3, 103))


def draw_differences(figure: Figure, types: Sequence[Row], tests: Sequence[Row]) -> None:
    figure.set_size_inches(WIDTH, 1.5 + 0.4 * len(tests))
    axes = figure.subplots()
    random = np.random.default_rng(0)
    for place, test in enumerate(tests):
        values = [row["difference"] for row in types if test["word_class"] in ("all", row["word_class"])]
        heights = place + random.uniform(-0.28, 0.28, len(values))
        axes.scatter(values, heights, s=6, color="#0072B2", alpha=0.45, linewidths=0)
        axes.plot([test["difference"]] * 2, [place - 0.38, place + 0.38], color="#D55E00", linewidth=1.6)
    axes.axvline(0, color=GREY, linestyle="--", linewidth=0.7)
    axes.set_yticks(range(len(tests)), [f"{test['word_class']} ({test['types']:,})" for test in tests])
    axes.set(ylim=(len(tests) - 0.5, -0.5), ylabel="word class (types)")
    axes.set_xlabel(f"loss of {tests[0]['model']} minus that of {tests[0]['reference']} (nats)")
    add_legend(
        figure,
        {
            "a word type": {"marker": "o", "color": "#0072B2"},
            "mean": {"marker": "|", "color": "#D55E00", "markersize": 9, "markeredgewidth": 1.6},
        },
    )


def dot_rows(
    figure: Figure, names: Sequence[str], groups: Sequence[Sequence[Row]], column: str, scale: float
) -> Axes:
    """A row for each group, and in it each model's mean, its seeds, and its interval if it has one."""
    styles = looks(row["model"] for rows in groups for row in rows)
    figure.set_size_inches(WIDTH, 1.3 + len(groups) * max(0.28, 0.08 * len(styles)))
    axes = figure.subplots()
    for place, rows in enumerate(groups):
        if place % 2:
            axes.axhspan(place - 0.5, place + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
        if rows[0][column] is None:
            axes.text(
                0.03, place, "no pairs", va="center", size=7, color=GREY, transform=axes.get_yaxis_transform()
            )
    for index, (model, style) in enumerate(styles.items()):
        offset = 0.85 * ((index + 0.5) / len(styles) - 0.5)
        scored = {
            place + offset: own
            for place, rows in enumerate(groups)
            if (own := where(rows, model=model)) and own[0][column] is not None
        }
        means = [scale * mean(rows, column) for rows in scored.values()]
        axes.scatter(means, list(scored), s=17, linewidths=0, zorder=3, **style)
        if seeds := [(scale * row[column], y) for y, rows in scored.items() if len(rows) > 1 for row in rows]:
            x, y = np.transpose(seeds)
            axes.scatter(x, y, s=22, marker="|", linewidths=0.6, color=style["color"], zorder=2)
        if "low" in groups[0][0]:
            low, high = ([scale * mean(rows, end) for rows in scored.values()] for end in ("low", "high"))
            axes.hlines(list(scored), low, high, color=style["color"], linewidth=0.7)
    axes.set_yticks(range(len(names)), names, size=7)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(groups) - 0.5, -0.5)
    add_legend(figure, styles)
    return axes
