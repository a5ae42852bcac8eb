"""A run's finished evaluation, as Python, the page and the terminal show it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from rich.console import Console

from experiments.analyses import ANALYSES
from experiments.analyses.contract import takes_english_tests
from experiments.analyses.training import kept_epochs
from experiments.results.findings import Findings, Pairing
from experiments.results.measures import COMPARED, OWN, TO_BEAT, UNTRAINED, Measure, read_measures
from experiments.results.methods import Method, methods, open_choices, seed_statuses
from experiments.results.page import Notice, Point, Section, Table, draw_plots, with_pictures, write_page
from experiments.results.summary import Summary, print_table
from experiments.results.tables import Tables, grouped
from experiments.results.wording import MISSING, Notices, counted, joined, number
from jaxchild.config import data_settings
from jaxchild.data.corpus import GET_MORPHOLOGY, SYNTHETIC_NOTICE, corpus_label
from jaxchild.models.contract import LanguageModel, Transducer
from jaxchild.runs.folder import EVALUATION, REPORT
from jaxchild.runs.run import Run
from jaxchild.settings import flatten

MEASURES_FILE = "measures.npz"
_SEEDS_UNFOLDED = 8
_FROM_ELSEWHERE = "A model from elsewhere stands beside it, and may have learned from far more text."
# For each pattern that several notices of skipped tests match, the one reason that stands for them all.
_REASONS = {
    "English|^Animacy: Give": "Their items are English. The report says how to give your own.",
    "no word classes|needs tags|to make pairs from": f"They need tags or morphology. {GET_MORPHOLOGY}",
}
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
        measures: the run's own scores by seed and item, by metric.
        baselines: the other models' measures, by name and metric.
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
        self._outsiders: list[Method] = manifest["outsiders"]
        self.files = [run.path / name for name in manifest["files"]]
        self.report = run.path / REPORT if REPORT in manifest["files"] else None
        self.analyses = [each for each in ANALYSES if each.name in manifest["analyses"]]
        self.findings = findings or run_findings(read_measures(self.folder / MEASURES_FILE))
        self.findings.frame = cache(self.frame)
        named = grouped((each for each in self.findings.measures if each.metric), lambda each: each.model)
        self.baselines = {model: {each.metric: each for each in own} for model, own in named.items()}
        self.measures = self.baselines.pop(self.label, {})

    @property
    def methods(self) -> list[Method]:
        own = [(each.methods(self.findings), each.cite(self.findings)) for each in self.analyses]
        return own + self._outsiders

    @cached_property
    def summary(self) -> Summary:
        conclusions = [analysis.conclusion(self.findings) for analysis in self.analyses]
        return Summary(self.findings, conclusions, f"the {self.run.config.label.partition(' (')[0]}")


def run_findings(measures: Sequence[Measure]) -> Findings:
    """A run's report is the study of that run against its baseline and the compared models."""
    own = dict.fromkeys(each.model for each in measures if each.role == OWN)
    references = dict.fromkeys(
        each.model for role in (TO_BEAT, COMPARED, UNTRAINED) for each in measures if each.role == role
    )
    return Findings(measures, [Pairing(model, reference) for model in own for reference in references])


def write_report(results: Results, notices: Notices, *, with_figures: bool) -> list[Path]:
    """Write the page and its figures, and return their files. What cannot be made goes to `notices`."""
    run, summary, files = results.run, results.summary, []
    title, figures = f"{results.label} on {source_of(run)}", results.folder / "figures"
    synthetic = SYNTHETIC_NOTICE if run.results["corpus"]["synthetic"] else ""
    caveats = joined(results.caveats)
    with notices.attempt("The report"):
        elsewhere = _FROM_ELSEWHERE if results._outsiders else ""
        opening = summary.opening(joined([_introduction(run), elsewhere]), "summary", synthetic)
        opening += [Point("The data.", caveats) if caveats else None, *map(Notice, results.warnings)]
        sections = [
            Section("Summary", opening),
            Section("Scores and tests", [*summary.tables(), _seed_table(results)]),
            *(section for analysis in results.analyses for section in analysis.sections(results.findings)),
        ]
        if with_figures:
            files += draw_plots(sections, figures, title, notices)
        sections += [Section("Skipped", notices.skipped), open_choices([run])]
        if run.is_a(LanguageModel) and not run.config.is_generated:
            sections.append(PUBLISHED)
        # A run that is shared without its corpus keeps what its last evaluation said of it.
        kept = Point("Data.", caveats) if caveats and not run.has_corpus else None
        paragraphs = [kept, *methods({results.label: run}, results.methods)]
        sections += [Section("Methods", paragraphs), _about(results)]
        write_page(run.path / REPORT, title, with_pictures(sections, figures, files))
        files.append(run.path / REPORT)
    return files


def source_of(run: Run) -> str:
    return corpus_label(run.results["corpus"]["name"], run.results["corpus"]["synthetic"])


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
    for notice in results.skipped if takes_english_tests(results.run) else _folded(results.skipped):
        console.print(f"Skipped. {notice}".replace("evaluate RUN", f"evaluate {results.run.path}"))
    console.print(f"Tables: {results.folder}")
    if results.report:
        console.print(f"Report: {results.report}")


def _folded(skipped: Sequence[str]) -> Iterator[str]:
    """In another language many tests are skipped for one reason. The terminal says it once."""
    reasons = grouped(skipped, lambda each: next((why for why in _REASONS if re.search(why, each)), ""))
    yield from reasons.pop("", ())
    for pattern, own in reasons.items():
        yield f"{'; '.join(each.partition(': ')[0] for each in own)}: {_REASONS[pattern]}"


def training_table(run: Run) -> Table:
    """Each seed's perplexities, or the validation loss of a model that has none."""
    entries = [each for each in run.results["seeds"] if each["status"] != "diverged"]
    if run.is_a(LanguageModel) or run.is_a(Transducer):
        measure, columns = run.config.objective.measure, {}
        for title, metric in {"validation": "val_perplexity", "test": "test_perplexity"}.items():
            columns[title] = {each["seed"]: each["metrics"].get(metric) for each in entries}
    else:
        kept = kept_epochs(run)
        losses = {each["seed"]: kept.get(each["seed"], {}).get("val_loss") for each in entries}
        measure, columns = "loss", {"validation": losses}
    seeds = _seed_cells(run)
    rows = [[*cells, *(number(own.get(seed)) for own in columns.values())] for seed, cells in seeds.items()]
    stopped = (each["seed"] for each in entries if each["status"] != "training")
    if finished := [seed for seed in stopped if columns["validation"][seed] is not None]:
        known = [[own[seed] for seed in finished if own[seed] is not None] for own in columns.values()]
        covered = f"{len(finished)} of {len(seeds)} seeds"
        rows.append(["mean", covered, "", *(number(fmean(own) if own else None) for own in known)])
        rows.append(["SD", "", "", *(number(stdev(own) if len(own) > 1 else None) for own in known)])
    caption = f"{run.config.name} on {source_of(run)}: {measure}"
    return Table(caption, ["seed", "status", "epoch kept", *columns], rows, 2)


def _seed_cells(run: Run) -> dict[int, list[str]]:
    """How each seed's row of a table starts: its number, how its training ended, and the epoch kept."""
    entries, statuses = run.results["seeds"], seed_statuses(run).items()
    epochs = {each["seed"]: each["best_epoch"] for each in entries if each["status"] != "diverged"}
    return {seed: [str(seed), status, str(epochs.get(seed) or MISSING)] for seed, status in statuses}


def _introduction(run: Run) -> str:
    corpus, seeds = run.results["corpus"], counted(len(run.seeds), "seeds")
    data = f"{corpus['utterances']['train']:,} {'examples' if run.is_a(Transducer) else 'utterances'}"
    how = f"trained, from {seeds}," if run.config.train else "counted"
    return f"The {run.config.label} was {how} on {data} from ‘{corpus['name']}’, and tested on held-out ones."


def _seed_table(results: Results) -> Table:
    measures = [each for each in results.measures.values() if each.headline and each.seeds]
    values = [dict(zip(each.seeds, each.values.tolist(), strict=True)) for each in measures]
    rows = []
    for seed, (name, status, epoch) in _seed_cells(results.run).items() if measures else ():
        scores = (each.text(own.get(seed)) for each, own in zip(measures, values, strict=True))
        rows.append([name, status.replace("max_", "out of "), epoch, *scores])
    header = ["seed", "training", "epoch kept", *(each.label for each in measures)]
    return Table("Each seed. Accuracies are in percent.", header, rows, 2, folded=len(rows) > _SEEDS_UNFOLDED)


def _about(results: Results) -> Section:
    run = results.run
    facts = {
        "command": run.provenance.get("command"),
        "corpus fingerprint": run.results["corpus"]["fingerprint"][:16],
        **flatten(run.config.to_dict()),
    }
    # The stems and endings that `model.spelling` found would fill pages.
    facts |= {name: None for name in data_settings(run.config.architecture) if isinstance(facts[name], str)}
    rows = [[name, str(value)] for name, value in facts.items() if value is not None]
    text = (
        f"The run's folder has every item's score as CSV under {EVALUATION}/, and each figure as PNG and PDF "
        f"under {EVALUATION}/figures/."
    )
    return Section("About this run", [text, Table("Every setting.", ["name", "value"], rows, 2, folded=True)])
