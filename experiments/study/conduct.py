"""A study from its file to its report: what `api.study` and the `study` command share."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from experiments.analyses import ANALYSES
from experiments.analyses.contract import File, Request
from experiments.analyses.pairs import PAIRS
from experiments.analyses.regions import SUITES
from experiments.evaluate import Compared, read_compared, seed_warnings
from experiments.inputs import with_feed
from experiments.options import with_analysis_options
from experiments.request import check_before_training, checked_parts, read_request, several
from experiments.results.folder import DerivedFolder
from experiments.results.methods import data_caveats
from experiments.results.summary import Summary, print_table
from experiments.results.tables import Rows, Tables, TableWriter
from experiments.study.spec import SHIPPED, Outsider, Study, read_study, study_file
from jaxchild.data.corpus import SYNTHETIC_NOTICE, Corpus
from jaxchild.errors import InputError, out_of_memory_explained
from jaxchild.files import json_checksum, run_lock
from jaxchild.runs.display import plain_console
from jaxchild.runs.folder import REPORT, make_folder
from jaxchild.scoring.ensemble import Ensemble
from jaxchild.scoring.other_models import open_model
from jaxchild.settings import seed_list

if TYPE_CHECKING:
    from experiments.study.plan import Plan
    from experiments.study.running import Runner

FORMAT = 2


class StudyResults(Tables):
    """A mapping from `study`, `summary`, `contrasts` and the tables of items to the rows of those CSV files.

    Attributes:
        folder: the study's folder. Each run is under `runs/`.
        report: the page, or None if no condition was scored.
        notices: what a reader of the results must be told.
        failures: the reason for each run that failed, and is left out.
        chosen: the condition that won, in a study with `choose`.
    """

    def __init__(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        super().__init__(folder, manifest.get("tables", {}))
        self.report = folder / REPORT if REPORT in manifest.get("files", ()) else None
        self.notices: list[str] = manifest["notices"]
        self.failures: dict[str, str] = manifest.get("failures", {})
        self.chosen: str | None = manifest.get("chosen")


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
        >>> pandas.DataFrame(results["contrasts"])
    """
    design = read_study(study_file(name), settings or {})
    corpora = [each if isinstance(each, Corpus) else os.fspath(each) for each in several(data)]
    chosen, skipped = (
        seed_list(design.seeds if seeds is None else seeds),
        [*design.skip, *checked_parts(skip)],
    )
    request = read_request(options, design.options)
    if PAIRS.key in request and "pairs" in skipped:
        raise InputError(
            "This study skips pairs, so the suites would not be scored. Leave one or the other out."
        )
    folder = DerivedFolder(Path(out) if out else _default_folder(design, corpora), "study", FORMAT)
    if (stored := folder.manifest.get("name", design.name)) != design.name:
        raise InputError(f"{folder.path} holds the study '{stored}'. Choose another --out.")
    # The first release's shipped studies took one sample, and more would change the pairs that all share.
    has_one_sample = (
        design.path.parent == SHIPPED
        and samples is None
        and folder.manifest.get("one_sample", bool(folder.manifest))
    )
    if samples is not None or has_one_sample:
        design = design.with_samples(1 if samples is None else samples)
    design, outsiders = _with_outsiders(design, several(compare), folder.path / "cache")

    # Imported late, so that --help answers at once.
    import jax

    from experiments.study.plan import plan_study, with_shared_pairs
    from experiments.study.report import removal_summary, size_table
    from experiments.study.running import Runner, most_training_time
    from jaxchild.training.hardware import Hardware, cache_compilations

    cache_compilations()
    hardware, console = Hardware.choose(device, layout, seeds_at_once), plain_console(quiet)
    with out_of_memory_explained(), jax.default_device(hardware.local_device):
        plan = plan_study(design, corpora, sorted(folder.path.glob("runs/*")))
        experiments = [each.experiment for each in plan.runs]
        check_before_training(request, experiments, str(design.path))
        shared = request if "pairs" in skipped else with_shared_pairs(plan, request)
        if outsiders and not (
            (shared.get(PAIRS.key) or SUITES.key in shared) and any(each.takes_pairs for each in plan.runs)
        ):
            raise InputError(
                f"{design.path}: '{next(iter(outsiders))}' takes only minimal pairs and suites. Give --pairs or --suite, and a language model of ours."
            )
        hardware = with_feed(hardware, feed, experiments)
        runner = Runner(plan, folder.path, chosen, console)
        runner.check_runs()
        if not quiet:
            print_table(size_table(plan, len(chosen)), console)
            console.print(
                f"On {hardware.description}, training from the start takes roughly "
                f"{most_training_time(plan, len(chosen), hardware)} if no seed stops early. Evaluation adds to that."
            )
            removals = [removal_summary(runs[0]) for runs in plan.conditions.values() if runs[0].removed]
            for notice in removals + plan.notices:
                console.print(f"Note. {notice}")
        if check:
            return StudyResults(folder.path, {"notices": plan.notices})
        _make_folder(folder)
        with run_lock(folder.path):
            folder.is_whole()
            header = _header(runner) | {"one_sample": has_one_sample}
            folder.begin(**header)
            runner.train(hardware)
            _conclude(runner, folder, header, shared, skipped, outsiders, console)
            return StudyResults(folder.path, folder.manifest)


def _default_folder(design: Study, data: Sequence[str | Corpus]) -> Path:
    sources = [each.name if isinstance(each, Corpus) else Path(each).resolve().name for each in data]
    return Path("studies") / re.sub(r"[^\w.-]+", "-", "-".join([design.name, *(sources or ["demo"])]))[:120]


def _with_outsiders(
    design: Study, compare: Sequence[Compared], cache: Path
) -> tuple[Study, dict[str, Ensemble]]:
    """Open other people's models, by the names of their conditions. Those of `compare` become conditions."""
    names, given = read_compared(compare, cache)
    if runs := [name for name in names if name not in given]:
        raise InputError(f"{runs[0]} is a run. A study trains its own: add a condition for it.")
    models = [*(open_model(each.source, each.name, cache) for each in design.outsiders), *given.values()]
    added = (Outsider(each.name, each.name, {}, "") for each in given.values())
    return replace(design, outsiders=(*design.outsiders, *added)), {each.name: each for each in models}


def _make_folder(folder: DerivedFolder) -> None:
    has_runs = (folder.path / "study.csv").exists() and any(folder.path.glob("runs/*/run.json"))
    if folder.is_damaged or (has_runs and not folder.manifest):
        warnings.warn(f"{folder.path}: damaged or missing, so made again: study.json.", stacklevel=3)
    else:
        make_folder(folder.path, "study")


def _header(runner: "Runner") -> dict[str, Any]:
    """What `study.json` says of the study. `conditions` has each one's first run, and `runs` all."""
    plan = runner.plan
    folders = {each.name: f"runs/{each.slug}" for each in plan.runs}
    first = {name: folders[name] for name in plan.conditions}
    return {"name": plan.study.name, "seeds": list(runner.seeds), "conditions": first, "runs": folders}


def _conclude(
    runner: "Runner",
    folder: DerivedFolder,
    header: Mapping[str, Any],
    request: Request,
    skip: Sequence[str],
    outsiders: Mapping[str, Ensemble],
    console: Console,
) -> None:
    """Evaluate the runs, derive all of the study's own files from them again, and say what was found."""
    from experiments.study.outcome import Outcome
    from experiments.study.report import removed_rows, write_study_report

    plan, evaluated, chosen, choice = runner.plan, runner.standing, None, []
    if plan.study.choose:
        chosen = Outcome(runner).lowest_validation_loss
        evaluated = [each for each in evaluated if each.condition.name == chosen]
        choice.append(
            f"Chosen on validation loss: '{chosen}'. Only it is scored on anything else. Its validation "
            "scores are flattered by the choice."
            if chosen
            else "Every condition lost a seed, so none is chosen."
        )
    runner.evaluate(evaluated, request, skip, outsiders)
    earlier = folder.manifest.get("made_from") or {}
    # Without a run that the tables hold, their other numbers would change too.
    if lost := [name for name in runner.failures if name in earlier.get("weights", ())]:
        raise InputError(
            f"The run '{lost[0]}' failed, so the study's tables are left as they were. {runner.failures[lost[0]]}"
        )
    outcome, runs = (
        Outcome(runner, list(outsiders)),
        {each.name: runner.run(each) for each in runner.standing},
    )
    weights = {
        name: json_checksum([run.fingerprint(seed) for seed in run.seeds]) for name, run in runs.items()
    }
    made_from = {"weights": weights, "scores": json_checksum(outcome.scores)}
    if earlier and earlier != made_from:
        console.print("The runs or their scores have changed, so the tables and the report are made again.")
    with folder.tables() as writer:
        for rows in outcome.tables():
            writer.append(rows)
    for each in (each for each in plan.runs if each.removed):
        with TableWriter(folder.new_file(f"removed/{each.slug}.csv").parent) as writer:
            writer.append(Rows.of(each.slug, removed_rows(each)))
    facts, cautions = [*plan.notices, *_data_caveats(plan)], list(_cautions(runner))
    summary, report = Summary(outcome.findings, choice), None
    if outcome.conditions:
        report = write_study_report(runner, folder, summary, facts, cautions, "figures" not in skip)
    notices = [*choice, *facts, *cautions]
    content = {
        **header,
        "failures": runner.failures,
        "chosen": chosen,
        "notices": notices,
        "made_from": made_from,
    }
    items = [f"{name}.csv" for analysis in ANALYSES for name in analysis.item_tables]
    folder.finish(content, ["study.csv", "summary.csv", "contrasts.csv", REPORT, *items], Path.unlink)
    summary.print(console)
    console.print()
    for notice in facts + cautions:
        console.print(f"Note. {notice}")
    if any(each.experiment.corpus.synthetic for each in plan.runs):
        console.print(SYNTHETIC_NOTICE)
    if report:
        console.print(f"Table: {folder.path / 'study.csv'}\nReport: {report}")


def _data_caveats(plan: "Plan") -> Iterator[str]:
    """What was lost or assumed in reading. Each is said once, with the corpora of which it is true."""
    corpora: dict[str, dict[str, None]] = {}
    for first, *_ in plan.conditions.values():
        for caveat in data_caveats(first.experiment.corpus):
            corpora.setdefault(caveat, {})[first.corpus_label] = None
    is_one = len({each.corpus_label for each in plan.runs}) == 1
    yield from (caveat if is_one else f"{', '.join(names)}: {caveat}" for caveat, names in corpora.items())


def _cautions(runner: "Runner") -> Iterator[str]:
    for name, why in runner.failures.items():
        yield f"The condition '{name}' failed, and is left out. {why}"
    if len({frozenset(each.experiment.vocabulary.words) for each in runner.standing}) > 1:
        yield "Runs with different vocabularies have perplexities that are not comparable, and no contrast."
    for each in runner.standing:
        run, results = runner.run(each), runner.results.get(each.name)
        yield from (
            f"{each.name}: {warning}"
            for warning in (results.warnings if results else seed_warnings(run, "This run"))
        )
        if each.experiment.task and (extra := sorted(set(run.seeds) - set(runner.seeds))):
            yield f"{each.name} also has seeds {extra}. Only its own analyses and report count them."
