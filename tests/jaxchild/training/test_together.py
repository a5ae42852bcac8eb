"""Runs that share a seed axis, probes that pause it, and a fixed order."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from jaxchild import InputError, load_run
from jaxchild.evaluation import loss_by_word
from jaxchild.runs import fit as fitting
from tests.toys import TINY, Recorder, assert_same_training, experiment, fit, hardware, small_corpus

RECIPES = [
    (),
    ("train.learning_rate=0.02", "train.weight_decay=0.5", "model.dropout=0.2"),
    ("model.dropout=0",),
]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return [
        fit(experiment("lstm", *TINY, *recipe), tmp_path_factory.mktemp("alone"), [0, 1])
        for recipe in RECIPES
    ]


@pytest.mark.slow
@pytest.mark.parametrize("packed", [True, False])
def test_conditions_that_train_together_equal_those_trained_alone(alone, tmp_path, packed):
    runs = {
        tmp_path / str(number): experiment("lstm", *TINY, *recipe) for number, recipe in enumerate(RECIPES)
    }
    watcher = Recorder()
    with ExitStack() as held:
        fitting.fit(runs, [0, 1], hardware(1 if packed else 4, packed, 6), watcher, held)
    assert [len(cohort) for cohort in watcher.cohorts] == [6] * 3
    assert len({run.curves()[-1]["val_loss"] for run in alone}) == 3
    for folder, reference in zip(runs, alone, strict=True):
        assert_same_training(load_run(folder), reference, [0, 1], 5e-4)


def test_only_rate_decay_and_dropout_may_differ():
    programs = [experiment("lstm", *TINY, *recipe).program for recipe in (*RECIPES, ("train.patience=1",))]
    assert len(set(programs[:3])) == 1 and programs[3] != programs[0]
    assert experiment("lstm", *TINY, corpus=small_corpus(490)).program != programs[0]


@pytest.mark.slow
def test_probes_change_nothing_and_hold_each_words_loss_at_that_step(alone, tmp_path):
    probed = experiment("lstm", *TINY, "train.probes_per_decade=4")
    with pytest.raises(KeyboardInterrupt):
        fit(probed, tmp_path / "probed", [1], watcher=Recorder(interrupt_at_epoch=2))
    run = fit(probed, tmp_path / "probed", [0, 1])
    assert_same_training(run, alone[0], [0, 1], 0)
    curves = run.word_curves(1)
    last = run.results["seeds"][1]
    assert curves.steps.tolist() == [1, 2, 3, 6, 10, 18, 32, 56, last["steps"]]
    assert last["best_epoch"] == last["epochs"]
    stopped = fit(experiment("lstm", *TINY, "train.max_steps=32"), tmp_path / "stopped", [1])
    assert stopped.results["seeds"][0]["best_epoch"] == 2
    held_out = run.corpus.split("val") + run.corpus.split("test")
    for row, model in ((6, stopped.model()), (-1, run.model(1))):
        losses = model.token_losses(np.concatenate([run.ids("val"), run.ids("test")]))
        for entry in loss_by_word(losses, held_out, run.vocabulary):
            found = curves.surprisals[row, run.vocabulary.id(entry.word)]
            assert found == pytest.approx(entry.loss, abs=1e-5)


def test_order_of_age_is_stable_and_needs_every_age():
    def with_ages(ages):
        utterances = (
            replace(each, age_months=ages(row)) for row, each in enumerate(small_corpus().utterances)
        )
        return experiment(
            "lstm", "train.order=age", corpus=replace(small_corpus(), utterances=tuple(utterances))
        )

    order = with_ages(lambda row: 30.0 if row < 250 else 18.0).task.epoch_batches(7, 0, 0).orders[0]
    assert order.ravel().tolist() == [*range(200, 400), *range(200)]
    with pytest.raises(InputError, match="1 training utterances"):
        with_ages(lambda row: 20.0 if row else None)
