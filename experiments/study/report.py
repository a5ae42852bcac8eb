"""A study's page: its conditions side by side, then each one's own results, and the methods."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from experiments.analysis_tools.blocks import Block, Plot, Section, Table
from experiments.analysis_tools.results import Results
from experiments.report.methods import STATISTICS, methods_section
from experiments.report.page import write_page
from experiments.report.plots import drawn, picture_files
from experiments.report.published import CAVEAT, CHOICES, PUBLISHED, follows_the_poster
from experiments.report.run_report import side_by_side, stored_sections
from experiments.study.estimate import size_table
from experiments.study.figure import draw_conditions, panels_of
from experiments.study.folder import StudyFolder
from experiments.study.inputs import Planned
from experiments.study.plan import Plan
from experiments.study.removal import described
from experiments.study.removed import removed_section
from experiments.study.running import Runner
from experiments.study.scores import Score
from experiments.study.summary import contrasts_table, means_table
from experiments.study.tables import Row
from jaxchild.data.corpus import SYNTHETIC_NOTICE
from jaxchild.runs.folder import REPORT
from jaxchild.runs.run import load_run

_FIGURE = (
    "Each condition's mean and interval. Only scores on the same items, and perplexities under the same "
    "vocabulary, share a panel, so samples with vocabularies of their own have none for perplexity. The "
    "baseline is counted on that condition's own input."
)


def write_study_report(
    runner: Runner,
    folder: StudyFolder,
    scores: Sequence[Score],
    tables: Mapping[str, Sequence[Row]],
    found: Mapping[str, Results],
    notices: Sequence[str],
    with_figures: bool,
) -> Path:
    plan, study = runner.plan, runner.plan.study
    title = f"{study.name}: " + ", ".join(dict.fromkeys(each.corpus_label for each in plan.runs))
    samples = {
        name: own
        for name, runs in plan.conditions.items()
        if (own := [found[each.name] for each in runs if each.name in found])
    }
    # A condition's own analyses are those of its first sample, and are headed so.
    first = {
        name + " sample 1" * (len(runs) > 1): found[name]
        for name, runs in plan.conditions.items()
        if name in found
    }
    sections = [
        Section("Summary", list(_summary(runner, scores, tables))),
        removed_section(plan),
        Section("Published figures", [CAVEAT, PUBLISHED] if study.published else []),
        *side_by_side(samples, runner.seeds),
    ]
    if with_figures:
        sections = drawn(sections, folder.path / "figures", title)
        folder.files += picture_files(sections)
    for name, results in first.items() if study.details else ():
        sections += [Section(f"{name}: {each.title}", each.blocks) for each in stored_sections(results)]
    skipped = (notice for results in found.values() for notice in results.skipped if "--skip" not in notice)
    is_poster = any(follows_the_poster(each.experiment.config) for each in plan.runs)
    sections += [
        Section("Skipped", list(dict.fromkeys(skipped))),
        Section("Our choices", [CHOICES] * is_poster),
        _methods(runner, found),
    ]
    corpora = (each.experiment.corpus for each in plan.runs)
    made_up = ", ".join(dict.fromkeys(corpus.name for corpus in corpora if corpus.synthetic))
    synthetic = [f"{made_up}: {SYNTHETIC_NOTICE}"] * bool(made_up)
    write_page(path := folder.new_file(REPORT), title, [*synthetic, *notices], sections)
    return path


def _summary(runner: Runner, scores: Sequence[Score], tables: Mapping[str, Sequence[Row]]) -> Iterator[Block]:
    plan = runner.plan
    yield plan.study.description
    if panels := panels_of(scores):
        draw = partial(draw_conditions, panels=panels, order=list(plan.conditions))
        yield Plot("conditions", "conditions", _FIGURE, draw)
    for headline in (True, False):
        yield means_table(tables["summary"], headline)
        yield contrasts_table(plan, tables["contrasts"], headline)
    yield Table("The runs.", *size_table(plan, len(runner.seeds)), 2, folded=len(plan.runs) > 8)
    yield "study.csv has every score, contrasts.csv every test, and runs/ each run's own report."


def _methods(runner: Runner, found: Mapping[str, Results]) -> Section:
    plan = runner.plan
    first = [each for each in runner.standing if each.name in plan.conditions]
    statistics = [
        STATISTICS,
        "The contrasts on the summary's measures were one family, and all others a second.",
    ]
    if len(plan.runs) > len(plan.conditions):
        statistics.append(
            "Where a condition had several samples, each sample's mean over seeds took the place of a seed, "
            "unless the seeds' means over samples gave a wider interval. The sizes above are those of the "
            "first sample. Samples were paired within one child's input."
        )
    if plan.study.choose:
        statistics.append("Only the condition with the lowest mean validation loss saw any test item.")
    runs = [load_run(runner.run_folder(each)) for each in first]
    section = methods_section(runs, list(found.values()), " ".join(statistics), [each.name for each in first])
    return Section(section.title, [_design(plan), *section.blocks])


def _design(plan: Plan) -> str:
    groups: dict[str, list[str]] = {}
    for name, runs in plan.conditions.items():
        groups.setdefault(_input(runs), []).append(name)
    sentences = [f"The input of {', '.join(names)} was {text}." for text, names in groups.items()]
    return " ".join(
        ["Design.", *sentences, "Every condition on one child's input had the same held-out sets."]
    )


def _input(runs: Sequence[Planned]) -> str:
    keys, text = runs[0].condition.keys, "the training split"
    if keys.by_age:
        oldest = "on" if keys.max_age is None else f"to {keys.max_age:g}"
        text += f" from month {keys.min_age or 0:g} {oldest}"
    if runs[0].cut:
        tokens = max(sum(map(len, each.experiment.corpus.sentences("train"))) for each in runs)
        count = "a random sample" if len(runs) == 1 else f"{len(runs)} random samples"
        text = f"{count} of whole utterances from {text}, of about {round(tokens, -2):,} tokens"
    if runs[0].removed:
        text += f", less {len(runs[0].removed):,} utterances removed by {described(keys)}"
        text += f", drawn {len(runs)} times" * (len(runs) > 1 and not runs[0].cut)
    return text + ", with the whole split's vocabulary" * (keys.by_age or keys.whole_vocabulary)
