"""SYNTHETIC frames for the demo: drawn scenes of each utterance's nouns, and a small random encoder."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from jaxtyping import UInt8

from data_pipelines.demo import CATEGORIES, plural
from jaxchild.data.corpus import Corpus
from jaxchild.data.features import Features
from jaxchild.vision.resnext import Architecture, ResNeXt, encode

_ENCODER = Architecture("a small ResNet", groups=1, group_width=16, stem_width=32, blocks=(1,))
_SIDE, _THING = 24, 12
_FRAMES, _SEED, _BATCH = 2, 2023, 256
_GREY = 128
_Nouns = tuple[tuple[str, ...], ...]  # those of each utterance

# A thing's shape and rim colour show its category, and its centre's colour its noun. A plural is drawn twice.
_ROW, _COLUMN = np.abs(np.mgrid[:_THING, :_THING] - (_THING - 1) / 2)
_OUTLINES = (np.hypot(_ROW, _COLUMN) < 6, _ROW < 6, _ROW + _COLUMN < 8, np.minimum(_ROW, _COLUMN) < 3)
_CENTRE = np.maximum(_ROW, _COLUMN) < 3
_RIMS = [(red, green, blue) for red in (0, 255) for green in (0, 255) for blue in (0, 255)]
_CENTRES = [(0, 128, 128), (255, 128, 128), (128, 0, 128), (128, 255, 128), (128, 128, 0), (128, 128, 255)]
_THINGS = {
    word: (kind, number, copies)
    for kind, category in enumerate(CATEGORIES.values())
    for number, noun in enumerate(category.nouns)
    for word, copies in ((noun, 1), (plural(noun), 2))
}


def demo_features(corpus: Corpus) -> Features:
    return _features(_nouns(corpus), tuple(utterance.split == "train" for utterance in corpus.utterances))


def demo_first_frames(corpus: Corpus) -> UInt8[np.ndarray, "utterance side side 3"]:
    return _network_and_scenes(_nouns(corpus))[1][::_FRAMES]


def _nouns(corpus: Corpus) -> _Nouns:
    return tuple(tuple(word for word in each.tokens if word in _THINGS) for each in corpus.utterances)


def _network_and_scenes(nouns: _Nouns) -> tuple[ResNeXt, UInt8[np.ndarray, "frame side side 3"]]:
    random = np.random.RandomState(_SEED)
    weights = {
        name: (random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape), random.normal(0, 0.5, shape[0]))
        for name, shape in _ENCODER.kernel_shapes()
    }
    scenes = [draw_scene(words, random) for words in nouns for _ in range(_FRAMES)]
    return ResNeXt(_ENCODER, weights), np.stack(scenes)


@lru_cache(maxsize=1)
def _features(nouns: _Nouns, is_training: tuple[bool, ...]) -> Features:
    network, scenes = _network_and_scenes(nouns)
    training = np.repeat(is_training, _FRAMES)
    views = np.stack([scenes, scenes[:, :, ::-1]], axis=1)
    images = [scenes[training].mean(axis=0), *views.reshape(-1, _SIDE, _SIDE, 3)]
    encoded = np.array(list(encode(network, images, _BATCH)))
    # A random network gives all images nearly the same vector, so their mean is subtracted.
    plain = encoded[1::2][training]
    encoded = ((encoded - plain.mean(axis=0)) / plain.std()).astype(np.float16)
    spans = np.array([(_FRAMES * number, _FRAMES) for number in range(len(nouns))], np.int64)
    encoded.flags.writeable = spans.flags.writeable = False
    # The inputs are hashed, because the vectors' last bits differ from one processor to another.
    fingerprint = hashlib.sha256(views.tobytes() + repr((_ENCODER, _SEED, is_training)).encode()).hexdigest()
    encoder = {"name": "a small random network, on drawn scenes", "synthetic": True, "views": 1}
    return Features(encoded[1:].reshape(len(scenes), 2, -1), encoded[0], spans, encoder, fingerprint)


def draw_scene(nouns: Sequence[str], random: np.random.RandomState) -> UInt8[np.ndarray, "side side 3"]:
    """Each thing in a quarter of its own, on speckled grey."""
    scene = random.randint(_GREY - 8, _GREY + 9, (_SIDE, _SIDE, 3)).astype(np.uint8)
    things = [_THINGS[noun][:2] for noun in nouns for _ in range(_THINGS[noun][2])]
    for (kind, number), quarter in zip(things, random.permutation(4), strict=False):
        top, left = (_THING * half for half in divmod(quarter, 2))
        patch = scene[top : top + _THING, left : left + _THING]
        patch[_OUTLINES[kind % len(_OUTLINES)]] = _RIMS[kind]
        patch[_CENTRE] = _CENTRES[number]
    return scene
