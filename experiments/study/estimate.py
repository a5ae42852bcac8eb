"""A study's size, and a rough bound on its training time."""

import math
from datetime import timedelta

from experiments.benchmark.limit import Limit, needed_bytes, needed_flops
from experiments.study.plan import Plan
from jaxchild.machine import usable_cores
from jaxchild.training.hardware import Hardware

# The trainer reaches 50% to 80% of the limit on a CPU, and a step of a tiny network still takes this long.
_SHARE_OF_LIMIT = 0.6
_LEAST_CPU_SECONDS_PER_STEP = 2e-3


def size_table(plan: Plan, seeds: int) -> tuple[list[str], list[list[str]]]:
    rows = []
    for each in plan.runs:
        experiment, task = each.experiment, each.experiment.task
        sentences = experiment.corpus.sentences("train")
        sizes = (len(sentences), sum(map(len, sentences)), len(each.removed), len(experiment.vocabulary))
        work = [f"{count:,}" for count in (task.parameters, seeds, task.most_steps)] if task else ["–"] * 3
        rows.append([each.name, each.corpus_label, *(f"{size:,}" for size in sizes), *work])
    header = [
        "run",
        "corpus",
        "training utterances",
        "training tokens",
        "removed utterances",
        "vocabulary",
        "parameters",
        "seeds",
        "most steps",
    ]
    return header, rows


def most_training_time(plan: Plan, seeds: int, hardware: Hardware) -> timedelta:
    """From each step's FLOPs and bytes, at this device's measured rates, if no seed stops early."""
    tasks = [each.experiment.task for each in plan.runs if each.experiment.task]
    if not tasks:
        return timedelta()
    rates, seconds = Limit(tasks[0], hardware, seeds, roughly=True).measure(), 0.0
    for task in tasks:
        step = needed_flops(task) / rates["flops_per_second"] + needed_bytes(task) / rates["bytes_per_second"]
        step /= _SHARE_OF_LIMIT
        if hardware.local_device.platform == "cpu":
            step = max(step, _LEAST_CPU_SECONDS_PER_STEP / min(seeds, usable_cores()))
        seconds += step * task.most_steps * seeds
    return timedelta(minutes=math.ceil(seconds / 60))
