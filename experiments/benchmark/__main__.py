"""`jaxchild benchmark`."""

import tempfile
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from operator import truediv
from pathlib import Path
from typing import Annotated, Any

import typer

from experiments import options
from experiments.benchmark import share_gpu_memory, tables
from experiments.options import with_feed
from jaxchild import InputError
from jaxchild.commands import check_output_file, run_command
from jaxchild.config import load_config, parse_assignments
from jaxchild.files import write_json
from jaxchild.models.contract import LanguageModel, SeesImages
from jaxchild.runs.folder import package_versions
from jaxchild.runs.plugins import load_plugins

_FORMAT = 1
_SEED_COUNTS = (1, 4, 16, 32, 64, 128)
# The number of seeds at which the contenders are compared, and the number of whole epochs to time.
_CPU_DEFAULTS = (4, 1)
_ACCELERATOR_DEFAULTS = (32, 50)
_PAPER_SEEDS = 3
_JOB_SEEDS = 100


def benchmark(
    config: options.ConfigName = "lstm",
    seeds: Annotated[int | None, typer.Option(min=1, help="Time just this many. [default: 1 to 128]")] = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write every figure here.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw them, as a PNG.")] = None,
    data: options.Data = None,
    assignments: options.Assignments = None,
    rounds: Annotated[int, typer.Option(min=1, help="Timed rounds per contender.")] = 5,
    seconds: Annotated[float, typer.Option(min=0.001, max=3600, help="Shortest time of a round.")] = 3.0,
    epochs: Annotated[
        int | None, typer.Option(min=0, help="Whole epochs to time. [default: 1 on a CPU, else 50]")
    ] = None,
    feed: Annotated[str | None, typer.Option(help="For image features. [default: tf.data]")] = None,
    device: options.Device = "auto",
    layout: options.Layout = "auto",
    plugins: options.Plugins = None,
    whole_job: Annotated[
        bool, typer.Option("--whole-job", help="Instead, time a run to its report, for --seeds (100).")
    ] = False,
    own: Annotated[bool, typer.Option("--own-input", help="Instead, time seeds with other inputs.")] = False,
    pairs: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Minimal pairs for --whole-job. Repeatable.")
    ] = None,
) -> None:
    """Time training beside two PyTorch baselines and the hardware's limit, or time a whole job."""
    share_gpu_memory()
    load_plugins(plugins)
    settings = load_config(config, parse_assignments(assignments))
    if settings.train is None:
        raise InputError(f"{settings.name} is counted, not trained. Benchmark a neural model, such as lstm.")
    if pairs and not (whole_job and settings.is_a(LanguageModel)):
        raise InputError("--pairs needs --whole-job and a language model. Leave it out.")
    if whole_job and (plot or epochs is not None):
        raise InputError("--whole-job takes no --plot or --epochs. Shorten it with --set train.max_epochs=1.")
    if own and (whole_job or plot or settings.is_a(SeesImages)):
        raise InputError("--own-input times a model of text, without --whole-job or --plot. Leave one out.")
    check_output_file("--json", json)
    check_output_file("--plot", plot)
    if plot and find_spec("matplotlib") is None:
        raise InputError("--plot needs matplotlib: pip install matplotlib.")

    # Imported late, so that --help answers at once, and the PyTorch processes never load JAX.
    import jax

    from experiments.benchmark.contest import alone, contest, own_input, tokens_per_step, whole_epochs
    from experiments.benchmark.whole_job import time_job
    from experiments.benchmark.workload import workload, workload_with_pairs
    from jaxchild.runs.display import plain_console
    from jaxchild.training.hardware import Hardware, cache_compilations

    cache_compilations()
    hardware, console = Hardware.choose(device, layout), plain_console()
    figures: dict[str, Any] = {
        "format": _FORMAT,
        "devices": hardware.description,
        "layout": hardware.layout,
        "versions": package_versions(),
    }
    if whole_job:
        prepare = partial(workload_with_pairs, settings, data, pairs or ())
        with tempfile.TemporaryDirectory() as folder:
            job = time_job(prepare, hardware, seeds or _JOB_SEEDS, Path(folder, "run"), feed or "auto")
        figures["whole_job"] = job
        tables.print_whole_job(job, console)
        if json:
            write_json(json, figures)
        return
    experiment = workload(settings, data)
    hardware = with_feed(hardware, feed or ("tf.data" if find_spec("tensorflow") else "auto"), [experiment])
    task, on_cpu = experiment.task, hardware.local_device.platform == "cpu"
    assert task is not None
    usual_seeds, usual_epochs = _CPU_DEFAULTS if on_cpu else _ACCELERATOR_DEFAULTS
    units = f"{task.words:,} {settings.data.units}"
    if experiment.vocabulary.is_open:
        units += f", {task.units_per_word:.2f} to a word"
    console.print(
        f"{settings.name} on {tables.label_of(experiment.described)}: {units}, "
        f"batch {task.settings.batch_size}, {tokens_per_step(task):.1f} real tokens a step\n"
        f"{hardware.description}, {task.settings.precision}, {hardware.layout} layout"
    )
    figures |= {"config": settings.to_dict(), "corpus": experiment.described}
    figures["feed"] = getattr(hardware.stream, "__name__", "device") if task.images else None
    if own:
        figures["own_input"] = speeds = own_input(task, hardware, seeds or usual_seeds, rounds, epochs or 3)
        for name in ("own", "uneven"):
            ratios = ", ".join(f"{e:.3f}" for e in sorted(map(truediv, speeds[name], speeds["shared"])))
            console.print(f"Speed with {name} inputs over that with a shared one, by round: {ratios}")
        return write_json(json, figures) if json else None
    with jax.default_device(hardware.local_device):
        # First and in rising order, because a memory peak only ever rises.
        counts = (seeds,) if seeds else _SEED_COUNTS
        figures["scaling"] = [alone(task, hardware, count, min(rounds, 3), seconds / 2) for count in counts]
        tables.print_scaling(figures["scaling"], console)
        figures |= contest(task, hardware, seeds or usual_seeds, rounds, seconds)
        tables.print_contest(figures, console)
        if epochs != 0:
            together = min(seeds or _PAPER_SEEDS, _PAPER_SEEDS)
            figures["whole_epochs"] = whole_epochs(task, hardware, together, epochs or usual_epochs)
            tables.print_epochs(figures["whole_epochs"], console)
    if figures["baselines"]:
        figures["versions"]["torch"] = metadata.version("torch")
    if json:
        write_json(json, figures)
    if plot:
        tables.save_plot(figures, plot)


if __name__ == "__main__":
    run_command(benchmark)
