"""From the plots that sections plan to the pictures that a page shows."""

import hashlib
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from experiments.analysis_tools.blocks import Picture, Plot, Section
from experiments.analysis_tools.notices import Notices
from experiments.figures.canvas import save_figure
from experiments.figures.helper import shared


def drawn(
    sections: Sequence[Section], folder: Path, source: str, notices: Notices | None = None
) -> list[Section]:
    """Save each plot in `folder` as PNG and PDF, titled with its `source`."""
    log = notices or Notices()

    def saving(plot: Plot) -> Callable[[], bool]:
        png, title = _png(folder, plot), textwrap.fill(f"{source}: {plot.title}", 95)
        return partial(save_figure, plot.draw, title, png, png.with_suffix(".pdf"))

    plots = [block for section in sections for block in section.blocks if isinstance(block, Plot)]
    outcomes = iter(shared(list(map(saving, plots))))

    def draw(plot: Plot) -> Picture | None:
        with log.attempt("Figures"):
            if not next(outcomes).result():
                log.skip(
                    "Some characters in the figures",
                    "The font, DejaVu Sans, lacks them. The tables have them.",
                )
            return Picture(plot.caption, _png(folder, plot))
        return None

    return _replacing_plots(sections, draw)


def already_drawn(sections: Iterable[Section], folder: Path) -> list[Section]:
    """Show each plot by the file that `drawn` made of it, if there is one."""

    def find(plot: Plot) -> Picture | None:
        png = _png(folder, plot)
        return Picture(plot.caption, png) if png.exists() else None

    return _replacing_plots(sections, find)


def picture_files(sections: Iterable[Section]) -> list[Path]:
    pictures = (block for section in sections for block in section.blocks if isinstance(block, Picture))
    return [each.png.with_suffix(kind) for each in pictures for kind in (".png", ".pdf")]


def file_name(name: str) -> str:
    """A name that is safe on every file system, and still distinct."""
    safe = re.sub(r"[^a-z0-9_@-]+", "_", name.lower())[:80]
    return name if safe == name else f"{safe.strip('_')}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _png(folder: Path, plot: Plot) -> Path:
    return folder / f"{file_name(plot.name)}.png"


def _replacing_plots(sections: Iterable[Section], picture: Callable[[Plot], Picture | None]) -> list[Section]:
    return [
        Section(
            section.title, [picture(block) if isinstance(block, Plot) else block for block in section.blocks]
        )
        for section in sections
    ]
