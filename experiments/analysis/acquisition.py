"""Each word's learning curve and fitted age of acquisition, beside children's."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from experiments.analysis.findings import Findings
from experiments.analysis.systems import System
from jaxchild.evaluation import acquisition_step, compare_acquisition
from jaxchild.runs.run import Run

_FEWEST_HELD_OUT = 3
_CURVES_SHOWN = 6


def analyse_acquisition(
    run: Run, seeds: Sequence[System], months: Mapping[str, float], findings: Findings
) -> None:
    counts = Counter(word for sentence in run.corpus.sentences("train") for word in sentence)
    held_out = np.bincount(
        np.concatenate([run.ids("val"), run.ids("test")]).ravel(), minlength=len(run.vocabulary)
    )
    words = {
        word: index
        for index, word in enumerate(run.vocabulary.words)
        if word in run.vocabulary and held_out[index] >= _FEWEST_HELD_OUT
    }
    chance = math.log(len(run.vocabulary))
    curves = {system: run.word_curves(system.seed) for system in seeds if system.seed is not None}
    points = [
        {**system.key, "word": word, "step": step, "surprisal": surprisal}
        for system, curve in curves.items()
        for word, index in words.items()
        for step, surprisal in zip(curve.steps.tolist(), curve.surprisals[:, index].tolist(), strict=True)
    ]
    findings.export("word_curves", points)
    for system, curve in curves.items():
        steps = {
            word: acquisition_step(curve.steps, curve.surprisals[:, index], chance)
            for word, index in words.items()
        }
        findings.tables["acquisition"] += [
            {
                **system.key,
                "word": word,
                "count": counts[word],
                "held_out": int(held_out[words[word]]),
                "step": step,
                "children_months": months.get(word),
            }
            for word, step in steps.items()
        ]
        if system is seeds[0]:
            fitted = [word for word in words if steps[word] and (word in months or not months)]
            shown = fitted[:: max(1, len(fitted) // _CURVES_SHOWN)][:_CURVES_SHOWN]
            findings.tables["example_curves"] += [
                {**row, "learned_at": steps[row["word"]], "chance": chance}
                for row in points
                if row["seed"] == system.seed and row["word"] in shown
            ]
        if months and system.seed is not None:
            with findings.attempt("Children's ages of acquisition"):
                agreement = compare_acquisition(steps, months, counts)
                findings.tables["acquisition_agreement"].append({**system.key, **agreement._asdict()})
                findings.metrics[system.seed] |= {
                    "acquisition/r": agreement.r,
                    "acquisition/partial_r": agreement.partial_r,
                }
    if not months:
        findings.skip("Children's ages of acquisition", "Give a Wordbank export with `--wordbank FILE`.")
