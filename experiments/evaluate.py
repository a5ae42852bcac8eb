"""Evaluate a run: score its seeds and the models beside it, and write its tables, figures and report."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from experiments import compared
from experiments.analyses import ANALYSES, analyse
from experiments.analyses.contract import Evaluation, File, Request, takes_english_tests
from experiments.analyses.pairs import names_at_hand
from experiments.compared import Compared
from experiments.options import Plugins, Skip, with_analysis_options
from experiments.report import MEASURES_FILE, Results, print_results, run_findings, source_of, write_report
from experiments.request import (
    REQUEST_FILE,
    added,
    check_usable,
    checked_parts,
    load_request,
    parts,
    read_request,
    remembered_part,
    save_request,
    several,
)
from experiments.results.folder import DerivedFolder
from experiments.results.helper import helper_for_figures
from experiments.results.measures import Measure, write_measures
from experiments.results.methods import data_caveats
from experiments.results.tables import Row, Rows
from jaxchild.commands import run_command
from jaxchild.data.corpus import SYNTHETIC_NOTICE
from jaxchild.errors import DamagedFile, InputError, out_of_memory_explained
from jaxchild.files import run_lock
from jaxchild.runs.display import plain_console
from jaxchild.runs.folder import EARLIER, EVALUATION, REPORT, package_versions, set_aside
from jaxchild.runs.perplexities import record_perplexities
from jaxchild.runs.plugins import load_plugins
from jaxchild.runs.run import Run, load_run
from jaxchild.scoring.cache import CACHE_FORMAT, digest
from jaxchild.scoring.ensemble import Ensemble

FORMAT = 2
# Raise this when the same scores give other tables, so that stored evaluations are made again.
_METHODS = 4
_TABLES = ["estimates", "contrasts", *(name for analysis in ANALYSES for name in analysis.tables)]
_OUR_FILES = [*(f"{name}.csv" for name in _TABLES), "figures/*.p[nd][gf]", "embeddings/*seed-*.txt"]


@with_analysis_options
def evaluate(
    run: Run | File,
    pairs: Sequence[Any] = (),
    *,
    compare: Compared | Sequence[Compared] = (),
    skip: Sequence[str] = (),
    fresh: bool = False,
    **options: Any,
) -> Results:
    """Evaluate every seed of a run, and write its tables, figures and report.

    The run remembers what it is given, so each evaluation adds to the last. No seed is scored twice on the
    same items.

    Args:
        run: a run, or its folder.
        compare: models to test this one against: other runs, Hugging Face models as "hf:NAME", or scoring
            functions, alone or in a dictionary by name. A function gets a list of sentences as they were
            written, and returns for each its loss in nats, or a list with each word's. It is not remembered.
        skip: analyses to leave out this time, or "figures".
        fresh: whether to forget what earlier evaluations were given.
        {options}

    Returns:
        A mapping from each CSV file's name to its rows, as dictionaries.

    Example:
        >>> tables = api.evaluate("runs/sarah", pairs=["zorro"], compare=["hf:distilbert/distilgpt2"])
        >>> pandas.DataFrame(tables["pair_accuracy"])
    """
    skipped, opened = checked_parts(skip), load_run(run.path if isinstance(run, Run) else run)
    # What was asked for by name must be possible, before anything is written or remembered.
    check_usable(given := {"pairs": pairs, **options}, [opened], str(opened.path))
    request = read_request(given)
    for analysis in ANALYSES:
        analysis.check(opened, request)
    names, outsiders = compared.read_compared(several(compare), opened.path / EVALUATION / "cache")
    for name in dict.fromkeys([*names, *outsiders]):
        compared.check_tests_in_common(opened, name, outsiders.get(name) or load_run(name))
    request |= {"compare": names} if names else {}
    return evaluate_if_stale(opened.path, request, skipped, outsiders, fresh=fresh, regardless=True)


def evaluate_if_stale(
    path: Path,
    request: Request,
    skip: Collection[str] = (),
    outsiders: Mapping[str, Ensemble] = {},
    *,
    fresh: bool = False,
    at_hand: bool = True,
    regardless: bool = False,
) -> Results:
    """Open the stored evaluation if it is whole and was made from this run and request, or else make it.

    `outsiders` are other people's models that are already open, by the name that was given for them. `fresh`
    forgets earlier requests. `at_hand` adds the public suites that this computer has.
    """
    with run_lock(path), out_of_memory_explained():
        run = load_run(path)
        folder = _open_folder(run, fresh)
        request = request if fresh else added(_remembered(folder), request)
        if run.has_corpus:
            record_perplexities(run)
        corpus = run.results["corpus"]
        # The public suites are English.
        at_hand &= takes_english_tests(run)
        unasked = names_at_hand(corpus["name"], corpus["synthetic"]) if at_hand else None
        evaluation = Evaluation(run, request, skip, unasked, folder)
        evaluation.notices.warnings += compared.seed_warnings(run, "This run") + _image_warnings(run)
        compared.open_compared(evaluation, outsiders)
        made_from = {
            "run": _state(run),
            "compared": [_state(evaluation.runs[each.name]) for each in evaluation.compared]
            + [digest(each.name, each.fingerprint) for each in evaluation.outsiders],
            "request": digest(sorted(request.items()), sorted(set(skip)), unasked),
            "software": digest(package_versions()["jaxchild"], CACHE_FORMAT, _METHODS, parts()),
        }
        stored = folder.manifest.get("made_from", {})
        if not (is_same_run := stored.get("run") == made_from["run"]):
            set_aside(path, path / REPORT)
        is_whole = is_same_run and folder.is_whole() and folder.manifest.get("finished")
        # Nothing shows whether a scoring function has changed.
        is_current = stored == made_from and all(each.fingerprint for each in evaluation.outsiders)
        if is_whole and is_current and not regardless:
            results = Results(run, folder.manifest)
        else:
            results = _make(evaluation, made_from)
        recorded = {entry["seed"]: entry["metrics"] for entry in run.results["seeds"]}
        if any(not metrics.items() <= recorded[seed].items() for seed, metrics in results.metrics.items()):
            run.record_metrics(results.metrics)
        return results


def _open_folder(run: Run, is_fresh: bool) -> DerivedFolder:
    path = run.path / EVALUATION
    try:
        folder = DerivedFolder(path, "evaluation", FORMAT, run.path)
    except InputError:
        if not is_fresh:
            raise
        # It is of a newer format, and the user has asked to forget it.
        set_aside(run.path, path / "evaluation.json")
        folder = DerivedFolder(path, "evaluation", FORMAT, run.path)
    if folder.is_damaged or (not folder.manifest and (run.path / REPORT).exists()):
        message = f"{folder.manifest_path} is damaged or missing, so the evaluation is made again."
        warnings.warn(message, stacklevel=2)
    return folder


def _remembered(folder: DerivedFolder) -> Request:
    """What earlier evaluations were given. Only the user can give that again, so its loss is refused."""
    path, was_given = folder.path / REQUEST_FILE, folder.manifest.get("has_request")
    try:
        if path.exists():
            return load_request(path)
        if not was_given:
            return {}
    except DamagedFile:
        if was_given is False:
            return {}
    raise DamagedFile(
        f"{path} is damaged or missing. It held the suites and options that this run was given. "
        f"Restore it, or give them again to `jaxchild evaluate {folder.root} --fresh`."
    )


def _make(evaluation: Evaluation, made_from: dict[str, Any]) -> Results:
    run, folder, notices = evaluation.run, evaluation.folder, evaluation.notices
    _delete_private_files(folder)
    folder.begin()
    source = source_of(run)
    metrics = analyse(evaluation, source)
    findings = run_findings(evaluation.measures)
    with folder.tables(corpus=source) as writer:
        writer.append(Rows.of("estimates", map(_estimate_row, findings.measures)))
        contrasts = ({"model": each.ours.model, **each.row} for each in findings.contrasts)
        writer.append(Rows.of("contrasts", contrasts))
    write_measures(folder.new_file(MEASURES_FILE), evaluation.measures)
    content = {
        "corpus": source,
        "skipped": notices.skipped,
        "warnings": notices.warnings,
        # A run that is shared without its corpus keeps what its last evaluation said of it.
        "caveats": data_caveats(run.corpus) if run.has_corpus else folder.manifest.get("caveats", []),
        "analyses": [analysis.name for analysis in evaluation.analyses],
        "outsiders": list(map(compared.outsider_methods, evaluation.outsiders)),
        "metrics": list(metrics.items()),
        "has_request": bool(remembered_part(evaluation.request)),
    }
    draft = Results(run, content | {"tables": folder.types, "files": ()}, findings)
    folder.files += write_report(draft, notices, with_figures="figures" not in evaluation.skip)
    # The request is remembered only now, so that one which fails does not fail every later evaluation.
    save_request(evaluation.request, folder.new_file(REQUEST_FILE))
    if run.path / REPORT in folder.files:
        (folder.path / EARLIER / REPORT).unlink(missing_ok=True)
    else:
        set_aside(run.path, run.path / REPORT)
    # Once a missing library is installed, the same command should make the rest.
    content["made_from"] = made_from | ({"software": None} if notices.lacks_library else {})
    folder.finish(content, _OUR_FILES, partial(set_aside, run.path))
    return Results(run, folder.manifest, findings)


def _estimate_row(measure: Measure) -> Row:
    # A key that would overwrite another column is a TypeError.
    names = {"model": measure.model, "role": measure.role, "analysis": measure.analysis}
    return dict(**names, **measure.estimate_row, **measure.key)


def _delete_private_files(folder: DerivedFolder) -> None:
    """Delete all that shows a user's recordings, which must be asked for each time."""
    for pattern in filter(None, (analysis.private_files for analysis in ANALYSES)):
        if any(folder.path.glob(f"figures/{pattern}")):
            for report in (folder.root / REPORT, folder.path / EARLIER / REPORT):
                report.unlink(missing_ok=True)
        for path in list(folder.path.rglob(pattern)):
            path.unlink()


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


def _state(run: Run) -> str:
    """Changes whenever anything in the run does that an evaluation reads."""
    results = run.results
    seeds = [{**entry, "metrics": None} for entry in results["seeds"]]
    weights = list(map(run.fingerprint, run.seeds))
    return digest(results["config"], results["corpus"], run.has_corpus, seeds, weights)


@with_analysis_options
def command(
    run: Annotated[Path, typer.Argument(help="The folder that `run` made.")],
    compare: Annotated[
        list[str] | None,
        typer.Option(metavar="RUN", help="Another run, or a Hugging Face model as hf:NAME. Repeatable."),
    ] = None,
    skip: Skip = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Forget what earlier evaluations were given.")
    ] = False,
    plugins: Plugins = None,
    **options: Any,
) -> None:
    """Evaluate every seed of a run, and write its tables, figures and report.

    The run remembers what it is given, so each evaluation adds to the last.
    """
    load_plugins(plugins)
    with helper_for_figures("figures" not in (skip or ())):
        results = evaluate(run, compare=compare or (), skip=skip or (), fresh=fresh, **options)
    print_results(results, plain_console(False))
    if results.run.results["corpus"]["synthetic"]:
        print(SYNTHETIC_NOTICE)


if __name__ == "__main__":
    run_command(command)
