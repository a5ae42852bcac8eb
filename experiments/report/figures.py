"""Draw every figure that a run's findings allow. Only this module's imports need matplotlib."""

import hashlib
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from experiments.analysis.findings import Findings
from experiments.analysis.tidy import Row, grouped, where
from experiments.report.acquisition_figures import draw_acquisition, draw_word_curves
from experiments.report.canvas import save_figure
from experiments.report.embedding_figures import draw_animacy, draw_clusters, draw_heatmap
from experiments.report.score_figures import draw_class_losses, draw_curves, draw_differences, draw_pairs
from experiments.report.sections import Tables
from experiments.report.srn_figures import draw_exact, draw_exact_by_length, draw_predicted_classes

# A figure with more rows does not fit a page. The report's tables still have every paradigm.
_MOST_ROWS = 30
# A name, a title, and how to draw it.
Plan = tuple[str, str, Callable[[Figure], None]]


def draw_figures(findings: Findings, source: str) -> dict[str, Path]:
    """Save each figure, titled with its `source`, and return the PNG files by the figures' names."""
    drawn = {}
    for name, title, draw in _plans(findings):
        png, pdf = (findings.new_file(f"figures/{file_name(name)}.{kind}") for kind in ("png", "pdf"))
        if not save_figure(draw, textwrap.fill(f"{source}: {title}", 95), png, pdf):
            findings.skip(
                "Some characters in the figures", "The font, DejaVu Sans, lacks them. The tables have them."
            )
        drawn[name] = png
    return drawn


def _plans(findings: Findings) -> Iterator[Plan]:
    tables = findings.tables
    if tables["curves"]:
        yield "curves", "learning curves", partial(draw_curves, curves=tables["curves"])
    if any(row["word_class"] != "untagged" for row in tables["class_losses"]):
        is_pseudo = tables["perplexity"][0]["measure"] != "perplexity"
        title = (
            "pseudo-loss by word class (the baselines see no later words)"
            if is_pseudo
            else "loss by word class"
        )
        yield "class_losses", title, partial(draw_class_losses, rows=tables["class_losses"])
    yield from pair_plans(tables)
    yield from _plans_from_rows(tables)
    for name, word_map in findings.word_maps.items():
        title = f"{name.replace('_', ' ')}, seed {word_map.seed}"
        yield f"heatmap-{name}", title, partial(draw_heatmap, word_map=word_map)
        points = np.array([(row["x"], row["y"]) for row in where(tables["tsne"], set=name)])
        if len(points):
            yield f"clusters-{name}", title, partial(draw_clusters, word_map=word_map, points=points)
        if len(points) and name == "semantic" and tables["animacy"]:
            ratings = {row["word"]: row["animacy"] for row in tables["animacy"]}
            yield (
                "animacy",
                f"animacy, seed {word_map.seed}",
                partial(draw_animacy, points=points, ratings=ratings),
            )
    for (model, reference), tests in grouped(tables["loss_differences"], "model", "reference").items():
        types = where(tables["type_differences"], model=model, reference=reference)
        yield (
            f"differences-{model}-{reference}",
            "loss by word type",
            partial(draw_differences, types=types, tests=tests),
        )


def _plans_from_rows(tables: Tables) -> Iterator[Plan]:
    by_length = where(tables["exact"], level="length")
    # In copying and reversal, each set has one length.
    has_lengths = len(grouped(by_length, "set", "length")) > len(grouped(by_length, "set"))
    plans = (
        ("exact", "exact match", draw_exact, where(tables["exact"], level="set")),
        ("exact_by_length", "exact match by length", draw_exact_by_length, by_length if has_lengths else []),
        (
            "predicted_classes",
            "along a withheld question",
            draw_predicted_classes,
            tables["predicted_classes"],
        ),
        ("word_curves", "learning curves of words", draw_word_curves, tables["example_curves"]),
        (
            "acquisition",
            "ages of acquisition",
            draw_acquisition,
            tables["acquisition_agreement"] and tables["acquisition"],
        ),
    )
    for name, title, draw, rows in plans:
        if rows:
            yield name, title, partial(_with_rows, draw, rows)


def _with_rows(draw: Callable[[Figure, Sequence[Row]], None], rows: Sequence[Row], figure: Figure) -> None:
    draw(figure, rows)


def pair_plans(tables: Tables) -> Iterator[Plan]:
    for suite, rows in grouped(tables["pair_accuracy"], "suite").items():
        levels = (where(rows, level=level) for level in ("paradigm", "phenomenon", "total"))
        shown = next(level for level in levels if len(grouped(level, "phenomenon", "paradigm")) <= _MOST_ROWS)
        yield f"pairs-{suite}", f"minimal pairs, {suite}", partial(draw_pairs, scores=shown)


def file_name(name: str) -> str:
    """A name that is safe on every file system, and still distinct."""
    safe = re.sub(r"[^a-z0-9_@-]+", "_", name.lower())[:80]
    return name if safe == name else f"{safe.strip('_')}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
