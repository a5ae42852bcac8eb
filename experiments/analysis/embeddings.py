"""The embeddings: word sets, cluster scores, neighbours, agreement between seeds, and the export."""

from collections.abc import Iterable, Sequence

from data_pipelines.demo import demo_categories
from experiments.analysis.findings import Findings, WordMap
from experiments.analysis.pairs import is_demo
from experiments.analysis.request import Request
from experiments.analysis.systems import System
from jaxchild.evaluation import animacy, choose_words, cluster_score, tsne, write_word2vec
from jaxchild.evaluation.embeddings import Vectors, neighbour_lists, seed_agreement
from jaxchild.runs.run import Run

WordSets = dict[str, dict[str, str]]
_NEEDS = {
    "nouns_and_verbs": "It needs nouns, and verbs from the lists. Give your own with `--categories FILE`.",
    "word_classes": "It needs a tagged corpus (see `jaxchild prepare --help`).",
    "semantic": "The corpus has too few of the listed nouns. Give your own with `--categories FILE`.",
}


def word_sets_of(run: Run, request: Request) -> WordSets:
    categories = request.categories or (demo_categories() if is_demo(run.corpus) else {})
    return choose_words(run.corpus, run.vocabulary, categories)


def vectors_of(system: System, words: Iterable[str]) -> Vectors:
    return system.model.embeddings[[system.model.vocabulary.id(word) for word in words]]


def analyse_embeddings(run: Run, seeds: Sequence[System], request: Request, findings: Findings) -> None:
    word_sets = word_sets_of(run, request)
    for name in [name for name in _NEEDS if name not in word_sets]:
        findings.skip(f"Word set '{name}'", _NEEDS[name])
    plotted = list(dict.fromkeys(word for labels in word_sets.values() for word in labels))
    targets = plotted or [word for word in run.vocabulary.words if word in run.vocabulary][:50]
    for system in seeds:
        name = f"embeddings/{'SYNTHETIC-' if run.corpus.synthetic else ''}seed-{system.seed}.txt"
        write_word2vec(findings.new_file(name), system.model.embeddings, run.vocabulary.words)
        for word, nearest in neighbour_lists(
            system.model.embeddings, run.vocabulary.words, targets, 5
        ).items():
            findings.tables["neighbours"] += [
                {**system.key, "word": word, "rank": rank, "neighbour": neighbour, "cosine": cosine}
                for rank, (neighbour, cosine) in enumerate(nearest, 1)
            ]
    for name, labels in word_sets.items():
        with findings.attempt(f"Word set '{name}'"):
            _score_word_set(name, labels, seeds, findings)
    if not request.animacy:
        findings.skip("Animacy", "Give VanArsdall and Blunt's norms (osf.io/4t3cu) with `--animacy FILE`.")
    elif "semantic" in word_sets:
        with findings.attempt("Animacy"):
            ratings = animacy(word_sets["semantic"], request.animacy)
            findings.tables["animacy"] += [
                {"word": word, "animacy": rating} for word, rating in ratings.items()
            ]
    else:
        findings.skip("Animacy", "It is shown for the word set 'semantic'.")


def _score_word_set(name: str, labels: dict[str, str], seeds: Sequence[System], findings: Findings) -> None:
    by_seed = {system.seed: vectors_of(system, labels) for system in seeds if system.seed is not None}
    size = {"set": name, "words": len(labels), "labels": len(set(labels.values()))}
    for system, (seed, vectors) in zip(seeds, by_seed.items(), strict=True):
        score = cluster_score(vectors, list(labels.values()))
        findings.tables["cluster_scores"].append({**system.key, **size, **score._asdict()})
        findings.metrics[seed][f"clusters/{name}/silhouette"] = score.silhouette
    findings.tables["word_sets"] += [
        {"set": name, "word": word, "label": label} for word, label in labels.items()
    ]
    findings.tables["seed_agreement"].append(
        {"set": name, "seeds": len(seeds), "rsa": seed_agreement(by_seed)}
    )
    seed, vectors = next(iter(by_seed.items()))
    findings.word_maps[name] = WordMap(seed, labels, vectors)
    with findings.attempt("t-SNE"):
        findings.tables["tsne"] += [
            {**seeds[0].key, "set": name, "word": word, "x": x, "y": y}
            for word, (x, y) in zip(labels, tsne(vectors).tolist(), strict=True)
        ]
