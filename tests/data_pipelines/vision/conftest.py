from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.vision import conversion
from jaxchild.vision.resnext import Architecture
from tests.jaxchild.vision.reference import random_tensors

TINY = Architecture("tiny", groups=2, group_width=2, stem_width=4, blocks=(1,))


@pytest.fixture
def tiny(monkeypatch):
    """A state dict of a network small enough to run on whole frames, which the converter then accepts."""
    monkeypatch.setattr(conversion, "RESNEXT50", TINY)
    return random_tensors(TINY)


@pytest.fixture
def weights(tiny, tmp_path):
    save_file(tiny, tmp_path / "tiny.safetensors")
    return str(tmp_path / "tiny.safetensors")


@pytest.fixture(scope="session")
def film():
    """Write a video whose pictures, or grey levels, appear at the given milliseconds."""

    def film(path, pictures, milliseconds, codec="libx264", aspect=None):
        frames = [np.full((48, 64, 3), p, np.uint8) if np.isscalar(p) else p for p in pictures]
        path.parent.mkdir(parents=True, exist_ok=True)
        with av.open(str(path), "w") as container:
            options = {"sc_threshold": "0"} if codec == "libx264" else {"qmax": "2"}
            stream = container.add_stream(codec, rate=25, options={"g": "7", **options})
            stream.height, stream.width = frames[0].shape[:2]
            if codec == "libx264":
                stream.codec_context.time_base = Fraction(1, 1000)
            if aspect:
                stream.codec_context.sample_aspect_ratio = aspect
            for pixels, time in zip(frames, milliseconds, strict=True):
                frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
                frame.pts, frame.time_base = int(time), Fraction(1, 1000)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path

    return film


@pytest.fixture
def album(tmp_path):
    """A prepared corpus of six images with two captions each; the last two images are held out."""
    random = np.random.RandomState(0)
    (tmp_path / "images").mkdir()
    utterances = []
    for number, split in enumerate(["train"] * 4 + ["val", "test"]):
        pixels = random.randint(0, 256, (4, 4, 3)).astype(np.uint8)
        Image.fromarray(pixels).resize((224, 224)).save(
            tmp_path / "images" / f"{number}.png", compress_level=0
        )
        for words in (("<b>thing</b>", str(number)), ("café", "!")):
            utterances.append(Utterance(words, split, images=(f"{number}.png",)))
    Corpus(tuple(utterances), "album", provenance={"folders": [str(tmp_path)]}).save(tmp_path / "album")
    return tmp_path / "album"
