import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxchild.settings import TrainSettings
from jaxchild.training.plan import epoch_order, even_chunk, most_rows, order_by_length, usual_buckets
from jaxchild.training.progress import Plateau, Progress, Validation
from tests.toys import experiment

quick = settings(derandomize=True, deadline=None, max_examples=60)


def rates(losses, patience):
    plateau = Plateau(6e-3)
    return [(plateau := plateau.after(loss, patience, 0.1)).rate for loss in losses]


def after(losses, **recipe):
    progress = Progress(0, Plateau(1.0))
    for loss in losses:
        assert not progress.finished
        progress = progress.after_epoch(10, 1.0, Validation(loss, loss), TrainSettings(**recipe))
    return progress


def test_the_cut_comes_when_bad_epochs_exceed_the_patience():
    assert rates([3.0] * 7, patience=2) == pytest.approx([6e-3] * 3 + [6e-4] * 3 + [6e-5])
    assert rates([3.0, 2.9998, 2.9996], patience=0) == pytest.approx([6e-3, 6e-4, 6e-4])


@quick
@given(st.lists(st.sampled_from([3.1, 3.0, 2.9998, 2.9996, 2.9, 2.0]), max_size=40), st.integers(0, 5))
def test_the_plateau_rule_is_pytorchs(losses, patience):
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    optimizer = torch.optim.AdamW([torch.zeros(1, requires_grad=True)], 6e-3)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.1, patience=patience)
    assert rates(losses, patience) == [
        scheduler.step(loss) or optimizer.param_groups[0]["lr"] for loss in losses
    ]


def test_a_seed_stops_at_its_third_cut_and_any_gain_counts_for_the_best_epoch():
    progress = after([3.0, 2.99999, 3.1, 3.1], patience=0)
    assert (progress.status, progress.best_epoch) == ("converged", 2)
    assert [row.learning_rate for row in progress.curve] == pytest.approx([1, 1, 0.1, 0.01])
    assert Progress.from_dict(progress.to_dict()) == progress


def test_the_other_reasons_to_stop():
    assert after([3.0] * 5, patience=0, max_cuts=None, max_epochs=5).status == "max_epochs"
    assert after([3.0, 2.0], max_steps=20).status == "max_steps"
    assert {after([3.0, loss]).status for loss in (math.nan, math.inf, 1e6)} == {"diverged"}


@quick
@given(st.integers(0, 2**31 - 1), st.integers(40, 90), st.integers(1, 16))
def test_each_epoch_is_a_new_shuffle_without_its_short_batch(seed, utterances, batch_size):
    order = epoch_order(seed, 0, utterances, batch_size)
    assert order.shape == (utterances // batch_size, batch_size)
    assert len(set(order.ravel()) & set(range(utterances))) == order.size
    assert not np.array_equal(order, epoch_order(seed, 1, utterances, batch_size))
    assert not np.array_equal(order, epoch_order(seed ^ 1, 0, utterances, batch_size))


@quick
@given(st.lists(st.integers(1, 24), min_size=1, max_size=50), st.integers(1, 64), st.booleans())
def test_buckets_rise_from_above_the_batch_size_to_at_most_the_worst_case(counts, batch_size, fine):
    buckets, most = usual_buckets(np.array(counts), batch_size, fine), most_rows(np.array(counts), batch_size)
    assert list(buckets) == sorted(set(buckets))
    assert batch_size < buckets[0] <= buckets[-1] <= most
    assert most >= max(counts) * batch_size


@quick
@given(st.integers(1, 10_000))
def test_chunks_waste_less_than_a_step_each(steps):
    size = even_chunk(steps, 256)
    calls = math.ceil(steps / size)
    assert size <= 256
    assert calls * size - steps < calls


def by_exact_match(shares, **recipe):
    progress, recipe = (
        Progress(0, Plateau(1.0)),
        {"schedule": "constant", "criterion": "exact", "patience": 3} | recipe,
    )
    for share in shares:
        if not progress.finished:
            progress = progress.after_epoch(10, 1.0, Validation(share, share, share), TrainSettings(**recipe))
    return progress.status, progress.epoch, progress.best_epoch, progress.plateau.rate


def test_mccoys_rule_stops_after_three_checks_with_no_new_best_and_keeps_the_last_of_equals():
    shares = [0.1, 0.5, 0.4, 0.5, 0.3, 0.2, 0.6, 0.1, 0.1, 0.1, 0.9]
    assert by_exact_match(shares) == ("converged", 5, 4, 1.0)
    assert by_exact_match(shares, min_steps=60) == ("converged", 6, 4, 1.0)
    assert by_exact_match(shares, min_steps=70) == ("converged", 10, 7, 1.0)
    assert by_exact_match(shares, keep="last") == ("converged", 5, 5, 1.0)


@quick
@given(st.lists(st.integers(2, 5), min_size=20, max_size=80), st.integers(1, 5), st.integers(0, 99))
def test_batches_by_length_have_one_length_and_lose_only_each_lengths_remainder(lengths, size, seed):
    lengths = np.array(lengths)
    order = order_by_length(seed, lengths, size)
    assert (lengths[order] == lengths[order[:, :1]]).all() and len(np.unique(order)) == order.size
    assert len(order) == (np.bincount(lengths) // size).sum()


@pytest.mark.parametrize("order", ["shuffled", "by_length"])
@pytest.mark.parametrize("every", [7, 60])
def test_validating_more_or_less_often_changes_no_batch(order, every):
    usual, other = (
        experiment("lstm", f"train.order={order}", *more).task
        for more in ([], [f"train.validate_every={every}"])
    )
    passes = np.concatenate([usual.epoch_batches(3, epoch, 0).orders[0] for epoch in range(20)])
    np.testing.assert_array_equal(
        np.concatenate([other.epoch_batches(3, epoch, 0).orders[0] for epoch in range(5)]),
        passes[: 5 * every],
    )
    assert np.array_equal(usual.epoch_batches(3, 0, 0).orders[0], usual.epoch_batches(3, 1, 0).orders[0]) == (
        order == "by_length"
    )
    assert not np.array_equal(usual.epoch_batches(3, 0, 0).orders[0], usual.epoch_batches(4, 0, 0).orders[0])
