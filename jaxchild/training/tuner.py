"""Let the device choose its `Tuning`: time a few on the real task, and keep the fastest that is right.

Tunings round differently, and timings vary. So the choice is made once, and both the run and the machine's
cache remember it.
"""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxchild.errors import InputError, first_line
from jaxchild.files import json_checksum, read_versioned_json, write_versioned_json
from jaxchild.machine import cache_folder, usable_cores
from jaxchild.training import hosts
from jaxchild.training.hardware import Hardware
from jaxchild.training.loop import Watcher
from jaxchild.training.mesh import MeshSeeds, traced_step
from jaxchild.training.mesh_plan import PARAMETERS_ON_CHIP, Tuning
from jaxchild.training.plan import even_chunk
from jaxchild.training.seed_axis import Losses, try_steps
from jaxchild.training.task import Batches, Task

Record = dict[str, Any]
_FORMAT = 1
# Tuning pays from this many parameters times steps a device: about five minutes on an H100, by estimate.
_LONG_RUN = {"gpu": 1e13, "tpu": 1e13}
# The fixed cost of starting a step's kernels, as the number of parameters that could be trained in that time.
_LAUNCH_PARAMETERS = 15_000_000
_SECONDS_EACH = 1.5
_CHECKED_STEPS = 8
# The share by which a loss may differ from the plain program's.
_TOLERANCES = {"float32": 2e-4, "tensorfloat32": 2e-3, "bfloat16": 5e-3}
# A smaller gain over the first guess may be noise, and would make two machines choose differently.
_LEAST_GAIN = 1.03
# A run is tuned again for over this many times the seeds that it was tuned for.
_OUTGROWN_AT = 4
_PLAIN = Tuning(1)


class Trial(NamedTuple):
    tuning: Tuning
    seconds_per_step: float | None = None
    """For a step of all the seeds. It is None if there was a `problem`."""
    problem: str | None = None

    def to_dict(self) -> Record:
        return self._asdict() | {"tuning": self.tuning.to_dict()}


def choose(
    task: Task,
    hardware: Hardware,
    seeds: int,
    earlier: Sequence[Mapping[str, Any]],
    is_resuming: bool,
    watcher: Watcher,
) -> Record:
    """Return the `tuning` for `seeds` at once, as a run records it. `earlier` are such records, oldest first.

    The latest of them that suits this hardware is reused, unless the run now starts far more seeds.
    """
    platform, devices = hardware.local_device.platform, len(hardware.devices)
    each, room = math.ceil(seeds / devices), hosts.from_writer(lambda: hardware.slots(task))
    shape = [task.model.kind, task.parameters, task.train_ids.shape, task.settings.batch_size]
    key = json_checksum([hardware.description, task.settings.precision, *shape])
    for record in reversed(earlier):
        tuning = record["tuning"]
        is_outgrown = not is_resuming and each > _OUTGROWN_AT * tuning["seeds_per_device"]
        if tuning["key"] == key and tuning["group"] <= math.ceil(room / devices) and not is_outgrown:
            return {"tuning": tuning}
    found: Record = {"tuning": Tuning.guess(task, platform, each).to_dict()}
    if task.most_steps * (_LAUNCH_PARAMETERS + each * task.parameters) >= _LONG_RUN.get(platform, math.inf):
        name = json_checksum([key, jax.__version__, each, found])
        found = hosts.from_writer(partial(_recalled, name)) or _timed(task, hardware, each, name, watcher)
        for trial in found["candidates"]:
            if trial["problem"]:
                watcher.on_notice(f"Passed over {Tuning.from_dict(trial['tuning'])}: {trial['problem']}")
        watcher.on_notice(f"Tuning: {Tuning.from_dict(found['tuning'])}")
    return found | {"tuning": found["tuning"] | {"seeds_per_device": each, "key": key}}


def _recalled(name: str) -> Record | None:
    with suppress(InputError, OSError, RuntimeError):
        return read_versioned_json(cache_folder() / "tunings" / f"{name}.json", "tuning", _FORMAT)["found"]
    return None


def _timed(task: Task, hardware: Hardware, each: int, name: str, watcher: Watcher) -> Record:
    watcher.on_notice(
        "Timing a few ways to compute a step. Compiling them takes some minutes, once on this machine."
    )
    # Only the writer's result is used. The other hosts time their devices too, so that none waits long.
    own = tuple(device for device in hardware.devices if device.process_index == jax.process_index())
    trials = tune(task, replace(hardware, devices=own), each, _SECONDS_EACH)
    found = {"tuning": fastest(trials).to_dict(), "candidates": [trial.to_dict() for trial in trials]}
    if hosts.is_writer():
        with suppress(OSError, RuntimeError):
            path = cache_folder() / "tunings" / f"{name}.json"
            write_versioned_json(path, {"format": _FORMAT, "found": found})
    return hosts.from_writer(lambda: found)


def candidates(task: Task, platform: str, seeds_per_device: int) -> list[Tuning]:
    """Return the first guess, and then tunings that differ from it in one field."""
    guess = Tuning.guess(task, platform, seeds_per_device)
    on_chip = max(PARAMETERS_ON_CHIP // task.parameters, 1)
    groups = [even_chunk(seeds_per_device, most) for most in (on_chip, 2 * on_chip, seeds_per_device)]
    lanes = [None, guess.lanes._replace(number=guess.lanes.number + 2)] if guess.lanes else []
    others = [
        *(guess._replace(group=group) for group in groups),
        # `accept` also tunes on a CPU, which would take minutes to compile an unrolled step.
        guess._replace(unroll=not guess.unroll and platform != "cpu"),
        guess._replace(fused=False),
        *(guess._replace(lanes=each) for each in lanes),
    ]
    return list(dict.fromkeys([guess, *others]))


def fastest(trials: Sequence[Trial]) -> Tuning:
    """Return the first tuning unless another is clearly faster, or the plain one if all have failed."""
    times = {
        trial.tuning: trial.seconds_per_step * (_LEAST_GAIN if place else 1)
        for place, trial in enumerate(trials)
        if trial.seconds_per_step
    }
    return min(times, key=times.__getitem__, default=_PLAIN)


def tune(task: Task, hardware: Hardware, seeds_per_device: int, seconds: float) -> list[Trial]:
    """Time every candidate twice, for `seconds`. If several of the changes help, time them combined too."""
    tunings = candidates(task, hardware.local_device.platform, seeds_per_device)
    bench = _Bench(task, hardware, seeds_per_device * len(hardware.devices), seconds)
    guess, *others = trials = bench.trials(tunings)
    best: dict[str, Any] = {}
    for place, name in enumerate(Tuning._fields):
        varied = [trial for trial in others if trial.tuning[place] != guess.tuning[place]]
        best[name] = fastest([guess, *varied])[place]
    return trials if Tuning(**best) in tunings else trials + bench.trials([Tuning(**best)])


class _Bench:
    """Trains copies of two seeds, so that each slot's losses can be checked against the plain program's."""

    def __init__(self, task: Task, hardware: Hardware, seeds: int, seconds: float) -> None:
        self._task, self._device, self._seconds_each = task, hardware.local_device, seconds
        self._seeds = [slot % 2 for slot in range(seeds)]
        self._axis = MeshSeeds(task, hardware.devices, False, seeds, hardware.stream)
        self._initial = cache(lambda seed: jax.device_get(task.initial(seed)))
        self._expected = self._first_losses(self._filled(_PLAIN, 2), [0, 1])[self._seeds]

    def trials(self, tunings: Sequence[Tuning]) -> list[Trial]:
        # Compiling takes far longer than timing, so all compile at once, and are timed when that has ended.
        compiling, problems, trials = {}, {}, []
        with ThreadPoolExecutor(usable_cores()) as pool:
            for tuning in tunings:
                try:
                    lowered = traced_step(self._task, self._axis.mesh, tuning).lower()
                    compiling[tuning] = pool.submit(jax.default_device(self._device)(lowered.compile))
                except Exception as error:
                    problems[tuning] = error
        for tuning in tunings:
            try:
                if tuning in problems:
                    raise problems[tuning]
                compiling[tuning].result()
                trials.append(self._trial(tuning))
            except Exception as error:  # Whatever a compiler or a device raises, the others may still work.
                trials.append(Trial(tuning, problem=f"{type(error).__name__}: {first_line(error)}"))
        return trials

    def _trial(self, tuning: Tuning) -> Trial:
        task, axis = self._task, self._filled(tuning, len(self._seeds))
        losses, tolerance = self._first_losses(axis, self._seeds), _TOLERANCES[task.settings.precision]
        if not np.allclose(losses, self._expected, rtol=tolerance, atol=tolerance, equal_nan=True):
            error = np.abs(losses - self._expected).max()
            return Trial(tuning, problem=f"its loss is {error:.1e} away from the plain program's")
        # Timing gives each slot its own batches, since their misfits decide how long seeds are idle.
        seeds, steps = range(len(self._seeds)), tuning.turns(task)

        def least_seconds(batches: Batches) -> float:
            # Twice, because the first misfit compiles a program.
            return min(try_steps(axis, task, batches)[1] for _ in range(2))

        steps *= math.ceil(self._seconds_each / least_seconds(task.trial_batches(seeds, steps)))
        batches = task.trial_batches(seeds, steps)
        per_call = least_seconds(batches) / axis.count_calls(batches.orders)
        calls = axis.count_calls(task.trial_batches(seeds, task.steps_per_epoch).orders)
        return Trial(tuning, per_call * calls / task.steps_per_epoch)

    def _filled(self, tuning: Tuning, seeds: int) -> MeshSeeds:
        axis = self._axis.emptied(tuning)
        axis.arrange(range(seeds), lambda slot: self._initial(slot % 2))
        return axis

    def _first_losses(self, axis: MeshSeeds, seeds: Sequence[int]) -> Losses:
        return try_steps(axis, self._task, self._task.trial_batches(seeds, _CHECKED_STEPS))[0]
