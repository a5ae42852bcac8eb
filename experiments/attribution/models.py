"""Train many models, each on its own part of one corpus, and keep only their scores."""

import math
import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from rich.console import Console

from experiments.attribution.question import Groups, Items
from jaxchild.errors import InputError
from jaxchild.evaluation.attribution import Heard
from jaxchild.files import json_checksum, read_array, write_array
from jaxchild.runs.display import TrainingDisplay, plain_console
from jaxchild.runs.experiment import Experiment
from jaxchild.runs.run import scoring_hardware
from jaxchild.scoring.loading import SeedNetworks
from jaxchild.scoring.our_models import OurModels
from jaxchild.settings import flatten
from jaxchild.training.hardware import Hardware
from jaxchild.training.loop import Condition, Trainer
from jaxchild.training.progress import Plateau, Progress

_SECONDS_BETWEEN_LINES = 20
_MOST_DRAWS = 1000
_SHARE_AVERAGED = 0.1


class Learner(NamedTuple):
    """One model: its seed, and whether it hears each training utterance."""

    seed: int
    hears: Bool[np.ndarray, " utterance"]

    @property
    def file(self) -> str:
        return f"{self.seed}-{zlib.crc32(self.hears.tobytes()):08x}.npy"


@dataclass
class Learners:
    """Every model takes the same number of steps. An epoch has those of one pass through an average half."""

    experiment: Experiment
    groups: Groups
    items: Items
    hardware: Hardware
    folder: Path
    console: Console

    def __post_init__(self) -> None:
        assert self.experiment.task
        given, half = self.experiment.task.settings, len(self.groups.number) - self.groups.sizes.sum() / 2
        every = given.validate_every or math.ceil(half / given.batch_size)
        self.steps = steps = int(min(given.max_steps or math.inf, given.max_epochs * every))
        settings = replace(given, validate_every=every, max_steps=steps, min_steps=steps, probes_per_decade=0)
        settings = replace(settings, average_steps=given.average_steps or math.ceil(steps * _SHARE_AVERAGED))
        self.task = replace(self.experiment.task, settings=settings)

    @property
    def made_from(self) -> dict[str, Any]:
        """All that a stored score depends on, besides its seed and its half."""
        made_from = flatten(self.experiment.config.to_dict()) | {
            "the corpus": self.experiment.corpus.fingerprint
        }
        parts: dict[str, Any] = {
            "the groups": self.groups.number.tolist(),
            "the test items": self.items.sentences,
        }
        parts["the model's code"] = self.experiment.code.get("program")
        return made_from | {name: json_checksum(own) for name, own in parts.items()}

    def halves(self, seeds: Iterable[int]) -> Heard:
        return np.array(list(map(self._half, seeds)))

    def _half(self, seed: int) -> Bool[np.ndarray, " group"]:
        """A coin decides for each group. A half too small for one batch is drawn again."""
        # The third number keeps this stream apart from those of the seed's order and frames.
        random = np.random.RandomState([seed, 0, 2])
        for is_heard in (random.random_sample(len(self.groups.names)) < 0.5 for _ in range(_MOST_DRAWS)):
            if self.task.hearing(self.groups.hearing(is_heard)).steps_per_pass:
                return is_heard
        raise InputError("Half of the input fills no batch. Lower train.batch_size.")

    def scores(self, learners: Sequence[Learner], purpose: str) -> Float[np.ndarray, "model item"]:
        """Train and score those whose scores are not in the folder yet."""
        paths = [self.folder / "scores" / each.file for each in learners]
        if new := {path: each for path, each in zip(paths, learners, strict=True) if not path.exists()}:
            self.console.print(f"Training {len(new):,} models {purpose}.")
            self._train(list(new), list(new.values()))
        return np.stack([read_array(path, "Delete it, and repeat the command.") for path in paths])

    def _train(self, paths: Sequence[Path], learners: Sequence[Learner]) -> None:
        task, config, vocabulary = self.task, self.experiment.config, self.experiment.vocabulary
        axis = self.hardware.seed_axis(task, self.hardware.slots(task))
        conditions = [Condition(task.hearing(each.hears), task.hyperparameters) for each in learners]
        trainer = Trainer(axis, conditions, TrainingDisplay(task, plain_console(quiet=True)))
        rate, done, said = Plateau(task.hyperparameters.rate), 0, time.monotonic()
        for ended in trainer.run(
            [Progress(each.seed, rate, condition=at) for at, each in enumerate(learners)]
        ):
            if any(each.status == "diverged" for each in ended):
                raise InputError("A model diverged. Lower train.learning_rate, and choose another --out.")
            if kept := {each.condition: trainer.snapshot(each).best for each in ended if each.finished}:
                networks = SeedNetworks(config.model, len(vocabulary), kept.__getitem__, scoring_hardware)
                scores = self.items.scores(OurModels(config.name, tuple(kept), networks, vocabulary))
                for place, own in zip(kept, scores, strict=True):
                    write_array(paths[place], own.astype(np.float32))
                done += len(kept)
            if time.monotonic() - said > _SECONDS_BETWEEN_LINES:
                self.console.print(f"{done:,} are done, and the next are at step {ended[0].step:,}.")
                said = time.monotonic()
