"""Numbers and lists as a report writes them. A missing number, None or NaN, is a dash."""

import math
from collections.abc import Iterable
from statistics import fmean, stdev
from typing import Any

MISSING = "–"


def is_missing(value: float | None) -> bool:
    return value is None or math.isnan(value)


def number(value: Any, digits: int = 2, factor: float = 1) -> str:
    if is_missing(value):
        return MISSING
    return f"{factor * value:.{digits}f}" if abs(value) < 1e6 else f"{factor * value:.1e}"


def p_value(value: Any) -> str:
    return "< 0.001" if not is_missing(value) and value < 0.001 else number(value, 3).removesuffix(".000")


def interval(low: Any, high: Any, digits: int = 2, factor: float = 1) -> str:
    return MISSING if is_missing(low) else f"{number(low, digits, factor)} to {number(high, digits, factor)}"


def mean_and_sd(values: Iterable[Any], digits: int = 1, factor: float = 100) -> str:
    """Such as `64.7 (1.2)`, with no SD for one value."""
    known = [factor * value for value in values if not is_missing(value)]
    if not known:
        return MISSING
    return f"{fmean(known):.{digits}f}" + (f" ({stdev(known):.{digits}f})" if len(known) > 1 else "")


def count_range(counts: Iterable[Any]) -> str:
    """A count that may differ between seeds, such as `12 to 15`."""
    distinct = sorted({int(count) for count in counts})
    return f"{distinct[0]:,}" + (f" to {distinct[-1]:,}" if len(distinct) > 1 else "")


def counted(count: int, plural: str) -> str:
    """Such as `1 seed` or `1,200 pairs`."""
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def listed(names: Iterable[str], most: int | None = None) -> str:
    """Such as `a, b and c`, or `a, b and 5 more` where there are over `most`."""
    names = list(names)
    if most and len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def plain(name: str) -> str:
    return name.replace("_", " ")


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def as_sentence(text: str) -> str:
    return f"{capitalised(text)}." if text else ""


def joined(sentences: Iterable[str | None]) -> str:
    """One text of these sentences, without the empty and the repeated ones."""
    return " ".join(dict.fromkeys(filter(None, sentences)))
