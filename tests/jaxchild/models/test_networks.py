"""The contract that every network keeps, and what is particular to each."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxchild.data.vocabulary import EOS, PAD, SOS, UNK
from jaxchild.models.captioning import CaptioningSettings
from jaxchild.models.cbow import CBOWSettings
from jaxchild.models.lstm import LSTMSettings
from jaxchild.models.masked_transformer import MaskedTransformerSettings, corrupt
from jaxchild.models.network import Batch, named_arrays, new_network
from jaxchild.models.transformer import TransformerSettings
from jaxchild.ops.compute import Compute, Lanes
from jaxchild.ops.dropout import Dropout
from jaxchild.ops.lanes import place
from jaxchild.scoring.losses import token_losses
from jaxchild.scoring.stacks import Stack

WORDS, BATCH, TIME = 30, 9, 8
SIZES = {"width": 16, "heads": 2, "feed_forward": 24, "positions": 64}
SETTINGS = {
    "lstm": LSTMSettings(width=16),
    "captioning": CaptioningSettings(width=16, output_dropout=0.3, feature_width=5),
    "cbow": CBOWSettings(width=16),
    "transformer": TransformerSettings(**SIZES),
    "masked": MaskedTransformerSettings(**SIZES, mask_rate=0.4),
}
PACKED, PADDED = Compute((32, 72)), Compute()
LANES = Compute(lanes=Lanes(BATCH, TIME))
IMAGES = np.random.default_rng(0).normal(size=(200, 5)).astype(np.float32)
every_network = pytest.mark.parametrize("name", SETTINGS)


@cache
def network(name):
    return jax.jit(new_network, static_argnums=(0, 1))(SETTINGS[name], WORDS, jax.random.key(1))


def sentences(lengths, time=TIME, seed=0):
    random = np.random.default_rng(seed)
    rows = [[SOS, *random.integers(EOS + 1, WORDS, length), EOS, *[PAD] * time][:time] for length in lengths]
    return np.array(rows, np.int32)


@jax.jit(static_argnums=2)
def training_losses_and_gradient(model, tokens, compute, first_rows=None):
    def loss(model):
        dropout = Dropout(jax.random.key(5), model.settings.dropout, 0.3)
        batch = Batch(tokens, images=IMAGES[:BATCH], first_rows=first_rows)
        trained = model.for_steps(compute).training_loss(batch, compute, dropout).mean()
        losses = model.losses(batch, compute, dropout)
        return trained, (losses.values, trained, losses.mean())

    return jax.grad(loss, has_aux=True)(model)[::-1]


@pytest.mark.slow
@every_network
@settings(derandomize=True, deadline=None, max_examples=40)
@given(lengths=st.lists(st.integers(1, TIME), min_size=BATCH, max_size=BATCH))
@example(lengths=[1] * BATCH)
@example(lengths=[TIME] * BATCH)
@example(lengths=[1] * (BATCH - 1) + [TIME])
def test_every_layout_computes_the_same_function_with_the_same_dropout(name, lengths):
    tokens = sentences(lengths)
    first_rows = place(network(name).row_counts(tokens), LANES.lanes)[0]
    packed, *others = (
        jax.tree.leaves(training_losses_and_gradient(network(name), tokens, *layout))
        for layout in ((PACKED,), (PADDED,), (LANES, first_rows))
    )
    assert packed[1] == pytest.approx(float(packed[2]), abs=1e-5)
    for other in others:
        for ours, theirs in zip(packed, other, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5, equal_nan=False)


@pytest.mark.slow
@every_network
def test_a_sentence_scores_the_same_alone_and_among_many_and_beside_a_long_one(name):
    ids = sentences([3, 40, *range(1, 20)] * 8, time=45)
    together = token_losses([Stack.alone(network(name))], ids, IMAGES[: len(ids)])[0]
    for row in (0, 1, len(ids) - 1):
        alone = ids[row : row + 1, : np.count_nonzero(ids[row])]
        np.testing.assert_allclose(
            together[row, : alone.shape[1]],
            token_losses([Stack.alone(network(name))], alone, IMAGES[row : row + 1])[0, 0],
            atol=2e-5,
        )
    unpredicted = {"cbow": [PAD], "masked": [PAD, SOS, EOS]}.get(name, [PAD, SOS])
    np.testing.assert_array_equal(together == 0, np.isin(ids, unpredicted))


@every_network
def test_the_softmax_covers_every_id_and_a_word_never_sees_itself(name):
    if name in ("lstm", "captioning", "transformer"):
        # The words after the blank differ from row to row, so this also shows that they are not seen.
        ids = sentences([4] * WORDS)
        ids[:, 1] = 7
    else:
        ids = np.repeat(sentences([4]), WORDS, axis=0)
    ids[:, 2] = np.arange(WORDS)
    batch = Batch(ids, np.full(WORDS, 2) if name == "masked" else None, IMAGES[[0] * WORDS])
    losses = np.asarray(jax.jit(lambda model: model.losses(batch, PADDED).values)(network(name)))
    # Every id but <pad> can be a target, and <pad> takes the small remainder.
    assert 0.9 < np.exp(-losses[1:, 2]).sum() <= 1 + 1e-5


def test_the_unrolled_loop_of_gpus_computes_the_same():
    tokens = sentences(range(1, BATCH + 1))
    results = (
        training_losses_and_gradient(network("lstm"), tokens, c) for c in (Compute(unroll=True), PADDED)
    )
    for ours, theirs in zip(*map(jax.tree.leaves, results), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, equal_nan=False)


def test_initialisation_is_pytorchs():
    arrays = named_arrays(new_network(LSTMSettings(width=64), 500, jax.random.key(0)))
    embedding = np.asarray(arrays.pop("embedding"))
    assert not embedding[PAD].any()
    assert embedding[1:].std() == pytest.approx(1, abs=0.02)
    for values in arrays.values():
        assert np.abs(values).max() <= 1 / 8
        assert np.std(values) == pytest.approx(1 / 8 / np.sqrt(3), rel=0.1)
    assert not np.array_equal(arrays["bias_ih"], arrays["bias_hh"])


@pytest.mark.parametrize(("name", "rate"), [("lstm", 0.5), ("cbow", 0.1)])
def test_dropout_uses_one_mask_per_utterance(name, rate):
    """An input unit that is dropped at every position of an utterance gives its weights no gradient."""
    model = new_network(type(SETTINGS[name])(width=400), WORDS, jax.random.key(0))

    @jax.jit
    def dropped_units(row):
        def loss(model):
            return (
                model.losses(Batch(sentences([6, 6])), PADDED, Dropout(jax.random.key(3), rate))
                .values[row]
                .sum()
            )

        gradient = jax.grad(loss)(model)
        return ((gradient.kernel_ih[...] if name == "lstm" else gradient.output_weight[...].T) == 0).all(
            axis=1
        )

    first, second = dropped_units(0), dropped_units(1)
    assert float(first.mean()) == pytest.approx(rate, abs=0.07)
    assert (first != second).any()


@pytest.mark.parametrize("mask", ["position", "utterance"])
def test_output_dropout_has_a_mask_for_each_position_or_utterance_and_a_linear_start_is_pytorchs(mask):
    model = new_network(
        LSTMSettings(width=400, dropout=0, output_dropout=0.4, output_mask=mask, embedding_init="linear"),
        WORDS,
        jax.random.key(0),
    )
    assert np.std(model.embedding[...]) == pytest.approx(1 / 20 / np.sqrt(3), rel=0.05)

    @jax.jit
    def dropped_units(position):
        def loss(model):
            return model.losses(Batch(sentences([6])), PADDED, Dropout(jax.random.key(3), 0, 0.4)).values[
                0, position
            ]

        # <unk> is never an input here, so its row's gradient is the output layer's alone.
        return jax.grad(loss)(model).embedding[...][UNK] == 0

    assert float(dropped_units(2).mean()) == pytest.approx(0.4, abs=0.07)
    assert (dropped_units(2) != dropped_units(3)).any() == (mask == "position")


def test_a_captioning_seed_starts_from_the_text_weights_of_the_same_seed():
    seeing, text = named_arrays(network("captioning")), named_arrays(network("lstm"))
    for name, values in text.items():
        np.testing.assert_array_equal(seeing[name], values)
    assert np.abs(seeing["project_weight"]).max() == pytest.approx(5**-0.5, rel=0.1)


def test_bfloat16_rounds_the_products_but_keeps_float32_gradients():
    tokens = sentences(range(1, BATCH + 1))
    exact = training_losses_and_gradient(network("lstm"), tokens, PADDED)
    rounded = training_losses_and_gradient(network("lstm"), tokens, Compute(precision="bfloat16"))
    for ours, theirs in zip(jax.tree.leaves(rounded), jax.tree.leaves(exact), strict=True):
        assert ours.dtype == jnp.float32
        assert 1e-5 < np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) < 2e-2


def test_masking_follows_babyberta():
    tokens = sentences([6] * 5000)
    tokens[:, 3] = UNK
    shown, is_masked, is_target = map(
        np.asarray, corrupt(jnp.asarray(tokens), 0.15, WORDS, jax.random.key(0))
    )
    is_word = ~np.isin(tokens, (PAD, SOS, EOS))
    assert not is_target[~is_word].any()
    assert is_target[is_word].mean() == pytest.approx(0.15, abs=0.01)
    assert is_masked[is_target].mean() == pytest.approx(0.9, abs=0.02)
    np.testing.assert_array_equal(is_masked | (shown != tokens), is_target)
    assert set(shown[shown != tokens]) == set(range(EOS + 1, WORDS))
