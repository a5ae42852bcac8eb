"""Evaluate a run: score its seeds and the models beside it, and write its tables, figures and report."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Annotated, Any

import typer

from experiments import options as flags
from experiments.analyses import ANALYSES
from experiments.analyses.contract import Analysis, Evaluation, File, Metric, Request, takes_english_tests
from experiments.analyses.pairs import names_at_hand
from experiments.report import MEASURES_FILE, Results, corpus_label, print_results, run_findings, write_report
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
from experiments.results.findings import Findings
from experiments.results.folder import DerivedFolder
from experiments.results.helper import helper_for_figures
from experiments.results.measures import BASELINE, COMPARED, OWN, TO_BEAT, Measure, write_measures
from experiments.results.methods import data_caveats
from experiments.results.tables import Rows, TableWriter, columns_of
from jaxchild.commands import run_command
from jaxchild.data.corpus import SYNTHETIC_NOTICE
from jaxchild.errors import DamagedFile, InputError, out_of_memory_explained
from jaxchild.files import run_lock
from jaxchild.models.contract import LanguageModel, Matcher
from jaxchild.runs.display import plain_console
from jaxchild.runs.folder import CONTROLS, EARLIER, EVALUATION, REPORT, package_versions, set_aside
from jaxchild.runs.perplexities import record_perplexities
from jaxchild.runs.plugins import load_plugins
from jaxchild.runs.results import BLOWN_UP, LEFT_OUT, UNFINISHED
from jaxchild.runs.run import Run, load_run
from jaxchild.scoring.cache import CACHE_FORMAT, digest
from jaxchild.scoring.ensemble import Ensemble
from jaxchild.scoring.other_models import HF_PREFIX, open_model

FORMAT = 2
# Raise this when the same scores give other tables, so that stored evaluations are made again.
_METHODS = 3
Compared = Run | File | Callable[[list[str]], Any] | Mapping[str, Callable[[list[str]], Any]]
Metrics = dict[int, dict[str, float | None]]


@flags.with_analysis_options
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
    skipped, opened = checked_parts(skip), _usable(run.path if isinstance(run, Run) else Path(run))
    request = read_request({"pairs": pairs, **options})
    # What was asked for by name must be possible, before anything is written or remembered.
    check_usable(request, [opened], str(opened.path))
    for analysis in ANALYSES:
        analysis.check(opened, request)
    names, outsiders = read_compared(several(compare), opened.path / EVALUATION / "cache")
    for name in dict.fromkeys([*names, *outsiders]):
        _check_tests_in_common(opened, name, outsiders.get(name) or _usable(Path(name)))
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
        run = _usable(path)
        folder = _open_folder(run, fresh)
        request = request if fresh else added(_remembered(folder), request)
        if run.has_corpus:
            record_perplexities(run)
        corpus = run.results["corpus"]
        # The public suites are English.
        unasked = (
            names_at_hand(corpus["name"], corpus["synthetic"])
            if at_hand and takes_english_tests(run)
            else None
        )
        evaluation = Evaluation(run, request, skip, unasked, folder)
        evaluation.notices.warnings += seed_warnings(run, "This run") + _image_warnings(run)
        _open_compared(evaluation, outsiders)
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
        is_current = (
            is_same_run and folder.is_whole() and folder.manifest.get("finished") and stored == made_from
        )
        # Nothing shows whether a scoring function has changed.
        if is_current and not regardless and all(each.fingerprint for each in evaluation.outsiders):
            results = Results(run, folder.manifest)
        else:
            results = _make(evaluation, made_from)
        recorded = {entry["seed"]: entry["metrics"] for entry in run.results["seeds"]}
        if any(not metrics.items() <= recorded[seed].items() for seed, metrics in results.metrics.items()):
            run.record_metrics(results.metrics)
        return results


def seed_warnings(run: Run, name: str) -> list[str]:
    problems = {
        LEFT_OUT: "diverged, so left out",
        BLOWN_UP: "diverged, to a perplexity far above that of guessing. Lower train.learning_rate",
        UNFINISHED: "unfinished, so scored with the weights kept so far",
    }
    faults = run.faults
    return [
        f"{name}, {', '.join(seeds)}: {problem}."
        for fault, problem in problems.items()
        if (seeds := [f"seed {seed}" for seed in faults if faults[seed] == fault])
    ]


def read_compared(given: Iterable[Compared], cache: Path) -> tuple[list[str], dict[str, Ensemble]]:
    """Return the runs and Hugging Face models to remember, and the models that are not ours, opened."""
    names, outsiders = [], dict[str, Ensemble]()
    for each in given:
        if isinstance(each, Mapping) or callable(each):
            for name, function in each.items() if isinstance(each, Mapping) else [(None, each)]:
                model = open_model(function, name, cache)
                if outsiders.setdefault(model.name, model) is not model:
                    raise InputError(
                        f"Two models are called '{model.name}'. Give them in a dictionary by name."
                    )
        elif isinstance(each, str) and each.startswith(HF_PREFIX):
            folder = Path(each.removeprefix(HF_PREFIX)).expanduser()
            names.append(f"{HF_PREFIX}{folder.resolve()}" if folder.exists() else each)
            outsiders[names[-1]] = open_model(names[-1], cache=cache)
        else:
            names.append(str((each if isinstance(each, Run) else load_run(each)).path.resolve()))
    return list(dict.fromkeys(names)), outsiders


def _check_tests_in_common(run: Run, name: str, other: Run | Ensemble) -> None:
    if not any(run.is_a(kind) and other.is_a(kind) for kind in (LanguageModel, Matcher)):
        raise InputError(
            f"{name} is another kind of model than {run.path}, and takes none of its tests. Name another."
        )
    if isinstance(other, Run) and other.path.resolve() == run.path.resolve():
        raise InputError(f"--compare names {run.path} itself. Name another run.")


def _open_compared(evaluation: Evaluation, outsiders: Mapping[str, Ensemble]) -> None:
    """Add the run's controls and whatever it is compared with. One that cannot be opened is left out."""
    run, notices = evaluation.run, evaluation.notices
    controls = [path for name in run.config.controls() if (path := run.path / CONTROLS / name).exists()]
    places = [*(str(path.resolve()) for path in controls), *evaluation.request.get("compare", ()), *outsiders]
    for place in dict.fromkeys(places):
        # Two runs of one preset, or in folders of one name, must not be averaged as one model.
        taken = {*evaluation.runs, *(each.name for each in evaluation.outsiders)}
        with notices.attempt(f"The comparison with {place}"):
            if place in outsiders or place.startswith(HF_PREFIX):
                model = outsiders.get(place) or open_model(place, cache=evaluation.cache)
                if model.name in taken:
                    model.name = f"{model.name} ({place})"
                evaluation.outsiders.append(model)
                why = "It has other units than our words, so it takes only minimal pairs and suites."
                notices.skip(f"The perplexity of {model.name}", why)
                continue
            other = load_run(place)
            _check_tests_in_common(run, place, other)
            is_marked = other.results["corpus"]["synthetic"] and not run.results["corpus"]["synthetic"]
            mark = " SYNTHETIC" if is_marked else ""
            names = (f"{other.label}{where}{mark}" for where in ("", f" ({other.path.name})", f" ({place})"))
            name = next(each for each in names if each not in taken)
            evaluation.compared.append(other.ensemble(name=name, cache=evaluation.cache))
            evaluation.runs[name] = other
            notices.warnings += seed_warnings(other, name)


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
        warnings.warn(
            f"{folder.manifest_path} is damaged or missing, so the evaluation is made again.", stacklevel=2
        )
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
    _choose_items(evaluation)
    for ensemble in (evaluation.own, *evaluation.baselines, *evaluation.compared, *evaluation.outsiders):
        evaluation.score(ensemble, [each for each in evaluation.analyses if ensemble in each.models])
    corpus = run.results["corpus"]
    source = corpus_label(corpus["name"], corpus["synthetic"])
    metrics: Metrics = defaultdict(dict)
    for analysis in list(evaluation.analyses):
        evaluation.analyses.remove(analysis)
        with notices.attempt(analysis.title), folder.tables(corpus=source) as writer:
            # One with nothing to do, such as minimal pairs without a suite, has no place in the methods.
            if _analyse(analysis, writer, metrics):
                evaluation.analyses.append(analysis)
    findings = run_findings(evaluation.measures)
    with folder.tables(corpus=source) as writer:
        for rows in _summary_tables(findings):
            writer.append(rows)
    write_measures(folder.new_file(MEASURES_FILE), evaluation.measures)
    for entry in run.results["seeds"]:
        if own := metrics.get(entry["seed"]):
            own |= dict.fromkeys(_outdated(entry["metrics"], own))
    content = {
        "corpus": source,
        "skipped": notices.skipped,
        "warnings": notices.warnings,
        # A run that is shared without its corpus keeps what its last evaluation said of it.
        "caveats": data_caveats(run.corpus) if run.has_corpus else folder.manifest.get("caveats", []),
        "analyses": [analysis.name for analysis in evaluation.analyses],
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
    tables = [f"{name}.csv" for name in ("contrasts", *(name for each in ANALYSES for name in each.tables))]
    # Once a missing library is installed, the same command should make the rest.
    content["made_from"] = made_from | ({"software": None} if notices.lacks_library else {})
    folder.finish(
        content, [*tables, "figures/*.p[nd][gf]", "embeddings/*seed-*.txt"], partial(set_aside, run.path)
    )
    return Results(run, folder.manifest, findings)


def _delete_private_files(folder: DerivedFolder) -> None:
    """Delete all that shows a user's recordings, which must be asked for each time."""
    for pattern in filter(None, (analysis.private_files for analysis in ANALYSES)):
        if any(folder.path.glob(f"figures/{pattern}")):
            for report in (folder.root / REPORT, folder.path / EARLIER / REPORT):
                report.unlink(missing_ok=True)
        for path in list(folder.path.rglob(pattern)):
            path.unlink()


def _choose_items(evaluation: Evaluation) -> None:
    notices, needing_corpus = evaluation.notices, []
    for part in evaluation.skip:
        notices.skip(part.capitalize(), f"Left out by `--skip {part}`.")
    for kind in (each for each in ANALYSES if each.name not in evaluation.skip and each.applies(evaluation)):
        if kind.needs_corpus and not evaluation.run.has_corpus:
            needing_corpus.append(kind.title.lower())
            continue
        with notices.attempt(kind.title):
            evaluation.analyses.append(kind(evaluation))
    if not evaluation.run.has_corpus:
        lost = "; ".join(
            ["The baselines", "the check that every word was heard in training", *needing_corpus]
        )
        notices.skip(lost, "They need the run's corpus/ folder, which this copy lacks.")


def _analyse(analysis: Analysis, writer: TableWriter, metrics: Metrics) -> bool:
    """Write an analysis's tables, add its measures and metrics, and say whether it made anything."""
    evaluation, own = analysis.evaluation, analysis.evaluation.own
    roles = {each.name: COMPARED for each in (*evaluation.compared, *evaluation.outsiders)}
    roles |= {own.name: OWN} | {each.name: TO_BEAT for each in evaluation.baselines[:1]}
    # An n-gram has no seeds, but its run has one entry in `results.json`.
    first_seed, measures, recorded = evaluation.run.seeds[0], list[Measure](), list[Metric]()
    for made in (*map(analysis.measure, analysis.models), analysis.describe()):
        for each in made:
            if isinstance(each, Metric):
                recorded.append(each)
            elif isinstance(each, Measure):
                role = roles.get(each.model, BASELINE)
                measures.append(replace(each, analysis=analysis.name, role=role, columns={}))
                if role == OWN and each.metric and each.is_recorded and each.step is None:
                    recorded += map(Metric, each.row_seeds, repeat(each.metric), each.values.tolist())
            elif each.table not in analysis.tables:
                raise TypeError(f"{type(analysis).__name__}.tables lacks '{each.table}'.")
            else:
                if not own.seeds and "seed" in each.columns and each.columns.get("model") == own.name:
                    each.columns["seed"] = first_seed
                writer.append(each)
    evaluation.measures += measures
    for seed, name, value in recorded:
        metrics[first_seed if seed is None else seed][name] = value
    return bool(measures or writer.types)


def _summary_tables(findings: Findings) -> Iterator[Rows]:
    named = [
        {"model": each.model, "role": each.role, "analysis": each.analysis} for each in findings.measures
    ]
    keys = columns_of(each.key for each in findings.measures)
    yield Rows(
        "estimates",
        **columns_of(named),
        **keys,
        **columns_of(each.estimate_row for each in findings.measures),
    )
    yield Rows.of("contrasts", ({"model": each.ours.model, **each.row} for each in findings.contrasts))


def _outdated(recorded: Iterable[str], made: Collection[str]) -> list[str]:
    """The metrics that only an earlier suite had, whose name another suite has now taken."""
    suites = {tuple(name.split("/")[:2]) for name in made if name.count("/") > 1}
    return [name for name in recorded if name not in made and tuple(name.split("/")[:2]) in suites]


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
    return digest(
        results["config"], results["corpus"], run.has_corpus, seeds, list(map(run.fingerprint, run.seeds))
    )


def _usable(path: Path) -> Run:
    if not (run := load_run(path)).seeds:
        raise InputError(f"{run.path} has no usable seed. If training diverged, lower train.learning_rate.")
    return run


@flags.with_analysis_options
def command(
    run: Annotated[Path, typer.Argument(help="The folder that `run` made.")],
    compare: Annotated[
        list[str] | None,
        typer.Option(metavar="RUN", help="Another run, or a Hugging Face model as hf:NAME. Repeatable."),
    ] = None,
    skip: flags.Skip = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Forget what earlier evaluations were given.")
    ] = False,
    plugins: flags.Plugins = None,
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
