"""Train a model for many seeds: what `jaxchild.train` and the `run` command share."""

import os
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
from rich.console import Console

from jaxchild.config import load_config
from jaxchild.data.corpus import SPLITS, SYNTHETIC_NOTICE, Corpus, as_stored
from jaxchild.data.features import Features
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError, out_of_memory_explained
from jaxchild.models.contract import SeesImages
from jaxchild.runs.display import TrainingDisplay, plain_console
from jaxchild.runs.experiment import Experiment
from jaxchild.runs.fit import Runs, fit
from jaxchild.runs.folder import CONTROLS, describe_origin
from jaxchild.runs.run import Run, load_run, record_perplexities
from jaxchild.settings import seed_list
from jaxchild.training.hardware import Hardware, cache_compilations


class _Default(int):
    """Tells a default from the same number when it was asked for."""


def train(
    config: str | os.PathLike[str] | Run,
    corpus: Corpus,
    *,
    out: str | os.PathLike[str],
    seeds: int | Iterable[int] = _Default(3),
    settings: Mapping[str, Any] | None = None,
    start_from: Run | str | os.PathLike[str] | None = None,
    vocabulary: Vocabulary | None = None,
    features: Features | None = None,
    controls: bool = True,
    device: str = "auto",
    layout: str = "auto",
    seeds_at_once: int | None = None,
    quiet: bool = False,
) -> Run:
    """Train a model for several seeds. The same call again resumes, and more seeds add to the run.

    Args:
        config: a preset, a name given to `register_model`, a TOML file, or a run whose settings to repeat.
        corpus: what `data_pipelines.open_corpus` gives.
        out: the run's folder.
        seeds: how many, counted from 0, or which. With `start_from`, the default is all of that run's.
        settings: changes to the config, such as `{"model.width": 256}`.
        start_from: a run of the same architecture. Each seed goes on from its weights there.
        vocabulary: one to use in place of the corpus's own, so that runs on edited corpora can be compared.
        features: for a model that sees, what `data_pipelines.open_features` gives.
        controls: whether such a model's controls, such as shuffled frames, are trained too.
        device: auto, cpu, gpu or tpu.
        layout: auto, packed or padded.
        seeds_at_once: the most seeds to train together. By default, what fits.
        quiet: print no progress.

    Returns:
        The run, with each seed's validation and test perplexity, and bits per word, in its `results`.

    Example:
        >>> corpus = data_pipelines.open_corpus("Brown/Sarah")
        >>> run = jaxchild.train("lstm", corpus, out="runs/sarah", seeds=10, settings={"model.width": 256})
    """
    if not isinstance(corpus, Corpus):
        raise InputError(f"corpus must be a Corpus. Give data_pipelines.open_corpus({corpus!r:.80}).")
    parent = start_from if start_from is None or isinstance(start_from, Run) else load_run(start_from)
    config = config.path if isinstance(config, Run) else config
    seeds = parent.seeds if parent and isinstance(seeds, _Default) else seeds
    chosen, resolved = seed_list(seeds), load_config(config, settings)
    if vocabulary is not None and (parent or getattr(vocabulary, "units", None) != resolved.data.units):
        raise InputError(
            f"vocabulary must be a Vocabulary of {resolved.data.units}, and start_from brings its own."
        )
    if features is not None and not resolved.is_a(SeesImages):
        raise InputError(f"{resolved.name} sees no images. Leave features out, or use captioning_lstm.")
    call = (
        f"jaxchild.train({str(config)!r}, <corpus {corpus.name!r}>, out={str(out)!r}, "
        f"seeds={seeds if isinstance(seeds, int | range) else chosen!r}, settings={dict(settings or {})!r})"
    )
    corpus = as_stored(corpus, Path(out))
    cache_compilations()
    hardware = Hardware.choose(device, layout, seeds_at_once)
    with out_of_memory_explained(), jax.default_device(hardware.local_device):
        experiment = Experiment(resolved, corpus, features, vocabulary, describe_origin(config, call), parent)
        if experiment.images and not hardware.can_hold(experiment.images.table.nbytes):
            hardware = replace(hardware, stream=map)
        runs = with_controls(Path(out), experiment) if controls else {Path(out): experiment}
        with ExitStack() as held:
            train_runs(runs, chosen, hardware, plain_console(quiet), held)
            for folder in runs:
                record_perplexities(load_run(folder))
    return load_run(out)


def with_controls(folder: Path, experiment: Experiment) -> dict[Path, Experiment]:
    """Return the run, and after it its controls."""
    runs, features = {folder: experiment}, experiment.images.features if experiment.images else None
    for name, config in experiment.config.controls().items():
        parent = load_run(experiment.parent.run.path / CONTROLS / name) if experiment.parent else None
        shared = experiment.corpus, features, experiment.vocabulary, experiment.origin
        runs[folder / CONTROLS / name] = Experiment(config, *shared, parent)
    return runs


def train_runs(
    runs: Runs, seeds: Sequence[int], hardware: Hardware, console: Console, held: ExitStack
) -> bool:
    """Train a run and then its controls, showing progress. Say whether any had not finished."""
    has_trained = False
    for place, (folder, experiment) in enumerate(runs.items()):
        if place:
            console.print(f"Control: {folder.name}, in {folder} (--no-controls leaves it out)")
        else:
            host = f", on the host {platform.node()}" if jax.process_count() > 1 else ""
            console.print(*_introduction(experiment, seeds, hardware), f"Folder: {folder}{host}", sep="\n")
        with TrainingDisplay(experiment.task, console) as display:
            fit({folder: experiment}, seeds, hardware, display, held)
        has_trained |= display.has_started
    return has_trained


def _introduction(experiment: Experiment, seeds: Sequence[int], hardware: Hardware) -> Iterator[str]:
    corpus, task, name = experiment.corpus, experiment.task, experiment.config.name
    sizes = " / ".join(f"{len(corpus.split(split)):,}" for split in SPLITS)
    vocabulary, asked = experiment.vocabulary, experiment.config.data.vocabulary_size
    words = len(vocabulary)
    yield f"Corpus: {corpus.name}, {sizes} utterances (train / val / test), vocabulary {words:,}"
    if vocabulary.is_open:
        reduced = f" The text gives no more, though {asked:,} were asked for." if (asked or 0) > words else ""
        ratio = experiment.described["units_per_word"]
        yield f"Units:  {vocabulary.description}, {ratio:.2f} to a word. Perplexity is per word.{reduced}"
    if parent := experiment.parent:
        yield f"Parent: {parent.run.path}, with {parent.described['new_words']:,} new words"
    if corpus.synthetic:
        yield SYNTHETIC_NOTICE
    if features := experiment.described.get("features"):
        frames = f"{features['frames']:,} frames with {features['augmented_views']} augmented views"
        without = sum(features["without_frames"].values())
        yield f"Images: {frames}, from {features['encoder']['name']}; {without:,} utterances have none"
    if task is None:
        yield f"Model:  {name}, which is counted once and has no seeds"
    else:
        yield f"Model:  {name}, {task.parameters:,} parameters, {_seeds_text(seeds)}"
        yield f"Device: {hardware.description}, {task.settings.precision}, {hardware.layout} layout"
    if not parent and (note := experiment.config.architecture.note(experiment.config.model, vocabulary)):
        yield note


def _seeds_text(seeds: Sequence[int]) -> str:
    if len(seeds) == 1:
        return f"seed {seeds[0]}"
    is_range = seeds[-1] - seeds[0] == len(seeds) - 1
    return f"seeds {seeds[0]} to {seeds[-1]}" if is_range else f"seeds {', '.join(map(str, seeds))}"
