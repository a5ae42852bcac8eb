"""Train and evaluate a study's conditions. Finished work is kept, and a failure costs one condition."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

from experiments.analysis.request import Request
from experiments.analysis.systems import CACHE_FORMAT, run_label
from experiments.analysis.tidy import write_csv
from experiments.evaluating import evaluate_run
from experiments.report import REPORT
from experiments.study.plan import Plan, Planned
from jaxchild.errors import InputError
from jaxchild.files import read_versioned_json, write_json
from jaxchild.runs.display import TrainingDisplay
from jaxchild.runs.fit import fit
from jaxchild.runs.folder import refuse_differences
from jaxchild.runs.run import load_run
from jaxchild.training.hardware import Hardware

FORMAT = 1


class Runner:
    def __init__(self, plan: Plan, folder: Path, seeds: Sequence[int], console: Console) -> None:
        self.plan = plan
        self.folder = folder
        self.seeds = seeds
        self.failures: dict[str, str] = {}
        self._console = console

    def run_folder(self, planned: Planned) -> Path:
        return self.folder / "runs" / planned.slug

    @property
    def standing(self) -> list[Planned]:
        return [each for each in self.plan.conditions if each.name not in self.failures]

    def check_folder(self) -> None:
        """Refuse a folder that holds another study, or other settings or data under a condition's name."""
        if (self.folder / "study.json").exists():
            name = read_versioned_json(self.folder / "study.json", "study", FORMAT).get("name")
            if name != self.plan.study.name:
                raise InputError(f"{self.folder} holds the study '{name}'. Choose another --out.")
        for each in self.plan.conditions:
            refuse_differences(self.run_folder(each), each.experiment.config, each.experiment.described)

    def write_header(self, **outcome: Any) -> None:
        conditions = {each.name: f"runs/{each.slug}" for each in self.plan.conditions}
        header = {
            "format": FORMAT,
            "name": self.plan.study.name,
            "seeds": list(self.seeds),
            "conditions": conditions,
        }
        write_json(self.folder / "study.json", {**header, "failures": self.failures, **outcome})

    def save_removed(self) -> None:
        for each in (each for each in self.plan.conditions if each.removed):
            rows = (
                {
                    "session": said.session,
                    "speaker": said.speaker,
                    "age_months": said.age_months,
                    "utterance": " ".join(said.tokens),
                }
                for said in each.removed
            )
            write_csv(self.folder / "removed" / f"{each.slug}.csv", rows)

    def train(self, hardware: Hardware) -> None:
        groups = defaultdict(list)
        for each in self.plan.conditions:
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
                each.experiment.record_perplexities(self.run_folder(each))
                if not load_run(self.run_folder(each)).seeds:
                    raise InputError("Every seed diverged. Lower train.learning_rate.")

    def _fit(self, group: Sequence[Planned], hardware: Hardware) -> None:
        names = [each.name for each in group]
        self._console.print(f"\nTraining {'; '.join(names)}" + (", together" if len(group) > 1 else ""))
        task = group[0].experiment.task
        with (
            ExitStack() as held,
            TrainingDisplay(task, self._console, names if len(group) > 1 else ()) as display,
        ):
            fit(
                {self.run_folder(each): each.experiment for each in group},
                self.seeds,
                hardware,
                display,
                held,
            )
        if task and not display.has_started:
            self._console.print("Already finished.")

    def evaluate(
        self, conditions: Sequence[Planned], request: Request, skip: Sequence[str]
    ) -> dict[str, Any]:
        """Each condition's findings, as they are stored."""
        found = {}
        for each in conditions:
            with self._contained([each]):
                found[each.name] = self._findings(each, request, skip)
        return found

    def _findings(self, planned: Planned, request: Request, skip: Sequence[str]) -> dict[str, Any]:
        folder, config = self.run_folder(planned), planned.experiment.config
        others = [self.run_folder(each) for each in self.standing if each.name in planned.condition.compare]
        request = replace(
            request,
            suites=request.suites if planned.takes_pairs else {},
            acquisition_ages=request.acquisition_ages
            if config.train and config.train.probes_per_decade
            else {},
        )
        runs = [load_run(path) for path in (folder, *others)]
        states = [
            (
                run.config,
                results["corpus"],
                [(seed["seed"], seed["best_epoch"], seed["steps"]) for seed in results["seeds"]],
            )
            for run in runs
            for results in [run.results]
        ]
        question = (
            CACHE_FORMAT,
            [suite.pairs for suite in request.suites.values()],
            request,
            sorted(skip),
            states,
        )
        signature = hashlib.sha256(repr((question, [path.name for path in others])).encode()).hexdigest()
        path = self.folder / "findings" / f"{planned.slug}.json"
        if path.exists() and (folder / REPORT).exists():
            stored = read_versioned_json(path, "study", FORMAT)
            if stored["signature"] == signature and all(
                (self.folder / each).exists() for each in stored["pictures"].values()
            ):
                return stored
        self._console.print(f"Evaluating {planned.name}")
        request = replace(request, compare=[str(other.resolve()) for other in others])
        findings = evaluate_run(folder, request, skip, fresh=True, at_hand=False)
        content = {
            "format": FORMAT,
            "signature": signature,
            "label": run_label(runs[0]),
            "metrics": list(findings.metrics.items()),
            "tables": findings.tables,
            "pictures": {
                name: png.relative_to(self.folder).as_posix() for name, png in findings.pictures.items()
            },
            "warnings": findings.warnings,
            "skipped": findings.skipped,
        }
        write_json(path, content)
        return content

    @contextmanager
    def _contained(self, group: Sequence[Planned]) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Running out of device memory, say, must not cost the other conditions.
            message = (
                str(error) if isinstance(error, InputError | OSError) else f"{type(error).__name__}: {error}"
            )
            self.failures |= {each.name: message for each in group}
            self._console.print(f"Failed: {'; '.join(each.name for each in group)}. {message}")
