"""A study file, read and checked, with each list of values spread into conditions."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from importlib import resources
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple, get_args

from data_pipelines.srn import TASKS
from experiments.analyses.contract import Option
from experiments.analyses.pair_sets import PUBLIC_SUITES
from experiments.options import task_settings
from experiments.request import all_options, checked_parts, several
from jaxchild.config import SECTIONS, Config, is_settings_file, load_config, setting_names
from jaxchild.data.corpus import Utterance
from jaxchild.data.text import parse_toml, read_text
from jaxchild.errors import InputError, unknown_name
from jaxchild.scoring.ensemble import Ensemble
from jaxchild.scoring.other_models import HF_PREFIX, open_model
from jaxchild.settings import build, checked, flag, flatten, real, whole

SHIPPED = Path(str(resources.files(__package__) / "shipped"))
_TABLE = {"allowed": "a table", "holds": lambda value: isinstance(value, dict)}
_FUNCTION = {"allowed": "a function's name", "holds": lambda value: isinstance(value, str) or callable(value)}


def _are_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) and each for each in value)


def _is_size(value: object) -> bool:
    return value == "smallest" or (type(value) is int and value > 0)


def _text(default: str | None = None) -> Any:
    return checked(default, "text in quotes", lambda value: isinstance(value, str) and bool(value))


@dataclass(frozen=True)
class ConditionKeys:
    """What a condition's table may hold, beside its model's settings. Samples' seeds count up from `draw`."""

    config: str | None = _text()
    corpus: str | None = _text()
    task: str | None = _text()
    compare: Sequence[str] = checked((), "a list of texts", _are_texts)
    each_child: bool = flag(False)
    needs_features: bool = flag(False)
    child: str | None = _text()
    min_age: float | None = real(None, "a number of months, 0 or more", lambda value: value >= 0)
    max_age: float | None = real(None, "a number of months, 0 or more", lambda value: value >= 0)
    tokens: int | str | None = checked(None, 'a whole number, or "smallest"', _is_size)
    share: float | None = real(None, "a number above 0, up to 1", lambda value: 0 < value <= 1)
    draw: int = whole(0, least=0, most=2**32 - 1)
    samples: int = whole(1, most=1000)
    whole_vocabulary: bool = flag(False)
    shared_vocabulary: bool = flag(False)
    remove: str | None = _text()
    remove_class: str | None = _text()
    remove_relation: str | None = _text()
    remove_exact_relation: str | None = _text()
    remove_pattern: str | None = _text()
    remove_list: str | None = _text()
    remove_function: Any = field(default=None, metadata=_FUNCTION)
    remove_like: str | None = _text()
    add: str | None = _text()
    add_count: int | None = whole(None, least=0, optional=True)
    rewrite: Any = field(default=None, metadata=_FUNCTION)
    targets: str | None = _text()

    def __post_init__(self) -> None:
        if self.task and self.corpus:
            raise InputError("It has both a task and a corpus. Keep one.")
        if self.tokens and self.share:
            raise InputError("It has both tokens and share. Keep one.")
        if self.removes and self.remove_like:
            raise InputError("It has both remove_like and something to remove. Keep one.")
        if self.remove_relation and self.remove_exact_relation:
            raise InputError("It has both remove_relation and remove_exact_relation. Keep one.")
        if self.add_count is not None and not self.add:
            raise InputError('add_count needs a file of sentences. Add a line such as: add = "new.txt"')
        for name in ("remove", "targets"):
            try:
                re.compile(getattr(self, name) or "")
            except (re.error, RecursionError, OverflowError) as error:
                raise InputError(f"{name} is not a regular expression: {error}.") from None
        if "\b" in (self.remove or ""):
            raise InputError("Put `remove` in single quotes. In double ones, TOML reads \\b as a backspace.")

    @property
    def removes(self) -> bool:
        return any(self._removed_by.values())

    @property
    def _removed_by(self) -> dict[str, Any]:
        parts = {"pattern": self.remove, "word class": self.remove_class, "relation": self.remove_relation}
        parts |= {"exact relation": self.remove_exact_relation, "dependency pattern": self.remove_pattern}
        return parts | {"list": self.remove_list, "function": self.remove_function}

    @property
    def by_age(self) -> bool:
        return self.min_age is not None or self.max_age is not None

    @property
    def labels(self) -> dict[str, str]:
        """The classes and relations that a removal looks for, by the field of an utterance that has them."""
        layers = {"tags": self.remove_class, "relations": self.remove_relation or self.remove_exact_relation}
        return {layer: asked for layer, asked in layers.items() if asked}

    @property
    def removal(self) -> str:
        """What it removes by, in words."""
        if self.remove_like:
            return f"a random choice, like '{self.remove_like}' in number and length"
        return " and ".join(f"the {kind} '{name_of(own)}'" for kind, own in self._removed_by.items() if own)

    def is_unannotated(self, said: Utterance) -> bool:
        return bool(self.remove_pattern and not said.heads) or not all(getattr(said, e) for e in self.labels)


def name_of(edit: Any) -> str:
    return getattr(edit, "__name__", str(edit))


@dataclass(frozen=True)
class Condition:
    """`factors` are the values that set it apart from the other conditions of its `table` in the file."""

    name: str
    table: str
    config: Config
    keys: ConditionKeys
    factors: Mapping[str, Any]

    @property
    def has_own_data(self) -> bool:
        return bool(self.keys.corpus or self.keys.task or self.config.is_generated)


class Outsider(NamedTuple):
    """A condition that is someone else's model. Its `source` is `hf:NAME`, or the model, opened."""

    name: str
    table: str
    factors: Mapping[str, Any]
    source: str | Ensemble

    def opened(self, cache: Path) -> Ensemble:
        return open_model(self.source, self.name, cache) if isinstance(self.source, str) else self.source


@dataclass(frozen=True)
class StudyKeys:
    """What the top of a study file may hold, beside the analyses' options."""

    description: str = _text("")
    seeds: int = whole(3)
    reference: str | None = _text()
    contrasts: Sequence[Sequence[str]] = checked(
        (),
        'a list of pairs of names, such as [["lstm", "bigram"]]',
        lambda value: isinstance(value, list) and all(_are_texts(pair) and len(pair) == 2 for pair in value),
    )
    detect: float = real(0.02, "a number between 0 and 1", lambda value: 0 < value < 1)
    choose: bool = flag(False)
    cross_children: bool = flag(False)
    details: bool = flag(False)
    published: bool = flag(False)
    skip: Sequence[str] = checked((), "a list of texts", _are_texts)
    all: Any = field(default=None, metadata=_TABLE)
    conditions: Any = field(default=None, metadata=_TABLE)


@dataclass(frozen=True, kw_only=True)
class Study(StudyKeys):
    path: Path
    conditions: tuple[Condition, ...]
    outsiders: tuple[Outsider, ...]
    options: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.path.stem

    def with_samples(self, samples: int) -> "Study":
        """The study with this many samples in each condition that takes a sample."""
        build(ConditionKeys, {"samples": samples})
        changed = (replace(each, keys=replace(each.keys, samples=samples)) for each in self.conditions)
        return replace(self, conditions=tuple(changed))

    def with_outsiders(self, names: Sequence[str], models: Mapping[str, Ensemble]) -> "Study":
        """The study with a condition for each model that `read_compared` opened."""
        if runs := [name for name in names if name not in models]:
            raise InputError(f"{runs[0]} is a run. A study trains its own, so add a condition for it.")
        added = (Outsider(each.name, each.name, {}, each) for each in models.values())
        return replace(self, outsiders=(*self.outsiders, *added))


def shipped_studies() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def study_file(name_or_file: str | os.PathLike[str]) -> Path:
    if is_settings_file(name_or_file):
        return Path(name_or_file)
    if name_or_file not in shipped_studies():
        raise unknown_name("study", str(name_or_file), shipped_studies())
    return SHIPPED / f"{name_or_file}.toml"


def read_study(path: Path, overrides: Mapping[str, Any]) -> Study:
    """Read a study file. Each of `overrides` changes the conditions whose model has that setting."""
    source = read_text(path)
    content = parse_toml(source, str(path))
    with errors_in(f"{path}:"):
        # Here `data` would be taken for what to train on, which `evaluate --data` is not.
        given = [each for each in all_options().values() if each.name in content.keys() - {"data"}]
        options = {each.name: _option(each, content.pop(each.name), path.parent) for each in given}
        keys = build(StudyKeys, content)
        checked_parts(keys.skip)
        if not keys.conditions:
            raise InputError('It has no conditions. Add one, such as [conditions.a] with config = "lstm".')
    spread = list[Condition | Outsider]()
    for name, table in keys.conditions.items():
        with errors_in(f"{path}:{_line_of(name, source)}: in the condition '{name}':"):
            if not isinstance(table, dict):
                raise InputError("It must be a table.")
            spread += _spread(name, _flat(keys.all or {}), _flat(table), overrides, path.parent)
    if not (conditions := tuple(each for each in spread if isinstance(each, Condition))):
        raise InputError(f"{path}: Add a condition with one of our models, whose words choose the items.")
    known = {key for condition in conditions for key in setting_names(condition.config.architecture)}
    if unknown := overrides.keys() - known:
        raise unknown_name("setting", unknown.pop(), known)
    outsiders = tuple(each for each in spread if isinstance(each, Outsider))
    fields: dict[str, Any] = asdict(keys) | {"conditions": conditions}
    return Study(path=path, outsiders=outsiders, options=options, **fields)


@contextmanager
def errors_in(place: str) -> Iterator[None]:
    """Start the message of any `InputError` with the place in the study's file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place} {error}") from None


def _option(option: Option, given: Any, folder: Path) -> Any:
    """The value of an analysis's option, checked as on the command line. Paths are relative to the file."""
    values, choices = several(given) if option.repeats else [given], get_args(option.kind)
    kinds = {float: (int, float), bool: (bool,), int: (int,)}.get(option.kind, (str,))
    if wrong := [each for each in values if type(each) not in kinds or (choices and each not in choices)]:
        allowed = " or ".join(f'"{each}"' for each in choices) or f"what {option.flag} takes"
        raise InputError(f"{option.name} must be {allowed}, not {wrong[0]!r}.")
    if option.kind is Path:
        values = [each if each in PUBLIC_SUITES else _beside(folder, each) for each in values]
    return values if option.repeats else values[0]


def _flat(table: Mapping[str, Any]) -> dict[str, Any]:
    # `flatten` is for configs, and drops their name.
    return flatten(table) | {key: table[key] for key in table.keys() & {"name"}}


def _spread(
    name: str, shared: dict[str, Any], own: dict[str, Any], overrides: Mapping[str, Any], folder: Path
) -> Iterator[Condition | Outsider]:
    """One condition for each combination of the lists among the `shared` keys and its `own`."""
    is_outsider = all(str(each).startswith(HF_PREFIX) for each in several(own.get("config")) or [""])
    if is_outsider and len(own) > 1:
        raise InputError("A Hugging Face model is not trained here, so it takes no key but config.")
    # The keys of [all] say how to train, so they do not apply to someone else's model.
    table = own if is_outsider else shared | own
    varied = [key for key in table if key != "compare" and key not in overrides]
    lists = {key: table[key] for key in varied if isinstance(table[key], list)}
    if empty := [key for key, values in lists.items() if not values]:
        raise InputError(f"{empty[0]} is an empty list. Give it values.")
    for values in product(*lists.values()):
        factors = dict(zip(lists, values, strict=True))
        chosen = table | factors
        title = " ".join([name, *(f"{key.rpartition('.')[2]}={value}" for key, value in factors.items())])
        if (config := str(chosen.get("config"))).startswith(HF_PREFIX):
            beside = _beside(folder, config.removeprefix(HF_PREFIX))
            yield Outsider(title, name, factors, HF_PREFIX + beside if Path(beside).exists() else config)
        else:
            yield Condition(title, name, *_config_and_keys(chosen, overrides, folder), factors)


def _config_and_keys(
    table: Mapping[str, Any], overrides: Mapping[str, Any], folder: Path
) -> tuple[Config, ConditionKeys]:
    settings = {key: value for key, value in table.items() if key.partition(".")[0] in SECTIONS}
    keys = build(ConditionKeys, {key: value for key, value in table.items() if key not in settings})
    if keys.config is None:
        raise InputError('It names no model. Add a line such as: config = "lstm"')
    preset = _beside(folder, keys.config) if is_settings_file(keys.config) else keys.config
    if keys.corpus and keys.corpus != "ud-childes":
        keys = replace(keys, corpus=_beside(folder, keys.corpus))
    if keys.task and keys.task not in TASKS:
        keys = replace(keys, task=_beside(folder, keys.task))
    is_file = (keys.remove_pattern or "").lower().endswith(".json")
    for name in filter(table.get, ["add", "remove_list", *(["remove_pattern"] if is_file else [])]):
        keys = replace(keys, **{name: _beside(folder, table[name])})  # type: ignore[arg-type]
    unchanged = load_config(preset)
    changes = {key: None if value == "none" else value for key, value in settings.items()}
    changes |= {key: overrides[key] for key in setting_names(unchanged.architecture) if key in overrides}
    return load_config(preset, changes | task_settings(unchanged, keys.task)), keys


def _beside(folder: Path, path: str) -> str:
    return str(folder / Path(path).expanduser())


def _line_of(name: str, source: str) -> int:
    heading = re.compile(rf"""\s*\[\s*conditions\s*\.\s*["']?{re.escape(name)}["']?\s*[.\]]""")
    return next((number for number, line in enumerate(source.split("\n"), 1) if heading.match(line)), 1)


def named_contrasts(names: Sequence[str], every: Sequence[Condition | Outsider]) -> list[tuple[str, str]]:
    """The pairs of conditions that one entry of the file's `contrasts` stands for.

    A name is a condition's, or a table's, which stands for all its conditions. Two tables are matched on the
    factors that they share, such as the child. A table against itself gives every pair of its conditions.
    """
    known = {label for each in every for label in (each.name, each.table)}
    if unknown := set(names) - known:
        raise unknown_name("condition to contrast", unknown.pop(), known)
    first, second = ([each for each in every if name in (each.name, each.table)] for name in names)
    pairs = list(combinations(first, 2) if names[0] == names[1] else product(first, second))
    if names[0] != names[1] and all(each.table in names for each in (*first, *second)):
        pairs = [(one, other) for one, other in pairs if _agree(one.factors, other.factors)]
    if not (kept := [(one.name, other.name) for one, other in pairs if one is not other]):
        raise InputError(
            f"The contrast of '{names[0]}' with '{names[1]}' has no two conditions to compare. "
            f"Choose from: {', '.join(each.name for each in every)}."
        )
    return kept


def _agree(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return all(one[key] == other[key] for key in one.keys() & other.keys())
