"""A corpus as the ids that a model trains on and is scored on."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.data.vocabulary import SOS, Vocabulary
from jaxchild.errors import InputError

Ids = Int[np.ndarray, "utterance time"]
# The last token of every input, in a task whose inputs have no cue of their own.
MARK = "<sep>"


def has_targets(corpus: Corpus) -> bool:
    return bool(corpus.utterances) and all(each.target is not None for each in corpus.utterances)


def unseen_tests(corpus: Corpus) -> list[Utterance]:
    """Return a task's test examples, without those whose input is in training."""
    trained = set(corpus.sentences("train"))
    if unseen := [each for each in corpus.split("test") if each.tokens not in trained]:
        return unseen
    raise InputError(f"Every test input of '{corpus.name}' is also in training. Add some that are not.")


def with_mark(inputs: Sequence[str | Sequence[str]], vocabulary: Vocabulary) -> Sequence[str | Sequence[str]]:
    """End each input with `MARK`, if the model was trained on inputs that end so."""
    if MARK not in vocabulary or isinstance(inputs, str):
        return inputs
    tokens = (each.split() if isinstance(each, str) else list(each) for each in inputs)
    return [each if each[-1:] in ([], [MARK]) else [*each, MARK] for each in tokens]


def encode_joined(corpus: Corpus, split: str, vocabulary: Vocabulary, max_length: int) -> Ids:
    """Rows of SOS, the input with its cue, the target and EOS, for a causal language model."""
    return vocabulary.encode([each.tokens + (each.target or ()) for each in corpus.split(split)], max_length)


def encode_sentences(corpus: Corpus, split: str, vocabulary: Vocabulary, max_length: int) -> Ids:
    utterances = corpus.split(split)
    if any(utterance.target is not None for utterance in utterances):
        cure = "Train encoder_decoder, srn_questions or a causal network, such as lstm, on it."
        raise InputError(f"'{corpus.name}' holds inputs and targets. {cure}")
    return vocabulary.encode([utterance.tokens for utterance in utterances], max_length)


def encode_transformations(corpus: Corpus, split: str, vocabulary: Vocabulary, max_length: int) -> Ids:
    """Rows of SOS, the input with its cue, SOS, the target and EOS. A row that is too long is refused."""
    utterances = corpus.split(split)
    if any(utterance.target is None for utterance in utterances):
        raise InputError(f"'{corpus.name}' has no targets. Use --config srn_prediction to predict its words.")
    ids = vocabulary.encode([(*each.tokens, "", *(each.target or ())) for each in utterances])
    ids[np.arange(len(ids)), [len(each.tokens) + 1 for each in utterances]] = SOS
    if ids.shape[1] > max_length:
        raise InputError(f"'{corpus.name}' has examples of {ids.shape[1]} positions. Raise data.max_length.")
    return ids


def stacked(splits: Sequence[Ids]) -> Ids:
    """Put rows of several widths under each other."""
    width = max(each.shape[1] for each in splits)
    return np.vstack([np.pad(each, ((0, 0), (0, width - each.shape[1]))) for each in splits])


def check_lengths(ids: Ids, vocabulary: Vocabulary, most: int | None, cure: str = "Shorten them") -> None:
    """Refuse rows of more than `most` ids, and name the longest."""
    if most and (count := int(ids[:, most:].any(axis=1).sum())):
        lengths, units = np.count_nonzero(ids, axis=1), vocabulary.units if vocabulary.is_open else "tokens"
        longest = " ".join(vocabulary.decode(ids[lengths.argmax()]))
        raise InputError(
            f"{count:,} of the sentences {'has' if count == 1 else 'have'} more than the {most - 2} {units} "
            f"that this model can take. The longest is '{longest:.200}'. "
            f"{cure}, or train with `--set model.positions={lengths.max()}` or more."
        )


def too_long(tokens: Sequence[str], limit: int | None) -> str:
    """Say that an input has more tokens than the model can attend to."""
    cure = f"Shorten it, or train with `--set model.positions={len(tokens)}` or more."
    return f"the input '{' '.join(tokens)}' has {len(tokens)} tokens, and attention covers {limit}. {cure}"
