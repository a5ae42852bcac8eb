"""The embeddings: word sets, cluster scores, neighbours, agreement between seeds, and the export."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from data_pipelines import tokenizer_for
from data_pipelines.demo import demo_categories
from experiments.analyses.contract import WANG, Analysis, Evaluation, Option
from experiments.analyses.embedding_figures import WordMap, draw_animacy, draw_clusters, draw_heatmap
from experiments.analyses.pairs import is_demo
from experiments.results.findings import Findings
from experiments.results.helper import shared
from experiments.results.measures import Measure
from experiments.results.page import Block, Plot, Section, Table, score_table
from experiments.results.tables import Rows
from experiments.results.wording import mean_and_sd, number, p_value
from jaxchild.errors import InputError
from jaxchild.evaluation import (
    animacy,
    choose_words,
    cluster_score,
    cosine_similarities,
    read_animacy,
    read_categories,
    tsne,
    write_word2vec,
)
from jaxchild.evaluation.embeddings import Vectors, neighbour_lists, seed_agreement, silhouette
from jaxchild.evaluation.spelling import lower_case, word_in
from jaxchild.evaluation.word_sets import VERB_CATEGORIES
from jaxchild.runs.run import Run
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import OurModels

# What each word set shows, the paper's figures of its clusters and of its heatmap, and what it needs.
_SETS = {
    "nouns_and_verbs": ("nouns and verbs", "Figures 8 and 10", " (the paper's Figures 17 to 19)"),
    "word_classes": ("four word classes", "Figures 12 to 14", " (the paper's Figures 20 to 22)"),
    "semantic": ("nouns by meaning", "Figures 9 and 11", ""),
}
_NEEDS = {
    "nouns_and_verbs": "It needs nouns and the listed English verbs. Give your own with `--categories FILE`.",
    "word_classes": "It needs tags for a third of the words or more (see `jaxchild prepare --help`).",
    "semantic": "The corpus lacks the listed English nouns. Give your own with `--categories FILE`.",
}


def in_lower_case(word: str) -> str:
    """A word of a list, less its capitals. I waits for the corpus's language, since in Turkish it is no i."""
    return "I".join(map(lower_case, unicodedata.normalize("NFC", word).split("I")))


def spelled_for(run: Run, values: Mapping[str, float]) -> dict[str, float]:
    """The values under their words as the run's corpus spells them. Words that become the same are left out."""
    spelled = {word: word_in(tokenizer_for(run.tokenizer), word) for word in values}
    entries = Counter(spelled.values())
    return {spelled[word]: value for word, value in values.items() if entries[spelled[word]] == 1}


CATEGORIES = Option(
    "categories",
    "--categories",
    "Word categories: a Wordbank export, or a table of word and category.",
    read=lambda path: read_categories(path, in_lower_case),
)
ANIMACY = Option(
    "animacy",
    "--animacy",
    "Animacy ratings, with the columns Word and AnimPhysical.",
    read=lambda path: read_animacy(path, in_lower_case),
)


def word_sets_of(evaluation: Evaluation) -> dict[str, dict[str, str]]:
    """The sets of words whose embeddings are studied, with each word's label."""
    run, corpus = evaluation.run, evaluation.run.corpus
    categories = {
        name: [word_in(tokenizer_for(run.tokenizer), word) for word in words]
        for name, words in CATEGORIES.of(evaluation.request, {}).items()
    } or (demo_categories() if is_demo(corpus.name, corpus.synthetic) else {})
    sets = choose_words(corpus, evaluation.heard, categories)
    if not evaluation.is_english:
        # The paper's English lists stand in for those not given, and would pick out a few borrowed words.
        has_verbs, has_nouns = (
            any((name in VERB_CATEGORIES) == are_verbs for name in categories) for are_verbs in (True, False)
        )
        fits = {"semantic": has_nouns, "nouns_and_verbs": has_verbs and (has_nouns or "word_classes" in sets)}
        sets = {name: labels for name, labels in sets.items() if fits.get(name, True)}
    return sets


def vectors_by_seed(ensemble: OurModels, words: Iterable[str]) -> dict[int, Vectors]:
    """Empty for a model without embeddings. Only one seed's whole table is in memory at a time."""
    rows = [ensemble.vocabulary.id(word) for word in words]
    return {
        seed.seeds[0]: table[0, rows] for seed in ensemble.each() if (table := seed.embeddings()) is not None
    }


class WordEmbeddings(Analysis):
    name, title, place, options = "embeddings", "Embeddings", 50, (CATEGORIES, ANIMACY)
    tables = (
        "word_sets",
        "cluster_scores",
        "seed_agreement",
        "neighbours",
        "word_similarities",
        "tsne",
        "animacy",
    )
    method = (
        "Input embeddings were compared by cosine. A word set's cluster score is its labels' mean "
        "silhouette, tested in each seed against 999 shuffles of the labels."
    )
    sources = (WANG,)

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._word_sets = word_sets_of(evaluation)

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        # An n-gram has no embeddings, and a grammar's words no meanings to cluster by.
        return (
            super().applies(evaluation)
            and bool(evaluation.own.seeds)
            and not evaluation.run.config.is_generated
        )

    @property
    def models(self) -> list[OurModels]:
        return [self.evaluation.own]

    def score(self, ensemble: OurModels) -> Iterator[Any]:
        return (seed.embeddings() for seed in ensemble.each())

    def measure(self, ensemble: OurModels) -> Iterator[Measure]:
        for name, labels in self._word_sets.items():
            if not (by_seed := vectors_by_seed(ensemble, labels)):
                return
            with self.notices.attempt(f"Word set '{name}'"):
                yield Measure.of(
                    ensemble,
                    [[silhouette(vectors, list(labels.values()))] for vectors in by_seed.values()],
                    test=digest(sorted(labels.items())),
                    unit="words",
                    metric=f"clusters/{name}/silhouette",
                    label=f"cluster score, {_SETS[name][0]}",
                    part=_SETS[name][0],
                    key={"set": name},
                    count=len(labels),
                    scale="index",
                )

    def describe(self) -> Iterator[Rows]:
        yield from self._neighbour_rows()
        for name in _SETS:
            with self.notices.attempt(f"Word set '{name}'"):
                if name not in self._word_sets:
                    raise InputError(_NEEDS[name])
                yield from self._word_set_rows(name, self._word_sets[name])
        with self.notices.attempt("Animacy"):
            if not (ratings := ANIMACY.of(self.evaluation.request)):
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
        for view in self.evaluation.own.each():
            if (table := view.embeddings()) is None:
                raise InputError("The model has no table of input embeddings.")
            (seed,), (vectors,) = view.seeds, table
            write_word2vec(
                self.evaluation.folder.new_file(f"embeddings/{mark}seed-{seed}.txt"), vectors, words
            )
            rows = (
                {"word": word, "rank": rank, "neighbour": neighbour, "cosine": cosine}
                for word, nearest in neighbour_lists(vectors, words, targets, 5).items()
                for rank, (neighbour, cosine) in enumerate(nearest, 1)
            )
            yield Rows.of("neighbours", rows, model=view.name, seed=seed)

    def _word_set_rows(self, name: str, labels: dict[str, str]) -> Iterator[Rows]:
        own, words, kinds = self.evaluation.own, list(labels), list(labels.values())
        by_seed = vectors_by_seed(own, words)
        scores, agreement = (
            [cluster_score(vectors, kinds) for vectors in by_seed.values()],
            seed_agreement(by_seed),
        )
        yield Rows("word_sets", set=name, word=words, label=kinds)
        yield Rows("seed_agreement", set=name, seeds=len(by_seed), rsa=agreement)
        size = {"set": name, "words": len(words), "labels": len(set(kinds))}
        yield Rows.of("cluster_scores", scores, model=own.name, seed=list(by_seed), **size)
        seed, vectors = next(iter(by_seed.items()))
        key = {"model": own.name, "seed": seed, "set": name}
        rows, columns = zip(*product(words, words), strict=True)
        yield Rows(
            "word_similarities", **key, word=rows, other=columns, cosine=cosine_similarities(vectors).ravel()
        )
        with self.notices.attempt("t-SNE"):
            x, y = shared([partial(tsne, vectors)])[0].result().T
            yield Rows("tsne", **key, word=words, x=x, y=y)

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        blocks: list[Block] = []
        if measures := findings.of(cls.name):
            scores = dict(list(findings.frame("cluster_scores").groupby("set")))
            agreement = findings.frame("seed_agreement").set_index("set").rsa
            more: dict[str, Callable[[Measure], str]] = {
                "kinds": lambda each: str(scores[each.key["set"]].labels.iloc[0]),
                "shuffled: mean": lambda each: mean_and_sd(scores[each.key["set"]].shuffled_mean, 3, 1),
                "shuffled: 95th percentile": lambda each: mean_and_sd(
                    scores[each.key["set"]].shuffled_95, 3, 1
                ),
                "largest p": lambda each: p_value(scores[each.key["set"]].p.max()),
                "RSA between seeds": lambda each: number(agreement[each.key["set"]]),
            }
            blocks += [
                "An embedding is the vector that stands for a word inside the model. Each set holds the corpus's "
                "commonest words of its kinds. The cluster score is the mean silhouette by cosine distance: above "
                "zero, words lie nearer their own kind than the nearest other kind. It is set against 999 shuffles "
                "of the labels, so 0.001 is the smallest p. RSA is the correlation between two seeds' cosines. Trust "
                "these over the pictures: t-SNE can show clumps in noise, and the distances between them mean little.",
                score_table("Cluster scores.", measures, "word set", more),
                *_plots(findings),
            ]
        neighbours = findings.frame("neighbours")
        seed = neighbours.seed.min()
        rows = [
            [word, *(f"{row.neighbour} {row.cosine:.2f}" for row in nearest.itertuples())]
            for word, nearest in neighbours[neighbours.seed == seed].groupby("word", sort=False)
        ]
        header = ["word", *map(str, neighbours["rank"].unique())]
        blocks.append(Table(f"Nearest neighbours by cosine, seed {seed}.", header, rows, 6, folded=True))
        yield Section(cls.title, blocks)


def _plots(findings: Findings) -> Iterator[Plot]:
    word_sets, places, ratings = map(findings.frame, ("word_sets", "tsne", "animacy"))
    for name, pairs in findings.frame("word_similarities").groupby("set", sort=False):
        members, (subject, clusters, heatmaps) = word_sets[word_sets["set"] == name], _SETS[name]
        cosines = pairs.cosine.to_numpy().reshape(len(members), -1)
        word_map = WordMap(dict(zip(members.word, members.label, strict=True)), cosines)
        seed = pairs.seed.iloc[0]
        points = np.array([(row.x, row.y) for row in places.itertuples() if row.set == name])
        title = f"{subject}, seed {seed}"
        if len(points):
            caption = f"Input embeddings of {subject} (the paper's {clusters})."
            yield Plot(
                f"clusters-{name}", title, caption, partial(draw_clusters, word_map=word_map, points=points)
            )
        if len(points) and name == "semantic" and len(ratings):
            caption = "The same map, coloured by rated animacy (the paper's Figure 15)."
            draw = partial(
                draw_animacy, points=points, ratings=dict(zip(ratings.word, ratings.animacy, strict=True))
            )
            yield Plot("animacy", f"animacy, seed {seed}", caption, draw)
        caption = f"Cosine similarities of {subject}{heatmaps}."
        yield Plot(f"heatmap-{name}", title, caption, partial(draw_heatmap, word_map=word_map))
