"""The SRN against PyTorch's cells, on inputs and targets laid out as the poster draws them."""

import jax
import numpy as np
import pytest

from jaxchild import TrainedModel, Vocabulary
from jaxchild.data.vocabulary import EOS, SOS, SPECIAL_WORDS
from jaxchild.models.network import Batch, filled, named_arrays, new_network
from jaxchild.models.srn import SRNSettings
from jaxchild.ops.compute import Compute

VOCABULARY = Vocabulary([*SPECIAL_WORDS, *"ABCD", "IDENT", "TRANS"])
UNITS, WIDTH = 7, 6
EXAMPLES = [
    ("A B D C TRANS", "C D B A"),
    ("B IDENT", "B"),
    ("D D A IDENT", "D A"),
    ("C A TRANS", "A C C B D"),
] * 2


def ids_of(text):
    return [VOCABULARY.id(word) for word in text.split()]


def rows():
    encoded = [[SOS, *ids_of(source), SOS, *ids_of(target), EOS] for source, target in EXAMPLES]
    return np.array([row + [0] * (13 - len(row)) for row in encoded], np.int32)


def pytorch_loss(torch, weights, cell):
    """One sequence at a time: the cue's step has the first target, and nothing is shown after it."""
    hidden_bias = torch.zeros(weights["kernel_hh"].shape[1])
    if cell == "gru":
        hidden_bias = torch.cat([hidden_bias[: 2 * WIDTH], weights["bias"][3 * WIDTH :]])
    arrays = (
        weights["embedding"].T,
        weights["kernel_hh"].T,
        weights["bias"][: len(hidden_bias)],
        hidden_bias,
    )
    losses = []
    for source, target in EXAMPLES:
        shown, wanted = ids_of(source), [*ids_of(target), EOS]
        hidden = memory = torch.zeros(1, WIDTH)
        for step in range(len(shown) + len(wanted) - 1):
            inputs = torch.eye(UNITS)[[shown[step] - EOS]] if step < len(shown) else torch.zeros(1, UNITS)
            if cell == "lstm":
                hidden, memory = torch.lstm_cell(inputs, (hidden, memory), *arrays)
            elif cell == "logistic":
                hidden = torch.sigmoid(
                    inputs @ weights["embedding"] + hidden @ weights["kernel_hh"] + weights["bias"]
                )
            else:
                hidden = {"tanh": torch.rnn_tanh_cell, "gru": torch.gru_cell}[cell](inputs, hidden, *arrays)
            if step >= len(shown) - 1:
                logits = weights["output_weight"] @ hidden[0] + weights["output_bias"]
                losses.append(-logits.log_softmax(0)[wanted[step - len(shown) + 1] - EOS])
    return torch.stack(losses).mean()


@pytest.mark.slow
@pytest.mark.parametrize("compute", [Compute((72,)), Compute()], ids=["packed", "padded"])
@pytest.mark.parametrize("cell", ["tanh", "logistic", "gru", "lstm"])
def test_loss_and_gradients_are_pytorchs(cell, compute):
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    network = new_network(
        SRNSettings(width=WIDTH, cell=cell, init_range=0.7), len(VOCABULARY), jax.random.key(0)
    )
    loss, gradient = jax.jit(jax.value_and_grad(lambda net: net.losses(Batch(rows()), compute).mean()))(
        network
    )
    weights = {
        name: torch.tensor(np.array(value), requires_grad=True)
        for name, value in named_arrays(network).items()
    }
    expected = pytorch_loss(torch, weights, cell)
    expected.backward()
    assert float(loss) == pytest.approx(expected.item(), abs=1e-5)
    for name, value in named_arrays(gradient).items():
        np.testing.assert_allclose(value, weights[name].grad, atol=2e-6, err_msg=name)


def test_sizes_and_initial_weights_are_the_posters():
    arrays = named_arrays(new_network(SRNSettings(), len(VOCABULARY), jax.random.key(0)))
    assert (arrays["embedding"].shape, arrays["kernel_hh"].shape) == ((7, 100), (100, 100))
    assert 0.0099 < max(np.abs(values).max() for values in arrays.values()) <= 0.01


def test_an_answer_starts_at_the_cue_and_stops_at_the_end_mark():
    """This network writes the word that it read one step earlier, and the end mark after a cue."""
    template = new_network(SRNSettings(width=2 * UNITS), len(VOCABULARY), jax.random.key(0))
    arrays = {name: np.zeros(value.shape, np.float32) for name, value in named_arrays(template).items()}
    arrays["embedding"][:, :UNITS] = arrays["kernel_hh"][:UNITS, UNITS:] = 9 * np.eye(UNITS)
    arrays["output_weight"][1:5, UNITS + 1 : UNITS + 5] = np.eye(4)
    arrays["output_bias"][0] = 0.5
    model = TrainedModel(jax.device_put(filled(template, arrays)), VOCABULARY)
    assert model.transform(["A B TRANS", "D C A C IDENT", "IDENT"]) == [("B",), ("C",), ()]
    arrays["output_bias"][1] = 5
    assert TrainedModel(filled(template, arrays), VOCABULARY).transform(["B IDENT"], 4) == [("A",) * 4]
