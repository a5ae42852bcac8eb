"""The contract that every registered model keeps. A new model is tested here without a new line."""

from dataclasses import fields
from functools import cache

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit, log_softmax, softmax

from jaxchild import InputError, TrainedModel, Vocabulary
from jaxchild.config import load_config
from jaxchild.data.vocabulary import EOS, PAD, SOS, SPECIAL_WORDS
from jaxchild.models.contract import (
    CausalModel,
    LanguageModel,
    Matcher,
    SeesImages,
    Transducer,
    architectures,
)
from jaxchild.models.network import Batch, named_arrays, new_network
from jaxchild.models.ngram import CountedModel
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout

VOCABULARY = Vocabulary([*SPECIAL_WORDS, *"abcdef"])
SENTENCES = ["a b c d e", "f a", "c c b a"]
SMALL = {"width": 8, "heads": 2, "feed_forward": 12, "feature_width": 5, "init_range": 0.7, "mask_rate": 0.6}
IMAGES = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
KINDS = sorted(architectures())
NETWORKS = [kind for kind in KINDS if not architectures()[kind].is_a(CountedModel)]
PREDICTING = [kind for kind in KINDS if issubclass(architectures()[kind], LanguageModel | Transducer)]
MATCHING = [kind for kind in KINDS if architectures()[kind].is_a(Matcher)]
CAUSAL = [kind for kind in KINDS if architectures()[kind].is_a(CausalModel)]
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def flax_layers_broadcast():
    with jax.numpy_rank_promotion("allow"):
        yield


@cache
def model_of(kind):
    architecture = architectures()[kind]
    own = {
        f"model.{each.name}": SMALL[each.name] for each in fields(architecture.Settings) if each.name in SMALL
    }
    settings = load_config(next(iter(architecture.presets)), own).model
    if architecture.is_a(CountedModel):
        heard = VOCABULARY.encode([text.split() for text in ("a b c", "a b d e", "f a b", "c c a")])
        return TrainedModel(architecture(settings, len(VOCABULARY), heard), VOCABULARY)
    initial = jax.jit(new_network, static_argnums=(0, 1))(settings, len(VOCABULARY), jax.random.key(0))
    random = np.random.default_rng(0)
    network = jax.tree.map(
        lambda each: each + random.normal(0, 0.3, each.shape).astype(np.float32), jax.device_get(initial)
    )
    return TrainedModel(
        jax.device_put(network), VOCABULARY, IMAGES[0] if architecture.is_a(SeesImages) else None
    )


def rows_for(model):
    """The ids, and where the targets are."""
    ids = VOCABULARY.encode([sentence.split() for sentence in SENTENCES])
    if not model.network.is_a(Transducer):
        return ids, ~np.isin(ids, model.objective.unpredicted)
    separators = np.array([3, 2, 2])
    ids[np.arange(3), separators] = SOS
    return ids, (np.arange(ids.shape[1])[None] > separators[:, None]) & (ids != PAD)


def images_for(model):
    return IMAGES if model.network.is_a(SeesImages) else None


@pytest.mark.parametrize("kind", PREDICTING)
def test_entry_t_of_the_logits_gives_the_loss_of_token_t_plus_one(kind):
    model = model_of(kind)
    (ids, is_target), images = rows_for(model), images_for(model)
    logits, losses = model.logits(ids, images), model.token_losses(ids, images)
    assert logits.shape == (*ids.shape, len(VOCABULARY)) and not logits[ids == PAD].any()
    scores = logits if model.network.is_a(CountedModel) else log_softmax(logits, axis=-1)
    expected = -np.take_along_axis(scores[:, :-1], ids[:, 1:, None], axis=2)[..., 0]
    np.testing.assert_allclose(losses[:, 1:], np.where(is_target[:, 1:], expected, 0), atol=2e-5)
    np.testing.assert_array_equal(losses > 0, is_target)


@pytest.mark.parametrize("kind", PREDICTING)
def test_no_prediction_sees_its_own_token_or_another_sentence(kind):
    model = model_of(kind)
    (ids, _), images = rows_for(model), images_for(model)
    changed = ids.copy()
    changed[0, 4], changed[1:, 1] = VOCABULARY.id("f"), VOCABULARY.id("b")
    before, after = (model.logits(each, images)[0] for each in (ids, changed))
    unseen = slice(3, 4) if model.objective.measure == "pseudo-perplexity" else slice(0, 4)
    np.testing.assert_allclose(after[unseen], before[unseen], atol=1e-6)
    # The SRN alone is not shown what it has written.
    assert np.allclose(after, before) == (kind == "srn")


@pytest.mark.parametrize("kind", NETWORKS)
def test_hidden_states_have_a_row_for_each_word_and_embeddings_for_each_id(kind):
    model = model_of(kind)
    states = model.hidden_states(SENTENCES, images_for(model))
    assert [each.shape for each in states] == [(5, 8), (2, 8), (4, 8)]
    assert len(np.unique(states[0].round(5), axis=0)) == 5
    assert model.embeddings is None or len(model.embeddings) == len(VOCABULARY)


@pytest.mark.parametrize("kind", NETWORKS)
def test_the_gradient_is_the_slope_of_the_training_loss(kind):
    model = model_of(kind)
    batch = Batch(rows_for(model)[0], images=images_for(model))

    @jax.jit
    @jax.value_and_grad
    def loss(network):
        return network.training_loss(batch, Compute(), Dropout(jax.random.key(0), 0.2, 0.2)).mean()

    gradient, step = jax.device_get(loss(model.network)[1]), 3e-3
    assert all(each.any() for each in named_arrays(gradient).values())
    norm = np.sqrt(sum((each**2).sum() for each in jax.tree.leaves(gradient)))
    above, below = (
        loss(
            jax.tree.map(
                lambda w, g, sign=sign: w + sign * step * g / norm, jax.device_get(model.network), gradient
            )
        )[0]
        for sign in (1, -1)
    )
    assert (above - below) / (2 * step) == pytest.approx(norm, rel=5e-3)


@pytest.mark.parametrize("kind", CAUSAL)
def test_next_words_and_samples_follow_the_logits(kind):
    model = model_of(kind)
    chances = softmax(model.logits(VOCABULARY.encode([["a", "b"]]))[0, 2].astype(float))
    words, given = zip(*model.next_words("a b", count=99), strict=True)
    assert set(words) == set(VOCABULARY.words) - {"<pad>", "<sos>"} and sorted(given, reverse=True) == list(
        given
    )
    np.testing.assert_allclose(given, [chances[VOCABULARY.words.index(word)] for word in words], atol=1e-6)
    samples = model.sample(1500, seed=1, prefix="a b", max_tokens=3)
    drawn = [VOCABULARY.words.index(tokens[2]) if tokens[2:] else EOS for tokens in samples]
    chances[[PAD, SOS]] = 0
    np.testing.assert_allclose(np.bincount(drawn, minlength=10) / 1500, chances / chances.sum(), atol=0.04)
    assert model.sample(5, seed=1, prefix="a b", max_tokens=3) == samples[:5]


@pytest.mark.parametrize("kind", sorted(set(KINDS) - set(CAUSAL)))
def test_other_models_refuse_to_predict_the_next_word(kind):
    with pytest.raises(InputError, match="does not predict the next word"):
        model_of(kind).sample(1)


@pytest.mark.parametrize("kind", MATCHING)
def test_a_word_goes_in_alone_and_its_similarity_is_a_cosine(kind):
    model, words = model_of(kind), ["f", "a"]
    weights, vectors = named_arrays(jax.device_get(model.network)), model.word_vectors(words)
    expected = weights["embedding"][[9, 4]]
    if "kernel_ih" in weights:
        gates = np.split(expected @ weights["kernel_ih"] + weights["bias_ih"] + weights["bias_hh"], 4, axis=1)
        expected = expit(gates[3]) * np.tanh(expit(gates[0]) * np.tanh(gates[2]))
    seen = IMAGES @ weights["project_weight"].T + weights["project_bias"]
    np.testing.assert_allclose(
        model.similarities(words, IMAGES), 1 - cdist(expected, seen, "cosine"), atol=1e-6
    )
    texts = model.text_vectors(["f", "a b c"])
    np.testing.assert_allclose(texts[:1], model.text_vectors(["f"]), atol=1e-6)
    assert not np.allclose(texts[0], vectors[0], atol=0.01)
    with pytest.raises(InputError, match="lacks 'quokka'"):
        model.word_vectors(["a", "quokka"])
    with pytest.raises(InputError, match=r"shape \[3, 5\]"):
        model.image_vectors(IMAGES[:, :4])


def test_a_model_refuses_what_it_does_not_have():
    with pytest.raises(InputError, match="predicts no words"):
        model_of("contrastive").score(["a b"])
    with pytest.raises(InputError, match="no vectors for images"):
        model_of("captioning_lstm").similarities(["a"], IMAGES)


def test_the_table_of_scores_keeps_the_word_as_written():
    model = model_of("kneser_ney")
    with pytest.warns(UserWarning, match="quokka"):
        rows, (score,) = model.score_table(["f", "a quokka"]), model.score(["a quokka"])
    assert [tuple(row.values())[:5] for row in rows[2:]] == [
        (1, 1, "a", "a", False),
        (1, 2, "quokka", "<unk>", True),
        (1, 3, "<eos>", "<eos>", False),
    ]
    assert [row["loss"] for row in rows[2:]] == score.losses.tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_every_model_has_a_kind_and_a_paper(kind):
    architecture = architectures()[kind]
    assert issubclass(architecture, LanguageModel | Transducer | Matcher) and architecture.paper
    assert architecture.is_a(CausalModel) == (architecture.objective == "causal")
    assert architecture.is_a(Transducer) == (architecture.objective == "transformation")
