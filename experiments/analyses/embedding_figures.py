"""The paper's pictures of embeddings: t-SNE with a dendrogram, animacy, and heatmaps."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from jaxtyping import Float

from experiments.results import figures
from experiments.results.figures import GREY, Axes, Figure, add_legend, freeze_layout, label_points, looks
from experiments.results.findings import Findings
from experiments.results.page import Plot

Points = Float[np.ndarray, "word 2"]
Cosines = Float[np.ndarray, "word word"]
# For each word set, the paper's figures of its clusters and of its heatmap.
_PAPERS = {
    "nouns_and_verbs": ("Figures 8 and 10", " (Wang et al.'s Figures 17 to 19)"),
    "word_classes": ("Figures 12 to 14", " (Wang et al.'s Figures 20 to 22)"),
    "semantic": ("Figures 9 and 11", ""),
}
_ROW_HEIGHT = 0.115


def word_set_plots(findings: Findings, name: str, subject: str) -> Iterator[Plot]:
    """One seed's embeddings of the word set `name`, which a reader knows as `subject`."""
    kinds = {row.word: row.label for row in findings.rows("word_sets", set=name)}
    pairs, (clusters, heatmaps) = findings.groups("word_similarities", "set")[name], _PAPERS[name]
    cosines, title = pairs.cosine.to_numpy().reshape(len(kinds), -1), f"{subject}, seed {pairs.seed.iloc[0]}"
    if len(points := np.array([(row.x, row.y) for row in findings.rows("tsne", set=name)])):
        caption = f"A map of {subject}, and a tree joining the nearest first (Wang et al.'s {clusters})."
        draw = partial(draw_clusters, kinds=kinds, cosines=cosines, points=points)
        yield Plot(f"clusters-{name}", title, caption, draw)
        if name == "semantic" and (ratings := {row.word: row.animacy for row in findings.rows("animacy")}):
            caption = "The same map, coloured by how alive people rate each thing (Wang et al.'s Figure 15)."
            yield Plot("animacy", title, caption, partial(draw_animacy, points=points, ratings=ratings))
    caption = f"Each word's cosine with each other: {subject}{heatmaps}."
    yield Plot(f"heatmap-{name}", title, caption, partial(draw_heatmap, kinds=kinds, cosines=cosines))


def draw_clusters(figure: Figure, kinds: Mapping[str, str], cosines: Cosines, points: Points) -> None:
    words, labels, styles = list(kinds), np.array(list(kinds.values())), looks(kinds.values())
    figure.set_size_inches(figures.WIDTH, max(4.4, 1.2 + _ROW_HEIGHT * len(words)))
    scatter, tree = figure.subplots(1, 2, width_ratios=(2.3, 1))
    for label, style in styles.items():
        scatter.scatter(*points[labels == label].T, s=16, linewidths=0, **style)
    _frame(scatter)
    _draw_dendrogram(tree, kinds, cosines)
    add_legend(figure, styles)
    freeze_layout(figure)
    label_points(scatter, points, words, [styles[label]["color"] for label in labels])


def draw_animacy(figure: Figure, points: Points, ratings: Mapping[str, float]) -> None:
    figure.set_size_inches(figures.WIDTH, 5.6)
    axes, values = figure.subplots(), np.array(list(ratings.values()), float)
    rated = ~np.isnan(values)
    scatter = partial(axes.scatter, s=30, edgecolors="#222222", linewidths=0.5)
    scatter(*points[~rated].T, facecolors="none")
    if rated.any():
        dots = scatter(*points[rated].T, c=values[rated], cmap="viridis")
        figure.colorbar(dots, ax=axes, shrink=0.7, label="rated animacy")
    _frame(axes)
    add_legend(figure, {"no rating": {"marker": "o", "color": "#222222", "markerfacecolor": "none"}})
    freeze_layout(figure)
    label_points(axes, points, list(ratings), ["#222222"] * len(points))


def draw_heatmap(figure: Figure, kinds: Mapping[str, str], cosines: Cosines) -> None:
    words, styles = list(kinds), looks(kinds.values())
    side = max(5.0, 1.3 + 0.9 * _ROW_HEIGHT * len(words))
    figure.set_size_inches(max(figures.WIDTH, side + 0.9), side + 0.6)
    axes = figure.subplots()
    # The diagonal's ones would use up the colour scale.
    cosines = np.ma.masked_array(cosines, np.eye(len(words), dtype=bool))
    lowest, limit = float(cosines.min()), float(np.abs(cosines).max())
    # Where no cosine is negative, half of a scale around zero would go unused.
    scale, lowest = ("Reds", lowest) if lowest >= 0 else ("RdBu_r", -limit)
    cells = axes.pcolormesh(cosines, cmap=scale, vmin=lowest, vmax=limit)
    axes.set(aspect="equal", facecolor="#bbbbbb", ylim=(len(words), 0))
    figure.colorbar(cells, ax=axes, shrink=0.6, label="cosine similarity")
    for axis, rotation in ((axes.xaxis, 90), (axes.yaxis, 0)):
        axis.set_ticks(np.arange(len(words)) + 0.5, words, size=6.5, rotation=rotation)
        for tick, label in zip(axis.get_ticklabels(), kinds.values(), strict=True):
            tick.set_color(styles[label]["color"])
    axes.tick_params(length=0)
    for border in np.cumsum(list(Counter(kinds.values()).values()))[:-1]:
        axes.axhline(border, color="black", linewidth=0.6)
        axes.axvline(border, color="black", linewidth=0.6)
    add_legend(figure, {label: {**style, "marker": "s"} for label, style in styles.items()})


def _frame(axes: Axes) -> None:
    # t-SNE's coordinates mean nothing.
    axes.set(title="t-SNE", xticks=[], yticks=[])
    axes.margins(0.1)
    axes.spines[:].set(visible=True, color="#bbbbbb")


def _draw_dendrogram(axes: Axes, kinds: Mapping[str, str], cosines: Cosines) -> None:
    from scipy.cluster.hierarchy import dendrogram, linkage

    distances = 1 - cosines[np.triu_indices(len(kinds), 1)]
    tree = dendrogram(linkage(distances, "average"), no_plot=True)
    # SciPy puts leaf k at 10 k + 5.
    branches = np.stack([tree["dcoord"], (np.array(tree["icoord"]) - 5) / 10], axis=2)
    axes.plot(*branches.T, color=GREY, linewidth=0.7)
    words = [list(kinds)[leaf] for leaf in tree["leaves"]]
    axes.set(title="Average linkage", xlabel="cosine distance", ylim=(len(words) - 0.5, -0.5))
    axes.set_xlim(1.03 * branches[..., 0].max(), 0)
    axes.yaxis.tick_right()
    axes.set_yticks(range(len(words)), words, size=7)
    axes.tick_params(axis="y", length=0, pad=5)
    axes.spines["left"].set_visible(False)
    styles = looks(kinds.values())
    for place, (tick, word) in enumerate(zip(axes.get_yticklabels(), words, strict=True)):
        axes.plot(0, place, markersize=3.5, markeredgewidth=0, clip_on=False, **styles[kinds[word]])
        tick.set_color(styles[kinds[word]]["color"])
