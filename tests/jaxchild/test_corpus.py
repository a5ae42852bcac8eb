import json
from dataclasses import replace

import pytest

from jaxchild import Corpus, InputError, Utterance, load_corpus

CORPUS = Corpus(
    (
        Utterance(("café", "\u2028", "."), "train", "MOT", "a", 18.5, 1.0, 2.5, ("noun", "other", "other")),
        Utterance(("hi",), "val"),
    ),
    "toy",
    tagger="a test",
)


def test_round_trip(tmp_path):
    CORPUS.save(tmp_path / "corpus")
    assert load_corpus(tmp_path / "corpus") == CORPUS


def test_fingerprint_follows_tokens_order_and_split_only():
    first, second = CORPUS.utterances
    changed = [
        (second, first),
        (replace(first, split="test"), second),
        (first, replace(second, tokens=("h", "i"))),
    ]
    assert len({replace(CORPUS, utterances=each).fingerprint for each in [*changed, (first, second)]}) == 4
    assert replace(CORPUS, name="other").fingerprint == CORPUS.fingerprint


def test_nothing_is_overwritten_unasked(tmp_path):
    CORPUS.save(tmp_path / "corpus")
    (tmp_path / "corpus" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        CORPUS.save(tmp_path / "corpus")
    with pytest.raises(InputError, match="not a prepared corpus"):
        CORPUS.save(tmp_path, overwrite=True)
    replace(CORPUS, name="new").save(tmp_path / "corpus", overwrite=True)
    assert load_corpus(tmp_path / "corpus").name == "new"
    assert (tmp_path / "corpus" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(("kept", "message"), [(-9, r"utterances\.jsonl:2"), (None, "cut short")])
def test_a_cut_file_is_refused(tmp_path, kept, message):
    CORPUS.save(tmp_path)
    lines = (tmp_path / "utterances.jsonl").read_bytes()
    (tmp_path / "utterances.jsonl").write_bytes(lines[: kept or lines.index(b"\n") + 1])
    with pytest.raises(InputError, match=message):
        load_corpus(tmp_path)


def test_a_newer_format_is_refused_by_name(tmp_path):
    CORPUS.save(tmp_path)
    (tmp_path / "corpus.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        load_corpus(tmp_path)
