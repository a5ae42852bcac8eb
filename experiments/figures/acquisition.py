"""Pictures of when words are learned."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from experiments.figures.canvas import BLUE, CHANCE, WIDTH, add_legend, looks, plain_log_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


def draw_word_curves(figure: Figure, points: DataFrame) -> None:
    styles, axes = looks(points.word), figure.subplots()
    figure.set_size_inches(WIDTH, 3.6)
    for word, own in points.groupby("word", sort=False):
        axes.plot(own.step, own.surprisal, linewidth=1, markersize=2.5, **styles[word])
        axes.axvline(own.learned_at.iloc[0], color=styles[word]["color"], linewidth=0.7, linestyle=":")
    axes.axhline(points.chance.iloc[0], **CHANCE)
    axes.set(xscale="log", xlabel="training steps", ylabel="held-out surprisal (nats)", ylim=(0, None))
    plain_log_labels(axes.xaxis)
    add_legend(figure, styles)


def draw_acquisition(figure: Figure, ages: DataFrame) -> None:
    known = ages.dropna(subset=["step", "children_months"])
    words = known.assign(step=np.log(known.step)).groupby("word")[["step", "count", "children_months"]].mean()
    measures = {"the model's step of acquisition": np.exp(words.step), "count in training": words["count"]}
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (label, values) in zip(panels, measures.items(), strict=True):
        axes.scatter(values, words.children_months, s=9, color=BLUE, alpha=0.6, linewidths=0)
        axes.set(xscale="log", xlabel=label)
        plain_log_labels(axes.xaxis)
    panels[0].set_ylabel("children's age of acquisition (months)")
