"""Evaluate a run, or open its stored evaluation if nothing that it was made from has changed."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from experiments.analyses import ANALYSES
from experiments.analysis_tools.cache import CACHE_FORMAT, digest
from experiments.analysis_tools.context import Evaluation, check_tests_in_common, compared_folders
from experiments.analysis_tools.folder import EvaluationFolder
from experiments.analysis_tools.pair_sets import names_at_hand
from experiments.analysis_tools.request import File, Request
from experiments.analysis_tools.results import Results, all_tables
from experiments.analysis_tools.stages import analyse
from experiments.analysis_tools.systems import (
    data_caveats,
    has_corpus,
    is_language_model,
    takes_english_tests,
)
from experiments.report.run_report import write_report
from jaxchild.errors import DamagedFile, InputError, out_of_memory_explained, unknown_name
from jaxchild.evaluation import Suite
from jaxchild.evaluation.pair_files import First
from jaxchild.evaluation.region_suites import RegionSuite
from jaxchild.files import run_lock
from jaxchild.runs.folder import REPORT, package_versions, set_aside
from jaxchild.runs.perplexities import learns_a_task, record_perplexities
from jaxchild.runs.run import Run, load_run

PARTS = (*(analysis.name for analysis in ANALYSES), "figures")
# Raise this when the same scores give other tables, so that stored evaluations are made again.
_METHODS = 2


def evaluate(
    run: Run | File,
    pairs: Sequence[File | Suite] = (),
    *,
    suites: Sequence[File | RegionSuite] = (),
    paper_protocol: bool = False,
    blanks: Sequence[str] = (),
    categories: File | None = None,
    animacy: File | None = None,
    wordbank: File | None = None,
    compare: Sequence[Run | File] = (),
    cloze_tolerance: float | None = None,
    follow: Sequence[str] = (),
    skip: Sequence[str] = (),
    fresh: bool = False,
    six_way: Sequence[File] = (),
    trials: Sequence[File] = (),
    trial_encoder: File | None = None,
    trial_words: Mapping[str, str] | None = None,
    shrink_trials: bool = False,
    show_frames: bool = False,
    media: Sequence[File] = (),
    first: First | None = None,
) -> Results:
    """Evaluate every seed of a run, and write its tables, figures and report.

    The run remembers what it is given, so each evaluation adds to the last. No seed is scored twice on the
    same items.

    Args:
        run: a run, or its folder.
        pairs: suites of minimal pairs: files, folders, "zorro" or "blimp".
        suites: files of sentences in conditions and regions.
        paper_protocol: whether to score every suite of pairs in Wang et al.'s way too.
        blanks: sentences with ___, for which to list the likeliest words.
        categories, animacy, wordbank: files of word categories, animacy ratings and children's vocabularies.
        compare: other runs to test this one against.
        cloze_tolerance: the most error in a cloze's probability. The answers are always exact.
        follow: slow analyses, such as "cloze", that should also follow training.
        skip: analyses to leave out this time, or "figures".
        fresh: whether to forget what earlier evaluations were given.
        six_way: tables of Yedetore et al.'s six questions for each declarative.
        trials: files of four-way trials, or folders of folders that are named for words.
        trial_encoder: the run's file of image weights, or for a run on your own arrays, the trials' as .npz.
        trial_words: the word to ask for a category, where that is not its name, such as `{"cat": "kitty"}`.
        shrink_trials: whether to put each trial's image at half size on white, as Vong et al. did for Konkle.
        show_frames: whether this report shows each word's nearest frames as pictures. It is not remembered.
        media: folders that hold those frames' videos or images, or the trials' images.
        first: which comes first, "grammatical" or "ungrammatical", in files of pairs that do not say.

    Returns:
        A mapping from each CSV file's name to its rows, as dictionaries.

    Example:
        >>> tables = api.evaluate("runs/sarah", pairs=["zorro"], skip=["cloze"])
        >>> pandas.DataFrame(tables["pair_accuracy"])
    """
    check_parts(_several(skip))
    check_parts(_several(follow), "analysis to follow", PARTS[:-1])
    opened = _usable(run.path if isinstance(run, Run) else Path(run))
    others = [each if isinstance(each, Run) else load_run(each) for each in _several(compare)]
    request = replace(
        Request.from_files(
            _several(pairs), categories, animacy, wordbank, _several(suites), _several(six_way), first
        ),
        paper_protocol=paper_protocol,
        blanks=_several(blanks),
        compare=[str(other.path.resolve()) for other in others],
        cloze_tolerance=cloze_tolerance,
        follow=_several(follow),
        frames_from=[str(Path(each).expanduser().resolve()) for each in _several(media)]
        if show_frames
        else None,
    ).with_trials(_several(trials), trial_encoder, trial_words, shrink_trials, _several(media))
    # What was asked for by name must be possible, before anything is written or remembered.
    if not is_language_model(opened) and (
        request.needs_a_language_model or (others and learns_a_task(opened))
    ):
        does = "answers cues" if learns_a_task(opened) else "predicts no words"
        raise InputError(f"{opened.path} {does}, and those options are for language models. Leave them out.")
    for other in others:
        check_tests_in_common(opened, _usable(other.path))
    for analysis in ANALYSES:
        analysis.check(opened, request)
    return evaluate_if_stale(opened.path, request, _several(skip), fresh=fresh, regardless=True)


def evaluate_if_stale(
    folder: Path,
    request: Request,
    skip: Collection[str] = (),
    *,
    fresh: bool = False,
    at_hand: bool = True,
    regardless: bool = False,
) -> Results:
    """Open the stored evaluation if it is whole and was made from this run and request, or else make it.

    `fresh` forgets earlier requests. `at_hand` adds the public suites that this computer has.
    """
    with run_lock(folder), out_of_memory_explained():
        run = _usable(folder)
        store = EvaluationFolder(run, forget=fresh)
        request = request if fresh else store.remembered_request().adding(request)
        if has_corpus(run):
            record_perplexities(run)
        corpus = run.results["corpus"]
        # The public suites are English.
        at_hand &= takes_english_tests(run)
        unasked = names_at_hand(corpus["name"], corpus["synthetic"]) if at_hand else None
        made_from = {
            "run": _state(run),
            "compared": [_state_of(path) for path in compared_folders(run, request)],
            "request": digest(request.as_json(), sorted(set(skip)), unasked),
            "software": digest(package_versions()["jaxchild"], CACHE_FORMAT, _METHODS, PARTS),
        }
        stored = store.listing.get("made_from", {})
        if stored.get("run") != made_from["run"]:
            set_aside(folder, folder / REPORT)
        if stored.get("run") != made_from["run"] or not store.is_whole() or stored != made_from or regardless:
            store.begin()
            _evaluate(Evaluation(run, request, skip, unasked, store), request, made_from)
        results = Results(run, store.listing, ANALYSES)
        recorded = {entry["seed"]: entry["metrics"] for entry in run.results["seeds"]}
        if any(not metrics.items() <= recorded[seed].items() for seed, metrics in results.metrics.items()):
            run.record_metrics(results.metrics)
        return results


def check_parts(parts: Iterable[str], kind: str = "part to skip", known: Sequence[str] = PARTS) -> None:
    for part in parts:
        if part not in known:
            raise unknown_name(kind, part, known)


def _evaluate(evaluation: Evaluation, request: Request, made_from: dict[str, Any]) -> None:
    run, store, notices = evaluation.run, evaluation.folder, evaluation.notices
    metrics = analyse(evaluation, ANALYSES)
    content = {
        "skipped": notices.skipped,
        "warnings": notices.warnings,
        # A run that is shared without its corpus keeps what its last evaluation said of it.
        "caveats": data_caveats(run.corpus) if has_corpus(run) else store.listing["caveats"],
        "label": evaluation.own.label,
        "analyses": [analysis.name for analysis in evaluation.analyses],
        "metrics": list(metrics.items()),
    }
    results = Results(run, {**content, "files": store.names}, ANALYSES)
    store.files += write_report(results, notices, with_figures="figures" not in evaluation.skip)
    # Once the library is installed, the same command should make the rest.
    sources = made_from | ({"software": None} if notices.lacks_library else {})
    store.finish(
        request,
        {**content, "made_from": sources},
        (schema.name for schema in all_tables(ANALYSES)),
    )


def _state(run: Run) -> str:
    """Changes whenever anything in the run does that an evaluation reads."""
    results = run.results
    seeds = [{**entry, "metrics": None} for entry in results["seeds"]]
    return digest(
        results["config"], results["corpus"], has_corpus(run), seeds, list(map(run.fingerprint, run.seeds))
    )


def _state_of(folder: Path) -> str | None:
    try:
        return _state(load_run(folder))
    except DamagedFile:
        raise
    except InputError:
        return None


def _usable(folder: Path) -> Run:
    if not (run := load_run(folder)).seeds:
        raise InputError(f"{run.path} has no usable seed. If training diverged, lower train.learning_rate.")
    return run


def _several(given: Any) -> list[Any]:
    """One name or file stands for a list of it, and not for its letters."""
    if given is None:
        return []
    is_one = isinstance(given, str | os.PathLike) or not isinstance(given, Iterable)
    return [given] if is_one else list(given)
