"""Everything that defines an experiment, as frozen dataclasses that check their own values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields
from typing import Any, TypeVar

from jaxchild.errors import InputError, unknown_name
from jaxchild.vocabulary import MAX_LENGTH, MIN_COUNT

_LARGEST_COUNT = 2**31 - 1


def _checked(default: Any, allowed: str, holds: Callable[[Any], bool]) -> Any:
    return field(default=default, metadata={"allowed": allowed, "holds": holds})


def _whole(default: int | None, least: int = 1, most: int = _LARGEST_COUNT, optional: bool = False) -> Any:
    allowed = f"a whole number from {least} to {most}" + (", or none" if optional else "")
    return _checked(
        default, allowed, lambda v: optional if v is None else type(v) is int and least <= v <= most
    )


def _real(default: float, allowed: str, holds: Callable[[float], bool]) -> Any:
    return _checked(default, allowed, lambda v: type(v) in (int, float) and math.isfinite(v) and holds(v))


def _share(default: float) -> Any:
    return _real(default, "a number from 0 up to, but not including, 1", lambda v: 0 <= v < 1)


def _choice(*options: str) -> Any:
    return _checked(options[0], " or ".join(options), lambda v: v in options)


@dataclass(frozen=True)
class DataSettings:
    min_count: int = _whole(MIN_COUNT)
    max_length: int = _whole(MAX_LENGTH, least=3, most=512)


@dataclass(frozen=True)
class LSTMSettings:
    kind: str = "lstm"
    width: int = _whole(512, most=16_384)
    dropout: float = _share(0.5)


@dataclass(frozen=True)
class CBOWSettings:
    kind: str = "cbow"
    width: int = _whole(512, most=16_384)
    dropout: float = _share(0.1)


@dataclass(frozen=True)
class TransformerSettings:
    kind: str = "transformer"
    width: int = _whole(256, most=16_384)
    layers: int = _whole(2, most=96)
    heads: int = _whole(8)
    feed_forward: int = _whole(1024, most=65_536)
    positions: int = _whole(128, least=3, most=4096)
    dropout: float = _share(0.1)


@dataclass(frozen=True)
class MaskedTransformerSettings(TransformerSettings):
    kind: str = "masked_transformer"
    mask_rate: float = _real(0.15, "a number between 0 and 1", lambda v: 0 < v < 1)


@dataclass(frozen=True)
class NGramSettings:
    kind: str = "ngram"
    order: int = _whole(2, most=512)


NetworkSettings = LSTMSettings | CBOWSettings | TransformerSettings
ModelSettings = NetworkSettings | NGramSettings
_MODEL_SETTINGS: dict[str, type[ModelSettings]] = {
    section.kind: section
    for section in (LSTMSettings, CBOWSettings, TransformerSettings, MaskedTransformerSettings, NGramSettings)
}


@dataclass(frozen=True)
class TrainSettings:
    batch_size: int = _whole(16, most=65_536)
    learning_rate: float = _real(6e-3, "a number above 0", lambda v: v > 0)
    weight_decay: float = _real(0.04, "a number, 0 or more", lambda v: v >= 0)
    warmup_steps: int = _whole(0, least=0)
    patience: int = _whole(5, least=0)
    plateau_factor: float = _real(0.1, "a number between 0 and 1", lambda v: 0 < v < 1)
    max_cuts: int | None = _whole(3, optional=True)
    max_epochs: int = _whole(50)
    max_steps: int | None = _whole(None, optional=True)
    precision: str = _choice("float32", "bfloat16")


@dataclass(frozen=True)
class Config:
    """A model, how it is trained (n-grams are only counted), and how its corpus is encoded."""

    name: str
    model: ModelSettings
    train: TrainSettings | None
    data: DataSettings = DataSettings()

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Config":
        """Build and check a config. Settings that the model does not use are refused, never ignored."""
        kind = content.get("model", {}).get("kind")
        if not isinstance(kind, str) or kind not in _MODEL_SETTINGS:
            raise unknown_name("model.kind", str(kind), _MODEL_SETTINGS)
        sections: dict[str, Any] = {"model": _MODEL_SETTINGS[kind], "data": DataSettings}
        if kind != "ngram":
            sections["train"] = TrainSettings
        known = [f"{name}.{entry.name}" for name, section in sections.items() for entry in fields(section)]
        for key in flatten(content):
            if key not in known:
                raise unknown_name(f"{kind} setting", key, known)
        built = {name: _build(section, name, content.get(name, {})) for name, section in sections.items()}
        model = built["model"]
        if isinstance(model, TransformerSettings):
            if model.width % model.heads:
                raise InputError(
                    f"model.width ({model.width}) must be a multiple of model.heads ({model.heads})."
                )
            if model.positions < built["data"].max_length:
                raise InputError(f"model.positions ({model.positions}) must be at least data.max_length.")
        return cls(content.get("name", kind), model, built.get("train"), built["data"])

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


def flatten(config: Mapping[str, Any]) -> dict[str, Any]:
    """`{"model": {"width": 8}}` as `{"model.width": 8}`, without the config's name."""
    flat: dict[str, Any] = {}
    for section, values in config.items():
        if isinstance(values, Mapping):
            flat |= {f"{section}.{key}": value for key, value in values.items()}
        elif section != "name":
            flat[section] = values
    return flat


_Section = TypeVar("_Section", bound=ModelSettings | TrainSettings | DataSettings)


def _build(section: type[_Section], name: str, values: Mapping[str, Any]) -> _Section:
    chosen: dict[str, Any] = {}
    for entry in fields(section):
        value = values.get(entry.name, MISSING)
        if value is MISSING:
            continue
        if entry.metadata and not entry.metadata["holds"](value):
            raise InputError(f"{name}.{entry.name} must be {entry.metadata['allowed']}, not {value!r}.")
        chosen[entry.name] = float(value) if entry.type is float else value
    return section(**chosen)  # type: ignore[return-value]
