"""A study's page: what was found, its conditions side by side, each one's own results, and the methods."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from experiments.analyses import ANALYSES
from experiments.report import PUBLISHED, methods_of, open_choices
from experiments.results.folder import DerivedFolder
from experiments.results.notices import Notices
from experiments.results.page import (
    Block,
    Notice,
    Point,
    Section,
    Table,
    draw_plots,
    with_pictures,
    write_page,
)
from experiments.results.summary import Summary
from experiments.results.wording import MISSING, counted, joined, listed
from experiments.study.inputs import Planned
from experiments.study.plan import Plan
from experiments.study.running import Runner
from experiments.study.selection import described, is_unannotated
from jaxchild.data.corpus import SYNTHETIC_NOTICE
from jaxchild.runs.folder import REPORT

_WORDS_SHOWN = 12
_EXAMPLES = 10
_RUNS_UNFOLDED = 8


def write_study_report(
    runner: Runner,
    folder: DerivedFolder,
    summary: Summary,
    facts: Sequence[str],
    cautions: Sequence[str],
    with_figures: bool,
) -> Path | None:
    """`facts` describe the data and the design, and `cautions` say what went wrong. None if a library is lacking."""
    plan, study, notices = runner.plan, runner.plan.study, Notices()
    title = f"{study.name}: " + ", ".join(dict.fromkeys(each.corpus_label for each in plan.runs))
    made_up = dict.fromkeys(corpus.name for each in plan.runs if (corpus := each.experiment.corpus).synthetic)
    made = {analysis for results in runner.results.values() for analysis in results.analyses}
    with notices.attempt("The report"):
        opening = [
            *summary.opening(
                _introduction(runner),
                "conditions",
                f"{listed(made_up)}: {SYNTHETIC_NOTICE}" if made_up else "",
            ),
            Point("The data and the test items.", joined(facts)) if facts else None,
            *map(Notice, cautions),
        ]
        tables: list[Block] = [*summary.tables(study.detect), size_table(plan, len(runner.seeds))]
        tables.append("study.csv has every score, contrasts.csv every test, and runs/ each run's own report.")
        sections = [Section("Summary", opening), Section("Scores and tests", tables), _removed_section(plan)]
        sections += [PUBLISHED] if study.published else []
        for analysis in (each for each in ANALYSES if each in made and each.across_conditions):
            sections += analysis.sections(summary.findings)
        figures = draw_plots(sections, folder.path / "figures", title, notices) if with_figures else []
        folder.files += figures
        sections = with_pictures(sections, folder.path / "figures", figures)
        skipped = [
            notice for each in runner.results.values() for notice in each.skipped if "--skip" not in notice
        ]
        sections += [
            *(_own_sections(runner) if study.details else ()),
            Section("Skipped", list(dict.fromkeys(skipped + notices.skipped))),
            open_choices(each.run for each in runner.results.values()),
            Section("Methods", _methods(runner)),
        ]
        write_page(path := folder.new_file(REPORT), title, sections)
        return path
    return None


def size_table(plan: Plan, seeds: int) -> Table:
    rows = []
    for each in plan.runs:
        experiment, task = each.experiment, each.experiment.task
        sentences = experiment.corpus.sentences("train")
        sizes = (len(sentences), sum(map(len, sentences)), len(each.removed), len(experiment.vocabulary))
        work = (
            [f"{count:,}" for count in (task.parameters, seeds, task.most_steps)] if task else [MISSING] * 3
        )
        rows.append([each.name, each.corpus_label, *(f"{size:,}" for size in sizes), *work])
    header = ["run", "corpus", "training utterances", "training tokens", "removed utterances", "vocabulary"]
    return Table(
        "The runs.", [*header, "parameters", "seeds", "most steps"], rows, 2, len(rows) > _RUNS_UNFOLDED
    )


def removed_rows(planned: Planned) -> Iterator[dict[str, Any]]:
    for said, words in planned.removed:
        place = {"session": said.session, "speaker": said.speaker, "age_months": said.age_months}
        yield place | {"utterance": " ".join(said.tokens), "matched": " ".join(words)}


def removal_summary(planned: Planned) -> str:
    count, left = len(planned.removed), len(planned.experiment.corpus.split("train"))
    tokens = sum(len(said.tokens) for said, _ in planned.removed)
    text = (
        f"'{planned.name}' removes {count:,} utterances ({count / (count + left):.1%} of training, "
        f"{tokens:,} tokens), by {described(planned.condition.keys)}."
    )
    if unknown := sum(is_unannotated(said, planned.condition.keys) for said, _ in planned.removed):
        text += f" Of those, {unknown:,} lack the annotation, and go because they might match."
    if matched := Counter(word for _, words in planned.removed for word in words):
        commonest = (f"{word} ({times:,})" for word, times in matched.most_common(_WORDS_SHOWN))
        text += f" Matched most: {', '.join(commonest)}."
    if unheard := planned.unheard_words:
        text += f" It never hears: {listed(unheard, _WORDS_SHOWN + 1)}."
    return text


def _removed_section(plan: Plan) -> Section:
    """So that the author of a condition can see whether it removed the evidence that they meant."""
    blocks: list[Block] = []
    for first, *_ in plan.conditions.values():
        if rows := list(removed_rows(first)):
            examples = rows[:: -(-len(rows) // _EXAMPLES)]
            caption = f"Examples, evenly spaced. removed/{first.slug}.csv has all."
            cells = [[row["utterance"], row["matched"]] for row in examples]
            blocks += [
                removal_summary(first),
                Table(caption, ["utterance", "matched"], cells, 2, folded=True),
            ]
    return Section("What was removed", blocks)


def _introduction(runner: Runner) -> str:
    plan, trained = runner.plan, any(each.experiment.task for each in runner.plan.runs)
    seeds = f", and each network was trained from {counted(len(runner.seeds), 'seeds')}" if trained else ""
    return joined([plan.study.description, f"The study has {counted(len(plan.names), 'conditions')}{seeds}."])


def _own_sections(runner: Runner) -> Iterator[Section]:
    """The analyses that are not shown side by side, for each condition's first sample, with that run's pictures."""
    for name, runs in runner.plan.conditions.items():
        if results := runner.results.get(name):
            own = (each for each in results.analyses if not each.across_conditions)
            sections = (section for analysis in own for section in analysis.sections(results.findings))
            heading = f"{name} sample 1" if len(runs) > 1 else name
            for title, blocks in with_pictures(sections, results.folder / "figures", results.files):
                yield Section(f"{heading}: {title}", blocks)


def _methods(runner: Runner) -> list[Point]:
    plan, statistics, inputs = runner.plan, [], dict[str, list[str]]()
    if len(plan.runs) > len(plan.conditions):
        statistics.append(
            "Where a condition had several samples, each sample's mean over seeds took the place of a seed, "
            "unless the seeds' means over samples gave a wider interval. The sizes above are those of the "
            "first sample. Samples were paired within one child's input."
        )
    if plan.study.choose:
        statistics.append("Only the condition with the lowest mean validation loss saw any test item.")
    for name, runs in plan.conditions.items():
        inputs.setdefault(_input(runs), []).append(name)
    design = [f"The input of {listed(names)} was {text}." for text, names in inputs.items()]
    design.append("Every condition on one child's input had the same held-out sets.")
    first = {each.name: runner.run(each) for each in runner.standing if each.name in plan.conditions}
    return [Point("Design.", joined(design)), *methods_of(first, list(runner.results.values()), statistics)]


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
        if len(runs) > 1 and not runs[0].cut:
            text += f", drawn {len(runs)} times"
    return f"{text}, with the whole split's vocabulary" if keys.by_age or keys.whole_vocabulary else text
