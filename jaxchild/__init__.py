"""What small neural networks learn from the language one child hears."""

from jaxchild.corpus import Corpus, Utterance, load_corpus
from jaxchild.errors import InputError
from jaxchild.vocabulary import Vocabulary

__all__ = ["Corpus", "InputError", "Utterance", "Vocabulary", "load_corpus"]
