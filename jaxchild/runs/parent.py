"""A run that another goes on from: its vocabulary with the new speech's words, and its weights."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from jaxchild.config import Config, data_settings
from jaxchild.data.corpus import Corpus, corpus_label
from jaxchild.data.encoding import has_targets
from jaxchild.data.subsets import check_never_trained_on, check_same_tokens, novel_sentences
from jaxchild.data.vocabulary import SPECIAL_WORDS
from jaxchild.errors import InputError
from jaxchild.files import json_checksum
from jaxchild.models.contract import Transducer
from jaxchild.models.network import abstract_network, named_arrays
from jaxchild.runs.run import Run
from jaxchild.settings import flatten


class Parent:
    """Making one refuses a run that this config cannot go on from, on this corpus.

    Attributes:
        model: the new run's model settings. What the parent found in its data, such as stems, stays.
        vocabulary: the parent's, with the same ids, and then the new words.
    """

    def __init__(self, run: Run, config: Config, corpus: Corpus) -> None:
        if not run.config.train or run.config.is_a(Transducer):
            raise InputError(
                f"A run cannot start from the {run.config.label} in {run.path}. Train a new one."
            )
        theirs, ours = flatten(run.config.to_dict()), flatten(config.to_dict())
        found = data_settings(run.config.architecture) | {"model.feature_width"}
        free = found | {f"model.{name}" for name in config.architecture.dropout_settings}
        for key in (
            "model.kind",
            "data.units",
            "data.vocabulary_size",
            *(e for e in ours if e.startswith("model.")),
        ):
            if key not in free and theirs.get(key) != ours.get(key):
                raise InputError(
                    f"{run.path} has another architecture or tokenizer: {key} is {theirs.get(key)} there and "
                    f"{ours.get(key)} here. Give that run as the config too, and change only its training."
                )
        check_same_tokens(run.tokenizer, corpus.tokenizer, corpus.name)
        if run.has_corpus:
            check_never_trained_on(run.corpus, novel_sentences(corpus), corpus.name)
        counts = Counter(word for each in corpus.split("train") for word in each.tokens + (each.target or ()))
        self.run = run
        self.vocabulary = run.vocabulary.extended(counts, 1 if has_targets(corpus) else config.data.min_count)
        self.model = replace(config.model, **{key[6:]: theirs[key] for key in found & theirs.keys()})

    @property
    def described(self) -> dict[str, Any]:
        """What identifies it, wherever it is moved."""
        results = self.run.results
        fingerprint = json_checksum([results["config"], results["corpus"], self.run.vocabulary.words])
        corpus = corpus_label(results["corpus"]["name"], results["corpus"]["synthetic"])
        new_words = len(self.vocabulary.whole_words) - len(self.run.vocabulary.whole_words)
        return {"name": self.run.label, "corpus": corpus, "fingerprint": fingerprint, "new_words": new_words}

    def weights(self, seed: int) -> dict[str, np.ndarray]:
        """A new word's rows are the mean of the old words', so at first it disturbs the others little."""
        old, new = len(self.run.vocabulary), len(self.vocabulary)
        arrays = {name: np.asarray(each) for name, each in named_arrays(self.run.model(seed).network).items()}
        for name, wanted in named_arrays(abstract_network(self.model, new)).items():
            for axis in np.flatnonzero(np.subtract(wanted.shape, arrays[name].shape)):
                if wanted.shape[axis] - arrays[name].shape[axis] != new - old:
                    raise InputError(
                        f"The weight '{name}' has no row for each word, so it cannot take new ones."
                    )
                mean = arrays[name].take(range(len(SPECIAL_WORDS), old), axis).mean(axis, keepdims=True)
                arrays[name] = np.insert(arrays[name], [old] * (new - old), mean, axis)
        return arrays
