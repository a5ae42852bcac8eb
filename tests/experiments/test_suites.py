"""Suites, word lists and trial vectors, from the commands to the tables."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from data_pipelines import open_features
from data_pipelines.features import features
from data_pipelines.prepare import prepare
from experiments import api
from experiments.analyses.embeddings import CATEGORIES
from experiments.analyses.trial_sets import TRIALS
from experiments.evaluate import command as evaluate
from experiments.evaluate import evaluate_if_stale
from experiments.request import load_request, parts
from experiments.run import run
from experiments.study.__main__ import study
from jaxchild import Corpus, InputError, Utterance, load_run, train
from jaxchild.evaluation import Suite, read_suite, score_pairs, select_pairs, sentence_scorer
from jaxchild.files import write_versioned_json
from jaxchild.training.hardware import Hardware
from tests.toys import ROOT, call, hardware, read_csv, small_corpus

GOOD, BAD = "The dog is big.", "Dog the big is."
THINGS = ("ball", "car", "cat", "cup")


def all_but(*kept):
    return [part for part in parts() if part not in kept]


def accuracy(folder):
    return load_run(folder).results["seeds"][0]["metrics"]["pairs/own/accuracy"]


def counted(corpus, folder):
    return train("bigram", corpus, out=folder, quiet=True)


@pytest.fixture(autouse=True)
def one_device(monkeypatch):
    monkeypatch.setattr(Hardware, "choose", lambda *_: hardware())


def test_each_command_refuses_an_unstated_order_until_first_gives_it(tmp_path):
    (own := tmp_path / "own.txt").write_text(f"{GOOD}\n{BAD}\n")
    small_corpus().save(tmp_path / "corpus")
    (design := tmp_path / "s.toml").write_text('pairs = ["own.txt"]\n[conditions.a]\nconfig = "bigram"')
    skip = [each for part in all_but("pairs") for each in ("--skip", part)]
    data, folder, studied = ("--data", tmp_path / "corpus"), tmp_path / "run", tmp_path / "study"
    for command, arguments, scored, first, wanted in (
        (run, ("--config", "bigram", *data, "--out", folder, "--pairs", own), folder, "grammatical", 1),
        (evaluate, (folder, "--pairs", own), folder, "ungrammatical", 0),
        (study, (design, *data, "--out", studied), studied / "runs/a", "grammatical", 1),
    ):
        refused = call(command, *arguments, *skip)
        assert refused.exit_code == 2 and GOOD in refused.stderr and "--first" in refused.stderr
        assert call(command, *arguments, *skip, "--first", first).exit_code == 0
        assert accuracy(scored) == wanted
    assert "Give that too" in call(evaluate, folder, "--first", "grammatical").stderr
    design.write_text(f'first = "ungrammatical"\n{design.read_text()}')
    assert call(study, design, *data, "--out", studied, *skip).exit_code == 0
    assert accuracy(studied / "runs/a") == 0


def test_a_stored_request_opens_and_names_a_suite_whose_order_was_assumed(tmp_path):
    folder = counted(small_corpus(), tmp_path / "run").path
    stored = {"format": 2, "suites": {"own": {"layout": "zorro", "pairs": [["own", "own", BAD, GOOD]]}}}
    write_versioned_json(folder / "evaluation/request.json", stored)
    for _ in range(2):
        assert any(f"took '{BAD}'" in each for each in api.evaluate(folder, skip=all_but("pairs")).warnings)
    (own := tmp_path / "own.txt").write_text(f"{GOOD}\n{BAD}\n")
    assert not api.evaluate(folder, own, first="grammatical", skip=all_but("pairs")).warnings
    assert accuracy(folder) == 1


def test_the_third_format_of_a_request_opens_whole(tmp_path):
    request = load_request(ROOT / "tests/cases/suites/stored_request/request.json")
    (trials,) = TRIALS.of(request)
    assert CATEGORIES.of(request)["toys"] == ["Işık"]
    assert (trials.name, trials.written, trials.unread) == ("objects", {"ball": "Ball"}, ["Ball/2.heic"])
    folder = counted(small_corpus(), tmp_path / "run").path
    (warning,) = evaluate_if_stale(folder, request, all_but("pairs")).warnings
    assert warning.startswith("own: an earlier release assumed the order")


def test_a_runs_own_scorer_gives_what_evaluate_gives(tmp_path):
    finished = counted(small_corpus(), tmp_path / "run")
    (own := tmp_path / "own.csv").write_text(f"good,bad\n{GOOD},{BAD}\n")
    results = score_pairs(select_pairs(read_suite(own)), sentence_scorer(finished.model()))
    row = next(
        row
        for row in api.evaluate(finished, own, skip=all_but("pairs"))["pair_items"]
        if row["suite"] == "own"
    )
    assert (row["grammatical"], results.total.accuracy) == (GOOD, 1)
    assert results.losses[0] == pytest.approx([row["grammatical_loss"], row["ungrammatical_loss"]])


def test_a_run_on_the_random_split_of_a_timed_corpus_goes_on_by_its_command(tmp_path):
    said = small_corpus(200).utterances
    rows = [f'MOT,{9 * place},{9 * place + 2},"{" ".join(each.tokens)}"' for place, each in enumerate(said)]
    (table := tmp_path / "timed.csv").write_text("\n".join(["speaker,start,end,text", *rows]))
    assert call(prepare, table, "--split", "random", "--out", tmp_path / "timed").exit_code == 0
    command = ("--config", "bigram", "--no-evaluate", "--out", tmp_path / "run", "--data")
    assert call(run, *command, tmp_path / "timed").exit_code == 0
    assert "already finished" in call(run, *command, table).output


def test_repeats_add_no_items(tmp_path):
    pairs = {name: [(GOOD, BAD)] * 60 + [(GOOD, GOOD.upper())] for name in "abc"} | {"d": [(BAD, GOOD)] * 60}
    rows = [
        f"{item},{name},the dog | {verb},(2;a) < (2;b)"
        for item in "12"
        for name, verb in (("a", "is"), ("b", "are"))
    ]
    (tmp_path / "regions.csv").write_text("\n".join(["item,condition,sentence,prediction", *rows]))
    tables = api.evaluate(
        counted(small_corpus(), tmp_path / "run"),
        Suite.from_paradigms("own", pairs),
        suites=tmp_path / "regions.csv",
        skip=all_but("pairs", "suites"),
    )
    assert tables["pair_suites"][-1].items() >= {"pairs": 243, "kept": 4, "repeated": 236, "alike": 3}.items()
    total = tables.measures["pairs/own/accuracy"]
    assert total.scores.tolist() == [[1, 0]] and total.values == pytest.approx([0.75])
    held = next(row for row in tables["estimates"] if row["metric"] == "suites/regions/accuracy")
    assert tables["region_suites"][0]["repeated"] == held["items"] == 1


def test_a_corpus_in_another_language_takes_no_test_in_english_and_spells_lists_its_own_way(tmp_path):
    english = "the boy girl man dog cat who can is sleep sleeping play playing ?"
    speech = [
        f"bak {word} bu ne o şu var yok gel git al ver su süt anne baba evet hayır"
        for word in ("ışık", "ip", "kedi", "inek")
    ]
    utterances = [
        Utterance(tuple(text.split()), split)
        for text in [*speech * 9, *[english] * 3]
        for split in ("train", "val", "test")
    ]
    corpus = Corpus(tuple(utterances), "turkish", tokenizer={"name": "speech", "language": "tr"})
    (tmp_path / "own.txt").write_text("Bak Işık\n*Işık bak\n", "utf-8")
    (tmp_path / "words.csv").write_text(
        "word,category\nIşık,toys\nİp,toys\nKedi,animals\nİnek,animals\n", "utf-8"
    )
    finished = train(
        "cbow",
        corpus,
        out=tmp_path / "cbow",
        seeds=1,
        settings={"model.width": 4, "train.max_epochs": 1},
        quiet=True,
    )
    tables = api.evaluate(finished, categories=tmp_path / "words.csv", skip=all_but("embeddings"))
    assert {row["word"] for row in tables["tsne"]} == {"ışık", "ip", "kedi", "inek"}
    tables = api.evaluate(
        counted(corpus, tmp_path / "run"), tmp_path / "own.txt", skip=all_but("pairs", "six_way")
    )
    assert [(row["suite"], row["accuracy"]) for row in tables["pair_accuracy"][:1]] == [("own", 1)]
    assert len(tables["pair_suites"]) == 1 and "six_way_choices" not in tables
    assert any("Its questions are English" in each for each in tables.skipped)


def test_a_study_that_chooses_probes_no_test_word(tmp_path):
    corpus = small_corpus(300)
    extra = [Utterance(("zebra",), split) for split in ("train", "test") for _ in range(3)]
    (design := tmp_path / "s.toml").write_text('choose = true\nseeds = 1\n[conditions.a]\nconfig = "lstm"')
    settings = {"model.width": 8, "train.max_epochs": 1, "train.probes_per_decade": 1}
    corpus = replace(corpus, utterances=(*corpus.utterances, *extra))
    api.study(design, corpus, out=tmp_path / "s", settings=settings, skip=all_but("acquisition"), quiet=True)
    chosen = load_run(tmp_path / "s/runs/a")
    curves, ids = chosen.word_curves(0), chosen.ids("val")
    assert np.isnan(curves.surprisals[:, chosen.vocabulary.id("zebra")]).all()
    rows = read_csv(chosen.path / "evaluation/acquisition.csv")
    assert rows and all(
        int(row["held_out"]) == (ids == chosen.vocabulary.id(row["word"])).sum() for row in rows
    )


def test_a_users_trial_vectors_must_agree_with_some_of_the_runs_own(tmp_path):
    splits = ("train", "train", "val", "test")
    utterances = [
        Utterance((word,) * 2, split, images=(f"{word}{place}.png",))
        for word in THINGS
        for place, split in enumerate(splits)
    ]
    (corpus := Corpus(tuple(utterances), "things")).save(tmp_path / "corpus")
    names = [each.images[0] for each in utterances]
    vectors = np.random.default_rng(0).normal(size=(20, 8))
    np.savez(tmp_path / "frames.npz", vectors=vectors[:16], ids=names)
    features(tmp_path / "corpus", arrays=tmp_path / "frames.npz")
    seen, settings = (
        open_features(str(tmp_path / "corpus"), corpus),
        {"model.width": 4, "train.max_epochs": 1},
    )
    finished = train(
        "contrastive",
        corpus,
        out=tmp_path / "run",
        seeds=1,
        settings=settings,
        features=seen,
        controls=False,
        quiet=True,
    )
    # The name of a trial's picture is also that of one of the run's.
    pictures = [f"{word}/ball0.png" for word in THINGS]
    for name in pictures:
        (tmp_path / "objects" / name).parent.mkdir(parents=True)
        (tmp_path / "objects" / name).touch()

    def given(rows, change=1.0):
        own = np.concatenate([vectors[16:], vectors[rows] * change])
        np.savez(tmp_path / "trials.npz", vectors=own, ids=pictures + [names[row] for row in rows])
        options = {"trials": tmp_path / "objects", "trial_encoder": tmp_path / "trials.npz"}
        return api.evaluate(finished, **options, skip="figures")

    with pytest.raises(InputError, match=r"include them under their ids in frames.npz, such as ball0.png"):
        given([])
    with pytest.raises(InputError, match=r"another vector for 'ball1.png'"):
        given([1, 3], 0.5)
    assert not (tmp_path / "run/evaluation").exists()
    tables = given([1], 1.005)
    assert tables.measures["trials/objects/accuracy"].scores.shape == (1, 20)
    # A run of an earlier release has only its held-out frames to compare.
    (tmp_path / "run/images/sketch.npy").unlink()
    with pytest.raises(InputError, match=r"such as ball2.png"):
        given([1])
    given([3])
    (tmp_path / "trials.npz").unlink()
    shutil.rmtree(tmp_path / "objects")
    again = api.evaluate(finished, skip="figures")
    assert again.metrics == tables.metrics and not any("compared" in each for each in again.warnings)
