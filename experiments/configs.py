"""From `--config` and `--set` to a checked config."""

import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from jaxchild.errors import InputError, unknown_name
from jaxchild.settings import Config

_PRESETS = resources.files("experiments") / "presets"
SECTIONS = ("model", "train", "data")


def preset_names() -> list[str]:
    return sorted(
        entry.name.removesuffix(".toml") for entry in _PRESETS.iterdir() if entry.name.endswith(".toml")
    )


def load_config(name_or_file: str, assignments: Sequence[str] = ()) -> Config:
    return changed_config(name_or_file, parse_assignments(assignments))


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    changes = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as train.max_epochs=5, not '{assignment}'.")
        changes[key] = _parse_value(text)
    return changes


def changed_config(name_or_file: str, changes: Mapping[str, Any]) -> Config:
    is_file = name_or_file.lower().endswith(".toml")
    content = _read_file(Path(name_or_file)) if is_file else _read_preset(name_or_file)
    for key, value in changes.items():
        section, _, name = key.partition(".")
        if key == "model.kind":
            raise InputError(
                "model.kind cannot be set, as each model has its own recipe. Choose it with --config."
            )
        if key == "name" or key in SECTIONS:
            raise InputError(f"'{key}' is not a setting. Settings are named like train.max_epochs.")
        if section in SECTIONS and name:
            content.setdefault(section, {})[name] = value
        else:
            content[key] = value
    return Config.from_dict(content)


def _read_preset(name: str) -> dict[str, Any]:
    if name not in preset_names():
        raise unknown_name("preset", name, preset_names())
    return tomllib.loads((_PRESETS / f"{name}.toml").read_text(encoding="utf-8")) | {"name": name}


def _read_file(path: Path) -> dict[str, Any]:
    """A file changes a preset, so that whatever it leaves out follows that model's recipe."""
    try:
        changes = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        kind = changes["model"].get("kind") if isinstance(changes.get("model"), dict) else None
        base = changes.pop("preset", {"ngram": "bigram", "srn": "srn_questions"}.get(str(kind), kind))
        if base is None:
            raise InputError('It names no preset. Start it with a line such as: preset = "lstm"')
        content: dict[str, Any] = _read_preset(str(base)) | {"name": path.stem}
        if kind not in (None, content["model"]["kind"]):
            raise InputError(f"model.kind is '{kind}', which is not the model of the preset '{base}'.")
        for section, values in changes.items():
            if section not in SECTIONS or not isinstance(values, dict):
                raise InputError(f"'{section}' must stand under [model], [train] or [data].")
            settings = {name: None if value == "none" else value for name, value in values.items()}
            content[section] = content.get(section, {}) | settings
        Config.from_dict(content)
    except FileNotFoundError:
        raise InputError(
            f"{path} does not exist. Give a TOML file, or one of: {', '.join(preset_names())}."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return content


def _parse_value(text: str) -> int | float | str | None:
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return None if text.lower() == "none" else text
