"""A study from its file to its report: what `api.study` and the `study` command share."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from experiments.analysis_tools.request import File, Request, read_suites
from experiments.analysis_tools.trial_sets import check_trials, frames_of_experiment
from experiments.evaluating import check_parts
from experiments.study.folder import StudyFolder
from experiments.study.results import StudyResults
from experiments.study.spec import Study, read_study, study_file
from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError, out_of_memory_explained
from jaxchild.evaluation.pair_files import First
from jaxchild.files import run_lock
from jaxchild.settings import seed_list


def study(
    name: File,
    data: File | Corpus | Sequence[File | Corpus] | None = None,
    *,
    out: File | None = None,
    seeds: int | Iterable[int] | None = None,
    samples: int | None = None,
    settings: Mapping[str, Any] | None = None,
    pairs: Sequence[File] = (),
    suites: Sequence[File] = (),
    categories: File | None = None,
    animacy: File | None = None,
    wordbank: File | None = None,
    skip: Sequence[str] = (),
    check: bool = False,
    device: str = "auto",
    layout: str = "auto",
    feed: str = "auto",
    seeds_at_once: int | None = None,
    quiet: bool = False,
    six_way: Sequence[File] = (),
    trials: Sequence[File] = (),
    trial_encoder: File | None = None,
    trial_words: Mapping[str, str] | None = None,
    shrink_trials: bool = False,
    media: Sequence[File] = (),
    first: First | None = None,
) -> StudyResults:
    """Train and score a study's conditions, and compare them. The same call again resumes.

    Args:
        name: a TOML file, or the name of a shipped study.
        data: a corpus, or one for each child, as paths or opened. By default, synthetic data.
        out: the study's folder. By default `studies/STUDY-DATA`.
        seeds, samples: how many, in place of the file's numbers.
        settings: changes, such as `{"model.width": 64}`, to every condition whose model has that setting.
        pairs, suites, categories, animacy, wordbank, skip: as for `evaluate`.
        check: only check everything, and print the size and the time.
        device, layout, feed, seeds_at_once: as for the `run` command.
        quiet: print nothing.
        six_way, trials, trial_encoder, trial_words, shrink_trials, media, first: as for `evaluate`.

    Returns:
        The tables by name, ready for pandas, with the `report`, the `notices` and any `failures`.

    Example:
        >>> results = api.study("children", data=["Brown/Eve", "Brown/Sarah"], pairs=["zorro"])
        >>> pandas.DataFrame(results["contrasts"])
    """
    design, corpora = read_study(study_file(name), settings or {}), _listed(data)
    chosen, skipped = seed_list(design.seeds if seeds is None else seeds), [*design.skip, *_listed(skip)]
    request = Request.from_files(
        [*read_suites(design.pairs, design.first or first).values(), *_listed(pairs)],
        categories,
        animacy,
        wordbank,
        [*design.suites, *_listed(suites)],
        _listed(six_way),
        first,
    ).with_trials(_listed(trials), trial_encoder, trial_words, shrink_trials, _listed(media))
    _check_request(design, request, skipped)
    folder = StudyFolder(Path(out) if out else _default_folder(design, corpora), design)
    folder.has_one_sample &= samples is None
    if samples is not None or folder.has_one_sample:
        design = design.with_samples(1 if samples is None else samples)

    # Imported late, so that --help answers at once.
    import jax

    from experiments.inputs import with_feed
    from experiments.study.outcome import conclude, header, introduce, print_outcome
    from experiments.study.plan import plan_study
    from experiments.study.running import Runner
    from experiments.study.suites import with_shared_pairs
    from jaxchild.runs.display import plain_console
    from jaxchild.training.hardware import Hardware, cache_compilations

    cache_compilations()
    hardware, console = Hardware.choose(device, layout, seeds_at_once), plain_console(quiet)
    with out_of_memory_explained(), jax.default_device(hardware.local_device):
        plan = plan_study(design, corpora, sorted(folder.path.glob("runs/*")))
        request = replace(request, suites={}) if "pairs" in skipped else with_shared_pairs(plan, request)
        _check_trials([each.experiment for each in plan.runs], request)
        hardware = with_feed(hardware, feed, (each.experiment for each in plan.runs))
        runner = Runner(plan, folder.path, chosen, console)
        runner.check_runs()
        introduce(plan, len(chosen), hardware, console)
        if check:
            return StudyResults(folder.path, notices=plan.notices)
        folder.make()
        with run_lock(folder.path):
            folder.begin(header(runner))
            runner.train(hardware)
            results = conclude(runner, folder, request, skipped, console)
    print_outcome(plan, results, console)
    return results


def _listed(given: Any) -> list[Any]:
    """One value or several, with paths as text."""
    several = [given] if isinstance(given, str | os.PathLike | Corpus) else given or ()
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in several]


def _check_request(design: Study, request: Request, skip: Sequence[str]) -> None:
    check_parts(skip)
    if request.suites and "pairs" in skip:
        raise InputError(
            "This study skips pairs, so the suites would not be scored. Leave one or the other out."
        )
    recipes = [each.config.train for each in design.conditions if each.config.train]
    if request.acquisition_ages and not any(each.probes_per_decade for each in recipes):
        raise InputError(
            "--wordbank needs word curves. Add --set train.probes_per_decade=8, or leave it out."
        )


def _check_trials(experiments: Sequence[Any], request: Request) -> None:
    matching = [each for each in experiments if each.config.architecture.matches_images]
    for each in matching or experiments[:1]:
        check_trials(each.config, each.described, request, partial(frames_of_experiment, each))


def _default_folder(design: Study, data: Sequence[str | Corpus]) -> Path:
    sources = [each.name if isinstance(each, Corpus) else Path(each).resolve().name for each in data]
    return Path("studies") / re.sub(r"[^\w.-]+", "-", "-".join([design.name, *(sources or ["demo"])]))[:120]
