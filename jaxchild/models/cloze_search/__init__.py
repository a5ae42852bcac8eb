"""Fast ways to score every filler of a blank. All but the masked model's equal scoring whole sentences."""

from functools import partial
from typing import Any

from jaxchild.evaluation.blanks import BlankSearch
from jaxchild.evaluation.scoring import Scorer, sentence_scorer
from jaxchild.models.cbow import CBOW
from jaxchild.models.cloze_search.local import CBOWTables, fill_ngram
from jaxchild.models.cloze_search.lstm import LSTMTables
from jaxchild.models.cloze_search.transformers import TransformerTables, fill_masked
from jaxchild.models.cloze_search.words import WordSearch
from jaxchild.models.lstm import LSTM
from jaxchild.models.ngram import NGram
from jaxchild.models.transformer import MaskedTransformer, Transformer

__all__ = ["cloze_search"]

_FILLS: dict[type, Any] = {
    NGram: lambda network: partial(fill_ngram, network),
    CBOW: lambda network: CBOWTables(network).fill,
    LSTM: lambda network: LSTMTables(network).fill,
    Transformer: lambda network: TransformerTables(network).fill,
    MaskedTransformer: lambda network: partial(fill_masked, network),
}


def cloze_search(model: Any) -> BlankSearch | Scorer:
    """What to give `score_clozes` and `top_fillers` for one of a run's models."""
    # By exact type: a subclass may compute something else, and gets the slow way that is always right.
    if fill_for := _FILLS.get(type(model.network)):
        return WordSearch(model.vocabulary, fill_for(model.network))
    return sentence_scorer(model)
