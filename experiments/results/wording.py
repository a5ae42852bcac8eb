"""How a report words its notices, numbers and lists."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from statistics import fmean, stdev
from typing import Any

from jaxchild.errors import DamagedFile, InputError

# For a missing number, which is None or NaN.
MISSING = "–"
_PACKAGES = {"sklearn": "scikit-learn", "PIL": "pillow"}


class Notices:
    """What a reader of the results must be told: cautions, and what was skipped and why."""

    def __init__(self) -> None:
        self.skipped: list[str] = []
        self.warnings: list[str] = []
        self.lacks_library = False

    def skip(self, what: str, why: str) -> None:
        if (notice := f"{what}: {why}") not in self.skipped:
            self.skipped.append(notice)

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Run a block. If its data or a library is lacking, note that and go on. Damage ends everything."""
        try:
            yield
        except DamagedFile:
            raise
        except InputError as error:
            self.skip(what, str(error))
        except ModuleNotFoundError as error:
            module = (error.name or "").partition(".")[0]
            if module in ("", "jaxchild", "data_pipelines", "experiments"):
                raise
            package, self.lacks_library = _PACKAGES.get(module, module), True
            self.skip(what, f"It needs {package}. Run `pip install {package}`, then `jaxchild evaluate RUN`.")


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
