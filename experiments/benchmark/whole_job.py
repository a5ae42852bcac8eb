"""The whole job under the stopwatch: prepare, train, evaluate and report, for many seeds."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import jax

from experiments.analyses.contract import File
from experiments.benchmark.usage import host_seconds, peak_device_bytes, peak_host_bytes
from experiments.evaluate import evaluate
from experiments.inputs import with_feed
from experiments.report import write_report
from experiments.results.helper import helper_for_figures
from experiments.results.notices import Notices
from jaxchild.evaluation import Suite
from jaxchild.runs.display import plain_console
from jaxchild.runs.experiment import Experiment
from jaxchild.runs.train import train_runs
from jaxchild.training.hardware import Hardware

# It gives the experiment, and the minimal pairs to evaluate it on.
Prepare = Callable[[], tuple[Experiment, Sequence[File | Suite]]]


def whole_job(
    prepare: Prepare, hardware: Hardware, seeds: int, folder: Path, feed: str = "auto"
) -> dict[str, Any]:
    """Do in `folder` what `jaxchild run` does. Return each part's time, the peak memory and the scores."""
    parts: dict[str, dict[str, Any]] = {}

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        started, before = time.perf_counter(), host_seconds()
        yield
        after = host_seconds()
        on_host = None if before is None or after is None else (after - before) / seeds
        parts[name] = {"seconds": time.perf_counter() - started, "host_seconds_per_seed": on_host}

    with helper_for_figures(), jax.default_device(hardware.local_device):
        with timed("prepare"):
            experiment, pairs = prepare()
            hardware = with_feed(hardware, feed, [experiment])
        with timed("train"), ExitStack() as held:
            train_runs({folder: experiment}, range(seeds), hardware, plain_console(True), held)
        with timed("evaluate"):
            results = evaluate(folder, pairs, skip=["figures"])
        with timed("report"):
            notices = Notices()
            write_report(results, notices, with_figures=True)
    total = sum(part["seconds"] for part in parts.values())
    on_host = [part["host_seconds_per_seed"] for part in parts.values()]
    entries = results.run.results["seeds"]
    return {
        "config": experiment.config.to_dict(),
        "corpus": experiment.described,
        "seeds": seeds,
        "seed_steps": sum(entry["steps"] for entry in entries),
        "diverged": sum(entry["status"] == "diverged" for entry in entries),
        "seconds": total,
        "parts": {name: part | {"share": part["seconds"] / total} for name, part in parts.items()},
        "host_seconds_per_seed": None if None in on_host else sum(on_host),
        "peak_host_bytes": peak_host_bytes(),
        "peak_device_bytes": peak_device_bytes(hardware.local_device),
        "scores": {
            metric: each.values.tolist() for metric, each in results.measures.items() if each.headline
        },
        "baseline_scores": {
            label: {metric: float(each.values[0]) for metric, each in measures.items() if each.headline}
            for label, measures in results.baselines.items()
        },
        "skipped": [
            notice for notice in dict.fromkeys(results.skipped + notices.skipped) if "--skip" not in notice
        ],
    }
