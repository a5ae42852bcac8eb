"""The options that several commands share, and how they become what the trainer takes."""

import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.util import find_spec
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from data_pipelines import open_corpus, open_features, open_task
from data_pipelines.demo import demo_corpus
from data_pipelines.srn import TASKS, srn_corpus
from experiments.analyses.contract import Option
from experiments.request import all_options, parts
from jaxchild.config import Config, is_run
from jaxchild.data.corpus import Corpus, as_stored
from jaxchild.data.features import Features
from jaxchild.errors import InputError, unknown_name
from jaxchild.models.contract import SeesImages
from jaxchild.runs.folder import describe_origin
from jaxchild.runs.run import Run, load_run

if TYPE_CHECKING:
    from jaxchild.runs.experiment import Experiment
    from jaxchild.training.hardware import Hardware

_FEEDS = ("auto", "device", "tf.data")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_CONFIG = "A preset (lstm, cbow, transformer...; a wrong name lists all), a TOML file, or a run to repeat."
_PLUGIN = "Run this file, which registers your model or your edit. Repeatable."
_DATA = "A prepared corpus, transcripts, or a public data set's name. [default: synthetic data]"
_SET = "Change a setting, such as train.max_epochs=5. Repeatable."
_SKIP = f"Leave out {', '.join(parts())}. Repeatable."

ConfigName = Annotated[str, typer.Option("--config", metavar="NAME", help=_CONFIG)]
Plugins = Annotated[list[Path] | None, typer.Option("--plugin", metavar="FILE.py", help=_PLUGIN)]
Data = Annotated[str | None, typer.Option("--data", metavar="PATH", help=_DATA)]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=_SET)]
Device = Annotated[str, typer.Option(help="auto, cpu, gpu or tpu. One that is absent is an error.")]
Layout = Annotated[str, typer.Option(help="auto, packed (fastest on CPUs) or padded (for accelerators).")]
Feed = Annotated[str, typer.Option(help="For image features: auto, tf.data, or device to hold them there.")]
SeedsAtOnce = Annotated[int | None, typer.Option(help="Seeds per wave. [default: what fits]")]
Skip = Annotated[list[str] | None, typer.Option("--skip", metavar="PART", help=_SKIP)]


def with_analysis_options(function: _Function) -> _Function:
    """Put every analysis's options in the signature of a function that takes them as `**options`.

    Typer then makes them flags, and `help()` lists them where the docstring has `{options}`.
    """
    declared = signature(function)
    own = [each for each in declared.parameters.values() if each.kind != each.VAR_KEYWORD]
    options = all_options().values()
    added = [_parameter(each) for each in options if each.name not in declared.parameters]
    function.__signature__ = declared.replace(parameters=own + added)  # type: ignore[attr-defined]
    own_text = function.__doc__ or ""
    described = "\n        ".join(f"{e.name}: {e.help}" for e in options if f"  {e.name}: " not in own_text)
    function.__doc__ = own_text.replace("{options}", described)
    return function


def _parameter(option: Option) -> Parameter:
    described = option.help + (" Repeatable." if option.repeats else "")
    flag = typer.Option(option.flag, metavar=option.metavar or None, help=described)
    kind: Any = list[option.kind] if option.repeats else option.kind  # type: ignore[name-defined]
    annotation: Any = Annotated[kind if kind is bool else kind | None, flag]
    default = False if kind is bool else None
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def task_settings(config: Config, task: str | None) -> dict[str, str]:
    """What `--task` sets, in a model that generates its own data."""
    return {"data.task": task} if task and task in TASKS and config.is_generated else {}


def default_folder(config: Config, corpus: Corpus) -> Path:
    return Path("runs") / re.sub(r"[^\w.-]+", "-", f"{config.name}-{corpus.name}")


def experiment_for(
    source: str, config: Config, data: str | None, task: str | None, out: Path | None, parent: Run | None
) -> "Experiment":
    """`source` is what `--config` named. A run is repeated on its own data, unless other data is given."""
    from jaxchild.runs.experiment import Experiment

    vocabulary = None
    if data and task:
        raise InputError("--task and --data both say what to train on. Give one.")
    if data is None and task is None and is_run(source):
        earlier = load_run(source)
        if not parent and "parent" in earlier.provenance:
            parent = load_run(earlier.provenance["parent"])
        if config.data == earlier.config.data:
            data, vocabulary = str(earlier.path / "corpus"), earlier.vocabulary
        elif not config.is_generated:
            data = str(earlier.path / "corpus")
        # A run keeps no training frames.
        if config.is_a(SeesImages):
            data = earlier.provenance.get("data", data)
    corpus = corpus_for(config, data, task)
    corpus = as_stored(corpus, out or default_folder(config, corpus))
    place = str(Path(data).resolve()) if data and Path(data).exists() else data
    origin = describe_origin(source) | {"data": place}
    return Experiment(config, corpus, features_for(config, data, corpus), vocabulary, origin, parent)


def corpus_for(config: Config, data: str | None, task: str | None = None) -> Corpus:
    if task and config.is_a(SeesImages):
        raise InputError(f"{config.name} needs images, and a task has none. Leave --task out.")
    if config.is_generated:
        return srn_corpus(config, data if task in (None, *TASKS) else task)
    if task:
        return open_task(task)
    return demo_corpus() if data is None else open_corpus(data)


def features_for(config: Config, data: str | None, corpus: Corpus) -> Features | None:
    if not config.is_a(SeesImages):
        return None
    return open_features(data, corpus, untrained=wants_untrained_features(config))


def wants_untrained_features(config: Config) -> bool:
    architecture = config.architecture
    return issubclass(architecture, SeesImages) and architecture.wants_untrained_features(config.model)


def with_feed(hardware: "Hardware", feed: str, experiments: Iterable["Experiment"]) -> "Hardware":
    """`auto` holds image features on the device where they fit, and else streams them."""
    if feed not in _FEEDS:
        raise unknown_name("feed", feed, _FEEDS)
    size = max((each.images.table.nbytes for each in experiments if each.images), default=0)
    if not size or feed == "device" or (feed == "auto" and hardware.can_hold(size)):
        return hardware
    if find_spec("tensorflow"):
        from data_pipelines.feed import tf_data_stream

        return replace(hardware, stream=tf_data_stream)
    if feed == "tf.data":
        raise InputError("--feed tf.data needs TensorFlow. Run `pip install tensorflow`, or leave it out.")
    warnings.warn("TensorFlow is absent, so features are read without looking ahead.", stacklevel=2)
    return replace(hardware, stream=map)
