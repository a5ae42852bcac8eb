import json
from dataclasses import replace

import numpy as np
import pytest

from data_pipelines.vision.store import StoreWriter
from jaxchild.data.corpus import Corpus, Utterance, load_corpus
from jaxchild.data.features import Features, load_features
from jaxchild.errors import InputError

CORPUS = Corpus(
    (
        Utterance(("a", "ball"), "train", session="one", start=1, end=2.0),
        Utterance(("a", "cat"), "val", images=("cat.jpg",)),
        Utterance(("oh",), "test"),
    ),
    "toy",
)
VECTORS = np.arange(24.0).reshape(3, 2, 4)
SPANS = np.array([[0, 2], [2, 1], [0, 0]])


def stored(folder, vectors=VECTORS):
    CORPUS.save(folder)
    writer = StoreWriter(folder, (2, 4), {}, overwrite=False)
    writer.append(vectors, "toy")
    writer.finish(CORPUS, SPANS, np.ones(4), {"name": "toy", "synthetic": True}, {})
    return folder


def test_a_store_is_mapped_read_only_and_its_fingerprint_follows_the_vectors(tmp_path):
    features = load_features(stored(tmp_path / "a"), load_corpus(tmp_path / "a"))
    assert isinstance(features.vectors, np.memmap) and not features.vectors.flags.writeable
    np.testing.assert_array_equal(features.vectors, VECTORS)
    np.testing.assert_array_equal(features.spans, SPANS)
    assert load_features(stored(tmp_path / "b"), CORPUS).fingerprint == features.fingerprint
    other = stored(tmp_path / "c", VECTORS + (VECTORS == 13))
    assert load_features(other, CORPUS).fingerprint != features.fingerprint


@pytest.mark.parametrize(
    "change",
    [{"tokens": ("a", "dog")}, {"split": "test"}, {"start": 1.2}, {"session": "two"}, {"images": ("a.jpg",)}],
)
def test_features_of_another_corpus_are_refused(tmp_path, change):
    other = replace(CORPUS, utterances=(replace(CORPUS.utterances[0], **change), *CORPUS.utterances[1:]))
    with pytest.raises(InputError, match="another corpus"):
        load_features(stored(tmp_path / "c"), other)


def test_tagging_a_corpus_again_keeps_its_features(tmp_path):
    tagged = tuple(replace(u, tags=("other",) * len(u.tokens)) for u in CORPUS.utterances)
    assert len(load_features(stored(tmp_path / "c"), replace(CORPUS, utterances=tagged)).vectors) == 3


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "vectors.npy").write_bytes((f / "vectors.npy").read_bytes()[:-2]), "cut short"),
        (lambda f: (f / "mean.npy").write_bytes(b""), "cut short"),
        (lambda f: np.save(f / "vectors.npy", VECTORS.astype(np.float16)[::-1]), "checksum"),
        (lambda f: (f / "spans.npy").unlink(), "cut short"),
        (lambda f: np.save(f / "spans.npy", SPANS[::-1]), "not those"),
        (lambda f: np.save(f / "vectors.npy", np.full((3, 2, 4), np.inf, np.float16)), "float16's limit"),
        (lambda f: (f / "features.json").write_text(json.dumps({"format": 99})), "Upgrade"),
        (lambda f: f.rename(f.with_name("features.unfinished")), "unfinished"),
        (lambda f: f.rename(f.with_name("elsewhere")), "no image features"),
    ],
)
def test_a_damaged_store_is_refused(tmp_path, damage, message):
    damage(stored(tmp_path / "c") / "features")
    with pytest.raises(InputError, match=message):
        load_features(tmp_path / "c", CORPUS)


def test_overflow_is_never_stored(tmp_path):
    with pytest.raises(InputError, match="65,504"):
        stored(tmp_path / "c", VECTORS * 1e4)
    assert not (tmp_path / "c" / "features").exists()


def test_spans_must_lie_within_the_vectors():
    with pytest.raises(InputError, match="outside the 3 frames"):
        Features(VECTORS.astype(np.float16), np.ones(4, np.float16), np.array([[2, 2]]), {}, "")


def test_damaged_unfinished_features_are_not_resumed(tmp_path):
    def resumed():
        return StoreWriter(tmp_path, (2, 4), {}, overwrite=False)

    for frames in (VECTORS[:1], VECTORS[1:]):
        writer = resumed()
        writer.append(frames, "toy")
        writer.checkpoint({"done": 1})
    assert resumed().frames == 3
    vectors = tmp_path / "features.unfinished/vectors.npy"
    vectors.write_bytes(vectors.read_bytes()[:-4] + bytes(4))
    with pytest.raises(InputError, match=r"vectors\.npy is damaged"):
        resumed()
