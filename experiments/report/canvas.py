"""What every figure shares: a style fit to print, the label of its source, and saving as PNG and PDF."""

import warnings
from collections.abc import Callable, Iterable
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxchild.files import replacing

WIDTH = 7.2
GREY = "#666666"
# Dark enough for text. Shapes repeat the colours' meaning, for grey print and colour-blind readers.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#AA3377", "#997700", "#332288", "#444444", "#4E9DC4")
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
    handles = [Line2D([], [], **{"linestyle": "", "markersize": 5, **style}) for style in styles.values()]
    columns = max(1, min(4, 100 // (8 + max(map(len, styles)))))
    figure.legend(handles, list(styles), loc="outside lower center", ncols=columns)


def freeze_layout(figure: Figure) -> None:
    """Lay the figure out once, so that labels can be placed by size and neither file pays for it again."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)


def save_figure(draw: Callable[[Figure], None], title: str, png: Path, pdf: Path) -> bool:
    """Draw and save a figure. Returns whether the font had every character."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = Figure((WIDTH, 3), layout="constrained")
        FigureCanvasAgg(figure)
        figure.suptitle(title, fontsize=9)
        draw(figure)
        freeze_layout(figure)
        with replacing(png) as scratch:
            figure.savefig(scratch)
        with replacing(pdf) as scratch:
            figure.savefig(scratch, metadata={"CreationDate": None})
    others = [warning for warning in caught if "Glyph" not in str(warning.message)]
    for warning in others:
        warnings.warn(warning.message, stacklevel=2)
    return len(others) == len(caught)
