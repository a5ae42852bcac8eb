"""What all the seeds of a run share: the model's shape, the recipe and the encoded corpus."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Int

from jaxchild.corpus import Corpus
from jaxchild.errors import InputError
from jaxchild.models.network import Compute
from jaxchild.settings import Config, NetworkSettings, NGramSettings, TrainSettings
from jaxchild.training.plan import epoch_order, most_rows, usual_buckets
from jaxchild.training.progress import Progress
from jaxchild.training.step import Snapshot, initial_snapshot
from jaxchild.vocabulary import Vocabulary

# Below this many parameter-steps, fine buckets take longer to compile than they save.
_WORTH_FINE_BUCKETS = 2e9


@dataclass(frozen=True, eq=False)
class Task:
    model: NetworkSettings
    settings: TrainSettings
    words: int
    train_ids: Int[np.ndarray, "utterance time"]
    val_ids: Int[np.ndarray, "val_utterance time"]

    @classmethod
    def of(cls, config: Config, corpus: Corpus, vocabulary: Vocabulary) -> "Task":
        assert config.train is not None and not isinstance(config.model, NGramSettings)
        train, val = (
            vocabulary.encode(corpus.sentences(name), config.data.max_length) for name in ("train", "val")
        )
        if len(train) < config.train.batch_size:
            raise InputError(
                f"The corpus '{corpus.name}' has {len(train)} training utterances, fewer than one batch of "
                f"{config.train.batch_size}. Add transcripts, or lower train.batch_size."
            )
        return cls(config.model, config.train, len(vocabulary), train, val)

    @property
    def steps_per_epoch(self) -> int:
        return len(self.train_ids) // self.settings.batch_size

    @property
    def most_steps(self) -> int:
        by_epochs = self.settings.max_epochs * self.steps_per_epoch
        return min(by_epochs, self.settings.max_steps or by_epochs)

    def initial(self, seed: int) -> Snapshot:
        return initial_snapshot(seed, self.model, self.words)

    @cached_property
    def template(self) -> Snapshot:
        """A snapshot of shapes."""
        return jax.eval_shape(lambda: self.initial(0))

    @cached_property
    def parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.template.best))

    @cached_property
    def row_counts(self) -> Int[np.ndarray, " utterance"]:
        return np.asarray(self.template.best.row_counts(self.train_ids))

    @cached_property
    def _buckets(self) -> tuple[int, ...]:
        fine = self.parameters * self.most_steps >= _WORTH_FINE_BUCKETS
        return usual_buckets(self.row_counts, self.settings.batch_size, fine)

    def next_order(self, progress: Progress) -> Int[np.ndarray, "step batch"]:
        """The seed's next epoch, cut short where it would pass `max_steps`."""
        order = epoch_order(progress.seed, progress.epoch, len(self.train_ids), self.settings.batch_size)
        return order[: self.most_steps - progress.step]

    def packed_compute(self, order: Int[np.ndarray, "... batch"]) -> Compute:
        """The usual buckets, with a larger one added if a batch of `order` needs it."""
        buckets = self._buckets
        if self.row_counts[order].sum(axis=-1).max() > buckets[-1]:
            buckets += (most_rows(self.row_counts, self.settings.batch_size),)
        return Compute(buckets, self.settings.precision)


def chunks(order: Int[np.ndarray, "... step batch"], size: int) -> Iterator[tuple[np.ndarray, np.int32]]:
    """Pieces of `size` steps, the last filled out by repetition, each with its number of real steps."""
    steps = order.shape[-2]
    for start in range(0, steps, size):
        piece = np.take(order, np.arange(start, start + size), axis=-2, mode="clip")
        yield piece, np.int32(min(size, steps - start))
