"""A command made from a Python function, so that each option's default and help are written once."""

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, get_args, get_origin

from typer import Argument, Option


def as_command(
    function: Callable[..., object], required: Collection[str] = (), **metavars: str
) -> Callable[..., None]:
    """Return the command that calls `function` with `quiet=False`.

    The first parameter is the command's argument, and the others are its options. Their help comes from the
    docstring's `Args`. A parameter that takes a `Sequence` may be repeated, and any other has the first type
    of its annotation. `required` names the options that only Python may leave out.
    """
    docstring = inspect.getdoc(function) or ""
    entries = re.findall(r"(?m)^    (\w+): (.*(?:\n {8}.*)*)", docstring)
    helps = {name: " ".join(text.split()) for name, text in entries}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "quiet":
            continue
        types = get_args(parameter.annotation) or (parameter.annotation,)
        flags = [f"--{name.replace('_', '-')}"] if parameter.default is False else []  # no --no-FLAG
        declare: Callable[..., Any] = Option if parameters else Argument
        annotation = Annotated[  # type: ignore[valid-type]
            list[str] if Sequence in map(get_origin, types) else types[0],
            declare(*flags, metavar=metavars.get(name), help=helps.get(name)),
        ]
        default = parameter.empty if name in required else parameter.default
        parameters.append(parameter.replace(annotation=annotation, default=default))

    def command(*arguments: Any, **options: Any) -> None:
        function(*arguments, **options, quiet=False)

    command.__name__, command.__doc__ = function.__name__, docstring.partition("\n")[0]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command
