"""`python -m experiments.run`: train a model on a corpus, for several seeds, and evaluate it."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from data_pipelines import open_corpus, summary_text
from data_pipelines.demo import demo_corpus
from experiments import options
from experiments.configs import load_config
from experiments.summary import print_perplexities
from jaxchild import InputError, load_run
from jaxchild.commands import run_command
from jaxchild.corpus import SPLITS, SYNTHETIC_NOTICE, is_corpus

if TYPE_CHECKING:
    from jaxchild.training.fit import Experiment
    from jaxchild.training.hardware import Hardware

_LARGEST_SEED = 2**31 - 1
_CLUSTER = "For several hosts: "


def run(
    config: options.ConfigName,
    data: options.Data = None,
    seeds: Annotated[int, typer.Option(help="How many seeds to train.")] = 3,
    first_seed: Annotated[int, typer.Option(help="The first seed; the others follow it.")] = 0,
    out: Annotated[Path | None, typer.Option(help="The run's folder. [default: runs/CONFIG-CORPUS]")] = None,
    assignments: options.Assignments = None,
    pairs: Annotated[list[str] | None, typer.Option(help="A suite of minimal pairs to evaluate on.")] = None,
    evaluate: Annotated[bool, typer.Option(help="Evaluate and write the report when training ends.")] = True,
    device: options.Device = "auto",
    layout: options.Layout = "auto",
    seeds_at_once: Annotated[int | None, typer.Option(help="Seeds per wave. [default: what fits]")] = None,
    distributed: Annotated[
        bool, typer.Option("--distributed", help=_CLUSTER + "a TPU pod or SLURM job.")
    ] = False,
    coordinator: Annotated[str | None, typer.Option(help=_CLUSTER + "host 0's ADDRESS:PORT.")] = None,
    hosts: Annotated[int | None, typer.Option(help=_CLUSTER + "how many there are.")] = None,
    host_id: Annotated[int | None, typer.Option(help=_CLUSTER + "this one's number, from 0.")] = None,
) -> None:
    """Train a model for several seeds, and evaluate it. The same command again resumes an interrupted run."""
    settings = load_config(config, assignments or ())
    if seeds < 1 or first_seed < 0 or first_seed + seeds - 1 > _LARGEST_SEED:
        raise InputError(f"--seeds must be 1 or more, and every seed from 0 to {_LARGEST_SEED}.")
    if pairs and not evaluate:
        raise InputError("--pairs does nothing with --no-evaluate. Leave one of them out.")
    corpus = demo_corpus() if data is None else open_corpus(data)
    folder = out or Path("runs") / re.sub(r"[^\w.-]+", "-", f"{settings.name}-{corpus.name}")

    # Imported late, so that --help and a mistyped option answer at once.
    import jax

    from experiments.display import TrainingDisplay, plain_console
    from experiments.evaluate import check_pairs, evaluate_run
    from experiments.report import REPORT
    from jaxchild.training import hosts as cluster
    from jaxchild.training.fit import Experiment
    from jaxchild.training.hardware import Hardware, cache_compilations

    check_pairs(pairs or ())
    cache_compilations()
    if distributed or (coordinator, hosts, host_id) != (None, None, None):
        cluster.join(coordinator, hosts, host_id)
    hardware = Hardware.choose(device, layout, seeds_at_once)
    experiment = Experiment(settings, corpus)
    console = plain_console(quiet=not cluster.is_writer())
    chosen = range(first_seed, first_seed + seeds)
    if data is not None and not is_corpus(Path(data)):
        console.print(summary_text(corpus) + "\n")
    _introduce(experiment, chosen, hardware, folder, console)
    with ExitStack() as held, jax.default_device(hardware.local_device):
        with TrainingDisplay(experiment.task, console) as display:
            experiment.fit(folder, chosen, hardware, display, held)
        if not cluster.leave():
            return
        trained = experiment.record_perplexities(folder)
        if not trained and not display.has_started:
            console.print("This run has already finished: nothing was trained.")
        finished = load_run(folder)
        try:
            if evaluate and finished.seeds and (trained or pairs or not (folder / REPORT).exists()):
                evaluate_run(folder, pairs or ())
        finally:
            print_perplexities(finished.results, console)
    console.print(f"\nResults: {folder / 'results.json'}")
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
    if task is None:
        console.print(f"Model:  {experiment.config.name}, which is counted once and has no seeds")
    else:
        which = f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {seeds[0]} to {seeds[-1]}"
        console.print(f"Model:  {experiment.config.name}, {task.parameters:,} parameters, {which}")
        console.print(f"Device: {hardware.description}, {task.settings.precision}, {hardware.layout} layout")
    console.print(f"Folder: {folder}")


if __name__ == "__main__":
    run_command(run)
