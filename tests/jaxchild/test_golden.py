"""The models, in every layout, against the authors' own PyTorch classes."""

import jax
import numpy as np
import pytest

from experiments.acceptance.checks import MODELS, Golden
from jaxchild.models.contract import LanguageModel, Matcher, Transducer
from jaxchild.models.network import Batch, named_arrays
from jaxchild.ops.compute import Compute, Lanes
from jaxchild.ops.lanes import place
from tests.toys import AS_USERS_COMPILE, finish, hardware, start

LANES = Lanes(3, 25)
LAYOUTS = {"packed": Compute((40, 56, 72, 104)), "padded": Compute(), "lanes": Compute(lanes=LANES)}


@pytest.fixture(params=MODELS)
def golden(request):
    return Golden.load(request.param)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_token_losses_and_gradients(golden, layout):
    tokens, arrays = golden.arrays["tokens"][0], golden.arrays
    images = golden.arrays["features"][0] if "features" in golden.arrays else None
    batch = Batch(tokens, images=images, first_rows=place(golden.network.row_counts(tokens), LANES)[0])

    def loss(network):
        found = {}
        if network.is_a(LanguageModel) or network.is_a(Transducer):
            losses = network.losses(batch, LAYOUTS[layout])
            found = {"token_loss": losses.values, "lm_loss": losses.mean()}
        if network.is_a(Matcher):
            texts = network.text_vectors(tokens)
            found["logits"] = network.image_vectors(images) @ texts.T / network.settings.temperature
            found["contrastive_loss"] = network.contrastive_loss(texts, batch, LAYOUTS[layout]).mean()
        return network.training_loss(batch, LAYOUTS[layout], None).mean(), found

    (total, found), gradient = jax.jit(jax.value_and_grad(loss, has_aux=True))(golden.network)
    assert total == pytest.approx(arrays["step_loss"][0], abs=3e-6) and found.keys() & arrays.keys()
    for name in found.keys() & arrays.keys():
        value = found[name][:, -arrays[name].shape[1] :] if name == "token_loss" else found[name]
        np.testing.assert_allclose(value, arrays[name], atol=3e-6, err_msg=name)
    # The temperature makes the contrastive gradients ten times as large.
    tolerance = 2e-6 if golden.network.is_a(Matcher) else 2e-7
    assert named_arrays(gradient).keys() == golden.weights("gradient").keys()
    for name, value in named_arrays(gradient).items():
        np.testing.assert_allclose(
            value, golden.weights("gradient")[name], atol=tolerance, rtol=0, err_msg=name
        )


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["packed", "lanes"])
def test_twenty_adamw_steps_through_the_trainer(golden, layout):
    task = golden.task
    assert place(task.row_counts.reshape(20, 4), task.lanes)[1].sum() == 19
    errors = golden.errors(hardware(packed=layout == "packed"), seeds=1)
    assert errors["loss_error"] <= 5e-6 and errors["weight_error"] <= 5e-6


def test_a_wrong_step_would_be_noticed():
    golden = Golden.load("cbow")
    golden.arrays["step_loss"][7] += 0.01
    golden.arrays["final/embedding"][5, 3] -= 0.02
    assert golden.errors(hardware(), seeds=1) == pytest.approx(
        {"loss_error": 0.01, "weight_error": 0.02}, abs=1e-5
    )


@pytest.mark.slow
def test_the_optimising_compiler_gives_the_same():
    chosen = ("-k", "twenty and captioning and packed", "-p", "no:cacheprovider")
    assert "1 passed" in finish(start("pytest", __file__, *chosen, **AS_USERS_COMPILE))[0]
