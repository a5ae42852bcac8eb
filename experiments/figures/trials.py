"""Pictures of four-way trials: accuracy by word and by frequency, and each word's nearest frames."""

from __future__ import annotations

import base64
import io
from typing import TYPE_CHECKING

from experiments.figures.canvas import (
    BLUE,
    CHANCE,
    ORANGE,
    WIDTH,
    add_legend,
    freeze_layout,
    label_points,
    plain_log_labels,
)
from experiments.figures.scores import dot_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_CHANCE = 25
_MOST_LABELLED = 45


def draw_by_word(figure: Figure, words: DataFrame) -> None:
    own = words[words.model == words.model.iloc[0]].sort_values("mean", ascending=False, kind="stable")
    names = {row.word: f"{row.word} ({row.items:,})" for row in own.itertuples()}
    means = words.assign(row=words.word)
    axes = dot_rows(figure, names, means, means.assign(seed=0), 100, {"chance": CHANCE})
    figure.set_size_inches(WIDTH, 1.3 + len(names) * max(0.16, 0.08 * words.model.nunique()))
    axes.axvline(_CHANCE, zorder=1, **CHANCE)
    axes.set(xlabel="accuracy (%)", ylabel="word (images)", xlim=(-3, 103))


def draw_by_frequency(figure: Figure, words: DataFrame) -> None:
    figure.set_size_inches(WIDTH, 4.2)
    axes = figure.subplots()
    axes.vlines(words.frequency, 100 * words.low, 100 * words.high, color=BLUE, linewidth=0.6, alpha=0.3)
    axes.scatter(words.frequency, 100 * words["mean"], s=14, color=BLUE, linewidths=0, zorder=3)
    axes.axhline(_CHANCE, **CHANCE)
    axes.set(xscale="log", xlabel="occurrences in training", ylabel="accuracy (%)", ylim=(-5, 107))
    axes.locator_params(axis="x", subs=(1, 2, 5))
    plain_log_labels(axes.xaxis)
    add_legend(figure, {"a word": {"marker": "o", "color": BLUE}, "chance": CHANCE})
    freeze_layout(figure)
    labelled = words.nlargest(_MOST_LABELLED, "frequency")
    points = labelled[["frequency", "mean"]].to_numpy() * (1, 100)
    label_points(axes, points, list(labelled.word), ["#222222"] * len(points))


def draw_nearest_frames(figure: Figure, nearest: DataFrame) -> None:
    """Two words to a row, each followed by its frames."""
    from matplotlib.patches import Rectangle
    from PIL import Image

    words, span = list(nearest.groupby("word", sort=False)), nearest["rank"].max() + 1.3
    rows = -(-len(words) // 2)
    figure.set_size_inches(WIDTH, 0.4 + rows * WIDTH / (2 * span))
    axes = figure.subplots()
    for place, (word, own) in enumerate(words):
        left, top = 0.3 + span * (place // rows), place % rows
        axes.text(left + 0.9, top + 0.45, word, ha="right", va="center")
        for row in own.itertuples():
            x, picture = left + row.rank, Image.open(io.BytesIO(base64.b64decode(row.jpeg)))
            axes.imshow(picture, extent=(x, x + 0.9, top + 0.9, top))
            colour, width = (ORANGE, 1.6) if row.is_its_own else ("#dddddd", 0.4)
            axes.add_patch(Rectangle((x, top), 0.9, 0.9, fill=False, edgecolor=colour, linewidth=width))
    axes.set(xlim=(0, 2 * span), ylim=(rows, -0.1))
    axes.set_axis_off()
