"""The sets of words whose embeddings are studied, and each seed's vectors for them."""

from collections.abc import Iterable

from data_pipelines.demo import demo_categories
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.pair_sets import is_demo
from experiments.analysis_tools.scoring import Embeddings
from experiments.analysis_tools.systems import System
from jaxchild.evaluation import choose_words
from jaxchild.evaluation.embeddings import Vectors


def word_sets_of(evaluation: Evaluation) -> dict[str, dict[str, str]]:
    corpus = evaluation.run.corpus
    defaults = demo_categories() if is_demo(corpus.name, corpus.synthetic) else {}
    return choose_words(corpus, evaluation.heard, evaluation.request.categories or defaults)


def vectors_by_seed(system: System, words: Iterable[str]) -> dict[int, Vectors]:
    """Empty for a model without embeddings."""
    rows = [system.run.vocabulary.id(word) for word in words]
    return {key["seed"]: vectors[rows] for key, vectors in system.answers(Embeddings()) if vectors.size}
