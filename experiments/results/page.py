"""One self-contained HTML page of text, tables and figures. It knows nothing of runs."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from experiments.results.figures import Figure, Mark, draw_rows, save_figure
from experiments.results.helper import shared
from experiments.results.measures import ONE_SEED, SCALES, Measure
from experiments.results.tables import grouped
from experiments.results.wording import MISSING, Notices
from jaxchild.files import write_text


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
    """A figure. `name` names its files, and `title` stands inside it. It has a `png` once it is drawn."""

    name: str
    title: str
    caption: str
    draw: Callable[[Figure], None]
    png: Path | None = None


class Point(NamedTuple):
    """A paragraph that starts with a heading in bold, and may end with an aside in small print."""

    heading: str
    text: str
    aside: str = ""


class Lead(NamedTuple):
    """The sentences that say what was found."""

    text: str


class Notice(NamedTuple):
    """A paragraph that the reader must not miss."""

    text: str


# None, a table without rows and a figure that was not drawn are left out.
Block = str | Point | Lead | Notice | Table | Plot | None


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


def score_table(
    caption: str,
    measures: Sequence[Measure],
    part: str = "",
    more: Mapping[str, Callable[[Measure], str]] = {},
    folded: bool = False,
) -> Table:
    """A row for each measure, with those of one part together. `more` has further columns by heading."""
    columns: dict[str, Callable[[Measure], str]] = {
        part: lambda each: each.short_label,
        "model": lambda each: each.model,
        "items": lambda each: each.size,
        "mean (SD)": _mean_cell,
        "95% interval": _interval_cell,
        **more,
    }
    if any(each.chance is not None for each in measures):
        columns["chance"] = lambda each: each.text(each.chance)
    if any(each.fixed_answer for each in measures):
        columns["caveat"] = lambda each: f"always prefers {each.fixed_answer}" if each.fixed_answer else ""
    ordered = chain(*grouped(measures, columns[part]).values())
    rows = [[cell(each) for cell in columns.values()] for each in ordered]
    return Table(f"{caption} {interval_note(measures)}", list(columns), rows, 3, folded)


def score_plot(
    name: str,
    title: str,
    caption: str,
    measures: Sequence[Measure],
    published: Mapping[str, Mapping[str, float]] = {},
    **axis_settings: Any,
) -> Plot:
    """A row for each part, with a mark for each model. `published` adds accuracies by source and part."""
    sizes = {each.part: each.estimate.items for each in reversed(measures)}
    rows, first = {part: f"{part} ({size:,})" for part, size in sizes.items()}, measures[0]
    marks = [Mark.of(each, rows[each.part]) for each in measures]
    for source, own in published.items():
        marks += [Mark(rows[part], source, 100 * value) for part, value in own.items()]
    chance = None if first.chance is None else SCALES[first.scale].factor * first.chance
    if first.scale == "share":
        axis_settings = {"xlabel": "accuracy (%)", "xlim": (-3, 103)} | axis_settings
    caption = f"{caption} Marks are means, and ticks are single seeds. {interval_note(measures)}"
    return Plot(name, title, caption, partial(draw_rows, marks=marks, chance=chance, **axis_settings))


def interval_note(measures: Sequence[Measure]) -> str:
    """What these measures' intervals cover."""
    if all(each.is_total for each in measures):
        return "Each seed has one value, so an interval needs several seeds, and covers their variation only."
    seeds = max(each.estimate.seeds for each in measures)
    if any(each.samples for each in measures):
        covered = "samples, seeds and test items" if seeds > 1 else "samples and test items, but not seeds"
    elif seeds > 1:
        covered = "seeds and test items"
    else:
        return ONE_SEED if seeds else "A model without seeds has 95% intervals over test items."
    but = " A score with one value for each seed, such as a correlation, has an interval over seeds only."
    return f"Intervals cover {covered}." + (but if any(each.is_total for each in measures) else "")


def _mean_cell(measure: Measure) -> str:
    sd = measure.estimate.sd
    return measure.shown_mean + ("" if sd is None else f" ({measure.text(sd)})")


def _interval_cell(measure: Measure) -> str:
    estimate = measure.estimate
    if estimate.low is not None:
        return f"{measure.text(estimate.low)} to {measure.text(estimate.high)}"
    reason = re.search("no variation|One (seed|item|cluster)", estimate.note)
    return reason[0].lower() if reason else MISSING


def draw_plots(sections: Iterable[Section], folder: Path, source: str, notices: Notices) -> list[Path]:
    """Save each plot in `folder` as PNG and PDF, titled with its `source`, and return the files."""
    plots = [block for section in sections for block in section.blocks if isinstance(block, Plot)]
    pngs, calls, saved = [_png(folder, plot) for plot in plots], [], []
    for plot, png in zip(plots, pngs, strict=True):
        calls.append(partial(save_figure, plot.draw, f"{source}: {plot.title}", png, png.with_suffix(".pdf")))
    for png, outcome in zip(pngs, shared(calls), strict=True):
        with notices.attempt("Figures"):
            if not outcome.result():
                why = "The font, DejaVu Sans, lacks them. The tables have them."
                notices.skip("Some characters in the figures", why)
            saved += [png, png.with_suffix(".pdf")]
    return saved


def with_pictures(sections: Iterable[Section], folder: Path, saved: Iterable[Path]) -> list[Section]:
    """Give each plot its picture in `folder`, if that is among the `saved` files."""
    present = set(saved)

    def pictured(block: Block) -> Block:
        is_drawn = isinstance(block, Plot) and (png := _png(folder, block)) in present
        return replace(block, png=png) if is_drawn and isinstance(block, Plot) else block

    return [Section(title, list(map(pictured, blocks))) for title, blocks in sections]


def _png(folder: Path, plot: Plot) -> Path:
    """The name is made safe for every file system, and stays distinct."""
    safe = re.sub(r"[^a-z0-9_@-]+", "_", plot.name.lower())[:80]
    if safe != plot.name:
        safe = f"{safe.strip('_')}-{hashlib.sha256(plot.name.encode()).hexdigest()[:6]}"
    return folder / f"{safe}.png"


def write_page(path: Path, title: str, sections: Iterable[Section]) -> None:
    """The list of sections follows the first one, which is the summary. An empty section is left out."""
    import jinja2

    engine = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    engine.filters["kind"] = lambda block: type(block).__name__
    engine.filters["base64"] = lambda png: base64.b64encode(png.read_bytes()).decode()
    template = engine.from_string(files("experiments.results").joinpath("page.html").read_text("utf-8"))
    shown = (Section(heading, list(filter(_is_shown, blocks))) for heading, blocks in sections)
    write_text(path, template.render(title=title, sections=[each for each in shown if each.blocks]))


def _is_shown(block: Block) -> bool:
    if isinstance(block, Table):
        return bool(block.rows)
    return bool(block.png if isinstance(block, Plot) else block)
