"""A corpus as the ids that a model trains on and is scored on."""

import numpy as np
from jaxtyping import Int

from jaxchild.data.corpus import Corpus
from jaxchild.data.vocabulary import SOS, Vocabulary
from jaxchild.errors import InputError
from jaxchild.settings import Config


def vocabulary_of(corpus: Corpus, config: Config) -> Vocabulary:
    sentences = (utterance.tokens + (utterance.target or ()) for utterance in corpus.split("train"))
    return Vocabulary.from_sentences(sentences, config.data.min_count)


def encode_split(
    corpus: Corpus, split: str, vocabulary: Vocabulary, config: Config
) -> Int[np.ndarray, "utterance time"]:
    utterances = corpus.split(split)
    has_targets = {utterance.target is not None for utterance in utterances}
    if config.model.kind != "srn":
        if True in has_targets:
            raise InputError(
                f"'{corpus.name}' holds inputs and targets. Train it with --config srn_questions."
            )
        return vocabulary.encode([utterance.tokens for utterance in utterances], config.data.max_length)
    if False in has_targets:
        raise InputError(
            f"'{corpus.name}' has no targets. To predict its words, use --config srn_prediction."
        )
    # A second SOS parts the cue from the answer. Nothing is cut, for that would change the answer.
    ids = vocabulary.encode([(*each.tokens, "", *(each.target or ())) for each in utterances])
    ids[np.arange(len(ids)), [len(each.tokens) + 1 for each in utterances]] = SOS
    if ids.shape[1] > config.data.max_length:
        raise InputError(
            f"An input and its target in '{corpus.name}' take {ids.shape[1]} positions. Raise "
            "data.max_length."
        )
    return ids
