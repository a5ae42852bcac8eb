"""Effects of groups, the fit on fresh halves and the jackknife, against SciPy and closed forms."""

from collections import Counter
from itertools import chain

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from jaxchild import InputError
from jaxchild.evaluation import fit_on_fresh_halves, group_effects, holm
from jaxchild.evaluation.attribution import cross_validated_fit, pieces, relevance
from jaxchild.evaluation.statistics import jackknife


def halves(random, models, groups):
    return random.random((models, groups)) < 0.5


def test_the_effect_of_one_group_is_students_test():
    random = np.random.default_rng(0)
    heard, scores = halves(random, 30, 1), random.normal(size=(30, 2))
    found, test = group_effects(heard, scores), stats.ttest_ind(scores[heard[:, 0]], scores[~heard[:, 0]])
    np.testing.assert_allclose(found.p[0], test.pvalue)
    np.testing.assert_allclose([found.low[0], found.high[0]], test.confidence_interval())


@pytest.mark.parametrize("planted", [[], [3, 11]])
def test_false_alarms_stay_at_one_analysis_in_twenty(planted):
    """Either planted group suffices, so effects do not add, and the noise is skewed."""
    random, false, found = np.random.default_rng(1), 0, 0
    for _ in range(400):
        heard = halves(random, 100, 20)
        scores = 3 * heard[:, planted].any(axis=1) + random.exponential(0.5, 100)
        named = set(np.flatnonzero(np.less(holm(group_effects(heard, scores[:, None]).p[:, 0]), 0.05)))
        false, found = false + bool(named - set(planted)), found + (named >= set(planted))
    assert false <= stats.binom.ppf(0.99, 400, 0.05) and found >= 390


def test_a_group_that_only_takes_steps_from_the_evidence_is_not_named():
    random = np.random.default_rng(6)
    heard, sizes = halves(random, 100, 20), random.integers(300, 900, 20)
    scores = (1e4 * heard[:, :2].sum(axis=1) / (heard @ sizes) + random.normal(0, 0.1, 100))[:, None]
    plain, ours = (np.less(holm(group_effects(heard, scores, each).p[:, 0]), 0.05) for each in (None, sizes))
    assert plain.sum() > 2 and np.flatnonzero(ours).tolist() == [0, 1]


def test_a_score_that_never_varies_has_no_cause_and_a_group_that_is_always_heard_is_refused():
    heard = halves(np.random.default_rng(2), 40, 5)
    assert (group_effects(heard, np.full((40, 1), 0.1)).p == 1).all()
    with pytest.raises(InputError, match="cannot tell all the groups apart"):
        group_effects(heard | [True, False, False, False, False], np.ones((40, 1)))


def test_the_fit_is_the_mean_of_spearmans_correlations():
    random = np.random.default_rng(3)
    heard, fresh, effects = halves(random, 300, 8), halves(random, 20, 8), random.normal(size=(8, 3))
    real, counted = fresh @ effects + random.normal(size=(20, 3)), random.normal(size=(20, 3))
    counted[:, 2] = 1
    found = fit_on_fresh_halves(heard, heard @ effects, fresh, real, counted, [[0], [0, 1, 2]])
    ours = [stats.spearmanr(*pair)[0] for pair in zip(real.T, (fresh @ effects).T, strict=True)]
    theirs = [*(stats.spearmanr(real[:, item], counted[:, item])[0] for item in (0, 1)), 0]
    expected = np.array([[each[0], np.mean(each)] for each in (ours, theirs, np.subtract(ours, theirs))])
    np.testing.assert_allclose(found[0], expected, atol=1e-6)
    assert (found[1] < found[0]).all() and (found[0] < found[2]).all()


def test_a_cross_validated_fit_predicts_each_model_from_the_others():
    random = np.random.default_rng(5)
    heard = halves(random, 30, 4)
    scores, counted = heard @ np.ones((4, 1)) + random.normal(size=(30, 1)), random.normal(size=(20, 1))
    predicted = cross_val_predict(LinearRegression(), heard.astype(float), scores, cv=LeaveOneOut())
    expected = [stats.spearmanr(scores[:20], each[:20])[0] for each in (predicted, counted)]
    np.testing.assert_allclose(cross_validated_fit(heard, scores, counted)[0, :2, 0], expected)


def test_the_jackknife_of_a_mean_is_its_t_interval():
    values = np.random.default_rng(4).normal(size=9)
    expected = [values.mean(), *stats.ttest_1samp(values, 0).confidence_interval()]
    np.testing.assert_allclose(jackknife(lambda kept: values[kept].mean(), 9), expected)


def test_relevance_counts_what_only_the_favoured_sentence_has():
    said = [each.split() for each in ("these big dogs", "this dogs", "dogs", "those cats")]
    tests = [(["these", "dogs"], ["this", "dogs"]), (["this", "dog"], ["these", "dog"])]
    assert relevance(tests, said, Counter(chain(*map(pieces, said)))) == [1, 0, 0, 0]
