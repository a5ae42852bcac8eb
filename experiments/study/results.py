"""What a finished study gives back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, eq=False)
class StudyResults(Mapping[str, list[dict[str, Any]]]):
    """A mapping from `study`, `summary` and `contrasts` to the rows of those CSV files.

    Attributes:
        folder: the study's folder. Each run is under `runs/`.
        report: the page, or None if no condition was scored.
        notices: what a reader of the results must be told.
        failures: the reason for each run that failed, and is left out.
        chosen: the condition that won, in a study with `choose`.
    """

    folder: Path
    tables: Mapping[str, list[dict[str, Any]]] = field(default_factory=dict, repr=False)
    report: Path | None = None
    notices: Sequence[str] = ()
    failures: Mapping[str, str] = field(default_factory=dict)
    chosen: str | None = None

    def __getitem__(self, name: str) -> list[dict[str, Any]]:
        return self.tables[name.removesuffix(".csv")]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __len__(self) -> int:
        return len(self.tables)
