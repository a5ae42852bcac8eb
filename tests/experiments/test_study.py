"""Studies as they run: their statistics, and what a failure, a kill or a damaged file costs."""

import json
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from data_pipelines.demo import demo_pairs
from experiments import api
from experiments.evaluate import evaluate_if_stale
from experiments.study import report as study_report
from experiments.study.__main__ import study
from experiments.study.outcome import ONE_SAMPLE
from jaxchild import load_run
from jaxchild.data.vocabulary import EOS, UNK
from jaxchild.evaluation import Suite, compare_scores, holm
from jaxchild.models.contract import REGISTERED
from jaxchild.scoring.other_models import open_model
from tests.tiny_hf import tiny_hf_model
from tests.toys import TINY, call, finish, read_csv, settings_flags, small_corpus, start

QUICK = 'skip = ["cloze", "embeddings", "figures", "objection"]\n'
PLUGIN = """
import jaxchild
from flax import nnx

@jaxchild.register_model("study_lookup")
class Lookup(nnx.Module):
    def __init__(self, vocabulary_size: int, *, rngs: nnx.Rngs, width: int = 8):
        self.embed = nnx.Embed(vocabulary_size, width, rngs=rngs)
        self.out = nnx.Linear(width, vocabulary_size, rngs=rngs)

    def __call__(self, tokens):
        return self.out(self.embed(tokens))
"""


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    small_corpus().save(folder)
    return folder


def written(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    return tmp_path / "mine.toml"


@pytest.mark.slow
def test_a_killed_study_resumes_a_failure_costs_one_condition_and_items_count(tmp_path, corpus):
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

    rows = [row for row in read_csv(out / "study.csv") if row["metric"] == "val_perplexity"]
    assert all(row["train.learning_rate"] == row["condition"].partition("=")[2] for row in rows)
    runs = [load_run(out / f"runs/lstm-learning_rate={rate}") for rate in (0.02, 0.006)]
    ours, reference = ([each["metrics"]["val_perplexity"] for each in run.results["seeds"]] for run in runs)
    assert ours == [float(row["value"]) for row in rows if row["train.learning_rate"] == "0.02"]
    words = runs[0].ids("val") > EOS
    words |= runs[0].ids("val") == UNK
    losses = [
        [(run.model(seed).token_losses(run.ids("val")) * words).sum(1) / words.sum(1) for seed in range(3)]
        for run in runs
    ]
    sessions = [said.session for said in runs[0].corpus.split("val")]
    expected = compare_scores(*losses, weights=words.sum(1), clusters=sessions)
    summary = {
        row["condition"]: row for row in read_csv(out / "summary.csv") if row["metric"] == "val_perplexity"
    }
    row = summary["lstm learning_rate=0.02"]
    assert [float(row[name]) for name in ("difference", "difference_low", "p")] == pytest.approx(
        [np.log(ours).mean() - np.log(reference).mean(), expected.low, expected.p], rel=1e-3
    )
    assert float(row["p_holm"]) > float(row["p"]) and summary["bigram"]["replicates"] == "no seeds"

    evaluated = stamps("runs/*/report.html")
    assert call(study, *arguments).exit_code == 1 and stamps("runs/*/report.html") == evaluated
    assert "model.width is 16 there and 8 here" in call(study, *arguments, "--set", "model.width=8").stderr
    (out / "study.json").write_text('{"format": 99}')
    assert "study format 99" in call(study, *arguments).stderr


@pytest.mark.slow
def test_samples_are_the_replicates_and_one_sample_gets_no_p(tmp_path):
    text = QUICK + 'contrasts = [["a", "b"], ["a", "c"]]\n[all]\nconfig = "bigram"\nshare = 0.7\n'
    text += "[conditions.a]\nsamples = 2\n[conditions.b]\nsamples = 2\ndraw = 2\n[conditions.c]\ndraw = 4"
    results = api.study(written(tmp_path, text), out=tmp_path / "out", quiet=True)

    def outcomes(name):
        rows = read_csv(tmp_path / f"out/runs/{name}/evaluation/pair_items.csv")
        own = [row for row in rows if row["model"] == "bigram"]
        credit = {"right": 1, "tie": 0.5, "wrong": 0}
        return [credit[row["outcome"]] for row in own], [row["paradigm"] for row in own]

    sides = [[outcomes(name + sample)[0] for sample in ("", "-sample-2")] for name in "ab"]
    paradigms = outcomes("a")[1]
    expected = compare_scores(
        *sides, paired=False, clusters=paradigms, weights=[1 / paradigms.count(each) for each in paradigms]
    )
    both, single = (row for row in results["contrasts"] if row["metric"] == "pairs/demo-shared/accuracy")
    assert [both[name] for name in ("difference", "low", "high", "p")] == pytest.approx(list(expected))
    assert both["p"] > 0.05 and both["replicates"] == "2 samples"
    assert (single["p"], single["note"]) == (None, ONE_SAMPLE)
    assert not any("perplexity" in row["metric"] for row in results["contrasts"])
    # The headline accuracy and the mean of all paradigms are the same test here, which counts once.
    tested = [row for row in results["contrasts"] if row["p"] is not None and row["scale"] != "bits"]
    assert {row["p_holm"] for row in results["contrasts"] if row["scale"] == "bits"} == {None}
    main = list({row["p"] for row in tested if row["headline"]})
    others = list({row["p"] for row in tested} - set(main))
    corrected = dict(zip(main + others, holm(main) + holm(others), strict=True))
    assert len(corrected) < len(tested) and all(row["p_holm"] == corrected[row["p"]] for row in tested)


@pytest.mark.slow
def test_a_users_model_is_a_condition_and_takes_more_seeds(tmp_path, corpus, request):
    request.addfinalizer(lambda: REGISTERED.pop("study_lookup", None))
    (tmp_path / "mine.py").write_text(PLUGIN)
    text = QUICK + '[conditions.unigram]\nconfig = "unigram"\n[conditions.mine]\nconfig = "study_lookup"\n'
    path = written(tmp_path, text + "train.max_epochs = 4\ntrain.learning_rate = 0.03")
    arguments = (path, "--data", corpus, "--out", tmp_path / "out", "--skip", "pairs")
    assert "--plugin" in call(study, *arguments).stderr
    assert "One seed cannot" in call(study, *arguments, "--plugin", tmp_path / "mine.py", "--seeds", 1).output
    assert "made again" in call(study, *arguments).output
    row = next(row for row in read_csv(tmp_path / "out/contrasts.csv") if row["metric"] == "test_perplexity")
    assert row["replicates"] == "3 seeds" and float(row["high"]) < 0


@pytest.mark.slow
def test_damage_to_any_file_gives_the_same_tables_or_one_true_message(tmp_path, corpus):
    path = written(
        tmp_path,
        QUICK + '[conditions.a]\nconfig = "unigram"\n[conditions.b]\nconfig = "bigram"\nremove = "ball"',
    )
    whole, out, random = tmp_path / "whole", tmp_path / "out", np.random.default_rng(0)
    arguments = (path, "--data", corpus, "--out", out, "--skip", "pairs")

    def derived():
        names = ("study.csv", "summary.csv", "contrasts.csv", "report.html", "removed/b.csv")
        return {name: (out / name).read_bytes() for name in names}

    assert call(study, *arguments).exit_code == 0
    expected = derived()
    shutil.copytree(out, whole)
    files = sorted(
        each.relative_to(whole) for each in whole.rglob("*") if each.is_file() and each.stat().st_size
    )
    own = [each for each in files if each.parts[0] != "runs"]
    # A run's evaluation is made again as a whole, so a few of its files stand for all.
    scored = [each for each in files if each.parts[1:3] == ("b", "evaluation")]
    of_run = [each for each in files if each.parts[1:2] == ("b",) and each not in scored]
    for turn, name in enumerate([Path("study.json")] * 2 + own + of_run + list(random.choice(scored, 4))):
        shutil.rmtree(out)
        shutil.copytree(whole, out)
        content = bytearray((out / name).read_bytes())
        place = random.integers(len(content) - 2)
        if turn % 3 == 0:
            (out / name).unlink()
        elif turn % 3 == 1:
            (out / name).write_bytes(content[:place])
        else:
            content[place] ^= 0x11
            (out / name).write_bytes(content)
        result = call(study, *arguments)
        assert derived() == expected, name
        if result.exit_code:
            assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and name not in own, result.output
            assert str(Path(*name.parts[:2])) in result.stderr, name
        elif name in own:
            assert f"made again: {name.as_posix()}" in result.stderr


@pytest.mark.slow
def test_one_random_removal_gets_no_p(tmp_path, corpus):
    text = QUICK + '[all]\nconfig = "bigram"\n[conditions.cut]\nremove = "dog"\n'
    path = written(tmp_path, text + '[conditions.random]\nremove_like = "cut"')
    results = api.study(path, corpus, out=tmp_path / "out", quiet=True)
    row = next(row for row in results["contrasts"] if row["metric"] == "test_perplexity")
    assert row["difference"] < 0 and (row["p"], row["low"], row["note"]) == (None, None, ONE_SAMPLE)


@pytest.mark.slow
def test_every_section_counts_all_samples_and_a_tiny_suite_leads_nothing(tmp_path, corpus, monkeypatch):
    sections = []
    monkeypatch.setattr(study_report, "write_page", lambda path, title, shown: sections.extend(shown))
    text = QUICK + '[all]\nconfig = "bigram"\nsamples = 2\n[conditions.cut]\nremove = "these|those|dog"\n'
    path = written(tmp_path, text + '[conditions.random]\nremove_like = "cut"')
    (tmp_path / "tiny.csv").write_text(
        "good,bad\n" + "".join(f"the {w} is,is {w} the\n" for w in ("cat", "ball", "car"))
    )
    pairs = [tmp_path / "tiny.csv", Suite.from_paradigms("demo", demo_pairs())]
    results = api.study(path, corpus, out=tmp_path / "out", pairs=pairs, quiet=True)
    rows = {row["metric"]: row for row in results["summary"] if row["condition"] == "random"}
    runs = [tmp_path / "out/runs" / name for name in ("random", "random-sample-2")]
    samples = [
        evaluate_if_stale(run, {}, ["cloze", "embeddings", "figures", "objection"], at_hand=False)
        for run in runs
    ]
    alone = [each.measures["val_perplexity/new"] for each in samples]
    assert alone[0].test != alone[1].test
    widths = [each.estimate.high - each.estimate.low for each in alone]
    assert rows["val_perplexity/new"]["high"] - rows["val_perplexity/new"]["low"] > 0.9 * min(widths)

    tiny = [row for table in ("summary", "contrasts") for row in results[table] if "tiny" in row["metric"]]
    assert tiny and not any(row["headline"] or row.get("needed") for row in tiny)

    plot = next(
        each for section in sections for each in section.blocks if getattr(each, "name", "") == "pairs-demo"
    )
    by_sample = [
        each.frame("pair_accuracy")
        .query("model == @each.label and suite == 'demo' and level == 'paradigm'")
        .accuracy.dropna()
        .to_numpy()
        for each in samples
    ]
    assert (by_sample[0] != by_sample[1]).any()
    means = [mark.mean for mark in plot.draw.keywords["marks"] if mark.model == "random"]
    assert means == pytest.approx(100 * np.mean(by_sample, 0))


def test_what_was_lost_or_assumed_in_reading_is_in_the_summary_and_the_methods(tmp_path):
    rows = [
        f"{'AB'[place % 2]}x,{' '.join(each.tokens)}" for place, each in enumerate(small_corpus().utterances)
    ]
    (tmp_path / "speech.csv").write_text("\n".join(["child,text", *rows]))
    path = written(tmp_path, QUICK + '[conditions.a]\nconfig = "unigram"')
    with pytest.warns(UserWarning):
        results = api.study(path, tmp_path / "speech.csv", out=tmp_path / "out", skip="pairs", quiet=True)
    run = shutil.copytree(tmp_path / "out/runs/a", tmp_path / "shared")
    shutil.rmtree(run / "corpus")
    for report in (
        results.report,
        tmp_path / "out/runs/a/report.html",
        api.evaluate(run, skip="figures").report,
    ):
        page = report.read_text("utf-8")
        for part in (page.partition("<table>")[0], page.partition("<h2>Methods")[2]):
            assert all(
                fact in part for fact in ("2 children was pooled", "own speech", "Sessions are shared")
            )


PAIRS = {
    "Where is the shoe?": "Where are the shoe?",
    "This is your truck.": "This are your truck.",
    "Look at the rabbit!": "Look the at rabbit!",
}


def own_pairs(folder):
    lines = [f"{good},{bad},all,c{place},{place - 0.5}" for place, (good, bad) in enumerate(PAIRS.items())]
    (folder / "own.csv").write_text("\n".join(["good,bad,paradigm,condition,distance", *lines]))
    return folder / "own.csv"


def letters(sentences):
    return [len(each) / 10 for each in sentences]


@pytest.fixture(scope="module")
def joined(tmp_path_factory, corpus):
    """A network, two samples of an n-gram and a scoring function, on pairs that the study's file names."""
    folder = tmp_path_factory.mktemp("joined")
    own_pairs(folder)
    path = written(
        folder,
        QUICK + 'pairs = ["own.csv"]\nseeds = 2\n[all]\nwhole_vocabulary = true\n'
        '[conditions.lstm]\nconfig = "lstm"\nmodel.width = 8\ntrain.max_epochs = 1\n'
        '[conditions.bigram]\nconfig = "bigram"\ncompare = ["lstm"]\n'
        '[conditions.half]\nconfig = "bigram"\nshare = [0.5]\nsamples = 2\n',
    )
    return api.study(path, corpus, out=folder / "out", compare=letters, quiet=True)


def test_one_table_has_the_items_of_every_condition_sample_and_seed(joined):
    rows = joined["pair_items"]
    runs = {
        ("lstm", 1, 0): "lstm",
        ("lstm", 1, 1): "lstm",
        ("bigram", 1, None): "bigram",
        ("half share=0.5", 1, None): "half-share=0.5",
        ("half share=0.5", 2, None): "half-share=0.5-sample-2",
        ("letters", 1, None): None,
    }
    assert [(row["condition"], row["sample"], row["seed"]) for row in rows] == [
        key for key in runs for _ in PAIRS
    ]
    for (condition, sample, seed), run in runs.items():
        own = [
            row for row in rows if (row["condition"], row["sample"], row["seed"]) == (condition, sample, seed)
        ]
        assert {row["grammatical"]: row["ungrammatical"] for row in own} == PAIRS
        assert [(row["item_condition"], row["distance"]) for row in own] == [
            ("c0", -0.5),
            ("c1", 0.5),
            ("c2", 1.5),
        ]
        assert {row["share"] for row in own} == {0.5 if "half" in condition else None}
        margins = np.subtract(letters(PAIRS.values()), letters(PAIRS))
        if run:
            table = read_csv(joined.folder / "runs" / run / "evaluation/pair_items.csv")
            key = load_run(joined.folder / "runs" / run).label, str(seed or 0)
            margins = [float(row["margin"]) for row in table if (row["model"], row["seed"]) == key]
        assert [row["margin"] for row in own] == pytest.approx(margins)
    assert len(read_csv(joined.folder / "pair_items.csv")) == len(rows)


def test_a_difference_has_the_same_unit_in_a_study_as_in_a_run(joined):
    of_run = read_csv(joined.folder / "runs/bigram/evaluation/contrasts.csv")
    for metric, unit in (("test_perplexity", "nats per word"), ("pairs/own/accuracy", "proportion")):
        (ours,) = (
            row for row in joined["contrasts"] if (row["condition"], row["metric"]) == ("bigram", metric)
        )
        (theirs,) = (row for row in of_run if (row["reference"], row["metric"]) == ("lstm", metric))
        assert ours["reference"] == "lstm" and ours["unit"] == theirs["unit"] == unit
        assert ours["difference"] == pytest.approx(float(theirs["difference"])) != 0


def test_a_scoring_function_is_contrasted_with_every_condition_and_has_no_perplexity(joined):
    contrasts = [row for row in joined["contrasts"] if "letters" in (row["condition"], row["reference"])]
    means = {
        row["condition"]: row["mean"] for row in joined["summary"] if row["metric"] == "pairs/own/accuracy"
    }
    # It prefers "is" to "are", and ties where only the order differs.
    assert means.pop("letters") == pytest.approx(2.5 / 3) and not joined.failures
    differences = {
        row["reference"]: row["difference"] for row in contrasts if row["metric"] == "pairs/own/accuracy"
    }
    assert differences == pytest.approx({name: 2.5 / 3 - mean for name, mean in means.items()})
    scores = [row for row in joined["study"] if row["condition"] == "letters"]
    assert all(row["metric"].startswith("pairs/") for row in scores + contrasts)


def test_the_trigram_of_each_input_is_on_the_page_and_in_no_table(joined):
    page = joined.report.read_text("utf-8")
    estimates = read_csv(joined.folder / "runs/lstm/evaluation/estimates.csv")
    (trigram,) = (
        row for row in estimates if "trigram" in row["model"] and row["metric"] == "test_perplexity"
    )
    assert f"{float(trigram['mean']):.2f}" in page.partition("<table>")[0]
    assert "trigram for lstm" in page and "trigram for half" in page and "trigram for bigram" not in page
    assert not any("trigram" in row["condition"] for table in joined.values() for row in table)


def test_a_users_file_with_the_name_of_a_table_of_items_is_moved_aside(tmp_path, corpus, recwarn):
    path, out = written(tmp_path, QUICK + '[conditions.a]\nconfig = "unigram"'), tmp_path / "out"
    api.study(path, corpus, out=out, skip=["pairs"], quiet=True)
    (out / "earlier").mkdir()
    mine = ("pair_items.csv", "region_surprisals.csv", "earlier/pair_items.csv")
    for name in mine:
        (out / name).write_text(name)
    assert api.study(path, corpus, out=out, pairs=own_pairs(tmp_path), quiet=True)["pair_items"]
    # The study's own table is deleted once it is out of date, and not moved.
    api.study(path, corpus, out=out, skip=["pairs"], quiet=True)
    assert not (out / "pair_items.csv").exists()
    kept = {each.name: each.read_text() for each in (out / "earlier").iterdir()}
    assert kept == dict(
        zip(("pair_items-2.csv", "region_surprisals.csv", "pair_items.csv"), mine, strict=True)
    )
    (warning,) = (str(each.message) for each in recwarn if "moved" in str(each.message))
    assert "pair_items.csv to earlier/pair_items-2.csv" in warning


def test_a_scoring_function_that_fails_costs_no_other_condition(tmp_path, corpus):
    path = written(tmp_path, QUICK + '[conditions.a]\nconfig = "unigram"')
    arguments = {"out": tmp_path / "out", "pairs": own_pairs(tmp_path), "quiet": True}
    for function, message in ((lambda _: 1 / 0, "ZeroDivisionError"), (lambda _: [1], "Return one each")):
        results = api.study(path, corpus, compare={"mine": function}, **arguments)
        assert results.failures.keys() == {"mine"} and message in results.failures["mine"]
        assert {row["condition"] for row in results["study"]} == {"a"}


@pytest.mark.slow
def test_a_hugging_face_model_is_a_condition(tmp_path, corpus):
    text = (
        QUICK
        + '[all]\ndata.min_count = 1\n[conditions.a]\nconfig = "unigram"\n[conditions.gpt]\nconfig = "hf:gpt"'
    )
    arguments = (
        written(tmp_path, text),
        "--data",
        corpus,
        "--pairs",
        own_pairs(tmp_path),
        "--out",
        tmp_path / "out",
    )
    (tiny_hf_model(tmp_path / "gpt") / "config.json").rename(tmp_path / "config.json")
    result = call(study, *arguments)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and str(tmp_path / "gpt") in result.stderr
    assert not (tmp_path / "out").exists()

    (tmp_path / "config.json").rename(tmp_path / "gpt/config.json")
    assert call(study, *arguments).exit_code == 0
    assert f"gpt (hf:{tmp_path / 'gpt'}) was trained" in (tmp_path / "out/report.html").read_text("utf-8")
    model = open_model(f"hf:{tmp_path / 'gpt'}")
    margins = (model.sentence_losses(list(PAIRS.values())) - model.sentence_losses(list(PAIRS)))[0]
    items, scores, contrasts = (
        [row for row in read_csv(tmp_path / f"out/{table}.csv") if row["condition"] == "gpt"]
        for table in ("pair_items", "study", "contrasts")
    )
    assert [float(row["margin"]) for row in items] == pytest.approx(margins, abs=1e-4)
    assert all(row["metric"].startswith("pairs/") for row in scores + contrasts)
    (accuracy,), (contrast,) = (
        [row for row in rows if row["metric"] == "pairs/own/accuracy"] for rows in (scores, contrasts)
    )
    assert float(accuracy["value"]) == pytest.approx((margins > 0).mean()) and contrast["reference"] == "a"
