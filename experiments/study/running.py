"""Train and evaluate a study's runs. Finished work is kept, and a failure costs one condition."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

from rich.console import Console

from experiments.analyses.contract import Request
from experiments.analyses.pairs import PAIRS
from experiments.analyses.regions import SUITES
from experiments.benchmark.limit import Limit, needed_bytes, needed_flops
from experiments.evaluate import evaluate_if_stale
from experiments.report import Results
from experiments.request import usable_part
from experiments.study.inputs import Planned
from experiments.study.plan import Plan
from jaxchild.errors import DamagedFile, InputError, describe_failure, out_of_memory_explained
from jaxchild.machine import usable_cores
from jaxchild.models.contract import CausalModel
from jaxchild.runs.display import TrainingDisplay
from jaxchild.runs.fit import fit
from jaxchild.runs.folder import refuse_differences
from jaxchild.runs.perplexities import HELD_OUT, record_perplexities
from jaxchild.runs.run import Run, load_run
from jaxchild.scoring.ensemble import Ensemble
from jaxchild.training.hardware import Hardware

# The trainer reaches 50% to 80% of the limit on a CPU, and a step of a tiny network still takes this long.
_SHARE_OF_LIMIT = 0.6
_LEAST_CPU_SECONDS_PER_STEP = 2e-3


class Runner:
    """By the name of each run, `failures` has the reason if it failed, and `results` its evaluation."""

    def __init__(self, plan: Plan, folder: Path, seeds: Sequence[int], console: Console) -> None:
        self.plan, self.folder, self.seeds = plan, folder, seeds
        self.failures: dict[str, str] = {}
        self.results: dict[str, Results] = {}
        self._console = console
        # Until one condition is chosen, none may see the test set.
        for each in plan.runs if plan.study.choose else ():
            each.experiment.probed = ("val",)

    def run_folder(self, planned: Planned) -> Path:
        return self.folder / "runs" / planned.slug

    def run(self, planned: Planned) -> Run:
        return load_run(self.run_folder(planned))

    @property
    def standing(self) -> list[Planned]:
        return [each for each in self.plan.runs if each.name not in self.failures]

    def check_runs(self) -> None:
        """Refuse a folder that holds other settings or data under a run's name."""
        for each in self.plan.runs:
            refuse_differences(self.run_folder(each), each.experiment.config, each.experiment.described)

    def train(self, hardware: Hardware) -> None:
        groups = defaultdict(list)
        for each in self.plan.runs:
            groups[each.experiment.program].append(each)
        for group in groups.values():
            with self._contained(group):
                self._fit(group, hardware)
            # When one run fails, so do all that train with it. Each is therefore tried again alone.
            for each in group if len(group) > 1 else ():
                if self.failures.pop(each.name, None):
                    with self._contained([each]):
                        self._fit([each], hardware)
        for each in self.standing:
            with self._contained([each]):
                run = self.run(each)
                if not run.seeds or (each.experiment.task and not set(run.seeds) & set(self.seeds)):
                    raise InputError("Every seed diverged. Lower train.learning_rate.")
                record_perplexities(run, ("val",) if self.plan.study.choose else HELD_OUT)

    def _fit(self, group: Sequence[Planned], hardware: Hardware) -> None:
        names, task = [each.name for each in group], group[0].experiment.task
        self._console.print(f"\nTraining {'; '.join(names)}" + (", together" if len(group) > 1 else ""))
        runs = {self.run_folder(each): each.experiment for each in group}
        with ExitStack() as held, TrainingDisplay(task, self._console, names if names[1:] else ()) as display:
            fit(runs, self.seeds, hardware, display, held)
        if task and not display.has_started:
            self._console.print("Already finished.")

    def evaluate(
        self,
        runs: Sequence[Planned],
        request: Request,
        skip: Sequence[str],
        outsiders: Mapping[str, Ensemble],
    ) -> None:
        """Evaluate the runs whose weights or request have changed, and open the others' stored results."""
        # All runs take the same pairs, so other people's models are scored beside one that takes the most tests.
        hosts = sorted(
            (each for each in runs if each.takes_pairs),
            key=lambda each: not each.experiment.is_a(CausalModel),
        )
        for each in runs:
            with self._contained([each]):
                self._console.print(f"Scoring {each.name}")
                own, beside = self._request_of(each, runs, request), outsiders if each in hosts[:1] else {}
                self.results[each.name] = evaluate_if_stale(
                    self.run_folder(each), own, skip, beside, fresh=True, at_hand=False
                )

    def _request_of(self, planned: Planned, evaluated: Sequence[Planned], request: Request) -> Request:
        place, others = self.plan.conditions[planned.condition.name].index(planned), []
        for name in planned.condition.keys.compare:
            # The same sample, where the other condition has as many.
            samples = self.plan.conditions.get(name, [])
            others += [each for each in samples[place : place + 1] or samples[:1] if each in evaluated]
        own = usable_part(request, planned.experiment) | {
            "compare": [str(self.run_folder(each).resolve()) for each in others]
        }
        # A grammar's few words cover next to nothing of the suites.
        left_out = () if planned.takes_pairs else (PAIRS.key, SUITES.key, "unheard_words")
        return {key: value for key, value in own.items() if key not in left_out}

    @contextmanager
    def _contained(self, group: Sequence[Planned]) -> Iterator[None]:
        try:
            with out_of_memory_explained():
                yield
        except DamagedFile:
            # Tables without that condition would pass for the finished study's, with other corrected p's.
            raise
        except Exception as error:  # Running out of device memory, say, must not cost the other conditions.
            message = str(error) if isinstance(error, InputError | OSError) else describe_failure(error)
            self.failures |= {each.name: message for each in group}
            self._console.print(f"Failed: {'; '.join(each.name for each in group)}. {message}")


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
