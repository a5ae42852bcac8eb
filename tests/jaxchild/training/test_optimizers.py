"""Our one state, against each of Optax's whole optimisers."""

import re
from functools import partial

import jax
import numpy as np
import optax
import pytest

from jaxchild.config import load_config
from jaxchild.models.network import abstract_network, named_arrays
from jaxchild.settings import TrainSettings
from jaxchild.training.optimizers import Moments, apply_updates, initial_moments
from jaxchild.training.task import Batches
from tests.toys import TINY, Recorder, assert_same_training, experiment, fit, hardware

RATE, DECAY = 0.02, 0.1
REFERENCES = {
    "adamw": optax.adamw(RATE, weight_decay=DECAY),
    "sgd": optax.chain(optax.trace(0.9), optax.add_decayed_weights(DECAY), optax.scale(-RATE)),
    "muon": optax.contrib.muon(RATE, weight_decay=DECAY, adam_weight_decay=DECAY),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REFERENCES)
def test_five_clipped_steps(name):
    random = np.random.default_rng(0)

    def draw():
        shapes = {"wide": (3, 7), "tall": (6, 2), "bias": (4,)}
        return {key: random.normal(size=shape).astype(np.float32) for key, shape in shapes.items()}

    reference = optax.chain(optax.clip_by_global_norm(5.0), REFERENCES[name])
    settings, ours = TrainSettings(optimizer=name, clip_norm=5.0), draw()
    theirs, moments, state = ours, initial_moments(ours), reference.init(ours)
    step, update = jax.jit(apply_updates, static_argnums=5), jax.jit(reference.update)
    for _ in range(5):
        gradient = draw()
        ours, moments = step(ours, gradient, moments, RATE, DECAY, settings)
        updates, state = update(gradient, state, theirs)
        theirs = optax.apply_updates(theirs, updates)
    for key in ours:
        np.testing.assert_allclose(ours[key], theirs[key], atol=1e-5)
    assert moments.count == 5


def test_a_transformer_takes_muon_for_each_layers_kernels_and_adamw_for_the_rest():
    sizes = {"model.width": 4, "model.heads": 2, "model.feed_forward": 6, "train.optimizer": "muon"}
    config, random = load_config("transformer", sizes), np.random.default_rng(0)
    network, gradient = (
        jax.tree.map(lambda leaf: random.normal(size=leaf.shape).astype(np.float32), shapes)
        for shapes in [abstract_network(config.model, 7)] * 2
    )
    step = jax.jit(apply_updates, static_argnums=5)
    ours = named_arrays(step(network, gradient, initial_moments(network), RATE, DECAY, config.train)[0])
    weights, slopes = named_arrays(network), named_arrays(gradient)
    for name, rule, layer in [
        ("blocks-expand-kernel", "muon", 1),
        ("blocks-reduce-kernel", "muon", 0),
        ("blocks-expand-bias", "adamw", ...),
        ("embedding", "adamw", ...),
    ]:
        weight, reference = weights[name][layer], REFERENCES[rule]
        update = jax.jit(reference.update)(slopes[name][layer], reference.init(weight), weight)[0]
        np.testing.assert_allclose(ours[name][layer], weight + update, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("preset", ["lstm", "masked_transformer", "gru"])
def test_biases_and_norms_can_be_spared_the_decay(preset):
    config = load_config(preset, {"model.width": 8, "train.decay_biases": False})
    with jax.numpy_rank_promotion("allow"):
        shapes = abstract_network(config.model, 7)
    ones, zeros = (jax.tree.map(lambda leaf, v=v: np.full(leaf.shape, v, np.float32), shapes) for v in (1, 0))
    step = jax.jit(apply_updates, static_argnums=5)
    after = step(ones, zeros, Moments(np.int32(0), zeros, zeros), RATE, DECAY, config.train)[0]
    for name, weight in named_arrays(after).items():
        is_decayed = "kernel" in name or "embedding" in name
        np.testing.assert_allclose(weight, 1 - RATE * DECAY if is_decayed else 1, err_msg=name)


@pytest.mark.slow
def test_the_average_of_the_weights_is_what_is_validated_and_kept_and_resumes(tmp_path):
    planned = experiment("cbow", *TINY, "train.average_steps=3")
    task, axis = planned.task, hardware().seed_axis(planned.task, 1)
    axis.arrange([0], task.initial)
    steps = []
    for order in task.pass_order(0, 0)[:5]:
        axis.train(Batches(order[None, None]), [task.hyperparameters], lambda *_: None)
        steps.append(axis.snapshot(0).state.network.embedding[...])
    axis.keep_best([0])
    best = axis.snapshot(0).best
    expected = np.average(steps, axis=0, weights=[4 / 27, 4 / 27, 4 / 27, 2 / 9, 1 / 3])
    np.testing.assert_allclose(best.embedding[...], expected, atol=1e-6)

    whole = fit(planned, tmp_path / "whole")
    kept = whole.curves()[whole.results["seeds"][0]["best_epoch"] - 1]
    assert whole.results["summary"]["val_perplexity"]["mean"] == pytest.approx(
        kept["val_perplexity"], rel=1e-5
    )
    with pytest.raises(KeyboardInterrupt):
        fit(planned, tmp_path / "resumed", watcher=Recorder(interrupt_at_epoch=2))
    assert_same_training(fit(planned, tmp_path / "resumed"), whole, [0], 0)


def test_adamw_in_one_pass_is_optaxs_and_is_one_kernel():
    def draw(seed):
        # Not a whole number of tiles, and gradients of every size, with some exactly zero.
        values = np.random.default_rng(seed).normal(size=(257, 300)) * np.logspace(-12, 1, 300)[None]
        return {"kernel": values.astype(np.float32) * (np.arange(257)[:, None] % 3 > 0)}

    reference, ours = REFERENCES["adamw"], draw(0)
    theirs, moments, state = ours, initial_moments(ours), reference.init(ours)
    one_pass = partial(apply_updates, settings=TrainSettings(), one_pass=True)
    step = jax.jit(one_pass).lower(ours, ours, moments, RATE, DECAY).compile()
    for seed in range(1, 5):
        ours, moments = step(ours, draw(seed), moments, RATE, DECAY)
        updates, state = jax.jit(reference.update)(draw(seed), state, theirs)
        theirs = optax.apply_updates(theirs, updates)
    np.testing.assert_allclose(ours["kernel"], theirs["kernel"], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(moments.nu["kernel"], state[0].nu["kernel"], rtol=1e-5)
    assert re.search(r"f32\[77100\].* call\(.*xla_cpu_small_call", step.as_text())


def test_cosine_decay_and_a_loss_per_sentence_scale_plain_sgd():
    recipe = (
        "model.width=4",
        "model.dropout=0",
        "train.optimizer=sgd",
        "train.momentum=0",
        "train.weight_decay=0",
    )
    order, moves = np.arange(8, dtype=np.int32)[None, None], []
    for extra in ((), ("train.schedule=cosine", "train.max_steps=3", "train.loss_per=sentence")):
        task = experiment("cbow", *recipe, *extra).task
        start, axis = task.initial(0), hardware().seed_axis(task, 1)
        after_one_step = start.state._replace(adam=start.state.adam._replace(count=np.int32(1)))
        axis.arrange([0], lambda _: start._replace(state=after_one_step))  # noqa: B023
        axis.train(Batches(order), [task.hyperparameters._replace(rate=1.0)], print)
        moves.append(
            axis.snapshot(0).state.network.output_weight[...] - start.state.network.output_weight[...]
        )
    targets_per_sentence = np.count_nonzero(task.train_ids[:8]) / 8
    np.testing.assert_allclose(moves[1], moves[0] * 0.75 * targets_per_sentence, atol=1e-5)
