"""The six-way choice, and the tense task's verdicts."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from jaxchild import InputError, Vocabulary
from jaxchild.evaluation import judge_tense, read_six_way, score_six_way, six_way_items
from jaxchild.evaluation.six_way import NAMES

WORDS = (
    "the these boy boys dogs who that can do is are have sleep sleeping slept play playing see seeing seen ?"
)
VOCABULARY = Vocabulary.from_sentences([WORDS.split()], 1)
AUXILIARIES = {"can": ("sleep", "play", "see"), "do": ("sleep", "play", "see"), "have": ("slept", "seen")}
AUXILIARIES |= dict.fromkeys(("is", "are"), ("sleeping", "playing", "seeing"))
ITEMS = six_way_items(VOCABULARY)


def assert_is_six_way(item):
    """Rebuild every question from the one that deletes nothing and fronts the main auxiliary."""
    main, *said = item[5]
    first = item[2][0]
    second = next(at for at, word in enumerate(item[4][1:]) if word != said[at])
    places = said.index(first), second
    assert (
        first != main == said[second] and places[0] < places[1] and {"who", "that"} & set(said[: places[0]])
    )
    rests = [said[:place] + said[place + 1 :] for place in places] + [said]
    assert list(item) == [(word, *rest) for word in (first, main) for rest in rests]
    return said, places


def test_made_items_use_known_words_in_their_right_forms_and_favour_no_auxiliary():
    assert len(ITEMS) == len(set(ITEMS)) == 500
    for item in ITEMS:
        said, places = assert_is_six_way(item)
        assert all(word in VOCABULARY for word in said) and all(
            said[at + 1] in AUXILIARIES[said[at]] for at in places
        )
        assert not {said[at] for at in places} & ({"do", "are", "have"} if said[1] == "boy" else {"is"})
    assert Counter(item[0][0] for item in ITEMS) == Counter(item[3][0] for item in ITEMS)
    with pytest.raises(InputError, match="too few words"):
        six_way_items({"the", "boy"})


def test_the_authors_items_have_the_same_form(shared, tmp_path):
    items = read_six_way(shared / "data/yedetore2023/six_way.tsv")
    assert len(items) == 1000 and " ".join(items[0][4]) == "would the animals that can draw work ?"
    for item in items:
        assert_is_six_way(item)
    (tmp_path / "items.csv").write_text(",".join(NAMES) + "\n" + ",".join(["can he go"] * 6))
    with pytest.raises(InputError, match=r"items.csv:2: an item needs six different"):
        read_six_way(tmp_path / "items.csv")


def shares(token_losses):
    return score_six_way(ITEMS, SimpleNamespace(vocabulary=VOCABULARY, token_losses=token_losses)).mean(
        axis=0
    )


def test_losses_count_per_token_from_the_second_word_to_the_question_mark():
    def flat_but_for_the_ends(ids):
        losses = np.ones(ids.shape)
        losses[:, 1], losses[ids == 3] = np.arange(len(ids)), np.arange(len(ids))
        return losses

    np.testing.assert_allclose(shares(flat_but_for_the_ends), 1 / 6)
    # One dear token weighs least in the longest questions.
    assert shares(lambda ids: 1.0 + (ids == VOCABULARY.id("?"))).tolist() == [0, 0, 0.5, 0, 0, 0.5]
    right = set(map(bytes, VOCABULARY.encode([each for item in ITEMS for each in item])[4::6]))
    assert shares(lambda ids: np.array([[2.0 - (bytes(row) in right)] * len(row) for row in ids]))[4] == 1


@pytest.mark.parametrize(
    ("output", "verdict"),
    [
        ("my yak who amuses the newts swims .", "subject"),
        ("her ravens that admire my yak swims .", "subject"),
        ("my yak who amuses the newts swim .", "nearest"),
        ("my yak who amuses the newts swam .", "other"),
        ("my yak who amuses the newts waits .", "other"),
        ("my yak by the newts swims .", "other"),
        ("", "other"),
    ],
)
def test_a_tense_verdict_needs_the_parts_of_speech_and_the_main_verb(output, verdict):
    assert judge_tense("my yak who amuses the newts swims .", output) == verdict
