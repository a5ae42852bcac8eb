"""From a study and its data to checked experiments on the same test items. Nothing is written or trained."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from data_pipelines import tokenizer_for
from experiments.analyses.contract import Request
from experiments.analyses.pairs import PAIRS, SHARED_SUFFIX, names_at_hand, stored_suite, suite_at_hand
from experiments.analyses.regions import SUITES
from experiments.request import check_before_training
from experiments.results.tables import grouped
from experiments.results.wording import listed, plain
from experiments.study.inputs import Data, Input, Planned, inputs_of, slug_of
from experiments.study.spec import Condition, Outsider, Study, errors_in, named_contrasts
from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation import Suite, select_pairs
from jaxchild.evaluation.word_classes import is_english
from jaxchild.runs.experiment import Experiment
from jaxchild.scoring.cache import digest

_MOST_NAMED = 4


@dataclass
class Plan:
    """`conditions` maps each name to its runs, one for each sample. `contrasts` are pairs of those names."""

    study: Study
    conditions: dict[str, list[Planned]] = field(default_factory=dict)
    contrasts: list[tuple[str, str]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    request: Request = field(default_factory=dict)
    skip: Sequence[str] = ()

    @property
    def runs(self) -> list[Planned]:
        return [run for runs in self.conditions.values() for run in runs]

    @property
    def all_conditions(self) -> list[Condition | Outsider]:
        return [*(runs[0].condition for runs in self.conditions.values()), *self.study.outsiders]

    @property
    def reference(self) -> str:
        return self.study.reference or next(iter(self.conditions))

    def choose_tests(self, request: Request, skip: Sequence[str]) -> None:
        """Refuse what no run can use, and give all runs the same minimal pairs."""
        if PAIRS.key in request and "pairs" in skip:
            raise InputError("This study skips pairs, but is given some. Leave one or the other out.")
        check_before_training(request, [each.experiment for each in self.runs], str(self.study.path))
        readers = [each for each in self.runs if each.takes_pairs]
        self.request, self.skip = request, skip
        if readers and "pairs" not in skip:
            self.request = {**request, **_shared_pairs(readers, request, self.notices)}
        if self.study.outsiders and not (readers and (self.request.get(PAIRS.key) or SUITES.key in request)):
            raise InputError(
                f"{self.study.path}: '{self.study.outsiders[0].name}' takes only minimal pairs and suites, "
                "beside a language model of ours. Give --pairs or --suite."
            )


def plan_study(study: Study, data: Data, stored: Sequence[Path] = ()) -> Plan:
    """`stored` has the folders of the runs that the study has already."""
    if data and all(each.has_own_data for each in study.conditions):
        raise InputError(f"No condition of {study.path} would use --data. Leave it out.")
    plan, inputs, opened = Plan(study), dict[str, Input](), dict[object, Corpus]()
    for condition in study.conditions:
        with errors_in(f"{study.path}: in the condition '{condition.name}':"):
            for each in inputs_of(condition, data, opened, plan.notices, stored):
                if inputs.setdefault(each.condition.name, each) is not each:
                    raise InputError("Two have the same name. Rename one, or give each value or child once.")
    if not inputs:
        raise InputError(f"{study.path}: {' '.join(plan.notices)}")
    left_out = {each.name for each in study.conditions if each.keys.needs_features} - inputs.keys()
    for name, each in inputs.items():
        with errors_in(f"{study.path}: in the condition '{name}':"):
            plan.conditions[name] = each.runs(inputs)
            if unknown := set(each.keys.compare) - left_out - (others := inputs.keys() - {name}):
                raise unknown_name("condition to compare with", unknown.pop(), others)
        plan.notices += each.cautions()
    with errors_in(f"{study.path}:"):
        _check(plan)
        plan.contrasts = _contrasts(plan, left_out)
    return plan


def _check(plan: Plan) -> None:
    names = [each.name for each in plan.runs] + [each.name for each in plan.study.outsiders]
    if len({slug_of(name).casefold() for name in names}) < len(names):
        raise InputError("Two conditions' names are the same, apart from case or punctuation. Rename one.")
    if plan.study.choose:
        tests = {each.experiment.task and validation_test(each.experiment) for each in plan.runs}
        if len(tests) > 1 or None in tests:
            raise InputError(
                "choose = true needs networks whose validation losses are comparable: "
                "one vocabulary, one validation split and one objective."
            )


def _contrasts(plan: Plan, left_out: set[str]) -> list[tuple[str, str]]:
    """Those that the file names, and those with the reference. No pair comes twice, in either order."""
    study, names = plan.study, [each.name for each in plan.all_conditions]
    if plan.reference not in names:
        raise unknown_name("reference", plan.reference, names)
    asked = (each for each in study.contrasts if left_out.isdisjoint(each))
    pairs = [pair for each in asked for pair in named_contrasts(each, plan.all_conditions)]
    # Someone else's model is contrasted with every one of ours, unless the file says with which.
    unnamed = [each.name for each in study.outsiders if not any(each.name in pair for pair in pairs)]
    if study.reference or not study.contrasts:
        pairs += [(name, plan.reference) for name in names if name != plan.reference]
    pairs += [(name, ours) for name in unnamed for ours in plan.conditions]
    return [same[0] for same in grouped(pairs, frozenset).values()]


def validation_test(experiment: Experiment) -> str:
    """A digest that is equal for runs whose validation losses are comparable."""
    config, words = experiment.config, sorted(experiment.vocabulary.words)
    mixed, sentences = config.architecture.mixes_losses(config.model), experiment.corpus.sentences("val")
    return digest(config.objective, float(mixed), words, config.data.max_length, sentences)


def _shared_pairs(runs: Sequence[Planned], request: Request, notices: list[str]) -> Request:
    """Return the part of a request that gives these runs the same pairs, and note what each suite loses.

    Where vocabularies differ, a suite is renamed, and only the pairs that all of them cover are kept.
    """
    # The smallest vocabulary first, which leaves the others least to tokenise.
    by_size = sorted((each.experiment for each in runs), key=lambda each: len(each.vocabulary))
    readers = {(frozenset(each.vocabulary.words), repr(each.corpus.tokenizer)): each for each in by_size}
    unheard, asked = {word for each in runs for word in each.unheard_words}, PAIRS.of(request, {}).values()
    # The suites at hand are in English.
    in_english = all(each.corpus.synthetic or is_english(each.vocabulary.words) for each in by_size)
    corpus = runs[0].experiment.corpus
    at_hand = names_at_hand(corpus.name, corpus.synthetic) if in_english else []
    if not (asked or at_hand):
        cure = "`--pairs zorro` downloads Zorro" if in_english else "Give `--pairs` in the corpus's language"
        notices.append(f"No minimal pairs are scored. {cure}.")
    stored: dict[str, Any] = {}
    for suite in asked or map(suite_at_hand, at_hand):
        covered, apart = _covered(suite, readers.values(), unheard)
        if not covered:
            problem = f"No pair of '{suite.name}' has only words that every condition knows and has heard."
            if asked:
                raise InputError(f"{problem} Use more speech, or other pairs.")
            notices.append(problem)
            continue
        if len(readers) > 1 or unheard:
            notices.append(_coverage(suite, covered, apart))
        if len(readers) > 1:
            stored |= stored_suite(replace(suite, name=suite.name + SHARED_SUFFIX, layout="table"), covered)
        else:
            stored |= stored_suite(suite)
    return {PAIRS.key: stored, "unheard_words": sorted(unheard)}


def _covered(suite: Suite, readers: Iterable[Experiment], unheard: set[str]) -> tuple[list[int], set[int]]:
    """The places of the pairs that every vocabulary covers, and of those that hold an `unheard` word."""
    places, apart = list(range(len(suite.pairs))), set[int]()
    for each in readers:
        try:
            kept = select_pairs(suite, each.vocabulary, tokenizer_for(each.corpus.tokenizer), among=places)
        except InputError:
            return [], set()
        places = list(kept.places)
        words = (pair.grammatical + pair.ungrammatical for pair in kept.pairs)
        apart |= {place for place, own in zip(places, words, strict=True) if not unheard.isdisjoint(own)}
    return places, apart.intersection(places)


def _coverage(suite: Suite, covered: Sequence[int], apart: set[int]) -> str:
    paradigms = dict.fromkeys(pair[:2] for pair in suite.pairs)
    kept = Counter(suite.pairs[place][:2] for place in covered if place not in apart)
    text = (
        f"{suite.name}: the conditions share {kept.total():,} of {len(suite.pairs):,} pairs, in "
        f"{len(kept)} of {len(paradigms)} paradigms."
    )
    if apart:
        text += f" {len(apart):,} more hold a word that some condition never heard, and are scored apart."
    if lost := [plain(paradigm) for phenomenon, paradigm in paradigms if (phenomenon, paradigm) not in kept]:
        text += f" Left without a pair: {listed(lost, _MOST_NAMED)}."
    return text
