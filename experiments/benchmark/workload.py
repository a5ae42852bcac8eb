"""A SYNTHETIC corpus of SAYCam-S's size: random words, with that corpus's counts and mean length."""

from collections.abc import Sequence

import numpy as np

from experiments.analyses.contract import File
from experiments.analyses.pair_sets import open_suite
from experiments.options import corpus_for, features_for
from jaxchild.config import Config
from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.data.features import Features
from jaxchild.data.vocabulary import MIN_COUNT, SPECIAL_WORDS
from jaxchild.evaluation import Suite
from jaxchild.models.contract import LanguageModel, SeesImages
from jaxchild.runs.experiment import Experiment

_UTTERANCES = {"train": 33_737, "val": 1_874, "test": 1_875}
_WORDS = 2_350 - len(SPECIAL_WORDS)
_MEAN_LENGTH = 6.67
# Log-normal lengths with an SD of 0.6 of the mean, as Sarah's parents' utterances have.
_LOG_LENGTH_SD = 0.555
# Word classes by rank, which give the cloze test about two million filled sentences, as Sarah does.
_FUNCTION_WORDS, _CONTENT_CLASSES = 500, ("noun", "noun", "noun", "verb", "adjective", "adverb")
_SESSIONS = 100
# Real speech has more kinds of word than a vocabulary keeps, and its rare ones fall off faster than 1 / rank.
_SPELLED_WORDS, _STEEPER_FROM, _INFLECTED_SHARE = 6_000, 400, 0.2
# Far more than any cache holds, and a tenth of SAYCam-S's frames.
_FRAMES, _FRAMES_PER_UTTERANCE, _FEATURE_WIDTH = 60_000, 16, 2048


def workload(config: Config, data: str | None) -> Experiment:
    """Return the experiment, on the user's data if there is any. An SRN has its own task."""
    if data is not None or config.is_generated:
        corpus = corpus_for(config, data)
        return Experiment(config, corpus, features_for(config, data, corpus))
    is_spelled = config.data.units != "words" or getattr(config.model, "spelling", False)
    corpus = saycam_sized_corpus(is_spelled)
    return Experiment(config, corpus, _random_features(corpus) if config.is_a(SeesImages) else None)


def workload_with_pairs(
    config: Config, data: str | None, paths: Sequence[str]
) -> tuple[Experiment, Sequence[File | Suite]]:
    """Add minimal pairs. The synthetic corpus's take a real suite's time, but mean nothing."""
    suites, experiment = list(map(open_suite, paths)), workload(config, data)
    if suites or data is not None or config.is_generated or not config.is_a(LanguageModel):
        return experiment, suites
    sentences = experiment.corpus.sentences("test")
    pairs = [(" ".join(words), " ".join(words[::-1])) for words in sentences if words != words[::-1]]
    return experiment, [Suite.from_paradigms("reversed", {"order-reversed": pairs})]


def _random_features(corpus: Corpus) -> Features:
    random = np.random.default_rng(0)
    distinct = random.random((1000, 1, _FEATURE_WIDTH), np.float32).astype(np.float16)
    vectors = np.tile(distinct, (_FRAMES // len(distinct), 1, 1))
    first = random.integers(_FRAMES - _FRAMES_PER_UTTERANCE, size=len(corpus.utterances))
    spans = np.column_stack([first, np.full_like(first, _FRAMES_PER_UTTERANCE)])
    return Features(vectors, vectors[0, 0], spans, {"name": "random numbers", "synthetic": True}, "benchmark")


def _spelled_words(random: np.random.RandomState) -> list[str]:
    """Made-up words, commonest first. Rare ones are longer, and some are another word with an ending."""
    words: list[str] = []
    seen = set[str]()
    while (rank := len(words)) < _SPELLED_WORDS:
        letters = range(max(1, round(random.normal(1.0 + 0.6 * np.log1p(rank), 1))))
        word = "".join(random.choice(list("aeiou" if place % 2 else "bcdfghklmnprstwy")) for place in letters)
        if rank > 100 and random.random() < _INFLECTED_SHARE:
            word = words[random.randint(rank // 2)] + random.choice(["s", "ing", "ed", "er"])
        if word not in seen:
            seen.add(word)
            words.append(word)
    return words


def saycam_sized_corpus(is_spelled: bool = False) -> Corpus:
    """If `is_spelled`, its words divide into subwords, characters and endings about as Sarah's do."""
    random = np.random.RandomState(0)
    words = np.array(_spelled_words(random) if is_spelled else [f"w{rank}" for rank in range(_WORDS)], object)
    ranks = np.arange(len(words))
    zipf = 1 / (ranks + 1) / (1 + ranks / _STEEPER_FROM if is_spelled else 1)
    classes = ["function" if rank < _FUNCTION_WORDS else _CONTENT_CLASSES[rank % 6] for rank in ranks]
    tags, utterances = dict(zip(words, classes, strict=True)), []
    for split, count in _UTTERANCES.items():
        lengths = random.lognormal(0, _LOG_LENGTH_SD, count)
        lengths = np.maximum(np.rint(lengths * _MEAN_LENGTH / lengths.mean()), 1).astype(int)
        drawn = random.choice(words, lengths.sum(), p=zipf / zipf.sum())
        if split == "train" and not is_spelled:
            drawn[: MIN_COUNT * _WORDS] = np.tile(words, MIN_COUNT)
            random.shuffle(drawn)
        for row, tokens in enumerate(np.split(drawn, np.cumsum(lengths)[:-1])):
            own_tags = tuple(tags[token] for token in tokens)
            utterances.append(Utterance(tuple(tokens), split, session=f"s{row % _SESSIONS}", tags=own_tags))
    return Corpus(tuple(utterances), "saycam-sized", synthetic=True)
