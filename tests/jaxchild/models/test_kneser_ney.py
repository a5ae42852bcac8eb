import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.lm import KneserNeyInterpolated
from nltk.lm import Vocabulary as NLTKVocabulary

from data_pipelines import open_corpus
from jaxchild import Vocabulary
from jaxchild.data.vocabulary import PAD, SPECIAL_WORDS
from jaxchild.evaluation import perplexity
from jaxchild.models.ngram import KneserNey

VOCABULARY = Vocabulary([*SPECIAL_WORDS, *"abcd"])
sentences = st.lists(st.lists(st.sampled_from("abcdx"), min_size=1, max_size=6), min_size=1, max_size=8)


def ngrams(ids, order):
    """Each target with its context, which is filled with SOS."""
    for row in ids.tolist():
        tokens = [str(each) for each in [row[0]] * order + row[1:] if each != PAD]
        yield from (tuple(tokens[end - order : end]) for end in range(order + 1, len(tokens) + 1))


def nltk_losses(training, ids, order, discount, words):
    model = KneserNeyInterpolated(order, discount, vocabulary=NLTKVocabulary(map(str, range(words))))
    model.fit([[gram[start:] for gram in ngrams(training, order) for start in range(order)]])
    return [-np.log(model.score(gram[-1], gram[:-1])) for gram in ngrams(ids, order)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(sentences, sentences, st.integers(2, 5), st.sampled_from([0.1, 0.75, 1.0]))
def test_losses_are_nltks(heard, held_out, order, discount):
    # NLTK gives no chance to a word that was never heard, so here every word is.
    training, ids = VOCABULARY.encode([*heard, list("abcdx")]), VOCABULARY.encode(held_out)
    losses = KneserNey.of(training, len(VOCABULARY), order=order, discount=discount).token_losses(ids)
    expected = nltk_losses(training, ids, order, discount, len(VOCABULARY))
    np.testing.assert_allclose(losses[:, 1:][ids[:, 1:] != PAD], expected, atol=1e-12)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(sentences, sentences, st.integers(1, 9))
def test_every_context_sums_to_one_and_no_word_is_impossible(heard, held_out, order):
    ids = VOCABULARY.encode(held_out)
    chances = np.exp(KneserNey.of(VOCABULARY.encode(heard), len(VOCABULARY), order=order)(ids))[ids != PAD]
    np.testing.assert_allclose(chances.sum(axis=-1), 1, atol=1e-6)
    assert (chances[:, [1, 3, 4, 5, 6, 7]] > 0).all()


@pytest.mark.slow
def test_a_real_child_agrees_with_nltk(shared):
    corpus = open_corpus(shared / "data/splits/eve")
    vocabulary = Vocabulary.from_sentences(corpus.sentences("train"))
    training, ids = (vocabulary.encode(corpus.sentences(name), 25) for name in ("train", "val"))
    losses = KneserNey.of(training, len(vocabulary)).token_losses(ids)
    expected = nltk_losses(training, ids[:10], 3, 0.75, len(vocabulary))
    np.testing.assert_allclose(losses[:10, 1:][ids[:10, 1:] != PAD], expected, atol=1e-12)
    assert perplexity(losses, ids) < 0.75 * 37.223  # the paper's bigram
