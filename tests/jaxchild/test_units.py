import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxchild import InputError, Vocabulary
from jaxchild.config import load_config
from jaxchild.data.units import Units
from jaxchild.data.vocabulary import EOS, UNK

TEXT = [
    line.split() for line in ("the dogs bark", "the dog <unk> barks", "<eos>a <eos>a <0x20>b <0x20>b") * 2
]
UNITS = {kind: Units.fitted(TEXT, kind) for kind in ("subwords", "characters")}
_WORD = st.text(st.characters(exclude_characters=" ", exclude_categories=["Cs"]), min_size=1, max_size=6)
_WORD |= st.sampled_from(["dog", "barks", "<unk>", "<eos>", "<pad>", "<eos>a", "<0x20>", "<0x20>b"])


@pytest.mark.parametrize("kind", UNITS)
@settings(max_examples=60, deadline=None, derandomize=True)
@given(sentences=st.lists(st.lists(_WORD, max_size=5), max_size=3), most=st.sampled_from([None, 3, 5]))
def test_any_words_come_back_and_are_cut_and_summed_as_whole_words_are(kind, sentences, most):
    units, closed = UNITS[kind], Vocabulary.from_sentences(sentences, 1)
    ids, word_ids = units.encode(sentences, most), closed.encode(sentences, most)
    kept = [each[: most - 1] if most else each for each in sentences]
    assert [units.decode(row) for row in ids] == kept
    assert (ids == EOS).sum(axis=1).tolist() == (word_ids == EOS).sum(axis=1).tolist()
    lengths = (word_ids > 0).astype(int)
    for row, words in zip(lengths, kept, strict=True):
        row[1 : 1 + len(words)] = [len(units.ids([word])) for word in words]
    np.testing.assert_array_equal(units.by_word(np.ones(ids.shape), ids, most), lengths)


def test_units_mark_the_end_and_fall_back_to_bytes():
    def spelled(kind, word):
        return [UNITS[kind].words[each] for each in UNITS[kind].ids([word])]

    assert spelled("subwords", "dogs") == ["dogs "]
    assert spelled("characters", "god") == ["g", "o", "d "]
    assert spelled("characters", "dé") == ["d", "<0xC3>", "<0xA9>", "<0x20>"]
    assert UNITS["characters"].ids(["<unk>"]) == (UNK,)
    assert ["dog" in UNITS["subwords"], "god" in UNITS["subwords"], "d" in UNITS["subwords"]] == [1, 0, 0]
    with pytest.raises(InputError, match="holds a space"):
        UNITS["subwords"].encode([["the dog"]])


def test_the_size_is_kept_or_reduced_or_refused():
    least = len(UNITS["characters"])
    assert len(Units.fitted(TEXT, "subwords", least + 3)) == least + 3
    assert Units.fitted(TEXT, "subwords", 2**31 - 1) == UNITS["subwords"]
    with pytest.raises(InputError, match=f"take {least} ids"):
        Units.fitted(TEXT, "subwords", least)


def test_every_process_fits_the_same_units_despite_ties():
    code = """
from itertools import product
from jaxchild.data.units import Units
print(Units.fitted([list(map("".join, product("abcde", repeat=3)))] * 2, "subwords", 320).as_stored())
"""
    printed = {subprocess.check_output([sys.executable, "-c", code]) for _ in range(2)}
    assert len(printed) == 1


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("lstm", {"data.vocabulary_size": 500}, "set data.min_count"),
        ("lstm", {"data.units": "characters", "data.vocabulary_size": 500}, "only with data.units=subwords"),
        ("bigram", {"data.units": "subwords", "data.min_count": 1}, "only with whole words"),
        ("contrastive", {"data.units": "subwords"}, "needs a language model"),
        ("encoder_decoder", {"data.units": "characters"}, "needs a language model"),
    ],
)
def test_settings_that_the_units_do_not_use_are_refused(preset, changes, message):
    with pytest.raises(InputError, match=message):
        load_config(preset, changes)


def test_characters_get_more_positions_unless_they_are_set():
    characters = {"data.units": "characters"}
    assert load_config("transformer", characters).model.positions == 512
    assert load_config("transformer", characters | {"model.positions": 128}).model.positions == 128
