"""The steps of a study in their order, for `api.study` and the `study` command."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from experiments.analyses.contract import File
from experiments.evaluate import Compared, read_compared
from experiments.options import with_analysis_options, with_feed
from experiments.request import checked_parts, read_request, several
from experiments.results.folder import DerivedFolder
from experiments.results.tables import Row, Tables
from experiments.study.spec import SHIPPED, read_study, study_file
from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError, out_of_memory_explained
from jaxchild.files import run_lock
from jaxchild.runs.display import plain_console
from jaxchild.runs.folder import REPORT, make_folder
from jaxchild.settings import seed_list

FORMAT = 2


class StudyResults(Tables):
    """A mapping from `study`, `summary`, `contrasts` and the tables of items to the rows of those CSV files.

    Attributes:
        folder: the study's folder. Each run is under `runs/`.
        notices: what a reader of the results must be told.
        report: the page, or None if no condition was scored.
        failures: the reason for each run that failed, and is left out.
        winners: each model's best condition, in a study with `choose`.
        chosen: the best of the winners, or None if their validation scores are not comparable.
    """

    def __init__(
        self, folder: DerivedFolder, notices: list[str], failures: dict[str, str], choice: Any = None
    ) -> None:
        super().__init__(folder.path, folder.types)
        self.notices, self.failures = notices, failures
        self.winners: list[str] = choice.winners if choice else []
        self.chosen: str | None = choice.best if choice else None
        self.report = folder.path / REPORT if folder.path / REPORT in folder.files else None

    def __getitem__(self, name: str) -> list[Row]:
        # Conditions that share no test have no contrasts, and so no such file.
        return [] if name.startswith("contrasts") and name not in self else super().__getitem__(name)


@with_analysis_options
def study(
    name: File,
    data: File | Corpus | Sequence[File | Corpus] | None = None,
    *,
    out: File | None = None,
    seeds: int | Iterable[int] | None = None,
    samples: int | None = None,
    settings: Mapping[str, Any] | None = None,
    compare: Compared | Sequence[Compared] = (),
    skip: Sequence[str] = (),
    check: bool = False,
    device: str = "auto",
    layout: str = "auto",
    feed: str = "auto",
    seeds_at_once: int | None = None,
    quiet: bool = False,
    **options: Any,
) -> StudyResults:
    """Train and score a study's conditions, and compare them. The same call again resumes.

    Args:
        name: a TOML file, or the name of a shipped study.
        data: a corpus, or one for each child, as paths or opened. By default, synthetic data.
        out: the study's folder. By default `studies/STUDY-DATA`.
        seeds, samples: how many, in place of the file's numbers.
        settings: changes, such as `{"model.width": 64}`, to every condition whose model has that setting.
        compare: Hugging Face models or scoring functions, as for `evaluate`. Each becomes a condition.
        skip: analyses to leave out, or "figures".
        check: only check everything, and print the size and the time.
        device, layout, feed, seeds_at_once: as for the `run` command.
        quiet: print nothing.
        {options}

    Returns:
        The tables by name, ready for pandas, with the `report`, the `notices` and any `failures`.

    Example:
        >>> results = api.study("children", data=["Brown/Eve", "Brown/Sarah"], pairs=["zorro"])
        >>> results.frame("contrasts")
    """
    design = read_study(study_file(name), settings or {})
    request, skipped = read_request(options, design.options), [*design.skip, *checked_parts(skip)]
    trained_seeds = seed_list(design.seeds if seeds is None else seeds)
    corpora = [each if isinstance(each, Corpus) else os.fspath(each) for each in several(data)]
    folder = DerivedFolder(Path(out) if out else _default_folder(design.name, corpora), "study", FORMAT)
    if (stored := folder.manifest.get("name", design.name)) != design.name:
        raise InputError(f"{folder.path} holds the study '{stored}'. Choose another --out.")
    # The first release's shipped studies took one sample, and more would change the pairs that all share.
    began_with_one = folder.manifest.get("one_sample", bool(folder.manifest))
    keeps_one_sample = began_with_one and samples is None and design.path.parent == SHIPPED
    if samples is not None or keeps_one_sample:
        design = design.with_samples(1 if samples is None else samples)
    design = design.with_outsiders(*read_compared(several(compare), folder.path / "cache"))

    # Imported late, so that --help answers at once.
    import jax

    from experiments.study.outcome import write_results
    from experiments.study.plan import plan_study
    from experiments.study.report import print_plan
    from experiments.study.running import Runner
    from jaxchild.training.hardware import Hardware, cache_compilations

    cache_compilations()
    hardware, console = Hardware.choose(device, layout, seeds_at_once), plain_console(quiet)
    with out_of_memory_explained(), jax.default_device(hardware.local_device):
        plan = plan_study(design, corpora, sorted(folder.path.glob("runs/*")))
        plan.choose_tests(request, skipped)
        hardware = with_feed(hardware, feed, [each.experiment for each in plan.runs])
        runner = Runner(plan, folder.path, trained_seeds, console)
        print_plan(runner, hardware)
        if check:
            return StudyResults(folder, plan.notices, {})
        # A folder that holds other things is refused, but not a study that has only lost its `study.json`.
        has_runs = (folder.path / "study.csv").exists() and any(folder.path.glob("runs/*/run.json"))
        if not folder.lost_manifest(has_runs):
            make_folder(folder.path, "study")
        with run_lock(folder.path):
            header = runner.header | {"one_sample": keeps_one_sample}
            folder.is_whole()  # Warns of any table that was damaged or edited.
            folder.begin(**header)
            runner.train(hardware)
            runner.evaluate()
            notices = write_results(runner, folder, header)
            return StudyResults(folder, notices, runner.failures, runner.choice)


def _default_folder(name: str, data: Sequence[str | Corpus]) -> Path:
    sources = [each.name if isinstance(each, Corpus) else Path(each).resolve().name for each in data]
    return Path("studies") / re.sub(r"[^\w.-]+", "-", "-".join([name, *(sources or ["demo"])]))[:120]
