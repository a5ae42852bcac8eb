"""From a study and its data to checked experiments. Nothing is written or trained here."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from experiments.inputs import corpus_for, features_for
from experiments.study import selection
from experiments.study.spec import Condition, Study
from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.data.features import FOLDER, UNFINISHED_FOLDER, Features
from jaxchild.errors import InputError, unknown_name
from jaxchild.runs.experiment import Experiment


@dataclass(frozen=True, eq=False)
class Planned:
    condition: Condition
    experiment: Experiment
    removed: tuple[Utterance, ...] = ()

    @property
    def name(self) -> str:
        return self.condition.name

    @property
    def slug(self) -> str:
        """The name, as any file system takes it."""
        return re.sub(r"[^\w.=-]+", "-", self.name).strip(".-")[:120] or "condition"

    @property
    def takes_pairs(self) -> bool:
        return "task" not in self.experiment.corpus.provenance


@dataclass(frozen=True)
class _Source:
    condition: Condition
    corpus: Corpus
    features: Features | None


@dataclass
class Plan:
    study: Study
    conditions: list[Planned] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def plan_study(study: Study, data: Sequence[str]) -> Plan:
    plan, sources = Plan(study), list[_Source]()
    opened: dict[object, Corpus] = {}
    if data and all(each.corpus or each.config.architecture.generates_data for each in study.conditions):
        raise InputError(f"No condition of {study.path} would use --data. Leave it out.")
    for condition in study.conditions:
        with _naming(study, condition):
            sources += _sources(condition, data, opened, plan.notices)
    rows = {}
    for source in sources:
        with _naming(study, source.condition):
            if source.condition.name in rows:
                raise InputError(
                    "Another condition has the same name. Rename it, or give each value or child once."
                )
            rows[source.condition.name] = selection.rows_of_child(
                source.corpus, source.condition.selection.child
            )
    sizes = {
        each.condition.name: selection.training_tokens(each.corpus, rows[each.condition.name])
        for each in sources
    }
    smallest = min(
        (sizes[each.condition.name] for each in sources if each.condition.selection.tokens == "smallest"),
        default=0,
    )
    for source in sources:
        name, chosen = source.condition.name, source.condition.selection
        with _naming(study, source.condition):
            budget = round(chosen.share * sizes[name]) if chosen.share else chosen.tokens
            if budget is not None:
                tokens = smallest if isinstance(budget, str) else budget
                rows[name] = selection.within_budget(source.corpus, rows[name], tokens, chosen.draw)
    for source in sources:
        with _naming(study, source.condition):
            plan.conditions.append(
                _planned(source, rows[source.condition.name], _removed(source, sources, rows))
            )
    _check_names(plan)
    return plan


@contextmanager
def _naming(study: Study, condition: Condition) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{study.path}: in the condition '{condition.name}': {error}") from None


def _sources(
    condition: Condition, data: Sequence[str], opened: dict[object, Corpus], notices: list[str]
) -> list[_Source]:
    config = condition.config
    is_srn = config.architecture.generates_data
    paths: Sequence[str | None] = [condition.corpus] if condition.corpus or is_srn or not data else data
    if len(paths) > 1 and not condition.each_child:
        raise InputError("It takes one corpus, and --data was given more than once.")
    found = []
    for path in paths:
        if condition.needs_features and path and not _may_have_features(Path(path)):
            notices.append(
                f"'{condition.name}' is left out: {path} has no image features. `jaxchild features` makes "
                "them."
            )
            return []
        key = (path, config.objective, config.data) if is_srn else path
        if key not in opened:
            corpus = corpus_for(config, path)
            opened[key] = _with_children_and_ages(corpus) if key is None else corpus
        corpus = opened[key]
        source = _Source(condition, corpus, features_for(config, path, corpus))
        found += _by_child(source) if condition.each_child else [source]
    if condition.each_child and len(found) < 2:
        raise InputError("It compares children, and the data has one. Give --data once for each child.")
    return found


def _may_have_features(path: Path) -> bool:
    marks = (FOLDER, UNFINISHED_FOLDER, "dataset_info.json", "*/*/dataset_info.json")
    return any(any(path.glob(mark)) for mark in marks)


def _with_children_and_ages(demo: Corpus) -> Corpus:
    """Made-up ones, so that every shipped study can be tried without data."""
    places = [row / len(demo.utterances) for row in range(len(demo.utterances))]
    utterances = (
        replace(each, child="demo A" if place < 0.5 else "demo B", age_months=18 + 12 * place)
        for each, place in zip(demo.utterances, places, strict=True)
    )
    return replace(demo, utterances=tuple(utterances))


def _by_child(source: _Source) -> list[_Source]:
    corpus, condition = source.corpus, source.condition
    children: Sequence[str | None] = selection.children_of(corpus)
    sources = []
    for child in children if len(children) > 1 else [None]:
        label = child or corpus.name
        name = f"{condition.name} {label}"
        own = replace(
            condition,
            name=name,
            config=replace(condition.config, name=name),
            selection=replace(condition.selection, child=child),
            factors={**condition.factors, "child": label},
        )
        sources.append(_Source(own, corpus, source.features))
    return sources


def _removed(source: _Source, sources: Sequence[_Source], rows: dict[str, selection.Rows]) -> selection.Rows:
    chosen, own = source.condition.selection, rows[source.condition.name]
    if chosen.remove:
        return selection.matching(source.corpus, own, chosen.remove)
    if not chosen.remove_like:
        return []
    removing = {each.condition.name: each for each in sources if each.condition.selection.remove}
    if chosen.remove_like not in removing:
        raise unknown_name("condition with a pattern to remove", chosen.remove_like, removing)
    model = removing[chosen.remove_like]
    if model.corpus is not source.corpus or rows[chosen.remove_like] != own:
        raise InputError(f"It must start from the same utterances as '{chosen.remove_like}'.")
    return selection.matched_sample(source.corpus, own, _removed(model, sources, rows), chosen.draw)


def _planned(source: _Source, rows: selection.Rows, removed: selection.Rows) -> Planned:
    condition, whole, features = source.condition, source.corpus, source.features

    def part(rows: selection.Rows) -> Corpus:
        if len(rows) == len(whole.utterances):
            return whole
        utterances = tuple(whole.utterances[row] for row in rows)
        return replace(whole, utterances=utterances, name=condition.selection.child or whole.name)

    kept = selection.without(rows, removed)
    # A removal keeps the vocabulary, so that every condition is scored on the same items.
    vocabulary = condition.config.vocabulary_of(part(rows))
    experiment = Experiment(
        condition.config, part(kept), features and replace(features, spans=features.spans[kept]), vocabulary
    )
    return Planned(condition, experiment, tuple(whole.utterances[row] for row in removed))


def _check_names(plan: Plan) -> None:
    study, planned = plan.study, {each.name: each for each in plan.conditions}
    if not planned:
        raise InputError(f"{study.path}: {' '.join(plan.notices)}")
    if len({each.slug.casefold() for each in plan.conditions}) < len(planned):
        raise InputError(
            f"{study.path}: two conditions' names differ only in case or punctuation. Rename one."
        )
    left_out = {each.name for each in study.conditions if each.needs_features}
    for each in plan.conditions:
        for name in set(each.condition.compare) - left_out - (planned.keys() - {each.name}):
            with _naming(study, each.condition):
                raise unknown_name("condition to compare with", name, planned.keys() - {each.name})
    if study.reference and study.reference not in planned:
        raise InputError(f"{study.path}: {unknown_name('reference', study.reference, planned)}")
    first = plan.conditions[0].experiment
    if study.choose and not all(
        each.experiment.task and same_measure(each.experiment, first) for each in plan.conditions
    ):
        raise InputError(
            f"{study.path}: choose = true needs networks whose validation losses are comparable: "
            "one vocabulary, one validation split and one objective."
        )


def same_measure(first: Experiment, second: Experiment) -> bool:
    """Whether their held-out losses measure the same thing."""
    objectives = {each.task.template.best.objective if each.task else "causal" for each in (first, second)}
    if len(objectives) > 1 or set(first.vocabulary.words) != set(second.vocabulary.words):
        return False
    held_out = [
        (each.config.data.max_length, each.corpus.sentences("val"), each.corpus.sentences("test"))
        for each in (first, second)
    ]
    return held_out[0] == held_out[1]
