"""Each seed's training, epoch by epoch."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from experiments.analyses.contract import Analysis, Evaluation
from experiments.results import figures
from experiments.results.figures import BASELINE_LINE, BLUE, Axes, Figure, Look, Mark
from experiments.results.findings import Findings
from experiments.results.measures import TO_BEAT, TRIGRAM, Measure
from experiments.results.page import Plot
from experiments.results.tables import DataFrame, Row, Rows, grouped
from jaxchild.runs.run import Run

_SEEDS_NAMED = 8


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

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        return bool(evaluation.own.seeds)

    def describe(self) -> Iterator[Rows]:
        yield Rows.of("curves", curve_rows(self.run), model=self.evaluation.own.name)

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


def draw_trigrams(axes: Axes, trigrams: Iterable[Measure], legend: dict[str, Look]) -> None:
    """A dotted line for each, added to the legend. A condition's own trigram has that condition's colour."""
    for each in trigrams:
        legend[TRIGRAM] = BASELINE_LINE
        colour = legend.get(each.model.removeprefix("trigram for "), BASELINE_LINE)["color"]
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
        draw_trigrams(axes, {each for model in set(own.model) for each in trigrams.get(model, ())}, styles)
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
    draw_trigrams(validation, trigrams, legend)
    rates = curves.learning_rate[curves.learning_rate > 0].tolist()
    rate.set(yscale="log", ylim=(min(rates, default=1) / 4, max(rates, default=1) * 4))
    figures.plain_log_labels(rate.yaxis, "{x:g}")
    figures.add_legend(figure, legend)
