"""The paper's pictures of embeddings: t-SNE with a dendrogram, animacy, and heatmaps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from experiments.results.figures import GREY, WIDTH, Look, add_legend, freeze_layout, label_points, looks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.text import Text

Points = Float[np.ndarray, "word 2"]
_ROW_HEIGHT = 0.115


class WordMap(NamedTuple):
    """One seed's embeddings of one word set: each word's kind, and the cosines between the words."""

    labels: Mapping[str, str]
    cosines: Float[np.ndarray, "word word"]


def draw_clusters(figure: Figure, word_map: WordMap, points: Points) -> None:
    words, labels = list(word_map.labels), np.array(list(word_map.labels.values()))
    styles = looks(word_map.labels.values())
    figure.set_size_inches(WIDTH, max(4.4, 1.2 + _ROW_HEIGHT * len(words)))
    scatter, tree = figure.subplots(1, 2, width_ratios=(2.3, 1))
    for label, style in styles.items():
        scatter.scatter(*points[labels == label].T, s=16, linewidths=0, **style)
    _frame(scatter, "t-SNE")
    _draw_dendrogram(tree, word_map, styles)
    add_legend(figure, styles)
    freeze_layout(figure)
    label_points(scatter, points, words, [styles[label]["color"] for label in labels])


def draw_animacy(figure: Figure, points: Points, ratings: Mapping[str, float]) -> None:
    figure.set_size_inches(WIDTH, 5.6)
    axes = figure.subplots()
    values = np.array(list(ratings.values()), float)
    rated = ~np.isnan(values)
    outline: Look = {"s": 30, "edgecolors": "#222222", "linewidths": 0.5}
    axes.scatter(*points[~rated].T, facecolors="none", **outline)
    if rated.any():
        dots = axes.scatter(points[rated, 0], points[rated, 1], c=values[rated], cmap="viridis", **outline)
        figure.colorbar(dots, ax=axes, shrink=0.7, label="rated animacy")
    _frame(axes, "t-SNE")
    add_legend(figure, {"no rating": {"marker": "o", "color": "#222222", "markerfacecolor": "none"}})
    freeze_layout(figure)
    label_points(axes, points, list(ratings), ["#222222"] * len(points))


def draw_heatmap(figure: Figure, word_map: WordMap) -> None:
    words, styles = list(word_map.labels), looks(word_map.labels.values())
    side = max(5.0, 1.3 + 0.9 * _ROW_HEIGHT * len(words))
    figure.set_size_inches(max(WIDTH, side + 0.9), side + 0.6)
    axes = figure.subplots()
    # The diagonal's ones would use up the colour scale.
    cosines = np.ma.masked_array(word_map.cosines, np.eye(len(words), dtype=bool))
    lowest, limit = float(cosines.min()), float(np.abs(cosines).max())
    # Where no cosine is negative, half of a scale around zero would go unused.
    scale, lowest = ("Reds", lowest) if lowest >= 0 else ("RdBu_r", -limit)
    cells = axes.pcolormesh(cosines, cmap=scale, vmin=lowest, vmax=limit)
    axes.set(aspect="equal", facecolor="#bbbbbb", ylim=(len(words), 0))
    figure.colorbar(cells, ax=axes, shrink=0.6, label="cosine similarity")
    colours = [styles[label]["color"] for label in word_map.labels.values()]
    for axis, rotation in ((axes.xaxis, 90), (axes.yaxis, 0)):
        axis.set_ticks(np.arange(len(words)) + 0.5, words, size=6.5, rotation=rotation)
        _colour_ticks(axis.get_ticklabels(), colours)
    axes.tick_params(length=0)
    for border in np.cumsum(list(Counter(word_map.labels.values()).values()))[:-1]:
        axes.axhline(border, color="black", linewidth=0.6)
        axes.axvline(border, color="black", linewidth=0.6)
    add_legend(figure, {label: {**style, "marker": "s"} for label, style in styles.items()})


def _frame(axes: Axes, title: str) -> None:
    # t-SNE's coordinates mean nothing.
    axes.set(title=title, xticks=[], yticks=[])
    axes.margins(0.1)
    axes.spines[:].set(visible=True, color="#bbbbbb")


def _draw_dendrogram(axes: Axes, word_map: WordMap, styles: dict[str, Look]) -> None:
    from scipy.cluster.hierarchy import dendrogram, linkage

    distances = 1 - word_map.cosines[np.triu_indices(len(word_map.labels), 1)]
    tree = dendrogram(linkage(distances, "average"), no_plot=True)
    # SciPy puts leaf k at 10 k + 5.
    branches = np.stack([tree["dcoord"], (np.array(tree["icoord"]) - 5) / 10], axis=2)
    axes.plot(*branches.T, color=GREY, linewidth=0.7)
    words = [list(word_map.labels)[leaf] for leaf in tree["leaves"]]
    for label, style in styles.items():
        places = [place for place, word in enumerate(words) if word_map.labels[word] == label]
        axes.scatter([0] * len(places), places, s=14, linewidths=0, clip_on=False, zorder=3, **style)
    axes.set(title="Average linkage", xlabel="cosine distance", ylim=(len(words) - 0.5, -0.5))
    axes.set_xlim(1.03 * branches[..., 0].max(), 0)
    axes.yaxis.tick_right()
    axes.set_yticks(range(len(words)), words, size=7)
    axes.tick_params(axis="y", length=0, pad=5)
    axes.spines["left"].set_visible(False)
    _colour_ticks(axes.get_yticklabels(), [styles[word_map.labels[word]]["color"] for word in words])


def _colour_ticks(ticks: Sequence[Text], colours: Sequence[str]) -> None:
    for tick, colour in zip(ticks, colours, strict=True):
        tick.set_color(colour)
