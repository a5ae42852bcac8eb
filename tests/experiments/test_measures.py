"""An interval claims no more certainty than the seeds, the samples and the items give."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from experiments.analysis_tools.measures import Measure, clustered, fixed_answer, pooled
from experiments.analysis_tools.written import TestInputs as Inputs
from jaxchild import InputError
from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.evaluation.word_classes import is_english


def measure(scores, faults=(), **described):
    config = SimpleNamespace(architecture=SimpleNamespace(is_baseline=False))
    system = SimpleNamespace(label="lstm", seeds=range(len(scores)), config=config, faults=faults)
    return Measure.of(system, scores, **{"metric": "", "label": "", "items": "", "unit": "pairs"} | described)


def test_four_paradigms_are_no_surer_than_five():
    def estimate(accuracies):
        paradigms = np.repeat(range(len(accuracies)), 60)
        return measure([np.repeat(accuracies, 60)] * 3, **clustered(paradigms, "paradigms")).estimate()

    four, five = estimate([1, 1, 1, 0]), estimate([1, 1, 1, 0, 1])
    assert four.clusters == 4 and four.low < five.low < 0.3 and four.high > 0.95


def test_samples_with_items_of_their_own_keep_the_items_error():
    losses = np.random.default_rng(0).normal(3.7, 1, 200)
    samples = [measure([own] * 2, scale="perplexity", items=str(len(own))) for own in (losses, losses[1:])]
    found = pooled(samples, (0, 1)).estimate()
    expected = np.exp(stats.ttest_1samp(losses, 0).confidence_interval())
    assert (found.low, found.high) == pytest.approx(tuple(expected), rel=0.01)
    # Two models that are tested on those samples differ by item too.
    noise = np.random.default_rng(1).normal(0.02, 0.5, 200)
    others = [replace(each, scores=each.scores + noise[-each.scores.shape[1] :]) for each in samples]
    difference = pooled(others, (0, 1)).contrast(pooled(samples, (0, 1)))
    assert difference.p == pytest.approx(stats.ttest_1samp(noise, 0).pvalue, abs=0.1)


def test_seeds_that_took_some_of_the_items_keep_the_items_error():
    scores = np.full((3, 400), np.nan)
    scores[:, :40] = np.arange(40) < 30
    scores[0, 40] = 1
    found = measure(scores).estimate()
    expected = stats.binomtest(30, 40).proportion_ci(method="wilson")
    assert found.mean == pytest.approx(np.nanmean(scores, axis=1).mean()) and found.items == 40
    assert found.high - found.low == pytest.approx(expected.high - expected.low, rel=0.1)


@pytest.mark.parametrize("singular", [100, 150])
def test_two_models_that_always_say_is_get_no_precise_null(singular):
    verbs = [("is", "are")] * singular + [("are", "is")] * (200 - singular)
    pairs = [((f"noun{place}", good), (f"noun{place}", bad)) for place, (good, bad) in enumerate(verbs)]
    always = np.tile(np.arange(200) < singular, (5, 1)).astype(float)
    nearly = always.copy()
    nearly[0, 0], nearly[1, -1] = 0, 1
    one, other = (
        measure(each, chance=0.5, fixed_answer=fixed_answer(pairs, each)) for each in (always, nearly)
    )
    found = one.contrast(other)
    assert (found.low, found.high, found.spread) == (None, None, None) and "no evidence" in found.note
    assert one.caveat_against(other) == "both always prefer 'is'" and one.caveat == "always prefers 'is'"
    assert fixed_answer(pairs, np.ones((2, 200))) == ""


def test_a_null_at_chance_has_no_interval_and_one_above_chance_has():
    def contrast(right):
        scores = np.tile(np.arange(200) < right, (5, 1)).astype(float)
        return measure(scores, chance=0.5).contrast(measure(np.roll(scores, 1, axis=1), chance=0.5))

    assert contrast(100).low is None and contrast(100).p == 1 and -0.02 < contrast(180).low < 0


def test_an_accuracy_on_few_items_is_no_headline():
    assert [measure(np.ones((2, count))).headline for count in (3, 19, 20)] == [False, False, True]
    # One paradigm of a single pair has half the weight.
    assert not measure(np.ones((2, 100)), weights=np.array([99] + [1] * 99)).headline


def test_a_study_counts_the_faults_of_its_own_seeds_in_every_sample():
    whole = measure(np.eye(3), faults=[(1, "did not converge"), (2, "did not converge"), (3, "diverged")])
    both = pooled([whole.of_seeds([0, 1, 3])] * 2, (0, 1))
    assert both.caveat == "2 seeds did not converge; 2 seeds diverged" and both.caveat in both.estimate().note


def test_a_test_input_that_is_in_training_is_not_scored():
    seen, new = (Utterance((word, "decl"), "test", target=(word,)) for word in "ab")
    corpus = Corpus((replace(seen, split="train"), seen, new), "task")
    assert Inputs(corpus).question.inputs == [new.tokens]
    with pytest.raises(InputError, match="training"):
        Inputs(replace(corpus, utterances=corpus.utterances[:2]))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (". you ? the it 's a what that i to is do and no oh n't your yeah go in", True),
        (". das ist du die ja und der was ein da nicht ich mal so in hier den es auch an", False),
        (". je is de een ja dat het wat niet die en ik we in nee maar op nog ook was", False),
        (". 啊 你 係 呢 個 唔 喇 我 the okay you 咩 好 佢 去 有 啦 呀 bear 嘅", False),
    ],
)
def test_the_commonest_words_say_whether_a_corpus_is_english(words, expected):
    assert is_english(words.split()) == expected


def test_samples_that_agree_do_not_hide_seeds_that_disagree():
    right = np.arange(200) < np.array([[190], [100], [40]])
    samples = [measure(np.roll(right, shift, axis=1)) for shift in (0, 1, 2)]
    whole, alone = pooled(samples, range(3)), samples[0].estimate()
    assert whole.estimate().low < alone.low + 0.02 and whole.estimate().high > alone.high - 0.02
    counted = replace(samples[0], seeds=(), scores=1.0 * (np.arange(200)[None] < 80))
    expected = stats.ttest_1samp(right.mean(1), 0.4).pvalue
    assert whole.contrast(pooled([counted] * 3, range(3))).p == pytest.approx(expected, abs=0.02)
    assert pooled([each.of_seeds([0]) for each in samples], range(3)).contrast(counted).p is None


def test_one_run_is_paired_with_the_seeds_of_another_conditions_samples():
    seeds, items = np.array([[3.0], [4.0], [5.0]]), np.random.default_rng(0).normal(0, 0.1, 50)
    shifts = np.array([0.1, 0.13, 0.15])
    samples = [measure(seeds + items + shift, scale="perplexity") for shift in shifts]
    found = pooled(samples, range(3)).contrast(measure(seeds + items, scale="perplexity"), may_pair=False)
    assert found.p == pytest.approx(stats.ttest_1samp(shifts, 0).pvalue)
