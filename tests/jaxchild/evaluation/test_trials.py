"""Four-way trials and the linear probe, on vectors whose answers are known."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxchild import InputError
from jaxchild.evaluation import Trial, make_trials, read_trials, score_trials
from jaxchild.evaluation.trials import credits, fit_probe, indexed, probe_scores

WORDS = ("ball", "car", "cat", "cup", "dog", "hat")
CATEGORIES = {word: [f"{word}/{number}.jpg" for number in range(10)] for word in WORDS}
TRIALS = make_trials(CATEGORIES)
AXES = dict(zip(WORDS, np.eye(6), strict=True))
IMAGES = {name: AXES[word] for word, names in CATEGORIES.items() for name in names}


def test_a_constant_model_scores_exactly_a_quarter_and_a_knowing_one_everything():
    for constant in (np.ones(6), np.zeros(6)):
        assert score_trials(TRIALS, AXES, dict.fromkeys(IMAGES, constant)).accuracy == 0.25
    assert score_trials(TRIALS, AXES, IMAGES).accuracy == 1
    swapped = score_trials(TRIALS, AXES | {"cat": -AXES["cat"]}, IMAGES)
    assert swapped.by_word == dict.fromkeys(WORDS, 1) | {"cat": 0}


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 999))
def test_the_four_rotations_of_a_trial_share_one_credit_whatever_the_lengths(seed):
    random = np.random.default_rng(seed)
    images = dict(zip("abcd", random.integers(-1, 2, (4, 2)), strict=True))
    rotations = [
        Trial("w", "abcd"[at], tuple("abcdabcd"[at + 1 : at + 4]), ("x", "y", "z")) for at in range(4)
    ]
    found = score_trials(rotations, {"w": [1, 2]}, images).credits
    longer = {name: vector * random.uniform(0.1, 9) for name, vector in images.items()}
    assert (
        found.sum() == pytest.approx(1)
        and (score_trials(rotations, {"w": [3, 6]}, longer).credits == found).all()
    )


def test_what_has_no_vector_is_counted_and_never_wrong():
    words, images = (
        {key: each[key] for key in each if key not in ("dog", "cat/0.jpg")} for each in (AXES, IMAGES)
    )
    results = score_trials(TRIALS, words, images)
    lost = sum("cat/0.jpg" in trial.images and trial.word != "dog" for trial in TRIALS)
    assert (results.accuracy, results.unknown_words, results.missing_images) == (
        1,
        {"dog": 50},
        {"cat/0.jpg": lost},
    )
    assert len(results.trials) == 250 - lost
    with pytest.raises(
        InputError, match=r"300 trials are left out for words outside the vocabulary \(6\): ball"
    ):
        score_trials(TRIALS, {}, IMAGES)
    with pytest.raises(InputError, match="same length"):
        score_trials(TRIALS, AXES | {"cat": [1, 2]}, IMAGES)


def test_made_trials_have_three_other_categories_and_no_foil_that_shows_the_word():
    assert set(Counter(trial.target for trial in TRIALS).values()) == {5}
    assert all(len({trial.word, *trial.foil_words}) == 4 for trial in TRIALS)
    assert make_trials(dict(reversed(CATEGORIES.items()))) == TRIALS != make_trials(CATEGORIES, seed=1)
    shared = CATEGORIES | {"cat": CATEGORIES["cat"] + CATEGORIES["dog"][:9]}
    assert all(not set(trial.foils) & set(shared[trial.word]) for trial in make_trials(shared))
    with pytest.raises(InputError, match=r"need 4 categories.*there are 3: ball, car, cat"):
        make_trials({word: CATEGORIES[word] for word in WORDS[:3]} | {"dog": []})


def test_the_authors_file(shared):
    trials = read_trials(shared / "data/konkle/trials.json")
    words, images, _ = indexed(trials)
    assert (len(trials), len(words), len(images)) == (4765, 64, 953)
    assert trials[0][:2] == ("airplane", "airplane/AA10WART2.jpg") and trials[0].foil_words == (
        "bell",
        "shoe",
        "jacket",
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"foil_categories": ["b", "c"]}, "3 foil"),
        ({"foil_categories": ["a", "c", "d"]}, "among its foils"),
        ({"target_category": 3}, "not text"),
    ],
)
def test_a_bad_trial_is_named(tmp_path, change, message):
    good = {
        "target_category": "a",
        "target_img_filename": "1",
        "foil_categories": list("bcd"),
        "foil_img_filenames": list("234"),
    }
    (tmp_path / "t.json").write_text(json.dumps({"data": [good, good | change]}))
    with pytest.raises(InputError, match=f"t.json: trial 2 .*{message}"):
        read_trials(tmp_path / "t.json")


def test_the_probe_learns_what_the_features_hold_and_never_sees_what_it_scores():
    _, images, places = indexed(TRIALS)
    noise = np.random.default_rng(0).normal(size=(60, 300))
    telling = np.repeat([IMAGES[name] for name in images], 50, axis=1) + noise / 3
    whole, few = (credits(probe_scores(TRIALS, telling, share), places).mean() for share in (1, 0.1))
    assert whole == 1 and few > 0.8
    # It could learn this noise by heart.
    assert credits(probe_scores(TRIALS, noise), places).mean() < 0.4


@pytest.mark.slow
def test_the_probe_takes_pytorchs_steps():
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    features, labels = np.random.default_rng(0).normal(size=(70, 5)).astype(np.float32), np.arange(70) % 3
    random = np.random.RandomState(1)
    weights = torch.tensor(
        random.uniform(-(5**-0.5), 5**-0.5, (6, 3)), dtype=torch.float32, requires_grad=True
    )
    optimizer = torch.optim.Adam([weights], 5e-4)
    for rows in (rows for _ in range(100) for rows in np.split(random.permutation(70), [64])):
        optimizer.zero_grad()
        logits = torch.tensor(features[rows]) @ weights[:5] + weights[5]
        torch.nn.functional.cross_entropy(logits, torch.tensor(labels[rows])).backward()
        optimizer.step()
    np.testing.assert_allclose(
        fit_probe(features, labels, 3, np.random.RandomState(1)), weights.detach(), atol=1e-5
    )
