"""The analyses of the papers, for any model. They take arrays, words or a scoring function, and no JAX."""

# ruff: noqa: F401

from jaxchild.evaluation.acquisition import acquisition_step, compare_acquisition
from jaxchild.evaluation.cloze import make_clozes, score_clozes, top_fillers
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
from jaxchild.evaluation.objection import objection_pairs, score_objection
from jaxchild.evaluation.pairs import score_pairs, select_pairs
from jaxchild.evaluation.region_suites import read_region_suite
from jaxchild.evaluation.regions import judge_regions, score_regions
from jaxchild.evaluation.scoring import sentence_scorer
from jaxchild.evaluation.six_way import read_six_way, score_six_way, six_way_items
from jaxchild.evaluation.statistics import compare_scores, holm, mean_score, seeds_needed
from jaxchild.evaluation.suites import Suite, read_suite
from jaxchild.evaluation.transformations import exact_match, judge_question, judge_tense
from jaxchild.evaluation.trials import Trial, make_trials, read_trials, score_trials
from jaxchild.evaluation.word_sets import (
    animacy,
    choose_words,
    read_acquisition_ages,
    read_animacy,
    read_categories,
)

# Every function and class above is public.
__all__ = sorted(name for name, value in globals().items() if callable(value))
