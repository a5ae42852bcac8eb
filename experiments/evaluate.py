"""Evaluate a run: score its seeds and the models beside it, and write its tables, figures and report."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from experiments.analyses import ANALYSES, analyse
from experiments.analyses.contract import Evaluation, File, Request, takes_english_tests
from experiments.analyses.pair_sets import names_at_hand
from experiments.options import Plugins, Skip, with_analysis_options
from experiments.report import MEASURES_FILE, Results, print_results, run_findings, source_of, write_report
from experiments.request import check_usable, checked_parts, parts, read_request, recall, remember, several
from experiments.results.folder import DerivedFolder
from experiments.results.helper import helper_for_figures
from experiments.results.measures import Measure, write_measures
from experiments.results.methods import data_caveats, outsider_methods
from experiments.results.tables import Row, Rows
from jaxchild.commands import run_command
from jaxchild.data.corpus import SYNTHETIC_NOTICE
from jaxchild.errors import InputError, out_of_memory_explained
from jaxchild.files import run_lock
from jaxchild.models.contract import LanguageModel, Matcher
from jaxchild.runs.display import plain_console
from jaxchild.runs.folder import CONTROLS, EARLIER, EVALUATION, REPORT, package_versions, set_aside
from jaxchild.runs.plugins import load_plugins
from jaxchild.runs.results import BLOWN_UP, LEFT_OUT, UNFINISHED
from jaxchild.runs.run import Run, load_run, record_perplexities
from jaxchild.scoring.cache import CACHE_FORMAT, digest
from jaxchild.scoring.ensemble import Ensemble
from jaxchild.scoring.other_models import HF_PREFIX, open_model

Compared = Run | File | Callable[[list[str]], Any] | Mapping[str, Callable[[list[str]], Any]]
FORMAT = 2
# Raise this when the same scores give other tables, so that stored evaluations are made again.
_METHODS = 6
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
    names, outsiders = read_compared(several(compare), opened.path / EVALUATION / "cache")
    for name in dict.fromkeys([*names, *outsiders]):
        _check_tests_in_common(opened, name, outsiders.get(name) or load_run(name))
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
    forgets earlier requests. `at_hand` adds the downloaded suites, and the corpus's own pairs.
    """
    with run_lock(path), out_of_memory_explained():
        run = load_run(path)
        folder = _open_folder(run, fresh)
        request = request if fresh else recall(folder, request)
        if run.has_corpus:
            record_perplexities(run)
        corpus, is_english = run.results["corpus"], takes_english_tests(run)
        unasked = names_at_hand(corpus["name"], corpus["synthetic"], is_english) if at_hand else None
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
    folder.lost_manifest(has_results=(run.path / REPORT).exists())
    return folder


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
        "outsiders": list(map(outsider_methods, evaluation.outsiders)),
        "metrics": list(metrics.items()),
    }
    draft = Results(run, content | {"tables": folder.types, "files": ()}, findings)
    folder.files += write_report(draft, notices, with_figures="figures" not in evaluation.skip)
    # The request is remembered only now, so that one which fails does not fail every later evaluation.
    content["has_request"] = remember(folder, evaluation.request)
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


def read_compared(given: Iterable[Compared], cache: Path) -> tuple[list[str], dict[str, Ensemble]]:
    """Return the runs and Hugging Face models to remember, and the models that are not ours, opened."""
    names, outsiders = [], dict[str, Ensemble]()
    for each in given:
        if isinstance(each, Mapping) or callable(each):
            for name, function in each.items() if isinstance(each, Mapping) else [(None, each)]:
                model = open_model(function, name, cache)
                if outsiders.setdefault(model.name, model) is not model:
                    raise InputError(f"Two models are called '{model.name}'. Name them in a dictionary.")
        elif isinstance(each, str) and each.startswith(HF_PREFIX):
            folder = Path(each.removeprefix(HF_PREFIX)).expanduser()
            names.append(f"{HF_PREFIX}{folder.resolve()}" if folder.exists() else each)
            outsiders[names[-1]] = open_model(names[-1], cache=cache)
        else:
            run = each if isinstance(each, Run) else load_run(each)
            run.ensemble()  # refuses a run without a usable seed
            names.append(str(run.path.resolve()))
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


def _image_warnings(run: Run) -> list[str]:
    if not (features := run.results["corpus"].get("features")):
        return []
    notices = []
    if features["encoder"].get("synthetic"):
        notices.append(f"The image features are SYNTHETIC: {features['encoder']['name']}.")
    if missing := [f"{count:,} in {split}" for split, count in features["without_frames"].items() if count]:
        lacking = f"Some utterances have no frame ({', '.join(missing)})."
        notices.append(f"{lacking} They get the mean image, which dilutes any gain.")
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
    fresh: Annotated[bool, typer.Option("--fresh", help="Forget what it was given before.")] = False,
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
