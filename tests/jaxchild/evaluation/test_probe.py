"""Probes, on states whose content is known."""

from collections import Counter

import numpy as np
import pytest

from jaxchild import InputError, Utterance
from jaxchild.evaluation import probe_answers, probe_items


def test_a_probe_reads_a_shared_direction_but_cannot_remember_words():
    generator = np.random.default_rng(0)
    words = np.repeat(np.arange(200), 3)
    # Four in five are nouns, and each word's own vector says nothing of its class.
    is_verb = words % 5 == 0
    labels, states = np.where(is_verb, "verb", "noun"), generator.normal(size=(200, 300))[words]

    def balanced_accuracy(states, groups):
        is_right = np.equal(probe_answers(states, labels, list(groups)), labels)
        return (is_right[is_verb].mean() + is_right[~is_verb].mean()) / 2

    assert balanced_accuracy(states, words) == pytest.approx(0.5, abs=0.1)
    assert balanced_accuracy(states, range(len(words))) > 0.95, "split by token, it does remember"
    assert balanced_accuracy(states + is_verb[:, None], words) > 0.95
    with pytest.raises(InputError, match="finite vector"):
        probe_answers(states[1:], labels, words)


def test_items_point_at_their_words_and_keep_a_lemma_together():
    def said(number, ending, value):
        tokens, features = ("the", f"w{number}{ending}"), ("Number=Sing,Plur", f"Case=Nom|Number={value}")
        return Utterance(tokens, "val", lemmas=("the", f"w{number}"), features=features)

    forms = [("", "Sing"), ("s", "Plur")] * 5
    utterances = [said(number, *form) for number in range(300) for form in forms] + [said(0, "d", "Dual")]
    known = {word for each in utterances for word in each.tokens} - {"w1", "w1s"}
    items = probe_items(utterances, "Number", known)
    flat = [word for sentence in items.sentences for word in sentence]
    assert [flat[place] for place in items.places] == items.words and known.issuperset(items.words)
    assert items.labels == ["Plur" if word.endswith("s") else "Sing" for word in items.words]
    assert items.groups == [word.removesuffix("s") for word in items.words]
    assert Counter(Counter(items.words).values()) == {3: 400}
    with pytest.raises(InputError, match="two labels"):
        probe_items(utterances, "Case", known)
