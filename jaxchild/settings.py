"""Settings as frozen dataclasses whose fields say what they allow, and the one function that checks them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, TypeVar

from jaxchild.data.vocabulary import MAX_LENGTH, MIN_COUNT
from jaxchild.errors import InputError, unknown_name

_LARGEST_COUNT = 2**31 - 1
_Section = TypeVar("_Section")


def checked(default: Any, allowed: str, holds: Callable[[Any], bool]) -> Any:
    """A field whose values must satisfy `holds`. `allowed` finishes the sentence "It must be ..."."""
    return field(default=default, metadata={"allowed": allowed, "holds": holds})


def whole(default: int | None, least: int = 1, most: int = _LARGEST_COUNT, optional: bool = False) -> Any:
    allowed = f"a whole number from {least} to {most}" + (", or none" if optional else "")
    return checked(
        default, allowed, lambda v: optional if v is None else type(v) is int and least <= v <= most
    )


def real(default: float | None, allowed: str, holds: Callable[[float], bool]) -> Any:
    return checked(
        default,
        allowed,
        lambda v: default is None if v is None else type(v) in (int, float) and math.isfinite(v) and holds(v),
    )


def share(default: float) -> Any:
    return real(default, "a number from 0 up to, but not including, 1", lambda v: 0 <= v < 1)


def choice(*options: str | None) -> Any:
    """A field that takes one of `options`, by default the first."""
    return checked(options[0], " or ".join(each or "none" for each in options), lambda v: v in options)


def flag(default: bool) -> Any:
    return checked(default, "true or false", lambda v: type(v) is bool)


def from_data(default: Any) -> Any:
    """A field that `Model.for_data` fills in, and that a user cannot set."""
    return field(default=default, metadata={"from_data": True})


def build(section: type[_Section], values: Mapping[str, Any], prefix: str = "") -> _Section:
    """Make the dataclass `section` from `values`. Messages put `prefix` before a field's name."""
    known = {entry.name: entry for entry in fields(section)}  # type: ignore[arg-type]
    chosen = {}
    for name, value in values.items():
        if name not in known:
            raise unknown_name("setting", prefix + name, [prefix + each for each in known])
        rule = known[name].metadata
        if "holds" in rule and not rule["holds"](value):
            raise InputError(f"{prefix}{name} must be {rule['allowed']}, not {value!r}.")
        is_real = known[name].type in (float, float | None) and value is not None
        chosen[name] = float(value) if is_real else value
    return section(**chosen)


def flatten(config: Mapping[str, Any]) -> dict[str, Any]:
    """`{"model": {"width": 8}}` as `{"model.width": 8}`, without the config's name."""
    flat: dict[str, Any] = {}
    for section, values in config.items():
        if isinstance(values, Mapping):
            flat |= {f"{section}.{key}": value for key, value in values.items()}
        elif section != "name":
            flat[section] = values
    return flat


def seed_list(seeds: Any) -> list[int]:
    """Return the seeds that a count, or a list of them, stands for."""
    given = range(int(seeds)) if isinstance(seeds, Integral) else seeds
    chosen = list(given) if isinstance(given, Iterable) else []
    are_valid = all(isinstance(each, Integral) and 0 <= int(each) <= _LARGEST_COUNT for each in chosen)
    if not (chosen and are_valid):
        raise InputError(f"--seeds must be 1 or more, and every seed from 0 to {_LARGEST_COUNT}.")
    return sorted(set(map(int, chosen)))


@dataclass(frozen=True)
class DataSettings:
    min_count: int = whole(MIN_COUNT)
    max_length: int = whole(MAX_LENGTH, least=3, most=512)
    units: str = choice("words", "subwords", "characters")
    vocabulary_size: int | None = whole(None, optional=True)


@dataclass(frozen=True)
class GeneratedDataSettings(DataSettings):
    """The data of a model that is trained on a generated task, unless the user brings files."""

    task: str = choice("questions", "reversal")
    examples: int = whole(100_000, least=100)
    max_words: int = whole(11, least=4, most=60)
    withheld_share: float = real(0.0, "a number from 0 to 1", lambda v: 0 <= v <= 1)


@dataclass(frozen=True)
class SyntaxTaskSettings(GeneratedDataSettings):
    """`withheld` names the phrase of a user's grammar whose presence in the subject withholds a question."""

    task: str = choice("questions", "tense")
    withheld: str = checked("RC", "a symbol of the grammar", lambda v: isinstance(v, str) and v != "")


@dataclass(frozen=True)
class TrainSettings:
    """The defaults are the recipe of Wang et al.'s LSTM."""

    batch_size: int = whole(16, most=65_536)
    learning_rate: float = real(6e-3, "a number above 0", lambda v: v > 0)
    weight_decay: float = real(0.04, "a number, 0 or more", lambda v: v >= 0)
    optimizer: str = choice("adamw", "sgd", "muon", "muon_hidden")
    momentum: float = share(0.9)
    clip_norm: float | None = real(None, "a number above 0, or none", lambda v: v > 0)
    loss_per: str = choice("token", "sentence", "batch")
    order: str = choice("shuffled", "age", "by_length")
    warmup_steps: int = whole(0, least=0)
    schedule: str = choice("plateau", "cosine", "constant")
    patience: int = whole(5, least=0)
    plateau_factor: float = real(0.1, "a number between 0 and 1", lambda v: 0 < v < 1)
    max_cuts: int | None = whole(3, optional=True)
    max_epochs: int = whole(50)
    max_steps: int | None = whole(None, optional=True)
    precision: str = choice("float32", "tensorfloat32", "tf32", "bfloat16")
    probes_per_decade: int = whole(0, least=0, most=100)
    weights_per_decade: int = whole(0, least=0, most=100)
    validate_every: int | None = whole(None, optional=True)
    criterion: str = choice("loss", "exact")
    keep: str = choice("best", "last")
    min_steps: int = whole(0, least=0)
    decay_biases: bool = flag(True)
    min_batches: int = whole(1)
    average_steps: int | None = whole(None, optional=True)

    def __post_init__(self) -> None:
        if self.precision == "tf32":
            object.__setattr__(self, "precision", "tensorfloat32")
