"""What small neural networks learn from the language one child hears."""

from typing import TYPE_CHECKING, Any

from jaxchild.data.corpus import Corpus, Utterance, load_corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError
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
    "register_model",
    "train",
]


def __getattr__(name: str) -> Any:
    # These two need JAX. Corpora, results and the evaluators open without it.
    if name == "train":
        from jaxchild.runs.train import train

        return train
    if name == "register_model":
        from jaxchild.models.stock.registration import register_model

        return register_model
    raise AttributeError(f"module 'jaxchild' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
