"""Lanes, groups and the way out for a batch that does not fit all leave a seed's training as it is."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxchild.ops.lanes import place
from jaxchild.training import mesh_plan
from jaxchild.training.plan import epoch_order
from tests.toys import experiment, hardware


@settings(derandomize=True, deadline=None, max_examples=100)
@given(seed=st.integers(0, 10**6), share=st.sampled_from([0, 0.05, 0.5, 1]), group=st.sampled_from([1, 2, 6]))
def test_the_calls_take_each_step_of_each_seed_once_and_in_order(seed, share, group):
    random = np.random.default_rng(seed)
    is_live = random.random((3, 6)) < 0.6
    misfits = (random.random((3, 6, 7)) < share) & is_live[..., None]
    taken = {slot: [] for slot in np.ndindex(3, 6)}
    for alone, spans in mesh_plan.calls(is_live, misfits, group):
        for device, (first, start, stop) in enumerate(spans):
            for slot in range(first, first + (1 if alone else group)):
                own = [step for step in range(start, stop) if alone or not misfits[device, slot, step]]
                taken[device, slot] += [(step, alone) for step in own]
    for slot in map(tuple, np.argwhere(is_live)):
        assert taken[slot] == list(enumerate(misfits[slot]))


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
    frames = task.frame_indices([(seed, 0) for seed in seeds], own)
    losses = axis.train(own, [task.hyperparameters] * len(seeds), lambda *_: None, frames)
    return losses, axis.validate().sum(axis=1), [axis.snapshot(seed).state for seed in seeds]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "assignments", "tolerance"),
    [
        ("captioning_lstm", ("model.output_dropout=0.2",), 2e-5),
        ("lstm", ("train.precision=bfloat16", "model.dropout=0.3"), 5e-5),
    ],
)
def test_groups_in_lanes_with_batches_that_do_not_fit_train_as_the_packed_layout(
    preset, assignments, tolerance, monkeypatch
):
    task, orders = with_long_batches(preset, *assignments)
    expected = trained(task, orders, hardware())
    monkeypatch.setitem(mesh_plan._MOST_PARAMETERS_TOGETHER, "cpu", 2 * task.parameters)
    assert mesh_plan.grouping(task, "cpu", 3) == (2, 2)
    result = trained(task, orders, hardware(2, packed=False))
    for ours, theirs in zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)
    # Whether its neighbours' batches fit changes no bit of a seed.
    others = trained(task, np.concatenate([orders[:1], orders[1:, ::-1]]), hardware(2, packed=False))
    jax.tree.map(np.testing.assert_array_equal, others[2][0], result[2][0])


def test_a_tpu_takes_the_papers_lstms_about_eight_at_a_time_and_a_gpu_all_at_once():
    task = replace(experiment("lstm").task, words=2350)
    groupings = [mesh_plan.grouping(task, "tpu", seeds) for seeds in (1, 8, 16, 25)]
    assert groupings == [(1, 1), (1, 8), (2, 8), (4, 7)]
    assert mesh_plan.grouping(task, "gpu", 64) == (1, 64)
