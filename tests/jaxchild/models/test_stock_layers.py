"""A user's stock layers train through our operations, and still compute what Flax does."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from jaxchild import register_model
from jaxchild.config import load_config
from jaxchild.models.contract import REGISTERED
from jaxchild.models.network import Batch, abstract_network
from jaxchild.models.stock import layers
from jaxchild.models.stock.network import at_precision
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout

WORDS, WIDTH = 12, 4
TOKENS = np.array([[2, 5, 5, 7, 3], [2, 8, 3, 0, 0], [2, 3, 0, 0, 0], [2, 9, 5, 3, 0]], np.int32)
KEY = jax.random.key(3)


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(layers, "_FEWEST_WEIGHTS_TO_PACK", 1)
    before = load_config("lstm") and dict(REGISTERED)
    with jax.numpy_rank_promotion("allow"):
        yield
    REGISTERED.clear()
    REGISTERED.update(before)


def network_with(layer, middle=lambda layer, x: layer(x), ending=lambda model, x: model.output(x)):
    class Own(nnx.Module):
        def __init__(self, vocabulary_size, *, rngs):
            self.embed, self.layer = nnx.Embed(vocabulary_size, WIDTH, rngs=rngs), layer(rngs)
            self.dropout = nnx.Dropout(0.3, rngs=rngs)
            self.output = nnx.Linear(WIDTH, vocabulary_size, rngs=rngs)

        def __call__(self, tokens):
            return ending(self, self.dropout(middle(self.layer, self.embed(tokens))))

    register_model("own")(Own)
    random, template = np.random.default_rng(0), abstract_network(load_config("own").model, WORDS)
    return jax.tree.map(lambda each: random.normal(0, 0.5, each.shape).astype(np.float32), template)


def recurrence(cell, **options):
    return lambda rngs: nnx.RNN(cell(WIDTH, WIDTH, rngs=rngs, **options), rngs=rngs)


def linear(rngs):
    return nnx.Linear(WIDTH, WIDTH, rngs=rngs)


def stacked(rngs):
    return nnx.vmap(lambda key: linear(nnx.Rngs(key)))(jax.random.split(rngs(), 2))


@nnx.scan(in_axes=(0, nnx.Carry), out_axes=nnx.Carry)
@nnx.remat
def through_stack(layer, x):
    return jnp.tanh(nnx.jit(lambda layer, x: layer(x))(layer, x))


MODELS = {
    "layers under Flax's transforms": (stacked, through_stack),
    "gru": (recurrence(nnx.GRUCell),),
    "lstm": (recurrence(nnx.LSTMCell),),
    "fused lstm": (recurrence(nnx.OptimizedLSTMCell),),
    "a cell of another activation": (recurrence(nnx.GRUCell, activation_fn=nnx.relu),),
    "attention, with tied embeddings": (
        lambda rngs: nnx.MultiHeadAttention(2, WIDTH, dropout_rate=0.1, rngs=rngs),
        lambda layer, x: layer(x, mask=nnx.make_causal_mask(x[..., 0])),
        lambda model, x: model.embed.attend(x),
    ),
    "unit states and scaled logits": (
        lambda rngs: nnx.Linear(WIDTH, WIDTH, use_bias=False, rngs=rngs),
        lambda layer, x: layer(x) / jnp.linalg.norm(layer(x), axis=2, keepdims=True),
        lambda model, x: 2 * model.output(x),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_layout_gives_flaxs_own_loss_and_gradient_with_its_dropout(name):
    network = network_with(*MODELS[name])

    def by_flax(network):
        logits = network.loaded(KEY)(TOKENS[:, :-1])
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, TOKENS[:, 1:])
        return losses.sum(where=TOKENS[:, 1:] > 0)

    expected = jax.tree.leaves(jax.jit(jax.value_and_grad(by_flax))(network))
    for compute in (Compute((10,)), Compute()):

        def ours(network, compute=compute):
            return network.for_steps(compute).training_loss(Batch(TOKENS), compute, Dropout(KEY, 0.0)).sum

        found = jax.tree.leaves(jax.jit(jax.value_and_grad(ours))(network))
        for own, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(own, theirs, atol=2e-5, rtol=1e-5, equal_nan=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("middle", "is_safe"),
    [
        (lambda layer, x: layer(x), True),
        (lambda layer, x: layer(x.swapaxes(0, 1)).swapaxes(0, 1), False),
        (lambda layer, x: layer(x[:, ::-1])[:, ::-1], False),
    ],
    ids=["in order", "time first, and as long as the batch", "reordered"],
)
def test_padding_is_passed_over_only_where_that_changes_nothing(middle, is_safe):
    assert network_with(linear, middle).trains_packed((8, 9)) is is_safe


def halved(values):
    return np.asarray(values, np.float32).astype(jnp.bfloat16).astype(np.float32)


@pytest.mark.parametrize(
    "product",
    [
        jnp.matmul,
        lambda left, right: jax.lax.map(lambda row: jax.jit(jnp.dot)(row, right), left),
        lambda left, right: jax.lax.cond(left.sum() > 1e9, lambda: 0 * left, lambda: left @ right),
        lambda left, right: jax.lax.conv(left[..., None], right.T[..., None], (1,), "VALID")[..., 0],
    ],
    ids=["plain", "in a loop", "in a branch", "a convolution"],
)
def test_bfloat16_rounds_the_operands_of_any_product_and_of_its_gradient(product):
    left, right, slope = np.random.default_rng(0).normal(size=(3, 6, 6)).astype(np.float32)

    def found(precision):
        def results(left):
            values, pullback = jax.vjp(lambda own: at_precision(lambda: product(own, right), precision), left)
            return values, *pullback(slope)

        return jax.jit(results)(left)

    rounded = (halved(left) @ halved(right), halved(slope) @ halved(right).T)
    np.testing.assert_allclose(found("bfloat16"), rounded, atol=1e-5)
    np.testing.assert_allclose(found("float32"), (left @ right, slope @ right.T), atol=1e-5)


@pytest.mark.slow
def test_a_model_of_stock_layers_trains_in_the_precision_asked():
    network = network_with(recurrence(nnx.GRUCell))

    def loss(*layout):
        return jax.jit(
            lambda: network.training_loss(Batch(TOKENS), Compute(*layout), Dropout(KEY, 0.0)).sum
        )()

    whole, padded, packed = loss(), loss((), "bfloat16"), loss((10,), "bfloat16")
    assert 1e-4 < abs(padded - whole) < 0.1
    assert packed == pytest.approx(float(padded), abs=2e-5)
