"""The embeddings: word sets, cluster scores, neighbours, agreement between seeds, and the export."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from experiments.analysis_tools.blocks import Block, Plot, Section, Table
from experiments.analysis_tools.cache import digest
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.measures import Measure
from experiments.analysis_tools.scoring import Embeddings
from experiments.analysis_tools.sources import WANG
from experiments.analysis_tools.systems import System
from experiments.analysis_tools.tidy import Read, Rows, Schema
from experiments.analysis_tools.word_vectors import vectors_by_seed, word_sets_of
from experiments.analysis_tools.wording import mean_and_sd, number, p_value
from experiments.figures.embeddings import WordMap, draw_animacy, draw_clusters, draw_heatmap
from experiments.figures.helper import shared
from jaxchild.errors import InputError
from jaxchild.evaluation import animacy, cluster_score, cosine_similarities, tsne, write_word2vec
from jaxchild.evaluation.embeddings import neighbour_lists, seed_agreement, silhouette

WORD_SETS = Schema("word_sets", set=str, word=str, label=str)
SCORES = Schema(
    "cluster_scores", model=str, seed=int, set=str, words=int, labels=int, silhouette=float,
    shuffled_mean=float, shuffled_95=float, p=float,
)  # fmt: skip
AGREEMENT = Schema("seed_agreement", set=str, seeds=int, rsa=float)
NEIGHBOURS = Schema("neighbours", model=str, seed=int, word=str, rank=int, neighbour=str, cosine=float)
SIMILARITIES = Schema("word_similarities", model=str, seed=int, set=str, word=str, other=str, cosine=float)
TSNE = Schema("tsne", model=str, seed=int, set=str, word=str, x=float, y=float)
ANIMACY = Schema("animacy", word=str, animacy=float)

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


class WordEmbeddings(Analysis):
    name, title = "embeddings", "Embeddings"
    tables = WORD_SETS, SCORES, AGREEMENT, NEIGHBOURS, SIMILARITIES, TSNE, ANIMACY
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
        architecture = evaluation.run.config.architecture
        return super().applies(evaluation) and not (architecture.is_baseline or architecture.generates_data)

    @property
    def systems(self) -> list[System]:
        return [self.evaluation.own]

    def questions(self, system: System) -> list[Embeddings]:
        return [Embeddings()]

    def measures(self, system: System) -> Iterator[Measure]:
        for name, labels in self._word_sets.items():
            if not (by_seed := vectors_by_seed(system, labels)):
                return
            with self.evaluation.notices.attempt(f"Word set '{name}'"):
                yield Measure.of(
                    system,
                    [[silhouette(vectors, list(labels.values()))] for vectors in by_seed.values()],
                    metric=f"clusters/{name}/silhouette",
                    label=f"cluster score, {_SETS[name][0]}",
                    items=digest(sorted(labels.items())),
                    unit="words",
                    count=len(labels),
                    scale="index",
                )

    def rows(self) -> Iterator[Rows]:
        notices, ratings = self.evaluation.notices, self.evaluation.request.animacy
        yield from self._neighbour_rows()
        for name in _SETS:
            if name not in self._word_sets:
                notices.skip(f"Word set '{name}'", _NEEDS[name])
                continue
            with notices.attempt(f"Word set '{name}'"):
                yield from self._word_set_rows(name, self._word_sets[name])
        with notices.attempt("Animacy"):
            if not ratings:
                raise InputError("Give VanArsdall and Blunt's norms (osf.io/4t3cu) with `--animacy FILE`.")
            if "semantic" not in self._word_sets:
                raise InputError("It is shown for the word set 'semantic'.")
            rated = animacy(self._word_sets["semantic"], ratings)
            yield ANIMACY.rows(word=list(rated), animacy=list(rated.values()))

    def _neighbour_rows(self) -> Iterator[Rows]:
        """Each seed's neighbours. Its vectors are exported on the way."""
        words, mark = self.run.vocabulary.words, "SYNTHETIC-" * self.run.corpus.synthetic
        plotted = list(dict.fromkeys(word for labels in self._word_sets.values() for word in labels))
        targets = plotted or [word for word in words if word in self.run.vocabulary][:50]
        for key, vectors in self.evaluation.own.answers(Embeddings()):
            if not vectors.size:
                raise InputError("The model has no table of input embeddings.")
            write_word2vec(
                self.evaluation.folder.new_file(f"embeddings/{mark}seed-{key['seed']}.txt"), vectors, words
            )
            for word, nearest in neighbour_lists(vectors, words, targets, 5).items():
                neighbours, cosines = [name for name, _ in nearest], [cosine for _, cosine in nearest]
                ranks = range(1, len(nearest) + 1)
                yield NEIGHBOURS.rows(**key, word=word, rank=ranks, neighbour=neighbours, cosine=cosines)

    def _word_set_rows(self, name: str, labels: dict[str, str]) -> Iterator[Rows]:
        own, words, kinds = self.evaluation.own, list(labels), list(labels.values())
        by_seed = vectors_by_seed(own, words)
        scores = {seed: cluster_score(vectors, kinds) for seed, vectors in by_seed.items()}
        agreement = seed_agreement(by_seed)
        yield WORD_SETS.rows(set=name, word=words, label=kinds)
        yield AGREEMENT.rows(set=name, seeds=len(by_seed), rsa=agreement)
        size = {"set": name, "words": len(words), "labels": len(set(kinds))}
        for seed, score in scores.items():
            yield SCORES.rows(model=own.label, seed=seed, **size, **score._asdict())
        seed, vectors = next(iter(by_seed.items()))
        key, (rows, columns) = (
            {"model": own.label, "seed": seed, "set": name},
            zip(*product(words, words), strict=True),
        )
        yield SIMILARITIES.rows(**key, word=rows, other=columns, cosine=cosine_similarities(vectors).ravel())
        with self.evaluation.notices.attempt("t-SNE"):
            x, y = shared([partial(tsne, vectors)])[0].result().T
            yield TSNE.rows(**key, word=words, x=x, y=y)

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        scores, neighbours = read(SCORES), read(NEIGHBOURS)
        agreement = read(AGREEMENT).set_index("set").rsa
        rows = [
            [
                _SETS[name][0],
                str(seeds.words.iloc[0]),
                str(seeds.labels.iloc[0]),
                *(
                    mean_and_sd(seeds[column], 3, 1)
                    for column in ("silhouette", "shuffled_mean", "shuffled_95")
                ),
                p_value(seeds.p.max()),
                number(agreement[name]),
            ]
            for name, seeds in scores.groupby("set", sort=False)
        ]
        header = [
            "word set",
            "words",
            "kinds",
            "cluster score",
            "shuffled: mean",
            "shuffled: 95th percentile",
        ]
        introduction = (
            "Each set holds the corpus's commonest words of its kinds. The cluster score is the mean "
            "silhouette by cosine distance: above zero, words lie nearer their own kind than the nearest "
            "other kind. It is set against 999 shuffles of the labels, so 0.001 is the smallest p. Trust "
            "it over the pictures: t-SNE can show clumps in noise, and the distances between its clumps "
            "mean little."
        )
        blocks: list[Block] = [
            introduction if rows else None,
            Table(
                "Is there structure? Means over seeds (SD).",
                [*header, "largest p", "RSA between seeds"],
                rows,
            ),
            *_plots(read),
        ]
        seed = neighbours.seed.min()
        rows = [
            [word, *(f"{row.neighbour} {row.cosine:.2f}" for row in nearest.itertuples())]
            for word, nearest in neighbours[neighbours.seed == seed].groupby("word", sort=False)
        ]
        header = ["word", *map(str, neighbours["rank"].unique())]
        blocks.append(Table(f"Nearest neighbours by cosine, seed {seed}.", header, rows, 6, folded=True))
        yield Section(cls.title, blocks)


def _plots(read: Read) -> Iterator[Plot]:
    word_sets, places, ratings = read(WORD_SETS), read(TSNE), read(ANIMACY)
    for name, pairs in read(SIMILARITIES).groupby("set", sort=False):
        members, (subject, clusters, heatmaps) = word_sets[word_sets["set"] == name], _SETS[name]
        cosines = pairs.cosine.to_numpy().reshape(len(members), -1)
        word_map = WordMap(dict(zip(members.word, members.label, strict=True)), cosines)
        points, seed = places.loc[places["set"] == name, ["x", "y"]].to_numpy(), pairs.seed.iloc[0]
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
