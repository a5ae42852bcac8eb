"""Encoder-decoders and language models on tasks of inputs and targets, through the commands."""

from itertools import product

import numpy as np
import pytest

from experiments.evaluate import command as evaluate
from experiments.run import run
from jaxchild import load_run
from jaxchild.training.hardware import Hardware
from tests.toys import (
    Recorder,
    assert_same_training,
    call,
    experiment,
    fit,
    hardware,
    read_csv,
    settings_flags,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def task(tmp_path, monkeypatch):
    """Copy three words, or front the last. No question in training starts with `d`."""
    monkeypatch.setattr(Hardware, "choose", lambda *_: hardware())
    rows = ["input,target,split"]
    for number, words in enumerate(product("abcd", "abcd", "xyz")):
        said, asked = " ".join(words), " ".join((words[2], *words[:2]))
        rows.append(f"{said} . decl,{said} .,{['dev', 'test'][number % 2] if number % 7 == 0 else 'train'}")
        rows.append(f"{said} . quest,{asked} ?,{'gen' if words[:2] == ('d', 'a') else 'train'}")
    (tmp_path / "fronting.csv").write_text("\n".join(rows))
    return tmp_path / "fronting.csv"


def test_an_encoder_decoder_learns_a_table_and_keeps_its_best_exact_match(task, tmp_path):
    sizes = settings_flags(
        "model.width=24",
        "model.attention=location",
        "train.learning_rate=0.02",
        "train.validate_every=400",
        "train.min_steps=0",
    )
    result = call(
        run,
        "--config",
        "encoder_decoder",
        "--task",
        task,
        "--seeds",
        1,
        "--out",
        tmp_path / "run",
        "--skip",
        "figures",
        *sizes,
    )
    assert result.exit_code == 0, result.output
    trained = load_run(tmp_path / "run")
    (entry,), exact = trained.results["seeds"], [row["val_exact"] for row in trained.curves()]
    assert (
        entry["status"] == "converged"
        and len(exact) == np.argmax(exact) + 4
        and exact[entry["best_epoch"] - 1] == 1
    )
    held_out = trained.corpus.split("val")
    assert trained.model().transform([each.tokens for each in held_out]) == [each.target for each in held_out]
    assert entry["metrics"]["exact/test"] > 0.6
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "highest validation exact match" in page and "McCoy" in page and "the poster" not in page.lower()
    assert "for language models" in call(evaluate, tmp_path / "run", "--blank", "a ___").stderr


def test_a_language_model_of_stock_layers_learns_the_joined_task_and_is_followed(task, tmp_path):
    sizes = settings_flags(
        "model.width=32", "model.dropout=0", "train.learning_rate=0.02", "train.schedule=cosine",
        "train.max_epochs=200", "train.validate_every=5", "train.weights_per_decade=1", "train.keep=last",
    )  # fmt: skip
    result = call(
        run,
        "--config",
        "gru",
        "--task",
        task,
        "--seeds",
        1,
        "--out",
        tmp_path / "run",
        "--skip",
        "figures",
        *sizes,
    )
    assert result.exit_code == 0, result.output
    trained, folder = load_run(tmp_path / "run"), tmp_path / "run/evaluation"
    assert (
        trained.ids("train")[0].tolist()[:11]
        == trained.vocabulary.encode([["a", "a", "x", ".", "quest", "x", "a", "a", "?"]])[0].tolist()
    )
    assert trained.model().transform(["b c y . quest"]) == [("y", "b", "c", "?")]
    curve = [
        float(row["value"])
        for row in read_csv(folder / "learning_curves.csv")
        if row["metric"] == "exact/test"
    ]
    assert (
        len(curve) == 4
        and curve[0] == 0
        and curve[-1] == trained.results["seeds"][0]["metrics"]["exact/test"] > 0.6
    )
    assert not (folder / "objection.csv").exists() and "Kneser" not in result.output


def test_a_seed_trains_alike_when_resumed_and_on_other_devices(tmp_path):
    planned = experiment(
        "encoder_decoder", "model.width=8", "model.cell=lstm", "model.attention=content", "data.examples=300",
        "train.validate_every=25", "train.max_epochs=3", "train.learning_rate=0.01",
    )  # fmt: skip
    whole = fit(planned, tmp_path / "whole", [1])
    with pytest.raises(KeyboardInterrupt):
        fit(planned, tmp_path / "resumed", [1], watcher=Recorder(interrupt_at_epoch=2))
    assert_same_training(fit(planned, tmp_path / "resumed", [1]), whole, [1], 0)
    assert_same_training(
        fit(planned, tmp_path / "padded", [0, 1, 2], hardware(2, packed=False)), whole, [1], 1e-4
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lstm", "--task", "tense", "--data", "x"], "Give one"),
        (["lstm", "--set", "train.criterion=exact"], "validates by exact match"),
        (["contrastive", "--task", "tense"], "a task has none"),
        (["encoder_decoder", "--set", "model.longest=3"], "filled in from the data"),
        (
            [
                "encoder_decoder",
                *settings_flags("data.examples=100", "model.attention=location", "model.positions=9"),
            ],
            "attention covers 9",
        ),
    ],
)
def test_what_cannot_train_is_refused(arguments, message, tmp_path):
    result = call(run, "--config", *arguments, "--out", tmp_path / "run")
    assert result.exit_code == 2 and message in result.stderr and not (tmp_path / "run").exists()
