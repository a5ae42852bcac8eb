"""What every figure shares: a style fit to print, the label of its source, and saving as PNG and PDF."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxchild.files import replacing

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Float
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

WIDTH = 7.2
GREY, BLUE, ORANGE = "#666666", "#0072B2", "#D55E00"
CHANCE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 0.7, "marker": ""}
# Dark enough for text. Shapes repeat the colours' meaning, for grey print and colour-blind readers.
_COLOURS = (BLUE, ORANGE, "#009E73", "#AA3377", "#997700", "#332288", "#444444", "#4E9DC4")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*", "h")
_STYLE: dict[Any, Any] = {
    # Otherwise the word "$x$" would be set as mathematics, and "$^$" would raise an error.
    "text.parse_math": False,
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "legend.frameon": False,
    # Journals refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
    "figure.dpi": 300,
}

Look = dict[str, Any]


def looks(labels: Iterable[str]) -> dict[str, Look]:
    """A colour and a marker for each distinct label."""
    styles = zip(dict.fromkeys(labels), cycle(_COLOURS), cycle(_MARKERS))
    return {label: {"color": colour, "marker": marker} for label, colour, marker in styles}


def add_legend(figure: Figure, styles: dict[str, Look]) -> None:
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], **{"linestyle": "", "markersize": 5, **style}) for style in styles.values()]
    columns = max(1, min(4, 100 // (8 + max(map(len, styles)))))
    figure.legend(handles, list(styles), loc="outside lower center", ncols=columns)


def seed_opacity(seeds: int) -> float:
    """Fainter as seeds grow many, so that a hundred show as a density and do not hide their mean."""
    return min(1.0, max(0.12, 1.6 / seeds**0.5))


def plain_log_labels(axis: Axis, pattern: str = "{x:,.0f}") -> None:
    # The default labels of a log axis are mathematics, which is switched off.
    axis.set_major_formatter(pattern)
    axis.set_minor_formatter("")


def freeze_layout(figure: Figure) -> None:
    """Lay the figure out once, so that labels can be placed by size and neither file pays for it again."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)


def label_points(
    axes: Axes, points: Float[np.ndarray, "word 2"], words: Sequence[str], colours: Sequence[str]
) -> None:
    """Write each word near its point, clear of the other words and points. The layout must be frozen."""
    from textalloc import allocate

    x, y = points.T
    spacing: Look = {"margin": 0.003, "min_distance": 0.006, "max_distance": 0.25, "nbr_candidates": 600}
    style: Look = {"textsize": 7, "textcolor": colours, "linecolor": colours, "linewidth": 0.35}
    allocate(axes, x, y, list(words), x_scatter=x, y_scatter=y, **spacing, **style)


def save_figure(draw: Callable[[Figure], None], title: str, png: Path, pdf: Path) -> bool:
    """Draw and save a figure. Returns whether the font had every character."""
    import matplotlib.style
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from PIL import Image

    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = Figure((WIDTH, 3), layout="constrained")
        canvas = FigureCanvasAgg(figure)
        figure.suptitle(title, fontsize=9)
        draw(figure)
        freeze_layout(figure)
        canvas.draw()
        with replacing(png) as scratch:
            # `savefig` keeps an alpha channel, and takes twice as long to compress to the same size.
            picture = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba()).convert("RGB")
            picture.save(scratch, dpi=(figure.dpi, figure.dpi), compress_level=3)
        with replacing(pdf) as scratch:
            figure.savefig(scratch, metadata={"CreationDate": None})
    others = [warning for warning in caught if "Glyph" not in str(warning.message)]
    for warning in others:
        warnings.warn(warning.message, stacklevel=2)
    return len(others) == len(caught)
