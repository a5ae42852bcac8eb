"""What small neural networks learn from the language one child hears."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxchild.data.corpus import Corpus, Utterance, load_corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError
from jaxchild.runs.plugins import register_edit
from jaxchild.runs.run import Run, load_run
from jaxchild.runs.trained import SentenceScore, TrainedModel

if TYPE_CHECKING:
    from jaxchild.models.stock.registration import register_model
    from jaxchild.runs.train import train

__all__ = [
    "Corpus",
    "InputError",
    "Run",
    "SentenceScore",
    "TrainedModel",
    "Utterance",
    "Vocabulary",
    "load_corpus",
    "load_run",
    "register_edit",
    "register_model",
    "train",
]


def __getattr__(name: str) -> Any:
    # These two need JAX. Corpora, results and the evaluators open without it.
    homes = {"train": "jaxchild.runs.train", "register_model": "jaxchild.models.stock.registration"}
    if name not in homes:
        raise AttributeError(f"module 'jaxchild' has no attribute '{name}'")
    return getattr(import_module(homes[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
