"""Each cell and each kind of attention against PyTorch's own cells, joined by the paper's equations."""

import jax
import numpy as np
import pytest

from jaxchild import InputError, TrainedModel, Vocabulary
from jaxchild.data.vocabulary import EOS, PAD, SOS, SPECIAL_WORDS
from jaxchild.models.encoder_decoder import EncoderDecoderSettings
from jaxchild.models.network import Batch, filled, named_arrays, new_network
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout

pytestmark = pytest.mark.slow
VOCABULARY = Vocabulary([*SPECIAL_WORDS, ".", "?", *"abcdef"])
MARKS, POSITIONS = (4, 5), 7
EXAMPLES = [("a b c . f", "c a b ?"), ("d d a . e", "d d a ."), ("b a . f", "a b ?")]
LAYOUTS = {"packed": Compute((8,)), "padded": Compute()}


def rows_of(examples):
    ids = VOCABULARY.encode([[*said.split(), "", *answer.split()] for said, answer in examples])
    ids[np.arange(len(ids)), [len(said.split()) + 1 for said, _ in examples]] = SOS
    return ids


def network_of(seed=0, **changes):
    own = {"width": 6, "positions": POSITIONS, "dropout": 0.0, "final_marks": "4 5", "longest": 6} | changes
    network = jax.jit(new_network, static_argnums=(0, 1))(
        EncoderDecoderSettings(**own), 12, jax.random.key(seed)
    )
    # Larger weights, so that what is written varies.
    return jax.tree.map(lambda each: 2.5 * each, network)


def reference_logits(torch, weights, settings, said, forced):
    """One example's logits at each step. The next is fed that of `forced`, or for None the word written."""
    kind = {"gru": torch.nn.GRUCell, "lstm": torch.nn.LSTMCell, "srn": torch.nn.RNNCell}[settings.cell]

    def cell(part, inputs, state):
        own = {f"weight_{side}": weights[f"{part}_{side}_kernel"].T for side in ("ih", "hh")}
        own |= {f"bias_{side}": weights[f"{part}_{side}_bias"] for side in ("ih", "hh")}
        state = torch.func.functional_call(kind(6, 6), own, (inputs, state))
        return state, state[0] if settings.cell == "lstm" else state

    def linear(name, *parts):
        return torch.cat(parts) @ weights[f"{name}_kernel"] + weights[f"{name}_bias"]

    state, outputs = None, []
    for word in said.split():
        state, hidden = cell("encoder", weights["embedding"][VOCABULARY.id(word)], state)
        outputs.append(hidden)
    beyond = POSITIONS - len(outputs)
    encoded, previous, steps = torch.stack(outputs + [torch.zeros(6)] * beyond), SOS, []
    for given in forced:
        inputs = word = weights["decoder_embedding"][previous]
        if settings.attention == "location":
            scores = linear("query", word, hidden)
        elif settings.attention == "content":
            matches = [
                torch.tanh(each @ weights["key_kernel"] + linear("query", word, hidden)) for each in outputs
            ]
            scores = torch.cat([torch.stack(matches) @ weights["score_vector"], torch.zeros(beyond)])
        if settings.attention:
            inputs = linear("combine", word, scores.softmax(0) @ encoded)
        state, hidden = cell("decoder", inputs.relu(), state)
        steps.append(linear("output", hidden))
        previous = int(steps[-1].argmax()) if given is None else given
    return torch.stack(steps)


def reference(network, is_forced):
    """The summed loss, the number of its terms, and its gradient."""
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    weights = {
        name: torch.tensor(np.asarray(each), requires_grad=True)
        for name, each in named_arrays(network).items()
    }
    losses, stop = [], None
    for said, answer in EXAMPLES:
        targets = [VOCABULARY.id(word) for word in answer.split()]
        logits = reference_logits(
            torch, weights, network.settings, said, targets if is_forced else [None] * len(targets)
        )
        if stop is None:
            ends = [
                step + 1
                for step, word in enumerate(logits.argmax(1).tolist())
                if word in MARKS and not is_forced
            ]
            stop = min(ends, default=len(targets))
        losses.append(
            torch.nn.functional.cross_entropy(logits, torch.tensor(targets), reduction="none")[:stop]
        )
    (total := torch.cat(losses).sum()).backward()
    return total.item(), len(torch.cat(losses)), {name: each.grad.numpy() for name, each in weights.items()}


@pytest.mark.parametrize(
    ("cell", "attention", "layout"),
    [
        (cell, attention, "padded" if (row + column) % 3 == 2 else "packed")
        for row, cell in enumerate(("gru", "lstm", "srn"))
        for column, attention in enumerate((None, "location", "content"))
    ],
)
def test_losses_and_gradients_are_pytorchs_whether_forced_or_fed_back(cell, attention, layout):
    network = network_of(cell=cell, attention=attention)

    @jax.jit
    def ours(network, key):
        def loss(network):
            return tuple(network.training_loss(Batch(rows_of(EXAMPLES)), LAYOUTS[layout], Dropout(key, 0.0)))

        return jax.value_and_grad(loss, has_aux=True)(network)

    expected = {is_forced: reference(network, is_forced) for is_forced in (True, False)}
    assert abs(expected[True][0] - expected[False][0]) > 0.01
    met = set()
    for key in range(6):
        (total, terms), gradient = ours(network, jax.random.key(key))
        is_forced = min(expected, key=lambda each: abs(expected[each][0] - total))
        met.add(is_forced)
        assert (total, terms) == pytest.approx(expected[is_forced][:2], rel=1e-5)
        for name, value in named_arrays(gradient).items():
            np.testing.assert_allclose(
                value, expected[is_forced][2][name], atol=3e-5, rtol=1e-4, err_msg=name
            )
    assert met == {True, False}


def always_writing(word, **changes):
    network = network_of(**changes)
    weights = named_arrays(jax.device_get(network))
    return filled(network, weights | {"output_bias": 99 * np.eye(12, dtype=np.float32)[word]})


@pytest.mark.parametrize(
    ("word", "marks", "terms"), [(5, "4 5", 3), (6, "4 5", 11), (EOS, "4 5", 11), (EOS, "", 3), (5, "", 14)]
)
def test_a_batch_that_is_fed_back_stops_when_its_first_example_ends(word, marks, terms):
    network = always_writing(word, final_marks=marks, teacher_forcing=0.0)
    total = network.training_loss(Batch(rows_of(EXAMPLES)), Compute(), Dropout(jax.random.key(0), 0.0))
    assert total.terms == terms


def test_greedy_decoding_is_pytorchs_and_validation_counts_the_same_exact_matches():
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    network, random = network_of(1, attention="location"), np.random.default_rng(0)
    inputs = [" ".join(random.choice(list("abcdef"), size)) for size in random.integers(1, 7, 70)]
    weights = {name: torch.tensor(np.asarray(each)) for name, each in named_arrays(network).items()}
    expected = []
    for said in inputs:
        ids = [*reference_logits(torch, weights, network.settings, said, [None] * 6).argmax(1).tolist(), EOS]
        end = min(place + (word != EOS) for place, word in enumerate(ids) if word in (*MARKS, EOS))
        expected.append(tuple(VOCABULARY.words[word] for word in ids[:end]))
    assert TrainedModel(network, VOCABULARY).transform(inputs, 6) == expected
    assert len(set(expected)) > 10

    # With dropout left on, as the authors do.
    noisy = network_of(1, attention="location", dropout=0.3)
    written = TrainedModel(noisy, VOCABULARY).transform(inputs, 6)
    assert written != expected and TrainedModel(noisy, VOCABULARY).transform(inputs[5:9], 6) == written[5:9]
    ended = [
        (said, " ".join(words))
        for said, words in zip(inputs, written, strict=True)
        if words[-1:] in ((".",), ("?",)) and "<" not in "".join(words)
    ]
    ids = np.pad(
        rows_of([*ended, *((said, f"a {answer}") for said, answer in ended[:2])]),
        ((0, 1), (0, 0)),
        constant_values=PAD,
    )
    assert len(ended) > 3 and noisy.validation_totals(Batch(ids), Compute())[2] == (
        len(ended),
        len(ended) + 2,
    )


def test_decoding_that_never_ends_stops_and_an_input_past_attention_is_named():
    model = TrainedModel(always_writing(6, attention="location"), VOCABULARY)
    assert model.transform(["a b f"]) == [("a",) * 6]
    with pytest.raises(
        InputError, match="row 2, the input 'a a a a a a a f' has 8 tokens, and attention covers 7"
    ):
        model.transform(["a f", "a a a a a a a f"])


def test_the_weights_start_as_pytorchs_do():
    settings = EncoderDecoderSettings(attention="content")
    weights = named_arrays(jax.jit(new_network, static_argnums=(0, 1))(settings, 300, jax.random.key(0)))
    for name, value in weights.items():
        fan_in = {"query": 768, "key": 768, "combine": 512, "score": 1}.get(name.partition("_")[0], 256)
        assert value.std() == pytest.approx(1 if "embedding" in name else (3 * fan_in) ** -0.5, rel=0.1), name
