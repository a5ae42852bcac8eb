"""The bigram objection, for each seed and baseline."""

from collections.abc import Sequence
from statistics import fmean

from experiments.analysis.findings import Findings
from experiments.analysis.systems import System
from experiments.analysis.tidy import Row
from jaxchild.evaluation import objection_pairs, score_objection
from jaxchild.evaluation.intervals import mean_of_shares
from jaxchild.evaluation.objection import PARTS, TEMPLATES, ObjectionVerdict, bigrams
from jaxchild.runs.run import Run


def analyse_objection(
    run: Run, seeds: Sequence[System], baselines: Sequence[System], findings: Findings
) -> None:
    pairs, items = objection_pairs(run.vocabulary), []
    for system in (*seeds, *baselines):
        verdicts = score_objection(pairs, system.model)
        items += [{**system.key, **_item(verdict)} for verdict in verdicts]
        for kind, template in TEMPLATES.items():
            if not (own := [verdict for verdict in verdicts if verdict.pair.kind == kind]):
                continue
            key = {**system.key, "kind": kind, "pairs": len(own)}
            accuracy, low, high = mean_of_shares([sum(verdict.credit for verdict in own)], [len(own)])
            findings.tables["objection"].append({**key, "accuracy": accuracy, "low": low, "high": high})
            if system.seed is not None:
                findings.metrics[system.seed][f"objection/{kind}"] = accuracy
            for part in PARTS:
                good, bad = bigrams(template.split(), own[0].pair.place, part)
                findings.tables["objection_parts"].append(
                    {
                        **key,
                        "part": part,
                        "grammatical_bigram": good or None,
                        "ungrammatical_bigram": bad or None,
                        "margin": fmean(verdict.margins[part] for verdict in own),
                        "decides": fmean(verdict.deciding == part for verdict in own),
                    }
                )
    findings.export("objection_items", items)


def _item(verdict: ObjectionVerdict) -> Row:
    pair = verdict.pair
    good, bad = bigrams(pair.grammatical, pair.place, verdict.deciding or "rest")
    return {
        "kind": pair.kind,
        "grammatical": " ".join(pair.grammatical),
        "ungrammatical": " ".join(pair.ungrammatical),
        "margin": verdict.margin,
        **{f"{part}_margin": margin for part, margin in verdict.margins.items()},
        "deciding": verdict.deciding,
        "grammatical_bigram": good or None,
        "ungrammatical_bigram": bad or None,
    }
