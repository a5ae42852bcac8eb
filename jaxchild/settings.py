"""Everything that defines an experiment, as frozen dataclasses that check their own values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields
from typing import Any, TypeVar

from jaxchild.data.vocabulary import MAX_LENGTH, MIN_COUNT
from jaxchild.errors import InputError, unknown_name

_LARGEST_COUNT = 2**31 - 1


def _checked(default: Any, allowed: str, holds: Callable[[Any], bool]) -> Any:
    return field(default=default, metadata={"allowed": allowed, "holds": holds})


def _whole(default: int | None, least: int = 1, most: int = _LARGEST_COUNT, optional: bool = False) -> Any:
    allowed = f"a whole number from {least} to {most}" + (", or none" if optional else "")
    return _checked(
        default, allowed, lambda v: optional if v is None else type(v) is int and least <= v <= most
    )


def _real(default: float | None, allowed: str, holds: Callable[[float], bool]) -> Any:
    return _checked(
        default,
        allowed,
        lambda v: default is None if v is None else type(v) in (int, float) and math.isfinite(v) and holds(v),
    )


def _share(default: float) -> Any:
    return _real(default, "a number from 0 up to, but not including, 1", lambda v: 0 <= v < 1)


def _choice(*options: str) -> Any:
    return _checked(options[0], " or ".join(options), lambda v: v in options)


@dataclass(frozen=True)
class DataSettings:
    min_count: int = _whole(MIN_COUNT)
    max_length: int = _whole(MAX_LENGTH, least=3, most=512)


@dataclass(frozen=True)
class GeneratedDataSettings(DataSettings):
    """The SRN's data, which is generated unless the user brings files."""

    task: str = _choice("questions", "reversal")
    examples: int = _whole(100_000, least=100)
    max_words: int = _whole(11, least=4, most=60)
    withheld_share: float = _real(0.0, "a number from 0 to 1", lambda v: 0 <= v <= 1)


@dataclass(frozen=True)
class LSTMSettings:
    kind: str = "lstm"
    width: int = _whole(512, most=16_384)
    dropout: float = _share(0.5)
    output_dropout: float = _share(0.0)
    embedding_init: str = _choice("normal", "linear")


@dataclass(frozen=True)
class CaptioningSettings(LSTMSettings):
    kind: str = "captioning_lstm"
    frames: str = _choice("aligned", "shuffled", "shuffled_in_session")
    # Filled in from the features.
    feature_width: int | None = _whole(None, optional=True)

    def text_only(self) -> LSTMSettings:
        names = [entry.name for entry in fields(LSTMSettings) if entry.name != "kind"]
        return LSTMSettings(**{name: getattr(self, name) for name in names})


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
class SRNSettings:
    kind: str = "srn"
    width: int = _whole(100, most=16_384)
    cell: str = _choice("tanh", "logistic", "gru", "lstm")
    init_range: float = _real(0.01, "a number above 0", lambda v: v > 0)


@dataclass(frozen=True)
class PredictingSRNSettings(SRNSettings):
    kind: str = "srn_prediction"


@dataclass(frozen=True)
class NGramSettings:
    kind: str = "ngram"
    order: int = _whole(2, most=512)


NetworkSettings = LSTMSettings | CBOWSettings | TransformerSettings | SRNSettings
ModelSettings = NetworkSettings | NGramSettings
_MODEL_SETTINGS: dict[str, type[ModelSettings]] = {
    section.kind: section
    for section in (
        LSTMSettings,
        CaptioningSettings,
        CBOWSettings,
        TransformerSettings,
        MaskedTransformerSettings,
        SRNSettings,
        PredictingSRNSettings,
        NGramSettings,
    )
}


@dataclass(frozen=True)
class TrainSettings:
    batch_size: int = _whole(16, most=65_536)
    learning_rate: float = _real(6e-3, "a number above 0", lambda v: v > 0)
    weight_decay: float = _real(0.04, "a number, 0 or more", lambda v: v >= 0)
    optimizer: str = _choice("adamw", "sgd", "muon")
    momentum: float = _share(0.9)
    clip_norm: float | None = _real(None, "a number above 0, or none", lambda v: v > 0)
    loss_per: str = _choice("token", "sentence")
    order: str = _choice("shuffled", "age")
    warmup_steps: int = _whole(0, least=0)
    schedule: str = _choice("plateau", "cosine")
    patience: int = _whole(5, least=0)
    plateau_factor: float = _real(0.1, "a number between 0 and 1", lambda v: 0 < v < 1)
    max_cuts: int | None = _whole(3, optional=True)
    max_epochs: int = _whole(50)
    max_steps: int | None = _whole(None, optional=True)
    precision: str = _choice("float32", "bfloat16")
    probes_per_decade: int = _whole(0, least=0, most=100)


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
        sections, known = _sections(kind), setting_names(kind)
        for key in flatten(content):
            if key not in known:
                raise unknown_name(f"{kind} setting", key, known)
        built = {name: _build(section, name, content.get(name, {})) for name, section in sections.items()}
        config = cls(content.get("name", kind), built["model"], built.get("train"), built["data"])
        _check_together(config)
        return config

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


def _sections(kind: str) -> dict[str, Any]:
    model = _MODEL_SETTINGS[kind]
    data = GeneratedDataSettings if issubclass(model, SRNSettings) else DataSettings
    return {"model": model, "data": data} | ({} if kind == "ngram" else {"train": TrainSettings})


def setting_names(kind: str) -> list[str]:
    return [f"{name}.{entry.name}" for name, section in _sections(kind).items() for entry in fields(section)]


def _check_together(config: Config) -> None:
    model, train, data = config.model, config.train, config.data
    if isinstance(model, TransformerSettings):
        if model.width % model.heads:
            raise InputError(
                f"model.width ({model.width}) must be a multiple of model.heads ({model.heads})."
            )
        if model.positions < data.max_length:
            raise InputError(f"model.positions ({model.positions}) must be at least data.max_length.")
        if train and train.optimizer == "muon":
            raise InputError("train.optimizer=muon does not cover the Transformers. Choose adamw or sgd.")
    if train and train.optimizer != "sgd" and train.momentum != TrainSettings.momentum:
        raise InputError("train.momentum is used only with train.optimizer=sgd.")
    if train and train.probes_per_decade and model.kind == "srn":
        raise InputError(
            "train.probes_per_decade needs a model that predicts words, and this one answers cues."
        )
    if getattr(data, "task", None) == "reversal" and (
        model.kind != "srn" or getattr(data, "withheld_share", 0)
    ):
        raise InputError("data.task=reversal goes neither with word prediction nor with data.withheld_share.")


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
        chosen[entry.name] = (
            float(value) if entry.type in (float, float | None) and value is not None else value
        )
    return section(**chosen)  # type: ignore[return-value]
