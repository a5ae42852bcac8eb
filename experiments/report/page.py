"""A page of sections that hold text, tables and pictures. It knows nothing of runs."""

import base64
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from experiments.analysis_tools.blocks import Block, Plot, Section, Table
from jaxchild.files import write_text


def write_page(path: Path, title: str, notices: Sequence[str], sections: Sequence[Section]) -> None:
    """Empty tables, figures that were not drawn, and sections left with nothing are not shown."""
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.tests["table"] = lambda block: isinstance(block, Table)
    environment.filters["address"] = lambda png: (
        "data:image/png;base64," + base64.b64encode(png.read_bytes()).decode()
    )
    template = environment.from_string(files("experiments.report").joinpath("page.html").read_text("utf-8"))
    filled = [
        Section(each.title, blocks) for each in sections if (blocks := list(filter(_is_shown, each.blocks)))
    ]
    write_text(path, template.render(title=title, notices=notices, sections=filled))


def _is_shown(block: Block) -> bool:
    return bool(block.rows if isinstance(block, Table) else block) and not isinstance(block, Plot)
