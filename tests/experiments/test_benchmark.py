"""The benchmark's parts are right. How fast anything is, no test says."""

import json
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest

from experiments.benchmark.baselines import Job
from experiments.benchmark.limit import needed_bytes, needed_flops
from experiments.benchmark.workload import saycam_sized_corpus
from jaxchild.models.cbow import CBOWSettings
from jaxchild.models.lstm import LSTMSettings
from jaxchild.models.weights import named_arrays
from jaxchild.settings import TrainSettings
from tests.toys import experiment, finish, hardware, small_corpus, start


def test_the_workload_has_saycams_size_and_the_limit_counts_its_work():
    corpus = saycam_sized_corpus()
    task = experiment("lstm", corpus=corpus).task
    lengths = [len(sentence) for sentence in corpus.sentences("train")]
    assert (task.words, len(lengths)) == (2350, 33_737)
    assert np.mean(lengths) == pytest.approx(6.67, abs=0.01)
    assert max(lengths) > 25
    targets = 16 * np.minimum(np.array(lengths) + 1, 24).mean()
    products = targets * 512 * (2048 + 2350) + (targets - 16) * 512 * 2048
    assert needed_flops(task) == pytest.approx(3 * 2 * products)
    assert needed_bytes(task) == 28 * (2350 * 513 + 2 * 2048 * 513)


@pytest.mark.parametrize("form", ["recipe", "packed", "dense", "static"])
@pytest.mark.parametrize(("kind", "rate"), [(LSTMSettings, 6e-3), (CBOWSettings, 3e-3)])
def test_every_form_of_the_baselines_follows_the_authors_code(kind, rate, form):
    pytest.importorskip("torch", reason="needs the torch extra")
    from experiments.benchmark.pytorch_worker import Learner

    golden = np.load(Path(__file__).parents[1] / "golden" / f"{kind.kind}.npz")
    weights = {name.removeprefix("initial/"): golden[name] for name in golden if name.startswith("initial/")}
    weights |= {
        name.replace("weight", "kernel"): value.T for name, value in weights.items() if "weight_" in name
    }
    job = Job(kind(width=16, dropout=0.0), TrainSettings(learning_rate=rate), weights, tuned=form != "recipe")
    np.testing.assert_allclose(Learner(job, form).train(golden["tokens"]), golden["step_loss"], atol=1e-5)


@pytest.mark.parametrize("form", ["recipe", "packed", "dense", "static"])
def test_the_srn_baseline_takes_the_same_steps_as_ours(form):
    pytest.importorskip("torch", reason="needs the torch extra")
    from experiments.benchmark.pytorch_worker import Learner

    task, order, ours = srn_steps()
    job = Job(
        task.model,
        task.settings,
        jax.device_get(named_arrays(task.initial(0).state.network)),
        form != "recipe",
    )
    np.testing.assert_allclose(Learner(job, form).train(task.train_ids[order]), ours, atol=2e-5)


@cache
def srn_steps():
    recipe = ("data.examples=400", "model.width=12", "train.learning_rate=0.03", "train.schedule=plateau")
    task = experiment("srn_reversal", *recipe).task
    order, axis = np.arange(400, dtype=np.int32).reshape(8, 50), hardware().seed_axis(task, 1)
    axis.arrange([0], task.initial)
    return task, order, axis.train(order[None], [task.hyperparameters], print)[0]


def test_the_command_gives_every_figure(tmp_path):
    small_corpus().save(tmp_path / "corpus")
    sizes = ("--seeds", 2, "--rounds", 1, "--seconds", 0.01, "--set", "model.width=16")
    sizes += ("--plot", tmp_path / "b.png")
    output, _ = finish(
        start("experiments.benchmark", *sizes, "--data", tmp_path / "corpus", "--json", tmp_path / "b.json")
    )
    figures = json.loads((tmp_path / "b.json").read_text())
    speeds = figures["seed_steps_per_second"]
    assert speeds.keys() == {"jaxchild", "pytorch_recipe", "pytorch_tuned", "limit"}
    assert all("PyTorch is not installed" in reason for reason in figures["not_measured"].values())
    assert {name for name, speed in speeds.items() if not speed} == figures["not_measured"].keys()
    for details in figures["baselines"].values():
        assert details["first_loss"] == pytest.approx(figures["first_loss"], abs=1e-5)
    assert figures["whole_epochs"]["seconds_by_phase"].keys() == {
        "planning",
        "training",
        "validation",
        "checkpoints",
    }
    assert figures["scaling"][0]["peak_bytes"] > 1e7
    assert "SYNTHETIC" in output
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")
