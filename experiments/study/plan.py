"""From a study and its data to checked experiments that take the same test items. Nothing is written or trained."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from data_pipelines import tokenizer_for
from experiments.analyses.contract import Request
from experiments.analyses.pairs import PAIRS, SHARED_SUFFIX, names_at_hand, stored_suite, suite_at_hand
from experiments.results.wording import listed, plain
from experiments.study.inputs import Input, Planned, sources_of
from experiments.study.spec import Condition, Study, named_contrasts
from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation import Suite, select_pairs
from jaxchild.evaluation.word_classes import is_english
from jaxchild.runs.experiment import Experiment
from jaxchild.scoring.cache import digest

_MOST_NAMED = 25


@dataclass
class Plan:
    """`conditions` maps each name to its runs, one for each sample. `contrasts` are pairs of those names."""

    study: Study
    conditions: dict[str, list[Planned]] = field(default_factory=dict)
    contrasts: list[tuple[str, str]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @property
    def runs(self) -> list[Planned]:
        return [run for runs in self.conditions.values() for run in runs]

    @property
    def names(self) -> list[str]:
        """Those of all the conditions, with other people's models last."""
        return [*self.conditions, *(each.name for each in self.study.outsiders)]

    @property
    def reference(self) -> str:
        return self.study.reference or next(iter(self.conditions))


def plan_study(study: Study, data: Sequence[str | Corpus], stored: Sequence[Path] = ()) -> Plan:
    """`stored` has the folders of the runs that the study has already."""
    if data and all(
        each.keys.corpus or each.keys.task or each.config.is_generated for each in study.conditions
    ):
        raise InputError(f"No condition of {study.path} would use --data. Leave it out.")
    plan, inputs, opened = Plan(study), dict[str, Input](), dict[object, Corpus]()
    for condition in study.conditions:
        with _naming(study, condition):
            for source in sources_of(condition, data, opened, plan.notices, stored):
                if source.condition.name in inputs:
                    raise InputError(
                        "Another condition has the same name. Rename it, or give each value or child once."
                    )
                inputs[source.condition.name] = Input(source, inputs)
    if not inputs:
        raise InputError(f"{study.path}: {' '.join(plan.notices)}")
    for name, each in inputs.items():
        with _naming(study, each.source.condition):
            plan.conditions[name] = each.runs()
        plan.notices += each.cautions()
    _check(plan)
    return plan


@contextmanager
def _naming(study: Study, condition: Condition | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        place = f" in the condition '{condition.name}':" if condition else ""
        raise InputError(f"{study.path}:{place} {error}") from None


def _check(plan: Plan) -> None:
    study, conditions = plan.study, [runs[0].condition for runs in plan.conditions.values()]
    left_out = {each.name for each in study.conditions if each.keys.needs_features} - plan.conditions.keys()
    for each in conditions:
        others = plan.conditions.keys() - {each.name}
        if unknown := set(each.keys.compare) - left_out - others:
            with _naming(study, each):
                raise unknown_name("condition to compare with", unknown.pop(), others)
    with _naming(study):
        names = [*(each.slug for each in plan.runs), *(each.name for each in study.outsiders)]
        if len(set(map(str.casefold, names))) < len(names):
            raise InputError("two conditions' names differ only in case or punctuation. Rename one.")
        if plan.reference not in plan.names:
            raise unknown_name("reference", plan.reference, plan.names)
        plan.contrasts = named_contrasts(study.contrasts, [*conditions, *study.outsiders], left_out)
        if study.reference or not study.contrasts:
            named = set(map(frozenset, plan.contrasts))
            usual = [(name, plan.reference) for name in plan.names if name != plan.reference]
            plan.contrasts += [pair for pair in usual if frozenset(pair) not in named]
        losses = {
            each.experiment.task and validation_test(each.experiment) for each in plan.runs if study.choose
        }
        if len(losses) > 1 or None in losses:
            raise InputError(
                "choose = true needs networks whose validation losses are comparable: "
                "one vocabulary, one validation split and one objective."
            )


def validation_test(experiment: Experiment) -> str:
    """A digest that is equal for runs whose validation losses are comparable."""
    config, words = experiment.config, sorted(experiment.vocabulary.words)
    mixed = config.architecture.mixes_losses(config.model)
    return digest(
        config.objective, float(mixed), words, config.data.max_length, experiment.corpus.sentences("val")
    )


def with_shared_pairs(plan: Plan, request: Request) -> Request:
    """Return the request with the same pairs for every run, and note in the plan what each suite loses.

    Where vocabularies differ, a suite is renamed, and only the pairs that all of them cover are kept.
    """
    runs, asked = [each for each in plan.runs if each.takes_pairs], PAIRS.of(request, {}).values()
    if not runs:
        return request
    readers = {
        (frozenset(each.experiment.vocabulary.words), repr(each.experiment.corpus.tokenizer)): each.experiment
        for each in runs
    }
    # The smallest vocabulary first, which leaves the others least to tokenise.
    experiments = sorted(readers.values(), key=lambda each: len(each.vocabulary))
    unheard, corpus = {word for each in runs for word in each.unheard_words}, runs[0].experiment.corpus
    # The suites at hand are in English.
    in_english = all(each.corpus.synthetic or is_english(each.vocabulary.words) for each in experiments)
    at_hand = names_at_hand(corpus.name, corpus.synthetic) if in_english else []
    if not (asked or at_hand):
        cure = (
            "`--pairs zorro` downloads Zorro, and scores it"
            if in_english
            else "Give `--pairs` in the corpus's language"
        )
        plan.notices.append(f"No minimal pairs are scored. {cure}.")
    stored: dict[str, Any] = {}
    for suite in asked or map(suite_at_hand, at_hand):
        covered, apart = _covered(suite, experiments, unheard)
        if not covered:
            problem = f"No pair of '{suite.name}' has only words that every condition knows and has heard."
            if asked:
                raise InputError(f"{problem} Use more speech, or other pairs.")
            plan.notices.append(problem)
            continue
        if len(experiments) > 1 or unheard:
            plan.notices.append(_coverage(suite, covered, apart))
        if len(experiments) > 1:
            stored |= stored_suite(replace(suite, name=suite.name + SHARED_SUFFIX, layout="table"), covered)
        else:
            stored |= stored_suite(suite)
    return {**request, PAIRS.key: stored, "unheard_words": sorted(unheard)}


def _covered(
    suite: Suite, experiments: Sequence[Experiment], unheard: set[str]
) -> tuple[list[int], set[int]]:
    """The places of the pairs that every vocabulary covers, and of those that hold an `unheard` word."""
    places, apart = list(range(len(suite.pairs))), set[int]()
    for experiment in experiments:
        try:
            kept = select_pairs(
                suite, experiment.vocabulary, tokenizer_for(experiment.corpus.tokenizer), among=places
            )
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
        f"{suite.name}: the conditions share {kept.total():,} of {len(suite.pairs):,} pairs, in {len(kept)} of "
        f"{len(paradigms)} paradigms."
    )
    if apart:
        text += f" {len(apart):,} more hold a word that some condition never heard, and are scored apart."
    if lost := [plain(paradigm) for phenomenon, paradigm in paradigms if (phenomenon, paradigm) not in kept]:
        text += f" Left without a pair: {listed(lost, _MOST_NAMED)}."
    return text
