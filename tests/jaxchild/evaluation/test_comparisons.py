import doctest

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from jaxchild.errors import InputError
from jaxchild.evaluation import compare_scores, holm, mean_score, seeds_needed, statistics
from tests.jaxchild.evaluation.simulations import KINDS, paradigm_coverage, rates

RANDOM = np.random.default_rng(0)
FIRST, SECOND = (
    RANDOM.normal(size=(2, 5, 40)) + RANDOM.normal(size=(2, 5, 1)) + RANDOM.normal(size=(2, 1, 40))
)


def ends(test):
    return (*test.confidence_interval(), test.pvalue)


def test_the_examples_in_the_docstrings_hold():
    assert not doctest.testmod(statistics).failed


def test_with_one_source_of_variation_it_is_students_test():
    over_seeds = compare_scores(FIRST, SECOND, over="seeds")
    assert list(over_seeds)[1:] == pytest.approx(ends(stats.ttest_rel(FIRST.mean(1), SECOND.mean(1))))
    over_items = ends(stats.ttest_rel(FIRST[0], SECOND[0]))
    assert list(compare_scores(FIRST[0], SECOND[0]))[1:] == pytest.approx(over_items)
    assert list(compare_scores(FIRST[:1], SECOND[:1], over="items"))[1:] == pytest.approx(over_items)
    assert list(mean_score(FIRST[0]))[1:] == pytest.approx(ends(stats.ttest_1samp(FIRST[0], 0))[:2])


def test_the_variance_adds_that_of_the_seeds_to_that_of_the_items():
    first, second = (
        np.random.default_rng(1).normal(size=(2, 3000, 1))
        + np.random.default_rng(2).normal(size=(2, 1, 200)) * 0.05
    )
    variance = stats.sem(first.mean(1)) ** 2 + stats.sem(second.mean(1)) ** 2
    variance += stats.sem((first - second).mean(0)) ** 2
    difference, low, high, _ = compare_scores(first, second, paired=False)
    assert difference == pytest.approx(first.mean() - second.mean())
    assert (high - low) / 2 == pytest.approx(1.96 * variance**0.5, rel=2e-3)


def test_repeating_an_item_inside_its_cluster_or_by_its_weight_adds_no_evidence():
    counts = np.arange(40) % 4
    repeated = [np.repeat(side, counts, axis=1) for side in (FIRST, SECOND)]
    clustered = compare_scores(*repeated, clusters=np.repeat([f"session {n}" for n in range(40)], counts))
    weighted = compare_scores(FIRST, SECOND, weights=counts)
    assert list(clustered) == pytest.approx(list(weighted))
    assert (clustered.items, clustered.clusters, weighted.items) == (60, 30, 30)
    assert weighted.difference == pytest.approx(np.average((FIRST - SECOND).mean(0), weights=counts))


def test_clusters_that_agree_by_luck_give_no_more_certainty_than_their_items():
    scores, paradigms = np.tile([0, 1], 60), np.arange(120) // 60
    assert list(mean_score(scores, clusters=paradigms)) == list(mean_score(scores))


@pytest.mark.parametrize("paradigms", [2, 4, 5])
def test_intervals_over_a_few_paradigms_hold_the_truth(paradigms):
    assert paradigm_coverage(paradigms, 5, 200).min() > 0.9


def test_strata_weigh_the_same_and_only_their_items_vary():
    strata = np.arange(40) < 10
    scores = FIRST[0] + 100 * strata
    mean, low, high = mean_score(scores, strata=strata)
    assert mean == pytest.approx((scores[:10].mean() + scores[10:].mean()) / 2)
    error = np.hypot(stats.sem(scores[:10]), stats.sem(scores[10:])) / 2
    assert 2.02 * error < (high - low) / 2 < 2.27 * error


def test_a_fixed_baseline_adds_no_variation_over_seeds():
    expected = mean_score(FIRST - SECOND[0])
    for paired in (True, False):
        for baseline in (SECOND[0], SECOND[:1]):
            assert list(compare_scores(FIRST, baseline, paired))[:3] == pytest.approx(list(expected))


def test_seeds_far_apart_get_a_wide_interval_inside_the_range():
    scores = np.arange(200) < np.array([[136], [178], [49]])
    mean, low, high = mean_score(scores)
    assert mean == pytest.approx(0.605) and 0 < low < 0.245 and 0.89 < high < 1
    assert compare_scores(scores, np.zeros(200)).high == 1
    assert compare_scores(100 * scores, np.zeros(200), bounds=(0, 100)).high == 100


@pytest.mark.parametrize(
    ("first", "second", "options", "said"),
    [
        (FIRST[:1], SECOND[:1], {}, "One seed"),
        (FIRST[:1], SECOND[0], {}, "One seed"),
        (FIRST, SECOND[:1], {"one_row_is_fixed": False}, "One seed"),
        (FIRST[:, :1], SECOND[:, :1], {}, "One item"),
        (FIRST, SECOND, {"clusters": ["a"] * 40}, "One cluster"),
        (FIRST, FIRST, {}, "no variation"),
        (FIRST + 0.1, FIRST, {}, "no variation"),
        (np.zeros((3, 9)), np.zeros((4, 9)), {"paired": False}, "no variation"),
    ],
)
def test_too_little_gives_a_statement_and_no_p(first, second, options, said):
    found = compare_scores(first, second, **options)
    assert list(found) == [pytest.approx(first.mean() - second.mean()), None, None, None]
    assert said in found.note and seeds_needed(found, 1) is None


@pytest.mark.parametrize(
    ("second", "options", "said"),
    [
        (SECOND.T, {}, "same items"),
        (SECOND[:3], {}, "paired=False"),
        (SECOND[None], {}, r"\[seed, item\]"),
        ([], {}, "at least one"),
        ([[1, 2], [3]], {}, "same length"),
        (np.where(np.arange(40) == 7, np.nan, SECOND), {}, r"NaN .* \[0, 7\]"),
        (SECOND, {"weights": -np.ones(40)}, "none negative"),
        (SECOND, {"clusters": [1, 2]}, "40 labels"),
        (SECOND, {"bounds": (0, 1)}, "outside the bounds"),
        (SECOND, {"over": "seed"}, "Did you mean 'seeds'"),
    ],
)
def test_bad_input_gets_one_message(second, options, said):
    with pytest.raises(InputError, match=said):
        compare_scores(FIRST, second, **options)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(arrays(float, (2, 3, 6), elements=st.sampled_from([0, 0.5, 1])), st.booleans())
def test_swapping_the_sides_mirrors_the_interval_and_p_agrees_with_it(scores, paired):
    forth, back = compare_scores(*scores, paired), compare_scores(*scores[::-1], paired)
    assert (forth.p is None) == (back.p is None)
    if forth.p is not None:
        assert (forth.low, forth.p) == pytest.approx((-back.high, back.p))
        assert -1 <= forth.low <= forth.difference <= forth.high <= 1
        assert (forth.p < 0.05) == (not forth.low <= 0 <= forth.high)


def test_holm_skips_what_was_not_tested():
    assert holm([0.01, None, 0.04, 0.03, 0.005]) == pytest.approx([0.03, None, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.9]) == [1, 1] and holm([None]) == [None]


def test_the_seeds_needed_are_those_of_the_power_tables():
    unit = np.array([[-1.0], [0], [1]])
    for second, paired, expected in ((0 * unit, True, [5, 10, 34]), (unit, False, [6, 17, 64])):
        found = compare_scores(unit, second, paired, over="seeds")
        assert [seeds_needed(found, effect) for effect in (2, 1, 0.5)] == expected


def test_more_seeds_help_against_noise_and_not_against_the_items():
    assert seeds_needed(compare_scores(FIRST, SECOND), 0.1) is None
    # Three items cannot show that they do not vary.
    assert seeds_needed(compare_scores([[1, 0, 1], [0, 1, 1], [1, 1, 1]], np.zeros(3)), 0.02) is None
    noise = FIRST - FIRST.mean(0)
    assert 100 < seeds_needed(compare_scores(noise, 0 * noise), 0.1) < 3000


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_false_alarms_stay_under_8_percent_and_power_near_the_t_intervals(kind):
    for seeds in (3, 10, 30):
        assert np.mean([rates(kind, seeds, paired, 0, 200)[0] for paired in (True, False)]) < 0.08
        ours, plain = rates(kind, seeds, seeds != 10, 3, 60)
        assert ours > max(0.25, plain - 0.1)
