"""A study's three tables: every score, each condition's means, and the contrasts between conditions."""

import math
from collections.abc import Iterator, Sequence
from statistics import stdev
from typing import Any

from experiments.analysis_tools.wording import as_sentence, notes
from experiments.study.plan import Plan, same_loss
from experiments.study.scores import LOSSES, Score, headline_metrics
from jaxchild.evaluation import holm, mean_score, seeds_needed

Row = dict[str, Any]
ONE_SAMPLE = "One sample cannot show how much samples vary, so there is no p. Pass --samples 3, or more."
_ONE_DRAW = "It holds for this one random draw of the input."
_SEEDS_ONLY = "It has one value for each seed or sample, so the interval covers their variation only."
_NO_TEST = dict.fromkeys(("low", "high", "p", "p_holm", "needed"))


def study_tables(plan: Plan, scores: Sequence[Score]) -> dict[str, list[Row]]:
    headlines = headline_metrics(scores)
    named = {(each.metric, each.condition): each for each in scores}
    contrasts = [
        row | {"headline": int(metric in headlines)}
        for metric in dict.fromkeys(each.metric for each in scores)
        for first, second in plan.contrasts
        if (row := contrast(named.get((metric, first)), named.get((metric, second)), plan.study.detect))
    ]
    for is_headline in (True, False):
        family = [row for row in contrasts if row["headline"] == is_headline]
        for row, corrected in zip(family, holm([row["p"] for row in family]), strict=True):
            row["p_holm"] = corrected
    p_holm = {
        (row["metric"], frozenset((row["condition"], row["reference"]))): row["p_holm"] for row in contrasts
    }
    summary = []
    for each in scores:
        found = contrast(each, named.get((each.metric, plan.reference)), None) or {}
        found["p_holm"] = p_holm.get((each.metric, frozenset((each.condition, plan.reference))))
        summary.append(_summary_row(each, found, each.metric in headlines))
    return {"study": list(_score_rows(plan, scores)), "summary": summary, "contrasts": contrasts}


def contrast(first: Score | None, second: Score | None, detect: float | None) -> Row | None:
    """The first condition minus the second, if they took the same test."""
    if not first or not second or first is second or not _took_one_test(first, second):
        return None
    one, other = first.measure, second.measure
    row = {
        "corpus": first.runs[0].planned.corpus_label,
        "condition": first.condition,
        "reference": second.condition,
        "metric": first.metric,
        "label": first.label,
        "scale": one.scale if one else None,
        "size": one.size if one else None,
        "replicates": first.replicates,
        "reference_replicates": second.replicates,
        "difference": first.mean - second.mean,
        "caveat": one.caveat_against(other) if one and other else "",
    }
    if not one or not other:
        return row | _NO_TEST | {"note": "Not tested here: see the row for perplexity."}
    drawn = [[run.planned.drawn for run in side.runs] for side in (first, second)]
    if drawn[0] != drawn[1] and any(len(side) == 1 and side[0] for side in drawn):
        return row | _NO_TEST | {"note": ONE_SAMPLE}
    found = one.contrast(other, _may_pair(first, second))
    ends, is_perplexity = (found.low, found.high), one.scale == "perplexity"
    if is_perplexity and found.low is not None and found.high is not None:
        # The test is of the loss in nats, which is the logarithm of a ratio of perplexities.
        ends = second.mean * math.expm1(min(found.low, 500)), second.mean * math.expm1(min(found.high, 500))
    needed = None
    if detect and found.spread and (is_perplexity or one.scale == "share") and not one.is_small:
        needed = seeds_needed(found, math.log1p(detect) if is_perplexity else detect) or math.inf
    is_one_draw = any(
        len(side.runs) == 1 and side.runs[0].planned.draw is not None for side in (first, second)
    )
    note = notes(
        [
            found.note or _SEEDS_ONLY * one.is_total or _ONE_DRAW * is_one_draw,
            as_sentence(one.caveat_against(other)),
        ]
    )
    return row | _NO_TEST | {"low": ends[0], "high": ends[1], "p": found.p, "needed": needed, "note": note}


def _took_one_test(first: Score, second: Score) -> bool:
    if first.measure and second.measure:
        return first.measure.items == second.measure.items
    experiments = [run.planned.experiment for run in (*first.runs, *second.runs)]
    is_validation = first.metric in (*LOSSES, "val_perplexity")
    return is_validation and all(same_loss(each, experiments[0]) for each in experiments)


def _may_pair(first: Score, second: Score) -> bool:
    """Seeds pair with seeds, and samples with samples of the same child's input."""
    ours, theirs = (side.runs[0].planned.experiment.corpus for side in (first, second))
    counts = len(first.runs), len(second.runs)
    return counts == (1, 1) or (counts[0] == counts[1] and ours.split("val") == theirs.split("val"))


def _summary_row(score: Score, found: Row, is_headline: bool) -> Row:
    values, measure = score.values, score.measure
    if measure:
        estimate = measure.estimate()
        low, high, note = estimate.low, estimate.high, notes([estimate.note, _SEEDS_ONLY * measure.is_total])
    else:
        rows = [[sum(run.values.values()) / len(run.values)] for run in score.runs]
        _, low, high = mean_score(
            rows if len(rows) > 1 else [[each] for each in values], bounds=(-math.inf, math.inf), over="seeds"
        )
        note = _SEEDS_ONLY
    return {
        "corpus": score.runs[0].planned.corpus_label,
        "condition": score.condition,
        "metric": score.metric,
        "seeds": score.seeds,
        "mean": score.mean,
        "sd": stdev(values) if len(values) > 1 else None,
        "low": low,
        "high": high,
        "reference": found.get("reference"),
        "difference": found.get("difference"),
        "difference_low": found.get("low"),
        "difference_high": found.get("high"),
        "p": found.get("p"),
        "p_holm": found["p_holm"],
        "label": score.label,
        "headline": int(is_headline),
        "scale": measure.scale if measure else None,
        "samples": len(score.runs),
        "replicates": score.replicates,
        "items": estimate.items if measure else None,
        "size": measure.size if measure else None,
        "note": notes([note, found.get("note", "")]),
        "caveat": measure.caveat if measure else "",
    }


def _score_rows(plan: Plan, scores: Sequence[Score]) -> Iterator[Row]:
    factors = {key: None for each in plan.runs for key in each.condition.factors}
    for score in scores:
        for run in score.runs:
            sample = plan.conditions[score.condition].index(run.planned) + 1
            for seed, value in run.values.items():
                key = {"corpus": run.planned.corpus_label, "condition": score.condition, "seed": seed}
                own = {**factors, **run.planned.condition.factors, "sample": sample}
                yield {**key, "metric": score.metric, "value": value, **own}
