"""A study file, read and checked, with each list of values spread into conditions."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Any, get_args

from data_pipelines.srn import TASKS
from experiments.analysis_tools.request import PUBLIC_SUITES
from experiments.evaluating import check_parts
from experiments.inputs import task_settings
from experiments.study.selection import Selection, text
from jaxchild.config import SECTIONS, Config, is_settings_file, load_config, setting_names
from jaxchild.data.text import parse_toml, read_text
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation.pair_files import First
from jaxchild.settings import build, checked, flag, flatten, real, whole

SHIPPED = Path(str(resources.files(__package__) / "shipped"))
_TABLE = {"allowed": "a table", "holds": lambda value: isinstance(value, dict)}
_FIRST = {"allowed": '"grammatical" or "ungrammatical"', "holds": lambda value: value in get_args(First)}


def _are_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) and each for each in value)


def _texts() -> Any:
    return checked((), "a list of texts", _are_texts)


@dataclass(frozen=True)
class ConditionKeys(Selection):
    """What a condition's table may hold, beside its model's settings."""

    config: str | None = text()
    corpus: str | None = text()
    task: str | None = text()
    compare: Sequence[str] = _texts()
    each_child: bool = flag(False)
    needs_features: bool = flag(False)


@dataclass(frozen=True)
class Condition:
    """`factors` are the values that set it apart from the other conditions of its `table` in the file."""

    name: str
    table: str
    config: Config
    keys: ConditionKeys
    factors: Mapping[str, Any]


@dataclass(frozen=True)
class StudyKeys:
    """What the top of a study file may hold."""

    description: str = text("")
    seeds: int = whole(3)
    reference: str | None = text()
    contrasts: Sequence[Sequence[str]] = checked(
        (),
        'a list of pairs of names, such as [["lstm", "bigram"]]',
        lambda value: isinstance(value, list) and all(_are_texts(pair) and len(pair) == 2 for pair in value),
    )
    detect: float = real(0.02, "a number between 0 and 1", lambda value: 0 < value < 1)
    choose: bool = flag(False)
    details: bool = flag(False)
    published: bool = flag(False)
    pairs: Sequence[str] = _texts()
    first: Any = field(default=None, metadata=_FIRST)
    suites: Sequence[str] = _texts()
    skip: Sequence[str] = _texts()
    all: Any = field(default=None, metadata=_TABLE)
    conditions: Any = field(default=None, metadata=_TABLE)


@dataclass(frozen=True, kw_only=True)
class Study(StudyKeys):
    path: Path
    conditions: tuple[Condition, ...]

    @property
    def name(self) -> str:
        return self.path.stem

    def with_samples(self, samples: int) -> "Study":
        """The study with this many samples in each condition that takes a sample."""
        build(Selection, {"samples": samples})
        changed = (replace(each, keys=replace(each.keys, samples=samples)) for each in self.conditions)
        return replace(self, conditions=tuple(changed))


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
    try:
        keys = build(StudyKeys, content)
        check_parts(keys.skip)
        if not keys.conditions:
            raise InputError(
                'It has no conditions. Add a table such as [conditions.lstm], with config = "lstm".'
            )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    conditions = list[Condition]()
    for name, table in keys.conditions.items():
        try:
            if not isinstance(table, dict):
                raise InputError("It must be a table.")
            conditions += _spread(name, _flat(keys.all or {}) | _flat(table), overrides, path.parent)
        except InputError as error:
            raise InputError(f"{path}:{_line_of(name, source)}: in the condition '{name}': {error}") from None
    known = {key for condition in conditions for key in setting_names(condition.config.architecture)}
    for key in overrides.keys() - known:
        raise unknown_name("setting", key, known)
    pairs = [given if given in PUBLIC_SUITES else _beside(path.parent, given) for given in keys.pairs]
    found: dict[str, Any] = {"pairs": pairs, "suites": [_beside(path.parent, given) for given in keys.suites]}
    found["conditions"] = tuple(conditions)
    return Study(path=path, **asdict(keys) | found)


def _flat(table: Mapping[str, Any]) -> dict[str, Any]:
    # `flatten` is for configs, and drops their name.
    return flatten(table) | {key: table[key] for key in table.keys() & {"name"}}


def _spread(
    name: str, table: dict[str, Any], overrides: Mapping[str, Any], folder: Path
) -> Iterator[Condition]:
    """One condition for each combination of the table's lists."""
    lists = {
        key: values
        for key, values in table.items()
        if isinstance(values, list) and key != "compare" and key not in overrides
    }
    for key in (key for key, values in lists.items() if not values):
        raise InputError(f"{key} is an empty list. Give it values.")
    for values in product(*lists.values()):
        factors = dict(zip(lists, values, strict=True))
        chosen = table | factors
        settings = {key: value for key, value in chosen.items() if key.partition(".")[0] in SECTIONS}
        keys = build(ConditionKeys, {key: value for key, value in chosen.items() if key not in settings})
        if keys.config is None:
            raise InputError('It names no model. Add a line such as: config = "lstm"')
        if keys.corpus and keys.corpus != "ud-childes":
            keys = replace(keys, corpus=_beside(folder, keys.corpus))
        if keys.task and keys.corpus:
            raise InputError("It has both a task and a corpus. Keep one.")
        if keys.task and keys.task not in TASKS:
            keys = replace(keys, task=_beside(folder, keys.task))
        preset = str(keys.config)
        preset = _beside(folder, preset) if is_settings_file(preset) else preset
        known = setting_names(load_config(preset).architecture)
        changes = {key: None if value == "none" else value for key, value in settings.items()}
        changes |= {key: value for key, value in overrides.items() if key in known}
        changes |= task_settings(load_config(preset), keys.task)
        title = " ".join([name, *(f"{key.rpartition('.')[2]}={value}" for key, value in factors.items())])
        yield Condition(title, name, load_config(preset, changes), keys, factors)


def _beside(folder: Path, path: str) -> str:
    return str(folder / Path(path).expanduser())


def _line_of(name: str, source: str) -> int:
    heading = re.compile(rf"""\s*\[\s*conditions\s*\.\s*["']?{re.escape(name)}["']?\s*[.\]]""")
    return next((number for number, line in enumerate(source.split("\n"), 1) if heading.match(line)), 1)
