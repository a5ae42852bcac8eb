"""`python -m experiments.study`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from experiments import options
from experiments.analysis.request import Request
from experiments.evaluating import check_parts
from experiments.inputs import seed_range, with_feed
from experiments.report import REPORT
from experiments.study.spec import read_study, shipped_studies, study_file
from experiments.summary import print_table
from jaxchild.config import parse_assignments
from jaxchild.data.corpus import SYNTHETIC_NOTICE
from jaxchild.errors import InputError
from jaxchild.locking import run_lock
from jaxchild.runs.folder import make_folder


def study(
    name: Annotated[
        str, typer.Argument(metavar="STUDY", help=f"A TOML file, or one of: {', '.join(shipped_studies())}.")
    ],
    data: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH", help="As for run. To compare children, give one each. [default: synthetic data]"
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The study's folder. [default: studies/STUDY-CORPUS]")
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="Seeds per condition. [default: the file's]")] = None,
    assignments: options.Assignments = None,
    pairs: options.Pairs = None,
    categories: options.Categories = None,
    animacy: options.Animacy = None,
    wordbank: options.Wordbank = None,
    skip: options.Skip = None,
    check: Annotated[
        bool, typer.Option("--check", help="Check it, print its size and time, and stop.")
    ] = False,
    show: Annotated[
        bool, typer.Option("--show", help="Print the file, to copy and change, and stop.")
    ] = False,
    feed: options.Feed = "auto",
    device: options.Device = "auto",
    layout: options.Layout = "auto",
    seeds_at_once: options.SeedsAtOnce = None,
) -> None:
    """Train conditions times seeds, and write one table and one report. The same command again resumes."""
    design = read_study(study_file(name), parse_assignments(assignments or ()))
    if show:
        print(design.path.read_text(encoding="utf-8-sig"), end="")
        return
    chosen, skipped = seed_range(0, design.seeds if seeds is None else seeds), [*design.skip, *(skip or ())]
    check_parts(skipped)
    request = Request.from_files([*design.pairs, *(pairs or ())], categories, animacy, wordbank)
    if request.suites and "pairs" in skipped:
        raise InputError(
            "This study skips pairs, so the suites would not be scored. Leave one or the other out."
        )
    if wordbank and not any(
        each.config.train and each.config.train.probes_per_decade for each in design.conditions
    ):
        raise InputError(
            "--wordbank needs word curves. Add --set train.probes_per_decade=8, or leave it out."
        )

    # Imported late, so that --help and a mistake in the file answer at once.
    import jax

    from experiments.study.estimate import most_training_time, size_table
    from experiments.study.outcome import conclude
    from experiments.study.plan import plan_study
    from experiments.study.report import summary_table
    from experiments.study.running import Runner
    from experiments.study.suites import study_suites
    from jaxchild.runs.display import plain_console
    from jaxchild.training.hardware import Hardware, cache_compilations

    cache_compilations()
    plan, console = plan_study(design, data or ()), plain_console()
    request = replace(request, suites={} if "pairs" in skipped else study_suites(plan, request.suites))
    hardware = with_feed(
        Hardware.choose(device, layout, seeds_at_once), feed, (each.experiment for each in plan.conditions)
    )
    sources = [Path(path).resolve().name for path in data or ["demo"]]
    folder = out or Path("studies") / re.sub(r"[^\w.-]+", "-", "-".join([design.name, *sources]))[:120]
    runner = Runner(plan, folder, chosen, console)
    runner.check_folder()
    with jax.default_device(hardware.local_device):
        print_table(*size_table(plan, len(chosen)))
        console.print(
            f"On {hardware.description}, training from the start takes roughly "
            f"{most_training_time(plan, len(chosen), hardware)} if no seed stops early. Evaluation adds to "
            "that."
        )
        for notice in plan.notices:
            console.print(f"Note. {notice}")
        if check:
            return
        make_folder(folder, "study")
        with run_lock(folder):
            runner.write_header(finished=False)
            runner.save_removed()
            runner.train(hardware)
            summary, notices = conclude(runner, request, skipped)
    if summary:
        table = summary_table(summary)
        console.print(f"\n{table.caption}")
        print_table(table.header, table.rows)
    for notice in notices:
        console.print(f"Note. {notice}")
    if any(each.experiment.corpus.synthetic for each in plan.conditions):
        console.print(SYNTHETIC_NOTICE)
    if summary:
        console.print(f"Table: {folder / 'study.csv'}\nReport: {folder / REPORT}")
    if runner.failures:
        raise typer.Exit(1)
