"""The scoring function that the evaluators take: sentences in, one loss each out."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Protocol

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxchild.data.vocabulary import EOS, PAD, SOS, Vocabulary, check_tokens
from jaxchild.errors import InputError
from jaxchild.evaluation.spelling import Sentence, tokens_for

Ids = Int[np.ndarray, "sentence time"]
TokenLosses = Float[np.ndarray, "sentence time"]
Scorer = Callable[[list[Sentence]], ArrayLike]
"""Maps sentences, each a tuple of tokens, to each one's summed loss in nats. Lower is more probable."""

SCORED_AS_UNKNOWN = "Scored as <unk>"
_ROWS_AT_ONCE = 20_000


class TokenModel(Protocol):
    @property
    def vocabulary(self) -> Vocabulary: ...

    def token_losses(self, ids: Ids) -> TokenLosses: ...


def sentence_scorer(model: TokenModel) -> Scorer:
    """Return the function that the evaluators take, from tuples of tokens to their summed losses in nats.

    `model` is anything with `vocabulary` and `token_losses`, such as `run.model(seed)`. EOS's loss counts. A
    token that the vocabulary lacks, such as `He` or `here.`, is first tokenised as the model's corpus was.

    Example:
        >>> sentence_scorer(run.model(seed=0))([("where", "is", "the", "ball", "?")])
    """
    return ModelScorer(model)


@dataclass(frozen=True)
class ModelScorer:
    """A scorer that keeps its model, so that an evaluator can leave out what the model has no words for."""

    model: TokenModel

    def __call__(self, sentences: Sequence[Sentence]) -> Float[np.ndarray, " sentence"]:
        model, sentences = self.model, self.respelled(sentences)
        warn_of_unknown(model.vocabulary, sentences, stacklevel=3)
        rows = summed_losses(lambda ids: np.array([model.token_losses(ids)]), model.vocabulary, sentences, 1)
        return rows[0]

    def unknown_words(self, sentences: Sequence[Sentence]) -> list[str]:
        return sorted(word for word in set(chain(*sentences)) if word not in self.model.vocabulary)

    def respelled(self, sentences: Sequence[Sentence]) -> list[Sentence]:
        """Return the sentences in the model's own tokens."""
        check_tokens(sentences)
        unknown = set(self.unknown_words(sentences))
        texts = {tuple(each): " ".join(each) for each in sentences if not unknown.isdisjoint(each)}
        found = tokens_for(self.model, texts.values())
        return [found[texts[each]] if each in texts else each for each in map(tuple, sentences)]


def warn_of_unknown(vocabulary: Vocabulary, sentences: Sequence[Sequence[str]], stacklevel: int) -> None:
    written = set() if vocabulary.is_open else set(chain.from_iterable(sentences)) - {"<unk>"}
    if unknown := sorted(word for word in written if word not in vocabulary):
        named = ", ".join(map(repr, unknown[:10])) + (", ..." if unknown[10:] else "")
        warnings.warn(f"{SCORED_AS_UNKNOWN}: {named}.", stacklevel=stacklevel)


def word_losses(model: TokenModel, sentences: Sequence[Sequence[str]]) -> TokenLosses:
    """Return a row for each list of tokens: the losses of SOS, each word whatever its units, and EOS."""
    ids = model.vocabulary.encode(sentences)
    return model.vocabulary.by_word(np.asarray(model.token_losses(ids)), ids)


def summed_losses(
    token_losses: Callable[[Ids], Float[np.ndarray, "seed sentence time"]],
    vocabulary: Vocabulary,
    sentences: Sequence[Sentence],
    seeds: int,
) -> Float[np.ndarray, "seed sentence"]:
    """Score each distinct sentence once, in batches. Sorting lets a model share work on common prefixes."""
    encoded = list(map(vocabulary.ids, sentences))
    # Sentences are grouped by length, so that one long sentence adds no padding to the short ones.
    distinct = sorted(set(encoded), key=lambda ids: (len(ids) // 32, ids))
    totals = [np.zeros((seeds, 0))]
    for band, group in groupby(distinct, key=lambda ids: len(ids) // 32):
        members = list(group)
        parts = math.ceil(len(members) * (band + 1) * math.ceil(seeds / 8) / _ROWS_AT_ONCE)
        size = math.ceil(len(members) / parts)
        for start in range(0, len(members), size):
            part = members[start : start + size]
            longest = max(map(len, part))
            rows = np.array([(SOS, *ids, EOS, *[PAD] * (longest - len(ids))) for ids in part], np.int32)
            # Add in order of size: then neither word order nor padding changes the rounding and breaks a tie.
            losses = np.sort(token_losses(rows), axis=-1)
            totals.append(losses.cumsum(axis=-1, dtype=np.float64)[..., -1].copy())
    places = {ids: place for place, ids in enumerate(distinct)}
    return np.concatenate(totals, axis=1)[:, [places[ids] for ids in encoded]]


def score_sentences(score: Scorer, sentences: Sequence[Sentence]) -> Float[np.ndarray, " sentence"]:
    """Call `score` once for each distinct sentence, and check the losses that it returns."""
    distinct = list(dict.fromkeys(sentences))
    by_sentence = dict(zip(distinct, checked_losses(score(list(distinct)), distinct), strict=True))
    return np.array([by_sentence[sentence] for sentence in sentences])


def checked_losses(given: ArrayLike, sentences: Sequence[Sentence]) -> Float[np.ndarray, " sentence"]:
    losses = np.asarray(given, np.float64)
    if losses.shape != (len(sentences),):
        raise InputError(
            f"The scorer must give one loss for each of {len(sentences)} sentences, not shape {losses.shape}."
        )
    if not np.isfinite(losses).all():
        first = int(np.argmin(np.isfinite(losses)))
        text = " ".join(sentences[first])
        raise InputError(f"The scorer gave {losses[first]} for '{text}'. Return finite losses.")
    if losses.min(initial=0) < -1e-3:
        raise InputError("The scorer gave negative numbers. Return losses: minus the log probabilities.")
    return losses


def checked_token_losses(given: ArrayLike, sentences: Sequence[Sentence]) -> TokenLosses:
    """Return a copy of a model's losses for these sentences, as `Vocabulary.encode` lays them out."""
    losses, shape = np.array(given, np.float64), (len(sentences), max(map(len, sentences), default=0) + 2)
    if losses.shape != shape or not np.isfinite(losses).all():
        raise InputError(f"The model must give finite losses of shape {shape}, one for each id.")
    return losses
