"""Every shipped study, small, on the demo corpus."""

import json

import pytest

from data_pipelines.demo import demo_categories
from experiments.study.command import study
from experiments.study.spec import shipped_studies
from jaxchild import load_run
from jaxchild.training.hardware import Hardware
from tests.toys import call, hardware, read_csv, settings_flags

SMALL = ("model.width=16", "train.max_steps=40")
NO_FIGURES = ("--skip", "figures")
TRANSFORMERS = ("model.heads=2", "model.layers=1", "model.feed_forward=16", "train.warmup_steps=0")


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setattr(Hardware, "choose", lambda *_: hardware())

    def run(name, *arguments, seeds=2):
        result = call(
            study, name, "--out", tmp_path / name, "--seeds", seeds, *settings_flags(*SMALL), *arguments
        )
        assert result.exit_code == 0, result.output
        page = (tmp_path / name / "report.html").read_text("utf-8")
        assert "SYNTHETIC" in page and "SYNTHETIC" in result.output
        summary = {
            (row["condition"], row["metric"]): row for row in read_csv(tmp_path / name / "summary.csv")
        }
        return summary, page

    return run


def test_this_file_covers_them_all():
    assert shipped_studies() == [
        "acquisition",
        "amounts",
        "children",
        "evidence",
        "frank",
        "order",
        "qin2024",
        "sweep",
        "wang2023",
    ]


def test_wang2023(small):
    summary, page = small("wang2023", *NO_FIGURES, *settings_flags(*TRANSFORMERS), seeds=1)
    for metric in ("cloze_accuracy", "pairs/demo/accuracy"):
        assert sum(name == metric for _, name in summary) == 8
    assert (
        summary["captioning_lstm", "val_perplexity"]["difference"]
        and not summary["cbow", "val_pseudo_perplexity"]["difference"]
    )
    assert all(text in page for text in ("Table 5", "Table 6", "Table 7", "Representational", "97.95"))


def test_frank(small):
    summary, page = small("frank", "--set", "data.examples=2000", seeds=1)
    assert {
        ("reversal", "exact/TRANS-8"),
        ("questions", "exact/withheld"),
        ("prediction", "auxiliary/question_after_clause"),
    } <= summary.keys()
    assert all(text in page for text in ("97.1", "5.54", "Which bigram decides", "These choices are ours"))
    assert page.count("<img") == 5


@pytest.mark.parametrize("name", ["children", "amounts"])
def test_unequal_vocabularies_share_their_pairs(small, name):
    summary, page = small(name, *NO_FIGURES)
    counts = {row["mean"] for (_, metric), row in summary.items() if metric == "pairs/demo-shared/pairs"}
    assert len(counts) == 1 and 0 < float(counts.pop()) < 600
    assert not any(metric.startswith("pairs/demo/") for _, metric in summary) and "not comparable" in page
    compared = [key[0] for key, row in summary.items() if key[1] == "val_perplexity" and row["difference"]]
    # Only that child's bigram has the vocabulary of the reference.
    assert compared == (["bigram demo A"] if name == "children" else [])


def test_evidence(small, tmp_path):
    summary, _ = small("evidence", *NO_FIGURES)
    assert summary["evidence_removed", "pairs/demo/accuracy/agreement_determiner_noun"]["difference_low"]
    removed, control = (
        read_csv(tmp_path / f"evidence/removed/{name}.csv") for name in ("evidence_removed", "random_removal")
    )
    assert len(removed) == len(control) and all(
        {"these", "those"} & set(row["utterance"].split()) for row in removed
    )


def test_order(small):
    summary, _ = small("order", *NO_FIGURES)
    assert float(summary["by_age", "val_perplexity"]["difference"]) != 0


@pytest.mark.parametrize("name", ["sweep", "qin2024"])
def test_a_sweep_chooses_on_validation_and_tests_only_its_choice(small, tmp_path, name):
    summary, _ = small(name, *NO_FIGURES, "--skip", "cloze", "--skip", "embeddings")
    header = json.loads((tmp_path / name / "study.json").read_text())
    losses = {
        condition: sum(row["val_loss"] for row in load_run(tmp_path / name / path).curves())
        for condition, path in header["conditions"].items()
    }
    assert header["chosen"] == min(losses, key=losses.get)
    assert {condition for condition, metric in summary if not metric.startswith("val_")} == {header["chosen"]}


def test_acquisition(small, tmp_path):
    nouns = [word for words in demo_categories().values() for word in words]
    rows = [
        f"{word},0.1,0.{3 + number % 5},0.9"
        for number, word in enumerate([*nouns, "the", "is", "a", "you", "it"])
    ]
    (tmp_path / "wordbank.csv").write_text("\n".join(["definition,16,22,28", *dict.fromkeys(rows)]))
    sizes = settings_flags(*TRANSFORMERS, "train.max_steps=400", "train.learning_rate=0.02")
    summary, page = small("acquisition", "--wordbank", tmp_path / "wordbank.csv", *sizes, seeds=1)
    assert -1 < float(summary["lstm", "acquisition/partial_r"]["mean"]) < 1 and page.count("<img") == 5
    steps = {
        row["word"]: row["step"]
        for row in read_csv(tmp_path / "acquisition/runs/lstm/evaluation/acquisition.csv")
    }
    assert "" in steps.values() and float(steps["the"]) < min(
        float(steps[word]) for word in nouns if steps.get(word)
    )
