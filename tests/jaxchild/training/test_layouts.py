"""Lanes, groups and the way out for a batch that does not fit all leave a seed's training as it is."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.benchmark.workload import workload
from jaxchild.config import load_config
from jaxchild.ops.lanes import fitting, place
from jaxchild.training import mesh
from jaxchild.training.mesh_plan import IDLE, Tuning, calls, timetable
from jaxchild.training.plan import epoch_order
from jaxchild.training.progress import Plateau, Progress, Validation
from jaxchild.training.task import Batches
from tests.toys import experiment, hardware


def plan(fits, devices, turns):
    """The timetable and its misfits, by device, slot and turn, and the calls."""
    table = timetable(fits, turns)
    misfits = (table != IDLE) & ~np.take_along_axis(fits, table, axis=1)
    table, misfits = (each.reshape(devices, -1, table.shape[1]) for each in (table, misfits))
    return table, misfits, list(calls(misfits, turns))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(seed=st.integers(0, 10**6), share=st.sampled_from([0, 0.05, 0.5, 1]), turns=st.sampled_from([1, 3, 9]))
def test_the_calls_take_each_step_of_each_seed_once_and_in_order(seed, share, turns):
    fits = np.random.default_rng(seed).random((3 * 4, 7)) >= share
    table, misfits, planned = plan(fits, 3, turns)
    taken = {slot: [] for slot in np.ndindex(3, 4)}
    for alone, spans in planned:
        for device, (first, start, stop) in enumerate(spans):
            for slot in range(first, first + (1 if alone else 4)):
                own = zip(table[device, slot, start:stop], misfits[device, slot, start:stop], strict=True)
                taken[device, slot] += [
                    (step, alone) for step, misfit in own if step != IDLE and misfit == alone
                ]
    assert list(taken.values()) == [list(enumerate(~own)) for own in fits]


@pytest.mark.slow
def test_eight_devices_of_32_seeds_are_within_a_tenth_of_ideal_though_each_call_waits_for_all():
    task = workload(load_config("lstm"), None).task
    tuning, steps = Tuning.guess(task, "gpu", 32), task.steps_per_epoch
    real = fitting(task.row_counts[task.pass_batches(range(256), 0).orders], tuning.lanes)
    assert (~real).sum() > 50
    # The most misfits that lanes are chosen to allow.
    worst = np.random.default_rng(0).random(real.shape) >= 0.001
    # Microseconds, from the H100 estimate: 222 kernels, 250 MB a seed in lanes, and at most twice that
    # padded. Each call also splits and joins the weights, and takes a launch of its own.
    together, alone, per_seed_and_call, per_call = 444 + 32 * 83, 444 + 2 * 83, 20, 100
    for fits in (real, worst):
        turns, total = tuning.turns(task), 0
        for is_alone, _ in plan(fits, 8, turns)[2]:
            total += per_call + (
                alone + per_seed_and_call if is_alone else turns * together + 32 * per_seed_and_call
            )
        assert 1 < total / (steps * together) < 1.1


@cache
def with_long_batches(preset, *assignments):
    """Five seeds' orders, in which some batches are of nothing but the longest utterances."""
    task = experiment(preset, "model.width=8", *assignments).task
    ids, batch = task.train_ids.copy(), task.settings.batch_size
    ids[:2, 1:] = 5
    task = replace(task, train_ids=ids)
    orders = np.stack([epoch_order(seed, 0, len(ids), batch)[:6] for seed in range(5)])
    orders[[0, 1, 1, 2, 4], [2, 2, 3, 0, 5]] = np.arange(batch) % 2
    assert (~place(task.row_counts[orders], task.lanes)[1]).sum() == 5
    return task, orders


def trained(task, orders, on, seeds=range(5)):
    axis, own = on.seed_axis(task, 5), orders[: len(seeds)]
    axis.arrange(seeds, task.initial)
    losses = axis.train(task.with_frames(seeds, own), [task.hyperparameters] * len(seeds), lambda *_: None)
    return losses, axis.validate(dict.fromkeys(seeds, 0)), [axis.snapshot(seed).state for seed in seeds]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "assignments", "tolerance"),
    [
        ("captioning_lstm", ("model.output_dropout=0.2",), 2e-5),
        ("lstm", ("train.precision=bfloat16", "model.dropout=0.3"), 5e-5),
        ("lstm", ("train.optimizer=muon_hidden", "train.average_steps=3"), 5e-5),
    ],
)
def test_groups_in_lanes_with_batches_that_do_not_fit_train_as_the_packed_layout(
    preset, assignments, tolerance
):
    task, orders = with_long_batches(preset, *assignments)
    expected = trained(task, orders, hardware())
    in_pairs = replace(hardware(2, packed=False), tuning=Tuning(2, lanes=task.lanes))
    result = trained(task, orders, in_pairs)
    for ours, theirs in zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)
    # Whether its neighbours' batches fit changes no bit of a seed.
    others = trained(task, np.concatenate([orders[:1], orders[1:, ::-1]]), in_pairs)
    jax.tree.map(np.testing.assert_array_equal, others[2][0], result[2][0])
    # Nor does its place, nor how many groups there are.
    moved = trained(task, orders[[4, 0]], in_pairs, [4, 0])
    jax.tree.map(np.testing.assert_array_equal, moved[2], [result[2][4], result[2][0]])


def test_a_tpu_takes_the_papers_lstms_about_eight_at_a_time_and_a_gpu_all_at_once():
    task = replace(experiment("lstm").task, words=2350)
    assert [Tuning.guess(task, "tpu", seeds).group for seeds in (1, 8, 16, 25)] == [1, 8, 8, 7]
    assert Tuning.guess(task, "gpu", 64).group == 64


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps_left", "rounds_alike", "group"), [(1, True, 3), (10**12, False, 3), (10**12, True, 1)]
)
def test_a_group_shrinks_only_if_the_time_left_repays_it_and_no_bit_changes(
    steps_left, rounds_alike, group, monkeypatch
):
    task, orders = with_long_batches("cbow")
    axis, real = hardware(packed=False).seed_axis(task, 3), mesh.MeshSeeds._bits
    axis.arrange(range(3), task.initial)
    for _ in range(2):
        axis.train(Batches(orders[:3]), [task.hyperparameters] * 3, lambda *_: None)
    before = axis.snapshot(2)
    # Whether two shapes round alike is up to the compiler, so both programs run and the verdict is given.
    monkeypatch.setattr(mesh.MeshSeeds, "_bits", lambda *own: (len(real(*own)), rounds_alike or own[1].group))
    axis.arrange([2], task.initial)
    axis.shrink(steps_left)
    assert axis.tuning.group == group
    jax.tree.map(np.testing.assert_array_equal, axis.snapshot(2), before)


@pytest.mark.parametrize("schedule", ["plateau", "constant"])
def test_the_fewest_epochs_left_are_those_of_a_seed_that_never_improves(schedule):
    recipe = replace(experiment("lstm").task.settings, schedule=schedule, patience=2)
    seed, foreseen = Progress(0, Plateau(0.1)), []
    while not seed.finished:
        foreseen.append(seed.fewest_epochs_to_converge(recipe))
        seed = seed.after_epoch(10, 1.0, Validation(1.0), recipe)
    assert foreseen == list(range(seed.epoch, 0, -1))
