"""What small neural networks learn from the language one child hears."""

from jaxchild.corpus import Corpus, Utterance, load_corpus
from jaxchild.errors import InputError
from jaxchild.runs import Run, load_run
from jaxchild.trained import SentenceScore, TrainedModel
from jaxchild.vocabulary import Vocabulary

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
