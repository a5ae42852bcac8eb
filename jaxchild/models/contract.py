"""The kinds of model, and what each declares. Other code asks what kind a model is, never which model."""

import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, ClassVar, TypeVar

from jaxchild import models
from jaxchild.data.corpus import SPLITS, Corpus
from jaxchild.data.vocabulary import EOS, PAD, SOS, Vocabulary
from jaxchild.settings import DataSettings, TrainSettings

# The names of controls, and of their folders in a run.
TEXT_ONLY, SHUFFLED_FRAMES = "text_only", "shuffled_frames"


class Objective(StrEnum):
    """What a model predicts, and from what."""

    CAUSAL = "causal"
    CBOW = "cbow"
    MASKED = "masked"
    TRANSFORMATION = "transformation"
    CONTRASTIVE = "contrastive"

    @property
    def measure(self) -> str:
        """What the exponential of the mean loss is called. Only equal measures can be compared."""
        return "pseudo-perplexity" if self in (Objective.CBOW, Objective.MASKED) else "perplexity"

    @property
    def unpredicted(self) -> tuple[int, ...]:
        """The ids in a sentence that are never targets."""
        return {Objective.CBOW: (PAD,), Objective.MASKED: (PAD, SOS, EOS)}.get(self, (PAD, SOS))


@dataclass(frozen=True)
class ModelSettings:
    """The `model.` settings. `kind` names the model in stored runs, and `register` sets `architecture`."""

    kind: str = ""
    architecture: ClassVar[type["Model"]]


class Model:
    """A model is called on ids `[batch, time]`, and gives logits whose entry t predicts token t + 1."""

    Settings: ClassVar[type[ModelSettings]]
    Data: ClassVar[type[DataSettings]] = DataSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]
    """For each name that `--config` takes, the settings that differ from their defaults."""
    title: ClassVar[str]
    """Its name in reports. Settings may stand in braces."""
    objective: ClassVar[Objective]

    validates_exact: ClassVar[bool] = False
    """Whether its validation counts exact matches, as `train.criterion=exact` needs."""
    paper = "Wang, Vong, Kim and Lake (2023), Finding Structure in One Child's Linguistic Experience"
    """What to cite for the model or its recipe."""
    open_choices: ClassVar[tuple[tuple[str, str], ...]] = ()
    """What `paper` leaves open, each with what the presets chose."""
    dropout_settings: ClassVar[tuple[str, ...]] = ()
    """The dropout rates that are passed in at each step, so that runs that train together may differ."""

    settings: Any

    @classmethod
    def is_a(cls, kind: type["Model"], on_task: bool = False) -> bool:
        """Whether it is of this kind. Trained `on_task`, with inputs and targets, it is a transducer."""
        if on_task and issubclass(kind, LanguageModel | Transducer):
            return kind is Transducer
        return issubclass(cls, kind)

    @classmethod
    def label(cls, settings: Any) -> str:
        """Its name in a reader's words."""
        return cls.title.format(**asdict(settings))

    @classmethod
    def check(cls, settings: Any, train: TrainSettings | None, data: Any) -> None:
        """Raise `InputError` for settings that are each allowed but do not go together."""

    @classmethod
    def recipe_for(cls, settings: Any, train: TrainSettings) -> TrainSettings:
        """Return the recipe with any change that these settings call for."""
        return train

    @classmethod
    def for_data(cls, settings: Any, corpus: Corpus, vocabulary: Vocabulary) -> Any:
        """Return the settings with their `from_data` fields filled in."""
        return settings

    @classmethod
    def note(cls, settings: Any, vocabulary: Vocabulary) -> str:
        """What `for_data` found, for the user to see before training."""
        return ""

    @classmethod
    def mixes_losses(cls, settings: Any) -> float:
        """The share of its validation loss that is not its objective's, such as a contrastive term."""
        return 0.0

    @classmethod
    def variant(cls, settings: Any) -> str | None:
        """Its name among the models of `paper`."""
        return None

    @classmethod
    def input_limit(cls, settings: Any) -> int | None:
        """The most tokens in an input with its cue, which `model.positions` sets, or None for any number."""
        return None

    @classmethod
    def controls(cls, settings: Any) -> dict[str, ModelSettings]:
        """The controls that a run of this model is compared with, by name."""
        return {}

    @property
    def max_length(self) -> int | None:
        """The most ids in a row that it can take, or None for any number."""
        return None


class LanguageModel(Model):
    """It gives each token of a sentence a loss."""


class CausalModel(LanguageModel):
    """It predicts each token from those before, so its losses sum to minus the sentence's log-probability."""

    objective = Objective.CAUSAL


class Transducer(Model):
    """It reads an input that ends in a cue, and writes an answer."""

    objective = Objective.TRANSFORMATION

    def answers(self, inputs: Any, longest: int, compute: Any) -> Any:
        """Return the ids `[batch, longest]` that it writes greedily after each input. EOS ends them."""
        raise NotImplementedError


class SeesImages(Model):
    """It is given an image with each utterance. Its settings have `frames` and `feature_width`."""

    shuffled_splits: ClassVar[tuple[str, ...]] = SPLITS
    """The splits whose frames `model.frames` shuffles."""

    @classmethod
    def wants_untrained_features(cls, settings: Any) -> bool:
        """Whether its images should have passed through an untrained network."""
        return False


class Matcher(SeesImages):
    """It puts utterances and images in one space."""

    def text_vectors(self, tokens: Any) -> Any:
        """Return the unit vector of each row of ids."""
        raise NotImplementedError

    def image_vectors(self, images: Any) -> Any:
        """Return the unit vector of each row of image features."""
        raise NotImplementedError


_Model = TypeVar("_Model", bound=type[Model])
REGISTERED: dict[str, type[Model]] = {}


def register(architecture: _Model) -> _Model:
    """Make a model known by its settings' `kind`, and by its presets' names."""
    architecture.Settings.architecture = architecture
    REGISTERED[architecture.Settings.kind] = architecture
    return architecture


def architectures() -> dict[str, type[Model]]:
    """Models by the `model.kind` that runs store."""
    for module in pkgutil.iter_modules(models.__path__, f"{models.__name__}."):
        importlib.import_module(module.name)
    return dict(REGISTERED)


def presets() -> dict[str, type[Model]]:
    """Models by the names that `--config` takes."""
    return {name: model for model in architectures().values() for name in model.presets}
