"""The command, on n-gram runs, which need no training."""

import json
import math
import re
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from data_pipelines.demo import demo_corpus
from experiments import api
from experiments.evaluate import command as evaluate
from experiments.results.measures import Measure
from experiments.results.tables import Rows, Tables, TableWriter
from experiments.run import run
from jaxchild import InputError, load_run
from tests.tiny_hf import tiny_hf_model
from tests.toys import ROOT, call, read_csv


def count(folder, *arguments):
    assert call(run, "--config", "bigram", "--out", folder, "--no-evaluate", *arguments).exit_code == 0
    return folder


def table(folder, name):
    return read_csv(folder / "evaluation" / f"{name}.csv")


def metrics(folder):
    return load_run(folder).results["seeds"][0]["metrics"]


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    return count(tmp_path_factory.mktemp("runs") / "bigram")


@pytest.fixture
def folder(counted, tmp_path, monkeypatch):
    monkeypatch.delenv("JAXCHILD_DATA", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return shutil.copytree(counted, tmp_path / "run")


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "own.csv").write_text(
        "grammatical,ungrammatical\nThe dog is big .,dog the big is .\nzebra,dog\n"
    )
    return tmp_path / "own.csv"


def test_the_items_add_up_to_the_metrics(folder):
    output = call(evaluate, folder, "--skip", "figures").output
    found = metrics(folder)
    clozes = [row for row in table(folder, "cloze_items") if (row["model"], row["set"]) == ("bigram", "all")]
    assert (
        found["cloze_accuracy"]
        == sum(row["predicted"] == row["word_class"] for row in clozes) / len(clozes)
        > 0.9
    )
    pairs = [row for row in table(folder, "pair_items") if row["model"] == "bigram"]
    credit = sum({"right": 1, "tie": 0.5, "wrong": 0}[row["outcome"]] for row in pairs)
    assert found["pairs/demo/pairs"] == len(pairs) == 600
    assert found["pairs/demo/accuracy"] == pytest.approx(credit / 600)
    losses = [
        float(row["loss"])
        for row in table(folder, "token_losses")
        if (row["model"], row["split"]) == ("bigram", "val")
    ]
    assert math.exp(sum(losses) / len(losses)) == pytest.approx(found["val_perplexity"])
    assert f"{found['test_perplexity']:.2f}" in output and "SYNTHETIC" in output
    for path in (folder / "evaluation").glob("*.csv"):
        assert {row["corpus"] for row in table(folder, path.stem)} == {"demo (SYNTHETIC)"}


def test_a_run_remembers_its_suites_and_sets_stale_files_aside(folder, suite):
    quick = ("--skip", "figures", "--skip", "cloze")
    call(evaluate, folder, "--pairs", suite, "--paper-protocol", "--blank", "the ___ is big .", *quick)
    assert (metrics(folder)["pairs/own/pairs"], metrics(folder)["pairs/own/accuracy"]) == (1, 1)
    ours, papers = (metrics(folder)[f"pairs/{name}/accuracy"] for name in ("demo", "demo@paper"))
    ties = metrics(folder)["pairs/demo/ties"]
    assert ties > 0 and ours - papers == pytest.approx(ties / 600 / 2)
    suite.unlink()
    output = call(evaluate, folder, *quick).output
    assert [row["suite"] for row in table(folder, "pair_suites")] == ["demo", "demo@paper", "own"]
    assert "own@paper" in output and "'The'" in output and "the ___ is big . (seed 0):" in output
    call(evaluate, folder, "--fresh", *quick)
    assert [row["suite"] for row in table(folder, "pair_suites")] == ["demo"]
    assert [path.parent.name for path in folder.rglob("top_fillers.csv")] == ["earlier"]


def test_bad_requests_end_with_one_message_and_change_nothing(folder, tmp_path):
    (tmp_path / "odd.txt").write_text("a\nb\nc\n")
    (tmp_path / "far.txt").write_text("*zebra\nzebras\n")
    (tmp_path / "ages.csv").write_text("definition,16,20,24\ndog,0.2,0.5,0.8\n")
    for arguments, message in [
        (("--pairs", tmp_path / "odd.txt"), "odd.txt:3: an odd number"),
        (("--pairs", tmp_path / "far.txt"), "None of the 1 pairs of 'far' lies inside the vocabulary"),
        (("--blank", "the dog"), "exactly one blank"),
        (("--blank", "the zebra ___"), "does not know 'zebra'"),
        (("--compare", tmp_path), "is not a run"),
        (("--compare", folder), "Name another run"),
        (("--animacy", tmp_path / "odd.txt"), "needs the columns 'Word' and 'AnimPhysical'"),
        (("--cloze-tolerance", "0.5"), "under 0.5"),
        (("--wordbank", tmp_path / "ages.csv"), "needs word curves"),
        (("--first", "grammatical"), "--first applies to --pairs"),
        (("--trials", tmp_path / "none"), "--trials is for models that match words with images"),
        (("--follow", "cloze"), "needs weights from during training"),
        (("--skip", "close"), "Did you mean 'cloze'"),
    ]:
        result = call(evaluate, folder, *arguments)
        assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and message in result.stderr
    assert not (folder / "evaluation").exists()


def test_after_training_whatever_is_lacking_is_skipped_with_its_cure(folder, tmp_path, suite, monkeypatch):
    plain = tuple(replace(utterance, tags=None) for utterance in demo_corpus().utterances)
    replace(
        demo_corpus(),
        utterances=plain,
        synthetic=False,
        tagger=None,
        tokenizer={"name": "spacy", "language": "xx"},
    ).save(tmp_path / "plain")
    other = count(tmp_path / "other", "--data", tmp_path / "plain")
    # The libraries are hidden from this process alone, so it must draw the figures itself.
    monkeypatch.setattr("experiments.results.helper.usable_cores", lambda: 1)
    for name in [*sys.modules, "matplotlib", "jinja2", "spacy"]:
        if name.partition(".")[0] in ("matplotlib", "jinja2", "spacy"):
            monkeypatch.setitem(sys.modules, name, None)
    output = call(
        run, "--config", "bigram", "--data", tmp_path / "plain", "--out", other, "--pairs", suite
    ).output
    for cure in (
        "--pairs zorro",
        "--pairs blimp",
        "no word classes",
        "install spacy",
        "install jinja2",
    ):
        assert cure in output
    assert "install matplotlib" in call(evaluate, folder, "--skip", "cloze", "--skip", "pairs").output
    assert "Report:" not in output and len(table(other, "perplexity")) == 6
    assert not any(name.startswith(("pairs/", "cloze")) for name in metrics(other))


def test_comparisons_give_table_7_and_warn_across_vocabularies(folder, tmp_path):
    quick = ("--skip", "figures", "--skip", "cloze", "--skip", "pairs")
    unigram = count(tmp_path / "lower", "--set", "model.order=1")
    assert "warning" not in call(evaluate, folder, "--compare", unigram, *quick).stderr
    losses = {
        (row["model"], row["word"]): float(row["loss"])
        for row in table(folder, "word_losses")
        if int(row["occurrences"]) > 1
    }
    differences = [
        loss - losses["unigram baseline", word] for (model, word), loss in losses.items() if model == "bigram"
    ]
    everything = table(folder, "loss_differences")[0]
    assert (everything["reference"], int(everything["types"])) == ("unigram", len(differences))
    assert float(everything["difference"]) == pytest.approx(sum(differences) / len(differences))
    smaller = count(tmp_path / "smaller", "--set", "data.min_count=20")
    assert "warning: The vocabularies differ" in call(evaluate, folder, "--compare", smaller, *quick).stderr
    assert "The vocabularies differ" in (folder / "report.html").read_text("utf-8")


def test_a_newer_format_is_refused_by_name(folder):
    (folder / "evaluation").mkdir()
    (folder / "evaluation/request.json").write_text(json.dumps({"format": 99}))
    assert "evaluation format 99" in call(evaluate, folder).stderr


def test_text_stays_text_in_a_spreadsheet_and_can_be_restored(tmp_path):
    words = ["=1+1", "-", "+a", "@b", "'=c", "'s", "<unk>", 'a,"b"', "café"]
    with TableWriter(tmp_path / "evaluation") as writer:
        writer.append(Rows("words", word=words, loss=-1.5))
    assert Tables(tmp_path / "evaluation", writer.types)["words"] == [
        {"word": word, "loss": -1.5} for word in words
    ]
    rows = table(tmp_path, "words")
    assert {row["loss"] for row in rows} == {"-1.5"} and not any(row["word"][0] in "=+-@" for row in rows)
    assert [re.sub(r"^'(?='*[=+\-@])", "", row["word"]) for row in rows] == words


WRITTEN = [
    ("The dog is big.", "The dog are big."),
    ("The dogs are big.", "The dogs is big."),
    ("The cat is big.", "Is the big cat."),
]
QUICK = ["figures", "cloze", "objection", "six_way"]


@pytest.fixture
def written(tmp_path):
    (tmp_path / "mine.csv").write_text(
        "\n".join(["grammatical,ungrammatical", *map(",".join, WRITTEN), "A zebra.,Zebra a."])
    )
    regions = [
        "item,condition,1 subject,2 verb,prediction",
        "1,good,The dog,is,(2;%good%) < (2;%bad%)",
        "1,bad,The dog,are,",
    ]
    (tmp_path / "regions.csv").write_text("\n".join(regions))
    return {"pairs": tmp_path / "mine.csv", "suites": tmp_path / "regions.csv", "skip": QUICK}


def test_a_scoring_function_takes_the_same_items_as_they_were_written(folder, written):
    def letters(sentences):
        return [[len(word) for word in sentence.split()] for sentence in sentences]

    tables = api.evaluate(
        folder, compare=[letters, {"whole": lambda texts: list(map(len, texts))}], **written
    )
    items = tables.frame("pair_items").query("suite == 'mine' and model == 'letters'")
    assert list(zip(items.grammatical, items.ungrammatical, strict=True)) == WRITTEN
    assert items.margin.tolist() == [1, -1, 0] and tables.baselines["whole"][
        "pairs/mine/accuracy"
    ].values == [0.5]
    verbs = tables.frame("region_surprisals").query("model == 'letters' and region == '2'")
    assert verbs.surprisal_bits.tolist() == pytest.approx([2 / math.log(2), 3 / math.log(2)])
    assert "whole" not in set(tables.frame("region_surprisals").model) and any(
        "whole" in each for each in tables.skipped
    )
    contrasts = {row["metric"].split("/")[0] for row in tables["contrasts"] if row["reference"] == "letters"}
    assert contrasts == {"pairs", "suites"} and "letters" not in set(tables.frame("perplexity").model)
    assert "The model letters read the test sentences" in tables.report.read_text("utf-8")
    assert "letters" not in api.evaluate(folder, skip=QUICK).baselines
    with pytest.raises(InputError, match="Two models are called 'letters'"):
        api.evaluate(folder, compare=[letters, letters])


def test_a_hugging_face_models_accuracy_is_minicons_own(folder, written, tmp_path):
    model = tiny_hf_model(tmp_path / "tiny")
    from minicons.scorer import IncrementalLMScorer

    refused = call(evaluate, folder, "--compare", f"hf:{tmp_path}")
    assert (refused.exit_code, refused.stderr.count("\n")) == (2, 1) and not (folder / "evaluation").exists()
    api.evaluate(folder, compare=f"hf:{model}", **written)
    # The run remembers the model.
    tables = api.evaluate(folder, skip=QUICK)
    scorer = IncrementalLMScorer(str(model), "cpu")
    scorer.tokenizer.bos_token = scorer.tokenizer.eos_token
    good, bad = (
        np.array(scorer.sequence_score(list(side), lambda each: each.sum().item(), bos_token=True))
        for side in zip(*WRITTEN, strict=True)
    )
    items = tables.frame("pair_items").query("suite == 'mine' and model == 'tiny'")
    assert items.margin.tolist() == pytest.approx(good - bad, abs=1e-4)
    assert tables.baselines["tiny"]["pairs/mine/accuracy"].values == pytest.approx([np.mean(good > bad)])
    page = tables.report.read_text("utf-8")
    assert "The model tiny read the test sentences" in page and "Misra (2022)" in page
    assert "tiny" in set(tables.frame("region_verdicts").model) - set(tables.frame("perplexity").model)


def test_an_analysis_and_its_option_are_named_in_one_file():
    files = [
        path.name
        for path in (ROOT / "experiments").rglob("*.py")
        if re.search("six.way", path.read_text("utf-8"))
    ]
    assert files == ["six_way.py"]
    assert "--six-way" in call(run, "--help").output and "six_way:" in api.study.__doc__


def test_a_score_that_is_not_finite_costs_only_its_own_analysis(folder, monkeypatch):
    def measure(self, ensemble):
        yield Measure(ensemble.name, (), np.array([[np.inf, 1]]), "", "words", label="odd", scale="bits")

    monkeypatch.setattr("experiments.analyses.losses.Novelty.measure", measure)
    tables = api.evaluate(folder, skip=[*QUICK, "pairs"])
    assert any("no finite score for 'odd'" in each for each in tables.skipped) and "perplexity" in tables
