"""Options that several commands share, and the analyses' options as parameters of a command or function."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from experiments.analyses.contract import Option
from experiments.request import all_options, parts

_Function = TypeVar("_Function", bound=Callable[..., Any])

ConfigName = Annotated[
    str,
    typer.Option(
        "--config",
        metavar="NAME",
        help="A preset (lstm, cbow, transformer, kneser_ney...; a wrong name lists all), a TOML file, "
        "or a run to repeat.",
    ),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin", metavar="FILE.py", help="Run this file, which registers your model. Repeatable."
    ),
]
Data = Annotated[
    str | None,
    typer.Option(
        "--data",
        metavar="PATH",
        help="A prepared corpus, transcripts, or a public data set's name. [default: synthetic data]",
    ),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a setting, such as train.max_epochs=5. Repeatable."
    ),
]
Device = Annotated[
    str, typer.Option("--device", help="auto, cpu, gpu or tpu. One that is absent is an error.")
]
Layout = Annotated[
    str, typer.Option("--layout", help="auto, packed (fastest on CPUs) or padded (made for accelerators).")
]
Feed = Annotated[
    str, typer.Option("--feed", help="For image features: auto, tf.data, or device to hold them all there.")
]
SeedsAtOnce = Annotated[
    int | None, typer.Option("--seeds-at-once", help="Seeds per wave. [default: what fits]")
]
Skip = Annotated[
    list[str] | None,
    typer.Option("--skip", metavar="PART", help=f"Leave out {', '.join(parts())}. Repeatable."),
]


def with_analysis_options(function: _Function) -> _Function:
    """Put every analysis's options in the signature of a function that takes them as `**options`.

    Typer then makes them flags, and `help()` lists them where the docstring has `{options}`.
    """
    signature = inspect.signature(function)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    options = all_options().values()
    added = [_parameter(each) for each in options if each.name not in signature.parameters]
    function.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    described = "\n        ".join(f"{each.name}: {each.help}" for each in options)
    function.__doc__ = (function.__doc__ or "").replace("{options}", described)
    return function


def _parameter(option: Option) -> inspect.Parameter:
    is_switch = option.kind is bool
    flag = typer.Option(
        option.flag,
        metavar=None if is_switch else option.metavar or None,
        help=option.help + (" Repeatable." if option.repeats else ""),
    )
    kind: Any = list[option.kind] if option.repeats else option.kind  # type: ignore[name-defined]
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if is_switch else None,
        annotation=Annotated[kind if is_switch else kind | None, flag],
    )
