"""Assemble a run's report, by asking each analysis for its sections."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from experiments.analyses import ANALYSES
from experiments.analysis_tools.blocks import Section, Table
from experiments.analysis_tools.contract import Estimated
from experiments.analysis_tools.measures import Measure, pooled
from experiments.analysis_tools.notices import Notices
from experiments.analysis_tools.results import Results
from experiments.analysis_tools.systems import is_language_model
from experiments.analysis_tools.tidy import Row, Schema
from experiments.report.headline import contrast_table, headline_table, seed_table
from experiments.report.methods import methods_section
from experiments.report.page import write_page
from experiments.report.plots import already_drawn, drawn, picture_files
from experiments.report.published import CAVEAT, CHOICES, PUBLISHED, follows_the_poster
from jaxchild.data.corpus import SYNTHETIC_NOTICE
from jaxchild.runs.folder import REPORT
from jaxchild.settings import flatten

if TYPE_CHECKING:
    from pandas import DataFrame

_PSEUDO = (
    "This model sees the words after each target, so its losses give a pseudo-perplexity. "
    "That is not comparable with the perplexity of an LSTM or of the baselines."
)


def write_report(results: Results, notices: Notices, *, with_figures: bool) -> list[Path]:
    """Write the page and its figures, and return their files. What cannot be made goes to `notices`."""
    run, files = results.run, []
    corpus = run.results["corpus"]
    title = f"{results.label} on {corpus['name']}" + " (SYNTHETIC)" * corpus["synthetic"]
    with notices.attempt("The report"):
        read = cache(results.frame)
        sections = [section for analysis in results.analyses for section in analysis.sections(read)]
        if with_figures:
            sections = drawn(sections, results.folder / "figures", title, notices)
            files += picture_files(sections)
        is_poster = follows_the_poster(run.config)
        sections = [
            Section(
                "Summary",
                [
                    " ".join(results.caveats),
                    headline_table(results),
                    contrast_table(results),
                    seed_table(results),
                ],
            ),
            *sections,
            Section("Skipped", notices.skipped),
            Section("Our choices", [CHOICES] * is_poster),
            Section(
                "Published figures", [CAVEAT, PUBLISHED] if is_language_model(run) and not is_poster else []
            ),
            methods_section([run], [results]),
            _about(results),
        ]
        cautions = [SYNTHETIC_NOTICE] * corpus["synthetic"] + [_PSEUDO] * (
            run.config.objective.measure != "perplexity"
        )
        write_page(run.path / REPORT, title, cautions + notices.warnings, sections)
        files.append(run.path / REPORT)
    return files


def stored_sections(results: Results, *, across_conditions: bool = False) -> list[Section]:
    """A run's sections with its own pictures, for a study. Those of `side_by_side` come only if asked for."""
    read = cache(results.frame)
    analyses = (each for each in results.analyses if across_conditions or not each.across_conditions)
    return already_drawn(
        (section for each in analyses for section in each.sections(read)), results.folder / "figures"
    )


def side_by_side(conditions: Mapping[str, Sequence[Results]], seeds: Collection[int]) -> list[Section]:
    """The sections in which a study's conditions stand together, each over all its samples and these seeds.

    Plots are not drawn. The baselines, which every condition has its own of, are left out.
    """
    from pandas import concat

    def of_condition(schema: Schema, samples: Sequence[Results]) -> "DataFrame":
        if "seed" not in schema.columns:
            return schema.frame(_pooled_rows(schema, samples, seeds))
        frames = {
            place: each.frame(schema).query("model == @label", local_dict={"label": each.label})
            for place, each in enumerate(samples)
        }
        own = concat(frames, names=["sample"]).reset_index(level=0)
        own = own[own.seed.isin(seeds) | samples[0].run.config.architecture.is_baseline]
        return own.assign(seed=own.groupby(["sample", "seed"]).ngroup())

    @cache
    def read(schema: Schema) -> "DataFrame":
        if "model" in schema.columns:
            own = [of_condition(schema, samples).assign(model=name) for name, samples in conditions.items()]
            return concat([each for each in own if len(each)] or own[:1], ignore_index=True)
        frames = {name: samples[0].frame(schema) for name, samples in conditions.items()}
        # A table that describes the suites is taken from the first condition that has each.
        merged = concat(frames, names=["condition"]).reset_index(level=0)
        return merged[merged.condition == merged.groupby("suite").condition.transform("first")]

    made = {analysis for samples in conditions.values() for each in samples for analysis in each.analyses}
    return [
        section
        for each in ANALYSES
        if each in made and each.across_conditions
        for section in each.sections(read)
    ]


def _pooled_rows(schema: Schema, samples: Sequence[Results], seeds: Collection[int]) -> list[Row]:
    """A table of estimates, with the samples as replicates."""
    columns, measures = {}, dict[tuple[object, ...], list[Measure]]()
    for own, measure in (cell for each in samples for cell in each.cells(schema)):
        columns[key := tuple(value for name, value in own.items() if name != "size")] = own
        measures.setdefault(key, []).append(measure.of_seeds(seeds))
    return [
        Estimated(schema, columns[key], pooled(own, range(len(own)))).row for key, own in measures.items()
    ]


def _about(results: Results) -> Section:
    run = results.run
    facts = {
        "command": run.provenance.get("command"),
        "corpus fingerprint": run.results["corpus"]["fingerprint"][:16],
        **flatten(run.config.to_dict()),
    }
    rows = [[name, str(value)] for name, value in facts.items() if value is not None]
    folder = results.folder.name
    text = (
        f"The run's folder has every item's score as CSV under {folder}/, and each figure as PNG and PDF "
        f"under {folder}/figures/."
    )
    return Section("About this run", [text, Table("Every setting.", ["name", "value"], rows, 2, folded=True)])
