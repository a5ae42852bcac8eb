"""A corpus and its features as a TensorFlow Datasets data set. Importing this imports TensorFlow."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.offline_tensorflow import load_tfds
from data_pipelines.vision.tfds_folder import FORMAT, KEY, NAME, VERSION
from jaxchild.data.corpus import SPLITS, Corpus
from jaxchild.data.features import Features, scene_fingerprint

tfds = load_tfds()

# Unregistered, so that `tfds.load` reads the files and needs none of this code.
with tfds.core.registered.skip_registration():

    class CorpusBuilder(tfds.core.GeneratorBasedBuilder):  # type: ignore[name-defined]
        name = NAME
        VERSION = tfds.core.Version(VERSION)

        def __init__(self, corpus: Corpus, features: Features, data_dir: Path) -> None:
            self._corpus, self._features = corpus, features
            super().__init__(data_dir=data_dir)

        def _info(self) -> Any:
            corpus, features, kinds = self._corpus, self._features, tfds.features
            described = {
                "format": FORMAT,
                "corpus": corpus.header(),
                "scenes": scene_fingerprint(corpus),
                "utterances": len(corpus.utterances),
                "fingerprint": features.fingerprint,
                "shape": features.vectors.shape,
                "encoder": dict(features.encoder),
                "mean": features.mean.tolist(),
            }
            frames = (None, *features.vectors.shape[1:])
            example = {
                "id": np.int64,
                "tokens": kinds.Sequence(kinds.Text()),
                "tags": kinds.Sequence(kinds.Text()),
                "session": kinds.Text(),
                # As bytes: TFRecord has no half floats, and the files would double.
                "vectors": kinds.Tensor(shape=frames, dtype=np.float16, encoding="bytes"),
                "first_row": np.int64,
                "utterance": kinds.Text(),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                description=f"The utterances of {corpus.name}, with the features of their frames.",
                features=kinds.FeaturesDict(example),
                metadata=tfds.core.MetadataDict({KEY: described}),
            )

        def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
            return {split: self._generate_examples(split) for split in SPLITS if self._corpus.split(split)}

        def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, Any]]]:
            for number, utterance in enumerate(self._corpus.utterances):
                if utterance.split == split:
                    first, count = self._features.spans[number]
                    example = {
                        "id": number,
                        "tokens": utterance.tokens,
                        "tags": utterance.tags or (),
                        "session": utterance.session,
                        "vectors": np.asarray(self._features.vectors[first : first + count]),
                        "first_row": first,
                        "utterance": json.dumps(asdict(utterance), ensure_ascii=False),
                    }
                    yield number, example
