"""A study's page: its conditions side by side, and then each one's own results."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from experiments.analysis.summary import number, p_value
from experiments.analysis.tidy import Row, grouped, where
from experiments.report import REPORT
from experiments.report.acquisition_section import acquisition_section
from experiments.report.canvas import save_figure
from experiments.report.embedding_sections import embeddings_section
from experiments.report.figures import file_name, pair_plans
from experiments.report.page import Block, Section, Table, write_page
from experiments.report.poster import CHOICES
from experiments.report.published import CAVEAT, PUBLISHED
from experiments.report.sections import Tables, cloze_section, comparison_section, pair_sections, showing
from experiments.report.srn_sections import (
    exact_section,
    objection_section,
    prediction_section,
    withheld_section,
)
from experiments.study.estimate import size_table
from experiments.study.figure import draw_conditions
from experiments.study.running import Runner
from jaxchild.data.corpus import SYNTHETIC_NOTICE

Stored = Mapping[str, Mapping[str, Any]]
_HEADLINE = re.compile(
    r"(val|test)_(pseudo_)?perplexity|cloze_accuracy|pairs/[^/]+/accuracy|(exact|acquisition)/.+"
)
_MOST_PANELS = 9
_BY_MODEL = ("pair_accuracy", "objection", "objection_parts")
_BY_SUITE = ("pair_suites", "pair_coverage", "pair_unknown_words")


def summary_table(summary: Sequence[Row], headline: bool = True) -> Table:
    def cells(row: Row) -> list[str]:
        digits = 3 if abs(row["mean"]) < 10 else 2

        def interval(low: float | None, high: float | None) -> str:
            return "–" if low is None else f"{number(low, digits)} to {number(high, digits)}"

        return [
            row["metric"].removesuffix("/accuracy"),
            row["condition"],
            str(row["seeds"] or "counted"),
            number(row["mean"], digits),
            interval(row["low"], row["high"]),
            number(row["difference"], digits),
            interval(row["difference_low"], row["difference_high"]),
            p_value(row["p"]),
        ]

    rows = [cells(row) for row in summary if bool(_HEADLINE.fullmatch(row["metric"])) == headline]
    header = ["metric", "condition", "seeds", "mean", "95% interval", "difference", "95% interval", "p"]
    caption = (
        "Means and t intervals over seeds. Accuracies run from 0 to 1." if headline else "Every other metric."
    )
    references = {row["reference"] for row in summary} - {None}
    if references:
        caption += f" Differences are from '{references.pop()}', seed by seed, on the same items."
        return Table(caption, header, rows, 2, folded=not headline)
    return Table(caption, header[:5], [row[:5] for row in rows], 2, folded=not headline)


def write_study_report(
    runner: Runner,
    scores: Sequence[Row],
    summary: Sequence[Row],
    found: Stored,
    notices: Sequence[str],
    with_figures: bool,
) -> None:
    plan, study = runner.plan, runner.plan.study
    corpora = {each.experiment.corpus.name: each.experiment.corpus.synthetic for each in plan.conditions}
    title = f"{study.name}: " + ", ".join(
        name + " (SYNTHETIC)" * synthetic for name, synthetic in corpora.items()
    )
    merged = _side_by_side(found)
    show = showing(_draw(runner.folder, title, scores, summary, merged) if with_figures else {})
    overview: list[Block] = [
        study.description,
        summary_table(summary),
        show("conditions", "Each seed, and the mean with its interval over seeds."),
        summary_table(summary, headline=False),
        "The intervals cover the variation between seeds, not between children, samples or test items. No "
        "p is corrected for the number of comparisons. study.csv has every score, and runs/ each "
        "condition's own report.",
        Table("The conditions.", *size_table(plan, len(runner.seeds)), 2),
    ]
    sections = [
        Section("Summary", overview),
        Section("Published figures", [CAVEAT, PUBLISHED] if study.published else []),
        *pair_sections(merged, show),
        objection_section(merged),
    ]
    if study.details:
        sections += [
            section for name, stored in found.items() for section in _details(runner.folder, name, stored)
        ]
    skipped = dict.fromkeys(
        notice for stored in found.values() for notice in stored["skipped"] if "--skip" not in notice
    )
    sections.append(Section("Skipped", list(skipped)))
    if any(each.experiment.config.architecture.generates_data for each in plan.conditions):
        sections.append(Section("Our choices", [CHOICES]))
    made_up = [name for name, synthetic in corpora.items() if synthetic]
    synthetic = [f"{', '.join(made_up)}: {SYNTHETIC_NOTICE}"] if made_up else []
    write_page(runner.folder / REPORT, title, [*synthetic, *notices], sections)


def _side_by_side(found: Stored) -> Tables:
    """Each condition's own rows under its name, without the baselines that every run repeats."""
    merged = defaultdict[str, list[Row]](list)
    for name, stored in found.items():
        tables = stored["tables"]
        for table in _BY_MODEL:
            merged[table] += [
                {**row, "model": name} for row in where(tables.get(table, []), model=stored["label"])
            ]
        known = set(grouped(merged["pair_suites"], "suite"))
        for table in _BY_SUITE:
            merged[table] += [row for row in tables.get(table, []) if row["suite"] not in known]
    return merged


def _draw(
    folder: Path, source: str, scores: Sequence[Row], summary: Sequence[Row], merged: Tables
) -> dict[str, Path]:
    metrics = grouped((row for row in summary if _HEADLINE.fullmatch(row["metric"])), "metric")
    # A metric that only one condition has compares nothing.
    shown = ([rows for rows in metrics.values() if len(rows) > 1] or list(metrics.values()))[:_MOST_PANELS]
    plans = list(pair_plans(merged))
    if shown:
        plans.append(
            (
                "conditions",
                "conditions",
                partial(draw_conditions, summary=[row for rows in shown for row in rows], scores=scores),
            )
        )
    drawn = {}
    for name, title, draw in plans:
        png, pdf = (folder / "figures" / f"{file_name(name)}.{kind}" for kind in ("png", "pdf"))
        save_figure(draw, textwrap.fill(f"{source}: {title}", 95), png, pdf)
        drawn[name] = png
    return drawn


def _details(folder: Path, name: str, stored: Mapping[str, Any]) -> Iterator[Section]:
    tables = defaultdict[str, list[Row]](list, stored["tables"])
    show = showing({picture: folder / path for picture, path in stored["pictures"].items()})
    sections = (
        exact_section(tables, show),
        withheld_section(tables),
        prediction_section(tables, show),
        comparison_section(tables, show),
        cloze_section(tables),
        embeddings_section(tables, show),
        acquisition_section(tables, show),
    )
    for section in sections:
        yield Section(f"{name}: {section.title[0].lower()}{section.title[1:]}", section.blocks)
