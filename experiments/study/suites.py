"""The minimal pairs that every condition of a study is scored on."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from data_pipelines import tokenizer_for
from experiments.analysis.pair_sets import suites_at_hand
from experiments.study.plan import Plan
from jaxchild.errors import InputError
from jaxchild.evaluation import Suite
from jaxchild.runs.experiment import Experiment

SHARED_SUFFIX = "-shared"


def study_suites(plan: Plan, asked: Mapping[str, Suite]) -> dict[str, Suite]:
    """Where vocabularies differ, each suite is cut to the pairs that all of them cover, and renamed."""
    readers = {
        (frozenset(each.experiment.vocabulary.words), repr(each.experiment.corpus.tokenizer)): each.experiment
        for each in plan.conditions
        if each.takes_pairs
    }
    if not readers:
        return {}
    experiments = list(readers.values())
    suites = dict(asked) or suites_at_hand(experiments[0].corpus)
    if not suites:
        plan.notices.append("No minimal pairs are scored. `--pairs zorro` downloads Zorro, and scores it.")
    found = {}
    for suite in suites.values():
        covered = _covered(suite, experiments)
        if not covered.pairs:
            problem = f"No pair of '{suite.name}' lies inside every condition's vocabulary."
            if asked:
                raise InputError(f"{problem} Use more speech, or other pairs.")
            plan.notices.append(problem)
        else:
            kept = covered if len(readers) > 1 else suite
            found[kept.name] = kept
    return found


def _covered(suite: Suite, experiments: Sequence[Experiment]) -> Suite:
    pairs = list(suite.pairs)
    # The smallest vocabulary first, which leaves the others least to tokenise.
    for experiment in sorted(experiments, key=lambda each: len(each.vocabulary)):
        knows = _knows(experiment)
        pairs = [pair for pair in pairs if knows(pair.grammatical) and knows(pair.ungrammatical)]
    return Suite(suite.name + SHARED_SUFFIX, tuple(pairs))


def _knows(experiment: Experiment) -> Callable[[str], bool]:
    tokenize = tokenizer_for(experiment.corpus.tokenizer)
    return cache(lambda text: all(token in experiment.vocabulary for token in tokenize(text) or [""]))
