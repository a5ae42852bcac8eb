"""Numbers as a report writes them. A missing one, None or NaN, is a dash."""

import math
import re
from collections.abc import Iterable
from statistics import fmean, stdev
from typing import Any

MISSING = "–"
# For each scale of a measure: its factor, and its digits.
_SCALES = {"share": (100, 1), "perplexity": (1, 2), "index": (1, 3), "bits": (1, 2)}


def is_missing(value: float | None) -> bool:
    return value is None or math.isnan(value)


def number(value: Any, digits: int = 2, factor: float = 1) -> str:
    if is_missing(value):
        return MISSING
    return f"{factor * value:.{digits}f}" if abs(value) < 1e6 else f"{factor * value:.1e}"


def p_value(value: Any) -> str:
    return "< 0.001" if not is_missing(value) and value < 0.001 else number(value, 3)


def interval(low: Any, high: Any, digits: int = 2, factor: float = 1) -> str:
    return MISSING if is_missing(low) else f"{number(low, digits, factor)} to {number(high, digits, factor)}"


def on_scale(value: Any, scale: str) -> str:
    factor, digits = _SCALES[scale]
    return number(value, digits, factor)


def estimate_cells(estimate: Any, scale: str = "share") -> list[str]:
    """Such as `["64.7 (1.2)", "61.0 to 68.1"]`, or why there is no interval, from an estimate's row."""
    factor, digits = _SCALES[scale]
    spread = "" if is_missing(estimate.sd) else f" ({on_scale(estimate.sd, scale)})"
    ends = interval(estimate.low, estimate.high, digits, factor)
    if ends == MISSING and (reason := re.search("no variation|One (seed|item|cluster)", estimate.note)):
        ends = reason[0].lower()
    return [on_scale(estimate.mean, scale) + spread, ends]


def mean_and_sd(values: Iterable[Any], digits: int = 1, factor: float = 100) -> str:
    """Such as `64.7 (1.2)`, with no SD for one value."""
    known = [factor * value for value in values if not is_missing(value)]
    if not known:
        return MISSING
    return f"{fmean(known):.{digits}f}" + (f" ({stdev(known):.{digits}f})" if len(known) > 1 else "")


def count_range(counts: Iterable[Any]) -> str:
    """A count that may differ between seeds."""
    distinct = sorted({int(count) for count in counts})
    return f"{distinct[0]:,}" + (f" to {distinct[-1]:,}" if len(distinct) > 1 else "")


def plain(name: str) -> str:
    return name.replace("_", " ")


def interval_note(seeds: Iterable[int]) -> str:
    """What the intervals cover, given each model's number of seeds."""
    return {
        0: "A counted model has no seeds, so its 95% intervals are over test items.",
        1: "With one seed, a 95% interval covers only the test items, and says nothing of other seeds.",
    }.get(max(seeds, default=0), "Intervals are 95%, over seeds and test items.")


def as_sentence(text: str) -> str:
    return text and f"{text[0].upper()}{text[1:]}."


def notes(texts: Iterable[str]) -> str:
    """The distinct notes of some estimates or tests, as one text."""
    return " ".join(dict.fromkeys(filter(None, texts)))
