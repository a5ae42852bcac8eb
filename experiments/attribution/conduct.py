"""The steps of an attribution in their order, for `api.attribute` and the `attribute` command."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from data_pipelines import open_corpus
from data_pipelines.demo import demo_corpus
from experiments import options
from experiments.analyses.contract import File
from experiments.analyses.pairs import PAIRS
from experiments.attribution.question import By, Groups, Items
from experiments.request import read_request, several
from experiments.results.folder import DerivedFolder
from experiments.results.tables import Row, Tables
from experiments.results.wording import joined, listed
from jaxchild.config import Config, load_config, parse_assignments
from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError, out_of_memory_explained
from jaxchild.evaluation.attribution import checked_design
from jaxchild.evaluation.pair_files import First
from jaxchild.files import run_lock
from jaxchild.models.contract import LanguageModel, SeesImages
from jaxchild.runs.display import plain_console
from jaxchild.runs.folder import REPORT, describe_origin, make_folder, package_versions
from jaxchild.runs.plugins import load_plugins

FORMAT = 1
# Shorter training learns little but word counts. Averaging the weights takes the last batches' noise out.
_RECIPE = {"schedule": "constant", "max_epochs": 12, "keep": "last", "average_steps": None}
_USUAL_MODELS_PER_GROUP, _FEWEST_MODELS_PER_GROUP, _MOST_MODELS = 5, 2, 20_000
_BY = "The groups: session, speaker, child, age, age:MONTHS, or a table of labels."
_WORD = "Explain how well this word is predicted. Repeatable."


class Attribution(Tables):
    """A mapping from `attribution`, `fit`, `confirmation`, `utterances`, `halves` and `scores` to their rows.

    Attributes:
        conclusions: what was found, in sentences.
        report: the page, or None if a library for it is lacking.
    """

    def __init__(self, folder: DerivedFolder, conclusions: Sequence[str]) -> None:
        super().__init__(folder.path, folder.types)
        self.conclusions = list(conclusions)
        self.report = folder.path / REPORT if folder.path / REPORT in folder.files else None

    def __getitem__(self, name: str) -> list[Row]:
        return (
            [] if name in ("confirmation", "utterances") and name not in self else super().__getitem__(name)
        )


def attribute(
    config: File,
    data: File | Corpus | None = None,
    *,
    pairs: Any = (),
    words: Sequence[str] = (),
    models: int | None = None,
    out: File | None = None,
    by: By = "session",
    confirm: int = 3,
    settings: Mapping[str, Any] | None = None,
    first: First | None = None,
    check: bool = False,
    device: str = "auto",
    layout: str = "auto",
    seeds_at_once: int | None = None,
    quiet: bool = False,
) -> Attribution:
    """Find which speech taught a model something, by retraining. The same call resumes, or adds models.

    Args:
        config: a preset, a registered model or a TOML file.
        data: a corpus, as a path or opened. By default, synthetic data.
        pairs, first: the minimal pairs to explain, as for `evaluate`.
        words: words whose held-out log-probability is to be explained.
        models: how many random halves to train on. By default, five for each group.
        out: its folder. By default `attributions/CONFIG-CORPUS`.
        by: what a group is: "session", "speaker", "child", "age", "age:MONTHS", a table of labels, or a
            function from an `Utterance` to its label. Utterances without a label are always heard.
        confirm: for how many of the scores to train without their top groups.
        settings: changes to the config. Unless they say otherwise, each model takes the steps of 12 passes
            through half of the input, at a constant rate, and its last weights are averaged.
        check: only check everything, and print the size.
        device, layout, seeds_at_once, quiet: as for `jaxchild.train`.

    Returns:
        The tables by name, with the `conclusions` and the `report`.

    Example:
        >>> found = api.attribute("lstm", "Brown/Eve", pairs=["zorro"], settings={"model.width": 32})
        >>> found.frame("attribution").query("is_cause == 1")
    """
    # Imported late, so that --help answers at once.
    import jax

    from experiments.attribution.findings import Attributed
    from experiments.attribution.models import Learners
    from experiments.attribution.report import AttributionReport
    from jaxchild.runs.experiment import Experiment
    from jaxchild.training.hardware import Hardware, cache_compilations

    recipe, request = _with_recipe(config, settings or {}), read_request({"pairs": pairs, "first": first})
    corpus = data if isinstance(data, Corpus) else open_corpus(data) if data else demo_corpus()
    groups = Groups(corpus, by)
    models = _checked_count(models, groups)
    path = Path(out or Path("attributions", options.default_folder(recipe, corpus).name))
    folder, console = DerivedFolder(path, "attribution", FORMAT), plain_console(quiet)
    cache_compilations()
    hardware = Hardware.choose(device, layout, seeds_at_once)
    with out_of_memory_explained(), jax.default_device(hardware.local_device):
        experiment = Experiment(recipe, corpus)
        items = Items(experiment, PAIRS.of(request, {}).values(), several(words))
        learners = Learners(experiment, groups, items, hardware, path, console)
        heard, same = learners.halves(range(models)), learners.made_from
        checked_design(heard)
        if changed := [
            key for key, own in folder.manifest.get("made_from", {}).items() if same.get(key) != own
        ]:
            raise InputError(f"{path} holds an attribution that differs in {listed(changed)}. Change --out.")
        report = AttributionReport(learners, models, settings or {})
        console.print(joined([report.design, *items.notices]))
        if check:
            return Attribution(folder, [])
        make_folder(path, "attribution")
        if not folder.manifest and (path / "scores").exists():
            raise InputError(f"{path / 'attribution.json'} is damaged. Restore it, or choose another --out.")
        with run_lock(path):
            header = describe_origin() | {"made_from": same, "models": models, "versions": package_versions()}
            folder.begin(**header)
            conclusions = report.write(Attributed(learners, heard, max(confirm, 0)).tables, folder)
            folder.finish(header, (), Path.unlink)
    found = Attribution(folder, conclusions)
    console.print("", *conclusions, "", f"Tables: {path}", f"Report: {found.report}", sep="\n")
    return found


def _checked_count(models: int | None, groups: Groups) -> int:
    count = len(groups.names)
    needed, usual = (
        max(each * count, count + 10) for each in (_FEWEST_MODELS_PER_GROUP, _USUAL_MODELS_PER_GROUP)
    )
    if not needed <= (models := usual if models is None else models) <= _MOST_MODELS:
        raise InputError(
            f"{count:,} {groups.kind}s need at least {needed:,} models, and {usual:,} are better. Give "
            f"that as --models ({_MOST_MODELS:,} at most), or choose fewer groups with --by."
        )
    return models


def _with_recipe(source: File, settings: Mapping[str, Any]) -> Config:
    """The attribution's own recipe replaces a preset's values, and none that the user chose."""
    config = load_config(source, settings)
    if not config.train or not config.is_a(LanguageModel) or config.is_a(SeesImages) or config.is_generated:
        raise InputError(f"{config.name} cannot be attributed. Choose a network of text alone, such as lstm.")
    presets = [load_config(name).train for name in config.architecture.presets]
    usual = {key for key in _RECIPE if getattr(config.train, key) in [getattr(each, key) for each in presets]}
    usual -= {"max_epochs"} if config.train.max_steps else set()
    return load_config(source, {f"train.{key}": _RECIPE[key] for key in usual} | dict(settings))


def command(
    config: options.ConfigName,
    data: options.Data = None,
    pairs: Annotated[list[str] | None, typer.Option(metavar="PATH", help=f"{PAIRS.help} Repeatable.")] = None,
    first: Annotated[First | None, typer.Option(help=PAIRS.qualifiers[0].help)] = None,
    word: Annotated[list[str] | None, typer.Option(help=_WORD)] = None,
    by: Annotated[str, typer.Option(help=_BY)] = "session",
    models: Annotated[int | None, typer.Option(help="How many to train. [default: 5 for each group]")] = None,
    confirm: Annotated[int, typer.Option(min=0, help="How many scores' causes to confirm.")] = 3,
    out: Annotated[Path | None, typer.Option(help="[default: attributions/CONFIG-CORPUS]")] = None,
    assignments: options.Assignments = None,
    plugins: options.Plugins = None,
    check: Annotated[bool, typer.Option("--check", help="Only check it, and print its size.")] = False,
    device: options.Device = "auto",
    layout: options.Layout = "auto",
    seeds_at_once: options.SeedsAtOnce = None,
) -> None:
    """Find which speech taught a model something, by retraining. The same command again resumes."""
    load_plugins(plugins)
    asked: dict[str, Any] = {"pairs": pairs, "first": first, "words": word, "by": by, "confirm": confirm}
    asked |= {"device": device, "layout": layout, "seeds_at_once": seeds_at_once}
    attribute(
        config, data, models=models, out=out, settings=parse_assignments(assignments), check=check, **asked
    )
