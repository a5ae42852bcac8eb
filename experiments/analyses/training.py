"""Each seed's training, epoch by epoch."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from experiments.analyses.contract import Analysis, Evaluation
from experiments.results.figures import (
    BASELINE_LINE,
    BLUE,
    WIDTH,
    add_legend,
    looks,
    panels,
    plain_log_labels,
    seed_opacity,
)
from experiments.results.findings import Findings
from experiments.results.measures import TO_BEAT, TRIGRAM
from experiments.results.page import Plot, Section
from experiments.results.tables import Row, Rows
from jaxchild.runs.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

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
    def sections(cls, findings: Findings) -> Iterator[Section]:
        curves = findings.frame("curves")
        baselines = [each for each in findings.measures if each.role == TO_BEAT]
        # Only conditions whose validation losses are comparable share a panel.
        tests = {
            each.model: each.test
            for each in findings.measures
            if each.metric in ("val_loss", "val_pseudo_loss")
        }
        perplexities = {
            each.model: each.test for each in findings.measures if each.metric == "val_perplexity"
        }
        lines = {
            model: [
                each.estimate.mean
                for each in baselines
                if (each.metric, each.test) == ("val_perplexity", test)
            ]
            for model, test in perplexities.items()
        }
        if tests:
            caption = "Each seed's validation score during training. Conditions share a panel if their scores are comparable."
            draw = partial(
                _draw_conditions, curves=curves.assign(test=curves.model.map(tests)), trigrams=lines
            )
        else:
            caption = "Each seed's training. The table of seeds says which epoch's weights it kept."
            draw = partial(_draw_seeds, curves=curves, trigram=lines.get(curves.model.iloc[0], ()))
        yield Section(cls.title, [Plot("curves", "training", caption, draw)])


def _validation_score(curves: "DataFrame") -> tuple[str, str]:
    """The column that says most of these curves' validation, and its name for a reader."""
    names = {"val_exact": "validation exact match", "val_perplexity": f"validation {curves.measure.iloc[0]}"}
    recorded = [item for item in names.items() if curves[item[0]].notna().any()]
    return recorded[0] if recorded else ("val_loss", "validation loss (nats)")


def _draw_conditions(figure: "Figure", curves: "DataFrame", trigrams: Mapping[str, Sequence[float]]) -> None:
    styles, tests = looks(curves.model), curves.groupby("test", sort=False)
    legend = {model: style | {"linestyle": "-"} for model, style in styles.items()}
    for axes, (_, own) in zip(panels(figure, len(tests), 2.6), tests, strict=True):
        column, title = _validation_score(own)
        for (model, _), rows in own.groupby(["model", "seed"], sort=False):
            axes.plot(rows.step, rows[column], linewidth=0.8, markersize=2.5, alpha=0.8, **styles[model])
        for mean in {mean for model in set(own.model) for mean in trigrams.get(model, ())}:
            axes.axhline(mean, **BASELINE_LINE)
            legend[TRIGRAM] = BASELINE_LINE
        axes.set(xlabel="training steps", ylabel=title)
        axes.locator_params(axis="x", nbins=4)
    add_legend(figure, legend)


def _draw_seeds(figure: "Figure", curves: "DataFrame", trigram: Sequence[float]) -> None:
    titles = dict(
        [
            ("train_loss", "training loss (nats)"),
            _validation_score(curves),
            ("learning_rate", "learning rate"),
        ]
    )
    by_seed = {f"seed {seed}": rows for seed, rows in curves.groupby("seed")}
    styles = legend = {
        name: {**style, "linestyle": "-", "markersize": 2.5} for name, style in looks(by_seed).items()
    }
    if len(by_seed) > _SEEDS_NAMED:
        legend = {f"each of {len(by_seed)} seeds": {"color": BLUE, "linestyle": "-", "marker": ""}}
        styles = {name: {"color": BLUE, "alpha": seed_opacity(len(by_seed))} for name in by_seed}
    figure.set_size_inches(WIDTH, 2.8)
    loss, perplexity, rate = figure.subplots(1, 3)
    for axes, (column, title) in zip((loss, perplexity, rate), titles.items(), strict=True):
        for name, rows in by_seed.items():
            axes.plot(rows.epoch, rows[column], linewidth=1, **styles[name])
        axes.set(xlabel="epoch", ylabel=title)
        axes.locator_params(axis="x", nbins=5, integer=True, min_n_ticks=1)
    for mean in trigram:
        perplexity.axhline(mean, **BASELINE_LINE)
        legend = legend | {TRIGRAM: BASELINE_LINE}
    rate.set_yscale("log")
    plain_log_labels(rate.yaxis, "{x:g}")
    rates = curves.learning_rate[curves.learning_rate > 0].tolist()
    rate.set_ylim(min(rates, default=1) / 4, max(rates, default=1) * 4)
    add_legend(figure, legend)
