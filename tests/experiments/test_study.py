"""Studies: their files, their selections, their statistics, and what a failure or a kill costs."""

import json
import signal
import time
from collections import Counter

import pytest
from scipy import stats

from experiments.study.command import study
from experiments.study.plan import plan_study
from experiments.study.spec import read_study, study_file
from jaxchild import load_run
from tests.toys import TINY, call, finish, read_csv, settings_flags, small_corpus, start

QUICK = 'skip = ["cloze", "embeddings", "figures", "objection"]\n'


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    small_corpus().save(folder)
    return folder


def written(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    return tmp_path / "mine.toml"


def planned(name):
    return {each.name: each for each in plan_study(read_study(study_file(name), {}), ()).conditions}


def test_removal_keeps_one_vocabulary_and_test_set_and_its_control_matches_in_size():
    whole, removed, control = planned("evidence").values()
    heard = [
        {word for words in each.experiment.corpus.sentences("train") for word in words}
        for each in (removed, control)
    ]
    assert not {"these", "those"} & heard[0] and {"these", "those"} <= heard[1]
    assert not any({"these", "those"} & set(each.tokens) for each in control.removed)
    assert Counter(len(each.tokens) for each in removed.removed) == Counter(
        len(each.tokens) for each in control.removed
    )
    for each in (removed, control):
        corpus = each.experiment.corpus
        assert each.experiment.vocabulary == whole.experiment.vocabulary
        assert Counter([*corpus.utterances, *each.removed]) == Counter(whole.experiment.corpus.utterances)
        assert {said.split for said in each.removed} == {"train"}


def test_budgets_are_equal_for_children_and_nested_for_amounts():
    def tokens(each):
        return sum(map(len, each.experiment.corpus.sentences("train")))

    first, second, *_ = planned("children").values()
    assert {said.child for said in first.experiment.corpus.utterances} == {"demo A"}
    assert abs(tokens(first) - tokens(second)) < 15
    quarter, half, whole = planned("amounts").values()
    assert tokens(quarter) == pytest.approx(tokens(whole) / 4, abs=15)
    assert Counter(quarter.experiment.corpus.utterances) <= Counter(half.experiment.corpus.utterances)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = 3", "no conditions"),
        ("seeds = 3\nseed = 4", "Did you mean 'seeds'"),
        ("seeds = [", "mine.toml: Invalid"),
        ("seeds = 0", "seeds must be a whole number from 1"),
        ("[conditions.a]", "mine.toml:1: in the condition 'a': It names no model"),
        (
            '[conditions.a]\nconfig = "lstm"\n[conditions.b]\nconfig = "lstm"\nmodel.width = [8, 0]',
            "mine.toml:3: in the condition 'b': model.width must",
        ),
        ('[conditions.a]\nconfig = "bigram"\ntrain.patience = 1', "Unknown ngram setting"),
        ('[conditions.a]\nconfig = "bigram"\nmodel.order = [2, 2]', "the same name"),
        ('[conditions.a]\nconfig = "bigram"\nmodel.order = []', "empty list"),
        ('[conditions.a]\nconfig = "bigram"\nremove = "("', "not a regular expression"),
        ('[conditions.a]\nconfig = "bigram"\nremove = "\\bthe"', "single quotes"),
        ('[conditions.a]\nconfig = "bigram"\nremove = "zebra"', "No training utterance matches"),
        ('[conditions.a]\nconfig = "bigram"\nremove_like = "b"', "Unknown condition with a pattern"),
        ('[conditions.a]\nconfig = "bigram"\ntokens = 9999999', "Lower tokens"),
        ('[conditions.a]\nconfig = "bigram"\ncompare = ["b"]', "Unknown condition to compare with"),
        ('[conditions.a]\nconfig = "bigram"\neach_child = true', "the data has one"),
        ('[conditions.a]\nconfig = "captioning_lstm"', "no image features"),
        ('reference = "b"\n[conditions.a]\nconfig = "bigram"', "Unknown reference"),
        ('choose = true\n[conditions.a]\nconfig = ["lstm", "cbow"]', "comparable"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_written(tmp_path, corpus, text, message):
    result = call(study, written(tmp_path, text), "--data", corpus, "--out", tmp_path / "out")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and message in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_killed_study_resumes_a_failure_costs_one_condition_and_the_statistics_are_scipys(tmp_path, corpus):
    path = written(
        tmp_path,
        QUICK + 'reference = "lstm learning_rate=0.006"\n[conditions.bigram]\nconfig = "bigram"\n'
        '[conditions.lstm]\nconfig = "lstm"\ntrain.learning_rate = [0.006, 0.02, 1e30]\n'
        "train.max_epochs = 3\n"
        '[conditions.longer]\nconfig = "lstm"\ntrain.max_epochs = 10\n',
    )
    out = tmp_path / "out"
    arguments = (path, "--data", corpus, "--out", out, *settings_flags(TINY[0]))

    def stamps(pattern):
        return {path: path.stat().st_mtime_ns for path in out.glob(pattern)}

    process, deadline = start("experiments.study", *arguments), time.monotonic() + 300
    while not any(out.glob("runs/longer/checkpoints/seed-2/[0-9]")):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)
    process.kill()
    finish(process, status=-signal.SIGKILL)
    before = stamps("runs/lstm*/checkpoints/**/*")
    output, _ = finish(start("experiments.study", *arguments), status=1)
    assert "Resuming seed 0" in output and "together\nAlready finished" in output and "roughly" in output
    assert before and stamps("runs/lstm*/checkpoints/**/*") == before
    assert json.loads((out / "study.json").read_text())["failures"].keys() == {"lstm learning_rate=1e+30"}
    assert "Every seed diverged" in (out / "report.html").read_text("utf-8")

    values = {}
    for row in read_csv(out / "study.csv"):
        if row["metric"] == "val_perplexity":
            values.setdefault(row["condition"], []).append(float(row["value"]))
            assert row["train.learning_rate"] == row["condition"].partition("=")[2]
    ours, reference = values["lstm learning_rate=0.02"], values["lstm learning_rate=0.006"]
    assert ours == [
        each["metrics"]["val_perplexity"]
        for each in load_run(out / "runs/lstm-learning_rate=0.02").results["seeds"]
    ]
    summary = {
        row["condition"]: row for row in read_csv(out / "summary.csv") if row["metric"] == "val_perplexity"
    }
    paired, row = stats.ttest_rel(ours, reference), summary["lstm learning_rate=0.02"]
    assert [
        float(row[name]) for name in ("low", "high", "difference_low", "difference_high", "p")
    ] == pytest.approx(
        [*stats.ttest_1samp(ours, 0).confidence_interval(), *paired.confidence_interval(), paired.pvalue]
    )
    assert summary["bigram"]["low"] == ""
    assert float(summary["bigram"]["difference"]) == pytest.approx(values["bigram"][0] - sum(reference) / 3)

    evaluated = stamps("runs/*/report.html")
    assert "Evaluating" not in call(study, *arguments).output and stamps("runs/*/report.html") == evaluated
    assert "model.width is 16 there and 8 here" in call(study, *arguments, "--set", "model.width=8").stderr
    (out / "study.json").write_text('{"format": 99}')
    assert "study format 99" in call(study, *arguments).stderr


def test_a_folder_that_cannot_be_written_or_holds_other_things(tmp_path, corpus):
    path = written(tmp_path, '[conditions.a]\nconfig = "bigram"')
    assert "is not a study" in call(study, path, "--data", corpus, "--out", tmp_path).stderr
    result = call(study, path, "--data", corpus, "--out", path / "inside")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and "inside" in result.stderr
    assert call(study, path, "--data", corpus, "--out", tmp_path / "out", "--check").exit_code == 0
    assert not (tmp_path / "out").exists()
