"""A page of sections that hold text, tables and pictures. It knows nothing of runs."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from jaxchild.files import write_text


@dataclass(frozen=True)
class Table:
    """The first `text_columns` are set left, and the rest right. A `folded` table starts shut."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    folded: bool = False


@dataclass(frozen=True)
class Picture:
    caption: str
    png: Path

    @property
    def address(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png.read_bytes()).decode()


# None stands for a picture that could not be drawn.
Block = str | Table | Picture | None


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def write_page(path: Path, title: str, notices: Sequence[str], sections: Sequence[Section]) -> None:
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.tests["table"] = lambda block: isinstance(block, Table)
    template = environment.from_string(files("experiments.report").joinpath("page.html").read_text("utf-8"))
    filled = [section for section in sections if any(section.blocks)]
    write_text(path, template.render(title=title, notices=notices, sections=filled))
