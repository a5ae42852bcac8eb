"""What all the seeds of a run share: the model's shape, the recipe and the encoded corpus."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from jaxchild.config import Config
from jaxchild.data.corpus import Corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError
from jaxchild.models.network import filled
from jaxchild.ops.compute import Compute, Lanes
from jaxchild.ops.lanes import fewest_lanes
from jaxchild.scoring.losses import ScoringPlan, plan_given_batches, plan_scoring
from jaxchild.settings import TrainSettings
from jaxchild.training import plan
from jaxchild.training.images import Images
from jaxchild.training.step import Chunk, Hyperparameters, SeedState, Snapshot, initial_snapshot

# Each bucket (a row count) takes time to compile. Several buckets, and then finely spaced ones, repay that
# from these values of parameters times steps.
_WORTH_BUCKETS, _WORTH_FINE_BUCKETS = 1e8, 2e9
Orders = Int[np.ndarray, "seed step batch"]


class Batches(NamedTuple):
    """The utterances that each seed trains on at each step, and for a model that sees, their frames."""

    orders: Orders
    frames: Orders | None = None

    def part(self, seeds: Any = slice(None), steps: Any = slice(None)) -> "Batches":
        return jax.tree.map(lambda array: array[seeds, steps], self)


@dataclass(frozen=True, eq=False)
class Task:
    """`words` is the vocabulary's size. `fixed_order`, if given, replaces each pass's shuffle.

    With `input_lengths`, all inputs of a batch have one length. An epoch is one pass through the training
    split, or `validate_every` steps.

    Tasks that train together have one `train_ids`, and `heard` has the places in it of this one's utterances.
    `validations` are those of them whose validation sets differ, and this one's set is number `validation`.
    `start` gives each seed's first weights by name, for a run that goes on from another.
    """

    model: Any
    settings: TrainSettings
    words: int
    train_ids: Int[np.ndarray, "utterance time"]
    val_ids: Int[np.ndarray, "val_utterance time"]
    images: Images | None = None
    fixed_order: Int[np.ndarray, " utterance"] | None = None
    input_lengths: Int[np.ndarray, " utterance"] | None = None
    units_per_word: float = 1.0  # in validation
    heard: Int[np.ndarray, " utterance"] | None = None
    validations: Sequence["Task"] = ()
    validation: int = 0
    start: Callable[[int], Mapping[str, np.ndarray]] | None = None

    @classmethod
    def of(cls, config: Config, corpus: Corpus, vocabulary: Vocabulary, images: Images | None) -> "Task":
        assert config.train is not None
        train, val = (config.encode(corpus, name, vocabulary) for name in ("train", "val"))
        if len(train) < config.train.batch_size:
            raise InputError(
                f"The corpus '{corpus.name}' has {len(train)} training utterances, fewer than one batch of "
                f"{config.train.batch_size}. Add transcripts, or lower train.batch_size."
            )
        order = plan.age_order(corpus) if config.train.order == "age" else None
        task = cls(config.model, config.train, len(vocabulary), train, val, images, order)
        task = replace(task, units_per_word=vocabulary.units_per_word(val))
        if config.train.order == "by_length":
            task = replace(task, input_lengths=np.array(list(map(len, corpus.sentences("train")))))
            if not task.steps_per_pass:
                raise InputError(
                    f"No {config.train.batch_size} training inputs of '{corpus.name}' have one length, as "
                    "train.order=by_length needs. Add examples, or lower train.batch_size."
                )
        if config.train.schedule == "cosine":
            # The rate reaches zero at whichever limit comes first.
            return replace(task, settings=replace(config.train, max_steps=task.most_steps))
        return task

    def hearing(self, is_heard: Bool[np.ndarray, " utterance"]) -> "Task":
        """Return the task of a seed that trains on only these utterances. It must see no images."""
        order = None if self.fixed_order is None else np.argsort(np.argsort(self.fixed_order)[is_heard])
        lengths = None if self.input_lengths is None else self.input_lengths[is_heard]
        heard = np.flatnonzero(is_heard).astype(np.int32)
        return replace(self, heard=heard, fixed_order=order, input_lengths=lengths)

    @property
    def hyperparameters(self) -> Hyperparameters:
        dropouts = {name: getattr(self.model, name) for name in self.model.architecture.dropout_settings}
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        return Hyperparameters(rate, decay, last_step=self.settings.max_steps or 0, **dropouts)

    def validation_plans(self, packed: bool) -> list[ScoringPlan]:
        return [each._validation_plan(packed) for each in self.validations or [self]]

    def _validation_plan(self, packed: bool) -> ScoringPlan:
        images = self.images.first_frames("val") if self.images else None
        network = self.template.best
        if (members := network.validation_batches(self.val_ids)) is not None:
            return plan_given_batches(network, self.val_ids, members, packed, images)
        return plan_scoring(network, self.val_ids, packed, images)

    @cached_property
    def probe_steps(self) -> frozenset[int]:
        return plan.log_spaced_steps(self.most_steps, self.settings.probes_per_decade)

    @cached_property
    def weight_steps(self) -> frozenset[int]:
        return plan.log_spaced_steps(self.most_steps, self.settings.weights_per_decade)

    @property
    def marked_steps(self) -> frozenset[int]:
        return self.probe_steps | self.weight_steps

    @cached_property
    def steps_per_pass(self) -> int:
        return len(self.pass_order(0, 0))

    @property
    def steps_per_epoch(self) -> int:
        return self.settings.validate_every or self.steps_per_pass

    @property
    def most_steps(self) -> int:
        by_epochs = self.settings.max_epochs * self.steps_per_epoch
        return min(by_epochs, self.settings.max_steps or by_epochs)

    def initial(self, seed: int) -> Snapshot:
        first = initial_snapshot(seed, self.model, self.words, bool(self.settings.average_steps))
        # The optimiser starts afresh, and so does any average: its first step replaces it.
        network = filled(first.best, self.start(seed)) if self.start else first.state.network
        return first._replace(state=first.state._replace(network=network))

    @cached_property
    def template(self) -> Snapshot:
        """A snapshot that holds only shapes and types."""
        return jax.eval_shape(lambda: replace(self, start=None).initial(0))

    @cached_property
    def parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.template.best))

    @cached_property
    def row_counts(self) -> Int[np.ndarray, " utterance"]:
        return np.asarray(self.template.best.row_counts(self.train_ids))

    @cached_property
    def lanes(self) -> Lanes | None:
        """The lanes that an accelerator lays a batch's utterances in, end to end. None pads every batch."""
        if not self.template.best.packs_rows:
            return None
        return fewest_lanes(self.row_counts, self.settings.batch_size)

    @cached_property
    def usual_compute(self) -> Compute:
        """The packed layout, with buckets that hold nearly every batch."""
        size, shape = self.settings.batch_size, (self.settings.batch_size, self.train_ids.shape[1])
        if not self.template.best.trains_packed(shape):
            return Compute((math.prod(shape),), self.settings.precision)
        work = self.parameters * self.most_steps
        buckets = plan.usual_buckets(self.row_counts, size, work >= _WORTH_BUCKETS)
        compute = Compute(buckets, self.settings.precision)
        return compute if work >= _WORTH_FINE_BUCKETS else compute.coarser()

    def step_shapes(
        self, steps: int, shaped: Callable[[tuple[int, ...], Any], Any]
    ) -> tuple[SeedState, Chunk, Hyperparameters]:
        """Return the first arguments of `train_steps` for compiling, each as `shaped(shape, dtype)`."""
        batches = (steps, self.settings.batch_size)
        table = self.images.table if self.images else None
        images = None if table is None else shaped((*batches, *table.shape[1:]), table.dtype)
        state = jax.tree.map(lambda leaf: shaped(leaf.shape, leaf.dtype), self.template.state)
        hyperparameters = jax.tree.map(lambda _: shaped((), np.float32), self.hyperparameters)
        return state, Chunk(shaped(batches, np.int32), images), hyperparameters

    def epoch_batches(self, seed: int, epoch: int, step: int) -> Batches:
        """Return one seed's epoch from `step` on, cut short where it would pass `max_steps`."""
        first, skipped = divmod(epoch * self.steps_per_epoch, self.steps_per_pass)
        stop = skipped + self.steps_per_epoch
        passes = [self.pass_batches([seed], first + n) for n in range(math.ceil(stop / self.steps_per_pass))]
        joined = jax.tree.map(lambda *by_pass: np.hstack(by_pass), *passes)
        return joined.part(steps=slice(skipped, min(stop, skipped + self.most_steps - step)))

    def pass_batches(self, seeds: Sequence[int], number: int) -> Batches:
        """Frames are drawn once a pass, however `validate_every` divides the passes into epochs."""
        own = self.with_frames(seeds, np.stack([self.pass_order(seed, number) for seed in seeds]), number)
        return own if self.heard is None else own._replace(orders=self.heard[own.orders])

    def trial_batches(self, seeds: Sequence[int], steps: int, pass_number: int = 0) -> Batches:
        """Return the first batches of one pass, repeated if it has too few."""
        return self.pass_batches(seeds, pass_number).part(steps=np.arange(steps) % self.steps_per_pass)

    def pass_order(self, seed: int, number: int) -> Int[np.ndarray, "step batch"]:
        """Return the batches of one pass through the training split."""
        size = self.settings.batch_size
        if self.input_lengths is not None:
            return plan.order_by_length(seed, self.input_lengths, size)
        if self.fixed_order is not None:
            return plan.in_batches(self.fixed_order, size)
        return plan.epoch_order(seed, number, len(self.train_ids if self.heard is None else self.heard), size)

    def with_frames(self, seeds: Sequence[int], orders: Orders, pass_number: int = 0) -> Batches:
        if self.images is None:
            return Batches(orders)
        by_seed = zip(seeds, orders, strict=True)
        frames = [self.images.frame_indices(seed, pass_number)[order] for seed, order in by_seed]
        return Batches(orders, np.stack(frames))

    def packed_compute(self, order: Int[np.ndarray, "... batch"]) -> Compute:
        """Return the usual buckets, with a larger one added if a batch of `order` needs it."""
        usual = self.usual_compute
        if self.row_counts[order].sum(axis=-1).max() <= usual.buckets[-1]:
            return usual
        largest = plan.most_rows(self.row_counts, self.settings.batch_size)
        return replace(usual, buckets=(*usual.buckets, largest))


def together(tasks: Sequence[Task]) -> tuple[Task, list[Task]]:
    """Return one task whose program can train them all, and each with that one's model and `train_ids`."""
    places, validations, own = dict[tuple[bytes, int], int](), dict[Any, tuple[int, Task]](), []
    for task in tasks:
        # A repeated utterance keeps its copies, so that the buckets suit the lengths that batches have.
        copies, heard = Counter[bytes](), []
        for row in map(np.ndarray.tobytes, task.train_ids):
            copies[row] += 1
            heard.append(places.setdefault((row, copies[row]), len(places)))
        held_out = task.val_ids.tobytes(), task.images and task.images.spans["val"].tobytes()
        validation, _ = validations.setdefault(held_out, (len(validations), task))
        own.append(replace(task, heard=np.array(heard, np.int32), validation=validation))
    ids = np.frombuffer(b"".join(row for row, _ in places), np.int32).reshape(len(places), -1)
    longest = max(tasks, key=lambda task: task.most_steps)
    # The program has every dropout that any of them needs.
    names = longest.model.architecture.dropout_settings
    model = replace(
        longest.model, **{name: max(getattr(task.model, name) for task in tasks) for name in names}
    )
    sets = [task for _, task in validations.values()]
    own = [replace(task, model=model, train_ids=ids) for task in own]
    return replace(own[tasks.index(longest)], validations=sets, start=None), own
