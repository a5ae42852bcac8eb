"""Train and evaluate a study's runs. Finished work is kept, and a failure costs one condition."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from experiments.analysis_tools.request import Request
from experiments.analysis_tools.results import Results
from experiments.evaluating import evaluate_if_stale
from experiments.study.inputs import Planned
from experiments.study.plan import Plan
from jaxchild.errors import DamagedFile, InputError, describe_failure, out_of_memory_explained
from jaxchild.runs.display import TrainingDisplay
from jaxchild.runs.fit import fit
from jaxchild.runs.folder import refuse_differences
from jaxchild.runs.perplexities import HELD_OUT, record_perplexities
from jaxchild.runs.run import load_run
from jaxchild.training.hardware import Hardware


class Runner:
    """`failures` has the reason for each run that failed."""

    def __init__(self, plan: Plan, folder: Path, seeds: Sequence[int], console: Console) -> None:
        self.plan, self.folder, self.seeds = plan, folder, seeds
        self.failures: dict[str, str] = {}
        self._console = console
        # Until one condition is chosen, none may see the test set.
        for each in plan.runs if plan.study.choose else ():
            each.experiment.probed = ("val",)

    def run_folder(self, planned: Planned) -> Path:
        return self.folder / "runs" / planned.slug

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
            # One member's fault stops the whole axis, so each gets a try of its own.
            for each in group if len(group) > 1 else ():
                if self.failures.pop(each.name, None):
                    with self._contained([each]):
                        self._fit([each], hardware)
        for each in self.standing:
            with self._contained([each]):
                run = load_run(self.run_folder(each))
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

    def evaluate(self, runs: Sequence[Planned], request: Request, skip: Sequence[str]) -> dict[str, Results]:
        """Each run's results. They are made again only if the run or the request has changed."""
        found = {}
        for each in runs:
            with self._contained([each]):
                self._console.print(f"Scoring {each.name}")
                own = self._request_of(each, runs, request)
                found[each.name] = evaluate_if_stale(
                    self.run_folder(each), own, skip, fresh=True, at_hand=False
                )
        return found

    def _request_of(self, planned: Planned, evaluated: Sequence[Planned], request: Request) -> Request:
        train, others = planned.experiment.config.train, []
        place = self.plan.conditions[planned.condition.name].index(planned)
        for name in planned.condition.keys.compare:
            # The same sample, where the other condition has as many.
            samples = self.plan.conditions.get(name, [])
            others += [each for each in samples[place : place + 1] or samples[:1] if each in evaluated]
        if not planned.takes_pairs:
            request = replace(request, suites={}, region_suites={}, kept_pairs={}, unheard_words=[])
        if not planned.experiment.config.architecture.matches_images:
            request = replace(request, trials={})
        return replace(
            request,
            acquisition_ages=request.acquisition_ages if train and train.probes_per_decade else {},
            compare=[str(self.run_folder(each).resolve()) for each in others],
        )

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
