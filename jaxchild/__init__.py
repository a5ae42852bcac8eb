"""What small neural networks learn from the language one child hears."""

from jaxchild.data.corpus import Corpus, Utterance, load_corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError
from jaxchild.runs.run import Run, load_run
from jaxchild.runs.trained import SentenceScore, TrainedModel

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
]
