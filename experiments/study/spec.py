"""A study file, read and checked, with each list of values spread into conditions."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Any

from experiments.evaluating import check_parts
from experiments.study.selection import Selection
from jaxchild.config import SECTIONS, Config, load_config, setting_names
from jaxchild.data.text import read_text
from jaxchild.errors import InputError, unknown_name
from jaxchild.settings import flatten

_SHIPPED = Path(str(resources.files(__package__) / "shipped"))
Rule = tuple[str, Callable[[Any], bool]]
_TEXT: Rule = ("text in quotes", lambda value: isinstance(value, str) and bool(value))
_FLAG: Rule = ("true or false", lambda value: isinstance(value, bool))
_TABLE: Rule = ("a table", lambda value: isinstance(value, dict))
_TEXTS: Rule = ("a list of texts", lambda value: isinstance(value, list) and all(map(_TEXT[1], value)))
_STUDY_KEYS: dict[str, Rule] = {
    "description": _TEXT,
    "seeds": ("a whole number from 1", lambda value: type(value) is int and value > 0),
    "reference": _TEXT,
    "choose": _FLAG,
    "details": _FLAG,
    "published": _FLAG,
    "pairs": _TEXTS,
    "skip": _TEXTS,
    "all": _TABLE,
    "conditions": _TABLE,
}
_SELECTION_KEYS: dict[str, Rule] = {
    "child": _TEXT,
    "tokens": (
        'a whole number, or "smallest"',
        lambda value: value == "smallest" or (type(value) is int and value > 0),
    ),
    "share": ("a number above 0, up to 1", lambda value: type(value) in (int, float) and 0 < value <= 1),
    "remove": _TEXT,
    "remove_like": _TEXT,
    "draw": ("a whole number from 0", lambda value: type(value) is int and 0 <= value < 2**32),
}
_CONDITION_KEYS: dict[str, Rule] = {
    "config": _TEXT,
    "corpus": _TEXT,
    "compare": _TEXTS,
    "each_child": _FLAG,
    "needs_features": _FLAG,
    **_SELECTION_KEYS,
}


@dataclass(frozen=True)
class Condition:
    """`factors` are the values that set it apart from the others of its table."""

    name: str
    config: Config
    selection: Selection
    factors: Mapping[str, Any]
    corpus: str | None = None
    compare: tuple[str, ...] = ()
    each_child: bool = False
    needs_features: bool = False


@dataclass(frozen=True)
class Study:
    path: Path
    conditions: tuple[Condition, ...]
    description: str = ""
    seeds: int = 3
    reference: str | None = None
    choose: bool = False
    details: bool = False
    published: bool = False
    pairs: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.path.stem


def shipped_studies() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def study_file(name_or_file: str) -> Path:
    if name_or_file.lower().endswith(".toml"):
        return Path(name_or_file)
    if name_or_file not in shipped_studies():
        raise unknown_name("study", name_or_file, shipped_studies())
    return _SHIPPED / f"{name_or_file}.toml"


def read_study(path: Path, overrides: Mapping[str, Any]) -> Study:
    """Each of `overrides` changes the conditions whose model has that setting."""
    text = read_text(path)
    try:
        content = tomllib.loads(text)
        _check_keys(content, _STUDY_KEYS)
        check_parts(content.get("skip", ()))
        if not content.get("conditions"):
            raise InputError(
                'It has no conditions. Add a table such as [conditions.lstm], with config = "lstm".'
            )
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    common, conditions = _flat(content.pop("all", {})), list[Condition]()
    for name, table in content.pop("conditions").items():
        try:
            if not isinstance(table, dict):
                raise InputError("It must be a table.")
            conditions += _spread(name, common | _flat(table), overrides, path.parent)
        except InputError as error:
            raise InputError(f"{path}:{_line_of(name, text)}: in the condition '{name}': {error}") from None
    known = {key for condition in conditions for key in setting_names(condition.config.architecture)}
    for key in overrides.keys() - known:
        raise unknown_name("setting", key, known)
    pairs = [
        given if given in ("zorro", "blimp") else _beside(path.parent, given)
        for given in content.pop("pairs", ())
    ]
    return Study(path, tuple(conditions), pairs=tuple(pairs), skip=tuple(content.pop("skip", ())), **content)


def _flat(table: Mapping[str, Any]) -> dict[str, Any]:
    # `flatten` is for configs, and drops their name.
    return flatten(table) | {key: table[key] for key in table.keys() & {"name"}}


def _check_keys(table: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    for key, value in table.items():
        if key not in rules:
            raise unknown_name("key", key, rules)
        if not rules[key][1](value):
            raise InputError(f"{key} must be {rules[key][0]}, not {value!r}.")


def _spread(
    name: str, table: dict[str, Any], overrides: Mapping[str, Any], folder: Path
) -> Iterator[Condition]:
    lists = {
        key: values
        for key, values in table.items()
        if isinstance(values, list) and key != "compare" and key not in overrides
    }
    for key in (key for key, values in lists.items() if not values):
        raise InputError(f"{key} is an empty list. Give it values.")
    for values in product(*lists.values()):
        factors = dict(zip(lists, values, strict=True))
        settings = {
            key: value for key, value in (table | factors).items() if key.partition(".")[0] in SECTIONS
        }
        own = {key: value for key, value in (table | factors).items() if key not in settings}
        _check_keys(own, _CONDITION_KEYS)
        if "config" not in own:
            raise InputError('It names no model. Add a line such as: config = "lstm"')
        preset = own.pop("config")
        preset = _beside(folder, preset) if preset.lower().endswith(".toml") else preset
        known = setting_names(load_config(preset, {}).architecture)
        changes = {key: None if value == "none" else value for key, value in settings.items()}
        config = load_config(
            preset, changes | {key: value for key, value in overrides.items() if key in known}
        )
        selection = Selection(**{key: own.pop(key) for key in _SELECTION_KEYS if key in own})
        if "corpus" in own and own["corpus"] != "ud-childes":
            own["corpus"] = _beside(folder, own["corpus"])
        title = " ".join([name, *(f"{key.rpartition('.')[2]}={value}" for key, value in factors.items())])
        yield Condition(
            title,
            replace(config, name=title),
            selection,
            factors,
            compare=tuple(own.pop("compare", ())),
            **own,
        )


def _beside(folder: Path, path: str) -> str:
    return str(folder / Path(path).expanduser())


def _line_of(name: str, text: str) -> int:
    heading = re.compile(rf"""\s*\[\s*conditions\s*\.\s*["']?{re.escape(name)}["']?\s*[.\]]""")
    return next((number for number, line in enumerate(text.split("\n"), 1) if heading.match(line)), 1)
