"""A seed's training depends on its value alone: not on other seeds, the layout, the devices or a restart."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxchild import InputError, load_run
from jaxchild.models.network import named_arrays
from jaxchild.training import hardware as hardware_module
from jaxchild.training.plan import epoch_order
from jaxchild.training.task import Batches, Task
from tests.toys import TINY, Recorder, assert_same_training, experiment, fit, hardware

SEEDS = range(5)
ROUNDING = 2e-4


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return fit(experiment("lstm", *TINY), tmp_path_factory.mktemp("one-device"), SEEDS)


def test_seeds_differ_and_learn(reference):
    scores = [entry["metrics"]["val_perplexity"] for entry in reference.results["seeds"]]
    assert len(set(scores)) == 5
    assert max(scores) < 0.8 * len(reference.vocabulary)


def test_a_seed_alone_is_the_same_seed_among_others(reference, tmp_path):
    assert reference.results["seeds"][3]["steps"] >= 50
    assert_same_training(fit(experiment("lstm", *TINY), tmp_path, [3]), reference, [3], 0)


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "packed", "at_once"), [(4, False, None), (4, True, None), (1, False, 2)])
def test_any_devices_layout_and_waves_give_the_one_device_results(
    reference, tmp_path, devices, packed, at_once
):
    watcher = Recorder()
    run = fit(experiment("lstm", *TINY), tmp_path, SEEDS, hardware(devices, packed, at_once), watcher)
    assert_same_training(run, reference, SEEDS, ROUNDING)
    assert max(map(len, watcher.cohorts)) == (at_once or 5)


@pytest.mark.slow
def test_a_four_device_checkpoint_resumes_on_one(reference, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(
            experiment("lstm", *TINY),
            tmp_path,
            SEEDS,
            hardware(4, packed=False),
            Recorder(interrupt_at_epoch=2),
        )
    with pytest.warns(UserWarning, match="has not finished"):
        load_run(tmp_path).model(0)
    watcher = Recorder()
    assert_same_training(
        fit(experiment("lstm", *TINY), tmp_path, SEEDS, watcher=watcher), reference, SEEDS, ROUNDING
    )
    assert [seed.epoch for seed in watcher.started] == [1] * 5


@pytest.mark.slow
@pytest.mark.parametrize("packed", [True, False])
def test_each_seed_has_its_own_rate_stop_and_best_weights_and_a_stopped_seed_costs_nothing(tmp_path, packed):
    planned = experiment(
        "cbow", "model.width=16", "train.learning_rate=0.1", "train.patience=0", "train.max_cuts=2"
    )
    watcher = Recorder()
    run = fit(planned, tmp_path, range(4), hardware(1 if packed else 2, packed), watcher)
    entries = run.results["seeds"]
    assert len({entry["epochs"] for entry in entries}) > 1
    assert watcher.steps == sum(entry["steps"] for entry in entries)
    for entry in entries:
        curve = [row for row in run.curves() if row["seed"] == entry["seed"]]
        best = min(curve, key=lambda row: row["val_loss"])
        assert (entry["status"], entry["best_epoch"]) == ("converged", best["epoch"])
        assert curve[-1]["learning_rate"] == pytest.approx(0.01)
        assert entry["metrics"]["val_perplexity"] == pytest.approx(best["val_perplexity"], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "packed"), [(1, True), (4, False)])
def test_a_seed_that_diverges_is_flagged_and_harms_no_other(
    reference, tmp_path, monkeypatch, devices, packed
):
    def poisoned(task, seed, healthy=Task.initial):
        start = healthy(task, seed)
        network = jax.tree.map(lambda value: value * (np.nan if seed == 1 else 1), start.state.network)
        return start._replace(state=start.state._replace(network=network))

    monkeypatch.setattr(Task, "initial", poisoned)
    run = fit(experiment("lstm", *TINY), tmp_path, SEEDS, hardware(devices, packed))
    assert run.results["seeds"][1] == {
        "seed": 1,
        "status": "diverged",
        "epochs": 1,
        "steps": 25,
        "best_epoch": None,
        "metrics": {},
    }
    assert run.results["summary"]["val_perplexity"]["seeds"] == 4
    assert_same_training(run, reference, [0, 2, 3, 4], ROUNDING)
    with pytest.raises(InputError, match="diverged"):
        run.model(1)


@pytest.mark.slow
def test_max_steps_ends_mid_epoch_even_for_seeds_that_resume_at_different_places(tmp_path):
    planned, padded = experiment("lstm", *TINY, "train.max_steps=57"), hardware(1, False, 2)
    with pytest.raises(KeyboardInterrupt):
        fit(planned, tmp_path / "mixed", [1], padded, Recorder(interrupt_at_epoch=2))
    mixed = fit(planned, tmp_path / "mixed", [0, 1], padded)
    assert [(entry["status"], entry["steps"]) for entry in mixed.results["seeds"]] == [("max_steps", 57)] * 2
    assert_same_training(mixed, fit(planned, tmp_path / "plain", [0, 1]), [0, 1], ROUNDING)


@pytest.mark.slow
def test_a_batch_beyond_the_usual_buckets_is_still_computed_whole():
    task = experiment("cbow", "model.width=16").task
    ids = task.train_ids.copy()
    ids[:8, 1:] = 5
    task = replace(task, train_ids=ids)
    order = np.concatenate([epoch_order(0, 0, len(ids), 8)[:2], np.arange(8, dtype=np.int32)[None]])
    assert len(task.packed_compute(order).buckets) == len(task.packed_compute(order[:2]).buckets) + 1
    losses = []
    for packed in (True, False):
        axis = hardware(packed=packed).seed_axis(task, 1)
        axis.arrange([0], task.initial)
        losses.append(axis.train(Batches(order[None]), [task.hyperparameters], print))
    np.testing.assert_allclose(*losses, rtol=1e-5)


def test_warm_up_scales_the_first_step():
    """Adam's first step moves each weight that has a gradient by exactly the rate."""
    task = experiment("cbow", "model.width=16", "train.warmup_steps=10", "train.weight_decay=0").task
    axis = hardware().seed_axis(task, 1)
    axis.arrange([0], task.initial)
    batches = Batches(np.arange(8, dtype=np.int32)[None, None])
    axis.train(batches, [task.hyperparameters._replace(rate=0.5)], print)
    before, after = (
        named_arrays(each.state.network)["output_weight"] for each in (task.initial(0), axis.snapshot(0))
    )
    assert np.abs(after - before).max() == pytest.approx(0.05, rel=1e-4)


def test_seeds_that_do_not_fit_in_memory_wait_for_a_later_wave(monkeypatch):
    task = experiment("lstm", *TINY).task
    room = int(3.5 * hardware_module.bytes_per_seed(task))
    monkeypatch.setattr(hardware_module.Hardware, "_device_bytes", lambda _: room)
    assert hardware(2, packed=False).slots(task) == 6
