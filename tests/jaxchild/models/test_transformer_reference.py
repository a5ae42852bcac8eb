"""Both Transformers against PyTorch's own encoder layers, given the same weights."""

import jax
import numpy as np
import pytest

from jaxchild.models.masked_transformer import MaskedTransformerSettings
from jaxchild.models.network import Batch, filled, named_arrays, new_network
from jaxchild.models.transformer import TransformerSettings
from jaxchild.ops.compute import Compute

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


def encoder(rows, weights, causal):
    for index in range(2):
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
        future = torch.ones(6, 6, dtype=torch.bool).triu(1) if causal else None
        rows = torch.func.functional_call(layer, state, (rows, future, torch.tensor(TOKENS == 0)))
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


@pytest.mark.slow
@pytest.mark.parametrize("kind", [TransformerSettings, MaskedTransformerSettings])
def test_loss_and_gradients(kind):
    causal, random = kind is TransformerSettings, np.random.default_rng(0)
    template = jax.eval_shape(
        lambda: new_network(kind(width=8, heads=2, feed_forward=12), 10, jax.random.key(0))
    )
    arrays = {
        name: random.normal(0, 0.5, leaf.shape).astype(np.float32)
        for name, leaf in named_arrays(template).items()
    }
    batch = Batch(TOKENS, None if causal else FOCUS)
    ours = jax.jit(jax.value_and_grad(lambda network: network.losses(batch, Compute((16,))).mean()))
    loss, gradient = ours(filled(template, arrays))
    weights = {name: torch.tensor(value, requires_grad=True) for name, value in arrays.items()}
    expected = reference_loss(weights, causal)
    expected.backward()
    assert float(loss) == pytest.approx(expected.item(), abs=1e-5)
    for name, value in named_arrays(gradient).items():
        np.testing.assert_allclose(value, weights[name].grad.numpy(), atol=1e-5, err_msg=name)
