"""What each release stored must open whole. The files under stored/ are SYNTHETIC, and are never remade."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from data_pipelines import open_corpus, open_features
from experiments import api
from experiments.evaluate import command as evaluate
from experiments.study.__main__ import study
from jaxchild import InputError, load_run
from jaxchild.runs.experiment import Experiment
from tests.toys import Recorder, assert_same_training, call, fit, read_csv

# Each of these has every kind of folder. "3" has only the kinds and formats that were new in it.
RELEASES = [Path(__file__).with_name("stored") / name for name in "12"]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def expected(stored):
    return json.loads((stored / "expected.json").read_text())


def test_the_corpus_and_its_features(stored):
    corpus, wanted = open_corpus(str(stored / "corpus")), expected(stored)
    features = open_features(str(stored / "corpus"), corpus)
    assert corpus.fingerprint == wanted["fingerprint"]
    assert json.loads(json.dumps(asdict(corpus.utterances[1]))).items() >= wanted["utterance"].items()
    assert features.vectors[features.spans[1, 0]].tolist() == wanted["vectors"]


def test_runs_score_as_they_did(stored):
    seeing, reversal, wanted = (
        load_run(stored / "captioning"),
        load_run(stored / "reversal"),
        expected(stored),
    )
    np.testing.assert_allclose(
        seeing.model(0).token_losses(seeing.ids("val"), seeing.images("val")).sum(1),
        wanted["val_losses"],
        atol=1e-4,
    )
    np.testing.assert_allclose(seeing.word_curves(0).surprisals[:, 4], wanted["word_curve"], atol=1e-6)
    assert [" ".join(words) for words in reversal.model().transform(list(wanted["answers"]))] == list(
        wanted["answers"].values()
    )
    assert (
        call(
            evaluate, stored / "captioning", "--skip", "figures", "--skip", "cloze", "--skip", "embeddings"
        ).exit_code
        == 0
    )
    assert seeing.results["seeds"][0]["metrics"]["pairs/own/pairs"] == 1
    assert read_csv(stored / "captioning/evaluation/pair_items.csv")[0]["suite"] == "own"


def test_kept_weights_and_a_model_of_stock_layers_score_as_they_did():
    stored = RELEASES[0].with_name("2")
    seeing, gru, wanted = load_run(stored / "captioning"), load_run(stored / "gru"), expected(stored)
    np.testing.assert_array_equal(seeing.model(0, step=1).embeddings[4], wanted["kept_embedding"])
    np.testing.assert_allclose(
        gru.model().token_losses(gru.ids("val")).sum(1), wanted["gru_losses"], atol=1e-4
    )


def test_a_contrastive_run_keeps_its_trials_and_an_encoder_decoder_its_answers(tmp_path):
    stored = shutil.copytree(RELEASES[0].with_name("2"), tmp_path / "stored")
    seeing, wanted = load_run(stored / "contrastive"), expected(stored)
    cosines = seeing.model().similarities([wanted["trial_word"]], seeing.images("test"))
    np.testing.assert_allclose(cosines[0], wanted["similarities"], atol=1e-5)
    scores = api.evaluate(seeing, skip="figures")["trial_scores"]
    assert [row["credit"] for row in scores if row["set"] == "objects"] == wanted["trial_credits"]
    answers = load_run(stored / "encoder_decoder").model().transform(list(wanted["decoded"]))
    assert list(map(" ".join, answers)) == list(wanted["decoded"].values())


@pytest.mark.slow
def test_a_new_seed_trains_as_it_did(stored, tmp_path):
    run = load_run(stored / "captioning")
    features = open_features(str(stored / "corpus"), run.corpus)
    assert_same_training(fit(Experiment(run.config, run.corpus, features), tmp_path / "new"), run, [0], 1e-5)


def test_an_interrupted_seed_resumes_and_a_seed_is_added(stored):
    run, watcher = load_run(stored / "captioning"), Recorder()
    assert run.results["seeds"][1]["status"] == "training"
    fit(
        Experiment(run.config, run.corpus, open_features(str(stored / "corpus"), run.corpus)),
        run.path,
        [0, 1, 2],
        watcher=watcher,
    )
    assert [(seed.seed, seed.epoch) for seed in watcher.started] == [(1, 1), (2, 0)]
    assert run.seeds == [0, 1, 2]
    assert run.curves()[3]["val_loss"] == pytest.approx(expected(stored)["resumed_val_loss"], rel=1e-4)


def test_a_study_goes_on(stored):
    before = read_csv(stored / "study/study.csv")
    assert (
        call(study, stored / "orders.toml", "--data", stored / "corpus", "--out", stored / "study").exit_code
        == 0
    )
    after = {
        (row["condition"], row["metric"]): float(row["value"]) for row in read_csv(stored / "study/study.csv")
    }
    assert before and all(
        after[row["condition"], row["metric"]] == pytest.approx(float(row["value"])) for row in before
    )


def test_subwords_a_child_run_other_speech_additions_and_an_attribution(tmp_path, monkeypatch):
    stored = shutil.copytree(RELEASES[0].with_name("3"), tmp_path / "stored")
    wanted, skip = expected(stored), ["figures", "cloze", "embeddings", "training", "novelty", "pairs"]
    assert list(open_corpus(stored / "corpus").utterances[1].heads) == wanted["heads"]
    for name, losses in wanted["losses"].items():
        found = load_run(stored / name).ensemble().sentence_losses(wanted["text"])
        np.testing.assert_allclose(found.ravel(), losses, atol=1e-4)
    assert "baks" in load_run(stored / "child").heard_words
    bits = api.evaluate(stored / "spelled", skip=skip).measures["speech/later (SYNTHETIC)/test_bits_per_word"]
    np.testing.assert_allclose(bits.values, wanted["bits"], atol=1e-4)
    before = [float(row["value"]) for row in read_csv(stored / "study/study.csv")]
    after = api.study(stored / "added.toml", stored / "corpus", out=stored / "study", quiet=True)["study"]
    assert before and [row["value"] for row in after] == pytest.approx(before)
    monkeypatch.delattr("experiments.attribution.models.Learners._train")
    monkeypatch.setattr("experiments.attribution.report.draw_plots", lambda *_: [])
    asked = {"pairs": [stored / "pairs.csv"], "models": 13, "settings": wanted["settings"], "quiet": True}
    rows = api.attribute("lstm", stored / "corpus", out=stored / "attribution", **asked)["attribution"]
    assert [row["effect"] for row in rows] == pytest.approx(wanted["effects"])


@pytest.mark.parametrize(
    ("file", "kind"),
    [
        ("corpus/corpus.json", "prepared corpus"),
        ("corpus/features/features.json", "feature store"),
        ("captioning/run.json", "run"),
    ],
)
def test_a_newer_format_is_refused_by_name(stored, file, kind):
    (stored / file).write_text(json.dumps(json.loads((stored / file).read_text()) | {"format": 99}))
    with pytest.raises(InputError, match=f"{kind} format 99"):
        open_features(str(stored / "corpus"), open_corpus(str(stored / "corpus")))
        load_run(stored / "captioning")
