"""The embeddings: word sets, cluster scores, neighbours, agreement between seeds, and the export."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from data_pipelines import tokenizer_for
from data_pipelines.demo import demo_categories
from experiments.analyses.contract import WANG, Analysis, Evaluation, Option
from experiments.analyses.embedding_figures import word_set_plots
from experiments.analyses.pairs import is_demo
from experiments.results.findings import Findings
from experiments.results.helper import shared
from experiments.results.measures import Measure
from experiments.results.page import Block, Table, score_table
from experiments.results.tables import Rows
from experiments.results.wording import mean_and_sd, number, p_value
from jaxchild.errors import InputError
from jaxchild.evaluation import animacy, choose_words, read_animacy, read_categories, tsne, write_word2vec
from jaxchild.evaluation import embeddings as judge
from jaxchild.evaluation.spelling import lower_case, word_in
from jaxchild.evaluation.word_sets import VERB_CATEGORIES
from jaxchild.runs.run import Run
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import OurModels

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

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._word_sets = word_sets_of(evaluation)

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        # An n-gram has no embeddings, and a grammar's words no meanings to cluster by.
        config = evaluation.run.config
        return super().applies(evaluation) and config.train is not None and not config.is_generated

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
            path = self.evaluation.folder.new_file(f"embeddings/{mark}seed-{seed}.txt")
            write_word2vec(path, vectors, words)
            rows = (
                {"word": word, "rank": rank, "neighbour": neighbour, "cosine": cosine}
                for word, nearest in judge.neighbour_lists(vectors, words, targets, 5).items()
                for rank, (neighbour, cosine) in enumerate(nearest, 1)
            )
            yield Rows.of("neighbours", rows, model=view.name, seed=seed)

    def _word_set_rows(self, name: str, labels: dict[str, str]) -> Iterator[Rows]:
        own, words, kinds = self.evaluation.own, list(labels), list(labels.values())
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
            yield from word_set_plots(findings, name, SET_NAMES[name])
        seed, neighbours = next(iter(findings.groups("neighbours", "seed").items()))
        rows = [
            [word, *(f"{row.neighbour} {row.cosine:.2f}" for row in nearest.itertuples())]
            for word, nearest in neighbours.groupby("word", sort=False)
        ]
        header = ["word", *map(str, neighbours["rank"].unique())]
        yield Table(f"Nearest neighbours by cosine, in seed {seed}.", header, rows, 6, folded=True)
