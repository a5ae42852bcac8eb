"""The trainer against the authors' own PyTorch classes, whose outputs are in `golden/`."""

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

from jaxchild.models.captioning import CaptioningSettings
from jaxchild.models.cbow import CBOWSettings
from jaxchild.models.contrastive import ContrastiveSettings
from jaxchild.models.joint import JointSettings
from jaxchild.models.lstm import LSTMSettings
from jaxchild.models.network import Network, filled, named_arrays
from jaxchild.ops.compute import Lanes
from jaxchild.settings import TrainSettings
from jaxchild.training.hardware import Hardware
from jaxchild.training.images import Images
from jaxchild.training.task import Task

_SMALL: dict[str, Any] = {"width": 16, "dropout": 0.0}
# Each file, with the part of it that a model has to itself, and that model's learning rate and decay.
MODELS = {
    "lstm": (LSTMSettings(**_SMALL), 6e-3, 0.04),
    "cbow": (CBOWSettings(**_SMALL), 3e-3, 0.04),
    "captioning": (CaptioningSettings(**_SMALL, feature_width=24), 6e-3, 0.04),
    "contrastive/mean": (ContrastiveSettings(**_SMALL, feature_width=24), 1e-4, 0.1),
    "contrastive/lstm": (ContrastiveSettings(**_SMALL, feature_width=24, encoder="lstm"), 1e-4, 0.1),
    "contrastive/joint": (JointSettings(**_SMALL, feature_width=24), 6e-3, 0.04),
}
_WORDS = 40


class _InTwoLanes(Task):
    """One of the twenty batches does not fit, so the padded step is checked too."""

    @property
    def lanes(self) -> Lanes:  # type: ignore[override]
        return Lanes(2, int(self.row_counts.max()))


@dataclass(frozen=True)
class Golden:
    arrays: dict[str, np.ndarray]
    task: Task

    @classmethod
    def load(cls, name: str, precision: str = "float32") -> "Golden":
        stem, _, part = name.partition("/")
        with np.load(Path(__file__).with_name("golden") / f"{stem}.npz") as file:
            arrays = {key.removeprefix(f"{part}/"): value for key, value in file.items()}
        (model, rate, decay), (_, batch, time) = MODELS[name], arrays["tokens"].shape
        ids, images = arrays["tokens"].reshape(-1, time), None
        if "features" in arrays:
            # Not through `Features`, which holds only float16.
            vectors = arrays["features"].reshape(len(ids), 1, -1).astype(np.float32)
            spans = np.column_stack([np.arange(len(ids)), np.ones(len(ids), int)])
            features: Any = SimpleNamespace(vectors=vectors, mean=vectors[0, 0])
            images = Images(features, {"train": spans, "val": spans})
        settings = TrainSettings(
            batch_size=batch, learning_rate=rate, weight_decay=decay, precision=precision
        )
        return cls(arrays, _InTwoLanes(model, settings, _WORDS, ids, ids, images))

    def weights(self, stage: str) -> dict[str, np.ndarray]:
        """Return the `initial` or `final` weights, or the first `gradient`, under our names."""
        own = {
            key.partition("/")[2]: value for key, value in self.arrays.items() if key.startswith(f"{stage}/")
        }
        return {
            name.replace("weight_", "kernel_"): (value.T if "weight_" in name else value).astype(np.float32)
            for name, value in own.items()
        }

    @property
    def network(self) -> Network:
        return filled(self.task.template.best, self.weights("initial"))

    def errors(self, hardware: Hardware, seeds: int) -> dict[str, float]:
        """Train copies of the file's seed. Return the largest errors in a loss and in a final weight."""
        task, start = self.task, self.task.initial(0)
        axis = hardware.seed_axis(task, seeds)
        axis.arrange(range(seeds), lambda _: start._replace(state=start.state._replace(network=self.network)))
        order = np.arange(len(task.train_ids), dtype=np.int32).reshape(-1, task.settings.batch_size)
        orders = np.stack([order] * seeds)
        frames = task.frame_indices([(0, 0)] * seeds, orders)
        losses = axis.train(orders, [task.hyperparameters] * seeds, lambda *_: None, frames)
        finals = [named_arrays(axis.snapshot(seed).state.network) for seed in range(seeds)]
        misses = jax.tree.map(np.subtract, finals, [self.weights("final")] * seeds)
        return {
            "loss_error": float(np.abs(losses - self.arrays["step_loss"][None]).max()),
            "weight_error": float(np.max([np.abs(miss).max() for miss in jax.tree.leaves(misses)])),
        }
