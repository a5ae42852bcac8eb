"""When is it learned? Every other analysis's measures, at each step whose weights were kept."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import median_high

from experiments.analysis_tools.blocks import Plot, Section
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.measures import ESTIMATE_COLUMNS, Measure
from experiments.analysis_tools.request import Request
from experiments.analysis_tools.summary import ESTIMATES, TO_BEAT
from experiments.analysis_tools.systems import System
from experiments.analysis_tools.tidy import Read, Rows, Schema
from experiments.analysis_tools.wording import interval_note
from experiments.figures.curves import draw_learning
from jaxchild.errors import InputError
from jaxchild.runs.run import Run

CURVES = Schema("learning_curves", model=str, seed=int, step=int, metric=str, value=float)
STEP_ESTIMATES = Schema(
    "learning_estimates", model=str, step=int, metric=str, label=str, scale=str, size=str, chance=float,
    headline=int, **ESTIMATE_COLUMNS, is_final=int,
)  # fmt: skip
_PANELS = 9


class LearningCurves(Analysis):
    name, title, tables = "learning", "When is it learned?", (CURVES, STEP_ESTIMATES)
    method = (
        "Learning curves score the weights that were kept at log-spaced steps of the same training runs, and "
        "the final model."
    )
    needs_corpus = False

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        return _keeps_weights(evaluation.run)

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        if request.follow and not _keeps_weights(run):
            raise InputError(
                f"{run.path} kept no weights from during training, so nothing can follow it. "
                "Train with --set train.weights_per_decade=4."
            )

    @property
    def systems(self) -> list[System]:
        return []

    def rows(self) -> Iterator[Rows]:
        evaluation = self.evaluation
        followed = [
            each for each in evaluation.analyses if not each.is_slow or each.name in evaluation.request.follow
        ]
        if slow := [each.name for each in evaluation.analyses if each not in followed]:
            evaluation.notices.skip(
                f"Learning curves of {', '.join(slow)}", f"They are slow. `--follow {slow[0]}` adds them."
            )
        seeds_at: dict[int, list[int]] = {}
        for seed in self.run.seeds:
            for step in self.run.steps(seed):
                seeds_at.setdefault(step, []).append(seed)
        # An analysis without measures has nothing to follow, so its questions are not asked.
        measuring = [each for each in followed if type(each).measures is not Analysis.measures]
        drawn: set[tuple[str, int, int]] = set()
        for step, seeds in sorted(seeds_at.items()):
            for measure in self._measures(measuring, replace(evaluation.own, seeds=seeds, step=step)):
                drawn |= {(measure.metric, seed, step) for seed in measure.seeds}
                yield CURVES.rows(**_key(measure), step=step, seed=measure.seeds, value=measure.values)
                yield _estimate_row(measure, step, is_final=False)
        metrics, final_steps = {metric for metric, *_ in drawn}, _final_steps(self.run)
        for measure in self._measures(measuring, evaluation.own):
            if measure.metric in metrics:
                steps = [final_steps[seed] for seed in measure.seeds]
                for seed, step, value in zip(measure.seeds, steps, measure.values, strict=True):
                    if (measure.metric, seed, step) not in drawn:
                        yield CURVES.rows(**_key(measure), step=step, seed=seed, value=value)
                yield _estimate_row(measure, median_high(steps), is_final=True)

    def _measures(self, analyses: list[Analysis], system: System) -> Iterator[Measure]:
        system.score(question for each in analyses for question in each.questions(system))
        for analysis in analyses:
            at_step = f", at step {system.step:,}" if system.step else ""
            with self.evaluation.notices.attempt(analysis.title + at_step):
                yield from (each for each in analysis.measures(system) if each.model == system.label)

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        curves, estimates, final = read(CURVES), read(STEP_ESTIMATES), read(ESTIMATES)
        # A later step would average only the seeds that trained longest.
        is_whole = (estimates.seeds == estimates.seeds.max()) | (estimates.is_final == 1)
        estimates = estimates[is_whole].sort_values("step", kind="stable")
        baselines = final[final.role == TO_BEAT]
        caption = (
            "Thin lines are seeds. The thick line is their mean, and the band is its interval. The dot is "
            "the final model, as in the summary, at the median of the steps whose weights the seeds kept. "
            f"{interval_note(estimates.seeds)}"
        )
        groups = {"learning": estimates.metric[estimates.headline == 1].unique()}
        # A measure that is part of another, such as one phenomenon of a suite, goes in a figure of its own.
        parts = estimates.metric[estimates.headline == 0]
        groups |= {
            f"learning-{'-'.join(stem)}": own.unique() for stem, own in parts.groupby(parts.map(_stem))
        }
        plots = [
            Plot(
                name + f"-{start // _PANELS + 1}" * bool(start),
                "learning curves",
                caption,
                partial(
                    draw_learning,
                    estimates=estimates[estimates.metric.isin(metrics[start : start + _PANELS])],
                    curves=curves,
                    baselines=baselines,
                ),
            )
            for name, metrics in groups.items()
            for start in range(0, len(metrics), _PANELS)
        ]
        yield Section(cls.title, plots)


def _final_steps(run: Run) -> dict[int, int]:
    """The step of each seed's weights that every other analysis scores."""
    kept = {(entry["seed"], entry["best_epoch"]) for entry in run.results["seeds"]}
    return {row["seed"]: row["step"] for row in run.curves() if (row["seed"], row["epoch"]) in kept}


def _key(measure: Measure) -> dict[str, str]:
    return {"model": measure.model, "metric": measure.metric}


def _estimate_row(measure: Measure, step: int, is_final: bool) -> Rows:
    described = {name: getattr(measure, name) for name in ("label", "scale", "size", "chance", "headline")}
    estimate = measure.estimate()._asdict()
    return STEP_ESTIMATES.rows(**_key(measure), step=step, **described, **estimate, is_final=is_final)


def _stem(metric: str) -> tuple[str, ...]:
    return tuple(metric.split("/")[:2])


def _keeps_weights(run: Run) -> bool:
    return bool(run.config.train and run.config.train.weights_per_decade)
