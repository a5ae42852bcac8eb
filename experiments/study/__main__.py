"""`python -m experiments.study`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from experiments import options
from experiments.results.helper import helper_for_figures
from experiments.study import conduct
from experiments.study.spec import shipped_studies, study_file
from jaxchild.commands import run_command
from jaxchild.config import parse_assignments
from jaxchild.data.text import read_text
from jaxchild.runs.plugins import load_plugins


@options.with_analysis_options
def study(
    name: Annotated[
        str, typer.Argument(metavar="STUDY", help=f"A TOML file, or one of: {', '.join(shipped_studies())}.")
    ],
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="As for run. To compare children, give one for each."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Its folder. [default: studies/STUDY-CORPUS]")] = None,
    seeds: Annotated[int | None, typer.Option(help="Seeds per condition. [default: the file's]")] = None,
    samples: Annotated[
        int | None, typer.Option(help="Samples per condition that takes a random one. [default: the file's]")
    ] = None,
    assignments: options.Assignments = None,
    plugins: options.Plugins = None,
    skip: options.Skip = None,
    check: Annotated[bool, typer.Option("--check", help="Only check it, and print its size.")] = False,
    show: Annotated[bool, typer.Option("--show", help="Only print its file, to copy and change.")] = False,
    feed: options.Feed = "auto",
    device: options.Device = "auto",
    layout: options.Layout = "auto",
    seeds_at_once: options.SeedsAtOnce = None,
    **asked: Any,
) -> None:
    """Train conditions times seeds, and write tables and one report. The same command again resumes."""
    if show:
        print(read_text(study_file(name)), end="")
        return
    load_plugins(plugins)
    asked |= {"out": out, "seeds": seeds, "samples": samples, "settings": parse_assignments(assignments)}
    asked |= {"device": device, "layout": layout, "feed": feed, "seeds_at_once": seeds_at_once}
    with helper_for_figures(not check and "figures" not in (skip or ())):
        results = conduct.study(name, data, skip=skip or (), check=check, **asked)
    if results.failures:
        raise typer.Exit(1)


if __name__ == "__main__":
    run_command(study)
