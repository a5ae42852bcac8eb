"""The benchmark's figures, as tables for the terminal and as a plot."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from jaxchild.files import replacing

_OURS, _OTHERS = "#0072B2", "#AAAAAA"
_UNIT = "seed-steps per second"


def corpus_label(corpus: Mapping[str, Any]) -> str:
    return f"{corpus['name']} (SYNTHETIC)" if corpus["synthetic"] else corpus["name"]


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], console: Console) -> None:
    table = Table(headings[0], box=box.SIMPLE_HEAD, show_edge=False)
    for heading in headings[1:]:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*row)
    console.print(table)


def print_scaling(scaling: Iterable[Mapping[str, Any]], console: Console) -> None:
    console.print("\njaxchild by number of seeds")
    rows = (
        (
            str(row["seeds"]),
            str(row["waves"]),
            f"{row['seed_steps_per_second']:,.1f}",
            f"{row['tokens_per_second']:,.0f}",
            f"{row['compile_seconds']:.1f}",
            f"{row['peak_bytes'] / 1e9:.2f}",
        )
        for row in scaling
    )
    _print_table(("seeds", "waves", "seed-steps/s", "tokens/s", "compile s", "peak GB"), rows, console)


def print_contest(figures: Mapping[str, Any], console: Console) -> None:
    speeds, rounds = figures["seed_steps_per_second"], figures["rounds"]
    console.print(f"\nAt {figures['seeds']} seeds: medians of {len(rounds['jaxchild'])} alternating rounds")
    rows = (
        (
            name,
            f"{speed:,.1f}",
            f"{min(rounds[name]):,.1f} to {max(rounds[name]):,.1f}",
            f"{figures['tokens_per_second'][name]:,.0f}",
            f"{speeds['jaxchild'] / speed:.2f}x",
        )
        for name, speed in speeds.items()
        if speed is not None
    )
    _print_table(("", "seed-steps/s", "range", "tokens/s", "jaxchild is"), rows, console)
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
    model, corpus = job["config"]["name"], corpus_label(job["corpus"])
    console.print(f"{job['seeds']} seeds of {model} on {corpus}, {job['seed_steps']:,} seed-steps")
    rows = (
        (
            name,
            f"{part['seconds']:.1f}",
            f"{part['seconds'] / job['seconds']:.0%}",
            f"{part['seconds'] / job['seeds']:.2f}",
            "" if part["host_seconds_per_seed"] is None else f"{part['host_seconds_per_seed']:.2f}",
        )
        for name, part in {**job["parts"], "all": job}.items()
    )
    _print_table(("", "seconds", "share", "s per seed", "host's s per seed"), rows, console)
    peaks = {"host": job["peak_host_bytes"], "device": job["peak_device_bytes"]}
    sizes = ", ".join(f"{size / 1e9:.2f} GB on the {place}" for place, size in peaks.items() if size)
    console.print(f"Peak memory: {sizes}")
    for notice in job["skipped"]:
        console.print(f"Skipped. {notice}")


def save_plot(figures: Mapping[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure  # Accelerator hosts often lack it.

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    contest, scaling = figure.subplots(1, 2)
    config, corpus = figures["config"], corpus_label(figures["corpus"])
    title = f"{config['name']} on {corpus}: {figures['devices']}, {config['train']['precision']}"
    figure.suptitle(title, parse_math=False)

    speeds = {name: speed for name, speed in figures["seed_steps_per_second"].items() if speed}
    contest.barh(list(speeds), list(speeds.values()), color=[_OURS] + [_OTHERS] * (len(speeds) - 1))
    for row, name in enumerate(speeds):
        contest.plot(figures["rounds"][name], [row] * len(figures["rounds"][name]), "k.", markersize=4)
    contest.invert_yaxis()
    contest.set(xlabel=_UNIT, title=f"At {figures['seeds']} seeds (median, and each round)")

    seeds = [row["seeds"] for row in figures["scaling"]]
    heights = [row["seed_steps_per_second"] for row in figures["scaling"]]
    scaling.semilogx(seeds, heights, "o-", color=_OURS, base=2)
    scaling.set_xticks(seeds, map(str, seeds))
    scaling.set(
        xlabel="seeds", ylabel=_UNIT, ylim=(0, 1.15 * max(heights)), title="jaxchild by number of seeds"
    )
    for axes in (contest, scaling):
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=130)
