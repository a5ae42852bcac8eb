"""`jaxchild attribute`, on a SYNTHETIC corpus with evidence planted in two of its sessions."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import jaxchild
from experiments import api
from experiments.attribution import findings
from experiments.attribution.conduct import _with_recipe, command
from experiments.attribution.models import Learners
from experiments.attribution.question import Groups, Items
from experiments.attribution.report import _fits
from jaxchild import InputError, Utterance
from jaxchild.evaluation import Suite
from jaxchild.evaluation.attribution import cross_validated_fit
from jaxchild.runs.experiment import Experiment
from jaxchild.training.hardware import Hardware
from tests.toys import call, hardware, read_csv, small_corpus

PLANTED = ("s1", "s5")
SETTINGS = {"model.width": 8, "model.embedding_init": "linear", "model.dropout": 0.0}
SETTINGS |= {"train.max_steps": 60, "train.learning_rate": 0.05}
# Both sentences have the same words, so counting them cannot give the answer.
PAIRS = [("wug dax", "dax wug"), ("wug dax .", "dax wug .")]


def planted_corpus():
    said = [
        replace(each, session=f"s{row // 7 % 8}") for row, each in enumerate(small_corpus(300).utterances)
    ]
    said += [Utterance(["wug", "dax", "."], "train", session=name) for name in PLANTED * 15]
    return replace(small_corpus(), utterances=tuple(said))


def attribute(out, **changes):
    given = {"pairs": [Suite.from_paradigms("made_up", {"wug": PAIRS})], "models": 40, "settings": SETTINGS}
    return api.attribute("lstm", planted_corpus(), out=out, quiet=True, **given | changes)


@pytest.fixture(scope="module", autouse=True)
def one_device():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Hardware, "choose", lambda *_: hardware())
        yield


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return attribute(tmp_path_factory.mktemp("attribution"))


@pytest.mark.slow
def test_planted_evidence_is_found_in_just_its_sessions_and_confirmed(found):
    rows = read_csv(found.folder / "attribution.csv")
    assert list(rows[0])[:7] == ["suite", "paradigm", "group", "effect", "low", "high", "p_holm"]
    named = [row for row in rows if float(row["p_holm"]) < 0.05]
    assert tuple(row["group"] for row in named) == PLANTED
    assert all(float(row["low"]) > 0 and row["is_cause"] == "1" for row in named)
    (check,) = found["confirmation"]
    assert check["is_confirmed"] and check["high"] < 0 and set(check["groups"].split("; ")) == set(PLANTED)
    assert [row["utterance"] for row in found["utterances"]] == ["wug dax ."] * 2
    page = found.report.read_text("utf-8")
    assert "SYNTHETIC" in page and "Confirmed" in page and "data:image/png" in page
    assert {path.name for path in found.folder.iterdir() if path.is_dir()} == {"scores", "figures"}


@pytest.mark.slow
def test_a_model_scores_as_a_run_on_its_half_does(found, tmp_path):
    half = {row["group"] for row in found["halves"] if row["seed"] == 3}
    corpus = api.edit(planted_corpus(), remove_function=lambda said: said.session not in half)
    recipe = {
        "train.schedule": "constant",
        "train.keep": "last",
        "train.min_steps": 60,
        "train.average_steps": 6,
    }
    vocabulary = jaxchild.Vocabulary.from_sentences(planted_corpus().sentences("train"))
    run = jaxchild.train(
        "lstm", corpus, out=tmp_path, seeds=[3], settings=SETTINGS | recipe, vocabulary=vocabulary, quiet=True
    )
    losses = run.ensemble().sentence_losses([text for pair in PAIRS for text in pair]).reshape(-1, 2)
    assert found["scores"][3]["score"] == pytest.approx(np.diff(losses).mean(), abs=2e-3)


@pytest.mark.slow
def test_it_resumes_takes_more_models_and_refuses_another_question(found, tmp_path, monkeypatch):
    folder, trained, train = shutil.copytree(found.folder, tmp_path / "copy"), [], Learners._train
    next(folder.glob("scores/7-*")).unlink()
    monkeypatch.setattr(
        Learners, "_train", lambda *given: trained.extend(e.seed for e in given[2]) or train(*given)
    )
    more = attribute(folder, models=42, confirm=0)
    assert trained == [7, 40, 41] and more["scores"][:40] == found["scores"]
    assert more["confirmation"] == [] and not (folder / "confirmation.csv").exists()
    for changes, fault in [
        ({"settings": SETTINGS | {"train.max_steps": 50}}, "train.max_steps"),
        ({"words": ["the"]}, "the test items"),
        ({"by": lambda said: said.session[-1] in "135"}, "the groups"),
    ]:
        with pytest.raises(InputError, match=f"differs in {fault}"):
            attribute(folder, **changes)
    next(folder.glob("scores/8-*")).write_bytes(b"cut")
    with pytest.raises(InputError, match=r"8-\w+.npy is damaged. Delete it"):
        attribute(folder)


@pytest.mark.slow
def test_a_fit_no_better_than_word_counts_is_said_first_and_names_no_cause(found, tmp_path, monkeypatch):
    def with_perfect_counts(heard, scores, fresh, real, counted, parts):
        return jaxchild.evaluation.fit_on_fresh_halves(heard, scores, fresh, real, real, parts)

    monkeypatch.setattr(findings, "fit_on_fresh_halves", with_perfect_counts)
    monkeypatch.setattr("experiments.attribution.report.draw_plots", lambda *_: [])
    rescued = attribute(shutil.copytree(found.folder, tmp_path / "mean"))
    assert "But for the items' mean" in rescued.conclusions[0] and rescued["confirmation"]
    monkeypatch.setattr(
        findings, "cross_validated_fit", lambda heard, own, _: cross_validated_fit(heard, own, own)
    )
    poor = attribute(shutil.copytree(found.folder, tmp_path / "copy"))
    assert re.search(
        r"no better than word counts \(.*1.00.*no session is called a cause", poor.conclusions[0]
    )
    assert not any(row["is_cause"] for row in poor["attribution"]) and not poor["confirmation"]
    assert not any(name in " ".join(poor.conclusions) for name in PLANTED)
    both = {name: [*found[name], *(row | {"suite": "poor"} for row in poor[name])] for name in found}
    assert next(_fits(both, "session")).startswith("For poor")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Scored as <unk>")
def test_a_words_score_is_its_mean_held_out_log_probability(tiny_lstm):
    run = jaxchild.load_run(tiny_lstm[0] / "run")
    items, held_out = Items(Experiment(run.config, run.corpus), [], ["The"]), run.corpus.utterances
    scored = run.model(0).score([said.tokens for said in held_out if said.split != "train"])
    losses = [
        loss for each in scored for word, loss in zip(each.tokens, each.losses, strict=True) if word == "the"
    ]
    assert items.targets == [("words", "the", [0])]
    assert items.scores(run.ensemble([0])).item() == pytest.approx(-np.mean(losses), abs=1e-5)


def test_the_random_removal_takes_as_many_utterances_from_other_groups():
    groups = Groups(planted_corpus(), lambda said: None if said.session == "s0" else said.session)
    is_top = groups.number == 2
    kept = np.array([groups.without_as_many(is_top, seed) for seed in range(10)])
    assert ((~kept).sum(axis=1) == is_top.sum()).all() and kept[:, is_top | (groups.number < 0)].all()
    assert len(np.unique(kept, axis=0)) > 3


def test_groups(tmp_path):
    rows = [
        ("A", "10", "MOT", 18.9),
        ("A", "9", "FAT", 20.1),
        ("B", "9", "MOT", None),
        ("B", "007", "MOT", 21),
    ]
    said = (Utterance(["hi"], "train", who, session, age, child=child) for child, session, who, age in rows)
    corpus = jaxchild.Corpus(tuple(said), "toy")

    def labels(by):
        groups = Groups(corpus, by)
        return [[*groups.names, None][number] for number in groups.number]

    assert labels("session") == ["10", "A/9", "B/9", "007"] and Groups(corpus, "session").names[:2] == [
        "007",
        "10",
    ]
    assert labels("speaker") == ["MOT", "FAT", "MOT", "MOT"]
    assert labels("age:3") == ["months 18 to 21", "months 18 to 21", None, "months 21 to 24"]
    (tmp_path / "labels.csv").write_text("My labels\n\nSession;Label\n7;play\n10;meal\n")
    assert labels(tmp_path / "labels.csv") == ["meal", None, None, "play"]


def test_the_recipe_replaces_only_what_a_preset_chose(tmp_path):
    (tmp_path / "mine.toml").write_text('preset = "lstm"\n[train]\nmax_epochs = 3')
    assert _with_recipe("recommended", {}).train.max_epochs == 12
    assert _with_recipe(tmp_path / "mine.toml", {}).train.max_epochs == 3
    train = _with_recipe("lstm", {"train.schedule": "plateau", "train.max_steps": 10**6}).train
    assert (train.schedule, train.max_epochs) == ("plateau", 50)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--models", 17), "8 sessions need at least 18 models"),
        (("--by", "weather"), "--by takes session, speaker"),
        (("--by", "child"), "fewer than two"),
        (("--word", "quokka"), "--word 'quokka' must be a word of the vocabulary"),
        (("--config", "bigram"), "bigram cannot be attributed"),
        (("--first", "grammatical"), "--first applies to --pairs"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(arguments, message, tmp_path):
    planted_corpus().save(tmp_path / "corpus")
    result = call(
        command, "--config", "lstm", "--data", tmp_path / "corpus", "--out", tmp_path / "out", *arguments
    )
    assert result.exit_code == 2 and message in result.output and not (tmp_path / "out").exists()
