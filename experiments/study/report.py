"""What a study tells its reader: the plan before training, and then the page and the terminal's summary."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from experiments.analyses import ANALYSES
from experiments.benchmark.limit import Limit, needed_bytes, needed_flops
from experiments.evaluate import seed_warnings
from experiments.report import PUBLISHED
from experiments.results.findings import Findings
from experiments.results.folder import DerivedFolder
from experiments.results.methods import data_caveats, methods, open_choices
from experiments.results.page import Notice, Point, Section, Table, draw_plots, with_pictures, write_page
from experiments.results.summary import Summary, print_table
from experiments.results.tables import Row, grouped
from experiments.results.wording import MISSING, Notices, counted, joined, listed
from experiments.study.children import child_matrices
from experiments.study.inputs import Planned, slug_of
from experiments.study.plan import Plan
from experiments.study.running import Runner
from experiments.study.spec import name_of
from jaxchild.data.corpus import SYNTHETIC_NOTICE
from jaxchild.machine import usable_cores
from jaxchild.models.contract import LanguageModel
from jaxchild.runs.folder import REPORT
from jaxchild.training.hardware import Hardware

_WORDS_SHOWN, _EXAMPLES, _RUNS_UNFOLDED = 12, 10, 8
# The trainer reaches 50% to 80% of the limit on a CPU, and a step of a tiny network still takes this long.
_SHARE_OF_LIMIT = 0.6
_LEAST_CPU_SECONDS_PER_STEP = 2e-3


class StudyReport:
    """`notices` has the choice, the facts about the data and the test items, and what went wrong."""

    def __init__(self, runner: Runner, findings: Findings) -> None:
        self._runner, self._plan = runner, runner.plan
        choice = list(runner.choice.conclusions()) if runner.choice else []
        self.matrices = list(
            child_matrices([each.condition for each in self._plan.inputs.values()], findings)
        )
        self._summary = Summary(findings, choice + [each.conclusion for each in self.matrices])
        self._facts, self._cautions = [*self._plan.notices, *_data_caveats(self._plan)], [*_cautions(runner)]
        self.notices = [*choice, *self._facts, *self._cautions]
        corpora = [each.experiment.corpus for each in self._plan.runs]
        made_up = dict.fromkeys(corpus.name for corpus in corpora if corpus.synthetic)
        self._synthetic = f"{listed(made_up)}: {SYNTHETIC_NOTICE}" if made_up else ""

    def write(self, folder: DerivedFolder) -> None:
        """Write the page and its figures, unless every run failed or a library is lacking."""
        if not self._runner.standing:
            return
        plan, results, notices = self._plan, self._runner.results.values(), Notices()
        title = f"{plan.study.name} on {listed(dict.fromkeys(each.corpus_label for each in plan.runs))}"
        with notices.attempt("The report"):
            sections, figures = list(self._side_by_side()), folder.path / "figures"
            if "figures" not in plan.skip:
                folder.files += draw_plots(sections, figures, title, notices)
            skipped = [notice for each in results for notice in each.skipped if "--skip" not in notice]
            sections = with_pictures(sections, figures, folder.files)
            sections += _own_sections(self._runner) if plan.study.details else ()
            sections.append(Section("Skipped", list(dict.fromkeys(skipped + notices.skipped))))
            sections += [open_choices(each.run for each in results), _methods(self._runner)]
            write_page(folder.new_file(REPORT), title, sections)
        self._cautions += [each.replace("evaluate RUN", "study ...") for each in notices.skipped]

    def print(self, folder: DerivedFolder) -> None:
        console = self._runner.console
        self._summary.print(console)
        console.print()
        for notice in filter(None, [*self._facts, *self._cautions, self._synthetic]):
            console.print(f"Note. {notice}")
        console.print(f"Tables: {folder.path}")
        if folder.path / REPORT in folder.files:
            console.print(f"Report: {folder.path / REPORT}")

    def _side_by_side(self) -> Iterator[Section]:
        plan, summary, seeds = self._plan, self._summary, len(self._runner.seeds)
        is_trained = any(each.experiment.task for each in plan.runs)
        size = f"Each of our networks was trained from {counted(seeds, 'seeds')}." if is_trained else ""
        opening = summary.opening(joined([plan.study.description, size]), "conditions", self._synthetic)
        facts = Point("The data and the test items.", joined(self._facts)) if self._facts else None
        children = [block for each in self.matrices for block in each.blocks()]
        yield Section(
            "Summary", [*children[:1], *opening, *children[1:2], facts, *map(Notice, self._cautions)]
        )
        yield Section("The other models on every child", children[2:])
        tables = [*summary.tables(plan.study.detect), _size_table(plan, seeds)]
        files = "study.csv has every score, contrasts.csv every test, and runs/ each run's own report."
        yield Section("Scores and tests", [*tables, files])
        yield Section("What was removed", list(_removals(plan)))
        if plan.study.published:
            yield PUBLISHED
        made = {analysis for results in self._runner.results.values() for analysis in results.analyses}
        for analysis in (each for each in ANALYSES if each in made and each.across_conditions):
            yield from analysis.sections(summary.findings)


def print_plan(runner: Runner, hardware: Hardware) -> None:
    plan, console, seeds = runner.plan, runner.console, len(runner.seeds)
    if console.quiet:
        return
    print_table(_size_table(plan, seeds), console)
    console.print(
        f"On {hardware.description}, training from the start takes roughly "
        f"{_training_time(plan, seeds, hardware)} if no seed stops early. Evaluation adds to that."
    )
    removals = [removal_summary(runs[0]) for runs in plan.conditions.values() if runs[0].removed]
    for notice in removals + plan.notices:
        console.print(f"Note. {notice}")


def _training_time(plan: Plan, seeds: int, hardware: Hardware) -> timedelta:
    """From each step's FLOPs and bytes, at this device's measured rates."""
    if not (tasks := [each.experiment.task for each in plan.runs if each.experiment.task]):
        return timedelta()
    rates, seconds = Limit(tasks[0], hardware, seeds, roughly=True).measure(), 0.0
    for task in tasks:
        step = needed_flops(task) / rates["flops_per_second"] + needed_bytes(task) / rates["bytes_per_second"]
        step /= _SHARE_OF_LIMIT
        if hardware.local_device.platform == "cpu":
            step = max(step, _LEAST_CPU_SECONDS_PER_STEP / min(seeds, usable_cores()))
        seconds += step * task.most_steps * seeds
    return timedelta(minutes=math.ceil(seconds / 60))


def _size_table(plan: Plan, seeds: int) -> Table:
    rows = []
    for each in plan.runs:
        experiment, task = each.experiment, each.experiment.task
        sentences = experiment.corpus.sentences("train")
        counts = [len(sentences), sum(map(len, sentences)), len(each.removed), len(experiment.vocabulary)]
        counts += [task.parameters, seeds, task.most_steps] if task else []
        cells = [f"{count:,}" for count in counts] + ([] if task else [MISSING] * 3)
        rows.append([each.name, each.corpus_label, *cells])
    header = ["run", "corpus", "training utterances", "training tokens", "removed utterances", "vocabulary"]
    header += ["parameters", "seeds", "most steps"]
    return Table("The runs.", header, rows, 2, folded=len(rows) > _RUNS_UNFOLDED)


def removed_rows(planned: Planned) -> Iterator[Row]:
    for said, words in planned.removed:
        place = {"session": said.session, "speaker": said.speaker, "age_months": said.age_months}
        yield place | {"utterance": " ".join(said.tokens), "matched": " ".join(words)}


def removal_summary(planned: Planned) -> str:
    count, left = len(planned.removed), len(planned.experiment.corpus.split("train"))
    tokens = sum(len(said.tokens) for said, _ in planned.removed)
    text = (
        f"'{planned.name}' removes {count:,} utterances ({count / (count + left):.1%} of training, "
        f"{tokens:,} tokens), by {planned.condition.keys.removal}."
    )
    if unknown := sum(planned.condition.keys.is_unannotated(said) for said, _ in planned.removed):
        text += f" Of those, {unknown:,} lack the annotation, and go because they might match."
    if matched := Counter(word for _, words in planned.removed for word in words):
        commonest = (f"{word} ({times:,})" for word, times in matched.most_common(_WORDS_SHOWN))
        text += f" Matched most: {', '.join(commonest)}."
    if unheard := planned.unheard_words:
        text += f" It never hears: {listed(unheard, _WORDS_SHOWN + 1)}."
    return text


def _removals(plan: Plan) -> Iterator[str | Table]:
    """So that the author of a condition can see whether it removed the evidence that they meant."""
    for first, *_ in plan.conditions.values():
        if rows := [[row["utterance"], row["matched"]] for row in removed_rows(first)]:
            yield removal_summary(first)
            caption = f"Examples, evenly spaced. removed/{slug_of(first.name)}.csv has all."
            yield Table(caption, ["utterance", "matched"], rows[:: math.ceil(len(rows) / _EXAMPLES)], 2, True)


def _data_caveats(plan: Plan) -> Iterator[str]:
    """What was lost or assumed in reading. Each is said once, with the corpora of which it is true."""
    corpora: dict[str, dict[str, None]] = {}
    for first, *_ in plan.conditions.values():
        for caveat in data_caveats(first.experiment.corpus):
            corpora.setdefault(caveat, {})[first.corpus_label] = None
    count = len({each.corpus_label for each in plan.runs})
    for caveat, names in corpora.items():
        yield caveat if len(names) == count else f"{', '.join(names)}: {caveat}"


def _cautions(runner: Runner) -> Iterator[str]:
    yield from runner.choice.cautions() if runner.choice else ()
    for name, why in runner.failures.items():
        yield f"The condition '{name}' failed, and is left out. {why}"
    readers = (each.experiment for each in runner.standing if each.experiment.is_a(LanguageModel))
    if runner.plan.leads_with_bits:
        yield "Perplexities under different units are not comparable, so bits per word compare these runs."
    elif len({frozenset(each.vocabulary.words) for each in readers}) > 1:
        yield "Runs with different vocabularies have perplexities that are not comparable, and no contrast."
    for each in runner.standing:
        run, results = runner.run(each), runner.results.get(each.name)
        for warning in results.warnings if results else seed_warnings(run, "This run"):
            yield f"{each.name}: {warning}"
        if each.experiment.task and (extra := sorted(set(run.seeds) - set(runner.seeds))):
            yield f"{each.name} also has seeds {extra}. Only its own analyses and report count them."


def _own_sections(runner: Runner) -> Iterator[Section]:
    """The analyses that are not shown side by side, for each condition's first sample."""
    for name, runs in runner.plan.conditions.items():
        if results := runner.results.get(name):
            own = (each for each in results.analyses if not each.across_conditions)
            sections = (section for analysis in own for section in analysis.sections(results.findings))
            heading = f"{name} sample 1" if len(runs) > 1 else name
            for title, blocks in with_pictures(sections, results.folder / "figures", results.files):
                yield Section(f"{heading}: {title}", blocks)


def _methods(runner: Runner) -> Section:
    plan, statistics = runner.plan, []
    if len(plan.runs) > len(plan.conditions):
        statistics.append(
            "Where a condition had several samples, each sample's mean over seeds took the place of a seed, "
            "unless the seeds' means over samples gave a wider interval. The sizes above are those of the "
            "first sample. Samples were paired within one child's input."
        )
    if plan.study.choose:
        statistics.append("Only each model's best condition on validation saw any test item.")
    inputs = grouped(plan.conditions, lambda name: _input(plan.conditions[name]))
    design = [f"The input of {listed(names)} was {text}." for text, names in inputs.items()]
    design.append("Every condition on one child's input had the same held-out sets.")
    for each in plan.study.outsiders:
        source = f" ({each.source})" if isinstance(each.source, str) else ""
        design.append(f"{each.name}{source} was trained elsewhere, and read the sentences as written.")
    first = {each.name: runner.run(each) for each in runner.standing if each.name in plan.conditions}
    tests = [test for results in runner.results.values() for test in results.methods]
    return Section("Methods", [Point("Design.", joined(design)), *methods(first, tests, statistics)])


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
        text += f", less {len(runs[0].removed):,} utterances removed by {keys.removal}"
        if len(runs) > 1 and not runs[0].cut:
            text += f", drawn {len(runs)} times"
    if keys.add:
        text += f", plus {'all' if keys.add_count is None else keys.add_count} of {Path(keys.add).name}"
    if keys.rewrite:
        text += f", rewritten by '{name_of(keys.rewrite)}', as was the held-out speech but no other test"
    if keys.shared_vocabulary:
        return f"{text}, with one vocabulary for all such conditions"
    return f"{text}, with the whole split's vocabulary" if keys.by_age or keys.whole_vocabulary else text
