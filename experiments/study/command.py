"""`python -m experiments.study`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from experiments import options
from experiments.figures.helper import helper_for_figures
from experiments.study import conduct
from experiments.study.spec import shipped_studies, study_file
from jaxchild.config import parse_assignments
from jaxchild.data.text import read_text
from jaxchild.runs.plugins import load_plugins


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
    samples: Annotated[
        int | None, typer.Option(help="Samples per condition that takes a random one. [default: the file's]")
    ] = None,
    assignments: options.Assignments = None,
    plugins: options.Plugins = None,
    pairs: options.Pairs = None,
    suites: options.Suites = None,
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
    six_way: options.SixWay = None,
    trials: options.Trials = None,
    trial_encoder: options.TrialEncoder = None,
    trial_word: options.TrialWords = None,
    shrink_trials: options.ShrinkTrials = False,
    media: options.Media = None,
    first: options.First = None,
) -> None:
    """Train conditions times seeds, and write tables and one report. The same command again resumes."""
    if show:
        print(read_text(study_file(name)), end="")
        return
    load_plugins(plugins)
    with nullcontext() if check or "figures" in (skip or ()) else helper_for_figures():
        results = conduct.study(
            name,
            data,
            out=out,
            seeds=seeds,
            samples=samples,
            settings=parse_assignments(assignments),
            pairs=pairs or (),
            suites=suites or (),
            categories=categories,
            animacy=animacy,
            wordbank=wordbank,
            skip=skip or (),
            check=check,
            device=device,
            layout=layout,
            feed=feed,
            seeds_at_once=seeds_at_once,
            six_way=six_way or (),
            trials=trials or (),
            trial_encoder=trial_encoder,
            trial_words=options.trial_words(trial_word),
            shrink_trials=shrink_trials,
            media=media or (),
            first=first,
        )
    if results.failures:
        raise typer.Exit(1)
