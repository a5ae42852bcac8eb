"""Going on from a run on other speech, and scoring a run on other speech."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import jaxchild
from data_pipelines.demo import demo_corpus
from experiments import api
from experiments.evaluate import command as evaluate
from experiments.results.page import Section, draw_plots
from experiments.results.wording import Notices
from experiments.run import run as run_command
from experiments.study.children import ChildMatrix
from jaxchild import Corpus, InputError, Utterance, load_run
from jaxchild.config import load_config
from jaxchild.data.subsets import check_never_trained_on, novel_sentences
from jaxchild.evaluation import Suite
from jaxchild.runs.experiment import Experiment
from jaxchild.runs.parent import Parent
from jaxchild.training.hardware import Hardware
from tests.toys import (
    assert_same_training,
    call,
    experiment,
    fit,
    hardware,
    random_features,
    small_corpus,
    weights,
)

QUICK = ["figures", "cloze", "embeddings", "acquisition", "training"]


@pytest.fixture(autouse=True)
def one_device(monkeypatch):
    monkeypatch.setattr(Hardware, "choose", lambda *_: hardware())


def later_speech():
    """The demo's next utterances, in which "dog" has become "wug"."""
    corpus = replace(demo_corpus(), utterances=demo_corpus().utterances[300:600], name="later")
    return api.edit(corpus, rewrite=lambda said: ["wug" if word == "dog" else word for word in said.tokens])


@pytest.mark.slow
def test_each_seed_goes_on_from_its_own_weights_and_new_words_get_new_rows(lstm_run, tmp_path):
    parent, still = load_run(lstm_run), {"train.learning_rate": 1e-9, "train.max_epochs": 1}
    run = jaxchild.train(
        parent, later_speech(), out=tmp_path / "child", start_from=parent, settings=still, quiet=True
    )
    old = len(parent.vocabulary)
    assert (
        run.seeds == [0, 1]
        and run.vocabulary.words[:old] == parent.vocabulary.words
        and "wug" in run.vocabulary
    )
    for seed in run.seeds:
        before, after = weights(parent, seed), weights(run, seed)
        for name, values in before.items():
            np.testing.assert_allclose(after[name][: len(values)], values, atol=1e-6)
        np.testing.assert_allclose(
            after["embedding"][run.vocabulary.id("wug")], before["embedding"][4:].mean(0), atol=1e-6
        )
    assert (
        run.provenance["parent"] == str(lstm_run)
        and run.results["corpus"]["parent"]["corpus"] == "demo (SYNTHETIC)"
    )
    # Only the parent heard "dog", and that counts as heard.
    results = api.evaluate(
        run, [Suite.from_paradigms("mine", {"order": [("the dog", "dog the")]})], skip=QUICK
    )
    assert {row["unheard"] for row in results["pair_items"] if row["suite"] == "mine"} == {0}
    assert "went on from its weights" in results.report.read_text("utf-8")
    with pytest.raises(InputError, match="did not start from the same run"):
        fit(Experiment(run.config, run.corpus, vocabulary=run.vocabulary), run.path)
    with pytest.raises(InputError, match=r"no finished seed 2. Choose from \[0, 1\]"):
        jaxchild.train(
            parent, later_speech(), out=run.path, seeds=3, start_from=parent, settings=still, quiet=True
        )


@pytest.mark.slow
def test_the_command_goes_on_and_its_run_repeats(lstm_run, tmp_path):
    later_speech().save(tmp_path / "later")
    assert (
        call(run_command, "--start-from", lstm_run, "--data", tmp_path / "later", "--no-evaluate").exit_code
        == 0
    )
    run, parent = load_run(f"{lstm_run}-then-later"), load_run(lstm_run)
    assert (
        run.seeds == parent.seeds and run.curves()[0]["train_loss"] < parent.curves()[0]["train_loss"] - 0.5
    )
    assert call(run_command, "--config", run.path, "--no-evaluate").exit_code == 0
    assert_same_training(load_run(f"{run.path}-repeat"), run, run.seeds, 0)
    result = call(run_command, "--config", "lstm", "--start-from", lstm_run, "--out", tmp_path / "wide")
    assert result.exit_code == 2 and "model.width is 8 there and 512 here" in result.output


@pytest.mark.parametrize(
    ("source", "changes", "tokenizer", "message"),
    [
        ("gru", {}, None, "model.kind is lstm there and gru here"),
        (None, {"data.units": "subwords"}, None, "data.units is words there and subwords here"),
        (None, {}, {"name": "spacy", "language": "fr"}, r"another tokenizer \(spacy, fr\)"),
    ],
)
def test_a_parent_of_another_architecture_or_tokenizer_is_refused(
    source, changes, tokenizer, message, tiny_lstm
):
    parent = load_run(tiny_lstm[0] / "run")
    corpus = replace(parent.corpus, tokenizer=tokenizer or parent.tokenizer)
    with pytest.raises(InputError, match=message):
        Parent(parent, load_config(source or parent.path, changes), corpus)


@pytest.mark.slow
def test_a_model_that_sees_goes_on_with_each_control_from_its_own(tmp_path):
    def train(config, corpus, name, settings, **more):
        given = {"settings": settings, "features": random_features(corpus), "seeds": 1, "quiet": True}
        return jaxchild.train(config, corpus, out=tmp_path / name, **given | more)

    parent = train("captioning_lstm", small_corpus(300), "parent", {"model.width": 4, "train.max_steps": 3})
    child = train(parent, later_speech(), "child", {"train.learning_rate": 1e-9}, start_from=parent)
    for place in (".", "controls/text_only", "controls/shuffled_frames"):
        before, after = (weights(load_run(each.path / place), 0) for each in (parent, child))
        np.testing.assert_allclose(after["kernel_hh"], before["kernel_hh"], atol=1e-6)
    other = replace(random_features(later_speech()), encoder={"name": "another"})
    with pytest.raises(InputError, match="features of another encoder"):
        train(parent, later_speech(), "other", {}, start_from=parent, features=other)


def test_subwords_keep_their_units_and_hear_the_new_words():
    units = experiment("bigram", "data.units=subwords").vocabulary
    extended = units.extended({"wug": 1, "<unk>": 4})
    assert extended.words == units.words and set(extended.whole_words.words) == {
        *units.whole_words.words,
        "wug",
    }


def test_another_split_of_the_same_recordings_is_refused():
    def corpus(held_out, count=200):
        return Corpus(
            tuple(Utterance([*"abcdef", str(n)], "test" if n in held_out else "train") for n in range(count)),
            "toy",
        )

    trained = corpus(range(20))
    check_never_trained_on(trained, novel_sentences(corpus(range(10), 100)), "part")
    with pytest.raises(InputError, match="trained on 20 of 20 long utterances that 'again' holds out"):
        check_never_trained_on(trained, novel_sentences(corpus(range(20, 40))), "again")


@pytest.mark.slow
def test_other_speech_is_scored_as_the_runs_own_is_and_is_remembered(lstm_run, tmp_path):
    run, flags = load_run(lstm_run), [part for name in QUICK for part in ("--skip", name)]
    later_speech().save(tmp_path / "later")
    assert call(evaluate, lstm_run, "--data", tmp_path / "later", "--skip", "pairs", *flags).exit_code == 0
    shutil.rmtree(tmp_path / "later")
    other = fit(experiment("bigram", corpus=later_speech()), tmp_path / "bigram")
    results = api.evaluate(run, data=run.corpus, compare=other, skip=[*QUICK, "pairs", "comparison"])
    measures, theirs = (
        results.measures,
        results.baselines["bigram"]["speech/later (SYNTHETIC)/test_bits_per_word"],
    )
    assert theirs.values[0] == pytest.approx(other.results["summary"]["test_bits_per_word"]["mean"])
    for metric in ("test_bits_per_word", "test_perplexity"):
        np.testing.assert_allclose(
            measures[f"speech/demo (SYNTHETIC)/{metric}"].values, measures[metric].values
        )
    sentences = later_speech().sentences("test")
    losses = run.ensemble().word_losses(sentences)
    total = sum(losses[:, row, 1 : len(words) + 1].sum(1) for row, words in enumerate(sentences))
    expected = np.exp(total / sum(map(len, sentences)))
    np.testing.assert_allclose(
        measures["speech/later (SYNTHETIC)/test_perplexity"].values, expected, rtol=1e-5
    )


def test_a_childs_advantage_is_the_other_models_loss_less_its_own(tmp_path):
    matrix = ChildMatrix("lstm", "abc", np.array([[5.0, 7, 9], [6, 4, 8], [8, 5, 6]]))
    assert [own[0] for own in matrix.own] == [2, 2, 2.5]
    # Without a, b or c, the two that remain have a mean advantage of 1.5, 3 and 2.
    radius = 4.302653 * np.sqrt(2 * np.var([1.5, 3, 2]))
    np.testing.assert_allclose(matrix.overall, 13 / 6 + np.array([0, -radius, radius]), rtol=1e-6)
    assert len(draw_plots([Section("", list(matrix.blocks()))], tmp_path, "toy", Notices())) == 2
    assert ChildMatrix("lstm", "ab", matrix.bits[:2, :2]).overall == [2, None, None]
