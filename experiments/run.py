"""`python -m experiments.run`: train a model on a corpus, for several seeds, and evaluate it."""

import sys
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from data_pipelines import summary_text
from experiments import options
from experiments.evaluate import evaluate_if_stale
from experiments.options import default_folder, experiment_for, task_settings, with_feed
from experiments.report import print_results, training_table
from experiments.request import check_before_training, check_usable, checked_parts, read_request
from experiments.results.helper import helper_for_figures
from experiments.results.summary import print_table
from jaxchild import InputError, load_run
from jaxchild.commands import run_command
from jaxchild.config import is_run, load_config, parse_assignments
from jaxchild.data.corpus import SYNTHETIC_NOTICE, is_corpus
from jaxchild.runs.plugins import load_plugins
from jaxchild.settings import seed_list

_CLUSTER = "For several hosts: "
_CONTROLS = "For a model that sees, also train its controls, such as shuffled frames."
_START = "Go on from each of this run's seeds. It is also the default --config."
_TASK = "Train on inputs and targets: questions, tense, a table or a grammar."


@options.with_analysis_options
def run(
    context: typer.Context,
    config: options.ConfigName = "",
    data: options.Data = None,
    seeds: Annotated[int, typer.Option(help="How many seeds to train.")] = 3,
    first_seed: Annotated[int, typer.Option(help="The first seed; the others follow it.")] = 0,
    out: Annotated[Path | None, typer.Option(help="The run's folder. [default: runs/CONFIG-CORPUS]")] = None,
    start_from: Annotated[Path | None, typer.Option(metavar="RUN", help=_START)] = None,
    assignments: options.Assignments = None,
    plugins: options.Plugins = None,
    skip: options.Skip = None,
    evaluate: Annotated[bool, typer.Option(help="Evaluate and write the report when training ends.")] = True,
    controls: Annotated[bool, typer.Option(help=_CONTROLS)] = True,
    feed: options.Feed = "auto",
    device: options.Device = "auto",
    layout: options.Layout = "auto",
    seeds_at_once: options.SeedsAtOnce = None,
    distributed: Annotated[bool, typer.Option("--distributed", help=_CLUSTER + "TPU pod or SLURM.")] = False,
    coordinator: Annotated[str | None, typer.Option(help=_CLUSTER + "host 0's ADDRESS:PORT.")] = None,
    hosts: Annotated[int | None, typer.Option(help=_CLUSTER + "how many there are.")] = None,
    host_id: Annotated[int | None, typer.Option(help=_CLUSTER + "this one's number, from 0.")] = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help=_TASK)] = None,
    **asked: Any,
) -> None:
    """Train a model for several seeds, and evaluate it. The same command again resumes an interrupted run."""
    skipped = checked_parts(skip)
    if not (config := config or (str(start_from.resolve()) if start_from else "")):
        raise InputError("Missing option '--config'. Name a model, such as --config lstm.")
    if (skipped or any(asked.values())) and not evaluate:
        raise InputError("With --no-evaluate, --pairs, --skip and the like do nothing. Leave them out.")
    has_hosts = distributed or (coordinator, hosts, host_id) != (None, None, None)
    context.with_resource(helper_for_figures(evaluate and "figures" not in skipped and not has_hosts))

    # Imported late, so that --help and a mistyped option answer at once.
    import jax

    from jaxchild.runs.display import plain_console
    from jaxchild.runs.run import record_perplexities
    from jaxchild.runs.train import train_runs, with_controls
    from jaxchild.training import hosts as cluster
    from jaxchild.training.hardware import Hardware, cache_compilations

    cache_compilations()
    # First, since a plugin may use JAX, and JAX cannot join a cluster once it is in use.
    if has_hosts:
        cluster.join(coordinator, hosts, host_id)
    hardware, console = Hardware.choose(device, layout, seeds_at_once), plain_console(not cluster.is_writer())
    with ExitStack() as held, jax.default_device(hardware.local_device):
        with cluster.refusing_together():
            load_plugins(plugins)
            if asked["pairs"] or (data and not is_corpus(Path(data))):
                _import_spacy_alone()
            changes = parse_assignments(assignments)
            settings = load_config(config, changes | task_settings(load_config(config, changes), task))
            chosen = seed_list(range(first_seed, first_seed + seeds))
            parent = load_run(start_from) if start_from else None
            has_seeds = any(_was_given(context, name) for name in ("seeds", "first_seed"))
            if parent:
                chosen = chosen if has_seeds else seed_list(parent.seeds)
                speech = Path(data or task or "again").resolve().stem
                out = out or Path(f"{parent.path.resolve()}-then-{speech}")
            elif is_run(config):
                if not has_seeds:
                    chosen = [entry["seed"] for entry in load_run(config).results["seeds"]] or chosen
                out = out or Path(f"{Path(config).resolve()}-repeat")
            experiment = experiment_for(config, settings, data, task, out, parent)
            check_usable(asked, [experiment], settings.name)
            request = read_request(asked)
            check_before_training(request, [experiment], settings.name)
            hardware = with_feed(hardware, feed, [experiment])
        corpus = experiment.corpus
        folder = out or default_folder(settings, corpus)
        runs = with_controls(folder, experiment) if controls else {folder: experiment}
        if data and not (is_corpus(Path(data)) or settings.is_generated or experiment.images):
            console.print(summary_text(corpus) + "\n")
        has_trained = train_runs(runs, chosen, hardware, console, held)
        if not held.enter_context(cluster.writer_alone()):
            return
        for place in runs:
            has_trained |= record_perplexities(load_run(place))
        if not has_trained:
            console.print("This run has already finished: nothing was trained.")
        finished = load_run(folder)
        print_table(training_table(finished), console)
        if evaluate and finished.seeds:
            print_results(evaluate_if_stale(folder, request, skipped), console)
    console.print(f"Results: {folder / 'results.json'}")
    if corpus.synthetic:
        console.print(SYNTHETIC_NOTICE)
    if not finished.seeds:
        console.print("Every seed diverged. Try a lower train.learning_rate, in another --out.")
        raise typer.Exit(1)


def _import_spacy_alone() -> None:
    """spaCy would import PyTorch, which takes a second, for taggers that this command never runs."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            with suppress(ImportError):
                import_module("spacy")
        finally:
            del sys.modules["torch"]


def _was_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


if __name__ == "__main__":
    run_command(run)
