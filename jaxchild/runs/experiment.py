"""A config and its data, checked against each other and ready to train."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxchild.config import Config
from jaxchild.data.corpus import SPLITS, Corpus
from jaxchild.data.encoding import check_lengths, has_targets, stacked
from jaxchild.data.features import Features
from jaxchild.data.vocabulary import SPECIAL_WORDS, Vocabulary
from jaxchild.errors import InputError
from jaxchild.machine import host_bytes
from jaxchild.models.contract import LanguageModel, Model, SeesImages
from jaxchild.models.network import Network
from jaxchild.models.stock.checks import check_on_sentences, examine, fingerprint, is_users
from jaxchild.runs.folder import describe_origin, read_header
from jaxchild.runs.parent import Parent
from jaxchild.runs.results import describe_corpus, write_word_losses
from jaxchild.runs.run import HELD_OUT, Run, scoring_hardware
from jaxchild.scoring.loading import SeedNetworks
from jaxchild.scoring.our_models import OurModels
from jaxchild.training.images import Images
from jaxchild.training.task import Task


class Experiment:
    """Making one checks the input and writes nothing. A given `vocabulary` replaces the corpus's own.

    With `start_from`, each seed goes on from its weights in that run.
    """

    def __init__(
        self,
        config: Config,
        corpus: Corpus,
        features: Features | None = None,
        vocabulary: Vocabulary | None = None,
        origin: Mapping[str, Any] | None = None,
        start_from: Run | None = None,
    ) -> None:
        for name in SPLITS:
            if not corpus.split(name):
                raise InputError(f"The corpus '{corpus.name}' has no {name} utterances. Add transcripts.")
        self.corpus = corpus
        self.origin = origin or describe_origin()
        self.parent = parent = start_from and Parent(start_from, config, corpus)
        config, self.vocabulary = config.for_data(corpus, parent.vocabulary if parent else vocabulary)
        config = replace(config, model=parent.model) if parent else config
        if len(self.vocabulary) == len(SPECIAL_WORDS):
            raise InputError(
                f"No word occurs {config.data.min_count} times in the training split of '{corpus.name}'. "
                "Add transcripts, or lower data.min_count."
            )
        self.described = describe_corpus(corpus, self.vocabulary)
        if config.is_a(LanguageModel) and has_targets(corpus):
            self.described["joins_targets"] = True
        self.images = None
        if issubclass(architecture := config.architecture, SeesImages):
            if features is None:
                raise InputError(f"{config.name} needs images. Give features=open_features(...).")
            if architecture.wants_untrained_features(config.model) != ("untrained" in features.encoder):
                raise InputError(
                    "model.image_network=untrained, of contrastive and joint, and the features of "
                    "open_features(..., untrained=True) go together. Give both or neither."
                )
            self.images = Images.of(features, corpus, config.model.frames, architecture.shuffled_splits)
            given, width = config.model.feature_width, len(features.mean)
            if given not in (None, width):
                raise InputError(f"model.feature_width is {given}, not the features' {width}. Leave it out.")
            config = replace(config, model=replace(config.model, feature_width=width))
            self.described["features"] = _describe_images(self.images)
        self.config = config
        self.held_out = {name: config.encode(corpus, name, self.vocabulary) for name in HELD_OUT}
        if self.vocabulary.is_open:
            ratio = self.vocabulary.units_per_word(self.held_out["val"])
            self.described |= {"units": self.vocabulary.units, "units_per_word": ratio}
        # The splits that word curves cover. A study that chooses among its conditions leaves out `test`.
        self.probed: Sequence[str] = HELD_OUT
        self.task = None if config.train is None else Task.of(config, corpus, self.vocabulary, self.images)
        if self.task and parent:
            self.task, self.described["parent"] = replace(self.task, start=parent.weights), parent.described
            seen = parent.run.results["corpus"].get("features")
            if seen and seen["encoder"] != self.described["features"]["encoder"]:
                raise InputError(f"{parent.run.path} saw features of another encoder. Use the same.")
        if self.task:
            _refuse_oversized(self.task)
            sentences = stacked([*self.held_out.values(), self.task.train_ids])
        shape = config.model, len(self.vocabulary), config.data.max_length
        # This comes first: if the model's code changed in this process, it clears JAX's stale programs.
        self.code = fingerprint(*shape, ("scoring", "training", "initial"))
        examine(*shape)
        if self.task and self.vocabulary.is_open:
            check_lengths(
                sentences, self.vocabulary, self.task.template.best.max_length, "Lower data.max_length"
            )
            examine(*shape[:2], max(sentences.shape[1], config.data.max_length))
        if self.task and is_users(config.model):
            check_on_sentences(config.model, self.vocabulary, sentences)

    def is_a(self, kind: type[Model]) -> bool:
        """Whether its model is of this kind. A causal network that learns a task is a `Transducer`."""
        return self.config.architecture.is_a(kind, "joins_targets" in self.described)

    @property
    def program(self) -> Hashable:
        """Equal for those that can train together: they differ only in input, rate, decay or dropout."""
        # Dropout's masks depend on the width of a row, which with subwords is that of the longest utterance.
        widths = self.task and (self.task.train_ids.shape[1], self.task.val_ids.shape[1])
        return self.config.program, self.vocabulary, widths, self.images and self.images.features.fingerprint

    @property
    def header(self) -> dict[str, Any]:
        """What `run.json` says of the experiment."""
        header: dict[str, Any] = {"config": self.config.to_dict(), "corpus": self.described}
        header |= {"tokenizer": dict(self.corpus.tokenizer), "origin": self.origin}
        if parent := self.parent and self.parent.run:
            header["parent"] = {"path": str(parent.path.resolve()), "heard": parent.heard_words}
        if self.probed != HELD_OUT:
            header["probed"] = list(self.probed)
        if self.config.train and self.config.train.probes_per_decade:
            header["probes_last_step"] = True
        return header | {"code": self.code} if self.code else header

    def record_word_losses(self, folder: Path, step: int, networks: Mapping[int, Network]) -> None:
        splits = read_header(folder).get("probed", HELD_OUT)  # a resumed run goes on as it began
        ids = stacked([self.held_out[name] for name in splits])
        whole_words = self.vocabulary.whole_words
        word_ids = np.vstack([self.config.encode(self.corpus, name, whole_words) for name in splits])
        images = np.concatenate([self.images.first_frames(name) for name in splits]) if self.images else None
        words = len(self.vocabulary)
        models = SeedNetworks(self.config.model, words, networks.__getitem__, scoring_hardware)
        for part in OurModels(self.config.name, tuple(networks), models, self.vocabulary).parts():
            for seed, losses in zip(part.seeds, part.token_losses(ids, images), strict=True):
                by_word = self.vocabulary.by_word(losses, ids, word_ids.shape[1])
                write_word_losses(folder, seed, step, by_word, word_ids, len(whole_words))


def _refuse_oversized(task: Task) -> None:
    """Refuse a model that is too large for even one seed. The system would kill it with no message."""
    # The weights, the best weights, and the optimiser's two moments.
    needed, present = 16 * task.parameters, host_bytes()
    if needed > present:
        raise InputError(
            f"One seed of {task.parameters:,} parameters needs over {needed / 2**30:,.0f} GB of memory, and "
            f"this machine has {present / 2**30:.0f}. Lower the model's size, such as model.width."
        )


def _describe_images(images: Images) -> dict[str, Any]:
    frames, views, _ = images.features.vectors.shape
    return {
        "fingerprint": images.features.fingerprint,
        "encoder": dict(images.features.encoder),
        "frames": frames,
        "augmented_views": views - 1,
        "without_frames": {name: int((spans[:, 1] == 0).sum()) for name, spans in images.spans.items()},
    }
