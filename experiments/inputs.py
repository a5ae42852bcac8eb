"""From `--data`, `--seeds` and `--feed` to what the trainer takes."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

from data_pipelines import open_corpus, open_features
from data_pipelines.demo import demo_corpus
from data_pipelines.srn import srn_corpus
from jaxchild.config import Config
from jaxchild.data.corpus import Corpus
from jaxchild.data.features import Features
from jaxchild.errors import InputError, unknown_name

if TYPE_CHECKING:
    from jaxchild.runs.experiment import Experiment
    from jaxchild.training.hardware import Hardware

_FEEDS = ("auto", "device", "tf.data")
_LARGEST_SEED = 2**31 - 1


def seed_range(first: int, count: int) -> range:
    if count < 1 or first < 0 or first + count - 1 > _LARGEST_SEED:
        raise InputError(f"--seeds must be 1 or more, and every seed from 0 to {_LARGEST_SEED}.")
    return range(first, first + count)


def corpus_for(config: Config, data: str | None) -> Corpus:
    if config.architecture.generates_data:
        return srn_corpus(config, data)
    return demo_corpus() if data is None else open_corpus(data)


def features_for(config: Config, data: str | None, corpus: Corpus) -> Features | None:
    return open_features(data, corpus) if config.architecture.needs_images else None


def with_feed(hardware: "Hardware", feed: str, experiments: Iterable["Experiment"]) -> "Hardware":
    """`auto` holds image features on the device where they fit, and else streams them."""
    if feed not in _FEEDS:
        raise unknown_name("feed", feed, _FEEDS)
    size = max((each.images.table.nbytes for each in experiments if each.images), default=0)
    if not size or feed == "device" or (feed == "auto" and hardware.can_hold(size)):
        return hardware
    if find_spec("tensorflow"):
        from data_pipelines.feed import tf_data_stream

        return replace(hardware, stream=tf_data_stream)
    if feed == "tf.data":
        raise InputError(
            "--feed tf.data needs TensorFlow. Run `pip install tensorflow`, or leave --feed out."
        )
    warnings.warn("TensorFlow is absent, so features are read without looking ahead.", stacklevel=2)
    return replace(hardware, stream=map)
