"""From a study and its data to checked experiments. Nothing is written or trained here."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from experiments.study.contrasts import named_contrasts
from experiments.study.inputs import Input, Planned
from experiments.study.sources import sources_of
from experiments.study.spec import Condition, Study
from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError, unknown_name
from jaxchild.runs.experiment import Experiment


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
    def reference(self) -> str:
        return self.study.reference or next(iter(self.conditions))


def plan_study(study: Study, data: Sequence[str | Corpus], stored: Sequence[Path] = ()) -> Plan:
    """`stored` has the folders of the runs that the study has already."""
    if data and all(
        each.keys.corpus or each.keys.task or each.config.architecture.generates_data
        for each in study.conditions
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
        for name in set(each.keys.compare) - left_out - others:
            with _naming(study, each):
                raise unknown_name("condition to compare with", name, others)
    with _naming(study):
        if max(Counter(each.slug.casefold() for each in plan.runs).values()) > 1:
            raise InputError("two conditions' names differ only in case or punctuation. Rename one.")
        if plan.reference not in plan.conditions:
            raise unknown_name("reference", plan.reference, plan.conditions)
        plan.contrasts = named_contrasts(study.contrasts, conditions, left_out)
        if study.reference or not study.contrasts:
            named = set(map(frozenset, plan.contrasts))
            usual = [(name, plan.reference) for name in plan.conditions if name != plan.reference]
            plan.contrasts += [pair for pair in usual if frozenset(pair) not in named]
        first = plan.runs[0].experiment
        if study.choose and not all(
            each.experiment.task and same_loss(each.experiment, first) for each in plan.runs
        ):
            raise InputError(
                "choose = true needs networks whose validation losses are comparable: "
                "one vocabulary, one validation split and one objective."
            )


def same_loss(first: Experiment, second: Experiment) -> bool:
    one, other = (
        (
            each.config.objective,
            each.config.architecture.mixes_losses(each.config.model),
            set(each.vocabulary.words),
            each.config.data.max_length,
            each.corpus.sentences("val"),
        )
        for each in (first, second)
    )
    return one == other
