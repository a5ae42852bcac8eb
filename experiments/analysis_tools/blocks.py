"""What a section of a report holds: text, tables and figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    """The first `text_columns` are set left, as is a verdict or a caveat. A `folded` table starts shut."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    folded: bool = False

    def is_text(self, column: int) -> bool:
        return column < self.text_columns or self.header[column] in ("verdict", "caveat")


@dataclass(frozen=True)
class Plot:
    """A figure that is yet to be drawn. `name` names its files, and `title` stands inside it."""

    name: str
    title: str
    caption: str
    draw: Callable[["Figure"], None]


@dataclass(frozen=True)
class Picture:
    caption: str
    png: Path


# None, and a table without rows, are left out.
Block = str | Table | Plot | Picture | None


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
