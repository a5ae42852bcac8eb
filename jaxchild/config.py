"""Everything that defines an experiment, and how a preset, a file or a stored run becomes it."""

import os
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxchild.data import encoding
from jaxchild.data.corpus import Corpus
from jaxchild.data.text import read_toml
from jaxchild.data.units import Units
from jaxchild.data.vocabulary import MIN_COUNT, Vocabulary
from jaxchild.errors import InputError, unknown_name
from jaxchild.files import read_versioned_json
from jaxchild.models import contract
from jaxchild.models.contract import CausalModel, LanguageModel, Model, Transducer, architectures, presets
from jaxchild.models.ngram import CountedModel
from jaxchild.settings import DataSettings, GeneratedDataSettings, TrainSettings, build, flatten

RUN_FORMAT = 1
_POSITIONS_FOR_CHARACTERS, _SMALLEST_BATCH = 512, 8
SECTIONS = ("model", "train", "data")
_REGISTER = "A model of your own must be registered first: pass --plugin FILE.py, or import its module."


@dataclass(frozen=True)
class Config:
    """A model, how it is trained (baselines are only counted), and how its corpus is encoded."""

    name: str
    model: Any
    train: TrainSettings | None
    data: DataSettings

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Config":
        """Build and check a config. Settings that the model does not use are refused, never ignored."""
        kind = str(content.get("model", {}).get("kind"))
        if kind not in architectures():
            raise InputError(f"The model '{kind}' is not registered. {_REGISTER}")
        architecture = architectures()[kind]
        known = setting_names(architecture)
        for key in flatten(content):
            if key not in known:
                raise unknown_name(f"{kind} setting", key, known)
        built = {
            name: build(section, content.get(name, {}), f"{name}.")
            for name, section in _sections(architecture).items()
        }
        _check_units(architecture, built["data"])
        if built["data"].units == "characters" and "model.positions" in set(known) - set(flatten(content)):
            most = max(built["model"].positions, _POSITIONS_FOR_CHARACTERS)
            built["model"] = replace(built["model"], positions=most)
        train = built.get("train")
        if train and train.optimizer != "sgd" and train.momentum != TrainSettings.momentum:
            raise InputError("train.momentum is used only with train.optimizer=sgd.")
        if train and train.criterion == "exact" and not architecture.validates_exact:
            raise InputError("train.criterion=exact needs a model that validates by exact match.")
        if train and train.probes_per_decade and not architecture.is_a(LanguageModel):
            raise InputError(f"train.probes_per_decade needs a model that predicts words, not {kind}.")
        architecture.check(built["model"], train, built["data"])
        train = train and architecture.recipe_for(built["model"], train)
        return cls(content.get("name", kind), built["model"], train, built["data"])

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    @property
    def architecture(self) -> type[Model]:
        """The model's class, which declares what it is and needs."""
        return self.model.architecture

    @property
    def objective(self) -> contract.Objective:
        return self.architecture.objective

    def is_a(self, kind: type[Model]) -> bool:
        """Whether the model is of this kind, such as `LanguageModel`."""
        return self.architecture.is_a(kind)

    @property
    def is_generated(self) -> bool:
        """Whether its corpus is generated from its own `data.` settings, unless the user brings files."""
        return isinstance(self.data, GeneratedDataSettings)

    @property
    def label(self) -> str:
        """The model's name in a reader's words."""
        return self.architecture.label(self.model)

    @property
    def program(self) -> Hashable:
        """Equal for configs that differ at most in rate, decay and dropout, which can train together."""
        per_seed = {"train.learning_rate", "train.weight_decay"}
        per_seed |= {f"model.{name}" for name in self.architecture.dropout_settings}
        return tuple(item for item in flatten(self.to_dict()).items() if item[0] not in per_seed)

    def controls(self) -> dict[str, "Config"]:
        """Return this model's controls, each with the same recipe."""
        train = self.train
        return {
            name: Config(name, model, train and model.architecture.recipe_for(model, train), self.data)
            for name, model in self.architecture.controls(self.model).items()
        }

    def for_data(self, corpus: Corpus, vocabulary: Vocabulary | None = None) -> tuple["Config", Vocabulary]:
        """Return the config with what depends on the data filled in, and the vocabulary."""
        config, limit = self, self.architecture.input_limit(self.model)
        if limit and (long := next((each for each in corpus.utterances if len(each.tokens) > limit), None)):
            fault = encoding.too_long(long.tokens, limit)
            raise InputError(f"In the {long.split} split of '{corpus.name}', {fault}")
        if self.data.units != "words" and encoding.has_targets(corpus):
            raise InputError(f"'{corpus.name}' holds inputs and targets, which need data.units=words.")
        if self._joins(corpus):
            # An example that was cut, or a word that could not be written, would change the task.
            longest = max(len(each.tokens) + len(each.target or ()) + 2 for each in corpus.utterances)
            data = asdict(self.data) | {"min_count": 1, "max_length": max(longest, self.data.max_length)}
            config = Config.from_dict(self.to_dict() | {"data": data})
        if (train := config.train) and train.min_batches > 1:
            size = max(_SMALLEST_BATCH, len(corpus.split("train")) // train.min_batches)
            config = replace(config, train=replace(train, batch_size=min(train.batch_size, size)))
        vocabulary = vocabulary or config.vocabulary_of(corpus)
        return replace(config, model=self.architecture.for_data(self.model, corpus, vocabulary)), vocabulary

    def vocabulary_of(self, corpus: Corpus) -> Vocabulary:
        if self.data.units != "words":
            return Units.fitted(self.sentences(corpus, "train"), self.data.units, self.data.vocabulary_size)
        sentences = (utterance.tokens + (utterance.target or ()) for utterance in corpus.split("train"))
        return Vocabulary.from_sentences(sentences, 1 if self._joins(corpus) else self.data.min_count)

    def sentences(self, corpus: Corpus, split: str) -> list[tuple[str, ...]]:
        """A split's words that the model reads: those of long utterances stop at `data.max_length`."""
        return [each[: self.data.max_length - 1] for each in corpus.sentences(split)]

    def encode(self, corpus: Corpus, split: str, vocabulary: Vocabulary) -> Int[np.ndarray, "utterance time"]:
        """A split as the ids that the model trains on and is scored on."""
        if self._joins(corpus):
            return encoding.encode_joined(corpus, split, vocabulary, self.data.max_length)
        encode = encoding.encode_transformations if self.is_a(Transducer) else encoding.encode_sentences
        return encode(corpus, split, vocabulary, self.data.max_length)

    def _joins(self, corpus: Corpus) -> bool:
        """Whether a language model is to read each input and its target as one sentence."""
        return self.is_a(CausalModel) and self.train is not None and encoding.has_targets(corpus)


def _check_units(architecture: type[Model], data: DataSettings) -> None:
    if data.vocabulary_size and data.units != "subwords":
        cure = " For whole words, set data.min_count." if data.units == "words" else ""
        raise InputError(f"data.vocabulary_size is used only with data.units=subwords.{cure}")
    if data.units != "words":
        if not architecture.is_a(LanguageModel):
            raise InputError(f"data.units={data.units} needs a language model. This one takes whole words.")
        defaults = {each.get("data.min_count", MIN_COUNT) for each in architecture.presets.values()}
        if data.min_count not in defaults:
            raise InputError(f"data.min_count is used only with whole words, not with {data.units}.")


def _sections(architecture: type[Model]) -> dict[str, Any]:
    trained = {} if architecture.is_a(CountedModel) else {"train": TrainSettings}
    return {"model": architecture.Settings, "data": architecture.Data} | trained


def setting_names(architecture: type[Model]) -> list[str]:
    sections = _sections(architecture).items()
    return [f"{name}.{entry.name}" for name, section in sections for entry in fields(section)]


def preset_names() -> list[str]:
    return sorted(presets())


def load_config(source: str | os.PathLike[str], changes: Mapping[str, Any] | None = None) -> Config:
    """The config of a preset, a TOML file or a run's folder, with `changes` such as `{"model.width": 8}`."""
    if is_settings_file(source):
        content = _read_file(Path(source))
    elif is_run(source):
        content = read_versioned_json(Path(source) / "run.json", "run", RUN_FORMAT)["config"]
    else:
        content = _read_preset(str(source))
    for key in changes or {}:
        if key == "model.kind":
            raise InputError("model.kind cannot be set, as each model has its own recipe. Use --config.")
        if key == "name" or key in SECTIONS:
            raise InputError(f"'{key}' is not a setting. Settings are named like train.max_epochs.")
    config = Config.from_dict(_changed(content, changes or {}))
    if filled_in := data_settings(config.architecture) & set(changes or {}):
        raise InputError(f"{min(filled_in)} is filled in from the data. Leave it out.")
    return config


def data_settings(architecture: type[Model]) -> set[str]:
    """The names of the settings that `Model.for_data` fills in."""
    return {f"model.{each.name}" for each in fields(architecture.Settings) if "from_data" in each.metadata}


def is_settings_file(source: str | os.PathLike[str]) -> bool:
    return str(source).lower().endswith(".toml")


def is_run(source: str | os.PathLike[str]) -> bool:
    """Whether `source` names a run. A preset's name wins, so a folder `lstm` is given as `./lstm`."""
    return (Path(source) / "run.json").is_file() and source not in presets()


def parse_assignments(assignments: Sequence[str] | None) -> dict[str, Any]:
    """`["model.width=8"]` as `{"model.width": 8}`."""
    changes = {}
    for assignment in assignments or ():
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as train.max_epochs=5, not '{assignment}'.")
        changes[key] = _parse_value(text)
    return changes


def _changed(content: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    if "train.batch_size" in changes and "train.min_batches" not in changes:
        # A batch size that was asked for must not be lowered for a small corpus.
        changes = {**changes, "train.min_batches": 1}
    for key, given in changes.items():
        section, _, name = key.partition(".")
        # A sweep in a notebook gives NumPy's numbers.
        value = given.item() if isinstance(given, np.generic) else given
        if section in SECTIONS and name:
            content.setdefault(section, {})[name] = value
        else:
            content[key] = value
    return content


def _read_preset(name: str) -> dict[str, Any]:
    if name not in presets():
        raise InputError(f"{unknown_name('preset', name, presets())} {_REGISTER}")
    architecture = presets()[name]
    return _changed({"name": name, "model": {"kind": architecture.Settings.kind}}, architecture.presets[name])


def _read_file(path: Path) -> dict[str, Any]:
    """Read a file as changes to a preset, so that whatever it leaves out follows that preset."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a TOML file, or one of: {', '.join(preset_names())}.")
    changes = read_toml(path)
    try:
        kind = changes["model"].get("kind") if isinstance(changes.get("model"), dict) else None
        first_presets = {name: next(iter(model.presets)) for name, model in architectures().items()}
        base = changes.pop("preset", first_presets.get(str(kind), kind))
        if base is None:
            raise InputError('It names no preset. Start it with a line such as: preset = "lstm"')
        content: dict[str, Any] = _read_preset(str(base)) | {"name": path.stem}
        if kind not in (None, content["model"]["kind"]):
            raise InputError(f"model.kind is '{kind}', which is not the model of the preset '{base}'.")
        for section, values in changes.items():
            if section not in SECTIONS or not isinstance(values, dict):
                raise InputError(f"'{section}' must stand under [model], [train] or [data].")
            given = {f"{section}.{name}": None if each == "none" else each for name, each in values.items()}
            content = _changed(content, given)
        Config.from_dict(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return content


def _parse_value(text: str) -> int | float | bool | str | None:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"none": None, "true": True, "false": False}.get(text.lower(), text)
