import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxchild import InputError, Vocabulary
from jaxchild.data.vocabulary import EOS, PAD, SOS, SPECIAL_WORDS, UNK


def test_order_is_falling_count_then_string_order_and_rare_words_go():
    vocabulary = Vocabulary.from_sentences([["b", "a", "c", "c", "<unk>"]] * 3 + [["rare", "rare"]])
    assert vocabulary.words == (*SPECIAL_WORDS, "c", "a", "b")


def test_a_long_utterance_loses_its_eos():
    fits, cut = Vocabulary([*SPECIAL_WORDS, "a"]).encode([["a"] * 23, ["a"] * 24], 25).tolist()
    assert fits == [SOS, *[4] * 23, EOS]
    assert cut == [SOS, *[4] * 24]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from([*"abcd", *SPECIAL_WORDS]), max_size=6), min_size=1, max_size=6))
def test_every_token_keeps_its_place_and_text_cannot_forge_a_special_id(sentences):
    vocabulary = Vocabulary.from_sentences(sentences, min_count=2)
    for sentence, row in zip(sentences, vocabulary.encode(sentences).tolist(), strict=True):
        words = [vocabulary.words.index(word) if word in vocabulary else UNK for word in sentence]
        assert row == [SOS, *words, EOS] + [PAD] * (len(row) - len(words) - 2)
        assert not {PAD, SOS, EOS} & set(words)


def test_a_string_is_not_taken_for_a_list_of_letters():
    with pytest.raises(InputError, match="list of tokens"):
        Vocabulary(SPECIAL_WORDS).encode(["look here"])


@pytest.mark.parametrize(("child", "size"), [("eve", 983), ("sarah", 2020)])
def test_reference_vocabulary_sizes(shared, child, size):
    records = json.loads((shared / "data" / "splits" / child / "train.json").read_text())["data"]
    assert len(Vocabulary.from_sentences(record["utterance"].split() for record in records)) == size
