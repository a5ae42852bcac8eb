"""An interval claims no more certainty than the seeds, the samples and the items give."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from experiments.analyses.pair_sets import fixed_answer
from experiments.request import read_request
from experiments.results.findings import Contrast, Findings, Pairing
from experiments.results.measures import COMPARED, TO_BEAT, Measure, clustered, pooled
from experiments.results.page import interval_note
from experiments.results.summary import Summary
from jaxchild import InputError
from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.data.encoding import unseen_tests
from jaxchild.evaluation.word_classes import is_english

TRIGRAM = "Kneser-Ney trigram baseline"


def measure(scores, faults=(), **described):
    ensemble = SimpleNamespace(name="lstm", seeds=range(len(scores)), faults=dict(faults))
    return Measure.of(ensemble, scores, **{"test": "", "unit": "pairs", "headline": True} | described)


def compared(ours, theirs, may_pair=True):
    return Contrast.of(ours, theirs, Pairing("", "", may_pair))


def test_four_paradigms_are_no_surer_than_five():
    def estimate(accuracies):
        paradigms = np.repeat(range(len(accuracies)), 60)
        return measure([np.repeat(accuracies, 60)] * 3, **clustered(paradigms, "paradigms")).estimate

    four, five = estimate([1, 1, 1, 0]), estimate([1, 1, 1, 0, 1])
    assert four.clusters == 4 and four.low < five.low < 0.3 and four.high > 0.95


def test_samples_with_items_of_their_own_keep_the_items_error():
    losses = np.random.default_rng(0).normal(3.7, 1, 200)
    samples = [measure([own] * 2, scale="perplexity", test=str(len(own))) for own in (losses, losses[1:])]
    found = pooled(samples, (0, 1)).estimate
    expected = np.exp(stats.ttest_1samp(losses, 0).confidence_interval())
    assert (found.low, found.high) == pytest.approx(tuple(expected), rel=0.01)
    # Two models that are tested on those samples differ by item too.
    noise = np.random.default_rng(1).normal(0.02, 0.5, 200)
    others = [replace(each, scores=each.scores + noise[-each.scores.shape[1] :]) for each in samples]
    difference = compared(pooled(others, (0, 1)), pooled(samples, (0, 1))).test
    assert difference.p == pytest.approx(stats.ttest_1samp(noise, 0).pvalue, abs=0.1)


def test_seeds_that_took_some_of_the_items_keep_the_items_error():
    scores = np.full((3, 400), np.nan)
    scores[:, :40] = np.arange(40) < 30
    scores[0, 40] = 1
    found = measure(scores).estimate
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
    found = compared(one, other).test
    assert (found.low, found.high, found.spread) == (None, None, None) and "no evidence" in found.note
    assert compared(one, other).caveat == "both always prefer 'is'" and one.caveat == "always prefers 'is'"
    assert fixed_answer(pairs, np.ones((2, 200))) == ""


def test_a_null_at_chance_has_no_interval_and_one_above_chance_has():
    def contrast(right):
        scores = np.tile(np.arange(200) < right, (5, 1)).astype(float)
        return compared(measure(scores, chance=0.5), measure(np.roll(scores, 1, axis=1), chance=0.5)).test

    assert contrast(100).low is None and contrast(100).p == 1 and -0.02 < contrast(180).low < 0


def test_an_accuracy_on_few_items_is_no_headline():
    assert [measure(np.ones((2, count))).headline for count in (3, 19, 20)] == [False, False, True]
    # One paradigm of a single pair has half the weight.
    assert not measure(np.ones((2, 100)), weights=np.array([99] + [1] * 99)).headline


def test_a_study_counts_the_faults_of_its_own_seeds_in_every_sample():
    whole = measure(np.eye(3), faults=[(1, "did not converge"), (2, "did not converge"), (3, "diverged")])
    both = pooled([whole.of_seeds([0, 1, 3])] * 2, (0, 1))
    assert both.caveat == "2 seeds did not converge; 2 seeds diverged" and both.caveat in both.estimate.note


def test_a_test_input_that_is_in_training_is_not_scored():
    seen, new = (Utterance((word, "decl"), "test", target=(word,)) for word in "ab")
    corpus = Corpus((replace(seen, split="train"), seen, new), "task")
    assert list(unseen_tests(corpus)) == [new]
    with pytest.raises(InputError, match="training"):
        unseen_tests(replace(corpus, utterances=corpus.utterances[:2]))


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
    whole, alone = pooled(samples, range(3)), samples[0].estimate
    assert whole.estimate.low < alone.low + 0.02 and whole.estimate.high > alone.high - 0.02
    counted = replace(samples[0], seeds=(), scores=1.0 * (np.arange(200)[None] < 80))
    expected = stats.ttest_1samp(right.mean(1), 0.4).pvalue
    assert compared(whole, pooled([counted] * 3, range(3))).test.p == pytest.approx(expected, abs=0.02)
    assert compared(pooled([each.of_seeds([0]) for each in samples], range(3)), counted).test.p is None


def test_one_run_is_paired_with_the_seeds_of_another_conditions_samples():
    seeds, items = np.array([[3.0], [4.0], [5.0]]), np.random.default_rng(0).normal(0, 0.1, 50)
    shifts = np.array([0.1, 0.13, 0.15])
    samples = [measure(seeds + items + shift, scale="perplexity") for shift in shifts]
    found = compared(
        pooled(samples, range(3)), measure(seeds + items, scale="perplexity"), may_pair=False
    ).test
    assert found.p == pytest.approx(stats.ttest_1samp(shifts, 0).pvalue)


def against_trigram(name, ours, theirs, **described):
    """A measure of three seeds and the trigram's, each right on so many of 200 items."""
    scores = np.arange(200) < np.array([[ours], [ours + 2], [ours - 2]])
    own = measure(
        scores, **{"metric": name, "label": f"{name} accuracy", "topic": name, "test": name} | described
    )
    return [
        own,
        replace(own, model=TRIGRAM, role=TO_BEAT, seeds=(), scores=1.0 * (np.arange(200)[None] < theirs)),
    ]


def test_holms_method_counts_no_test_twice():
    first, second = against_trigram("first", 150, 130), against_trigram("second", 150, 140)
    copies = [
        *against_trigram("the same under another name", 150, 130),
        *against_trigram("the same outside the headline", 150, 130, headline=False),
        *against_trigram("another protocol", 151, 131, repeats=True),
        replace(first[1], model="a run of the trigram", role=COMPARED),
    ]
    pairings = [Pairing("lstm", TRIGRAM), Pairing("lstm", "a run of the trigram")]
    found = {
        (each.ours.metric, each.theirs.role): each
        for each in Findings([*first, *second, *copies], pairings).contrasts
    }
    smallest = found["first", TO_BEAT]
    assert smallest.p_holm == pytest.approx(2 * smallest.test.p) and len(found) == 6
    assert [each.p_holm for (name, _), each in found.items() if "same" in name or name == "first"] == [
        smallest.p_holm
    ] * 4
    assert (
        found["another protocol", TO_BEAT].p_holm is None and found["another protocol", TO_BEAT].test.p < 0.01
    )


def test_the_summary_says_who_won_by_how_much_and_what_limits_it():
    measures = [
        *against_trigram("syntax", 170, 120, chance=0.5),
        *against_trigram("words", 100, 160, faults=[(0, "did not converge")]),
        *against_trigram("sounds", 101, 100, chance=0.5),
    ]
    summary = Summary(Findings(measures, [Pairing("lstm", TRIGRAM)]), subject="the LSTM")
    assert summary.lead == (
        "The LSTM beats the trigram at syntax. The LSTM loses to the trigram at words. "
        "The LSTM and the trigram do not reliably differ at sounds."
    )
    syntax, words, sounds = (each.text for each in summary.points)
    assert "85.0% for the LSTM and 60.0% for the trigram" in syntax and "25.0 points above" in syntax
    assert "30.0 points below the trigram (95% interval -" in words and "p < 0.001" in words
    assert "the LSTM is not reliably above it" in sounds and "reliably" not in syntax
    assert "only 3 seeds" in summary.limits and "1 seed did not converge" in summary.limits


def test_the_summary_says_when_a_score_is_below_chance_or_only_the_correction_makes_it_unreliable():
    measures = [
        *against_trigram("syntax", 40, 100, chance=0.5),
        *against_trigram("words", 105, 100),
        *against_trigram("sounds", 101, 100),
    ]
    findings = Findings(measures, [Pairing("lstm", TRIGRAM)])
    marginal = findings.contrasts[1]
    assert marginal.test.p < 0.05 < marginal.p_holm
    syntax, words, sounds = (each.text for each in Summary(findings, subject="the LSTM").points)
    assert "Chance is 50.0%, and the LSTM is below it." in syntax
    assert "before correcting" in words and "before correcting" not in syntax + sounds


def test_a_lower_perplexity_wins_and_one_seed_is_not_called_a_win():
    losses = np.random.default_rng(0).normal(3, 0.5, 200)
    noise = np.random.default_rng(1).normal(0, 0.01, (3, 200))
    own = measure(losses - 0.1 + noise, scale="perplexity", metric="p", test="p", topic="prediction")
    trigram = replace(own, model=TRIGRAM, role=TO_BEAT, seeds=(), scores=losses[None])
    three, one = (
        Summary(Findings([each, trigram], [Pairing("lstm", TRIGRAM)]), subject="it")
        for each in (own, own.of_seeds([0]))
    )
    assert (
        three.lead == "It beats the trigram at prediction."
        and f"{1 - np.exp(noise.mean() - 0.1):.1%} below" in three.points[0].text
    )
    assert three.findings.contrasts[0].row["difference"] == pytest.approx(-0.1, abs=1e-3)
    assert "cannot be tested" in one.lead and "One seed" in one.limits


def conditions(*rights, trigram=100, test="syntax", **described):
    """Measures of conditions that are right on so many items, by name, and then of their trigram."""
    pairs = [against_trigram("syntax", right, trigram, test=test, **described) for _, right in rights]
    own = [replace(each, model=name) for (name, _), (each, _) in zip(rights, pairs, strict=True)]
    return [*own, replace(pairs[0][1], model=f"trigram for {test}")]


def test_a_study_says_every_condition_only_of_every_condition():
    eve, adam = conditions(("eve", 170), test="eve"), conditions(("adam", 30), test="adam")
    summary = Summary(Findings([*eve, *adam], [Pairing("eve", "adam")]))
    assert summary.lead == (
        "‘eve’ does better than the trigram at syntax. ‘adam’ does worse than the trigram at syntax."
    )
    assert "cannot be compared" in summary.limits
    assert [row[0] for row in next(summary.tables()).rows] == [f"syntax accuracy, set {n}" for n in "1122"]
    both = [*eve, *conditions(("adam", 180), test="adam")]
    assert Summary(Findings(both, [])).lead == "Every condition does better than the trigram at syntax."
    again = [replace(each, metric="again", part="again") for each in eve]
    assert "again" not in Summary(Findings([*both, *again], [])).lead
    assert not Summary(Findings([each.of_seeds([0]) for each in both], [])).lead


def test_a_contrast_that_was_not_tested_is_no_part_of_a_null_result():
    measures = conditions(("a", 101), ("b", 100), ("c", 190))
    pairings = [Pairing("a", "b"), Pairing("c", "b", refusal="One sample.")]
    assert Summary(Findings(measures, pairings)).lead == (
        "‘a’ and ‘b’ do not reliably differ at syntax. "
        "‘c’ does better than ‘b’ at syntax, though that cannot be tested."
    )


def test_the_summary_hides_no_fixed_answer_and_no_limit_of_a_later_test():
    measures = [each for name in "abcdefg" for each in against_trigram(name, 170, 120)]
    measures[-2] = replace(measures[-2], fixed_answer="'is'", limit="Few pairs.")
    summary = Summary(Findings(measures, [Pairing("lstm", TRIGRAM)]), subject="the LSTM")
    assert summary.limits.endswith("At g, the LSTM always prefers 'is', right or wrong. Few pairs.")
    assert summary.points[-1].text == "The tables have more, on g."


def test_a_conditions_own_tests_are_under_its_name():
    parts = [replace(against_trigram(name, 170, 0, topic="copying")[0], model="srn") for name in "ab"]
    (point,) = Summary(Findings(parts, [])).points
    assert point.text == "For ‘srn’, a accuracy: 85.0%; b accuracy: 85.0%."


def test_a_table_says_what_its_intervals_cover():
    own, total = measure(np.eye(3)), measure([[0.1], [0.2], [0.4]], count=30)
    assert "not seeds" in interval_note([pooled([own.of_seeds([0])] * 3, range(3))])
    assert "seeds only" in interval_note([own, total]) and "seeds only" not in interval_note([own])


def test_a_qualifier_in_a_studys_file_needs_its_option_there():
    with pytest.raises(InputError, match="--media applies to"):
        read_request({"show_frames": True}, of_file={"media": ["."]})
    assert read_request({"cloze_tolerance": 0.0, "pairs": [], "first": None}) == {"cloze_tolerance": 0.0}
