from contextlib import nullcontext

import numpy as np
import pytest
from scipy.special import log_softmax

from jaxchild import InputError
from jaxchild.evaluation import score_clozes, sentence_scorer, top_fillers
from jaxchild.evaluation.cloze import Blank, Cloze, ClozeSet, finish
from jaxchild.scoring import blank_search, tiles
from jaxchild.scoring.cache import ScoreCache
from tests.jaxchild.scoring.random_models import (
    COUNTED,
    VOCABULARY,
    WORDS,
    model,
    random_ensemble,
    random_sentences,
)
from tests.toys import hardware

SENTENCE = ("w3", "w1", "w4", "w1", "w5", "w9")
# Some share the words before the blank, some those after it too, and one is there twice.
BLANKS = [
    *(Blank(SENTENCE, position) for position in range(6)),
    *(Blank(tokens, 0) for tokens in [("w1",), ("w7", "w1", "w4", "w2"), SENTENCE]),
    Blank(("w3", "w1", "w50", "w40"), 2),
]
FILLERS = WORDS[::-1]


def log_shares(_, filling):
    yield from finish(filling, np.arange(len(filling.losses)))
    return log_softmax(-filling.losses)


def by_brute_force(name, seed=0, images=None):
    filled = [(*tokens[:at], word, *tokens[at + 1 :]) for tokens, at in BLANKS for word in FILLERS]
    images = None if images is None else images.repeat(len(FILLERS), axis=0)
    losses = model(name, seed).token_losses(VOCABULARY.encode(filled), images)
    losses = losses.reshape(len(BLANKS), len(FILLERS), -1)
    if name == "masked":
        # Its own prediction at the blank.
        losses = np.stack([own[:, at + 1, None] for own, (_, at) in zip(losses, BLANKS, strict=True)])
    return log_softmax(-losses.sum(axis=2), axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*COUNTED, "cbow", "lstm", "captioning", "transformer", "masked", "gru"])
def test_a_search_equals_scoring_whole_sentences(name, monkeypatch):
    monkeypatch.setattr(blank_search, "_LARGEST_TABLE", 25 * len(VOCABULARY))
    found = model(name).cloze_search().verdicts(BLANKS, FILLERS, log_shares)
    np.testing.assert_allclose(found, by_brute_force(name), atol=3e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "packed"),
    [
        ("captioning", True),
        *((name, False) for name in ("captioning", "transformer", "masked", "cbow", "gru")),
    ],
)
def test_an_ensemble_searches_for_all_its_seeds(name, packed, take_shortcuts, monkeypatch):
    images = np.random.default_rng(0).normal(size=(len(BLANKS), 5)) if name == "captioning" else None
    expected = [by_brute_force(name, seed, images) for seed in range(3)]
    take_shortcuts()
    ensemble, done = random_ensemble(name, range(3), hardware(2, packed, seeds_at_once=3)), []
    monkeypatch.setattr("jaxchild.scoring.our_models.progress_bar", lambda *_: nullcontext(done.append))
    found = ensemble.verdicts(BLANKS, FILLERS, log_shares, images)
    np.testing.assert_allclose(found, expected, atol=3e-4)
    assert sum(done) == len(BLANKS)


@pytest.fixture(params=["lstm", "wide lstm", "transformer", "gru"])
def causal(request, monkeypatch):
    """One model for each way of setting fillers aside."""
    if request.param == "wide lstm":
        monkeypatch.setattr(tiles, "_WIDEST", 0)
    return request.param.split()[-1]


def test_dropping_fillers_keeps_every_answer_and_the_bound(causal):
    fillers = {word: ("noun", "verb")[number % 2] for number, word in enumerate(WORDS)}
    clozes = (
        Cloze(0, tokens, row % len(tokens), "noun") for row, tokens in enumerate(random_sentences(30, 5))
    )
    cloze_set, own = ClozeSet(tuple(clozes), fillers), model(causal)
    fast, slow = (
        score_clozes(cloze_set, score).answers for score in (own.cloze_search(), sentence_scorer(own))
    )
    assert 0 < max(answer.error_bound for answer in fast) <= 0.05
    for found, expected in zip(fast, slow, strict=True):
        assert found.predicted == expected.predicted
        assert abs(found.noun_probability - expected.noun_probability) <= found.error_bound + 1e-4


def test_every_partial_loss_is_a_lower_bound(causal):
    def at_random(number, filling):
        random, history = np.random.default_rng(number), [filling.losses.copy()]
        while not filling.exact.all():
            yield np.flatnonzero(~filling.exact & (random.random(60) < 0.5))
            history.append(filling.losses.copy())
        return np.array(history)

    histories = model(causal).cloze_search().verdicts(BLANKS, FILLERS, at_random)
    for history, expected in zip(histories, by_brute_force(causal), strict=True):
        assert len(history) > 3 and (np.diff(history, axis=0) > -1e-4).all()
        np.testing.assert_allclose(log_softmax(-history[-1]), expected, atol=3e-4)


def test_planes_touch_the_losses_of_the_fillers_that_gave_them():
    def gaps(_, filling):
        yield np.arange(60)
        assert not filling.exact.any()
        bounds = filling.losses.copy()
        yield from finish(filling, np.arange(60))
        return filling.losses - bounds

    found = np.array(model("lstm").cloze_search().verdicts(BLANKS, FILLERS, gaps))
    np.testing.assert_allclose(found[:, [0, 7, 15, 22, 30, 37, 45, 52]], 0, atol=2e-4)
    assert found.min() > -2e-4 and found.max() > 0.1


def test_a_blank_may_outgrow_a_workspace_but_not_a_model(monkeypatch):
    own, tokens = model("lstm"), SENTENCE * 11
    fast, slow = (
        top_fillers(score, tokens, 1, WORDS) for score in (own.cloze_search(), sentence_scorer(own))
    )
    assert dict(fast) == pytest.approx(dict(slow), rel=1e-3)
    monkeypatch.setattr(tiles, "_WIDEST", 0)
    assert dict(top_fillers(own.cloze_search(), tokens, 1, WORDS)) == pytest.approx(dict(slow), rel=1e-3)
    with pytest.raises(InputError, match=r"model\.positions=32"):
        top_fillers(model("masked").cloze_search(), SENTENCE * 5, 2, WORDS)


@pytest.mark.parametrize("name", ["kneser_ney", "captioning"])
def test_an_ensembles_clozes_are_those_of_its_model_with_each_utterances_image(name, tmp_path):
    fillers = {word: ("noun", "verb")[number % 2] for number, word in enumerate(WORDS)}
    clozes = (Cloze(1, WORDS[:3], 0, "noun"), Cloze(-1, WORDS[4:7], 2, "noun"))
    own, images = model(name), np.random.default_rng(0).normal(size=(2, 5))
    ensemble = own._ensemble()
    ensemble.cache = ScoreCache(tmp_path)
    shares = ensemble.noun_shares(ClozeSet(clozes, fillers), 0.0, images)[0]
    likeliest = ensemble.likeliest_fillers(clozes, WORDS, images)[0]
    for place, image in enumerate([images[1] if name == "captioning" else None, None]):
        search, cloze = own.cloze_search(image), clozes[place]
        [answer] = score_clozes(ClozeSet((cloze,), fillers), search, tolerance=0.0).answers
        np.testing.assert_allclose(shares[2 * place], [answer.noun_probability, 0], atol=1e-5)
        expected = [
            (WORDS.index(word), p) for word, p in top_fillers(search, cloze.tokens, cloze.position, WORDS)
        ]
        np.testing.assert_allclose(likeliest[place], expected, atol=1e-5)
