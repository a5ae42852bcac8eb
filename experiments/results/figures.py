"""What figures share: a style fit to print, rows of means with their intervals, and saving as PNG and PDF.

Matplotlib loads only when a figure is saved, so training needs none of it.
"""

from __future__ import annotations

import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from experiments.results.measures import OWN, SCALES, Measure
from jaxchild.files import replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
else:
    # So that annotations can name them without loading Matplotlib.
    Axes = Figure = Any

WIDTH = 7.2
# A longer one takes two lines.
_LONGEST_ROW_NAME = 62
GREY, BLUE, ORANGE = "#666666", "#0072B2", "#D55E00"
CHANCE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 0.7, "marker": ""}
BASELINE_LINE: dict[str, Any] = {"color": "#222222", "linestyle": ":", "linewidth": 1.1, "marker": ""}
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


def looks(labels: Iterable[str], **shared: Any) -> dict[str, Look]:
    """A colour and a marker for each distinct label, with the `shared` style."""
    styles = zip(dict.fromkeys(labels), cycle(_COLOURS), cycle(_MARKERS))
    return {label: {"color": colour, "marker": marker, **shared} for label, colour, marker in styles}


def add_legend(figure: Figure, styles: dict[str, Look]) -> None:
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], **{"linestyle": "", "markersize": 5, **style}) for style in styles.values()]
    columns = max(1, min(4, int(19 * figure.get_figwidth()) // (8 + max(map(len, styles)))))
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


def panels(figure: Figure, count: int, height: float, columns: int = 3, sharey: bool = False) -> list[Axes]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure.set_size_inches(WIDTH, 0.7 + rows * height)
    grid = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).ravel())
    for spare in grid[count:]:
        spare.set_visible(False)
    return grid[:count]


class Mark(NamedTuple):
    """One model's mean in one row of a figure, with any interval and each seed's value."""

    row: str
    model: str
    mean: float
    low: float | None = None
    high: float | None = None
    seeds: Sequence[float] = ()

    @classmethod
    def of(cls, measure: Measure, row: str) -> Mark:
        factor, estimate = SCALES[measure.scale].factor, measure.estimate
        low, high = (None if end is None else factor * end for end in (estimate.low, estimate.high))
        return cls(row, measure.model, factor * estimate.mean, low, high, (factor * measure.values).tolist())


def bands(measures: Sequence[Measure]) -> Float[np.ndarray, "3 measure"]:
    """The means, and their intervals' lower and upper ends, as a figure shows them. A missing end is NaN."""
    marks = [Mark.of(each, "") for each in measures]
    return np.array([(mark.mean, mark.low, mark.high) for mark in marks], float).T


def draw_rows(
    figure: Figure, marks: Sequence[Mark], chance: float | None = None, **axis_settings: Any
) -> None:
    """A row for each test, and in it a mark for each model."""
    styles, rows = looks(mark.model for mark in marks), list(dict.fromkeys(mark.row for mark in marks))
    is_tight = len(rows) > 12 and max(map(len, rows)) <= _LONGEST_ROW_NAME
    figure.set_size_inches(WIDTH, 1.3 + len(rows) * max(0.16 if is_tight else 0.28, 0.08 * len(styles)))
    axes = figure.subplots()
    for mark in marks:
        offset = 0.85 * ((list(styles).index(mark.model) + 0.5) / len(styles) - 0.5)
        _draw_mark(axes, mark, rows.index(mark.row) + offset, styles[mark.model])
    _name_rows(axes, rows, chance, _LONGEST_ROW_NAME)
    axes.set(**axis_settings)
    add_legend(figure, styles if chance is None else styles | {"chance": CHANCE})


def draw_summary(figure: Figure, groups: Sequence[tuple[str, Sequence[tuple[str, Measure]]]]) -> None:
    """A panel for each group of measures, under its title, with a named row for each measure."""
    heights = [0.6 + len(rows) for _, rows in groups]
    figure.set_size_inches(4.2, 0.55 + 0.42 * len(groups) + 0.17 * sum(heights))
    grid = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    legend: dict[str, Look] = {"mean, 95% interval": {"marker": "o", "color": BLUE, "linestyle": "-"}}
    # A title starts where the rows' names end.
    room = min(52, 68 - min(38, max(len(name) for _, rows in groups for name, _ in rows)))
    for axes, (title, rows) in zip(grid, groups, strict=True):
        for place, (name, measure) in enumerate(rows):
            style = {"marker": "o", "color": BLUE if measure.role == OWN else GREY}
            _draw_mark(axes, Mark.of(measure, name), place, style)
            if len(measure.values) > 1:
                legend["one seed"] = {"marker": "|", "color": BLUE}
        chance = None if measure.chance is None else SCALES[measure.scale].factor * measure.chance
        if chance is not None:
            legend["chance"] = CHANCE
        _name_rows(axes, [name for name, _ in rows], chance, 38)
        axes.set_title(textwrap.fill(title, room), loc="left", size=8)
        axes.ticklabel_format(axis="x", useOffset=False)
        if measure.scale == "share":
            lowest, highest = axes.get_xlim()
            margin = max(0, 10 - (highest - lowest)) / 2
            lowest, highest = max(min(lowest - margin, 90), 0), min(max(highest + margin, 10), 100)
            axes.set_xlim(lowest - (edge := 0.03 * (highest - lowest)), highest + edge)
    add_legend(figure, legend)


def _draw_mark(axes: Axes, mark: Mark, height: float, style: Look) -> None:
    outline: Look = {"markeredgewidth": 0.4, "markeredgecolor": "white"}
    axes.plot(mark.mean, height, markersize=5, zorder=3, **outline, **style)
    if mark.low is not None and mark.high is not None:
        axes.plot([mark.low, mark.high], [height] * 2, color=style["color"], linewidth=0.8)
    if (count := len(mark.seeds)) > 1:
        ticks: Look = {"color": style["color"], "markeredgewidth": 0.6, "alpha": seed_opacity(count)}
        axes.plot(mark.seeds, [height] * count, "|", **ticks)


def _name_rows(axes: Axes, names: Sequence[str], chance: float | None, longest: int) -> None:
    for place in range(1, len(names), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
    if chance is not None:
        axes.axvline(chance, zorder=1, **CHANCE)
    wrapped = [textwrap.fill(name, longest) for name in names]
    axes.set_yticks(range(len(names)), wrapped, size=7, linespacing=0.9)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(names) - 0.5, -0.5)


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
        heading = figure.suptitle(textwrap.fill(title, 95), fontsize=9)
        draw(figure)
        # Matplotlib's own wrapping would read dollar signs as mathematics.
        heading.set_text(textwrap.fill(title, min(95, round(13.2 * figure.get_figwidth()))))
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
