"""A run's finished evaluation, as Python, the page and the terminal show it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from rich.console import Console

from experiments.analyses import ANALYSES
from experiments.analyses.training import kept_epochs
from experiments.results.findings import Findings, Pairing
from experiments.results.measures import COMPARED, OWN, TO_BEAT, Measure, read_measures
from experiments.results.methods import methods, seed_statuses
from experiments.results.notices import Notices
from experiments.results.page import Notice, Point, Section, Table, draw_plots, with_pictures, write_page
from experiments.results.summary import Summary, print_table
from experiments.results.tables import Tables
from experiments.results.wording import MISSING, counted, joined, number
from jaxchild.data.corpus import SYNTHETIC_NOTICE
from jaxchild.models.contract import LanguageModel, Transducer
from jaxchild.runs.folder import EVALUATION, REPORT
from jaxchild.runs.run import Run
from jaxchild.settings import flatten

MEASURES_FILE = "measures.npz"
_SEEDS_UNFOLDED = 8
PUBLISHED = Section(
    "Published figures",
    [
        "These are context, not targets. They come from another child, with another vocabulary (2,350 "
        "words), other tags and so other clozes and pairs. BabyBERTa was trained on AO-CHILDES, the input "
        "of many children.",
        Table(
            "Wang et al. (2023), on SAYCam-S. The Zorro row, RSA and two cloze figures are from the authors' "
            "saved outputs.",
            ("", "unigram", "bigram", "CBOW", "LSTM", "captioning LSTM", "BabyBERTa"),
            [
                ("validation perplexity", "–", "–", "22.20 (pseudo)", "24.80", "22.10", "–"),
                ("cloze % (majority 64.84)", "–", "–", "91.20", "97.95", "97.83", "–"),
                ("robustness set %", "–", "–", "90.35", "97.44", "97.42", "–"),
                ("Zorro %, the paper's protocol", "52.6", "68.4", "64.6", "71.5", "71.9", "86.1"),
                ("RSA with the LSTM, on nouns and verbs", "–", "–", "0.71", "–", "0.82", "–"),
            ],
        ),
    ],
)


class Results(Tables):
    """A mapping from each table's name to its rows, which are dictionaries. A missing cell is None.

    Attributes:
        run: the run that was evaluated.
        label: its name in the tables' `model` column.
        metrics: for each seed, what the evaluation added to `results.json`.
        warnings, skipped: the report's cautions, and what was left out and why.
        caveats: what was lost or assumed in reading the corpus, and how it was split.
        analyses: the analyses that were made.
        report: the page, or None if a library for it is lacking.

    Example:
        >>> results.frame("pair_accuracy")
    """

    def __init__(self, run: Run, manifest: Mapping[str, Any], findings: Findings | None = None) -> None:
        super().__init__(run.path / EVALUATION, manifest["tables"])
        self.run, self.label = run, run.label
        self.metrics: dict[int, dict[str, float | None]] = dict(manifest["metrics"])
        self.warnings: list[str] = manifest["warnings"]
        self.caveats: list[str] = manifest["caveats"]
        self.skipped: list[str] = manifest["skipped"]
        self.files = [run.path / name for name in manifest["files"]]
        self.report = run.path / REPORT if REPORT in manifest["files"] else None
        self.analyses = [each for each in ANALYSES if each.name in manifest["analyses"]]
        self.findings = findings or run_findings(read_measures(self.folder / MEASURES_FILE))
        self.findings.frame = cache(self.frame)

    @property
    def measures(self) -> dict[str, Measure]:
        """The run's own scores by seed and item, by metric."""
        return self._by_model.get(self.label, {})

    @property
    def baselines(self) -> dict[str, dict[str, Measure]]:
        """The other models' measures, by name and metric."""
        return {name: own for name, own in self._by_model.items() if name != self.label}

    @cached_property
    def _by_model(self) -> dict[str, dict[str, Measure]]:
        found: dict[str, dict[str, Measure]] = {}
        for each in self.findings.measures:
            if each.metric:
                found.setdefault(each.model, {})[each.metric] = each
        return found

    @cached_property
    def summary(self) -> Summary:
        conclusions = [analysis.conclusion(self.findings) for analysis in self.analyses]
        return Summary(self.findings, conclusions, f"the {self.run.config.label.partition(' (')[0]}")


def run_findings(measures: Sequence[Measure]) -> Findings:
    """A run's report is the study of that run against its baseline and the compared models."""
    own = dict.fromkeys(each.model for each in measures if each.role == OWN)
    references = dict.fromkeys(
        each.model for role in (TO_BEAT, COMPARED) for each in measures if each.role == role
    )
    return Findings(measures, [Pairing(model, reference) for model in own for reference in references])


def write_report(results: Results, notices: Notices, *, with_figures: bool) -> list[Path]:
    """Write the page and its figures, and return their files. What cannot be made goes to `notices`."""
    run, findings, files = results.run, results.findings, []
    corpus, figures = run.results["corpus"], results.folder / "figures"
    title = f"{results.label} on {corpus_label(corpus['name'], corpus['synthetic'])}"
    with notices.attempt("The report"):
        opening = [
            *results.summary.opening(
                _introduction(run), "summary", SYNTHETIC_NOTICE if corpus["synthetic"] else ""
            ),
            Point("The data.", joined(results.caveats)) if results.caveats else None,
            *map(Notice, results.warnings),
        ]
        sections = [
            Section("Summary", opening),
            Section("Scores and tests", [*results.summary.tables(), _seed_table(results)]),
            *(section for analysis in results.analyses for section in analysis.sections(findings)),
        ]
        if with_figures:
            files += draw_plots(sections, figures, title, notices)
        sections += [Section("Skipped", notices.skipped), open_choices([run])]
        if run.is_a(LanguageModel) and not run.config.is_generated:
            sections.append(PUBLISHED)
        # A run that is shared without its corpus keeps what its last evaluation said of it.
        kept = [] if run.has_corpus or not results.caveats else [Point("Data.", joined(results.caveats))]
        sections += [
            Section("Methods", [*kept, *methods_of({results.label: run}, [results])]),
            _about(results),
        ]
        write_page(run.path / REPORT, title, with_pictures(sections, figures, files))
        files.append(run.path / REPORT)
    return files


def corpus_label(name: str, is_synthetic: bool) -> str:
    return f"{name} (SYNTHETIC)" if is_synthetic else name


def methods_of(
    runs: Mapping[str, Run], evaluated: Sequence[Results], statistics: Iterable[str] = ()
) -> list[Point]:
    made = [(analysis, results.findings) for results in evaluated for analysis in results.analyses]
    sources = (source for analysis, findings in made for source in analysis.cite(findings))
    return methods(runs, (analysis.method for analysis, _ in made), sources, statistics)


def open_choices(runs: Iterable[Run]) -> Section:
    """What we chose where the source of a model leaves it open."""
    rows = dict.fromkeys(row for run in runs for row in run.config.architecture.open_choices)
    caption = (
        "The poster gives the units, the batch, the initial weights, the numbers of examples and updates, "
        "and cross-entropy through time. These choices are ours."
    )
    return Section("Our choices", [Table(caption, ("choice", "the presets"), list(rows), 2)])


def print_results(results: Results, console: Console) -> None:
    results.summary.print(console)
    # Without pandas there is no report either, and its notice says what to install.
    with suppress(ModuleNotFoundError):
        for block in (block for each in results.analyses for block in each.console(results.findings)):
            if isinstance(block, str):
                console.print(f"\n{block}")
            else:
                print_table(block, console)
    console.print()
    for notice in [*results.caveats, *results.warnings]:
        console.print(f"Note. {notice}")
    for notice in results.skipped:
        console.print(f"Skipped. {notice}".replace("evaluate RUN", f"evaluate {results.run.path}"))
    console.print(f"Tables: {results.folder}")
    if results.report:
        console.print(f"Report: {results.report}")


def training_table(run: Run) -> Table:
    """Each seed's perplexities, or the validation loss of a model that has none."""
    corpus, entries, statuses = run.results["corpus"], run.results["seeds"], seed_statuses(run)
    if run.is_a(LanguageModel) or run.is_a(Transducer):
        measure, metrics = (
            run.config.objective.measure,
            {"validation": "val_perplexity", "test": "test_perplexity"},
        )
        columns = {title: [each["metrics"].get(name) for each in entries] for title, name in metrics.items()}
    else:
        kept = kept_epochs(run)
        measure, columns = (
            "loss",
            {"validation": [kept.get(each["seed"], {}).get("val_loss") for each in entries]},
        )
    rows, finished = [], []
    for entry, *scores in zip(entries, *columns.values(), strict=True):
        if entry["status"] == "diverged":
            entry, scores = entry | {"best_epoch": None}, [None] * len(scores)
        elif entry["status"] != "training" and scores[0] is not None:
            finished.append(scores)
        seed = entry["seed"]
        rows.append([str(seed), statuses[seed], str(entry["best_epoch"] or MISSING), *map(number, scores)])
    if known := [[score for score in column if score is not None] for column in zip(*finished, strict=True)]:
        covered = f"{len(finished)} of {len(entries)} seeds"
        rows.append(["mean", covered, "", *(number(fmean(own) if own else None) for own in known)])
        rows.append(["SD", "", "", *(number(stdev(own) if len(own) > 1 else None) for own in known)])
    caption = f"{run.config.name} on {corpus_label(corpus['name'], corpus['synthetic'])}: {measure}"
    return Table(caption, ["seed", "status", "epoch kept", *columns], rows, 2)


def _introduction(run: Run) -> str:
    corpus, seeds = run.results["corpus"], counted(len(run.seeds), "seeds")
    data = f"{corpus['utterances']['train']:,} {'examples' if run.is_a(Transducer) else 'utterances'}"
    how = f"trained, from {seeds}," if run.config.train else "counted"
    return f"The {run.config.label} was {how} on {data} of {corpus['name']}, and tested on new ones."


def _seed_table(results: Results) -> Table:
    measures = [each for each in results.measures.values() if each.headline and each.seeds]
    values = [dict(zip(each.seeds, each.values.tolist(), strict=True)) for each in measures]
    statuses = seed_statuses(results.run)
    rows = [
        [
            str(entry["seed"]),
            statuses[entry["seed"]].replace("max_", "out of "),
            str(entry["best_epoch"] or MISSING),
            *(each.text(own.get(entry["seed"])) for each, own in zip(measures, values, strict=True)),
        ]
        for entry in (results.run.results["seeds"] if measures else ())
    ]
    header = ["seed", "training", "epoch kept", *(each.label for each in measures)]
    return Table("Each seed. Accuracies are in percent.", header, rows, 2, folded=len(rows) > _SEEDS_UNFOLDED)


def _about(results: Results) -> Section:
    run = results.run
    facts = {
        "command": run.provenance.get("command"),
        "corpus fingerprint": run.results["corpus"]["fingerprint"][:16],
        **flatten(run.config.to_dict()),
    }
    rows = [[name, str(value)] for name, value in facts.items() if value is not None]
    text = (
        f"The run's folder has every item's score as CSV under {EVALUATION}/, and each figure as PNG and PDF "
        f"under {EVALUATION}/figures/."
    )
    return Section("About this run", [text, Table("Every setting.", ["name", "value"], rows, 2, folded=True)])
