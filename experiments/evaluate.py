"""Evaluate every seed of a run, and write its tables, figures and report."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from experiments import evaluating, options
from experiments.figures.helper import helper_for_figures
from experiments.summary import print_results
from jaxchild.commands import run_command
from jaxchild.data.corpus import SYNTHETIC_NOTICE
from jaxchild.evaluation.cloze import TOLERANCE
from jaxchild.runs.plugins import load_plugins


def evaluate(
    run: Annotated[Path, Argument(help="The folder that `run` made.")],
    pairs: options.Pairs = None,
    paper_protocol: Annotated[
        bool,
        Option("--paper-protocol", help="Score every suite in the paper's way too, as Zorro's always are."),
    ] = False,
    blank: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="Show the likeliest words for ___ in a sentence. May be repeated."),
    ] = None,
    categories: options.Categories = None,
    animacy: options.Animacy = None,
    wordbank: options.Wordbank = None,
    compare: Annotated[
        list[Path] | None, Option(metavar="RUN", help="Another run to compare with. May be repeated.")
    ] = None,
    cloze_tolerance: Annotated[
        float | None,
        Option(
            help=f"The most error in a cloze's probability; answers are always exact. [default: {TOLERANCE}]"
        ),
    ] = None,
    skip: options.Skip = None,
    fresh: Annotated[bool, Option("--fresh", help="Forget what earlier evaluations were given.")] = False,
    suite: options.Suites = None,
    follow: Annotated[
        list[str] | None,
        Option(
            metavar="PART", help="Draw learning curves of a slow analysis too, such as cloze. Repeatable."
        ),
    ] = None,
    plugins: options.Plugins = None,
    six_way: options.SixWay = None,
    trials: options.Trials = None,
    trial_encoder: options.TrialEncoder = None,
    trial_word: options.TrialWords = None,
    shrink_trials: options.ShrinkTrials = False,
    media: options.Media = None,
    show_frames: Annotated[
        bool, Option("--show-frames", help="Put pictures of each word's nearest frames in this report.")
    ] = False,
    first: options.First = None,
) -> None:
    """Evaluate every seed of a run, and write its tables, figures and report.

    The run remembers what it is given, so each evaluation adds to the last.
    """
    load_plugins(plugins)
    with nullcontext() if "figures" in (skip or ()) else helper_for_figures():
        results = evaluating.evaluate(
            run,
            pairs or (),
            suites=suite or (),
            paper_protocol=paper_protocol,
            blanks=blank or (),
            categories=categories,
            animacy=animacy,
            wordbank=wordbank,
            compare=compare or (),
            cloze_tolerance=cloze_tolerance,
            follow=follow or (),
            skip=skip or (),
            fresh=fresh,
            six_way=six_way or (),
            trials=trials or (),
            trial_encoder=trial_encoder,
            trial_words=options.trial_words(trial_word),
            shrink_trials=shrink_trials,
            media=media or (),
            show_frames=show_frames,
            first=first,
        )
    print_results(results)
    if results.run.results["corpus"]["synthetic"]:
        print(SYNTHETIC_NOTICE)


if __name__ == "__main__":
    run_command(evaluate)
