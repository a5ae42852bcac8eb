"""Runs that share a seed axis, probes that pause it, and a fixed order."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from experiments import api
from jaxchild import InputError, load_run
from jaxchild.evaluation import loss_by_word
from jaxchild.runs import fit as fitting
from jaxchild.runs.experiment import Experiment
from jaxchild.training.task import together
from tests.toys import (
    TINY,
    Recorder,
    assert_same_training,
    experiment,
    fit,
    hardware,
    random_features,
    small_corpus,
)

RECIPES = [
    (),
    ("train.learning_rate=0.02", "train.weight_decay=0.5", "model.dropout=0.2"),
    ("model.dropout=0",),
]
# Epochs of 25, 23 and 11 steps. The last has other held-out speech too.
EDITS = [{}, {"share": 0.93}, {"share": 0.45, "rewrite": "reverse"}]


def variant(number, *more, preset="lstm"):
    whole = experiment(preset, *TINY, *RECIPES[number], *more)
    corpus = api.edit(whole.corpus, **EDITS[number])
    return Experiment(whole.config, corpus, whole.images and random_features(corpus), whole.vocabulary)


def fit_together(experiments, folder, seeds, on, watcher):
    runs = {folder / str(number): each for number, each in enumerate(experiments)}
    with ExitStack() as held:
        fitting.fit(runs, seeds, on, watcher, held)
    return list(map(load_run, runs))


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return [fit(variant(number), tmp_path_factory.mktemp("alone"), [0, 1]) for number in range(3)]


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "packed"), [(1, True), (4, True), (4, False)])
def test_conditions_that_train_together_equal_those_trained_alone(alone, tmp_path, devices, packed):
    on, watcher = hardware(devices, packed, 6), Recorder(interrupt_at_epoch=2)
    with pytest.raises(KeyboardInterrupt):
        fit_together(map(variant, range(3)), tmp_path, [0, 1], on, watcher)
    assert list(map(len, watcher.cohorts)) == [6, 6] and watcher.steps == 2 * 2 * (25 + 23 + 11)
    runs = fit_together(map(variant, range(3)), tmp_path, [0, 1], on, Recorder())
    assert [run.curves()[0]["step"] for run in runs] == [25, 23, 11]
    for run, reference in zip(runs, alone, strict=True):
        assert_same_training(run, reference, [0, 1], 5e-4)


@pytest.mark.slow
def test_each_input_keeps_its_own_cosine_schedule_and_its_kept_weights(tmp_path):
    made = [variant(number, "train.schedule=cosine", "train.weights_per_decade=2") for number in (0, 2)]
    among, apart = (
        fit_together(made, tmp_path, [0], hardware(), Recorder())[1],
        fit(made[1], tmp_path / "alone"),
    )
    assert_same_training(among, apart, [0], 5e-4)
    assert among.steps(0) == [1, 3, 10, 32]
    np.testing.assert_allclose(among.model(0, 32).embeddings, apart.model(0, 32).embeddings, atol=5e-4)


@pytest.mark.parametrize("preset", ["lstm", "captioning_lstm"])
def test_a_task_among_others_draws_the_utterances_and_frames_that_it_draws_alone(preset):
    tasks = [variant(number, preset=preset).task for number in range(3)]
    shared, joined = together(tasks)
    assert len(together(tasks[:2])[0].train_ids) == len(tasks[0].train_ids)
    assert [each.validation for each in joined] == ([0, 0, 1] if preset == "lstm" else [0, 1, 2])
    for task, own in zip(tasks, joined, strict=True):
        ours, theirs = own.epoch_batches(5, 1, 0), task.epoch_batches(5, 1, 0)
        np.testing.assert_array_equal(shared.train_ids[ours.orders], task.train_ids[theirs.orders])
        np.testing.assert_array_equal(ours.frames, theirs.frames)


@pytest.mark.parametrize("order", ["shuffled", "age", "by_length"])
def test_hearing_a_subset_is_training_on_a_corpus_of_it(order):
    said = [replace(each, age_months=row * 7 % 11) for row, each in enumerate(small_corpus().utterances)]
    corpus = replace(small_corpus(), utterances=tuple(said))
    whole = experiment("lstm", f"train.order={order}", corpus=corpus)
    part = api.edit(corpus, remove_function=lambda each: each.age_months < 4)
    task = Experiment(whole.config, part, vocabulary=whole.vocabulary).task
    heard = whole.task.hearing(np.array([each.age_months >= 4 for each in corpus.split("train")]))
    ours, theirs = (each.train_ids[each.epoch_batches(2, 1, 0).orders] for each in (heard, task))
    np.testing.assert_array_equal(ours, theirs)


def test_only_input_rate_decay_and_dropout_may_differ():
    programs = [variant(number).program for number in range(3)]
    assert len(set(programs)) == 1 and variant(0, "train.patience=1").program != programs[0]
    assert experiment("lstm", *TINY, corpus=small_corpus(300)).program != programs[0]
    # Masks depend on a row's width, so inputs whose longest utterances differ in subwords must train apart.
    whole = experiment("lstm", "data.units=characters")
    short = api.edit(whole.corpus, remove_function=lambda said: len(said.tokens) > 6)
    assert Experiment(whole.config, short, vocabulary=whole.vocabulary).program != whole.program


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
