"""The minimal pairs that every condition of a study is scored on, and what that costs of each suite."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from data_pipelines import tokenizer_for
from experiments.analysis_tools.pair_sets import suites_at_hand
from experiments.analysis_tools.request import Request
from experiments.analysis_tools.wording import plain
from experiments.study.plan import Plan
from jaxchild.errors import InputError
from jaxchild.evaluation import Suite
from jaxchild.evaluation.spelling import tokens_in
from jaxchild.evaluation.word_classes import is_english
from jaxchild.runs.experiment import Experiment

SHARED_SUFFIX = "-shared"
_MOST_NAMED = 25


def with_shared_pairs(plan: Plan, request: Request) -> Request:
    """Return the request with the same items for every run, and note in the plan what each suite loses.

    Where vocabularies differ, a suite is renamed, and only the pairs that all of them cover are kept.
    """
    runs = [each for each in plan.runs if each.takes_pairs]
    if not runs:
        return replace(request, suites={})
    readers = {
        (frozenset(each.experiment.vocabulary.words), repr(each.experiment.corpus.tokenizer)): each.experiment
        for each in runs
    }
    # The smallest vocabulary first, which leaves the others least to tokenise.
    experiments = sorted(readers.values(), key=lambda each: len(each.vocabulary))
    unheard = {word for each in runs for word in each.unheard_words}
    # The suites at hand are in English.
    in_english = all(each.corpus.synthetic or is_english(each.vocabulary.words) for each in experiments)
    asked = request.suites or (suites_at_hand(runs[0].experiment.corpus) if in_english else {})
    if not asked:
        cure = (
            "`--pairs zorro` downloads Zorro, and scores it"
            if in_english
            else "Give `--pairs` in the corpus's language"
        )
        plan.notices.append(f"No minimal pairs are scored. {cure}.")
    suites, kept_pairs = {}, {}
    for suite in asked.values():
        covered = _covered(suite, range(len(suite.pairs)), experiments, set())
        heard = _covered(suite, covered, experiments, unheard) if unheard else covered
        if not heard:
            problem = f"No pair of '{suite.name}' has only words that every condition knows and has heard."
            if request.suites and not covered:
                raise InputError(f"{problem} Use more speech, or other pairs.")
            if not covered:
                plan.notices.append(problem)
                continue
        if len(experiments) > 1 or unheard:
            plan.notices.append(_coverage(suite, covered, heard))
        if len(experiments) > 1:
            suite = Suite(suite.name + SHARED_SUFFIX, suite.pairs)
            kept_pairs[suite.name] = covered
        suites[suite.name] = suite
    return replace(request, suites=suites, kept_pairs=kept_pairs, unheard_words=sorted(unheard))


def _covered(
    suite: Suite, places: Sequence[int], experiments: Sequence[Experiment], barred: set[str]
) -> list[int]:
    for experiment in experiments:
        known = experiment.vocabulary
        texts = (text for place in places for text in suite.pairs[place][2:])
        tokens = tokens_in(known, texts, tokenizer_for(experiment.corpus.tokenizer))
        allowed = {word for word in known.words if word in known} - barred
        firsts: dict[tuple[object, ...], int] = {}
        for place in places:
            phenomenon, paradigm, *sentences = suite.pairs[place]
            good, bad = (tokens[text] for text in sentences)
            # As in `select_pairs`, so that no condition leaves out a pair that the others keep.
            if good and bad and good != bad and allowed.issuperset(good + bad):
                firsts.setdefault((phenomenon, paradigm, good, bad), place)
        places = list(firsts.values())
    return list(places)


def _coverage(suite: Suite, covered: Sequence[int], heard: Sequence[int]) -> str:
    paradigms = Counter(pair[:2] for pair in suite.pairs)
    kept = Counter(suite.pairs[place][:2] for place in heard)
    lost = [plain(paradigm) for phenomenon, paradigm in paradigms if (phenomenon, paradigm) not in kept]
    text = (
        f"{suite.name}: the conditions share {len(heard):,} of {len(suite.pairs):,} pairs, in {len(kept)} of "
        f"{len(paradigms)} paradigms."
    )
    if apart := len(covered) - len(heard):
        text += f" {apart:,} more hold a word that some condition never heard, and are scored apart."
    if lost:
        more = f" and {len(lost) - _MOST_NAMED} more" * (len(lost) > _MOST_NAMED)
        text += f" Left without a pair: {', '.join(lost[:_MOST_NAMED])}{more}."
    return text
