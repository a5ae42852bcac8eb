"""Results in words from models of subwords and characters, against brute force."""

import math
from functools import cache
from itertools import product

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from jaxchild import InputError, TrainedModel, Vocabulary
from jaxchild.data.units import Units
from jaxchild.data.vocabulary import SOS
from jaxchild.evaluation import score_clozes, sentence_scorer, top_fillers
from jaxchild.evaluation.cloze import Cloze, ClozeSet
from jaxchild.models.network import abstract_network
from jaxchild.models.ngram import KneserNey
from jaxchild.scoring.unknown_words import spelling_losses
from tests.jaxchild.scoring.random_models import SETTINGS

TEXT = [line.split() for line in ("ab ab ba", "a abb b", "ab ba <unk>")]
VOCABULARIES = {"words": Vocabulary.from_sentences(TEXT, 1)}
VOCABULARIES |= {kind: Units.fitted(TEXT, kind) for kind in ("subwords", "characters")}


@cache
def model(name, units):
    vocabulary = VOCABULARIES[units]
    if name == "kneser_ney":
        return TrainedModel(KneserNey.of(vocabulary.encode(TEXT), len(vocabulary)), vocabulary)
    settings = SETTINGS[name].architecture.for_data(SETTINGS[name], None, vocabulary)
    random, shapes = np.random.default_rng(0), abstract_network(settings, len(vocabulary))
    weights = jax.tree.map(lambda leaf: random.normal(0, 0.6, leaf.shape).astype(np.float32), shapes)
    return TrainedModel(weights, vocabulary)


@pytest.mark.parametrize(("name", "units"), list(product(["lstm", "kneser_ney"], VOCABULARIES)))
def test_a_words_probability_is_the_sum_over_all_strings_that_start_with_it(name, units):
    own, vocabulary = model(name, units), VOCABULARIES[units]
    start = (SOS, *vocabulary.ids(["ba"]))
    # Every way to go on for three ids, in which the last may be any id at all. No word below takes more.
    letters = [each for each, unit in enumerate(vocabulary.words) if set(unit) <= set("ab ")]
    rows = np.array([(*start, *two) for two in product(letters, repeat=2)])
    chances = log_softmax(own.logits(rows).astype(float), axis=-1)[:, -3:]
    totals = {}
    for row, (first, second, third) in zip(rows.tolist(), chances, strict=True):
        for last in np.flatnonzero(np.isfinite(third)).tolist():
            ids = [*row[-2:], last]
            word = tuple(ids[: 1 + next((at for at in range(3) if ids[at] < vocabulary.first_inner), 3)])
            totals.setdefault(word, []).append(first[ids[0]] + second[ids[1]] + third[last])
    words = ["a", "ab", "ba", "abb"] if units == "words" else ["a", "ab", "bb", "abb", "aaa"]
    for word, score in zip(words, own.score([["ba", word] for word in words]), strict=True):
        ids = vocabulary.ids([word])
        # After a word of one id, the strings above go on only with letters. The others are added here.
        alone = log_softmax(own.logits(np.array([(*start, ids[0])])).astype(float), axis=-1)[0, -2:]
        others = [alone[0, ids[0]] + logsumexp(np.delete(alone[1], letters))] if len(ids) == 1 else []
        assert score.tokens == ("ba", word, "<eos>")
        assert score.losses[1] == pytest.approx(-logsumexp([*totals[ids], *others]), abs=1e-4)


@pytest.mark.parametrize("name", ["masked", "cbow"])
@pytest.mark.parametrize("shortcut", [False, True])
def test_a_model_that_sees_both_sides_is_blind_to_the_rest_of_the_word(name, shortcut, take_shortcuts):
    if shortcut:
        take_shortcuts()
    own = model(name, "characters")
    ids = own.vocabulary.encode(
        [["a", "aab", "b"], ["a", "aba", "b"], ["a", "aab", "a"], ["a", "a", "ab", "b"]]
    )
    losses = own.token_losses(ids)
    assert losses[0, 2] == pytest.approx(losses[1, 2], abs=1e-5)
    assert abs(losses[0, 2] - losses[2, 2]) > 1e-4
    chances = log_softmax(own.logits(ids), axis=-1)
    expected = -np.take_along_axis(chances[:, :4], ids[:, 1:5, None], axis=2)[..., 0]
    np.testing.assert_allclose(losses[:, 1:5], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["lstm", "kneser_ney"])
def test_the_search_for_fillers_of_several_units_agrees_with_whole_sentences(name):
    own = model(name, "characters")
    words = ["".join(each) for size in range(1, 6) for each in product("ab", repeat=size)]
    fillers = {word: "noun" if word[-1] == "a" else "verb" for word in words}
    clozes = [Cloze(0, ("ab", "ba", "a", "abb"), at, "noun") for at in range(4)]
    fast, exact = (
        score_clozes(ClozeSet(tuple(clozes), fillers), way, 0.01).answers
        for way in (own.cloze_search(), sentence_scorer(own))
    )
    for ours, theirs in zip(fast, exact, strict=True):
        assert abs(ours.noun_probability - theirs.noun_probability) <= ours.error_bound + 1e-5 < 0.0101
    ours, theirs = (
        top_fillers(way, ["é", "_", "b"], 1, words, 3) for way in (own.cloze_search(), sentence_scorer(own))
    )
    assert dict(ours) == pytest.approx(dict(theirs), abs=1e-5)


@pytest.mark.parametrize("name", ["lstm", "kneser_ney"])
def test_fillers_of_one_subword_stand_among_words_of_several(name):
    own, blank = model(name, "subwords"), (["abba", "_", "bbb"], 1, ["ab", "ba", "a"])
    assert len(own.vocabulary.ids(blank[2])) == 3
    expected = dict(top_fillers(sentence_scorer(own), *blank))
    assert dict(top_fillers(own.cloze_search(), *blank)) == pytest.approx(expected, abs=1e-5)


def test_states_next_words_and_samples_are_in_words():
    own = model("lstm", "characters")
    (states, none), table = own.hidden_states([["abb", "é", "a"], []], layer=0), own.embeddings
    np.testing.assert_array_equal(
        states, table[[own.vocabulary.words.index(e) for e in ("b ", "<0x20>", "a ")]]
    )
    assert not len(none)
    with pytest.raises(InputError, match="layers 0 to 1"):
        own.hidden_states(["a"], layer=2)
    ranked = dict(own.next_words(["a"], 99))
    assert set(ranked) == {"ab", "ba", "a", "abb", "b", "<unk>", "<eos>"}
    assert ranked["abb"] == pytest.approx(math.exp(-own.score([["a", "abb"]])[0].losses[1]), rel=1e-4)
    counted = model("kneser_ney", "characters")
    samples = counted.sample(40, prefix=["ab"], max_tokens=3)
    assert max(map(len, samples)) == 3 and {each[0] for each in samples} == {"ab"}
    assert ["ab", "ab", "ba"] in samples and samples[:5] == counted.sample(5, prefix=["ab"], max_tokens=3)


def test_a_sentence_that_is_too_long_is_named_and_counted():
    own, sentences = model("transformer", "characters"), [["a" * 23], ["b" * 24], ["ab"] * 13]
    assert own._ensemble().fits(sentences).tolist() == [True, False, False]
    with pytest.raises(InputError, match=r"2 of the .* 23 characters .* 'ab ab .*positions=28"):
        own.score(sentences)


def test_spelling_unknown_words_is_a_probability_distribution():
    vocabulary = Vocabulary.from_sentences(TEXT, 2)
    words = ["".join(each) for size in range(1, 11) for each in product("ab", repeat=size)]
    unknown = [[word] for word in words if word not in vocabulary]
    (mark, known, strange), losses = np.split(
        spelling_losses(vocabulary, TEXT, [["<unk>"], ["ab"], ["é"], *unknown]), [3]
    )
    # One of the four unknown tokens of training is the transcript's own.
    assert (mark, known) == (pytest.approx(-math.log(2 / 6)), 0) and 10 < strange < np.inf
    assert 0.2 < np.exp(-losses).sum() < 4 / 6
    # The speller, counted with one row for each word.
    size, spelled = 262, Vocabulary(["<pad>", "<unk>", "<sos>", "<eos>", "a", "b"])
    speller = KneserNey.of(
        spelled.encode([list(each) for each in ("a", "ab", "abb", "b", "ba")]), size, order=5
    )
    expected = speller.token_losses(spelled.encode([list(word) for (word,) in unknown])).sum(axis=1)
    np.testing.assert_allclose(losses, expected - math.log(4 / 6))
    assert not spelling_losses(VOCABULARIES["subwords"], TEXT, unknown).any()
