"""The parts of the acceptance test. Each runs in a process of its own, and lists its `problems`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from data_pipelines.demo import demo_corpus
from experiments.acceptance.parity import MODELS, Golden
from experiments.benchmark.contest import contest
from experiments.benchmark.usage import peak_device_bytes
from experiments.benchmark.whole_job import whole_job
from experiments.benchmark.workload import workload
from jaxchild.config import load_config
from jaxchild.runs.experiment import Experiment
from jaxchild.training import tuner
from jaxchild.training.hardware import Hardware
from jaxchild.training.mesh_plan import trial_batches

Findings = dict[str, Any]
# The largest errors allowed in a loss and in a weight. Float32 rounded unasked to TF32 would exceed its own.
_TOLERANCES = {"float32": (5e-5, 2e-4), "bfloat16": (5e-3, 5e-2)}
# What a TPU may add: JAX allows a v5e errors of 4,030 ULP in log, 1,365 in tanh and 116 in exp. These are
# over twice what such errors gave on a CPU. Adam magnifies them in the joint model's smallest gradients.
_TPU_LOSS, _TPU_WEIGHT, _TPU_JOINT_WEIGHT = 3e-3, 3e-4, 3e-2
# The share by which PyTorch's first loss may differ from ours, which is always in float32.
_FIRST_LOSS_TOLERANCES = {"float32": 1e-4, "tensorfloat32": 2e-3, "bfloat16": 2e-2}


class Sizes(NamedTuple):
    hidden_size: int
    timed_seeds: int
    seconds_per_round: float
    epochs: int


_FULL, _SMALL = Sizes(512, 64, 1.5, 5), Sizes(32, 4, 0.2, 2)
_ROUNDS = 3
_REPEATED_SEEDS, _REPEATED_STEPS = 4, 40


def _sizes(hardware: Hardware) -> Sizes:
    return _SMALL if hardware.local_device.platform == "cpu" else _FULL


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
    for parts in (1, 2):
        jax.clear_caches()
        states = list(map(task.initial, seeds))
        for part, orders in enumerate(
            np.split(trial_batches(task, seeds, _REPEATED_STEPS)[0], parts, axis=1)
        ):
            axis, keys = hardware.seed_axis(task, len(seeds)), seeds[::-1] if part else seeds
            axis.arrange(keys, dict(zip(keys, states, strict=True)).__getitem__)
            axis.train(orders, [task.hyperparameters] * len(seeds), lambda *_: None)
            states = list(map(axis.snapshot, keys))
        ends.append([leaf.tobytes() for leaf in jax.tree.leaves((states, axis.validate()))])
    return {"problems": ["The same seeds gave other bits the second time"] * (ends[0] != ends[1])}


def speed(hardware: Hardware, precision: str) -> Findings:
    """The paper's LSTM on one device in that device's usual layout, beside PyTorch at the same precision.

    Every tuning is timed first, and the fastest is used. A CPU's layout has none, so there they only show.
    """
    sizes, one = (
        _sizes(hardware),
        Hardware((hardware.local_device,), packed=hardware.local_device.platform == "cpu"),
    )
    task = workload(
        load_config("lstm", {"model.width": sizes.hidden_size, "train.precision": precision}), None
    ).task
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
    figures = whole_job(lambda: (Experiment(config, demo_corpus(), None), ()), hardware, seeds, folder)
    scores = np.array(figures["scores"]["val_perplexity"])
    worst_baseline = max(own["val_perplexity"] for own in figures["baseline_scores"].values())
    counts = {
        "diverged": figures["diverged"],
        "predict no better than word frequencies do": int((~(scores < worst_baseline)).sum()),
        "score exactly as another does": len(scores) - len(set(scores)),
    }
    return figures | {"problems": [f"Seeds that {what}: {count}" for what, count in counts.items() if count]}


def run(name: str, device: str, layout: str, arguments: tuple[Any, ...]) -> Findings:
    hardware = Hardware.choose(device, layout)
    with jax.default_device(hardware.local_device):
        check: Any = {each.__name__: each for each in (machine, parity, repeat, speed, end_to_end)}[name]
        return check(hardware, *arguments)
