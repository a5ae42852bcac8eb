"""The analyses of Wang et al. (2023), for any model. They take arrays or a scoring function, and no JAX."""

from jaxchild.evaluation.blanks import top_fillers
from jaxchild.evaluation.cloze import score_clozes
from jaxchild.evaluation.cloze_items import make_clozes
from jaxchild.evaluation.embeddings import (
    cluster_score,
    cosine_similarities,
    dendrogram_linkage,
    nearest_neighbours,
    rsa,
    rsa_between,
    tsne,
    write_word2vec,
)
from jaxchild.evaluation.losses import (
    check_comparable,
    loss_by_class,
    loss_by_word,
    loss_differences,
    perplexity,
)
from jaxchild.evaluation.norms import animacy, read_animacy, read_categories
from jaxchild.evaluation.pairs import score_pairs, select_pairs
from jaxchild.evaluation.scoring import sentence_scorer
from jaxchild.evaluation.suites import Suite, read_suite
from jaxchild.evaluation.word_sets import choose_words

__all__ = [
    "Suite",
    "animacy",
    "check_comparable",
    "choose_words",
    "cluster_score",
    "cosine_similarities",
    "dendrogram_linkage",
    "loss_by_class",
    "loss_by_word",
    "loss_differences",
    "make_clozes",
    "nearest_neighbours",
    "perplexity",
    "read_animacy",
    "read_categories",
    "read_suite",
    "rsa",
    "rsa_between",
    "score_clozes",
    "score_pairs",
    "select_pairs",
    "sentence_scorer",
    "top_fillers",
    "tsne",
    "write_word2vec",
]
