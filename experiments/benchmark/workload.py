"""SYNTHETIC work of SAYCam-S's size: random words, with that corpus's counts and mean length."""

import numpy as np

from jaxchild.corpus import Corpus, Utterance
from jaxchild.vocabulary import MIN_COUNT, SPECIAL_WORDS

_UTTERANCES = {"train": 33_737, "val": 1_874, "test": 1_875}
_WORDS = 2_350 - len(SPECIAL_WORDS)
_MEAN_LENGTH = 6.67
# Log-normal lengths with an SD of 0.6 of the mean, as Sarah's parents' utterances have.
_LOG_LENGTH_SD = 0.555


def saycam_sized_corpus() -> Corpus:
    random = np.random.RandomState(0)
    words = np.array([f"w{rank}" for rank in range(_WORDS)], object)
    zipf = 1 / np.arange(1, _WORDS + 1)
    utterances = []
    for split, count in _UTTERANCES.items():
        lengths = random.lognormal(0, _LOG_LENGTH_SD, count)
        lengths = np.maximum(np.rint(lengths * _MEAN_LENGTH / lengths.mean()), 1).astype(int)
        drawn = random.choice(words, lengths.sum(), p=zipf / zipf.sum())
        if split == "train":
            drawn[: MIN_COUNT * _WORDS] = np.tile(words, MIN_COUNT)
            random.shuffle(drawn)
        utterances += [Utterance(tuple(tokens), split) for tokens in np.split(drawn, np.cumsum(lengths)[:-1])]
    return Corpus(tuple(utterances), "saycam-sized", synthetic=True)
