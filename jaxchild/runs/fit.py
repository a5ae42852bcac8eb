"""From experiments to finished run folders, resuming whatever is already there."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from jaxchild.errors import InputError
from jaxchild.files import run_lock
from jaxchild.runs import folder as run_folder
from jaxchild.runs.checkpoints import Checkpoints
from jaxchild.runs.experiment import Experiment
from jaxchild.runs.results import UNFINISHED, write_progress
from jaxchild.runs.run import HELD_OUT, load_run
from jaxchild.runs.sketch import sketches_to_keep
from jaxchild.training import hosts, tuner
from jaxchild.training.hardware import Hardware
from jaxchild.training.loop import Condition, Trainer, Watcher
from jaxchild.training.mesh_plan import Tuning
from jaxchild.training.progress import Plateau, Progress
from jaxchild.training.task import together

Runs = Mapping[Path, Experiment]


def fit(runs: Runs, seeds: Sequence[int], hardware: Hardware, watcher: Watcher, held: ExitStack) -> None:
    """Train those of each run's `seeds` that have not finished, all on one seed axis.

    The experiments must have the same `program`. The folders stay locked until `held` is closed.
    """
    experiments = list(runs.values())
    assert all(each.program == experiments[0].program for each in experiments[1:])
    for parent in (each.parent.run for each in experiments if each.parent):
        finished = [seed for seed in parent.seeds if parent.faults.get(seed) != UNFINISHED]
        if lacking := sorted(set(seeds) - set(finished)):
            raise InputError(f"{parent.path} has no finished seed {lacking[0]}. Choose from {finished}.")
    # The hosts' commands and paths may differ.
    agreed = [[each.config.to_dict(), each.described, each.code.get("program")] for each in experiments]
    hosts.check_all_agree("config, corpus, layout or list of seeds", [agreed, list(seeds), hardware.layout])
    known = [
        {entry["seed"]: Progress.from_dict(entry) for entry in hosts.from_writer(partial(_open, *run, held))}
        for run in runs.items()
    ]
    tasks = [each.task for each in experiments if each.task]
    unfinished = []
    for seed, (index, task) in product(seeds, enumerate(tasks)):
        progress = known[index].get(seed) or Progress(seed, Plateau(task.hyperparameters.rate))
        if not progress.finished:
            unfinished.append(replace(progress, condition=index))
    if not unfinished:
        return
    (shared, joined), choice = together(tasks), {}
    slots = hosts.from_writer(lambda: hardware.slots(shared))
    if not hardware.packed:
        earlier, at_once = hosts.from_writer(partial(_tunings, runs)), min(slots, len(unfinished))
        is_resuming = any(seed.epoch for seed in unfinished)
        choice = tuner.choose(shared, hardware, at_once, earlier, is_resuming, watcher)
        hardware = replace(hardware, tuning=Tuning.from_dict(choice["tuning"]))
    conditions = []
    for index, (folder, experiment) in enumerate(runs.items()):
        if own := [seed.seed for seed in unfinished if seed.condition == index]:
            details = {"seeds": own, "devices": hardware.description, "layout": hardware.layout, **choice}
            details["command"] = experiment.origin["command"]
            hosts.from_writer(partial(run_folder.record_training, folder, details))
        on_probe = partial(experiment.record_word_losses, folder)
        on_save = partial(_record_saved, folder, experiment.header, known[index])
        own_task = joined[index], tasks[index].hyperparameters
        conditions.append(Condition(*own_task, Checkpoints(folder), on_probe, on_save))
    for _ in Trainer(hardware.seed_axis(shared, slots), conditions, watcher).run(unfinished):
        pass


def _tunings(runs: Runs) -> list[dict[str, Any]]:
    """Return the tunings of earlier starts, oldest first, after those of any run that is being repeated."""
    own = [start for folder in runs for start in run_folder.tuned_trainings(folder)]
    repeated = [start for each in runs.values() for start in each.origin.get("tunings", ())]
    return repeated + sorted(own, key=lambda start: start["started"])


def _record_saved(folder: Path, header: Any, known: dict[int, Progress], saved: Sequence[Progress]) -> None:
    known |= {progress.seed: progress for progress in saved}
    write_progress(folder, header, known.values())


def _open(folder: Path, experiment: Experiment, held: ExitStack) -> list[dict[str, Any]]:
    run_folder.make_folder(folder)
    held.enter_context(run_lock(folder))
    run_folder.refuse_differences(folder, experiment.config, experiment.described)
    run_folder.open_folder(folder, experiment.header, experiment.corpus, experiment.vocabulary)
    if images := experiment.images:
        held_out = {name: images.first_frames(name) for name in HELD_OUT}
        kept = held_out | {"mean": images.features.mean} | sketches_to_keep(images.features)
        run_folder.keep_images(folder, kept)
    checkpoints, saved = Checkpoints(folder), []
    if experiment.task:
        for seed in checkpoints.seeds():
            checkpoints.verify(seed, experiment.task.template.best)
            saved.append(checkpoints.progress(seed))
    if saved:
        # Reading them tells the user if the results or the curves were damaged or lost.
        load_run(folder).curves()
    write_progress(folder, experiment.header, saved)
    return [progress.to_dict() for progress in saved]
