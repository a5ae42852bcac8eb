"""When is it learned? Every other analysis's measures, at each step whose weights were kept."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import median_high
from typing import TYPE_CHECKING

import numpy as np

from experiments.analyses.contract import Analysis, Option, analyses_defined
from experiments.analyses.training import kept_epochs
from experiments.results.figures import (
    BASELINE_LINE,
    CHANCE,
    Look,
    add_legend,
    looks,
    panels,
    plain_log_labels,
    seed_opacity,
)
from experiments.results.findings import Findings
from experiments.results.measures import OWN, SCALES, TO_BEAT, TRIGRAM, Measure
from experiments.results.page import Plot, Section, interval_note
from experiments.results.tables import Rows
from jaxchild.errors import unknown_name
from jaxchild.runs.run import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from jaxchild.runs.experiment import Experiment

_PANELS = 9


def _analysis_named(name: str) -> str:
    if name not in (known := [each.name for each in analyses_defined()]):
        raise unknown_name("analysis to follow", name, known)
    return name


FOLLOW = Option(
    "follow",
    "--follow",
    "A slow analysis, such as cloze, to draw learning curves of too.",
    str,
    "PART",
    repeats=True,
    read=_analysis_named,
)


class LearningCurves(Analysis):
    # It comes last, as it follows all the others.
    name, title, place, options = "learning", "When is it learned?", 99, (FOLLOW,)
    tables = "learning_curves", "learning_estimates"
    method = (
        "Learning curves score the weights that were kept at log-spaced steps of the same training runs, and "
        "the final model."
    )
    needs_corpus, across_conditions = False, True

    @classmethod
    def refusal(cls, model: "Run | Experiment") -> str:
        if model.config.train and model.config.train.weights_per_decade:
            return ""
        return "needs weights from during training, which --set train.weights_per_decade=4 keeps"

    def describe(self) -> Iterator[Measure | Rows]:
        evaluation, own = self.evaluation, self.evaluation.own
        measuring = [each for each in evaluation.analyses if type(each).measure is not Analysis.measure]
        followed = [
            each for each in measuring if not each.is_slow or each.name in FOLLOW.of(evaluation.request, ())
        ]
        if slow := [each.name for each in measuring if each not in followed]:
            self.notices.skip(
                f"Learning curves of {', '.join(slow)}", f"They are slow. `--follow {slow[0]}` adds them."
            )
        seeds_at: dict[int, list[int]] = {}
        for seed in own.seeds:
            for step in self.run.steps(seed):
                seeds_at.setdefault(step, []).append(seed)
        points = [
            each for step in sorted(seeds_at) for each in self._measures_at(step, seeds_at[step], followed)
        ]
        values = {
            (each.metric, seed, each.step): value
            for each in points
            for seed, value in zip(each.seeds, each.values, strict=True)
        }
        metrics, kept = {each.metric for each in points}, kept_epochs(self.run)
        for final in (each for each in evaluation.measures if each.role == OWN and each.metric in metrics):
            steps = [kept[seed]["step"] for seed in final.seeds]
            for seed, step, value in zip(final.seeds, steps, final.values, strict=True):
                values.setdefault((final.metric, seed, step), value)
            points.append(replace(final, step=median_high(steps), key={"is_final": 1}))
        yield from points
        estimates = ({"step": each.step, **each.estimate_row, **each.key} for each in points)
        yield Rows.of("learning_estimates", estimates, model=own.name)
        curves = (
            {"seed": seed, "step": step, "metric": name, "value": value}
            for (name, seed, step), value in values.items()
        )
        yield Rows.of("learning_curves", curves, model=own.name)

    def _measures_at(
        self, step: int, seeds: Sequence[int], analyses: Sequence[Analysis]
    ) -> Iterator[Measure]:
        ensemble = self.run.ensemble(seeds, step, cache=self.evaluation.cache)
        self.evaluation.score(ensemble, analyses)
        for analysis in analyses:
            with self.notices.attempt(f"{analysis.title}, at step {step:,}"):
                for each in analysis.measure(ensemble):
                    if isinstance(each, Measure) and each.metric:
                        yield replace(each, step=step, key={"is_final": 0}, columns={})

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        points, curves = findings.of(cls.name), dict[str, list[Measure]]()
        most_seeds = {each.model: 0 for each in points}
        for each in points:
            most_seeds[each.model] = max(most_seeds[each.model], each.estimate.seeds)
        for each in sorted(points, key=lambda each: each.step or 0):
            # A later step would average only the seeds that trained longest.
            if each.estimate.seeds == most_seeds[each.model] or each.key["is_final"]:
                curves.setdefault(each.metric, []).append(each)
        figures: dict[str, list[list[Measure]]] = {"learning": []}
        for metric, own in curves.items():
            # A measure that is part of another, such as one phenomenon of a suite, goes in a figure of its own.
            name = "learning" if own[-1].headline else "-".join(["learning", *metric.split("/")[:2]])
            if name == "learning" or len(most_seeds) == 1:
                # Perplexities under different vocabularies share no axis.
                tests = dict.fromkeys(each.test for each in own) if len(most_seeds) > 1 else [None]
                figures.setdefault(name, []).extend(
                    [each for each in own if test in (None, each.test)] for test in tests
                )
        baselines = [each for each in findings.measures if each.role == TO_BEAT]
        caption = (
            "A thick line is the mean of the seeds, and its band is the interval. The dot is the final model, as "
            f"in the summary, at the median of the steps whose weights the seeds kept. {interval_note(points)}"
        )
        plots = [
            Plot(
                f"{name}-{start // _PANELS + 1}" if start else name,
                "learning curves",
                caption,
                partial(_draw, curves=own[start : start + _PANELS], baselines=baselines),
            )
            for name, own in figures.items()
            for start in range(0, len(own), _PANELS)
        ]
        yield Section(cls.title, plots)


def _draw(figure: "Figure", curves: Sequence[Sequence[Measure]], baselines: Sequence[Measure]) -> None:
    """A panel for each test, with every model's curve on the same axes."""
    styles = looks(each.model for curve in curves for each in curve)
    legend: dict[str, Look] = {model: style | {"linestyle": "-"} for model, style in styles.items()}
    for axes, curve in zip(panels(figure, len(curves), 2.3 if len(curves) < 3 else 1.9), curves, strict=True):
        last, factor = curve[-1], SCALES[curve[-1].scale].factor
        for model, style in styles.items():
            if points := [each for each in curve if each.model == model]:
                _draw_curve(axes, points, style, with_seeds=len(styles) == 1)
        if last.chance is not None:
            axes.axhline(factor * last.chance, **CHANCE)
            legend["chance"] = CHANCE
        for baseline in (each for each in baselines if (each.metric, each.test) == (last.metric, last.test)):
            axes.axhline(factor * baseline.estimate.mean, **BASELINE_LINE)
            legend[TRIGRAM] = BASELINE_LINE
        axes.set(xscale="log", xlabel="training steps", ylabel="%" if last.scale == "share" else "")
        axes.set_title(f"{textwrap.fill(last.label, 38)}\n({last.size})", size=7.5)
        plain_log_labels(axes.xaxis)
        if last.scale == "perplexity":
            axes.set_yscale("log")
            lowest, highest = axes.get_ylim()
            if highest < 1000 * lowest:
                axes.locator_params(axis="y", subs=(1, 2, 5))
            plain_log_labels(axes.yaxis)
    add_legend(figure, legend)


def _draw_curve(axes: "Axes", points: Sequence[Measure], style: Look, with_seeds: bool) -> None:
    steps, factor, colour = (
        np.array([each.step for each in points]),
        SCALES[points[0].scale].factor,
        style["color"],
    )
    estimates = [each.estimate for each in points]
    mean, low, high = factor * np.array([(each.mean, each.low, each.high) for each in estimates], float).T
    if with_seeds and len({len(each.values) for each in points}) == 1:
        by_seed = factor * np.array([each.values for each in points])
        axes.plot(steps, by_seed, color=colour, linewidth=0.4, alpha=0.6 * seed_opacity(by_seed.shape[1]))
    axes.plot(steps, mean, color=colour, linewidth=1.5)
    axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
    is_final = [bool(each.key["is_final"]) for each in points]
    axes.plot(steps[is_final], mean[is_final], linestyle="", markersize=4, **style)
