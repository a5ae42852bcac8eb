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
from experiments.analysis_tools.request import Request
from experiments.evaluating import evaluate_if_stale
from experiments.report.run_report import side_by_side
from experiments.study.command import study
from experiments.study.tables import ONE_SAMPLE
from jaxchild import load_run
from jaxchild.data.vocabulary import EOS, UNK
from jaxchild.evaluation import Suite, compare_scores, holm
from jaxchild.models.contract import REGISTERED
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
        [np.mean(ours) - np.mean(reference), np.mean(reference) * np.expm1(expected.low), expected.p],
        rel=1e-3,
    )
    assert float(row["p_holm"]) > float(row["p"]) and summary["bigram"]["replicates"] == "counted"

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
    for headline in (0, 1):
        family = [row for row in results["contrasts"] if row["headline"] == headline]
        assert [row["p_holm"] for row in family] == holm([row["p"] for row in family])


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
def test_every_section_counts_all_samples_and_a_tiny_suite_leads_nothing(tmp_path, corpus):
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
        evaluate_if_stale(run, Request(), ["cloze", "embeddings", "figures", "objection"], at_hand=False)
        for run in runs
    ]
    alone = [each.measures["val_perplexity/new"] for each in samples]
    assert alone[0].items != alone[1].items
    widths = [each.estimate().high - each.estimate().low for each in alone]
    assert rows["val_perplexity/new"]["high"] - rows["val_perplexity/new"]["low"] > 0.9 * min(widths)

    tiny = [row for table in ("summary", "contrasts") for row in results[table] if "tiny" in row["metric"]]
    assert tiny and not any(row["headline"] or row.get("needed") for row in tiny)

    sections = side_by_side({"random": samples}, [0])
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
    assert plot.draw.keywords["estimates"]["mean"].tolist() == pytest.approx(np.mean(by_sample, 0))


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
