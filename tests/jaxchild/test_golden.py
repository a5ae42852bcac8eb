"""The three models, in both layouts, against the authors' own PyTorch classes."""

from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jaxchild.models.captioning import CaptioningSettings
from jaxchild.models.cbow import CBOWSettings
from jaxchild.models.lstm import LSTMSettings
from jaxchild.models.network import Batch
from jaxchild.models.weights import filled, named_arrays
from jaxchild.ops.compute import Compute
from jaxchild.settings import TrainSettings
from jaxchild.training.hardware import Hardware
from jaxchild.training.images import Images
from jaxchild.training.task import Task
from tests.toys import AS_USERS_COMPILE, finish, start

MODELS = {
    "lstm": (LSTMSettings(width=16, dropout=0.0), 6e-3),
    "cbow": (CBOWSettings(width=16, dropout=0.0), 3e-3),
    "captioning": (CaptioningSettings(width=16, dropout=0.0, feature_width=24), 6e-3),
}
LAYOUTS = {"packed": Compute((40, 56, 72, 104)), "padded": Compute()}


def our_arrays(golden, prefix):
    arrays = {name.removeprefix(prefix): golden[name] for name in golden if name.startswith(prefix)}
    return {
        name.replace("weight_", "kernel_"): value.T if "weight_" in name else value
        for name, value in arrays.items()
    }


def assert_matches(network, expected, tolerance):
    assert named_arrays(network).keys() == expected.keys()
    for name, value in named_arrays(network).items():
        np.testing.assert_allclose(value, expected[name], atol=tolerance, rtol=0, err_msg=name)


@pytest.fixture(params=MODELS)
def case(request):
    golden = np.load(Path(__file__).parents[1] / "golden" / f"{request.param}.npz")
    model, rate = MODELS[request.param]
    ids = golden["tokens"].reshape(-1, 25)
    images = None
    if "features" in golden:
        # Not through `Features`, which holds only float16.
        vectors = golden["features"].reshape(-1, 1, 24).astype(np.float32)
        spans = np.column_stack([np.arange(80), np.ones(80, int)])
        images = Images(SimpleNamespace(vectors=vectors, mean=vectors[0, 0]), {"train": spans, "val": spans})
    task = Task(model, TrainSettings(batch_size=4, learning_rate=rate), 40, ids, ids, images)
    return golden, task, filled(task.template.best, our_arrays(golden, "initial/"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_token_losses_and_gradients(case, layout):
    golden, _, network = case

    def loss(network):
        images = golden["features"][0] if "features" in golden else None
        losses = network.losses(Batch(golden["tokens"][0], images=images), LAYOUTS[layout])
        return losses.mean(), losses.values

    gradient, values = jax.jit(jax.grad(loss, has_aux=True))(network)
    np.testing.assert_allclose(values[:, -golden["token_loss"].shape[1] :], golden["token_loss"], atol=3e-6)
    assert_matches(gradient, our_arrays(golden, "gradient/"), 2e-7)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_twenty_adamw_steps_through_the_trainer(case, layout):
    golden, task, network = case
    initial = task.initial(0)
    axis = Hardware(tuple(jax.devices()[:1]), packed=layout == "packed").seed_axis(task, 1)
    axis.arrange([0], lambda _: initial._replace(state=initial.state._replace(network=network)))
    order = np.arange(80, dtype=np.int32).reshape(1, 20, 4)
    losses = axis.train(order, [task.hyperparameters], print, task.frame_indices([(0, 0)], order))
    np.testing.assert_allclose(losses[0], golden["step_loss"], atol=5e-6)
    assert_matches(axis.snapshot(0).state.network, our_arrays(golden, "final/"), 5e-6)


def test_the_optimising_compiler_gives_the_same():
    chosen = ("-k", "twenty and captioning and packed", "-p", "no:cacheprovider")
    assert "1 passed" in finish(start("pytest", __file__, *chosen, **AS_USERS_COMPILE))[0]
