"""The course of training: each seed's losses by epoch, and the other analyses' measures by kept step."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import median_high
from typing import Any

import numpy as np

from experiments.analyses.contract import Analysis, Option, RunOrPlan, analyses_defined
from experiments.results import figures
from experiments.results.figures import BASELINE_LINE, BLUE, CHANCE, Axes, Figure, Look, Mark
from experiments.results.findings import Findings
from experiments.results.measures import OWN, SCALES, TO_BEAT, Measure
from experiments.results.page import Block, Plot, interval_note
from experiments.results.tables import DataFrame, Row, Rows, grouped
from experiments.results.wording import counted
from jaxchild.errors import unknown_name
from jaxchild.runs.run import Run

_SEEDS_NAMED, _PANELS = 8, 9


def _analysis_named(name: str) -> str:
    if name not in (known := [each.name for each in analyses_defined()]):
        raise unknown_name("analysis to follow", name, known)
    return name


_HELP = "A slow analysis, such as cloze, to draw learning curves of too."
FOLLOW = Option("--follow", _HELP, str, "PART", repeats=True, read=_analysis_named)


def kept_epochs(run: Run) -> dict[int, dict[str, Any]]:
    """For each seed, the row of `curves.csv` at the epoch whose weights it kept."""
    kept = {(entry["seed"], entry["best_epoch"]) for entry in run.results["seeds"]}
    return {row["seed"]: row for row in run.curves() if (row["seed"], row["epoch"]) in kept}


def curve_rows(run: Run) -> list[Row]:
    measure = run.config.objective.measure
    return [{**row, "measure": measure, "val_exact": row.get("val_exact")} for row in run.curves()]


class Training(Analysis):
    name, title, place, tables = "training", "Training", 60, ("curves",)
    needs_corpus, across_conditions = False, True

    def applies(self) -> bool:
        return bool(self.own.seeds)

    def describe(self) -> Iterator[Rows]:
        yield Rows.of("curves", curve_rows(self.run), model=self.own.name)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Plot]:
        curves = findings.frame("curves")
        perplexities = [each for each in findings.measures if each.metric == "val_perplexity"]
        baselines = grouped((each for each in perplexities if each.role == TO_BEAT), lambda each: each.test)
        trigrams = {each.model: baselines.get(each.test, []) for each in perplexities}
        # Only a study has measures of the validation loss. Their tests say which conditions are comparable.
        losses = (each for each in findings.measures if each.metric in ("val_loss", "val_pseudo_loss"))
        if tests := {each.model: each.test for each in losses}:
            caption = "Each seed's validation score. Conditions share a panel if their scores are comparable."
            curves = curves.assign(test=curves.model.map(tests))
            draw = partial(_draw_conditions, curves=curves, trigrams=trigrams)
        else:
            caption = "Each seed's training. The table of seeds says which epoch's weights it kept."
            draw = partial(_draw_seeds, curves=curves, trigrams=trigrams.get(curves.model.iloc[0], []))
        yield Plot("curves", "training", caption, draw)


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
    def refusal(cls, model: RunOrPlan) -> str:
        if model.config.train and model.config.train.weights_per_decade:
            return ""
        return "needs weights from during training, which --set train.weights_per_decade=4 keeps"

    def describe(self) -> Iterator[Measure | Rows]:
        evaluation, own, asked = self.evaluation, self.own, FOLLOW.of(self.request, ())
        measuring = [each for each in evaluation.analyses if type(each).measure is not Analysis.measure]
        if slow := [each.name for each in measuring if each.is_slow and each.name not in asked]:
            cure = f"They are slow. `--follow {slow[0]}` adds them."
            self.notices.skip(f"Learning curves of {', '.join(slow)}", cure)
        points = list(self._points([each for each in measuring if each.name not in slow]))
        values = {}
        for each in points:
            for seed, value in zip(each.seeds, each.values, strict=True):
                values[seed, each.step, each.metric] = value
        metrics, kept = {each.metric for each in points}, kept_epochs(self.run)
        for final in (each for each in evaluation.measures if each.role == OWN and each.metric in metrics):
            steps = [kept[seed]["step"] for seed in final.seeds]
            for seed, step, value in zip(final.seeds, steps, final.values, strict=True):
                values.setdefault((seed, step, final.metric), value)
            points.append(replace(final, step=median_high(steps), key={"is_final": 1}))
        yield from points
        estimates = ({"step": each.step, **each.estimate_row, **each.key} for each in points)
        yield Rows.of("learning_estimates", estimates, model=own.name)
        for (seed, at_step, metric), value in values.items():
            yield Rows("learning_curves", model=own.name, seed=seed, step=at_step, metric=metric, value=value)

    def _points(self, analyses: Sequence[Analysis]) -> Iterator[Measure]:
        """These analyses' measures at each step, of the seeds that have weights there."""
        steps = {seed: self.run.steps(seed) for seed in self.own.seeds}
        for step in sorted(set().union(*steps.values())):
            seeds = [seed for seed in steps if step in steps[seed]]
            ensemble = self.run.ensemble(seeds, step, cache=self.evaluation.cache)
            self.evaluation.score(ensemble, analyses)
            for analysis in analyses:
                with self.notices.attempt(f"{analysis.title}, at step {step:,}"):
                    for each in analysis.measure(ensemble):
                        if isinstance(each, Measure) and each.metric:
                            yield replace(each, step=step, key={"is_final": 0}, columns={})

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        points = sorted(findings.of(cls.name), key=lambda each: each.step or 0)
        by_model = grouped(points, lambda each: each.model)
        seeds = {model: max(each.estimate.seeds for each in own) for model, own in by_model.items()}
        # A later step would average only the seeds that trained longest.
        points = [each for each in points if each.estimate.seeds == seeds[each.model] or each.key["is_final"]]
        # In a study, conditions share a panel only if they took one test, and only main scores are shown.
        panels = grouped(points, lambda each: (each.metric, each.test if len(by_model) > 1 else ""))
        curves = sorted(panels.values(), key=lambda own: not own[-1].headline)
        by_name = {"learning": [own for own in curves if own[-1].headline]}
        others = (own for own in curves if not own[-1].headline and len(by_model) == 1)
        for stem, own in grouped(others, lambda curve: "-".join(curve[0].metric.split("/")[:2])).items():
            # A family of measures, such as the phenomena of a suite, has a figure of its own.
            by_name.setdefault(f"learning-{stem}" if len(own) > 2 else "learning", []).extend(own)
        yield (
            "Here the tests above are given to the weights that were kept during training. A thick line is "
            "the mean of the seeds, a band or bar its interval, and thin lines single seeds. The dot is "
            f"the final model, at the median of the seeds' steps. {interval_note(points)}"
        )
        baselines = [each for each in findings.measures if each.role == TO_BEAT]
        caption = "A baseline has its condition's colour." if baselines and len(seeds) > 1 else "By step."
        for name, own in by_name.items():
            for page, start in enumerate(range(0, len(own), _PANELS), 1):
                draw = partial(_draw_learning, curves=own[start : start + _PANELS], baselines=baselines)
                yield Plot(f"{name}-{page}" if start else name, "learning curves", caption, draw)


def _draw_trigrams(axes: Axes, trigrams: Iterable[Measure], legend: dict[str, Look]) -> None:
    """A dotted line for each, added to the legend. A condition's own trigram has that condition's colour."""
    for each in trigrams:
        gram, _, condition = each.model.partition(" for ")
        legend[f"Kneser-Ney {gram} baseline" if condition else gram] = BASELINE_LINE
        colour = legend.get(condition, BASELINE_LINE)["color"]
        axes.axhline(Mark.of(each, "").mean, **BASELINE_LINE | {"color": colour})


def _validation_score(curves: DataFrame) -> tuple[str, str]:
    """The column that says most of these curves' validation, and its name for a reader."""
    names = {"val_exact": "validation exact match", "val_perplexity": f"validation {curves.measure.iloc[0]}"}
    recorded = (item for item in names.items() if curves[item[0]].notna().any())
    return next(recorded, ("val_loss", "validation loss (nats)"))


def _draw_conditions(figure: Figure, curves: DataFrame, trigrams: Mapping[str, list[Measure]]) -> None:
    styles, tests = figures.looks(curves.model, linestyle="-"), curves.groupby("test", sort=False)
    for axes, (_, own) in zip(figures.panels(figure, len(tests), 2.6), tests, strict=True):
        column, title = _validation_score(own)
        for (model, _), rows in own.groupby(["model", "seed"], sort=False):
            axes.plot(rows.step, rows[column], linewidth=0.8, markersize=2.5, alpha=0.8, **styles[model])
        _draw_trigrams(axes, {each for model in set(own.model) for each in trigrams.get(model, ())}, styles)
        axes.set(xlabel="training steps", ylabel=title)
        axes.locator_params(axis="x", nbins=4)
    figures.add_legend(figure, styles)


def _draw_seeds(figure: Figure, curves: DataFrame, trigrams: list[Measure]) -> None:
    score, score_name = _validation_score(curves)
    titles = {"train_loss": "training loss (nats)", score: score_name, "learning_rate": "learning rate"}
    by_seed = {f"seed {seed}": rows for seed, rows in curves.groupby("seed")}
    styles = legend = figures.looks(by_seed, linestyle="-", markersize=2.5)
    if len(by_seed) > _SEEDS_NAMED:
        legend = {f"each of {len(by_seed)} seeds": {"color": BLUE, "linestyle": "-", "marker": ""}}
        styles = {name: {"color": BLUE, "alpha": figures.seed_opacity(len(by_seed))} for name in by_seed}
    loss, validation, rate = figures.panels(figure, 3, 2.1)
    for axes, (column, title) in zip((loss, validation, rate), titles.items(), strict=True):
        for name, rows in by_seed.items():
            axes.plot(rows.epoch, rows[column], linewidth=1, **styles[name])
        axes.set(xlabel="epoch", ylabel=title)
        axes.locator_params(axis="x", nbins=5, integer=True, min_n_ticks=1)
    _draw_trigrams(validation, trigrams, legend)
    rates = curves.learning_rate[curves.learning_rate > 0].tolist()
    rate.set(yscale="log", ylim=(min(rates, default=1) / 4, max(rates, default=1) * 4))
    figures.plain_log_labels(rate.yaxis, "{x:g}")
    figures.add_legend(figure, legend)


def _draw_learning(figure: Figure, curves: Sequence[Sequence[Measure]], baselines: Sequence[Measure]) -> None:
    """A panel for each test, with every model's curve on the same axes."""
    styles = figures.looks((each.model for curve in curves for each in curve), linestyle="-")
    legend, grid = dict(styles), figures.panels(figure, len(curves), 2.3 if len(curves) < 3 else 1.9)
    for axes, curve in zip(grid, curves, strict=True):
        last, factor = curve[-1], SCALES[curve[-1].scale].factor
        for model, points in (models := grouped(curve, lambda each: each.model)).items():
            _draw_curve(axes, points, styles[model], len(models))
        if last.chance is not None:
            axes.axhline(factor * last.chance, **legend.setdefault("chance", CHANCE))
        test = last.metric, last.test
        _draw_trigrams(axes, [each for each in baselines if (each.metric, each.test) == test], legend)
        axes.set(xscale="log", xlabel="training steps", ylabel="%" if last.scale == "share" else "")
        title = f"{last.model}: {last.label}" if len(models) == 1 < len(styles) else last.label
        axes.set_title(f"{textwrap.fill(title, 32)}\n{counted(last.estimate.items, last.unit)}", size=7.5)
        figures.plain_log_labels(axes.xaxis)
        if last.scale == "perplexity":
            axes.set_yscale("log")
            lowest, highest = axes.get_ylim()
            if highest < 1000 * lowest:
                axes.locator_params(axis="y", subs=(1, 2, 5))
            figures.plain_log_labels(axes.yaxis)
    figures.add_legend(figure, legend)


def _draw_curve(axes: Axes, points: Sequence[Measure], style: Look, models: int) -> None:
    steps, (mean, low, high) = np.array([each.step for each in points]), figures.bands(points)
    if models == 1 and len({len(each.values) for each in points}) == 1:
        by_seed = SCALES[points[0].scale].factor * np.array([each.values for each in points])
        opacity = 0.6 * figures.seed_opacity(by_seed.shape[1])
        axes.plot(steps, by_seed, color=style["color"], linewidth=0.4, alpha=opacity)
    finals = [place for place, each in enumerate(points) if each.key["is_final"]]
    axes.plot(steps, mean, linewidth=1.5, markersize=4, markevery=finals, **style)
    # More bands than two would hide each other.
    if models > 2:
        axes.vlines(steps[finals], low[finals], high[finals], color=style["color"], linewidth=0.8)
    else:
        axes.fill_between(steps, low, high, color=style["color"], alpha=0.15, linewidth=0)
