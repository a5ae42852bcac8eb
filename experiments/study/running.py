"""Train and evaluate a study's runs. Finished work is kept, and a failure costs one condition."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console

from experiments.analyses.pairs import PAIRS
from experiments.analyses.regions import SUITES
from experiments.analyses.training import kept_epochs
from experiments.evaluate import evaluate_if_stale
from experiments.report import Results
from experiments.request import usable_part
from experiments.results.tables import grouped
from experiments.results.wording import joined
from experiments.study.choice import BITS, LOSS, Choice
from experiments.study.inputs import Planned, slug_of
from experiments.study.plan import Plan
from experiments.study.spec import errors_in
from jaxchild.errors import DamagedFile, InputError, describe_failure, out_of_memory_explained
from jaxchild.models.contract import CausalModel
from jaxchild.runs.display import TrainingDisplay
from jaxchild.runs.fit import fit
from jaxchild.runs.folder import refuse_differences
from jaxchild.runs.run import HELD_OUT, Run, load_run, record_perplexities
from jaxchild.scoring.ensemble import Ensemble
from jaxchild.training.hardware import Hardware


class Runner:
    """Making one writes nothing, and refuses a folder that holds other settings or data under a run's name.

    Attributes:
        failures: by its name, why a run or someone else's model failed.
        results: each run's evaluation. `outsider_results` has the one that holds someone else's model.
        choice: the conditions that won, in a study with `choose`.
    """

    def __init__(self, plan: Plan, folder: Path, seeds: Sequence[int], console: Console) -> None:
        self.plan, self.folder, self.seeds, self.console = plan, folder, seeds, console
        self.failures: dict[str, str] = {}
        self.results: dict[str, Results] = {}
        self.outsider_results: dict[str, Results] = {}
        self.choice: Choice | None = None
        self.cache = folder / "cache"
        for each in plan.runs:
            if plan.study.choose:
                # Until the winners are chosen, none may see the test set.
                each.experiment.probed = ("val",)
            refuse_differences(self.run_folder(each), each.experiment.config, each.experiment.described)
        with errors_in(f"{plan.study.path}:"):
            self._outsiders = {each.name: each.opened(self.cache) for each in plan.study.outsiders}

    def run_folder(self, planned: Planned) -> Path:
        return self.folder / "runs" / slug_of(planned.name)

    def run(self, planned: Planned) -> Run:
        return load_run(self.run_folder(planned))

    @property
    def standing(self) -> list[Planned]:
        return [each for each in self.plan.runs if each.name not in self.failures]

    @property
    def header(self) -> dict[str, Any]:
        """What `study.json` says of the study. `conditions` has each one's first run, and `runs` all."""
        runs = {each.name: f"runs/{slug_of(each.name)}" for each in self.plan.runs}
        first = {name: runs[name] for name in self.plan.conditions}
        return {"name": self.plan.study.name, "seeds": list(self.seeds), "conditions": first, "runs": runs}

    def validation_losses(self, planned: Planned) -> dict[int, float]:
        """For each of the study's seeds that did not diverge, the loss of the weights that it kept."""
        kept = kept_epochs(run := self.run(planned))
        return {seed: kept[seed]["val_loss"] for seed in run.seeds if seed in self.seeds and seed in kept}

    def train(self, hardware: Hardware) -> None:
        for group in grouped(self.plan.runs, lambda each: each.experiment.program).values():
            with self._contained(*(each.name for each in group)):
                self._fit(group, hardware)
            # When one run fails, so do all that train with it. Each is therefore tried again alone.
            for each in group if len(group) > 1 else ():
                if self.failures.pop(each.name, None):
                    with self._contained(each.name):
                        self._fit([each], hardware)
        for each in self.standing:
            with self._contained(each.name):
                run = self.run(each)
                if not run.seeds or (each.experiment.task and not set(run.seeds) & set(self.seeds)):
                    raise InputError("Every seed diverged. Lower train.learning_rate.")
                record_perplexities(run, ("val",) if self.plan.study.choose else HELD_OUT)

    def _fit(self, group: Sequence[Planned], hardware: Hardware) -> None:
        names, tasks = [each.name for each in group], filter(None, (each.experiment.task for each in group))
        task = max(tasks, key=lambda each: each.most_steps, default=None)
        self.console.print(f"\nTraining {'; '.join(names)}" + (", together" if len(group) > 1 else ""))
        runs = {self.run_folder(each): each.experiment for each in group}
        with ExitStack() as held, TrainingDisplay(task, self.console, names if names[1:] else ()) as display:
            fit(runs, self.seeds, hardware, display, held)
        if task and not display.has_started:
            self.console.print("Already finished.")

    def evaluate(self) -> None:
        """Evaluate the runs whose weights or request have changed, and open the others' stored results."""
        runs = self.standing
        if self.plan.study.choose:
            self.choice = Choice(self.plan.conditions, self._validation_scores())
            runs = [each for each in runs if each.condition.name in self.choice.winners]
        # All runs take the same pairs. Other people's models are scored beside one that takes regions too.
        hosts = [each for each in runs if each.takes_pairs]
        host = max(hosts, key=lambda each: each.experiment.is_a(CausalModel), default=None)
        for each in runs:
            self.console.print(f"Scoring {each.name}")
            if each is host and self._outsiders:
                with self._contained(*self._outsiders):
                    self._evaluate(each, runs, self._outsiders)
            if each.name not in self.results:
                with self._contained(each.name):
                    self._evaluate(each, runs, {})

    def _validation_scores(self) -> dict[str, dict[str, list[float]]]:
        """By condition and metric, the score of each seed and sample. One that lost any is left out."""
        scores = {}
        for name, runs in grouped(self.standing, lambda each: each.condition.name).items():
            losses, bits = list[float](), list[float]()
            for each in runs:
                own = self.validation_losses(each) if each.experiment.task else {}
                entries = (e for e in self.run(each).results["seeds"] if e["seed"] in own or not own)
                losses += own.values()
                bits += (entry["metrics"].get(BITS) or math.inf for entry in entries)
            if len(bits) == len(self.plan.conditions[name]) * (len(self.seeds) if losses else 1):
                scores[name] = {LOSS: losses, BITS: bits}
        return scores

    def _evaluate(self, planned: Planned, evaluated: list[Planned], beside: Mapping[str, Ensemble]) -> None:
        request, compared = usable_part(self.plan.request, planned.experiment), []
        if not planned.takes_pairs:
            # A grammar's few words cover next to nothing of the suites.
            request = {key: request[key] for key in request.keys() - {PAIRS.key, SUITES.key, "unheard_words"}}
        for samples in filter(None, map(self.plan.conditions.get, planned.condition.keys.compare)):
            # The same sample, where the other condition has as many.
            compared.append(samples[planned.number if planned.number < len(samples) else 0])
        request["compare"] = [str(self.run_folder(each).resolve()) for each in compared if each in evaluated]
        results = self.results[planned.name] = evaluate_if_stale(
            self.run_folder(planned), request, self.plan.skip, beside, fresh=True, at_hand=False
        )
        for name in beside:
            if name in results.baselines:
                self.outsider_results[name] = results
            else:
                self.failures[name] = joined(notice for notice in results.skipped if name in notice)

    @contextmanager
    def _contained(self, *names: str) -> Iterator[None]:
        """Record an error in the block as a failure of these runs, and go on."""
        try:
            with out_of_memory_explained():
                yield
        except DamagedFile:
            # Tables without that condition would pass for the finished study's, with other corrected p's.
            raise
        except Exception as error:  # Running out of device memory, say, must not cost the other conditions.
            message = str(error) if isinstance(error, InputError | OSError) else describe_failure(error)
            self.failures |= dict.fromkeys(names, message)
            self.console.print(f"Failed: {'; '.join(names)}. {message}")
