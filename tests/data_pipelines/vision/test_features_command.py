import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from data_pipelines import open_features, vision
from data_pipelines.features import features
from data_pipelines.prepare import prepare
from data_pipelines.vision import extraction
from data_pipelines.vision.weights import load_encoder
from jaxchild.data.corpus import Corpus, Utterance, load_corpus
from jaxchild.errors import InputError
from jaxchild.vision.resnext import encode

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def opened(folder):
    return open_features(str(folder), load_corpus(folder))


def assert_encodes(found, weights, pictures):
    expected = np.array(list(encode(load_encoder(weights)[0], pictures)))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


def test_each_caption_gets_its_image_and_the_mean_is_of_training_pixels(album, weights):
    features(album, weights, views=2)
    found = opened(album)
    pictures = np.array([Image.open(album.parent / f"images/{number}.png") for number in range(6)])
    assert found.spans.tolist() == [[number // 2, 1] for number in range(12)]
    assert_encodes([*found.vectors[:, 0], found.mean], weights, [*pictures, pictures[:4].mean(axis=0)])
    assert len(np.unique(found.vectors.reshape(18, -1), axis=0)) == 18
    page = (album / "contact-sheet.html").read_text(encoding="utf-8")
    assert page.count("<img") == 6 and "&lt;b&gt;thing" in page and "<b>" not in page


def test_python_encodes_as_the_command_does_and_prints_nothing(album, weights, capsys):
    assert vision.features(album, preview=True) is None
    made = vision.features(str(album), Path(weights), views=1, seed=2, media=album.parent / "images")
    assert capsys.readouterr() == ("", "")
    features(album, weights, views=1, seed=2, overwrite=True)
    assert opened(album).fingerprint == made.fingerprint


def test_missing_and_damaged_images_are_counted_and_the_rest_keep_their_rows(album, weights, capsys):
    (album.parent / "images/1.png").unlink()
    (album.parent / "images/2.png").write_text("not a picture")
    features(album, weights, views=0)
    found = opened(album)
    assert found.spans[::2].tolist() == [[0, 1], [0, 0], [0, 0], [1, 1], [2, 1], [3, 1]]
    assert_encodes(found.vectors[1], weights, [np.asarray(Image.open(album.parent / "images/3.png"))])
    printed = capsys.readouterr().out
    assert "2  image not found" in printed and "2  image damaged" in printed and "train 4 of 8" in printed


def test_losing_many_frames_is_refused_and_accepting_that_repeats_no_work(album, weights, monkeypatch):
    for number in range(3):
        (album.parent / f"images/{number}.png").write_text("not a picture")
    with pytest.raises(InputError, match=r"6 of 12 utterances .* more than 10%.*0\.png.*--max-lost"):
        features(album, weights, views=0)
    monkeypatch.setattr(extraction, "read_frames", None)
    features(album, weights, views=0, max_lost=50)
    assert opened(album).spans[::2, 1].tolist() == [0, 0, 0, 1, 1, 1]
    for number in range(3):
        (album.parent / f"images/{number}.png").unlink()
    with pytest.raises(InputError, match=r"6 of 12 utterances .* No image is called '0\.png'"):
        features(album, weights, overwrite=True)


def test_an_interrupted_run_resumes_to_the_same_store_and_loses_no_finished_one(album, weights, monkeypatch):
    (album.parent / "images/0.png").write_text("not a picture")
    features(album, weights, views=1)
    whole = (album / "features/features.json").read_text()
    with pytest.raises(InputError, match="--overwrite"):
        features(album, weights, views=1)

    real, asked = extraction.encode_clips, []

    def three_clips(network, clips, viewing):
        asked.append(len(clips))
        for number, result in enumerate(real(network, clips, viewing)):
            if number == 3:
                raise KeyboardInterrupt
            yield result

    monkeypatch.setattr(extraction, "encode_clips", three_clips)
    monkeypatch.setattr(extraction, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        features(album, weights, views=1, overwrite=True)
    assert opened(album).fingerprint == json.loads(whole)["fingerprint"]
    shutil.rmtree(album / "features")
    with (album / "features.unfinished/vectors.npy").open("ab") as stream:
        stream.write(b"half a frame" * 99)
    with pytest.raises(InputError, match="unfinished"):
        opened(album)
    with pytest.raises(InputError, match="other rotate"):
        features(album, weights, views=1, rotate=180)
    features(album, weights, views=1)
    assert asked == [6, 3]
    assert (album / "features/features.json").read_text() == whole


def test_video_frames_reach_their_utterances_and_a_time_past_the_end_is_counted(tmp_path, film, weights):
    film(tmp_path / "in/visit.mp4", range(0, 200, 20), range(0, 2000, 200))
    rows = "start,end,text\n1.0,1.4,late\n0.2,0.4,early\n1.6,3,last\n9,10,gone\n,,untimed\n"
    (tmp_path / "in/visit.csv").write_text(rows)
    prepare([str(tmp_path / "in")], tmp_path / "corpus")
    features(tmp_path / "corpus", weights, views=0)
    found = opened(tmp_path / "corpus")
    greys = np.arange(0, 200, 20)
    known = np.array(list(encode(load_encoder(weights)[0], [np.full((224, 224, 3), grey) for grey in greys])))
    seen = [greys[np.abs(known - vector).sum(axis=1).argmin()] for vector in found.vectors[:, 0]]
    assert [seen[first : first + count] for first, count in found.spans] == [
        [100, 120],
        [20],
        [160, 180],
        [],
        [],
    ]
    report = json.loads((tmp_path / "corpus/features/features.json").read_text())["report"]
    assert report["lost_all"] == {"time past the end": 1, "no time or image": 1}
    assert report["lost_some"] == {"time past the end": 1}


def test_a_real_clip_and_its_subtitles(shared, tmp_path, weights):
    prepare([str(shared / "data/video/friday.vtt")], tmp_path / "friday")
    features(tmp_path / "friday", weights, views=0)
    assert opened(tmp_path / "friday").spans[:, 1].tolist() == [4, 2, 7, 6, 8]


def test_requests_that_cannot_be_met(album, weights, monkeypatch):
    with pytest.raises(InputError, match=r"jaxchild prepare ud-childes .*\n.*jaxchild features"):
        open_features("ud-childes", load_corpus(album))
    with pytest.raises(InputError, match="90, 180"):
        features(album, weights, rotate=45)
    features(album, preview=True)
    assert not list(album.glob("features*"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": 10}))
    with pytest.raises(InputError, match="Make room"):
        features(album, weights)
    (album / "features").mkdir()
    with pytest.raises(InputError, match="not a feature store"):
        features(album, weights, overwrite=True)


def test_own_arrays_are_joined_by_id_and_not_by_order(album, tmp_path):
    numbers = [5, 99, 3, 0, 4, 1]
    vectors = np.array(numbers)[:, None] * [1.0, -1.0]
    np.savez(tmp_path / "mine.npz", vectors=vectors, ids=[f"/data/{n}.png" for n in numbers])
    features(album, arrays=tmp_path / "mine.npz")
    found = opened(album)
    assert [found.vectors[first, 0, 0] if count else None for first, count in found.spans[::2]] == [
        0,
        1,
        None,
        3,
        4,
        5,
    ]
    assert found.mean == pytest.approx([4 / 3, -4 / 3], abs=1e-3)
    assert "mean training vector" in found.encoder["mean"]

    np.save(tmp_path / "mine.npy", vectors)
    (tmp_path / "ids.txt").write_bytes("".join(f"{n}.png\r\n" for n in numbers).encode("utf-8-sig"))
    features(album, arrays=tmp_path / "mine.npy", ids=tmp_path / "ids.txt", overwrite=True)
    assert opened(album).fingerprint == found.fingerprint


def test_own_arrays_of_a_video_are_joined_by_time(tmp_path):
    times = [(1.0, 3.0), (3.2, 3.3), (4.9, None), (7.0, 8.0)]
    utterances = tuple(Utterance(("a",), "train", session="v", start=a, end=b) for a, b in times)
    Corpus(utterances, "toy").save(tmp_path / "c")
    seconds = np.array([5, 0, 3, 1, 2, 4])
    arrays = {"vectors": seconds[:, None, None] + np.zeros((1, 2, 3)), "mean": np.full(3, 9)}
    np.savez(tmp_path / "a.npz", ids=[f"v@{second}" for second in seconds], **arrays)
    features(tmp_path / "c", arrays=tmp_path / "a.npz")
    found = opened(tmp_path / "c")
    assert [found.vectors[a : a + n, 1, 0].tolist() for a, n in found.spans] == [[1, 2], [3], [5], []]
    assert found.mean.tolist() == [9, 9, 9]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": np.array(["0.png", "1.png"], object)}, "never loaded"),
        ({"ids": ["0.png", "0.png"]}, "ids 1 and 2 are both"),
        ({"ids": ["0.png"]}, "1 ids for 2 vectors"),
        ({"ids": [0, 1]}, "no list of text"),
        ({"ids": ["x.png", "y.png"]}, "no id belongs"),
        ({"vectors": [[1.0], [1e5]]}, r"'1\.png'.*65,504"),
        ({"vectors": [[np.nan], [1]]}, r"'0\.png'.*NaN"),
        ({"vectors": [1.0, 2.0]}, r"\[frame, width\]"),
        ({"mean": [1.0, 2.0]}, "'mean' must be"),
    ],
)
def test_bad_arrays(album, tmp_path, change, message):
    np.savez(tmp_path / "a.npz", **{"vectors": [[1.0], [2.0]], "ids": ["0.png", "1.png"]} | change)
    with pytest.raises(InputError, match=message):
        features(album, arrays=tmp_path / "a.npz")
    assert not (album / "features").exists()
