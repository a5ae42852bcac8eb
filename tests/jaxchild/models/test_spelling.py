"""Stems and endings, against a plain network that is given the summed vectors."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxchild import Corpus
from jaxchild.config import load_config
from jaxchild.data.corpus import Utterance
from jaxchild.models.network import Batch, abstract_network, filled, named_arrays
from jaxchild.models.spelling import stems_and_endings
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout
from tests.jaxchild.training.test_accelerators import repeating_scatters

STEMS = [f"{letter}ad" for letter in "bcdfghjklmnpqrs"]
WORDS = [stem + ending for stem in STEMS for ending in ("", "s", "er", "ers")] + ["bady", "go", "gos"]
CORPUS = Corpus(tuple(Utterance((word,) * 3, "train") for word in WORDS), "toy")
SIZES = {"model.width": 4, "model.heads": 2, "model.feed_forward": 4, "model.layers": 1}


def spelled(preset="lstm", corpus=CORPUS, **changes):
    sizes = {"model.width": 4} if preset == "lstm" else SIZES
    config, vocabulary = load_config(preset, sizes | {"model.spelling": True} | changes).for_data(corpus)
    return config.model, vocabulary


def test_an_ending_needs_fifteen_stems_of_three_letters_and_a_word_takes_its_longest():
    found = stems_and_endings(WORDS)
    assert found == {stem + ending: (stem, ending) for stem in STEMS for ending in ("s", "er", "ers")}
    # Without "bad", only -s still has fifteen stems.
    assert stems_and_endings(WORDS[1:])["caders"] == ("cader", "s")
    assert "cader" not in stems_and_endings(WORDS[1:])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.permutations(WORDS))
def test_neither_order_nor_alphabet_matters(words):
    greek = str.maketrans("adersy", "αδερσυ")
    expected = {
        word.translate(greek): tuple(part.translate(greek) for part in parts)
        for word, parts in stems_and_endings(WORDS).items()
    }
    assert stems_and_endings([word.translate(greek) for word in words]) == expected


@pytest.mark.parametrize("preset", ["lstm", "transformer", "masked_transformer"])
def test_losses_and_gradients_are_those_of_the_summed_vectors(preset):
    (own, vocabulary), random = spelled(preset), np.random.default_rng(0)
    network = jax.tree.map(
        lambda leaf: random.normal(0, 0.5, leaf.shape).astype(np.float32),
        abstract_network(own, len(vocabulary)),
    )
    weights, words = named_arrays(network), vocabulary.words
    has_stem = np.array(
        [[word[:3] == stem and word != "bady" for stem in STEMS] for word in words], np.float32
    )
    has_ending = np.array(
        [[word[3:] == ending for ending in ("ers", "s", "er")] for word in words], np.float32
    )
    table = weights["embedding"] + has_stem @ weights["stem_parts"] + has_ending @ weights["ending_parts"]
    plain = abstract_network(replace(own, stem_words="", ending_words=""), len(vocabulary))
    batch = Batch(vocabulary.encode([["bads", "cader", "bad", "bady", "go", "caders"]] * 8))
    gradient = jax.jit(
        jax.value_and_grad(
            lambda each: (
                each.with_operands({}).training_loss(batch, Compute(), Dropout(jax.random.key(0), 0.1)).sum
            )
        )
    )
    (loss, ours), (expected, theirs) = map(gradient, (network, filled(plain, weights | {"embedding": table})))
    assert 0 < float(loss) == pytest.approx(float(expected), rel=1e-5)
    slope = np.asarray(theirs.embedding[...])
    for name, members in [
        ("embedding", np.eye(len(words))),
        ("stem_parts", has_stem),
        ("ending_parts", has_ending),
    ]:
        np.testing.assert_allclose(named_arrays(ours)[name], members.T @ slope, atol=1e-3, err_msg=name)
    np.testing.assert_allclose(network.word_vectors(), table, atol=1e-6)
    assert not repeating_scatters(gradient.lower(network).as_text())


def test_subwords_that_end_a_word_share_parts_and_the_user_is_told_what_was_found():
    own, units = spelled(**{"data.units": "subwords"})
    groups = {
        frozenset(units.words[int(each)] for each in group.split(",")) for group in own.stem_words.split()
    }
    assert groups == {frozenset(f"{stem}{ending} " for ending in ("", "s", "er", "ers")) for stem in STEMS}
    assert "45 words" in own.architecture.note(own, units)
    own, vocabulary = spelled(corpus=replace(CORPUS, utterances=CORPUS.utterances[:20]))
    assert "no words share parts" in own.architecture.note(own, vocabulary)
    assert "stem_parts" not in named_arrays(abstract_network(own, len(vocabulary)))
