"""The benchmark's figures as a picture."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from jaxchild.files import replacing

_OURS, _OTHERS = "#0072B2", "#AAAAAA"
_UNIT = "seed-steps per second"


def save_plot(figures: Mapping[str, Any], path: Path) -> None:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    contest, scaling = figure.subplots(1, 2)
    corpus = figures["corpus"]["name"] + " (SYNTHETIC)" * figures["corpus"]["synthetic"]
    precision = figures["config"]["train"]["precision"]
    figure.suptitle(
        f"{figures['config']['name']} on {corpus}: {figures['devices']}, {precision}", parse_math=False
    )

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
