"""An evaluation's stages: analyses choose their items, models answer, and analyses write their tables."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis, Estimated, Metric
from experiments.analysis_tools.folder import MEASURES_FILE, EvaluationFolder
from experiments.analysis_tools.measures import Measure, write_measures
from experiments.analysis_tools.summary import summary_rows
from experiments.analysis_tools.systems import has_corpus

Metrics = dict[int, dict[str, float | None]]


def analyse(evaluation: Evaluation, analyses: Sequence[type[Analysis]]) -> Metrics:
    """Write the tables and measures of those analyses that apply, and return each seed's metrics."""
    store, notices = evaluation.folder, evaluation.notices
    _choose_items(evaluation, analyses)
    _score(evaluation)
    measures: list[Measure] = []
    cells: list[Measure] = []
    metrics: Metrics = defaultdict(dict)
    for analysis in list(evaluation.analyses):
        evaluation.analyses.remove(analysis)
        with notices.attempt(analysis.title):
            files = len(store.files)
            found = [measure for system in analysis.systems for measure in analysis.measures(system)]
            for metric in [*_means(found, evaluation), *_write_tables(analysis, store, cells)]:
                metrics[metric.seed][metric.name] = metric.value
            measures += found
            # One with nothing to do, such as minimal pairs without a suite, has no place in the methods.
            if found or len(store.files) > files:
                evaluation.analyses.append(analysis)
    with store.tables() as append:
        for rows in summary_rows(measures, evaluation):
            append(rows)
    write_measures(store.new_file(MEASURES_FILE), measures + cells)
    for entry in evaluation.run.results["seeds"]:
        if own := metrics.get(entry["seed"]):
            own |= dict.fromkeys(_outdated(entry["metrics"], own))
    return metrics


def _choose_items(evaluation: Evaluation, analyses: Sequence[type[Analysis]]) -> None:
    notices, without_corpus = evaluation.notices, []
    for part in evaluation.skip:
        notices.skip(part.capitalize(), f"Left out by `--skip {part}`.")
    for kind in (each for each in analyses if each.name not in evaluation.skip and each.applies(evaluation)):
        if kind.needs_corpus and not has_corpus(evaluation.run):
            without_corpus.append(kind.title.lower())
            continue
        with notices.attempt(kind.title):
            evaluation.analyses.append(kind(evaluation))
    if not has_corpus(evaluation.run):
        lost = "; ".join(
            ["The baselines", "the check that every word was heard in training", *without_corpus]
        )
        notices.skip(lost, "They need the run's corpus/ folder, which this copy lacks.")


def _score(evaluation: Evaluation) -> None:
    """Ask each model all its questions in one pass over its seeds."""
    for system in (evaluation.own, *evaluation.baselines, *evaluation.compared):
        asking = (analysis for analysis in evaluation.analyses if system in analysis.systems)
        questions = [question for analysis in asking for question in analysis.questions(system)]
        if system in evaluation.compared:
            with evaluation.notices.attempt(f"The comparison with {system.run.path}"):
                system.score(questions)
        else:
            system.score(questions)


def _write_tables(analysis: Analysis, store: EvaluationFolder, cells: list[Measure]) -> list[Metric]:
    """Return its metrics. The measures behind the run's own rows of estimates are added to `cells`."""
    metrics = []
    with store.tables() as append:
        for found in analysis.rows():
            if isinstance(found, Metric):
                metrics.append(found)
            elif found.schema not in analysis.tables:
                raise TypeError(f"{type(analysis).__name__}.tables lacks '{found.schema.name}'.")
            elif isinstance(found, Estimated):
                append(found.schema.rows(**found.row))
                if found.measure.model == analysis.evaluation.own.label:
                    cells.append(replace(found.measure, cell=(found.schema.name, found.columns)))
            else:
                append(found)
    return metrics


def _means(measures: Iterable[Measure], evaluation: Evaluation) -> list[Metric]:
    return [
        Metric(seed, each.metric, value)
        for each in measures
        if each.model == evaluation.own.label and each.is_recorded
        for seed, value in zip(each.seeds or evaluation.run.seeds, each.values.tolist(), strict=True)
    ]


def _outdated(recorded: Iterable[str], made: Collection[str]) -> list[str]:
    """The metrics that only an earlier suite had, of a name that another suite has now taken."""
    suites = {tuple(name.split("/")[:2]) for name in made if name.count("/") > 1}
    return [name for name in recorded if name not in made and tuple(name.split("/")[:2]) in suites]
