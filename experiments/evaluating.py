"""The order of an evaluation: which analyses a run gets, then its tables, metrics and report."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from experiments.analysis.acquisition import analyse_acquisition
from experiments.analysis.cloze import analyse_blank, analyse_cloze
from experiments.analysis.comparison import analyse_comparisons
from experiments.analysis.embeddings import analyse_embeddings
from experiments.analysis.findings import Findings
from experiments.analysis.losses import analyse_losses
from experiments.analysis.objection import analyse_objection
from experiments.analysis.pairs import analyse_pairs, suites_at_hand
from experiments.analysis.prediction import analyse_prediction, has_withheld_questions
from experiments.analysis.request import PUBLIC_SUITES, Request
from experiments.analysis.systems import baseline_systems, run_label, seed_systems, seed_warnings
from experiments.analysis.transformations import add_corpus_statistics, analyse_transformations
from experiments.report import write_report
from jaxchild.errors import InputError, unknown_name
from jaxchild.locking import run_lock
from jaxchild.runs.run import Run, load_run

PARTS = ("cloze", "pairs", "embeddings", "objection", "figures")


def check_parts(skip: Collection[str]) -> None:
    for part in skip:
        if part not in PARTS:
            raise unknown_name("part to skip", part, PARTS)


def evaluate_run(
    folder: Path, request: Request, skip: Collection[str] = (), *, fresh: bool = False, at_hand: bool = True
) -> Findings:
    """What cannot be done is skipped, with the reason and the cure. `at_hand` adds the suites that are."""
    with run_lock(folder):
        run = load_run(folder)
        if not run.seeds:
            raise InputError(
                f"{run.path} has no usable seed. If training diverged, lower train.learning_rate."
            )
        findings = Findings(run.path, run.corpus)
        request = request if fresh else Request.load(findings.folder).adding(request)
        request.save(findings.folder)
        findings.warnings += seed_warnings(run, "This run") + _image_warnings(run)
        for part in skip:
            findings.skip(part.capitalize(), f"Left out by `--skip {part}`.")
        add_corpus_statistics(run, findings)
        if not run.config.objective.scores_sentences:
            analyse_transformations(run, findings)
        else:
            if at_hand and "pairs" not in skip:
                request = _with_suites_at_hand(run, request, findings)
            _analyse_language_model(run, request, skip, findings)
        findings.write_tables()
        run.record_metrics(findings.metrics)
        with findings.attempt("The report"):
            write_report(run, findings, with_figures="figures" not in skip)
        findings.finish()
    return findings


def _analyse_language_model(run: Run, request: Request, skip: Collection[str], findings: Findings) -> None:
    seeds, baselines = seed_systems(run, run_label(run)), baseline_systems(run)
    analyse_losses(run, seeds, baselines, findings)
    rivals = analyse_comparisons(run, seeds, request, findings)
    if has_withheld_questions(run):
        # The grammar's words have no tags, and no meanings to cluster by.
        skip = (*skip, "embeddings", "cloze")
        with findings.attempt("Predictions along withheld questions"):
            analyse_prediction(run, seeds, findings)
    if "pairs" not in skip:
        analyse_pairs(run, seeds, [*rivals, *baselines], request, findings)
    if "objection" not in skip:
        with findings.attempt("The bigram objection"):
            analyse_objection(run, seeds, baselines, findings)
    if "embeddings" not in skip and seeds[0].model.embeddings is not None:
        with findings.attempt("Embeddings"):
            analyse_embeddings(run, seeds, request, findings)
    if request.acquisition_ages or (run.config.train and run.config.train.probes_per_decade):
        with findings.attempt("Word acquisition"):
            analyse_acquisition(run, seeds, request.acquisition_ages, findings)
    for text in request.blanks:
        with findings.attempt(f"The blank '{text}'"):
            analyse_blank(run, seeds, text, findings)
    if "cloze" not in skip:
        with findings.attempt("Cloze"):
            analyse_cloze(run, seeds, baselines, request.cloze_tolerance, findings)


def _with_suites_at_hand(run: Run, request: Request, findings: Findings) -> Request:
    with findings.attempt("Minimal pairs on this computer"):
        request = replace(request, suites=suites_at_hand(run.corpus) | request.suites)
    for name in () if run.corpus.synthetic else PUBLIC_SUITES:
        if name not in request.suites:
            cure = f"It is not on this computer. `jaxchild evaluate RUN --pairs {name}` downloads it."
            findings.skip(f"Minimal pairs, {name}", cure)
    return request


def _image_warnings(run: Run) -> list[str]:
    if not (features := run.results["corpus"].get("features")):
        return []
    notices = []
    if features["encoder"].get("synthetic"):
        notices.append(f"The image features are SYNTHETIC: {features['encoder']['name']}.")
    if missing := [f"{count:,} in {split}" for split, count in features["without_frames"].items() if count]:
        notices.append(
            f"Some utterances have no frame ({', '.join(missing)}). They get the mean image, which dilutes "
            "any gain."
        )
    return notices
