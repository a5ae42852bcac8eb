"""A config and its data, checked against each other and ready to train."""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxchild.config import Config
from jaxchild.data.corpus import SPLITS, Corpus
from jaxchild.data.features import Features
from jaxchild.data.vocabulary import PAD, SOS, SPECIAL_WORDS, UNK, Vocabulary
from jaxchild.errors import InputError
from jaxchild.evaluation import perplexity
from jaxchild.models.network import Network
from jaxchild.runs.results import describe_corpus
from jaxchild.runs.run import load_run
from jaxchild.runs.trained import TrainedModel
from jaxchild.runs.word_curves import mean_by_word, write_probe
from jaxchild.training.images import Images
from jaxchild.training.task import Task

HELD_OUT = SPLITS[1:]


class Experiment:
    """Making one checks the input, and writes nothing. A given `vocabulary` replaces the corpus's own."""

    def __init__(
        self,
        config: Config,
        corpus: Corpus,
        features: Features | None = None,
        vocabulary: Vocabulary | None = None,
    ) -> None:
        for name in SPLITS:
            if not corpus.split(name):
                raise InputError(f"The corpus '{corpus.name}' has no {name} utterances. Add transcripts.")
        self.corpus = corpus
        self.vocabulary = vocabulary or config.vocabulary_of(corpus)
        if len(self.vocabulary) == len(SPECIAL_WORDS):
            raise InputError(
                f"No word occurs {config.data.min_count} times in the training split of '{corpus.name}'. "
                "Add transcripts, or lower data.min_count."
            )
        self.described = describe_corpus(corpus, self.vocabulary)
        self.images = None
        if config.architecture.needs_images:
            assert features is not None
            self.images = Images.of(features, corpus, config.model.frames)
            config = replace(config, model=_with_feature_width(config.model, len(features.mean)))
            self.described["features"] = _describe_images(self.images)
        self.config = config
        self.held_out = {name: config.encode(corpus, name, self.vocabulary) for name in HELD_OUT}
        self.task = None if config.train is None else Task.of(config, corpus, self.vocabulary, self.images)

    @property
    def program(self) -> Hashable:
        """Equal for experiments that differ at most in rate, decay and dropout, which can train together."""
        data = (self.corpus.utterances, self.vocabulary, self.images and self.images.features.fingerprint)
        return self.config.program, data

    def probe(self, folder: Path, seed: int, step: int, network: Network) -> None:
        ids = np.concatenate(list(self.held_out.values()))
        images = (
            np.concatenate([self.images.first_frames(name) for name in HELD_OUT]) if self.images else None
        )
        losses = TrainedModel(jax.device_put(network), self.vocabulary).token_losses(ids, images)
        write_probe(folder, seed, step, mean_by_word(losses, ids, len(self.vocabulary)))

    def record_perplexities(self, folder: Path) -> bool:
        """Score each finished seed that lacks a score from its saved weights. Say whether any did."""
        run = load_run(folder)
        # A transformation's test split mixes sets that must be read apart.
        splits = HELD_OUT if self.config.objective.scores_sentences else ("val",)
        metrics = {}
        for entry in run.results["seeds"]:
            if entry["status"] not in ("training", "diverged") and "val_perplexity" not in entry["metrics"]:
                model = run.model(entry["seed"])
                metrics[entry["seed"]] = {
                    f"{name}_perplexity": _perplexity(model, self.held_out[name], run.images(name))
                    for name in splits
                }
        if metrics:
            run.record_metrics(metrics)
        return bool(metrics)


def _perplexity(model: TrainedModel, ids: np.ndarray, images: np.ndarray | None) -> float:
    losses = model.token_losses(ids, images)
    if not model.objective.scores_sentences:
        # Only the answer, which follows the second SOS, is predicted.
        ids = np.where(((ids == SOS).cumsum(axis=1) > 1) & (ids != UNK), ids, PAD)
    return perplexity(losses, ids)


def _with_feature_width(model: Any, width: int) -> Any:
    if model.feature_width not in (None, width):
        raise InputError(
            f"model.feature_width is {model.feature_width}, and the features have {width}. Leave it out."
        )
    return replace(model, feature_width=width)


def _describe_images(images: Images) -> dict[str, Any]:
    frames, views, _ = images.features.vectors.shape
    return {
        "fingerprint": images.features.fingerprint,
        "encoder": dict(images.features.encoder),
        "frames": frames,
        "augmented_views": views - 1,
        "without_frames": {name: int((spans[:, 1] == 0).sum()) for name, spans in images.spans.items()},
    }
