"""Users' own models: what is refused before training, and what they get."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxchild import InputError, register_model
from jaxchild.config import load_config
from jaxchild.models.contract import REGISTERED
from jaxchild.models.network import Batch, named_arrays, new_network
from jaxchild.models.stock import checks
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout

WORDS, WIDTH, LENGTH = 12, 4, 6
TOKENS = np.array([[2, 5, 6, 7, 3, 0], [2, 8, 9, 10, 11, 3]], np.int32)
_names = (f"model_{number}" for number in itertools.count())


@pytest.fixture(autouse=True)
def own_registry():
    before = load_config("lstm") and dict(REGISTERED)
    with jax.numpy_rank_promotion("allow"):
        yield
    REGISTERED.clear()
    REGISTERED.update(before)


def around(middle, layer=lambda rngs: None, after=lambda logits: logits):
    """The config of a model that is `middle(layer, vectors)` between an embedding and an output layer."""

    class Around(nnx.Module):
        def __init__(self, vocabulary_size, *, rngs):
            self.embed = nnx.Embed(vocabulary_size, WIDTH, rngs=rngs)
            self.layer = nnx.data(layer(rngs))
            self.output = nnx.Linear(WIDTH, vocabulary_size, rngs=rngs, kernel_init=nnx.initializers.zeros)

        def __call__(self, tokens):
            return after(self.output(middle(self.layer, self.embed(tokens))))

    register_model(name := next(_names))(Around)
    return load_config(name)


def examine(config, length=LENGTH):
    checks.examine(config.model, WORDS, length)


def network_of(config):
    return jax.jit(new_network, static_argnums=(0, 1))(config.model, WORDS, jax.random.key(0))


def apply(layer, vectors):
    return layer(vectors)


def convolution(padding):
    return lambda rngs: nnx.Conv(WIDTH, WIDTH, 3, padding=padding, rngs=rngs)


def attention(rngs):
    return nnx.MultiHeadAttention(2, WIDTH, dropout_rate=0.1, rngs=rngs)


def recurrence(rngs, **options):
    return nnx.RNN(nnx.LSTMCell(WIDTH, WIDTH, rngs=rngs), rngs=rngs, **options)


CAUSAL = {
    "convolution": (apply, convolution("CAUSAL")),
    "attention": (lambda layer, x: layer(x, mask=nnx.make_causal_mask(x[..., 0])), attention),
    "recurrence": (apply, recurrence),
    "a constant table": (lambda table, x: x + table[: x.shape[1]], lambda _: jnp.sin(jnp.ones((40, WIDTH)))),
}
FAULTY = {
    "convolution": ((apply, convolution("SAME")), "sees the future"),
    "attention": ((apply, attention), "sees the future"),
    "backward": ((apply, lambda rngs: recurrence(rngs, reverse=True, keep_order=True)), "sees the future"),
    "only the last token": ((lambda _, x: x + 1e-2 * x[:, -1:],), "sees the future"),
    "only in training": (
        (lambda layer, x: x if layer.deterministic else x[:, ::-1], lambda rngs: nnx.Dropout(0.1, rngs=rngs)),
        "sees the future",
    ),
    "time first": ((lambda _, x: x.cumsum(axis=0)[::-1],), "mixes the sentences"),
    "the array's length": ((lambda _, x: x.cumsum(axis=1) / x.shape[1],), "less padding"),
    "batch norm": ((apply, lambda rngs: nnx.BatchNorm(WIDTH, rngs=rngs)), "nnx.LayerNorm"),
    "dropout left on": (
        (lambda layer, x: layer(x, deterministic=False), lambda rngs: nnx.Dropout(0.5, rngs=rngs)),
        "random results outside training",
    ),
    "one prediction": ((lambda _, x: x[:, -1],), r"shape \[3, 12\].*here \[3, 5, 12\]"),
    "probabilities": ((lambda _, x: x, lambda _: None, jax.nn.softmax), "returns probabilities"),
    "a tuple": ((lambda _, x: x, lambda _: None, lambda logits: (logits, None)), "not a tuple"),
    "a bug": ((lambda _, x: x @ jnp.ones((99, 3)),), r"failed on ids.*test_stock.py:\d+: TypeError"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CAUSAL)
def test_causal_stock_layers_pass_and_every_weight_learns(name):
    config = around(*CAUSAL[name])
    examine(config)
    network = jax.tree.map(
        lambda weights: weights + 0.1 * jnp.cos(weights.cumsum(-1) + 1).cumsum(-1), network_of(config)
    )

    def loss(network):
        return network.losses(Batch(TOKENS), Compute(), Dropout(jax.random.key(0), 0.0)).mean()

    gradients = named_arrays(jax.jit(jax.grad(loss))(network))
    assert all(np.any(each) for name, each in gradients.items() if name != "weights-layer-key-bias")


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_model_is_refused_with_its_fault(name):
    parts, message = FAULTY[name]
    with pytest.raises(InputError, match=message) as refusal:
        examine(around(*parts))
    assert "\n" not in str(refusal.value)


def test_dropout_is_drawn_from_the_steps_key_and_is_off_in_scoring():
    network = network_of(around(apply, lambda rngs: nnx.Dropout(0.5, rngs=rngs)))
    network = jax.tree.map(lambda weights: weights + jnp.arange(weights.shape[-1]), network)
    losses = jax.jit(lambda dropout: network.losses(Batch(TOKENS), Compute(), dropout).values)
    first, again, second = (losses(Dropout(jax.random.key(key), 0.0)) for key in (0, 0, 1))
    w = named_arrays(network)
    logits = w["weights-embed-embedding"][TOKENS] @ w["weights-output-kernel"] + w["weights-output-bias"]
    plain = -np.take_along_axis(jax.nn.log_softmax(logits)[:, :-1], TOKENS[:, 1:, None], axis=2)[..., 0]
    np.testing.assert_allclose(losses(None)[:, 1:], plain * (TOKENS[:, 1:] > 0), rtol=1e-5, atol=1e-5)
    assert (first == again).all() and (first != second).any()


def test_tied_weights_are_one_parameter_and_the_states_are_what_attend_reads():
    @register_model("tied")
    class Tied(nnx.Module):
        def __init__(self, vocabulary_size, *, rngs):
            self.embed = self.same = nnx.Embed(vocabulary_size, WIDTH, rngs=rngs)

        def __call__(self, tokens):
            return self.same.attend(jnp.tanh(self.embed(tokens)))

    network = network_of(load_config("tied"))
    (table,) = named_arrays(network).values()
    np.testing.assert_array_equal(network.word_vectors(), table)
    np.testing.assert_allclose(jax.jit(network.hidden_states)(TOKENS), np.tanh(table[TOKENS]), atol=1e-6)
    np.testing.assert_allclose(jax.jit(network)(TOKENS), np.tanh(table[TOKENS]) @ table.T, atol=1e-6)


@pytest.mark.parametrize(
    ("parts", "limit"),
    [
        (CAUSAL["a constant table"], 40),
        (
            (
                lambda table, x: x + table(jnp.arange(x.shape[1])),
                lambda rngs: nnx.Embed(30, WIDTH, rngs=rngs),
            ),
            30,
        ),
        ((lambda _, x: x,), None),
    ],
)
def test_a_table_of_positions_limits_the_length(parts, limit):
    config = around(*parts)
    assert network_of(config).max_length == limit
    if limit:
        with pytest.raises(InputError, match=f"at most {limit} ids"):
            examine(config, limit + 1)


class Plain(nnx.Module):
    def __init__(
        self, size, *, rngs, width: int = 8, rate: float = 0, tied=False, cell="gru", act=jnp.tanh
    ): ...

    def __call__(self, tokens): ...


def test_keyword_arguments_are_settings_and_the_recipe_is_the_lstms():
    register_model("plain", {"train.patience": 1})(Plain)
    config = load_config("plain", {"model.rate": 0.5, "model.tied": True, "model.width": np.int64(3)})
    assert config.to_dict()["model"] == {
        "kind": "plain",
        "width": 3,
        "rate": 0.5,
        "tied": True,
        "cell": "gru",
    }
    assert config.train == load_config("lstm", {"train.patience": 1}).train
    for change, message in [
        ({"model.widht": 3}, "Did you mean 'model.width'"),
        ({"model.width": 1.5}, "whole number"),
        ({"model.tied": "yes"}, "true or false"),
        ({"model.act": "relu"}, "Unknown plain setting"),
    ]:
        with pytest.raises(InputError, match=message):
            load_config("plain", change)


def test_what_cannot_be_registered():
    class NeedsMore(Plain):
        def __init__(self, size, width, *, rngs): ...

    class Another(Plain): ...

    register_model("plain")(Plain)
    register_model("plain")(Plain)  # as when a notebook's cell is run again
    for name, module, message in [
        ("lstm", Plain, "'lstm' is taken"),
        ("bigram", Plain, "is taken"),
        ("ngram", Plain, "is taken"),
        ("plain", Another, "is taken"),
        (Plain, Plain, "Name the model"),
        ("more", NeedsMore, "'width'.*a default"),
        ("function", apply, "subclass of flax.nnx.Module"),
    ]:
        with pytest.raises(InputError, match=message):
            register_model(name)(module)
