"""Assemble a run's report from its findings."""

from experiments.analysis.findings import Findings
from experiments.analysis.summary import headline, number
from experiments.analysis.systems import run_label
from experiments.analysis.tidy import where
from experiments.report.acquisition_section import acquisition_section
from experiments.report.embedding_sections import embeddings_section
from experiments.report.page import Block, Section, Table, write_page
from experiments.report.poster import CHOICES
from experiments.report.published import CAVEAT, FRANK, PUBLISHED, WANG
from experiments.report.sections import (
    cloze_section,
    comparison_section,
    losses_section,
    pair_sections,
    showing,
)
from experiments.report.srn_sections import (
    exact_section,
    objection_section,
    prediction_section,
    withheld_section,
)
from jaxchild.data.corpus import SPLITS, SYNTHETIC_NOTICE
from jaxchild.runs.run import Run
from jaxchild.settings import flatten

REPORT = "report.html"


def write_report(run: Run, findings: Findings, *, with_figures: bool = True) -> None:
    title = f"{run_label(run)} on {run.corpus.name}" + (" (SYNTHETIC)" if run.corpus.synthetic else "")
    if with_figures:
        with findings.attempt("Figures"):
            from experiments.report.figures import draw_figures

            findings.pictures = draw_figures(findings, title)
    tables, show = findings.tables, showing(findings.pictures)
    if not run.config.objective.scores_sentences:
        curves = show("curves", "Each seed's training. Its weights are those of its best validation epoch.")
        sections = [exact_section(tables, show), withheld_section(tables), Section("Learning", [curves])]
    else:
        summary = Table("Means over seeds, with the SD in brackets.", *headline(findings))
        sections = [
            Section("Summary", [summary, _seed_table(run, findings)]),
            prediction_section(tables, show),
            comparison_section(
                tables,
                show,
                "Does vision help?" if run.config.architecture.needs_images else "Other runs",
            ),
            losses_section(tables, show),
            cloze_section(tables),
            *pair_sections(tables, show),
            objection_section(tables),
            embeddings_section(tables, show),
            acquisition_section(tables, show),
        ]
    is_srn = run.config.architecture.generates_data
    sections += [
        Section("Skipped", findings.skipped),
        Section("Our choices", [CHOICES]) if is_srn else Section("Published figures", [CAVEAT, PUBLISHED]),
        _about(run, findings, FRANK if is_srn else WANG),
    ]
    write_page(run.path / REPORT, title, _notices(run, findings), sections)
    findings.files.append(run.path / REPORT)


def _notices(run: Run, findings: Findings) -> list[str]:
    notices = [SYNTHETIC_NOTICE] if run.corpus.synthetic else []
    if where(findings.tables["perplexity"], model=run_label(run), measure="pseudo-perplexity"):
        notices.append(
            "This model sees the words after each target, so its losses give a pseudo-perplexity. "
            "That is not comparable with the perplexity of an LSTM or of the baselines."
        )
    return notices + findings.warnings


def _seed_table(run: Run, findings: Findings) -> Table:
    tables, label = findings.tables, run_label(run)
    perplexities = where(tables["perplexity"], model=label, split="val")
    columns = {
        f"validation {perplexities[0]['measure']}": {
            row["seed"]: number(row["value"]) for row in perplexities
        }
    }
    accuracies = [
        *where(tables["cloze"], model=label, set="all"),
        *where(tables["pair_accuracy"], model=label, level="total"),
    ]
    for row in accuracies:
        columns.setdefault(f"{row.get('suite', 'cloze')} %", {})[row["seed"]] = number(
            100 * row["accuracy"], 1
        )
    best = {entry["seed"]: entry.get("best_epoch") for entry in run.results["seeds"]}
    rows = [
        [str(seed), str(best[seed] or "–"), *(values[seed] for values in columns.values())]
        for seed in run.seeds
    ]
    return Table("Each seed.", ["seed", "best epoch", *columns], rows, folded=len(rows) > 8)


def _about(run: Run, findings: Findings, source: str) -> Section:
    corpus, features = run.corpus, run.results["corpus"].get("features")
    facts = {
        "corpus": corpus.name,
        **{
            f"{split} split": f"{len(sentences):,} utterances, {sum(map(len, sentences)):,} tokens"
            for split in SPLITS
            for sentences in [corpus.sentences(split)]
        },
        "vocabulary": f"{len(run.vocabulary):,} words",
        "tokenizer": ", ".join(map(str, corpus.tokenizer.values())),
        "tags": corpus.tagger or "none",
        "corpus fingerprint": corpus.fingerprint[:16],
        **(
            {
                "image encoder": features["encoder"]["name"],
                "frames": f"{features['frames']:,}",
                "augmented views": features["augmented_views"],
            }
            if features
            else {}
        ),
        **flatten(run.config.to_dict()),
    }
    blocks: list[Block] = [
        f"The run's folder has every item's score as CSV under {findings.folder.name}/, and each figure as "
        f"PNG and PDF under {findings.folder.name}/figures/. The methods are those of {source}.",
        Table(
            "The corpus and the settings.",
            ["name", "value"],
            [[name, str(value)] for name, value in facts.items()],
            2,
        ),
    ]
    return Section("About this run", blocks)
