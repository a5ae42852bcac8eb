"""`python -m experiments.run`: train a model on a corpus, for several seeds, and evaluate it."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from data_pipelines import summary_text
from experiments import options
from experiments.analysis.request import Request
from experiments.controls import control_experiments
from experiments.evaluating import check_parts, evaluate_run
from experiments.inputs import corpus_for, features_for, seed_range, with_feed
from experiments.report import REPORT
from experiments.summary import print_findings, print_perplexities
from jaxchild import InputError, load_run
from jaxchild.commands import run_command
from jaxchild.config import load_config, parse_assignments
from jaxchild.data.corpus import SPLITS, SYNTHETIC_NOTICE, is_corpus

if TYPE_CHECKING:
    from jaxchild.runs.experiment import Experiment
    from jaxchild.training.hardware import Hardware

_CLUSTER = "For several hosts: "


def run(
    config: options.ConfigName,
    data: options.Data = None,
    seeds: Annotated[int, typer.Option(help="How many seeds to train.")] = 3,
    first_seed: Annotated[int, typer.Option(help="The first seed; the others follow it.")] = 0,
    out: Annotated[Path | None, typer.Option(help="The run's folder. [default: runs/CONFIG-CORPUS]")] = None,
    assignments: options.Assignments = None,
    pairs: options.Pairs = None,
    skip: options.Skip = None,
    evaluate: Annotated[bool, typer.Option(help="Evaluate and write the report when training ends.")] = True,
    controls: Annotated[
        bool, typer.Option(help="For captioning, also train on text only and on shuffled frames.")
    ] = True,
    feed: options.Feed = "auto",
    device: options.Device = "auto",
    layout: options.Layout = "auto",
    seeds_at_once: options.SeedsAtOnce = None,
    distributed: Annotated[
        bool, typer.Option("--distributed", help=_CLUSTER + "a TPU pod or SLURM job.")
    ] = False,
    coordinator: Annotated[str | None, typer.Option(help=_CLUSTER + "host 0's ADDRESS:PORT.")] = None,
    hosts: Annotated[int | None, typer.Option(help=_CLUSTER + "how many there are.")] = None,
    host_id: Annotated[int | None, typer.Option(help=_CLUSTER + "this one's number, from 0.")] = None,
) -> None:
    """Train a model for several seeds, and evaluate it. The same command again resumes an interrupted run."""
    settings = load_config(config, parse_assignments(assignments))
    chosen = seed_range(first_seed, seeds)
    check_parts(skip or ())
    if (pairs or skip) and not evaluate:
        raise InputError("--pairs and --skip do nothing with --no-evaluate. Leave them out.")
    if pairs and not settings.objective.scores_sentences:
        raise InputError(f"{settings.name} answers cues, and --pairs is for language models. Leave it out.")
    request = Request.from_files(pairs or ())
    corpus = corpus_for(settings, data)
    features = features_for(settings, data, corpus)
    folder = out or Path("runs") / re.sub(r"[^\w.-]+", "-", f"{settings.name}-{corpus.name}")

    # Imported late, so that --help and a mistyped option answer at once.
    import jax

    from experiments.display import TrainingDisplay, plain_console
    from jaxchild.runs.experiment import Experiment
    from jaxchild.runs.fit import fit
    from jaxchild.training import hosts as cluster
    from jaxchild.training.hardware import Hardware, cache_compilations

    cache_compilations()
    if distributed or (coordinator, hosts, host_id) != (None, None, None):
        cluster.join(coordinator, hosts, host_id)
    experiment = Experiment(settings, corpus, features)
    hardware = with_feed(Hardware.choose(device, layout, seeds_at_once), feed, [experiment])
    runs = {folder: experiment} | (control_experiments(folder, experiment) if controls else {})
    console = plain_console(quiet=not cluster.is_writer())
    if (
        data is not None
        and not is_corpus(Path(data))
        and not settings.architecture.generates_data
        and features is None
    ):
        console.print(summary_text(corpus) + "\n")
    _introduce(experiment, chosen, hardware, folder, console)
    with ExitStack() as held, jax.default_device(hardware.local_device):
        trained = False
        for place, each in runs.items():
            if place != folder:
                console.print(f"Control: {place.name}, in {place} (--no-controls leaves it out)")
            with TrainingDisplay(each.task, console) as display:
                fit({place: each}, chosen, hardware, display, held)
            trained |= display.has_started
        if not cluster.leave():
            return
        for place, each in runs.items():
            trained |= each.record_perplexities(place)
        if not trained:
            console.print("This run has already finished: nothing was trained.")
        finished = load_run(folder)
        print_perplexities(finished.results, console)
        if evaluate and finished.seeds and (trained or pairs or not (folder / REPORT).exists()):
            print_findings(finished, evaluate_run(folder, request, skip or ()))
    console.print(f"Results: {folder / 'results.json'}")
    if corpus.synthetic:
        console.print(SYNTHETIC_NOTICE)
    if not finished.seeds:
        console.print("Every seed diverged. Try a lower train.learning_rate, in another --out.")
        raise typer.Exit(1)


def _introduce(
    experiment: "Experiment", seeds: range, hardware: "Hardware", folder: Path, console: Console
) -> None:
    corpus, task = experiment.corpus, experiment.task
    sizes = " / ".join(f"{len(corpus.split(name)):,}" for name in SPLITS)
    words = len(experiment.vocabulary)
    console.print(f"Corpus: {corpus.name}, {sizes} utterances (train / val / test), vocabulary {words:,}")
    if corpus.synthetic:
        console.print(SYNTHETIC_NOTICE)
    if features := experiment.described.get("features"):
        console.print(
            f"Images: {features['frames']:,} frames with {features['augmented_views']} augmented views, "
            f"from {features['encoder']['name']}; {sum(features['without_frames'].values()):,} utterances "
            "have none"
        )
    if task is None:
        console.print(f"Model:  {experiment.config.name}, which is counted once and has no seeds")
    else:
        which = f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {seeds[0]} to {seeds[-1]}"
        console.print(f"Model:  {experiment.config.name}, {task.parameters:,} parameters, {which}")
        console.print(f"Device: {hardware.description}, {task.settings.precision}, {hardware.layout} layout")
    console.print(f"Folder: {folder}")


if __name__ == "__main__":
    run_command(run)
