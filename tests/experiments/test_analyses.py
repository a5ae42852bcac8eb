"""`api.evaluate`, and what each analysis finds, against answers worked out apart from it."""

import math
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxchild
from experiments import analyses, api
from experiments.analyses import ANALYSES
from experiments.analyses.contract import Evaluation
from experiments.analyses.embeddings import word_sets_of
from experiments.analyses.pair_sets import stored_suite
from experiments.evaluate import evaluate_if_stale
from experiments.request import parts
from experiments.results.findings import Contrast, Pairing
from experiments.results.folder import DerivedFolder
from experiments.results.measures import Measure
from experiments.results.tables import Rows, Tables, TableWriter
from jaxchild import InputError, load_run
from jaxchild.config import load_config
from jaxchild.evaluation import Suite, objection_pairs, perplexity
from jaxchild.runs.experiment import Experiment
from jaxchild.scoring.cache import ScoreCache
from jaxchild.scoring.our_models import OurModels
from tests.toys import ROOT, experiment, fit, small_corpus

RIGHT = ("the dog is big .", "big the is dog .")


def only(*names):
    return [part for part in parts() if part not in names]


def page(run):
    return (run.path / "report.html").read_text("utf-8")


@pytest.fixture
def bigram(tmp_path):
    return jaxchild.train("bigram", small_corpus(), out=tmp_path / "bigram", quiet=True)


def test_the_tables_are_typed_rows_that_outlive_a_second_evaluation(bigram):
    first = api.evaluate(bigram, skip=only("losses", "pairs"))
    assert set(first) == {path.stem for path in first.folder.glob("*.csv")}
    second = api.evaluate(str(bigram.path), Suite.from_paradigms("=own", {"a": [RIGHT]}), skip=only("pairs"))
    assert [row["suite"] for row in first["pair_suites"]] == ["demo"] and "perplexity" not in second
    assert [row["suite"] for row in second["pair_suites.csv"]] == ["demo", "=own"]
    scores = pd.DataFrame(first["perplexity"]).query("split == 'val'").set_index("model")
    assert scores.value["bigram"] == pytest.approx(
        perplexity(bigram.model().token_losses(bigram.ids("val")), bigram.ids("val")), rel=1e-14
    )
    assert scores.seed.isna().tolist() == [False, True, True] and scores.index[1].startswith("Kneser-Ney")
    with pytest.raises(KeyError, match="pair_items"):
        second["pairs"]


def test_a_table_refuses_rows_that_are_not_its_own(tmp_path):
    with TableWriter(tmp_path) as writer:
        writer.append(Rows("lengths", word=["a", "=b"], letters=np.int32(1)))
        with pytest.raises(TypeError, match="letters"):
            writer.append(Rows("lengths", word="a"))
        with pytest.raises(ValueError, match="differ in length"):
            writer.append(Rows("lengths", word=["a"], letters=[1, 2]))
    assert (tmp_path / "lengths.csv").read_text("utf-8-sig").split() == ["word,letters", "a,1", "'=b,1"]
    assert Tables(tmp_path, writer.types)["lengths"][1] == {"word": "=b", "letters": 1}


def test_the_manual_has_every_table_and_part_and_no_two_share_a_name():
    names = ["estimates", "contrasts", *(name for analysis in ANALYSES for name in analysis.tables)]
    manual = "".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))
    assert len(set(names)) == len(names) and len(set(parts())) == len(parts())
    assert [name for name in (*names, *parts()) if f"`{name}`" not in manual] == []


def test_an_interval_covers_seeds_that_disagree():
    random = np.random.default_rng(0)
    scores = np.array([random.permutation(200) < right for right in (136, 178, 49)], float)
    measure = Measure("lstm", (0, 1, 2), scores, "", "pairs")
    found = measure.estimate
    # The mean of the three seeds' own bounds is 54.7 to 65.9.
    assert found.mean == pytest.approx(0.605) and 0 < found.low < 0.245 and 0.89 < found.high < 1
    alone, counted = measure.of_seeds([0]), replace(measure, seeds=(), scores=scores[1:2])
    assert "one seed" in alone.estimate.note
    assert Contrast.of(alone, counted, Pairing("lstm", "bigram")).test.p is None


def test_small_paradigms_do_not_steer_the_headline(bigram):
    # The pairs differ only after the full stop, where both sentences go on alike.
    right = [tuple(each + " the" * length for each in RIGHT) for length in range(99)]
    wrong = [pair[::-1] for pair in right[45:]]
    suite = Suite.from_paradigms("own", {"large": right[:45] + wrong[:5], "small": wrong[5:]})
    results = api.evaluate(bigram, [suite, Suite.from_paradigms("few", {"a": [RIGHT]})], skip=only("pairs"))
    metrics = bigram.results["seeds"][0]["metrics"]
    assert (metrics["pairs/own/headline_accuracy"], metrics["pairs/own/accuracy"]) == pytest.approx(
        (0.9, 0.45)
    )
    labels = [each.label for each in results.measures.values() if each.headline]
    assert labels[1:] == ["‘own’ accuracy (1 of 2 paradigms)"]
    assert "under 50 pairs: here 1, with 49 pairs" in page(bigram)
    # The same name with other pairs must not keep the old headline.
    api.evaluate(bigram, Suite.from_paradigms("own", {"a": [RIGHT]}), skip=only("pairs"))
    assert bigram.results["seeds"][0]["metrics"]["pairs/own/headline_accuracy"] is None


def test_pairs_with_a_word_that_training_lacked_are_set_apart(tmp_path):
    whole, config = small_corpus(), load_config("bigram")
    kept = tuple(each for each in whole.utterances if each.split != "train" or "cat" not in each.tokens)
    run = fit(
        Experiment(config, replace(whole, utterances=kept), None, config.vocabulary_of(whole)),
        tmp_path / "run",
    )
    suite = Suite.from_paradigms(
        "own", {"a": [RIGHT, ("cat the . big is", "the cat is big ."), ("zebra", "dog")]}
    )
    results = api.evaluate(run, suite, skip=only("pairs"))
    coverage = results["pair_suites"][-1]
    assert [coverage[name] for name in ("pairs", "in_vocabulary", "kept", "unheard")] == [3, 2, 1, 1]
    assert (results.metrics[0]["pairs/own/accuracy"], results.metrics[0]["pairs/own/unheard_accuracy"]) == (
        1,
        0,
    )
    items = results.frame("pair_items").query("suite == 'own' and model == 'bigram'")
    assert items.unheard.tolist() == [0, 1] and "training never had (cat)" in page(run)
    # A study sets the same pairs apart in every condition.
    request = {"suites": stored_suite(suite, kept=[0, 1]), "unheard_words": ["dog"]}
    skipped = evaluate_if_stale(run.path, request, only("pairs"), fresh=True, at_hand=False).skipped
    assert any("No pair of 'own' has only words that were heard" in notice for notice in skipped)


def test_pair_items_have_the_text_as_written_the_margin_and_the_users_columns(bigram, tmp_path):
    (tmp_path / "own.csv").write_text(
        "paradigm,good,bad,item,model,seed,condition,contrast\n"
        "a,The dog is big.,Dog the big is.,i1,m,7,near,-0.5\n"
        "a,The zebra is big.,Zebra the big is.,i2,m,8,near,1\n"
        "a,Big the is cat.,The cat is big.,i3,n,9,far,0.5\n"
    )
    (tmp_path / "more.csv").write_text("good,bad,contrast\nThe dog is big.,Big is dog the.,2\n")
    results = api.evaluate(bigram, [tmp_path / "own.csv", tmp_path / "more.csv"], skip=only("pairs"))
    items = results.frame("pair_items").query("model == 'bigram'")
    own = items.query("suite == 'own'")
    assert own.grammatical.tolist() == ["The dog is big.", "Big the is cat."]
    assert own.ungrammatical.tolist() == ["Dog the big is.", "The cat is big."]
    assert own.pair_id.tolist() == ["own/1", "own/3"] and own.credit.tolist() == [1, 0]
    good, bad = (bigram.model().score(texts.tolist()) for texts in (own.grammatical, own.ungrammatical))
    margins = [worse.losses.sum() - better.losses.sum() for better, worse in zip(good, bad, strict=True)]
    assert own.margin.tolist() == pytest.approx(margins) and margins[0] > 0 > margins[1]
    users = own[["item", "item_model", "item_seed", "condition", "contrast"]].to_numpy().tolist()
    assert users == [["i1", "m", "7", "near", -0.5], ["i3", "n", "9", "far", 0.5]] and set(own.seed) == {0}
    # The column stays numeric beside a suite with no negative value, and one without the column.
    assert items.query("suite == 'more'").contrast.item() == 2
    assert items.query("suite == 'demo'").contrast.isna().all()
    assert "'-0.5" not in (results.folder / "pair_items.csv").read_text("utf-8")


def test_region_surprisals_have_the_sentence_as_written_and_the_users_columns(bigram, tmp_path):
    (tmp_path / "own.csv").write_text(
        "item,condition,sentence,model,seed,contrast\n"
        "1,good,The dog | is big.,m,7,-0.5\n1,bad,The dog | the the.,n,8,0.5\n"
    )
    (tmp_path / "more.csv").write_text("item,condition,sentence\n1,a,the cat | is\n1,b,the cat | the\n")
    results = api.evaluate(bigram, suites=[tmp_path / "own.csv", tmp_path / "more.csv"], skip=only("suites"))
    rows = results.frame("region_surprisals").query("model == 'bigram' and region == '2'")
    own = rows.query("suite == 'own'")[
        ["item", "condition", "sentence", "item_model", "item_seed", "contrast"]
    ]
    assert own.to_numpy().tolist() == [
        ["1", "good", "The dog is big.", "m", "7", -0.5],
        ["1", "bad", "The dog the the.", "n", "8", 0.5],
    ]
    assert rows.query("suite == 'more'").contrast.isna().all() and set(rows.seed) == {0}


def test_the_papers_protocol_is_no_headline_and_adds_nothing_to_holms_family(bigram):
    results = api.evaluate(bigram, skip=only("pairs"))
    ours = {row["metric"]: row["p_holm"] for row in results["contrasts"]}
    results = api.evaluate(bigram, paper_protocol=True, skip=only("pairs"))
    papers = [row for row in results["contrasts"] if row["metric"].startswith("pairs/demo@paper/")]
    assert any(row["p"] is not None for row in papers) and any(p is not None for p in ours.values())
    assert not any(row["headline"] or row["p_holm"] is not None for row in papers)
    assert {row["metric"]: row["p_holm"] for row in results["contrasts"] if row not in papers} == ours


def test_new_utterances_are_scored_apart(bigram):
    results = api.evaluate(bigram, skip=only("novelty"))
    heard, validation = set(bigram.corpus.sentences("train")), bigram.corpus.sentences("val")
    new = [sentence for sentence in validation if sentence not in heard]
    assert 0 < results["verbatim"][0]["verbatim"] == len(validation) - len(new)
    ids = bigram.vocabulary.encode(new)
    assert results.metrics[0]["val_perplexity/new"] == pytest.approx(
        perplexity(bigram.model().token_losses(ids), ids)
    )


@pytest.fixture
def regions(tmp_path):
    (tmp_path / "order.csv").write_text(
        "item,condition,1 subject,2 verb,prediction\n1,good,the dog,is big,(2;%good%) < (2;%bad%)\n"
        "1,bad,the dog,the the,\n2,good,the zebra,is big,\n2,bad,the zebra,the the,\n"
    )
    return tmp_path / "order.csv"


@pytest.mark.slow
def test_a_run_without_its_corpus_takes_pairs_and_suites(lstm_run, regions):
    before = api.evaluate(lstm_run, suites=regions, skip=only("pairs", "suites", "six_way"))
    regions.unlink()
    shutil.rmtree(lstm_run / "corpus")
    shutil.rmtree(lstm_run / "evaluation/cache")
    after = api.evaluate(lstm_run, skip=["figures", "learning"])
    assert after.metrics == before.metrics and "corpus/ folder" in after.skipped[-1] and after.report
    rows = after.frame("region_surprisals").query("seed == 1 and item == '1' and condition == 'good'")
    losses = load_run(lstm_run).model(1).score(["the dog is big"])[0].losses / math.log(2)
    assert rows.surprisal_bits.tolist() == pytest.approx([losses[:2].sum(), losses[2:4].sum()], abs=1e-4)
    assert after["region_suites"][0].items() >= {"items": 2, "covered": 1, "unknown_words": "zebra"}.items()
    assert after.measures["suites/order/accuracy"].scores.shape == (2, 1)


@pytest.mark.slow
def test_a_seed_is_scored_once_even_if_the_evaluation_is_killed(lstm_run, monkeypatch):
    scored, killed, store = [], [], ScoreCache.store

    def counting(cache, seed, request, scores):
        if len(scored) == 1 and not killed:
            killed.append(True)
            raise KeyboardInterrupt
        if seed is not None:
            scored.append((seed, len(scores)))
        store(cache, seed, request, scores)

    monkeypatch.setattr(ScoreCache, "store", counting)
    with pytest.raises(KeyboardInterrupt):
        api.evaluate(lstm_run, skip=only("pairs"))
    api.evaluate(lstm_run, skip=only("pairs"))
    api.evaluate(lstm_run, Suite.from_paradigms("own", {"a": [RIGHT]}), skip=only("pairs"))
    api.evaluate(lstm_run, skip=only("pairs"))
    assert [seed for seed, _ in scored] == [0, 1, 0, 1] and [size for _, size in scored][2:] == [2, 2]


@pytest.mark.slow
def test_measures_follow_training_and_the_methods_are_true(lstm_run, bigram):
    run = load_run(lstm_run)
    results = api.evaluate(run, skip=only("losses", "learning"))
    curves = results.frame("learning_curves").query("metric == 'val_perplexity' and seed == 1")
    expected = [
        perplexity(run.model(1, step).token_losses(run.ids("val")), run.ids("val")) for step in run.steps(1)
    ]
    entry = run.results["seeds"][1]
    assert curves.step.tolist() == [1, 10, entry["steps"]] and entry["best_epoch"] == 2
    assert curves.value.tolist() == pytest.approx([*expected, entry["metrics"]["val_perplexity"]], 1e-5)
    final = results.frame("learning_estimates").query("metric == 'val_perplexity' and is_final == 1")
    assert final["mean"].item() == pytest.approx(run.results["summary"]["val_perplexity"]["mean"])
    assert "; 2 seeds did not converge</td>" in page(
        run
    ) and "For the LSTM, 2 seeds did not converge." in page(run)
    for fact in (
        "which is SYNTHETIC",
        "except for model.width = 8",
        "2 seeds (0 and 1)",
        "epoch 2, before converging",
        "Holm",
    ):
        assert fact in page(run)
    assert "minimal pair" not in page(run)
    with pytest.raises(InputError, match="weights_per_decade"):
        api.evaluate(bigram, follow="cloze")


@pytest.mark.slow
def test_table_7_is_no_surer_than_its_seeds_or_its_types(lstm_run, tmp_path):
    run = load_run(lstm_run)
    other = jaxchild.train("unigram", run.corpus, out=tmp_path / "unigram", quiet=True)
    results = api.evaluate(run, compare=other, skip=only("losses", "comparison"))
    everything = results["loss_differences"][0]
    words = results.frame("word_losses").query("occurrences > 1").pivot_table("loss", "word", "seed")
    reference = results.frame("word_losses").query("model == 'unigram baseline'").set_index("word").loss
    gaps = words.sub(reference[words.index], axis=0)
    assert everything["difference"] == pytest.approx((everything["low"] + everything["high"]) / 2)
    assert everything["paper_p"] == pytest.approx(stats.ttest_1samp(gaps.mean(axis=1), 0).pvalue)
    error = math.sqrt(stats.sem(gaps.mean(axis=0)) ** 2 + stats.sem(gaps.mean(axis=1)) ** 2)
    assert everything["high"] - everything["difference"] >= 1.96 * error
    for row in (row for row in results["loss_differences"] if row["paper_p"] is not None):
        assert row["p_holm"] >= row["p"] >= row["paper_p"] * (1 - 1e-6)
    contrasts = results.frame("contrasts").query("metric == 'val_perplexity'")
    assert contrasts.reference.tolist() == ["Kneser-Ney trigram baseline", "unigram"]
    assert everything["note"] == "2 seeds did not converge." and {*contrasts.note} == {everything["note"]}


@pytest.mark.slow
def test_a_seed_whose_perplexity_blew_up_is_not_called_converged(lstm_run):
    run = load_run(lstm_run)
    run.record_metrics({1: {"val_perplexity": 1e11}})
    results = api.evaluate(run, skip=only("losses"))
    caveat = "1 seed did not converge; 1 seed diverged (worse than guessing)"
    assert {row["caveat"] for row in results["contrasts"]} == {caveat}
    assert f"; {caveat}</td>" in page(run) and "1 diverged to a perplexity far above" in page(run)


@pytest.mark.slow
def test_a_seed_that_copies_no_declarative_is_missing_from_the_questions_that_need_one(tmp_path, monkeypatch):
    planned = experiment("srn_questions", "model.width=8", "train.max_steps=2", "data.examples=200")
    run = fit(planned, tmp_path / "run", [0, 1])
    targets = {each.tokens: each.target for each in run.corpus.split("test")}

    def answers(ensemble, inputs, _):
        """Seed 0 writes nothing, and seed 1 is always right."""
        return [[targets[each] if seed else () for each in inputs] for seed in ensemble.seeds]

    monkeypatch.setattr(OurModels, "answers", answers)
    results = api.evaluate(run, skip="figures")
    for metric in ("exact/withheld", "fronted/withheld/main"):
        given = results.measures[metric.replace("withheld", "withheld_given_declarative")]
        assert results.measures[metric].values.tolist() == [0, 1]
        assert (list(given.seeds), given.values.tolist()) == ([1], [1])
        assert given.metric not in results.metrics[0]
    assert "right answer for 50% of new inputs" in page(run) and "not learned the task" not in page(run)


def test_english_tests_and_rare_tags_do_not_speak_of_another_language(tmp_path):
    """A few English utterances, the only ones with tags, among many that are not English."""
    english = small_corpus(1000).utterances
    question = ("is", "the", "boy", "who", "is", "crying", "sick", "?")
    foreign = [
        replace(each, tokens=tuple(f"{word}嘅" for word in each.tokens), tags=None) for each in english
    ]
    utterances = (
        *foreign * 8,
        *english[:300],
        *[replace(english[0], tokens=question, tags=None, split="train")] * 3,
    )
    corpus = replace(small_corpus(), utterances=utterances, name="yue", synthetic=False)
    run = jaxchild.train("bigram", corpus, out=tmp_path / "yue", quiet=True)
    assert objection_pairs(run.vocabulary) and "dog" in run.vocabulary and "cat" in run.vocabulary
    results = api.evaluate(run, skip=["figures"])
    assert {each.scale for each in results.findings.all_measures} == {"perplexity", "bits"}
    assert {row["word_class"] for row in results["class_losses"]} == {"untagged"}
    assert any("questions are English" in notice for notice in results.skipped)
    folder = DerivedFolder(tmp_path / "other", "evaluation", 2, tmp_path)
    for categories, sets in (({}, []), ({"a": ["dog嘅", "cat嘅"], "b": ["car嘅", "ball嘅"]}, ["semantic"])):
        evaluation = Evaluation(run, {"categories": categories}, (), None, folder)
        assert list(word_sets_of(evaluation)) == sets


def test_a_request_that_fails_is_not_remembered(bigram, monkeypatch):
    kept, failing = (Suite.from_paradigms(name, {"a": [RIGHT]}) for name in ("kept", "failing"))
    api.evaluate(bigram, kept, skip=only("pairs"))
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(analyses, "_make", lambda *_: 1 / 0)
        api.evaluate(bigram, failing, skip=None)
    again = api.evaluate(bigram, None, skip=only("pairs"), compare=None, follow=None)
    assert [row["suite"] for row in again["pair_suites"]] == ["demo", "kept"]


@pytest.mark.slow
def test_every_kind_of_model_is_compared_with_every_other_or_refused(tmp_path):
    writers = {"lstm", "cbow", "captioning_lstm", "joint", "bigram", "masked_transformer"}
    matchers, runs = {"joint", "contrastive"}, {}
    for name in sorted({*writers, *matchers, "srn_questions"}):
        sizes = ["model.width=8", "train.max_steps=2"] * (name != "bigram")
        sizes += ["data.examples=200"] * (name == "srn_questions")
        sizes += ["model.heads=2", "model.layers=1", "model.feed_forward=8"] * (name == "masked_transformer")
        runs[name] = fit(experiment(name, *sizes, corpus=small_corpus(1500)), tmp_path / name)
    on_task = experiment("lstm", "model.width=8", "train.max_steps=2", corpus=runs["srn_questions"].corpus)
    runs["on_task"] = fit(on_task, tmp_path / "on_task")
    pseudo = {"cbow", "masked_transformer"}
    for name, run in runs.items():
        alike = {each for kind in (writers, matchers) if name in kind for each in kind} - {name}
        for other in runs.keys() - alike - {name}:
            with pytest.raises(InputError, match="takes none of its tests"):
                api.evaluate(run, compare=runs[other])
            assert not (run.path / "evaluation").exists()
        if alike:
            others = [runs[each] for each in alike]
            results = api.evaluate(run, compare=others, skip=only("losses", "comparison", "trials"))
            assert {row["model"] for row in results["estimates"] if row["role"] == "compared"} == alike
            # A pseudo-perplexity's losses are tested against no others.
            tested = {row["reference"] for row in results.get("loss_differences", [])}
            kind = pseudo if name in pseudo else writers - pseudo
            assert tested == (alike & kind if name in writers - pseudo else set())
            contrasted = {row["reference"] for row in results.get("contrasts", [])}
            assert contrasted & alike == tested | (alike & matchers if name in matchers else set())
