"""Find every subclass of `Analysis` in this folder, and make the analyses that apply to a run."""

import pkgutil
from collections import defaultdict
from dataclasses import replace
from importlib import import_module
from itertools import chain, repeat

import numpy as np

from experiments.analyses.contract import Analysis, Evaluation, Metric, analyses_defined
from experiments.results.measures import BASELINE, COMPARED, ENSEMBLE, OWN, TO_BEAT, UNTRAINED, Measure
from experiments.results.tables import TableWriter
from jaxchild.errors import InputError

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    import_module(_module.name)

ANALYSES = analyses_defined()
Metrics = dict[int, dict[str, float | None]]


def analyse(evaluation: Evaluation, corpus: str) -> Metrics:
    """Write the analyses' tables, add their measures to the evaluation, and return each seed's metrics."""
    _prepare(evaluation)
    beside = *evaluation.baselines, *evaluation.untrained, *evaluation.compared, *evaluation.outsiders
    for ensemble in (evaluation.own, *beside):
        if analyses := [each for each in evaluation.analyses if ensemble in each.models]:
            evaluation.score(ensemble, analyses)
    metrics: Metrics = defaultdict(dict)
    for analysis in list(evaluation.analyses):
        evaluation.analyses.remove(analysis)
        with evaluation.notices.attempt(analysis.title), evaluation.folder.tables(corpus=corpus) as writer:
            # One with nothing to do, such as minimal pairs without a suite, has no place in the methods.
            if _make(analysis, writer, metrics):
                evaluation.analyses.append(analysis)
    for entry in evaluation.run.results["seeds"]:
        if own := metrics.get(entry["seed"]):
            # A suite that has taken an earlier one's name clears the metrics that only the earlier one had.
            suites = {tuple(name.split("/")[:2]) for name in own if name.count("/") > 1}
            own |= {name: own.get(name) for name in entry["metrics"] if tuple(name.split("/")[:2]) in suites}
    return metrics


def _prepare(evaluation: Evaluation) -> None:
    notices, needing_corpus = evaluation.notices, []
    for part in evaluation.skip:
        notices.skip(part.capitalize(), f"Left out by `--skip {part}`.")
    analyses = (kind(evaluation) for kind in ANALYSES if kind.name not in evaluation.skip)
    for analysis in (each for each in analyses if each.applies()):
        if analysis.needs_corpus and not evaluation.run.has_corpus:
            needing_corpus.append(analysis.title.lower())
            continue
        with notices.attempt(analysis.title):
            analysis.prepare()
            evaluation.analyses.append(analysis)
    if not evaluation.run.has_corpus:
        lost = ["The baselines", "the check that every word was heard in training", *needing_corpus]
        notices.skip("; ".join(lost), "They need the run's corpus/ folder, which this copy lacks.")


def _make(analysis: Analysis, writer: TableWriter, metrics: Metrics) -> bool:
    """Write an analysis's tables, add its measures and metrics, and say whether it made anything."""
    evaluation, own = analysis.evaluation, analysis.own
    roles = {each.name: COMPARED for each in (*evaluation.compared, *evaluation.outsiders)}
    roles |= {own.name: OWN} | {each.name: TO_BEAT for each in evaluation.baselines[:1]}
    roles |= {each.name: UNTRAINED for each in evaluation.untrained}
    # An n-gram has no seeds, but its run has one entry in `results.json`.
    first_seed, measures, recorded = evaluation.run.seeds[0], list[Measure](), list[Metric]()
    for each in chain(*map(analysis.measure, analysis.models), analysis.describe()):
        if isinstance(each, Metric):
            recorded.append(each)
        elif isinstance(each, Measure):
            if not np.isfinite(each.scores).all():
                raise InputError(f"A seed of {each.model} has no finite score for '{each.label}'.")
            role = ENSEMBLE if each.role == ENSEMBLE else roles.get(each.model, BASELINE)
            measures.append(replace(each, analysis=analysis.name, role=role, columns={}))
            if role == OWN and each.metric and each.is_recorded and each.step is None:
                recorded += map(Metric, each.row_seeds, repeat(each.metric), each.values.tolist())
        elif each.table not in analysis.tables:
            raise TypeError(f"{type(analysis).__name__}.tables lacks '{each.table}'.")
        else:
            if not own.seeds and "seed" in each.columns and each.columns.get("model") == own.name:
                each.columns["seed"] = first_seed
            writer.append(each)
    evaluation.measures += measures
    for seed, name, value in recorded:
        metrics[first_seed if seed is None else seed][name] = value
    return bool(measures or writer.types)
