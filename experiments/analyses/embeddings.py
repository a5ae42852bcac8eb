"""The embeddings: word sets, cluster scores, neighbours, agreement between seeds, pictures and the export."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from jaxtyping import Float

from data_pipelines import tokenizer_for
from data_pipelines.demo import demo_categories
from experiments.analyses.contract import WANG, Analysis, Evaluation, Option
from experiments.analyses.pair_sets import is_demo
from experiments.results import figures
from experiments.results.figures import GREY, WIDTH, Axes, Figure, add_legend, looks
from experiments.results.findings import Findings
from experiments.results.helper import shared
from experiments.results.measures import Measure
from experiments.results.page import Block, Plot, Table, score_table
from experiments.results.tables import Rows
from experiments.results.wording import mean_and_sd, number, p_value
from jaxchild.errors import InputError
from jaxchild.evaluation import animacy, choose_words, read_animacy, read_categories, tsne, write_word2vec
from jaxchild.evaluation import embeddings as judge
from jaxchild.evaluation.spelling import lower_case, word_in
from jaxchild.evaluation.word_sets import VERB_CATEGORIES
from jaxchild.runs.run import Run
from jaxchild.scoring.cache import digest
from jaxchild.scoring.our_models import OurModels

SET_NAMES = {
    "nouns_and_verbs": "nouns and verbs",
    "word_classes": "four word classes",
    "semantic": "nouns by meaning",
}
_NEEDS = {
    "nouns_and_verbs": "It needs nouns and the listed English verbs. Give your own with `--categories FILE`.",
    "word_classes": "It needs tags for a third of the words or more (see `jaxchild prepare --help`).",
    "semantic": "The corpus lacks the listed English nouns. Give your own with `--categories FILE`.",
}
# The tables that the figures are drawn from.
_PICTURED = ("word_similarities", "tsne", "animacy")
_MEANING = (
    "An embedding is the vector that stands for a word inside the model, and two are compared by their "
    "cosine. Each set holds the corpus's commonest words of a few kinds. Its cluster score (the mean "
    "silhouette) is above zero if words lie nearer their own kind than the nearest other kind. Trust it over "
    "the pictures: t-SNE, which flattens the vectors to a map, can show clumps in noise, and the distances "
    "between them mean little."
)
# For each word set, the paper's figures of its clusters and of its heatmap.
_PAPERS = {
    "nouns_and_verbs": ("Figures 8 and 10", " (Wang et al.'s Figures 17 to 19)"),
    "word_classes": ("Figures 12 to 14", " (Wang et al.'s Figures 20 to 22)"),
    "semantic": ("Figures 9 and 11", ""),
}
_ROW_HEIGHT = 0.115

Points = Float[np.ndarray, "word 2"]
Cosines = Float[np.ndarray, "word word"]


def in_lower_case(word: str) -> str:
    """Lower case, except for I, whose small letter has no dot in Turkish. The tokenizer lowers that later."""
    return "I".join(map(lower_case, unicodedata.normalize("NFC", word).split("I")))


def spelled_for(run: Run, values: Mapping[str, float]) -> dict[str, float]:
    """The values under their words as the run's corpus spells them. Words that become alike are left out."""
    spelled = {word: word_in(tokenizer_for(run.tokenizer), word) for word in values}
    entries = Counter(spelled.values())
    return {spelled[word]: value for word, value in values.items() if entries[spelled[word]] == 1}


def spelled_categories(run: Run, given: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    return {name: [word_in(tokenizer_for(run.tokenizer), word) for word in given[name]] for name in given}


_CATEGORIES_HELP = "Word categories: a Wordbank export, or a table of word and category."
CATEGORIES = Option("--categories", _CATEGORIES_HELP, read=lambda path: read_categories(path, in_lower_case))
_ANIMACY_HELP = "Animacy ratings, with the columns Word and AnimPhysical."
ANIMACY = Option("--animacy", _ANIMACY_HELP, read=lambda path: read_animacy(path, in_lower_case))


def word_sets_of(evaluation: Evaluation) -> dict[str, dict[str, str]]:
    """The sets of words whose embeddings are studied, with each word's label."""
    run, corpus = evaluation.run, evaluation.run.corpus
    categories = spelled_categories(run, CATEGORIES.of(evaluation.request, {}))
    if not categories and is_demo(corpus.name, corpus.synthetic):
        categories = demo_categories()
    sets = choose_words(corpus, evaluation.heard, categories)
    if evaluation.is_english:
        return sets
    # The paper's English lists stand in for those not given, and would pick out a few borrowed words.
    has_verbs = any(name in VERB_CATEGORIES for name in categories)
    has_nouns = any(name not in VERB_CATEGORIES for name in categories)
    fits = {"semantic": has_nouns, "nouns_and_verbs": has_verbs and (has_nouns or "word_classes" in sets)}
    return {name: labels for name, labels in sets.items() if fits.get(name, True)}


def vectors_by_seed(ensemble: OurModels, words: Iterable[str]) -> dict[int, judge.Vectors]:
    """Empty for a model without embeddings. Only one seed's whole table is in memory at a time."""
    rows = [ensemble.vocabulary.id(word) for word in words]
    tables = ((view.seeds, view.embeddings()) for view in ensemble.each())
    return {seeds[0]: table[0, rows] for seeds, table in tables if table is not None}


class WordEmbeddings(Analysis):
    name, title, place, options = "embeddings", "Embeddings", 50, (CATEGORIES, ANIMACY)
    tables = ("word_sets", "cluster_scores", "seed_agreement", "neighbours", *_PICTURED)
    method = (
        "Input embeddings were compared by cosine. A word set's cluster score is its labels' mean "
        "silhouette, tested in each seed against 999 shuffles of the labels."
    )
    sources, has_baselines = (WANG,), False

    def prepare(self) -> None:
        self.run.vocabulary.require_whole_words()
        self._word_sets = word_sets_of(self.evaluation)

    def applies(self) -> bool:
        # An n-gram has no embeddings, and a grammar's words no meanings to cluster by.
        return super().applies() and self.run.config.train is not None and not self.run.config.is_generated

    def score(self, ensemble: OurModels) -> Iterator[Any]:
        return (seed.embeddings() for seed in ensemble.each())

    def measure(self, ensemble: OurModels) -> Iterator[Measure]:
        for name, labels in self._word_sets.items():
            if not (by_seed := vectors_by_seed(ensemble, labels)):
                return
            with self.notices.attempt(f"Word set '{name}'"):
                score = partial(judge.cluster_score, labels=list(labels.values()), shuffles=1)
                scores = [[score(vectors).silhouette] for vectors in by_seed.values()]
                test, words, part = digest(sorted(labels.items())), len(labels), SET_NAMES[name]
                measure = Measure.of(ensemble, scores, test=test, unit="words", count=words, scale="index")
                yield measure.named(f"clusters/{name}/silhouette", f"cluster score, {part}", part, set=name)

    def describe(self) -> Iterator[Rows]:
        yield from self._neighbour_rows()
        for name, needs in _NEEDS.items():
            with self.notices.attempt(f"Word set '{name}'"):
                if name not in self._word_sets:
                    raise InputError(needs)
                yield from self._word_set_rows(name, self._word_sets[name])
        with self.notices.attempt("Animacy"):
            if not (ratings := ANIMACY.of(self.request)):
                raise InputError("Give VanArsdall and Blunt's norms (osf.io/4t3cu) with `--animacy FILE`.")
            if "semantic" not in self._word_sets:
                raise InputError("It is shown for the word set 'semantic'.")
            rated = animacy(self._word_sets["semantic"], spelled_for(self.run, ratings))
            yield Rows("animacy", word=list(rated), animacy=list(rated.values()))

    def _neighbour_rows(self) -> Iterator[Rows]:
        """Each seed's neighbours. Its vectors are exported on the way."""
        words, mark = self.run.vocabulary.words, "SYNTHETIC-" if self.run.corpus.synthetic else ""
        plotted = list(dict.fromkeys(word for labels in self._word_sets.values() for word in labels))
        targets = plotted or [word for word in words if word in self.run.vocabulary][:50]
        for view in self.own.each():
            if (table := view.embeddings()) is None:
                raise InputError("The model has no table of input embeddings.")
            (seed,), (vectors,) = view.seeds, table
            path = self.evaluation.folder.new_file(f"embeddings/{mark}seed-{seed}.txt")
            write_word2vec(path, vectors, words)
            rows = (
                {"word": word, "rank": rank, "neighbour": neighbour, "cosine": cosine}
                for word, nearest in judge.neighbour_lists(vectors, words, targets, 5).items()
                for rank, (neighbour, cosine) in enumerate(nearest, 1)
            )
            yield Rows.of("neighbours", rows, model=view.name, seed=seed)

    def _word_set_rows(self, name: str, labels: dict[str, str]) -> Iterator[Rows]:
        own, words, kinds = self.own, list(labels), list(labels.values())
        by_seed = vectors_by_seed(own, words)
        scores = [judge.cluster_score(vectors, kinds) for vectors in by_seed.values()]
        yield Rows("seed_agreement", set=name, seeds=len(by_seed), rsa=judge.seed_agreement(by_seed))
        yield Rows("word_sets", set=name, word=words, label=kinds)
        size = {"set": name, "words": len(words), "labels": len(set(kinds))}
        yield Rows.of("cluster_scores", scores, model=own.name, seed=list(by_seed), **size)
        # The pictures show the first seed.
        seed, vectors = next(iter(by_seed.items()))
        key, cosines = {"model": own.name, "seed": seed, "set": name}, judge.cosine_similarities(vectors)
        rows, columns = zip(*product(words, words), strict=True)
        yield Rows("word_similarities", **key, word=rows, other=columns, cosine=np.ravel(cosines))
        with self.notices.attempt("t-SNE"):
            x, y = shared([partial(tsne, vectors)])[0].result().T
            yield Rows("tsne", **key, word=words, x=x, y=y)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        if scores := findings.groups("cluster_scores", "set"):
            yield _MEANING
            yield score_table("Cluster scores.", findings.of(cls.name), "word set")
        caption = (
            "Could chance give those scores? Each seed's is set against 999 shuffles of the words' kinds, so "
            "0.001 is the smallest p. Agreement is the correlation between two seeds' cosines (RSA)."
        )
        header = ["word set", "kinds", "shuffled: mean", "95th percentile", "largest p", "agreement"]
        rows = []
        for (name, own), agreement in zip(scores.items(), findings.rows("seed_agreement"), strict=True):
            shuffled = mean_and_sd(own.shuffled_mean, 3, 1), mean_and_sd(own.shuffled_95, 3, 1)
            tests = p_value(own.p.max()), number(agreement.rsa)
            rows.append([SET_NAMES[name], str(own.labels.max()), *shuffled, *tests])
        yield Table(caption, header, rows)
        for name in scores:
            yield from _plots(findings, name)
        seed, neighbours = next(iter(findings.groups("neighbours", "seed").items()))
        rows = [
            [word, *(f"{row.neighbour} {row.cosine:.2f}" for row in nearest.itertuples())]
            for word, nearest in neighbours.groupby("word", sort=False)
        ]
        header = ["word", *map(str, neighbours["rank"].unique())]
        yield Table(f"Nearest neighbours by cosine, in seed {seed}.", header, rows, 6, folded=True)


def _plots(findings: Findings, name: str) -> Iterator[Plot]:
    """The paper's pictures of one seed's word set: t-SNE with a dendrogram, animacy, and a heatmap."""
    subject, kinds = SET_NAMES[name], {row.word: row.label for row in findings.rows("word_sets", set=name)}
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
    figure.set_size_inches(WIDTH, max(4.4, 1.2 + _ROW_HEIGHT * len(words)))
    scatter, tree = figure.subplots(1, 2, width_ratios=(2.3, 1))
    for label, style in styles.items():
        scatter.scatter(*points[labels == label].T, s=16, linewidths=0, **style)
    _frame(scatter)
    _draw_dendrogram(tree, kinds, cosines)
    add_legend(figure, styles)
    figures.freeze_layout(figure)
    figures.label_points(scatter, points, words, [styles[label]["color"] for label in labels])


def draw_animacy(figure: Figure, points: Points, ratings: Mapping[str, float]) -> None:
    figure.set_size_inches(WIDTH, 5.6)
    axes, values = figure.subplots(), np.array(list(ratings.values()), float)
    rated = ~np.isnan(values)
    scatter = partial(axes.scatter, s=30, edgecolors="#222222", linewidths=0.5)
    scatter(*points[~rated].T, facecolors="none")
    if rated.any():
        dots = scatter(*points[rated].T, c=values[rated], cmap="viridis")
        figure.colorbar(dots, ax=axes, shrink=0.7, label="rated animacy")
    _frame(axes)
    add_legend(figure, {"no rating": {"marker": "o", "color": "#222222", "markerfacecolor": "none"}})
    figures.freeze_layout(figure)
    figures.label_points(axes, points, list(ratings), ["#222222"] * len(points))


def draw_heatmap(figure: Figure, kinds: Mapping[str, str], cosines: Cosines) -> None:
    words, styles = list(kinds), looks(kinds.values())
    side = max(5.0, 1.3 + 0.9 * _ROW_HEIGHT * len(words))
    figure.set_size_inches(max(WIDTH, side + 0.9), side + 0.6)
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
