"""`run`, as a user meets it."""

import io
import re
import subprocess
import sys

import pytest
from rich.console import Console

from experiments.run import run
from jaxchild import load_run
from jaxchild.files import run_lock
from jaxchild.runs.display import TrainingDisplay
from tests.toys import (
    AS_USERS_COMPILE,
    ROOT,
    TINY,
    call,
    experiment,
    finish,
    fit,
    settings_flags,
    small_corpus,
    start,
)

NOT_ON_ACCELERATOR_HOSTS = (
    "spacy",
    "stanza",
    "tensorflow",
    "torch",
    "sklearn",
    "nltk",
    "matplotlib",
    "jinja2",
    "pooch",
    "openpyxl",
    "av",
    "PIL",
    "tensorflow_datasets",
)


def invoke(*arguments):
    return call(run, *arguments)


@pytest.mark.slow
def test_the_demo_trains_evaluates_and_says_that_it_is_synthetic(tmp_path):
    arguments = (
        "--config",
        "lstm",
        "--seeds",
        2,
        "--first-seed",
        4,
        "--out",
        tmp_path,
        *settings_flags(*TINY),
    )
    output, errors = finish(start("experiments.run", *arguments))
    assert errors == ""
    assert "\x1b" not in output
    assert "1 x cpu" in output and "float32, packed layout" in output
    assert re.search(r"SYNTHETIC.*--data", output.splitlines()[-1])
    results = load_run(tmp_path).results
    assert [entry["seed"] for entry in results["seeds"]] == [4, 5]
    assert re.search(rf"mean +2 of 2 seeds +{results['summary']['val_perplexity']['mean']:.2f}", output)
    assert {"test_perplexity", "cloze_accuracy"} <= results["seeds"][0]["metrics"].keys()
    report = (tmp_path / "report.html").stat().st_mtime_ns
    assert "nothing was trained" in invoke(*arguments).output
    assert (tmp_path / "report.html").stat().st_mtime_ns == report


@pytest.mark.slow
def test_a_prepared_corpus_trains_with_only_the_core_packages(tmp_path):
    small_corpus().save(tmp_path / "corpus")
    hide = f"import sys; sys.modules.update(dict.fromkeys({NOT_ON_ACCELERATOR_HOSTS}))"
    program = [sys.executable, "-c", f"{hide}; from experiments.cli import main; main()", "run"]
    arguments = ["--config", "cbow", "--seeds", "1", "--data", tmp_path / "corpus", "--out", tmp_path / "run"]
    done = subprocess.run(
        [*program, *arguments, *settings_flags(*TINY)], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "pseudo-perplexity" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--data", "no/such/folder"), "no/such/folder"),
        (("--config", "lsmt"), "Did you mean 'lstm'"),
        (("--set", "train.batch_size=5000"), "fewer than one batch"),
        (("--set", "data.min_count=99999"), "No word occurs"),
        (("--seeds", 0), "--seeds must be 1 or more"),
        (("--first-seed", -1), "every seed from 0"),
        (("--device", "tpu"), "no TPU here"),
        (("--device", "cuda"), "Choose from: auto, cpu, gpu, tpu"),
        (("--layout", "paked"), "Did you mean 'packed'"),
        (("--hosts", 2), "Give all of"),
        (("--pairs", "no/such/suite"), "no/such/suite"),
        (("--feed", "tfdata"), "Did you mean 'tf.data'"),
        (("--set", "train.momentum=0.5"), "only with train.optimizer=sgd"),
        (("--config", "srn_reversal", "--data", "no/such/folder"), "neither a grammar"),
        (("--config", "srn_reversal", "--set", "data.withheld_share=0.1"), "data.task=reversal"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(tmp_path, arguments, message):
    result = invoke("--config", "lstm", "--out", tmp_path / "run", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("text", ["", "look here .\nhi .\n"], ids=["empty", "too small to split"])
def test_a_corpus_with_too_little_in_it(tmp_path, text):
    (tmp_path / "talk.txt").write_text(text)
    result = invoke("--config", "lstm", "--data", tmp_path / "talk.txt", "--out", tmp_path / "run")
    assert result.exit_code == 2
    assert "utterances" in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_second_process_is_refused(tmp_path):
    with run_lock(tmp_path):
        _, errors = finish(start("experiments.run", "--config", "bigram", "--out", tmp_path), status=2)
    assert "in use by another" in errors


def test_a_run_in_which_every_seed_diverges_fails_aloud(tmp_path):
    result = invoke(
        "--config",
        "cbow",
        "--seeds",
        1,
        "--out",
        tmp_path,
        *settings_flags(*TINY, "train.learning_rate=1e30"),
    )
    assert result.exit_code == 1
    assert "Seed 0 diverged in epoch 1" in result.output
    assert load_run(tmp_path).results["summary"] == {}


def test_a_terminal_gets_a_bar(tmp_path):
    planned, screen = experiment("lstm", *TINY), io.StringIO()
    with TrainingDisplay(
        planned.task, Console(file=screen, force_terminal=True, force_interactive=True)
    ) as display:
        fit(planned, tmp_path, watcher=display)
    assert re.search(r"━.*epoch 3  loss \d\.\d{3}", screen.getvalue())


@pytest.mark.parametrize(("preset", "expected"), [("unigram", 151.534), ("bigram", 37.223)])
def test_ngrams_reach_the_reference_through_the_command(shared, tmp_path, preset, expected):
    result = invoke(
        "--config", preset, "--data", shared / "data/splits/eve", "--out", tmp_path, "--no-evaluate"
    )
    assert result.exit_code == 0
    assert round(load_run(tmp_path).results["seeds"][0]["metrics"]["val_perplexity"], 3) == expected


@pytest.mark.slow
def test_cbows_first_epochs_on_eve_follow_the_pytorch_reference(shared, tmp_path):
    arguments = ("--config", "cbow", "--data", shared / "data/splits/eve", "--seeds", 1, "--out", tmp_path)
    finish(
        start(
            "experiments.run", *arguments, "--no-evaluate", "--set", "train.max_epochs=1", **AS_USERS_COMPILE
        )
    )
    # One seed of PyTorch's gave 20.7 after an epoch, and single epochs vary by several percent between seeds.
    assert load_run(tmp_path).curves()[0]["val_perplexity"] == pytest.approx(20.7, rel=0.1)
