"""Time a whole job: prepare, train, evaluate and report, for many seeds."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import jax

from experiments.analyses.contract import File
from experiments.benchmark.contest import peak_device_bytes, peak_host_bytes
from experiments.evaluate import evaluate
from experiments.options import with_feed
from experiments.report import write_report
from experiments.results.helper import helper_for_figures
from experiments.results.measures import Measure
from experiments.results.wording import Notices
from jaxchild.evaluation import Suite
from jaxchild.runs.display import plain_console
from jaxchild.runs.experiment import Experiment
from jaxchild.runs.train import train_runs
from jaxchild.training.hardware import Hardware

_THREADS = Path("/proc/self/task")
_XLA_THREAD = "tf_XLA"
# Returns the experiment, and the minimal pairs to evaluate it on.
Prepare = Callable[[], tuple[Experiment, Sequence[File | Suite]]]


def time_job(prepare: Prepare, hardware: Hardware, seeds: int, folder: Path, feed: str) -> dict[str, Any]:
    """Do in `folder` what `jaxchild run` does. Return each part's time, the peak memory and the scores."""
    parts: dict[str, dict[str, Any]] = {}

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        started, before = time.perf_counter(), _host_seconds()
        yield
        after = _host_seconds()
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
    skipped = dict.fromkeys(results.skipped + notices.skipped)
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
        "scores": {metric: _values(each) for metric, each in results.measures.items()},
        "baseline_scores": {
            label: {metric: _values(each)[0] for metric, each in measures.items()}
            for label, measures in results.baselines.items()
        },
        "skipped": [notice for notice in skipped if "--skip" not in notice],
    }


def _values(measure: Measure) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in measure.values.tolist()]


def _host_seconds() -> float | None:
    """Return the CPU time so far of all threads but those that run XLA's programs. It is None off Linux."""
    if not _THREADS.is_dir():
        return None
    ticks = 0
    for thread in _THREADS.iterdir():
        with suppress(OSError):  # The thread has just ended.
            name, _, fields = (thread / "stat").read_text(errors="replace").rpartition(")")
            if _XLA_THREAD in name:
                user, system = fields.split()[11:13]
                ticks += int(user) + int(system)
    return time.process_time() - ticks / os.sysconf("SC_CLK_TCK")
