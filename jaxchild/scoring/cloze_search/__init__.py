"""Fast ways to score every filler of a blank. All but the masked model's equal scoring whole sentences."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxchild.evaluation.blanks import BlankSearch
from jaxchild.evaluation.scoring import Scorer, sentence_scorer
from jaxchild.models.captioning import CaptioningLSTM
from jaxchild.models.cbow import CBOW
from jaxchild.models.kneser_ney import KneserNey
from jaxchild.models.lstm import LSTM
from jaxchild.models.masked_transformer import MaskedTransformer
from jaxchild.models.ngram import NGram
from jaxchild.models.transformer import Transformer
from jaxchild.scoring.cloze_search.local import CBOWTables, fill_ngram
from jaxchild.scoring.cloze_search.lstm import LSTMTables, initial_state
from jaxchild.scoring.cloze_search.transformers import TransformerTables, fill_masked
from jaxchild.scoring.cloze_search.words import WordSearch

_FILLS: dict[type, Any] = {
    NGram: lambda network: partial(fill_ngram, network),
    KneserNey: lambda network: partial(fill_ngram, network),
    CBOW: lambda network: CBOWTables(network).fill,
    LSTM: lambda network: LSTMTables(network).fill,
    Transformer: lambda network: TransformerTables(network).fill,
    MaskedTransformer: lambda network: partial(fill_masked, network),
}


def searches_by_image(model: Any) -> Callable[[Float[np.ndarray, " feature"] | None], BlankSearch | Scorer]:
    """A search for each image, with the work that they share done once. None is no image, or the mean one."""
    network = model.network
    if type(network) is CaptioningLSTM:
        tables = LSTMTables(network)

        def seeing(image: np.ndarray | None) -> BlankSearch:
            initial = initial_state(network, model.default_image if image is None else image)
            return WordSearch(model.vocabulary, partial(tables.fill, initial=initial))

        return seeing
    # By exact type: a subclass may compute something else, and gets the slow way that is always right.
    fill_for = _FILLS.get(type(network))
    search = WordSearch(model.vocabulary, fill_for(network)) if fill_for else sentence_scorer(model)
    return lambda _: search
