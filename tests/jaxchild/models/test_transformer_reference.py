"""Both Transformers against PyTorch's own encoder layers, given the same weights."""

from itertools import combinations

import jax
import numpy as np
import pytest

from jaxchild.models.masked_transformer import MaskedTransformerSettings
from jaxchild.models.network import Batch, abstract_network, filled, named_arrays
from jaxchild.models.transformer import TransformerSettings
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout

torch = pytest.importorskip("torch", reason="needs the torch extra")
functional = torch.nn.functional
TOKENS = np.array([[2, 5, 9, 7, 4, 3], [2, 8, 6, 3, 0, 0]], np.int32)
FOCUS = np.array([3, 1])
LAYER_NAMES = {
    "self_attn.in_proj_": "attention_in",
    "self_attn.out_proj.": "attention_out",
    "linear1.": "expand",
    "linear2.": "reduce",
    "norm1.": "attention_norm",
    "norm2.": "feed_forward_norm",
}


def encoder(rows, weights, causal, sees_ahead=False, layers=2, is_padding=TOKENS == 0):
    for index in range(layers):
        activation = torch.nn.GELU("tanh" if causal else "none")
        layer = torch.nn.TransformerEncoderLayer(
            8, 2, 12, 0.0, activation, batch_first=True, norm_first=causal
        )
        state = {}
        for theirs, ours in LAYER_NAMES.items():
            state[f"{theirs}bias"] = weights[f"blocks-{ours}-bias"][index]
            state[f"{theirs}weight"] = weights[f"blocks-{ours}-{'scale' if 'norm' in ours else 'kernel'}"][
                index
            ].t()
        future = torch.ones(6, 6, dtype=torch.bool).triu(1) if causal and not sees_ahead else None
        rows = torch.func.functional_call(layer, state, (rows, future, torch.tensor(is_padding)))
    return rows


def reference_loss(weights, causal):
    def norm(rows, name):
        return functional.layer_norm(rows, (8,), weights[f"{name}-scale"], weights[f"{name}-bias"])

    tokens, positions = torch.tensor(TOKENS).long(), weights["position_embedding"][:6]
    rows = weights["embedding"][tokens]
    if causal:
        logits = norm(encoder(rows + positions, weights, True), "norm") @ weights["embedding"].T
        return functional.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten(), ignore_index=0)
    hidden = torch.tensor(np.arange(6) == FOCUS[:, None])
    rows = norm(torch.where(hidden[..., None], weights["mask_embedding"], rows) + positions, "norm")
    rows = encoder(rows, weights, False)[hidden]
    rows = norm(functional.gelu(rows @ weights["head-kernel"] + weights["head-bias"]), "head_norm")
    return functional.cross_entropy(rows @ weights["embedding"].T + weights["output_bias"], tokens[hidden])


def random_weights(kind, **settings):
    random = np.random.default_rng(0)
    template = abstract_network(kind(width=8, heads=2, feed_forward=12, **settings), 10)
    return template, {
        name: random.normal(0, 0.5, leaf.shape).astype(np.float32)
        for name, leaf in named_arrays(template).items()
    }


def test_each_layers_states():
    template, arrays = random_weights(TransformerSettings)
    weights = {name: torch.tensor(value) for name, value in arrays.items()}
    rows = weights["embedding"][TOKENS] + weights["position_embedding"][:6]
    states = jax.jit(lambda network: [network.layer_states(TOKENS, None, layer) for layer in range(3)])
    expected = [encoder(rows, weights, True, layers=layers) for layers in range(3)]
    expected[2] = functional.layer_norm(expected[2], (8,), weights["norm-scale"], weights["norm-bias"])
    for ours, theirs in zip(states(filled(template, arrays)), expected, strict=True):
        np.testing.assert_allclose(ours[TOKENS > 0], theirs.numpy()[TOKENS > 0], atol=1e-5)


def test_the_mixed_loss_is_causal_or_masked_for_each_utterance():
    """Whatever is drawn, an utterance's loss is its causal one, or that of some set of masked words."""
    template, arrays = random_weights(TransformerSettings, masked_share=0.6, dropout=0.0)
    weights = {name: torch.tensor(value) for name, value in arrays.items()}

    def total(masked):
        is_masked = np.isin(np.arange(6), masked or ())
        rows = weights["embedding"][np.where(is_masked, 0, TOKENS)] + weights["position_embedding"][:6]
        rows = encoder(rows, weights, True, masked is not None, is_padding=np.tile(np.arange(6) == 5, (2, 1)))
        rows = functional.layer_norm(rows[0, :5], (8,), weights["norm-scale"], weights["norm-bias"])
        targets = torch.tensor(TOKENS[0, 1:]).long()
        losses = functional.cross_entropy(rows @ weights["embedding"].T, targets, reduction="none").numpy()
        return (losses.sum(), 5) if masked is None else (losses[is_masked[1:]].sum(), len(masked))

    options = [None, *(each for size in range(5) for each in combinations(range(1, 5), size))]
    expected = np.array([total(masked) for masked in options])
    network, keys = filled(template, arrays), jax.random.split(jax.random.key(0), 500)
    draw = jax.jit(jax.vmap(lambda key: network.training_loss(Batch(TOKENS[:1]), Compute(), Dropout(key, 0))))
    network = jax.device_put(network)
    errors = np.abs(np.column_stack(draw(keys))[:, None] - expected[None]).sum(axis=2)
    assert errors.min(axis=1).max() < 1e-4
    masked = [options[each] for each in errors.argmin(axis=1) if each]
    assert len(masked) / 500 == pytest.approx(0.6, abs=0.06)
    assert np.mean(list(map(len, masked))) / 4 == pytest.approx(0.3, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [TransformerSettings, MaskedTransformerSettings])
def test_loss_and_gradients(kind):
    causal, (template, arrays) = kind is TransformerSettings, random_weights(kind)
    batch = Batch(TOKENS, None if causal else FOCUS)
    ours = jax.jit(jax.value_and_grad(lambda network: network.losses(batch, Compute((16,))).mean()))
    loss, gradient = ours(filled(template, arrays))
    weights = {name: torch.tensor(value, requires_grad=True) for name, value in arrays.items()}
    expected = reference_loss(weights, causal)
    expected.backward()
    assert float(loss) == pytest.approx(expected.item(), abs=1e-5)
    for name, value in named_arrays(gradient).items():
        np.testing.assert_allclose(value, weights[name].grad.numpy(), atol=1e-5, err_msg=name)
