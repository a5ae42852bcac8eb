"""The benchmark's figures, as tables for the terminal and as a plot."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from experiments.benchmark import NO_SPELLING
from experiments.results.figures import BLUE
from experiments.results.page import Table
from experiments.results.summary import print_table
from jaxchild.data.corpus import corpus_label
from jaxchild.files import replacing

_PALE_GREY = "#AAAAAA"
_UNIT = "seed-steps per second"


def label_of(corpus: Mapping[str, Any]) -> str:
    return corpus_label(corpus["name"], corpus["synthetic"])


def print_scaling(scaling: Iterable[Mapping[str, Any]], console: Console) -> None:
    header, rows = ("seeds", "waves", "seed-steps/s", "tokens/s", "compile s", "peak GB"), []
    for each in scaling:
        speeds = f"{each['seed_steps_per_second']:,.1f}", f"{each['tokens_per_second']:,.0f}"
        costs = f"{each['compile_seconds']:.1f}", f"{each['peak_bytes'] / 1e9:.2f}"
        rows.append((str(each["seeds"]), str(each["waves"]), *speeds, *costs))
    print_table(Table("jaxchild by number of seeds", header, rows), console)


def print_contest(figures: Mapping[str, Any], console: Console) -> None:
    speeds, rounds, rows = figures["seed_steps_per_second"], figures["rounds"], []
    for name in filter(speeds.get, speeds):
        spread = f"{min(rounds[name]):,.1f} to {max(rounds[name]):,.1f}"
        tokens, ratio = figures["tokens_per_second"][name], speeds["jaxchild"] / speeds[name]
        rows.append((name, f"{speeds[name]:,.1f}", spread, f"{tokens:,.0f}", f"{ratio:.2f}x"))
    caption = f"At {figures['seeds']} seeds: medians of {len(rounds['jaxchild'])} alternating rounds"
    print_table(Table(caption, ("", "seed-steps/s", "range", "tokens/s", "jaxchild is"), rows), console)
    if NO_SPELLING in speeds:
        console.print(f"model.spelling adds {speeds[NO_SPELLING] / speeds['jaxchild'] - 1:.1%} to a step.")
    for name, reason in figures["not_measured"].items():
        console.print(f"{name} was not measured: {reason}.")
    giga = {name: value / 1e9 for name, value in figures["limit"].items()}
    console.print(
        f"limit: {giga['flops_per_step']:.2f} GFLOP at {giga['flops_per_second']:,.0f} GFLOP/s, "
        f"plus {giga['bytes_per_step']:.3f} GB at {giga['bytes_per_second']:,.0f} GB/s, "
        f"plus {1e3 * figures['limit']['loop_waiting_seconds']:.2f} ms of waiting for the recurrent weights"
    )
    precision = figures["config"]["train"]["precision"]
    for name, details in figures["baselines"].items():
        if other := set(details["recurrence_types"]) - {precision.replace("tensorfloat32", "float32")}:
            console.print(f"{name} ran its recurrence in {' and '.join(sorted(other))}, not in {precision}.")
    if baselines := figures["baselines"]:
        theirs = ", ".join(f"{name} {details['first_loss']:.5f}" for name, details in baselines.items())
        console.print(f"First loss from the same weights: jaxchild {figures['first_loss']:.5f}, {theirs}")


def print_epochs(epochs: Mapping[str, Any], console: Console) -> None:
    phases = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in epochs["seconds_by_phase"].items())
    console.print(
        f"\nWhole epochs: {epochs['epochs']} for {epochs['seeds']} seeds in {epochs['seconds']:.1f} s, "
        f"{epochs['share_not_training']:.1%} of it not training ({phases})"
    )


def print_whole_job(job: Mapping[str, Any], console: Console) -> None:
    model, corpus, rows = job["config"]["name"], label_of(job["corpus"]), []
    for name, part in {**job["parts"], "all": job}.items():
        seconds, on_host = part["seconds"], part["host_seconds_per_seed"]
        per_seed = f"{seconds / job['seeds']:.2f}", "" if on_host is None else f"{on_host:.2f}"
        rows.append((name, f"{seconds:.1f}", f"{seconds / job['seconds']:.0%}", *per_seed))
    caption = f"{job['seeds']} seeds of {model} on {corpus}, {job['seed_steps']:,} seed-steps"
    print_table(Table(caption, ("", "seconds", "share", "s per seed", "host's s per seed"), rows), console)
    peaks = {"host": job["peak_host_bytes"], "device": job["peak_device_bytes"]}
    sizes = ", ".join(f"{size / 1e9:.2f} GB on the {place}" for place, size in peaks.items() if size)
    console.print(f"Peak memory: {sizes}")
    for notice in job["skipped"]:
        console.print(f"Skipped. {notice}")


def save_plot(figures: Mapping[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure  # Accelerator hosts often lack it.

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    contest, scaling = figure.subplots(1, 2)
    config, corpus = figures["config"], label_of(figures["corpus"])
    title = f"{config['name']} on {corpus}: {figures['devices']}, {config['train']['precision']}"
    figure.suptitle(title, parse_math=False)

    speeds = {name: speed for name, speed in figures["seed_steps_per_second"].items() if speed}
    contest.barh(list(speeds), list(speeds.values()), color=[BLUE] + [_PALE_GREY] * (len(speeds) - 1))
    for row, name in enumerate(speeds):
        contest.plot(figures["rounds"][name], [row] * len(figures["rounds"][name]), "k.", markersize=4)
    contest.invert_yaxis()
    contest.set(xlabel=_UNIT, title=f"At {figures['seeds']} seeds (median, and each round)")

    seeds = [row["seeds"] for row in figures["scaling"]]
    heights = [row["seed_steps_per_second"] for row in figures["scaling"]]
    scaling.semilogx(seeds, heights, "o-", color=BLUE, base=2)
    scaling.set_xticks(seeds, map(str, seeds))
    scaling.set(xlabel="seeds", ylabel=_UNIT, title="jaxchild by number of seeds")
    scaling.set_ylim(0, 1.15 * max(heights))
    for axes in (contest, scaling):
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=130)
