"""The checks of the acceptance test. Each returns its findings, with a list of `problems`."""

from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np

from data_pipelines.demo import demo_corpus
from experiments.benchmark.contest import contest, peak_device_bytes
from experiments.benchmark.whole_job import time_job
from experiments.benchmark.workload import workload
from jaxchild.config import load_config
from jaxchild.models.captioning import CaptioningSettings
from jaxchild.models.cbow import CBOWSettings
from jaxchild.models.contrastive import ContrastiveSettings
from jaxchild.models.joint import JointSettings
from jaxchild.models.lstm import LSTMSettings
from jaxchild.models.network import Network, filled, named_arrays
from jaxchild.ops.compute import Lanes
from jaxchild.runs.experiment import Experiment
from jaxchild.settings import TrainSettings
from jaxchild.training import tuner
from jaxchild.training.hardware import Hardware, cache_compilations
from jaxchild.training.images import Images
from jaxchild.training.seed_axis import try_steps
from jaxchild.training.task import Batches, Task

Findings = dict[str, Any]
# The largest errors allowed in a loss and in a weight. A device that rounds float32 to TF32 would fail.
_TOLERANCES = {"float32": (5e-5, 2e-4), "bfloat16": (5e-3, 5e-2)}
# The further errors allowed on a TPU. JAX allows a v5e errors of 4,030 ULP in log, 1,365 in tanh and 116 in
# exp, and these bounds are over twice the effect of such errors when simulated on a CPU. The joint model's is
# larger because Adam magnifies errors in its smallest gradients.
_TPU_LOSS, _TPU_WEIGHT, _TPU_JOINT_WEIGHT = 3e-3, 3e-4, 3e-2
# The share by which PyTorch's first loss may differ from ours, which is always in float32.
_FIRST_LOSS_TOLERANCES = {"float32": 1e-4, "tensorfloat32": 2e-3, "bfloat16": 2e-2}
_SMALL: dict[str, Any] = {"width": 16, "dropout": 0.0}
# The settings, learning rate and weight decay of each model in golden/, by "file" or "file/part".
MODELS = {
    "lstm": (LSTMSettings(**_SMALL), 6e-3, 0.04),
    "cbow": (CBOWSettings(**_SMALL), 3e-3, 0.04),
    "captioning": (CaptioningSettings(**_SMALL, feature_width=24), 6e-3, 0.04),
    "contrastive/mean": (ContrastiveSettings(**_SMALL, feature_width=24), 1e-4, 0.1),
    "contrastive/lstm": (ContrastiveSettings(**_SMALL, feature_width=24, encoder="lstm"), 1e-4, 0.1),
    "contrastive/joint": (JointSettings(**_SMALL, feature_width=24), 6e-3, 0.04),
}
_WORDS = 40


class Sizes(NamedTuple):
    hidden_size: int
    timed_seeds: int
    seconds_per_round: float
    epochs: int


_FULL_SIZES, _CPU_SIZES = Sizes(512, 64, 1.5, 5), Sizes(32, 4, 0.2, 2)
_ROUNDS = 3
_REPEATED_SEEDS, _REPEATED_STEPS = 4, 40


def run(connection: Connection, name: str, device: str, layout: str, *arguments: Any) -> None:
    """Send the findings of the check with this name."""
    cache_compilations()
    hardware = Hardware.choose(device, layout)
    with jax.default_device(hardware.local_device):
        connection.send(_CHECKS[name](hardware, *arguments))


def _sizes(hardware: Hardware) -> Sizes:
    return _CPU_SIZES if hardware.local_device.platform == "cpu" else _FULL_SIZES


def machine(hardware: Hardware) -> Findings:
    return {
        "devices": hardware.description,
        "platform": hardware.local_device.platform,
        "runtime": hardware.local_device.client.platform_version,
        "layout": hardware.layout,
        "sizes": _sizes(hardware)._asdict(),
        "problems": [],
    }


def parity(hardware: Hardware) -> Findings:
    """Twenty AdamW steps of each of the paper's models, in two slots of every device."""
    errors, problems = {}, []
    for name, precision in [*((name, "float32") for name in MODELS), ("lstm", "bfloat16")]:
        label = f"{name} in {precision}"
        errors[label] = Golden.load(name, precision).errors(hardware, 2 * len(hardware.devices))
        bounds = np.array(_TOLERANCES[precision])
        if hardware.local_device.platform == "tpu":
            bounds += _TPU_LOSS, _TPU_JOINT_WEIGHT if name.endswith("joint") else _TPU_WEIGHT
        problems += [
            f"{label}: {kind} is {error:.1e}, and may be {most:.0e}"
            for (kind, error), most in zip(errors[label].items(), bounds, strict=True)
            if not error <= most
        ]
    return {"errors": errors, "problems": problems}


def repeat(hardware: Hardware) -> Findings:
    """The same seeds twice, compiled afresh. The second time they also stop, and resume in other slots."""
    jax.config.update("jax_enable_compilation_cache", False)
    task = Experiment(load_config("lstm", {"model.width": _sizes(hardware).hidden_size}), demo_corpus()).task
    assert task is not None
    seeds, ends = range(_REPEATED_SEEDS), []
    all_orders = task.trial_batches(seeds, _REPEATED_STEPS).orders
    for parts in (1, 2):
        jax.clear_caches()
        states = list(map(task.initial, seeds))
        for part, orders in enumerate(np.split(all_orders, parts, axis=1)):
            axis, keys = hardware.seed_axis(task, len(seeds)), seeds[::-1] if part else seeds
            axis.arrange(keys, dict(zip(keys, states, strict=True)).__getitem__)
            try_steps(axis, task, Batches(orders))
            states = list(map(axis.snapshot, keys))
        ends.append(
            [leaf.tobytes() for leaf in jax.tree.leaves((states, axis.validate(dict.fromkeys(keys, 0))))]
        )
    return {"problems": [] if ends[0] == ends[1] else ["The same seeds gave other results the second time"]}


def speed(hardware: Hardware, precision: str) -> Findings:
    """The paper's LSTM on one device in that device's usual layout, beside PyTorch at the same precision.

    Every tuning is timed first, and the fastest is used. On a CPU they are only reported.
    """
    sizes = _sizes(hardware)
    one = Hardware((hardware.local_device,), packed=hardware.local_device.platform == "cpu")
    config = load_config("lstm", {"model.width": sizes.hidden_size, "train.precision": precision})
    task = workload(config, None).task
    assert task is not None
    seeds = min(sizes.timed_seeds, one.slots(task))
    trials = tuner.tune(task, one, seeds, sizes.seconds_per_round)
    chosen = tuner.fastest(trials)
    figures = contest(task, replace(one, tuning=chosen), seeds, _ROUNDS, sizes.seconds_per_round)
    figures["candidates"] = [
        {"name": str(trial.tuning), **trial.to_dict(), "is_chosen": trial.tuning == chosen}
        for trial in trials
    ]
    ours = figures["first_loss"]
    problems = [
        f"{name} starts at a loss of {details['first_loss']:.5f}, and jaxchild at {ours:.5f}"
        for name, details in figures["baselines"].items()
        if not abs(details["first_loss"] / ours - 1) <= _FIRST_LOSS_TOLERANCES[precision]
    ]
    if trials[0].problem:
        problems.append(f"Short runs use {trials[0].tuning}, and that failed: {trials[0].problem}")
    return figures | {"peak_device_bytes": peak_device_bytes(one.local_device), "problems": problems}


def end_to_end(hardware: Hardware, seeds: int, folder: Path) -> Findings:
    """Many LSTMs on the SYNTHETIC demo corpus, to their report. All must learn, and no two be the same."""
    sizes = _sizes(hardware)
    config = load_config("lstm", {"model.width": sizes.hidden_size, "train.max_epochs": sizes.epochs})
    figures = time_job(lambda: (Experiment(config, demo_corpus()), ()), hardware, seeds, folder, "auto")
    scores = np.array(figures["scores"]["val_perplexity"], float)
    worst_baseline = max(own["val_perplexity"] for own in figures["baseline_scores"].values())
    counts = {
        "diverged": figures["diverged"],
        "predict no better than word frequencies do": int((~(scores < worst_baseline)).sum()),
        "score exactly as another does": len(scores) - len(set(scores)),
    }
    return figures | {"problems": [f"Seeds that {what}: {count}" for what, count in counts.items() if count]}


_CHECKS: dict[str, Any] = {check.__name__: check for check in (machine, parity, repeat, speed, end_to_end)}


class _InTwoLanes(Task):
    """One of the twenty batches does not fit, so the padded step is checked too."""

    @property
    def lanes(self) -> Lanes:  # type: ignore[override]
        return Lanes(2, int(self.row_counts.max()))


@dataclass(frozen=True)
class Golden:
    """The outputs of the authors' own PyTorch classes, from a file in `golden/`, and the same task for us."""

    arrays: dict[str, np.ndarray]
    task: Task

    @classmethod
    def load(cls, name: str, precision: str = "float32") -> "Golden":
        stem, _, part = name.partition("/")
        with np.load(Path(__file__).with_name("golden") / f"{stem}.npz") as file:
            arrays = {key.removeprefix(f"{part}/"): value for key, value in file.items()}
        (model, rate, decay), (_, size, time) = MODELS[name], arrays["tokens"].shape
        ids, images = arrays["tokens"].reshape(-1, time), None
        if "features" in arrays:
            # Not through `Features`, which holds only float16.
            vectors = arrays["features"].reshape(len(ids), 1, -1).astype(np.float32)
            spans = np.column_stack([np.arange(len(ids)), np.ones(len(ids), int)])
            features: Any = SimpleNamespace(vectors=vectors, mean=vectors[0, 0])
            images = Images(features, {"train": spans, "val": spans})
        settings = TrainSettings(batch_size=size, learning_rate=rate, weight_decay=decay, precision=precision)
        return cls(arrays, _InTwoLanes(model, settings, _WORDS, ids, ids, images))

    def weights(self, stage: str) -> dict[str, np.ndarray]:
        """Return the `initial` or `final` weights, or the first `gradient`, under our names."""
        weights = {}
        for key, value in self.arrays.items():
            if key.startswith(f"{stage}/"):
                name = key.partition("/")[2].replace("weight_", "kernel_")
                weights[name] = (value.T if "weight_" in key else value).astype(np.float32)
        return weights

    @property
    def network(self) -> Network:
        return filled(self.task.template.best, self.weights("initial"))

    def errors(self, hardware: Hardware, seeds: int) -> dict[str, float]:
        """Train copies of the file's seed. Return the largest errors in a loss and in a final weight."""
        task, start = self.task, self.task.initial(0)
        axis = hardware.seed_axis(task, seeds)
        axis.arrange(range(seeds), lambda _: start._replace(state=start.state._replace(network=self.network)))
        order = np.arange(len(task.train_ids), dtype=np.int32).reshape(-1, task.settings.batch_size)
        losses, _ = try_steps(axis, task, task.with_frames([0] * seeds, np.stack([order] * seeds)))
        finals = [named_arrays(axis.snapshot(seed).state.network) for seed in range(seeds)]
        misses = jax.tree.map(np.subtract, finals, [self.weights("final")] * seeds)
        return {
            "loss_error": float(np.abs(losses - self.arrays["step_loss"][None]).max()),
            "weight_error": float(np.max([np.abs(miss).max() for miss in jax.tree.leaves(misses)])),
        }
