"""What stands beside a run's seeds: their initial weights, their ensemble, probes, and a sweep's winners."""

from dataclasses import replace

import numpy as np
import pytest

from experiments import api
from experiments.request import parts
from experiments.study.choice import BITS, LOSS, Choice
from experiments.study.plan import plan_study
from experiments.study.spec import read_study
from jaxchild import InputError, Utterance, load_run, train
from jaxchild.evaluation import Suite
from jaxchild.runs.experiment import Experiment
from jaxchild.runs.trained import TrainedModel
from tests.toys import small_corpus

HEARD = [("the dog is big .", "dog the big is ."), ("the cat is big .", "cat the big is .")]
UNHEARD = [("the wug is big .", "the wugs is big ."), ("the dog is big .", "the dög is big .")]
SUITE = Suite.from_paradigms("mine", {"order": HEARD, "new": UNHEARD})


def all_but(*kept):
    return [part for part in parts() if part not in kept]


def written(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    return tmp_path / "mine.toml"


def test_the_control_and_the_ensemble_match_plain_sums_and_stay_apart_from_the_seeds(lstm_run):
    run, skip = load_run(lstm_run), all_but("losses", "pairs", "ensemble")
    results = api.evaluate(run, pairs=[SUITE], skip=skip, ensemble=True, untrained=True)
    ids = run.vocabulary.encode([HEARD[0][0].split()])
    task = Experiment(run.config, run.corpus).task
    initial = [TrainedModel(task.initial(seed).state.network, run.vocabulary) for seed in run.seeds]
    mixed = -np.log(np.mean([np.exp(-run.model(seed).token_losses(ids)) for seed in run.seeds], axis=0))

    def losses(table, model):
        rows = (row for row in results[table] if row["model"] == model and row["pair_id"] == "mine/1")
        return [row["grammatical_loss"] for row in rows]

    name = "2-seed ensemble of lstm"
    expected = [model.token_losses(ids).sum() for model in initial]
    assert losses("pair_items", "untrained lstm") == pytest.approx(expected, abs=1e-4)
    assert losses("ensemble_pair_items", name) == pytest.approx([mixed.sum()])
    assert not losses("pair_items", name) and name not in {row["reference"] for row in results["contrasts"]}
    single, together = results.measures["val_perplexity"], results.baselines[name]["val_perplexity"]
    recorded = [entry["metrics"]["val_perplexity"] for entry in run.results["seeds"]]
    assert single.values == pytest.approx(recorded) and not together.seeds
    # By Jensen's inequality.
    assert together.estimate.mean < np.sqrt(np.prod(recorded))
    assert "Do not quote" in results.summary.limits
    with pytest.raises(InputError, match="only losses"):
        run.averaged().logits(ids)
    with pytest.raises(InputError, match="two seeds"):
        run.averaged([0])


def test_probes_cover_every_layer_of_the_trained_and_the_untrained_seeds(lstm_run):
    with pytest.raises(InputError, match=r"no morphology\. Prepare"):
        api.evaluate(lstm_run, probe=["Number"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxchild.evaluation.probe.FEWEST_TYPES", 5)
        results = api.evaluate(lstm_run, probe=["all"], skip=all_but("probe"))
    rows = [
        row for row in results["probe_items"] if (row["model"], row["seed"], row["layer"]) == ("lstm", 1, 1)
    ]
    labels = {row["label"] for row in rows}
    by_label = [np.mean([row["credit"] for row in rows if row["label"] == each]) for each in labels]
    measure = results.measures["probe/word_class/layer_1"]
    assert (measure.values[1], measure.chance) == pytest.approx((np.mean(by_label), 1 / len(labels)))
    assert set(results.baselines["untrained lstm"]) == {f"probe/word_class/layer_{n}" for n in (0, 1)}
    assert all(row["word"] in results.run.vocabulary for row in rows)


def test_characters_score_every_pair_with_the_heard_and_unheard_apart(tmp_path):
    settings = {"data.units": "characters", "model.width": 8, "model.heads": 1, "model.layers": 1}
    settings |= {"model.positions": 128, "train.max_steps": 2}
    run = train("transformer", small_corpus(300), seeds=1, settings=settings, out=tmp_path, quiet=True)
    long = "the dog " + "is big and " * 20
    suite = Suite.from_paradigms("mine", {"order": HEARD, "new": [*UNHEARD, (long + "big", long + "dog")]})
    results = api.evaluate(run, pairs=[suite], paper_protocol=True, skip=all_but("pairs"))
    (counts,) = (row for row in results["pair_suites"] if row["suite"] == "mine")
    assert [counts[name] for name in ("pairs", "kept", "unheard", "too_long")] == [5, 4, 2, 1]
    assert any("1 pair left out" in each and long in each for each in results.warnings)
    assert any("protocol" in each and "whole words" in each for each in results.skipped)
    models = {"transformer": run.ensemble(), "untrained transformer": run.untrained()}
    for name, model in (models | {(ngram := run.baselines()[0]).name: ngram}).items():
        measures = results.baselines.get(name, results.measures)
        for metric, pairs in {"": HEARD + UNHEARD, "heard_": HEARD, "unheard_": UNHEARD}.items():
            losses = model.sentence_losses([text for pair in pairs for text in pair]).reshape(-1, 2)
            found = measures[f"pairs/mine/{metric}accuracy"].estimate
            assert (found.mean, found.items) == (np.mean(losses[:, 0] < losses[:, 1]), len(pairs))


def test_a_sweep_has_a_winner_for_each_model_and_knows_the_edges_of_its_grid(tmp_path):
    text = (
        'choose = true\n[conditions.a]\nconfig = "lstm"\nmodel.dropout = [0.0, 0.5]\n'
        "train.learning_rate = [0.1, 0.2, 0.3]\n"
        '[conditions.b]\nconfig = "transformer"\ndata.min_count = [2, 9]'
    )
    conditions = plan_study(read_study(written(tmp_path, text), {}), [small_corpus(300)]).conditions
    scores = {name: {LOSS: [5.0], BITS: [9.0]} for name in conditions}
    inside, edge = "a dropout=0.0 learning_rate=0.2", "b min_count=2"
    scores[inside] = {LOSS: [4.0], BITS: [8.0]}
    # A smaller vocabulary has a lower loss, which must not decide.
    scores[edge], scores["b min_count=9"] = {LOSS: [6.0], BITS: [7.0]}, {LOSS: [1.0], BITS: [7.5]}
    choice = Choice(conditions, scores)
    assert (choice.winners, choice.best) == ([inside, edge], edge)
    assert choice.contrasts[-2:] == [("b min_count=9", edge), (inside, edge)] and len(choice.contrasts) == 7
    (said,) = (each for each in choice.conclusions() if "edge" in each)
    assert "data.min_count = 2 is the lowest tried" in said
    del scores[inside]
    assert inside not in Choice(conditions, scores).winners


def test_a_study_compares_units_in_bits_per_word_and_on_the_same_pairs(tmp_path):
    text = 'choose = true\n[conditions.a]\nconfig = "kneser_ney"\ndata.units = ["words", "characters"]\n'
    text += '[conditions.b]\nconfig = "bigram"\ndata.units = "characters"'
    options = {"pairs": [SUITE], "skip": all_but("losses", "pairs"), "quiet": True}
    results = api.study(written(tmp_path, text), small_corpus(300), out=tmp_path / "out", **options)
    bits = {row["condition"]: row["mean"] for row in results["summary"] if row["metric"] == BITS}
    assert results.winners == [min(bits.keys() - {"b"}, key=bits.get), "b"]
    main = [row for row in results["contrasts"] if row["headline"]]
    assert {row["metric"] for row in main} == {BITS, "test_bits_per_word"}
    assert all(row["reference"] == results.chosen and row["p_holm"] is not None for row in main)
    pairs = [row for row in results["contrasts"] if row["metric"] == "pairs/mine-shared/accuracy"]
    assert [row["size"] for row in pairs] == ["2 pairs"]


def test_a_trigram_of_characters_does_not_stand_in_for_the_longer_baseline(tmp_path):
    design = written(tmp_path, '[conditions.a]\nconfig = "kneser_ney"\ndata.units = "characters"')
    results = api.study(design, small_corpus(300), out=tmp_path / "s", skip=all_but("losses"), quiet=True)
    (run,) = map(load_run, tmp_path.glob("s/runs/*"))
    assert f"{run.baselines()[0].models.settings.order}-gram" in results.report.read_text()


def test_conditions_of_characters_take_whole_suites_and_agree_on_what_was_heard(tmp_path):
    text = '[conditions.a]\nconfig = "bigram"\ndata.units = "characters"\nshare = [0.4, 1.0]'
    corpus, skip = small_corpus(300), all_but("pairs")
    rare = Utterance(("the", "wug", "wugs"), "train")
    corpus = replace(corpus, utterances=(*corpus.utterances, rare))
    results = api.study(
        written(tmp_path, text), corpus, out=tmp_path / "s", pairs=[SUITE], skip=skip, quiet=True
    )
    small, whole = (load_run(each).vocabulary for each in sorted(tmp_path.glob("s/runs/*")))
    assert "wug" in whole and "wug" not in small and "dog" in small and "cat" in small
    sizes = {row["metric"].removeprefix("pairs/mine/"): row["size"][0] for row in results["contrasts"]}
    assert [sizes[name] for name in ("accuracy", "heard_accuracy", "unheard_accuracy")] == ["4", "2", "2"]


def agreeing_corpus():
    def said(noun, is_plural, split):
        # Held-out utterances lack the last word, so that training does not hold them.
        size, number = 3 if split == "train" else 2, f"Number={'Plur' if is_plural else 'Sing'}|Person=3"
        layers = {
            "tokens": (f"hund{noun}e", "bellen", "da") if is_plural else (f"hund{noun}", "bellt", "da"),
            "lemmas": (f"hund{noun}", "bellen", "da"),
            "features": (number, number, ""),
            "relations": ("nsubj", "root", "advmod"),
            "heads": (2, 0, 2),
        }
        return Utterance(
            split=split, session=str(noun % 7), **{key: own[:size] for key, own in layers.items()}
        )

    words = [(noun, plural) for noun in range(30) for plural in (0, 1)]
    utterances = [said(*each, split) for each in words for split in ("train",) * 3 + ("val", "test")]
    return replace(small_corpus(1), utterances=tuple(utterances), name="kind", synthetic=False)


def test_a_corpus_with_morphology_gets_pairs_in_its_own_words_in_runs_and_studies(tmp_path):
    corpus = agreeing_corpus()
    run = train("bigram", corpus, out=tmp_path / "run", quiet=True)
    results = api.evaluate(run, skip=all_but("pairs"))
    accuracy = results.measures["pairs/own_agreement/accuracy"]
    assert accuracy.estimate.mean == 1 and accuracy.size == "60 pairs in 7 sessions"
    design = written(tmp_path, '[conditions.a]\nconfig = ["bigram", "unigram"]')
    study = api.study(design, corpus, out=tmp_path / "study", skip=all_but("pairs"), quiet=True)
    assert [row["mean"] for row in study["summary"] if row["metric"] == accuracy.metric] == [1, 0.5]


def test_a_studys_own_pairs_hold_no_sentence_that_any_condition_heard_and_no_unintelligible_word(tmp_path):
    corpus = agreeing_corpus()
    late = [replace(each, split="train", age_months=40.0) for each in corpus.split("val")[:20]]
    unclear = [
        Utterance(
            (*each.tokens, "<unk>"),
            "val",
            **{name: (*getattr(each, name), "dep") for name in ("lemmas", "features", "relations")},
            heads=(2, 0, 2),
        )
        for each in corpus.split("val")
    ]
    early = [replace(each, age_months=20.0) for each in corpus.utterances]
    corpus = replace(corpus, utterances=(*early, *late, *unclear))
    text = '[conditions.a]\nconfig = "bigram"\nmax_age = [30, 50]'
    plan = plan_study(read_study(written(tmp_path, text), {}), [corpus])
    plan.choose_tests({}, ())
    said = {pair.grammatical for pair in plan.request["suites"]["own_agreement"]["pairs"]}
    assert said == {" ".join(each.tokens) for each in corpus.split("test")[20:]}


def test_a_study_without_morphology_says_how_to_get_it_and_units_make_no_edge(tmp_path):
    text = 'choose = true\n[conditions.a]\nconfig = "transformer"\ndata.units = ["words", "characters"]'
    plan = plan_study(read_study(written(tmp_path, text), {}), [replace(small_corpus(300), synthetic=False)])
    plan.choose_tests({}, ())
    assert any("Prepare the corpus again" in each for each in plan.notices)
    choice = Choice(plan.conditions, {name: {LOSS: [1.0], BITS: [len(name)]} for name in plan.conditions})
    assert choice.winners == ["a units=words"] and not any("edge" in each for each in choice.conclusions())
