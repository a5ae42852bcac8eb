import shutil
import socket

import numpy as np
import pytest

from data_pipelines import open_corpus, open_features
from data_pipelines.features import features
from data_pipelines.feed import load_tensorflow, load_tfds
from data_pipelines.package import package
from data_pipelines.vision import tfds
from jaxchild.errors import InputError


@pytest.fixture
def attempts(monkeypatch, tmp_path):
    """Every try at the network. None gets out: TFDS's bucket is a local folder, and sockets are stopped."""
    try:
        gcs = load_tfds().core.utils.gcs_utils
    except ModuleNotFoundError:
        pytest.skip("needs TensorFlow")
    tried = []

    def refuse(*arguments, **_):
        tried.append(arguments)
        raise OSError

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(gcs, "GCS_ROOT_DIR", str(tmp_path / "bucket"))
    monkeypatch.setattr(gcs, "exists", tried.append)
    monkeypatch.setattr(gcs, "_is_gcs_disabled", False)
    gcs.is_dataset_on_gcs("toy")
    assert tried.pop().name == "toy"  # so a look in the bucket would be seen
    load_tfds.cache_clear()
    return tried


@pytest.mark.slow
def test_a_package_is_read_by_tfds_and_by_us_without_the_network(
    album, tmp_path, attempts, monkeypatch, capsys
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    vectors = np.random.RandomState(0).normal(size=(5, 2, 3)).astype(np.float16)
    np.savez(tmp_path / "a.npz", vectors=vectors, ids=[f"{n}.png" for n in (0, 1, 3, 4, 5)])
    features(album, arrays=tmp_path / "a.npz")
    out = tmp_path / "tfds"
    capsys.readouterr()
    assert tfds.package(str(album), str(out)) == out
    assert capsys.readouterr().out == ""
    with pytest.raises(InputError, match="already holds"):
        package(album, out)

    dataset, info = load_tfds().load("jaxchild_corpus", data_dir=out, split="train", with_info=True)
    assert info.metadata["jaxchild"]["mean"] == pytest.approx(vectors[:3, 0].mean(axis=0), abs=2e-3)
    examples = {example["id"]: example for example in dataset.as_numpy_iterator()}
    assert sorted(examples) == list(range(8))
    assert examples[7]["tokens"].tolist() == ["café".encode(), b"!"]
    np.testing.assert_array_equal(examples[7]["vectors"], vectors[2:3], strict=True)
    assert examples[4]["vectors"].shape == (0, 2, 3)

    corpus = open_corpus(album)
    original = open_features(str(album), corpus)
    for folder in (out, out / "jaxchild_corpus/1.0.0"):
        assert open_corpus(folder) == corpus
        unpacked = open_features(str(folder), corpus)
        for name in ("vectors", "mean", "spans", "encoder", "fingerprint"):
            np.testing.assert_array_equal(getattr(unpacked, name), getattr(original, name))

    [copy] = (tmp_path / "cache/jaxchild/tfds").iterdir()
    (copy / "features/vectors.npy").write_bytes(b"damaged")
    assert open_features(str(out), corpus).fingerprint == original.fingerprint

    shutil.rmtree(tmp_path / "cache")
    [shard] = out.glob("*/*/*-train.*")
    shard.write_bytes(shard.read_bytes()[:-30])
    with pytest.raises(InputError, match="cut short"):
        open_corpus(out)
    assert not list((tmp_path / "cache/jaxchild/tfds").iterdir())
    assert attempts == []
    assert load_tensorflow().config.get_visible_devices("GPU") == []


def test_another_data_set_is_refused(tmp_path):
    (tmp_path / "dataset_info.json").write_text("{}")
    with pytest.raises(InputError, match="without jaxchild's metadata"):
        open_corpus(tmp_path)
