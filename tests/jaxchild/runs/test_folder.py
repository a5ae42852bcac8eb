import csv
import json
import math
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import orbax.checkpoint as ocp
import pytest

from jaxchild import InputError, load_run
from tests.toys import TINY, Recorder, assert_same_training, experiment, fit, small_corpus, weights


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fit(experiment("lstm", *TINY), tmp_path_factory.mktemp("run"), [0, 1])


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.path, tmp_path / "copy")


def test_the_folder_describes_the_run(run):
    header = json.loads((run.path / "run.json").read_text())
    assert header["config"]["train"]["learning_rate"] == 6e-3
    assert header["corpus"]["fingerprint"] == small_corpus().fingerprint == run.corpus.fingerprint
    assert header["trainings"][0]["versions"]["numpy"] == np.__version__
    assert run.results["corpus"]["utterances"] == {"train": 400, "val": 50, "test": 50}
    assert "SYNTHETIC" in run.results["corpus"]["notice"]
    rows = list(csv.DictReader((run.path / "curves.csv").read_text().splitlines()))
    assert [(row["seed"], row["step"]) for row in rows] == [
        (s, step) for s in "01" for step in ("25", "50", "75")
    ]
    first, second = (entry["metrics"]["test_perplexity"] for entry in run.results["seeds"])
    expected = {"mean": (first + second) / 2, "sd": abs(first - second) / math.sqrt(2), "seeds": 2}
    assert run.results["summary"]["test_perplexity"] == pytest.approx(expected)


def test_nothing_in_the_folder_is_open_to_other_users(run):
    assert [path for path in (run.path, *run.path.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_metrics_may_be_numpy_numbers_and_a_bad_one_records_nothing(copy):
    run = load_run(copy)
    first = {"mine": np.float32(0.5), "count": np.int64(3), "lost": np.float64("nan")}
    run.record_metrics({np.int64(0): first, 1: {"mine": np.array(0.25)}})
    for bad, message in [({7: {"mine": 1}}, "no seed 7"), ({1: {"mine": np.ones(2)}}, "one number")]:
        with pytest.raises(InputError, match=message):
            run.record_metrics({0: {"mine": 9}} | bad)
    assert run.results["seeds"][0]["metrics"].items() >= {"mine": 0.5, "count": 3, "lost": None}.items()
    assert run.results["summary"]["mine"]["mean"] == 0.375


def test_scores_match_a_plain_numpy_lstm(run):
    model, w = run.model(1), weights(run, 1)
    (score,) = model.score(["look at the dog ."])
    assert score.tokens == ("look", "at", "the", "dog", ".", "<eos>")
    ids, hidden, cell, expected = (
        run.vocabulary.encode([score.tokens[:-1]])[0],
        np.zeros(16),
        np.zeros(16),
        [],
    )
    for word, following in zip(ids[:-1], ids[1:], strict=True):  # noqa: RUF007
        gates = w["embedding"][word] @ w["kernel_ih"] + hidden @ w["kernel_hh"] + w["bias_ih"] + w["bias_hh"]
        admit, forget, _, output = np.split(1 / (1 + np.exp(-gates)), 4)
        cell = forget * cell + admit * np.tanh(gates[32:48])
        hidden = output * np.tanh(cell)
        logits = w["embedding"] @ hidden + w["output_bias"]
        expected.append(np.log(np.exp(logits).sum()) - logits[following])
    np.testing.assert_allclose(score.losses, expected, atol=1e-5)
    assert score.total == pytest.approx(sum(expected), abs=1e-4)
    assert type(model.embeddings) is np.ndarray
    np.testing.assert_array_equal(model.embeddings, w["embedding"])


def test_scoring_says_what_it_cannot_read(run):
    model = run.model()
    with pytest.warns(UserWarning, match="'Look', 'dog.'"):
        assert model.score([["Look", "at", "dog."]])[0].tokens == ("<unk>", "at", "<unk>", "<eos>")
    for tokenizer in (model.tokenizer, {"name": "speech", "language": "en"}):
        model.tokenizer = tokenizer
        assert model.score(["Look at <unk> dog."])[0].tokens == ("look", "at", "<unk>", "dog", ".", "<eos>")
    assert model.score([]) == []
    for ids in ([[2, 9999, 3]], [[2, 0, 5]], [[5, 3]], [2, 5, 3], [[2.0, 3.0]]):
        with pytest.raises(InputError):
            model.token_losses(np.array(ids))
    with pytest.raises(InputError, match="list of sentences"):
        model.score("look")
    with pytest.raises(InputError, match=r"Usable seeds: \[0, 1\]"):
        run.model(7)


def test_a_finished_run_is_left_alone_and_takes_more_seeds(run, copy):
    def files():
        return {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}

    before, watcher = files(), Recorder()
    fit(experiment("lstm", *TINY), copy, [0, 1], watcher=watcher)
    assert (files(), watcher.steps) == (before, 0)
    grown = fit(experiment("lstm", *TINY), copy, [1, 2], watcher=watcher)
    assert (grown.seeds, watcher.steps) == ([0, 1, 2], 75)
    assert_same_training(grown, run, [0, 1], 0)


def test_a_different_experiment_is_refused_by_name(copy):
    corpus = small_corpus()
    untagged = replace(corpus, utterances=tuple(replace(each, tags=None) for each in corpus.utterances))
    for different, message in [
        (experiment("lstm", *TINY, "train.patience=1"), "train.patience is 5 there and 1 here"),
        (experiment("cbow"), "model.kind is lstm there and cbow here"),
        (experiment("lstm", *TINY, corpus=small_corpus(400)), r"500 utterances.* there and .*400 utterances"),
        (experiment("lstm", *TINY, corpus=untagged), "other tags"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(different, copy)


def test_a_folder_of_other_things_is_not_touched(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(InputError, match="is not a run"):
        fit(experiment("bigram"), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]


def test_a_damaged_checkpoint_is_named_and_its_cure_works(run, copy):
    for path in (copy / "checkpoints" / "seed-1").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"seed-1/3 is damaged.*delete .*seed-1 and"):
        load_run(copy).model(1)
    shutil.rmtree(copy / "checkpoints" / "seed-1")
    assert_same_training(fit(experiment("lstm", *TINY), copy, [0, 1]), run, [0, 1], 0)


def test_a_failed_save_leaves_the_last_checkpoint_whole(run, tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        fit(experiment("lstm", *TINY), tmp_path, watcher=Recorder(interrupt_at_epoch=2))

    def no_space(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(ocp.PyTreeCheckpointHandler, "save", no_space)
        with pytest.raises(InputError, match="No space left"):
            fit(experiment("lstm", *TINY), tmp_path)
    watcher = Recorder()
    assert_same_training(fit(experiment("lstm", *TINY), tmp_path, watcher=watcher), run, [0], 0)
    assert watcher.steps == 50


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["transformer", "masked_transformer"])
def test_transformers_learn_on_the_same_trainer(tmp_path, preset):
    sizes = ("model.heads=2", "model.feed_forward=32", "model.positions=30")
    recipe = ("train.warmup_steps=0", "train.learning_rate=0.01", "train.batch_size=16")
    run = fit(experiment(preset, *TINY, *sizes, *recipe), tmp_path)
    (entry,) = run.results["seeds"]
    assert entry["metrics"]["val_perplexity"] < 0.6 * len(run.vocabulary)
    best = run.curves()[entry["best_epoch"] - 1]
    assert entry["metrics"]["val_perplexity"] == pytest.approx(best["val_perplexity"], rel=1e-5)
    assert len(run.model().score([["the"] * 28])[0].losses) >= 28
    with pytest.raises(InputError, match="more than the 28 tokens"):
        run.model().score([["the"] * 29])


def test_results_and_evaluators_open_without_jax(run):
    program = f"import sys, jaxchild.evaluation; jaxchild.load_run({str(run.path)!r}).curves()"
    program += "; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
