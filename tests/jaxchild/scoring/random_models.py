"""Tiny models whose every parameter is far from its initial value, so that none can be ignored unnoticed."""

from functools import partial

import jax
import numpy as np

from jaxchild import TrainedModel, Vocabulary
from jaxchild.config import load_config
from jaxchild.models.captioning import CaptioningSettings
from jaxchild.models.cbow import CBOWSettings
from jaxchild.models.lstm import LSTMSettings
from jaxchild.models.masked_transformer import MaskedTransformerSettings
from jaxchild.models.network import abstract_network
from jaxchild.models.ngram import KneserNey, NGram
from jaxchild.models.transformer import TransformerSettings
from jaxchild.runs.run import scoring_hardware
from jaxchild.scoring.loading import SeedNetworks
from jaxchild.scoring.our_models import OurModels

WORDS = tuple(f"w{number}" for number in range(60))
VOCABULARY = Vocabulary(["<pad>", "<unk>", "<sos>", "<eos>", *WORDS])
MEAN_IMAGE = np.linspace(-1, 1, 5, dtype=np.float32)
_TINY = {"width": 16, "heads": 2, "feed_forward": 24, "positions": 25}
SETTINGS = {
    "cbow": CBOWSettings(width=16),
    "lstm": LSTMSettings(width=16),
    "captioning": CaptioningSettings(width=16, feature_width=5),
    "transformer": TransformerSettings(**_TINY),
    "masked": MaskedTransformerSettings(**_TINY),
    # Made of stock layers, it offers no shortcut.
    "gru": load_config("gru", {"model.width": 16}).model,
}
COUNTED = {"unigram": (NGram, 1), "bigram": (NGram, 2), "4-gram": (NGram, 4), "kneser_ney": (KneserNey, 3)}


def network(name, seed=0):
    random, shapes = np.random.default_rng(seed), abstract_network(SETTINGS[name], len(VOCABULARY))
    weights = jax.tree.map(lambda leaf: random.normal(0, 0.6, leaf.shape).astype(np.float32), shapes)
    if name in ("lstm", "captioning"):
        # Some words must be rare, or no filler would ever be dropped.
        weights.output_bias[...][:] *= 8
    return weights


def model(name, seed=0):
    if name in COUNTED:
        training = VOCABULARY.encode(np.random.default_rng(0).choice(WORDS[:10], (400, 6)).tolist())
        return TrainedModel(
            COUNTED[name][0].of(training, len(VOCABULARY), order=COUNTED[name][1]), VOCABULARY
        )
    return TrainedModel(network(name, seed), VOCABULARY, MEAN_IMAGE)


def random_sentences(count, longest, words=WORDS):
    random = np.random.default_rng(1)
    return [tuple(random.choice(words, random.integers(1, longest + 1)).tolist()) for _ in range(count)]


def random_ensemble(name, seeds, hardware=None):
    choose = (lambda: hardware) if hardware else scoring_hardware
    models = SeedNetworks(SETTINGS[name], len(VOCABULARY), partial(network, name), choose)
    return OurModels(name, tuple(seeds), models, VOCABULARY, MEAN_IMAGE)
