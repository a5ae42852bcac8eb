"""Every shipped study, small, on the demo corpus."""

import json
import re
from collections import Counter
from functools import partial

import numpy as np
import pytest

from data_pipelines import generate_corpus
from data_pipelines.demo import demo_categories, demo_pairs
from data_pipelines.editing import constructions
from experiments import api
from experiments.analyses.every_seed import _PUBLISHED
from experiments.study.plan import plan_study
from experiments.study.spec import read_study, shipped_studies, study_file
from jaxchild import InputError, load_run
from jaxchild.training.hardware import Hardware
from tests.toys import hardware, read_csv

pytestmark = pytest.mark.slow
SMALL = {"model.width": 16, "train.max_steps": 40}
TRANSFORMERS = {"model.heads": 2, "model.layers": 1, "model.feed_forward": 16, "train.warmup_steps": 0}
LEARNING = {"train.learning_rate": 0.02, "train.max_steps": 200}


class Small:
    def __init__(self, folder, name, settings=None, skip=("figures", "objection"), seeds=2, **options):
        self.folder = folder
        self.results = api.study(
            name, out=folder, seeds=seeds, settings=SMALL | (settings or {}), skip=skip, quiet=True, **options
        )
        self.page = self.results.report.read_text("utf-8")
        self.summary = {(row["condition"], row["metric"]): row for row in self.results["summary"]}
        self.means = {key: row["mean"] for key, row in self.summary.items()}
        assert "SYNTHETIC" in self.page and not self.results.failures

    def runs(self):
        folders = json.loads((self.folder / "study.json").read_text())["runs"]
        return {name: load_run(self.folder / path) for name, path in folders.items()}

    def contrasted(self, metric):
        rows = self.results["contrasts"]
        return {(row["condition"], row["reference"]): row for row in rows if row["metric"] == metric}


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setattr(Hardware, "choose", lambda *_: hardware())
    return partial(Small, tmp_path / "study")


def pairs_inside(words):
    """For each paradigm of the demo, the number of its pairs that have only these words."""
    counts = {
        paradigm: sum(set(f"{good} {bad}".split()) <= words for good, bad in pairs)
        for paradigm, pairs in demo_pairs().items()
    }
    return +Counter(counts)


def test_this_file_covers_them_all():
    assert (
        " ".join(shipped_studies()) == "acquisition amounts children constructions each_child evidence frank "
        "impossible mccoy2020 murty2023 new_word order qin2024 sweep vong2024 wang2023"
    )


def test_wang2023(small):
    study = small("wang2023", TRANSFORMERS | LEARNING, ["figures"], seeds=1)
    perplexity = {name: value for (name, metric), value in study.means.items() if metric == "val_perplexity"}
    assert perplexity.keys() == study.runs().keys() - {"cbow", "masked_transformer"}
    assert all(value < 0.6 * perplexity["unigram"] for name, value in perplexity.items() if name != "unigram")
    assert not study.contrasted("val_pseudo_perplexity") and len(study.contrasted("cloze_accuracy")) == 7
    assert study.means["lstm", "cloze_accuracy"] > study.means["unigram", "cloze_accuracy"]
    gain = study.contrasted("val_perplexity")["captioning_lstm", "lstm"]
    ratio = perplexity["captioning_lstm"] / perplexity["lstm"]
    assert gain["difference"] == pytest.approx(np.log(ratio)) and gain["p"] is None
    assert all(text in study.page for text in ("Table 5", "Table 6", "Table 7", "Representational", "97.95"))


def test_frank(small):
    study = small("frank", {"data.examples": 2000}, (), seeds=1)
    assert study.means["reversal", "exact/TRANS-8"] == study.means["questions", "exact/withheld"] == 0
    # After forty steps from tiny weights, an auxiliary is expected about as often as by chance.
    words = study.runs()["prediction"].vocabulary
    assert 1 < study.means["prediction", "auxiliary/question_after_clause"] * len(words) < 8
    assert study.means["bigram", "val_perplexity"] == pytest.approx(22.3773, abs=1e-3)
    assert study.contrasted("val_perplexity") == {} and study.page.count("<img") >= 5
    assert all(text in study.page for text in ("97.1", "5.54", "Which bigram decides", "choices are ours"))


def test_children_states_its_true_coverage_and_compares_perplexities_within_each_child(small):
    study = small("children", samples=2)
    kept = pairs_inside(set.intersection(*(set(run.vocabulary.words) for run in study.runs().values())))
    assert 0 < kept.total() < 600
    assert {value for key, value in study.means.items() if key[1] == "pairs/demo-shared/pairs"} == {
        kept.total()
    }
    assert f"share {kept.total()} of 600 pairs, in {len(kept)} of 6 paradigms" in study.page
    assert f"Of 600 pairs, {kept.total()} are kept" in study.page
    assert ("lstm demo A", "lstm demo B") in study.contrasted("pairs/demo-shared/accuracy")
    within = study.contrasted("test_perplexity")
    assert [first[-1] + second[-1] for first, second in within] == ["AA", "BB", "AA", "BB"]
    # After forty steps, counting is far ahead.
    assert all(0 < row["low"] < row["difference"] < row["high"] for row in within.values())


def test_amounts(small):
    study = small("amounts", samples=2, seeds=1)
    sizes = [len(run.vocabulary) for run in study.runs().values()]
    assert max(sizes[:2]) < min(sizes[2:4]) and max(sizes[2:4]) < sizes[4]
    assert not study.contrasted("val_perplexity") and "not comparable" in study.page
    key = "lstm share=0.25", "pairs/demo-shared/accuracy"
    rows = [row for row in study.results["study"] if (row["condition"], row["metric"]) == key]
    assert [(row["share"], row["sample"]) for row in rows] == [(0.25, 1), (0.25, 2)]
    assert study.means[key] == pytest.approx(np.mean([row["value"] for row in rows]))


def test_evidence_sets_apart_the_pairs_with_words_that_were_never_heard(small):
    study = small("evidence", LEARNING)
    words = set(study.runs()["everything"].vocabulary.words)
    heard, known = pairs_inside(words - {"these", "those"}).total(), pairs_inside(words).total()
    for name in ("everything", "evidence_removed", "random_removal"):
        assert study.means[name, "pairs/demo/pairs"] == heard
        assert study.summary[name, "pairs/demo/unheard_accuracy"]["items"] == known - heard > 0
    nats = study.contrasted("test_perplexity")["evidence_removed", "random_removal"]["difference"]
    assert study.means["random_removal", "test_perplexity"] * np.expm1(nats) > 0.5
    removed = read_csv(study.folder / "removed/evidence_removed.csv")
    assert {row["matched"] for row in removed} == {"these", "those"}
    assert f"removes {len(removed)} utterances" in study.page


def test_order(small):
    study = small("order")
    by_age, shuffled = (
        [entry["metrics"]["val_perplexity"] for entry in run.results["seeds"]]
        for run in study.runs().values()
    )
    row = study.summary["by_age", "val_perplexity"]
    nats = np.log(by_age).mean() - np.log(shuffled).mean()
    assert by_age != shuffled and row["difference"] == pytest.approx(nats, abs=1e-6)
    assert [run.config.train.order for run in study.runs().values()] == ["age", "shuffled"]
    assert "Kneser-Ney trigram baseline" in {
        row["model"] for row in read_csv(study.folder / "runs/by_age/evaluation/estimates.csv")
    }


@pytest.mark.parametrize("name", ["sweep", "qin2024"])
def test_a_sweep_chooses_on_validation_and_tests_only_its_choice(small, name):
    study = small(name, skip=["figures", "objection", "cloze", "embeddings"])
    runs = study.runs()
    chosen = min(runs, key=lambda each: sum(row["val_loss"] for row in runs[each].curves()))
    assert study.results.chosen == chosen
    assert {condition for condition, metric in study.means if not metric.startswith("val_")} == {chosen}
    assert [each for each, run in runs.items() if "test_perplexity" in json.dumps(run.results)] == [chosen]
    assert len(study.contrasted("val_perplexity")) == len(runs) - 1


def test_acquisition(small, tmp_path):
    nouns = [word for words in demo_categories().values() for word in words]
    rows = [
        f"{word},0.1,0.{3 + number % 5},0.9"
        for number, word in enumerate([*nouns, "the", "is", "a", "you", "it"])
    ]
    (tmp_path / "wordbank.csv").write_text("\n".join(["definition,16,22,28", *dict.fromkeys(rows)]))
    settings = TRANSFORMERS | LEARNING | {"train.max_steps": 400}
    study = small("acquisition", settings, ["figures"], seeds=1, wordbank=tmp_path / "wordbank.csv")
    assert -1 < study.means["lstm", "acquisition/partial_r"] < 1
    steps = {
        row["word"]: row["step"] for row in read_csv(study.folder / "runs/lstm/evaluation/acquisition.csv")
    }
    assert "" in steps.values() and float(steps["the"]) < min(
        float(steps[word]) for word in nouns if steps.get(word)
    )


def test_vong2024_with_the_joint_model_beside_it(small, tmp_path):
    text = study_file("vong2024").read_text() + '[conditions.joint]\nconfig = "joint"\n'
    (tmp_path / "vong.toml").write_text(text)
    skip = ("figures", "objection", "cloze", "pairs", "embeddings")
    study = small(
        tmp_path / "vong.toml",
        {"model.width": 32, "train.learning_rate": 0.01, "train.max_steps": 1000},
        skip,
    )
    accuracy = {name: mean for (name, metric), mean in study.means.items() if metric == "trials/accuracy"}
    assert min(accuracy["contrastive"], accuracy["joint"]) > 0.6 and 0.15 < accuracy["shuffled_frames"] < 0.35
    assert study.contrasted("trials/accuracy")["shuffled_frames", "contrastive"]["p"] < 0.05
    assert (
        study.means["joint", "val_perplexity"] < 20 and ("contrastive", "val_perplexity") not in study.means
    )
    assert "is left out: the demo&#39;s image network is untrained already" in study.page


def test_mccoy2020_sets_every_seed_beside_the_published_runs(small, tmp_path, shared):
    conditions = {each.name: each.config for each in read_study(study_file("mccoy2020"), {}).conditions}
    runs = read_csv(shared / "data/mccoy2020/per_seed.csv")
    for name, config in conditions.items():
        key = name.removesuffix("_tense"), config.data.task.removesuffix("s")
        theirs = [
            [float(row[each]) for each in ("test_exact", "gen_accuracy")]
            for row in runs
            if (row["condition"], row["task"]) == key
        ]
        shipped = _PUBLISHED[config.data.task, config.architecture.variant(config.model)]
        np.testing.assert_allclose(
            shipped, 100 * np.percentile(theirs, range(0, 101, 25), axis=0).T, atol=0.51
        )
    assert len(conditions) == len(_PUBLISHED)

    head, *tables = study_file("mccoy2020").read_text().split("[conditions.")
    kept = [table for table in tables if table.startswith(("gru]", "srn_tense]"))]
    (tmp_path / "two.toml").write_text("[conditions.".join([head, *kept]))
    study = small(
        tmp_path / "two.toml", {"data.examples": 500, "train.learning_rate": 0.01, "train.max_steps": 300}, ()
    )
    seeds = read_csv(study.folder / "runs/gru/evaluation/every_seed.csv")
    assert (
        0.1
        < np.mean([float(row["generalisation"]) for row in seeds])
        == pytest.approx(study.means["gru", "fronted/gen/main"])
    )
    assert ("srn_tense", "main_verb/gen/subject") in study.means and (
        "srn_tense",
        "fronted/gen/main",
    ) not in study.means
    assert "88 (72 to 95)" in study.page and (study.folder / "figures/every_seed.png").exists()


def test_murty2023_follows_a_language_model_on_a_task(small, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "experiments.options.open_task",
        lambda name: generate_corpus("encoder_decoder", {"data.task": name, "data.examples": 500}),
    )
    study = small(
        "murty2023",
        TRANSFORMERS | LEARNING | {"train.weights_per_decade": 1, "train.max_steps": 100},
        seeds=1,
    )
    rows = read_csv(study.folder / "runs/questions/evaluation/learning_curves.csv")
    curve = {int(row["step"]): float(row["value"]) for row in rows if row["metric"] == "fronted/gen/main"}
    assert (
        list(curve) == [1, 10, 100] and curve[100] == study.means["questions", "fronted/gen/main"] > curve[1]
    )
    assert ("tense", "main_verb/gen/nearest") in study.means and "joined as one sentence" in study.page


def test_a_loss_that_mixes_in_images_is_not_chosen_against_a_plain_one(tmp_path):
    text = 'choose = true\n[conditions.a]\nconfig = "joint"\nmodel.contrastive_weight = [0.0, 0.5]'
    (tmp_path / "both.toml").write_text(text)
    with pytest.raises(InputError, match="comparable"):
        api.study(tmp_path / "both.toml", out=tmp_path / "study", check=True, quiet=True)


def test_new_word(small):
    study = small("new_word", LEARNING, ("figures", "novelty"), seeds=1, samples=1)
    margins = [study.means[f"examples add_count={k}", "targeted/wug_or_dax/margin"] for k in (0, 1, 5, 25)]
    assert abs(margins[0]) < 0.5 < margins[3]
    assert ("examples add_count=25", "examples add_count=0") in study.contrasted("pairs/new_word/accuracy")
    assert len({run.vocabulary for run in study.runs().values()}) == 1


def test_impossible(small):
    study = small("impossible", LEARNING, ("figures", "novelty"), seeds=1, samples=1)
    perplexity = [
        study.means[name, "test_perplexity"] for name in ("unchanged", "windows_of_3", "shuffled_afresh")
    ]
    assert perplexity == sorted(perplexity) and "530 shuffled afresh" in study.page
    gap = study.contrasted("test_perplexity")["shuffled_afresh", "unchanged"]["difference"]
    assert gap == pytest.approx(np.log(perplexity[2] / perplexity[0]))


def test_each_child(small):
    study = small("each_child", skip=("figures", "novelty"), seeds=1)
    bits = {
        (row["heard"], row["tested_on"]): row["bits_per_word"]
        for row in study.results["child_matrix"]
        if row["model"] == "lstm"
    }
    a, b = "demo A", "demo B"
    assert bits[a, a] == pytest.approx(study.means["lstm demo A", "test_bits_per_word"])
    advantages = [row["advantage"] for row in study.results["child_advantages"] if row["model"] == "lstm"]
    assert advantages[1:] == pytest.approx([bits[b, a] - bits[a, a], bits[a, b] - bits[b, b]])
    assert len({run.vocabulary for run in study.runs().values()}) == 1 and "0.77" in study.page


def test_constructions(shared):
    corpus = api.prepare(sorted((shared / "data/childes/Eve").glob("*.cha"))[-4:])
    plan = plan_study(read_study(study_file("constructions"), {}).with_samples(1), [corpus])
    removed = {run.name: len(run.removed) for run in plan.runs}
    assert removed["no_inverted_auxiliary"] == removed["auxiliary_control"] > 100
    assert len({run.experiment.program for run in plan.runs}) == 1
    assert any("no_subject_with_pp' matches only" in notice for notice in plan.notices)
    assert (
        plan.targets["auxiliary_control"] == plan.targets["no_inverted_auxiliary"]
        and "everything" not in plan.targets
    )
    paradigms = [path.stem for name in ("zorro", "blimp") for path in (shared / "data" / name).iterdir()]
    assert all(
        any(re.search(each["targets"], name) for name in paradigms) for each in constructions().values()
    )
