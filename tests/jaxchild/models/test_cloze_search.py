from functools import partial

import jax
import numpy as np
import pytest

from jaxchild import InputError, TrainedModel, Vocabulary
from jaxchild.evaluation import score_clozes, sentence_scorer, top_fillers
from jaxchild.evaluation.cloze_items import Cloze, ClozeSet
from jaxchild.models.cbow import CBOWSettings
from jaxchild.models.lstm import LSTMSettings
from jaxchild.models.masked_transformer import MaskedTransformerSettings
from jaxchild.models.ngram import NGram
from jaxchild.models.transformer_block import TransformerSettings
from jaxchild.models.weights import new_network
from jaxchild.scoring.cloze_search import causal

WORDS = tuple(f"w{number}" for number in range(60))
VOCABULARY = Vocabulary(["<pad>", "<unk>", "<sos>", "<eos>", *WORDS])
SENTENCE = ("w3", "w1", "w4", "w1", "w5", "w9")
TINY = {"width": 16, "heads": 2, "feed_forward": 24, "positions": 25}


@pytest.fixture(autouse=True)
def few_common_words(monkeypatch):
    """So that this small vocabulary has both common and rare targets."""
    monkeypatch.setattr(causal, "_COMMON_WORDS", 8)


def neural_model(settings):
    """Every parameter is far from its initial value, so that none can be ignored unnoticed."""
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: new_network(settings, len(VOCABULARY), jax.random.key(0)))
    network = jax.tree.map(lambda leaf: random.normal(0, 0.6, leaf.shape).astype(np.float32), shapes)
    if settings.kind == "cbow":
        network.embedding[...][0] = 0
    if settings.kind == "lstm":
        # Some words must be rare, or no filler would ever be dropped.
        network.output_bias[...][:] *= 8
    return TrainedModel(jax.device_put(network), VOCABULARY)


def ngram_model(order):
    training = np.random.default_rng(0).choice(WORDS[:10], (400, 6)).tolist()
    network = NGram.of(VOCABULARY.encode(training), len(VOCABULARY), order=order)
    return TrainedModel(network, VOCABULARY)


MODELS = {
    "unigram": partial(ngram_model, 1),
    "bigram": partial(ngram_model, 2),
    "4-gram": partial(ngram_model, 4),
    "cbow": partial(neural_model, CBOWSettings(width=16)),
    "lstm": partial(neural_model, LSTMSettings(width=16)),
    "transformer": partial(neural_model, TransformerSettings(**TINY)),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_fast_path_equals_scoring_whole_sentences(name):
    model = MODELS[name]()
    fast, slow = model.cloze_search(), sentence_scorer(model)
    assert not callable(fast)
    for tokens, position in [*((SENTENCE, position) for position in range(6)), (("w1",), 0)]:
        found, expected = (dict(top_fillers(score, tokens, position, WORDS, 60)) for score in (fast, slow))
        np.testing.assert_allclose(
            np.log([found[word] for word in WORDS]), np.log([expected[word] for word in WORDS]), atol=3e-4
        )


@pytest.mark.parametrize("name", ["lstm", "transformer"])
def test_dropping_fillers_keeps_every_answer_and_the_bound(name):
    model = MODELS[name]()
    fillers = {word: ("noun", "verb")[number % 2] for number, word in enumerate(WORDS)}
    sentences = map(tuple, np.random.default_rng(1).choice(WORDS, (30, 4)).tolist())
    cloze_set = ClozeSet(
        tuple(Cloze(0, tokens, row % 4, "noun") for row, tokens in enumerate(sentences)), fillers
    )
    fast, slow = (
        score_clozes(cloze_set, score).answers for score in (model.cloze_search(), sentence_scorer(model))
    )
    assert 0 < max(answer.error_bound for answer in fast) <= 0.05
    for found, expected in zip(fast, slow, strict=True):
        assert found.predicted == expected.predicted
        assert abs(found.noun_probability - expected.noun_probability) <= found.error_bound + 1e-4


@pytest.mark.parametrize("name", ["lstm", "transformer"])
def test_every_partial_loss_is_a_lower_bound(name):
    filling = MODELS[name]().cloze_search().fill(SENTENCE, 1, WORDS)
    random, history = np.random.default_rng(0), []
    while not filling.exact.all():
        history.append(filling.losses.copy())
        filling.refine(np.flatnonzero(~filling.exact & (random.random(60) < 0.5)))
    assert len(history) > 6 and (np.diff([*history, filling.losses], axis=0) > -1e-5).all()
    expected = dict(top_fillers(MODELS[name]().cloze_search(), SENTENCE, 1, WORDS, 60))
    assert np.ptp(filling.losses + np.log([expected[word] for word in WORDS])) < 1e-4


def test_a_masked_model_gives_its_own_prediction_at_the_blank():
    model = neural_model(MaskedTransformerSettings(**TINY))
    filled = VOCABULARY.encode([(*SENTENCE[:2], word, *SENTENCE[3:]) for word in WORDS])
    expected = np.exp(-model.token_losses(filled)[:, 3])
    found = dict(top_fillers(model.cloze_search(), SENTENCE, 2, WORDS, 60))
    np.testing.assert_allclose([found[word] for word in WORDS], expected / expected.sum(), rtol=1e-3)
    with pytest.raises(InputError, match=r"model\.positions=32"):
        top_fillers(model.cloze_search(), SENTENCE * 5, 2, WORDS)
