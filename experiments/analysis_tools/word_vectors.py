"""The sets of words whose embeddings are studied, and each seed's vectors for them."""

from collections.abc import Iterable

from data_pipelines.demo import demo_categories
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.pair_sets import is_demo
from experiments.analysis_tools.scoring import Embeddings
from experiments.analysis_tools.systems import System
from jaxchild.evaluation import choose_words
from jaxchild.evaluation.embeddings import Vectors
from jaxchild.evaluation.word_sets import VERB_CATEGORIES


def word_sets_of(evaluation: Evaluation) -> dict[str, dict[str, str]]:
    corpus = evaluation.run.corpus
    defaults = demo_categories() if is_demo(corpus.name, corpus.synthetic) else {}
    categories = evaluation.request.categories or defaults
    sets = choose_words(corpus, evaluation.heard, categories)
    if not evaluation.is_english:
        # The paper's English lists stand in for those not given, and would pick out a few borrowed words.
        has_verbs, has_nouns = (
            any((name in VERB_CATEGORIES) == are_verbs for name in categories) for are_verbs in (True, False)
        )
        fits = {"semantic": has_nouns, "nouns_and_verbs": has_verbs and (has_nouns or "word_classes" in sets)}
        sets = {name: labels for name, labels in sets.items() if fits.get(name, True)}
    return sets


def vectors_by_seed(system: System, words: Iterable[str]) -> dict[int, Vectors]:
    """Empty for a model without embeddings."""
    rows = [system.run.vocabulary.id(word) for word in words]
    return {key["seed"]: vectors[rows] for key, vectors in system.answers(Embeddings()) if vectors.size}
