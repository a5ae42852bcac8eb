"""From the plots that sections plan to the pictures that a page shows."""

import hashlib
import re
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path

from experiments.analysis_tools.blocks import Picture, Plot, Section
from experiments.analysis_tools.notices import Notices
from experiments.figures.canvas import save_figure


def drawn(
    sections: Iterable[Section], folder: Path, source: str, notices: Notices | None = None
) -> list[Section]:
    """Save each plot in `folder` as PNG and PDF, titled with its `source`."""
    log = notices or Notices()

    def draw(plot: Plot) -> Picture | None:
        png = folder / f"{file_name(plot.name)}.png"
        with log.attempt("Figures"):
            if not save_figure(
                plot.draw, textwrap.fill(f"{source}: {plot.title}", 95), png, png.with_suffix(".pdf")
            ):
                log.skip(
                    "Some characters in the figures",
                    "The font, DejaVu Sans, lacks them. The tables have them.",
                )
            return Picture(plot.caption, png)
        return None

    return _replacing_plots(sections, draw)


def already_drawn(sections: Iterable[Section], folder: Path) -> list[Section]:
    """Show each plot by the file that `drawn` made of it, if there is one."""

    def find(plot: Plot) -> Picture | None:
        png = folder / f"{file_name(plot.name)}.png"
        return Picture(plot.caption, png) if png.exists() else None

    return _replacing_plots(sections, find)


def picture_files(sections: Iterable[Section]) -> list[Path]:
    pictures = (block for section in sections for block in section.blocks if isinstance(block, Picture))
    return [each.png.with_suffix(kind) for each in pictures for kind in (".png", ".pdf")]


def file_name(name: str) -> str:
    """A name that is safe on every file system, and still distinct."""
    safe = re.sub(r"[^a-z0-9_@-]+", "_", name.lower())[:80]
    return name if safe == name else f"{safe.strip('_')}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _replacing_plots(sections: Iterable[Section], picture: Callable[[Plot], Picture | None]) -> list[Section]:
    return [
        Section(
            section.title, [picture(block) if isinstance(block, Plot) else block for block in section.blocks]
        )
        for section in sections
    ]
