"""The analyses of the papers, for any model. They take arrays, words or a scoring function, and no JAX."""

from jaxchild.evaluation.acquisition import acquisition_step, compare_acquisition
from jaxchild.evaluation.agreement import agreement_pairs
from jaxchild.evaluation.attribution import fit_on_fresh_halves, group_effects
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
from jaxchild.evaluation.probe import probe_answers, probe_items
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

__all__ = [
    "Suite",
    "Trial",
    "acquisition_step",
    "agreement_pairs",
    "animacy",
    "check_comparable",
    "choose_words",
    "cluster_score",
    "compare_acquisition",
    "compare_scores",
    "cosine_similarities",
    "dendrogram_linkage",
    "exact_match",
    "fit_on_fresh_halves",
    "group_effects",
    "holm",
    "judge_question",
    "judge_regions",
    "judge_tense",
    "loss_by_class",
    "loss_by_word",
    "loss_differences",
    "make_clozes",
    "make_trials",
    "mean_score",
    "nearest_neighbours",
    "objection_pairs",
    "perplexity",
    "probe_answers",
    "probe_items",
    "read_acquisition_ages",
    "read_animacy",
    "read_categories",
    "read_region_suite",
    "read_six_way",
    "read_suite",
    "read_trials",
    "rsa",
    "rsa_between",
    "score_clozes",
    "score_objection",
    "score_pairs",
    "score_regions",
    "score_six_way",
    "score_trials",
    "seeds_needed",
    "select_pairs",
    "sentence_scorer",
    "six_way_items",
    "top_fillers",
    "tsne",
    "write_word2vec",
]
