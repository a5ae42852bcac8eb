"""The tables that the terminal and the report both open with. They need no library but NumPy and SciPy."""

import math

from experiments.analysis_tools.blocks import Table
from experiments.analysis_tools.measures import FEWEST_ITEMS, Measure, fault_counts
from experiments.analysis_tools.results import Results
from experiments.analysis_tools.systems import BLOWN_UP, seed_statuses
from experiments.analysis_tools.tidy import Row
from experiments.analysis_tools.wording import (
    MISSING,
    as_sentence,
    estimate_cells,
    interval,
    interval_note,
    notes,
    number,
    on_scale,
    p_value,
)

_LEVEL = 0.05
_SEEDS_UNFOLDED = 8


def headline_table(results: Results, *, brief: bool = False) -> Table:
    """A row for each test, which models share only if they took the same one. `brief` fits a terminal."""
    tests: dict[tuple[str, str], dict[str, Measure]] = {}
    for each in (each for each in results.all_measures if each.headline):
        tests.setdefault((each.metric, each.items), {})[each.model] = each
    others = list(dict.fromkeys(model for test in tests.values() for model in test if model != results.label))
    if brief:
        others = [model for model in others if model not in ("bigram baseline", "unigram baseline")]
    rows, own_measures = [], results.measures
    for test in tests.values():
        first, own = next(iter(test.values())), test.get(results.label)
        cells = {model: estimate_cells(each.estimate(), each.scale) for model, each in test.items()}
        for model, each in test.items():
            cells[model][0] += f" (always {each.fixed_answer})" * bool(each.fixed_answer)
        rows.append(
            [
                _label(first) + " (not comparable)" * (not own and first.metric in own_measures),
                first.size.partition(" in ")[0] if brief else first.size,
                on_scale(first.chance, first.scale),
                *cells.get(results.label, [MISSING] * 2),
                *(cells.get(model, [MISSING])[0] for model in others),
            ]
        )
    seeds = max((len(each.seeds) for each in own_measures.values()), default=0)
    caption = f"Means over {seeds} seeds, with the SD in brackets. " * (seeds > 1) + interval_note([seeds])
    if seeds > 1 and any(each.is_total for each in own_measures.values() if each.headline):
        caption += (
            " A cluster score or a correlation has one value a seed, so its interval covers seeds only."
        )
    if any(each.is_small for each in own_measures.values()):
        caption += f" Accuracies and cluster scores on under {FEWEST_ITEMS} items are left out here."
    faults = {each.model: fault_counts(each.faults) for each in results.all_measures if each.faults}
    caption += "".join(f" In {model}, {counts}." for model, counts in faults.items())
    return Table(caption, ["", "items", "chance", results.label, "95% interval", *others], rows, 2)


def contrast_table(results: Results) -> Table:
    contrasts = results.get("contrasts", [])
    rows = [
        [row["label"], row["reference"], *_difference_cells(row), p_value(row["p_holm"]), _verdict(row)]
        for row in sorted(contrasts, key=lambda row: row["reference"])
    ]
    tested = sum(row["p"] is not None for row in contrasts)
    caption = f"{results.label} against other models, in percentage points or as a ratio of perplexities. "
    caption += f"Holm's method corrects each p for all {tested} tests. " * (tested > 1)
    header = ["", "against", "difference", "95% interval", "p", "verdict"]
    return Table((caption + notes(map(note_without_caveat, contrasts))).strip(), header, rows, 2)


def note_without_caveat(row: Row) -> str:
    """A table shows the caveat in the row itself."""
    return (row["note"] or "").replace(as_sentence(row["caveat"] or ""), "").strip()


def seed_table(results: Results) -> Table:
    measures = [each for each in results.measures.values() if each.headline and each.seeds]
    values = [dict(zip(each.seeds, each.values.tolist(), strict=True)) for each in measures]
    statuses = seed_statuses(results.run)
    rows = [
        [
            str(entry["seed"]),
            statuses[entry["seed"]].replace("max_", "out of "),
            str(entry["best_epoch"] or MISSING),
            *(
                on_scale(own.get(entry["seed"]), each.scale)
                for each, own in zip(measures, values, strict=True)
            ),
        ]
        for entry in (results.run.results["seeds"] if measures else ())
    ]
    header = ["seed", "training", "epoch kept", *map(_label, measures)]
    return Table("Each seed.", header, rows, 2, folded=len(rows) > _SEEDS_UNFOLDED)


def _label(measure: Measure) -> str:
    return measure.label + " %" * (measure.scale == "share")


def _difference_cells(row: Row) -> list[str]:
    ends = [row[name] for name in ("difference", "low", "high")]
    if row["scale"] == "perplexity":
        ratio, low, high = (None if end is None else math.exp(min(end, 700)) for end in ends)
        return [f"× {number(ratio, 3)}", interval(low, high, 3)]
    digits, factor = (1, 100) if row["scale"] == "share" else (3, 1)
    return [f"{factor * ends[0]:+.{digits}f}", interval(ends[1], ends[2], digits, factor)]


def _verdict(row: Row) -> str:
    if row["p_holm"] is None:
        verdict = "no variation" if "no variation" in (row["note"] or "") else "not tested"
    elif row["p_holm"] >= _LEVEL:
        is_moot = row["low"] is None or BLOWN_UP in (row["caveat"] or "")
        verdict = "no evidence" if is_moot else "no reliable difference"
    else:
        verdict = "better" if (row["difference"] < 0) == (row["scale"] == "perplexity") else "worse"
    return f"{verdict}; {row['caveat']}" if row["caveat"] else verdict
