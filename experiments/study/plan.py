"""From a study and its data to checked experiments on the same test items. Nothing is written or trained."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from data_pipelines.editing import check_not_tested, constructions
from experiments.analyses.contract import Request
from experiments.analyses.other_speech import SPEECH, stored_speech
from experiments.analyses.pair_sets import (
    SHARED_SUFFIX,
    fitting,
    names_at_hand,
    stored_suite,
    suite_at_hand,
    tokenizer_of,
)
from experiments.analyses.pairs import PAIRS
from experiments.analyses.regions import SUITES
from experiments.request import check_before_training
from experiments.results.tables import grouped
from experiments.results.wording import listed, plain
from experiments.study.choice import candidates
from experiments.study.inputs import Data, Input, Planned, inputs_of, slug_of
from experiments.study.spec import Condition, Outsider, Study, errors_in, named_contrasts
from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation import Suite, agreement_pairs, select_pairs
from jaxchild.evaluation.agreement import OWN_PAIRS
from jaxchild.evaluation.word_classes import is_english
from jaxchild.models.contract import CausalModel
from jaxchild.runs.experiment import Experiment
from jaxchild.runs.run import HELD_OUT
from jaxchild.scoring.loading import OneModel
from jaxchild.scoring.our_models import OurModels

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
    inputs: dict[str, Input] = field(default_factory=dict)

    @property
    def runs(self) -> list[Planned]:
        return [run for runs in self.conditions.values() for run in runs]

    @property
    def all_conditions(self) -> list[Condition | Outsider]:
        return [*(runs[0].condition for runs in self.conditions.values()), *self.study.outsiders]

    @property
    def reference(self) -> str:
        return self.study.reference or next(iter(self.conditions))

    @cached_property
    def targets(self) -> dict[str, tuple[str, str]]:
        """By condition, a name and a regular expression for the paradigms that its edit should affect."""
        found = {}
        for name, each in self.inputs.items():
            edited = self.inputs[each.keys.remove_like].condition if each.keys.remove_like else each.condition
            if edited.keys.targets:
                found[name] = edited.keys.targets, edited.keys.targets
            elif ready := constructions().get(edited.keys.remove_pattern or ""):
                found[name] = str(edited.keys.remove_pattern), ready["targets"]
        return found

    @cached_property
    def leads_with_bits(self) -> bool:
        """Whether bits per word take the place of perplexity, which cannot compare different units."""
        causal = [each.experiment.vocabulary for each in self.runs if each.experiment.is_a(CausalModel)]
        return len(set(causal)) > 1 and (self.study.choose or any(each.is_open for each in causal))

    def choose_tests(self, request: Request, skip: Sequence[str]) -> None:
        """Refuse what no run can use, and give all runs the same minimal pairs."""
        if PAIRS.key in request and "pairs" in skip:
            raise InputError("This study skips pairs, but is given some. Leave one or the other out.")
        if self.study.cross_children:
            request = {**request, SPEECH.key: self._childrens_speech()}
        check_before_training(request, [each.experiment for each in self.runs], str(self.study.path))
        readers = [each for each in self.runs if each.takes_pairs]
        self.request, self.skip = request, skip
        added = {word for each in self.inputs.values() for word in each.added_words}
        if readers and "pairs" not in skip:
            self.request = {**request, **_shared_pairs(readers, request, self.notices, added)}
        self.request = {**self.request, "added_words": sorted(added)} if added else self.request
        if self.targets or any(each.additions for each in self.inputs.values()):
            self._check_edits()
        if self.study.outsiders and not (readers and (self.request.get(PAIRS.key) or SUITES.key in request)):
            raise InputError(
                f"{self.study.path}: '{self.study.outsiders[0].name}' takes only minimal pairs and suites, "
                "beside a language model of ours. Give --pairs or --suite."
            )

    def _check_edits(self) -> None:
        """Notice an edit that no paradigm tests, and refuse an added sentence that is a test item."""
        # The corpus's own pairs are held-out speech, against which additions have been checked.
        suites = (suite for suite in PAIRS.of(self.request, {}).values() if suite.name != OWN_PAIRS)
        pairs = [pair for suite in suites for pair in suite.pairs]
        for name, pattern in dict.fromkeys(self.targets.values()):
            if not any(re.search(pattern, paradigm) for paradigm in {pair.paradigm for pair in pairs}):
                self.notices.append(f"No paradigm is a target of '{name}'. Give --pairs that test it.")
        regions = (own.values() for suite in SUITES.of(self.request, ()) for own in suite.sentences.values())
        tests = chain(chain.from_iterable(pair[2:] for pair in pairs), map(" ".join, regions))
        check_not_tested((entry for each in self.inputs.values() for entry in each.additions.items()), tests)

    def _childrens_speech(self) -> dict[str, Any]:
        runs = (own[0] for own in self.conditions.values() if own[0].condition.keys.each_child)
        corpora = {each.condition.factors["child"]: each.experiment.corpus for each in runs}
        if not corpora:
            raise InputError(f"{self.study.path}: cross_children needs a condition with each_child = true.")
        return {child: own for child, corpus in corpora.items() for own in stored_speech(corpus).values()}


def plan_study(study: Study, data: Data, stored: Sequence[Path] = ()) -> Plan:
    """`stored` has the folders of the runs that the study has already."""
    if data and all(each.has_own_data for each in study.conditions):
        raise InputError(f"No condition of {study.path} would use --data. Leave it out.")
    inputs, opened = dict[str, Input](), dict[object, Corpus]()
    plan = Plan(study, inputs=inputs)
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
            plan.notices += each.cautions(inputs)
    with errors_in(f"{study.path}:"):
        _check(plan)
        plan.contrasts = _contrasts(plan, left_out)
    return plan


def _check(plan: Plan) -> None:
    names = [each.name for each in plan.runs] + [each.name for each in plan.study.outsiders]
    if len({slug_of(name).casefold() for name in names}) < len(names):
        raise InputError("Two conditions' names are the same, apart from case or punctuation. Rename one.")
    if plan.study.choose:
        candidates(plan.conditions)


def _contrasts(plan: Plan, left_out: set[str]) -> list[tuple[str, str]]:
    """Those that the file names, and those with the reference. No pair comes twice, in either order."""
    study, names = plan.study, [each.name for each in plan.all_conditions]
    if plan.reference not in names:
        raise unknown_name("reference", plan.reference, names)
    asked = (each for each in study.contrasts if left_out.isdisjoint(each))
    pairs = [pair for each in asked for pair in named_contrasts(each, plan.all_conditions)]
    # Someone else's model is contrasted with every one of ours, unless the file says with which.
    unnamed = [each.name for each in study.outsiders if not any(each.name in pair for pair in pairs)]
    # A study that chooses has its winners for references, once they are known.
    if study.reference or not (study.contrasts or study.choose):
        pairs += [(name, plan.reference) for name in names if name != plan.reference]
    pairs += [(name, ours) for name in unnamed for ours in plan.conditions]
    return [same[0] for same in grouped(pairs, frozenset).values()]


def _shared_pairs(runs: Sequence[Planned], request: Request, notices: list[str], added: set[str]) -> Request:
    """Return the part of a request that gives these runs the same pairs, and note what each suite loses.

    Where vocabularies differ, a suite is renamed, and only the pairs that all of them cover are kept. Models
    of subwords or characters cover every pair, unless they stand beside a model of whole words.
    """
    # The smallest vocabulary first, which leaves the others least to tokenise.
    by_size = sorted((each.experiment for each in runs), key=lambda each: len(each.vocabulary.whole_words))
    words = {each: frozenset(each.vocabulary.whole_words.words) for each in by_size}
    readers = grouped(by_size, lambda each: (words[each], repr(each.corpus.tokenizer))).values()
    unheard, asked = {word for each in runs for word in each.unheard_words}, PAIRS.of(request, {}).values()
    spells = [each.vocabulary.is_open for each in by_size]
    shared = frozenset.intersection(*words.values())
    if is_open := all(spells):
        unheard |= frozenset.union(*words.values()) - shared
    unheard -= added
    # The suites at hand are in English.
    in_english = all(e.corpus.synthetic or is_english(e.vocabulary.whole_words.words) for e in by_size)
    corpus, stored = runs[0].experiment.corpus, _own_pairs(by_size, shared - unheard, notices)
    suites = list(asked or map(suite_at_hand, names_at_hand(corpus.name, corpus.synthetic, in_english)))
    if not (suites or stored):
        cure = "`--pairs zorro` downloads Zorro" if in_english else "Give `--pairs` in the corpus's language"
        notices.append(f"No minimal pairs are scored. {cure}.")
    for suite in suites:
        covered, apart, too_long = _covered(suite, readers, unheard, is_open)
        notices += too_long
        if not covered:
            problem = f"No pair of '{suite.name}' has only words that every condition knows and has heard."
            if suite in asked:
                raise InputError(f"{problem} Use more speech, or other pairs.")
            notices.append(problem)
            continue
        is_cut = not is_open and (len(readers) > 1 or any(spells))
        if not is_open and (is_cut or unheard):
            notices.append(_coverage(suite, covered, apart))
        if is_cut:
            suite = replace(suite, name=suite.name + SHARED_SUFFIX, layout="table")
        stored |= stored_suite(suite, covered if is_cut or too_long else None)
    return {PAIRS.key: stored, "unheard_words": sorted(unheard)}


def _own_pairs(runs: Sequence[Experiment], known: Container[str], notices: list[str]) -> dict[str, Any]:
    """Agreement pairs for runs that share their held-out speech, of sentences that none of them heard."""
    first, *others = {each.corpus.fingerprint: each.corpus for each in runs}.values()
    if first.synthetic or any(each.split(name) != first.split(name) for each in others for name in HELD_OUT):
        return {}
    training = Counter(first.split("train"))
    for each in others:
        training |= Counter(each.split("train"))
    held_out = (each for each in first.utterances if each.split != "train")
    together = replace(first, utterances=(*training.elements(), *held_out))
    try:
        return stored_suite(agreement_pairs(together, known))
    except InputError as error:
        notices.append(f"No agreement pairs are made from the corpus. {error}")
        return {}


def _covered(
    suite: Suite, readers: Iterable[Sequence[Experiment]], unheard: set[str], is_open: bool
) -> tuple[list[int], set[int], list[str]]:
    """The places of the pairs that every model can take, and of those that hold an `unheard` word.

    The models in each list of `readers` know the same words. Last come notices of pairs that are too long.
    """
    places, apart, too_long = list(range(len(suite.pairs))), set[int](), list[str]()
    for same in readers:
        vocabulary = same[0].vocabulary if is_open else same[0].vocabulary.whole_words
        tokenize = tokenizer_of(suite, same[0].corpus.tokenizer)
        try:
            kept = select_pairs(suite, vocabulary, tokenize, among=places)
        except InputError:
            return [], set(), too_long
        for each in same:
            # Its settings say what it can take, so it needs no weights.
            model = OurModels(each.config.name, (), OneModel(each.config.model, dict), each.vocabulary)
            kept, problem = fitting(kept, model)
            too_long += filter(None, [problem])
        places = list(kept.places)
        words = (pair.grammatical + pair.ungrammatical for pair in kept.pairs)
        apart |= {place for place, own in zip(places, words, strict=True) if not unheard.isdisjoint(own)}
    return places, apart.intersection(places), too_long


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
