import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import pearsonr

from jaxchild import InputError
from jaxchild.evaluation import acquisition_step, compare_acquisition, read_acquisition_ages

STEPS = np.logspace(0, 5, 41)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(middle=st.floats(1.5, 3.5), slope=st.floats(3, 8), early=st.floats(8, 20), late=st.floats(1, 5))
def test_the_step_is_where_the_curve_is_halfway_from_chance_to_its_lowest(middle, slope, early, late):
    def curve(steps):
        return early + (late - early) * expit(slope * (np.log10(steps) - middle))

    assert curve(acquisition_step(STEPS, curve(STEPS), 8.0)) == pytest.approx(
        (8 + curve(STEPS).min()) / 2, abs=1e-3
    )


@pytest.mark.parametrize(
    "surprisals",
    [
        np.full(41, 3.0),
        np.linspace(3, 9, 41),
        np.linspace(12, 9, 41),
        np.linspace(3, 2, 41),
        np.full(41, np.nan),
        5 + 3 * (-1.0) ** np.arange(41),
    ],
    ids=["flat", "rising", "never beats chance", "known from the start", "never held out", "noise"],
)
def test_a_failed_fit_is_missing(surprisals):
    assert acquisition_step(STEPS, surprisals, 8.0) is None


def test_the_partial_correlation_is_that_of_the_residuals():
    frequency, own, noise = np.random.default_rng(0).normal(size=(3, 40))
    counts = np.round(10 ** (3 + frequency / 2))
    model, months = 2 - frequency + own / 2, 22 - 2 * frequency + own + noise
    found = compare_acquisition(
        dict(enumerate(10**model)) | {"unfitted": None, "unrated": 5.0},
        dict(enumerate(months)) | {"unfitted": 20},
        dict(enumerate(counts)),
    )
    residuals = [
        ages - np.polyval(np.polyfit(np.log(counts), ages, 1), np.log(counts)) for ages in (model, months)
    ]
    assert (found.words, found.r, found.partial_r) == pytest.approx(
        (40, pearsonr(model, months)[0], pearsonr(*residuals)[0])
    )
    assert pearsonr(*residuals)[1] < found.partial_p < 2 * pearsonr(*residuals)[1]
    with pytest.raises(InputError, match="Only 1 words"):
        compare_acquisition({"a": 3.0}, {"a": 20}, {"a": 5})


def test_childrens_ages_are_where_half_say_the_word(tmp_path):
    months = np.arange(16, 31)
    words = {"soda/pop": 25.5, "church*": 14, "never": 60, "fish (animal)": 20, "fish (food)": 22}
    rows = [
        ",".join([word, *(f"{share:.5f}" for share in expit((months - age) / 3))])
        for word, age in words.items()
    ]
    path = tmp_path / "wordbank.csv"
    path.write_text("\n".join([",".join(["item_definition", *map(str, months)]), *rows]))
    assert read_acquisition_ages(path) == pytest.approx({"soda": 25.5, "pop": 25.5, "church": 14}, abs=0.01)
    path.write_text("definition,16,17,18\ndog,45,55,60\n")
    with pytest.raises(InputError, match=r"wordbank.csv:2: .*from 0 to 1"):
        read_acquisition_ages(path)


def test_the_real_export(shared):
    ages = read_acquisition_ages(shared / "data/norms/wordbank_production.csv")
    assert len(ages) > 550 and ages["dog"] < 18 < ages["table"] < 26 < ages["because"]
