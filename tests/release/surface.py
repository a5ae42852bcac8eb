"""Facts about the public interface, one a line. `surface.txt` lists those that a released manual shows.

`python -m tests.release.surface` prints the facts that are not listed. At a release, copy into the file those
that the manual now shows. The order of options and of keyword-only arguments is no part of the interface.
"""

import dis
import inspect
from pathlib import Path

import typer

import data_pipelines
import jaxchild
from experiments import api
from experiments.cli import app
from experiments.study.spec import shipped_studies
from jaxchild import evaluation
from jaxchild.config import load_config, preset_names
from jaxchild.settings import flatten

COMMANDS = typer.main.get_command(app()).commands


def with_default(name, default):
    """Only numbers, text and True are pinned. None, False, "" and () all mean that nothing was given."""
    is_pinned = isinstance(default, int | float | str) and default is not False and default != ""
    return f"{name} = {default}" if is_pinned else name


def call_facts(path, function):
    """Yield each way to call it with positional and required arguments, and then each optional argument."""
    arguments = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    positional = [each for each in arguments if each.kind == each.POSITIONAL_OR_KEYWORD]
    required = sorted(
        f"{each.name}=" for each in arguments if each.kind == each.KEYWORD_ONLY and each.default is each.empty
    )
    for count in range(sum(each.default is each.empty for each in positional), len(positional) + 1):
        yield f"{path}({', '.join([each.name for each in positional[:count]] + required)})"
    for each in arguments:
        if each.default is not each.empty:
            yield with_default(f"{path} takes {each.name}", each.default)


def fields(kind):
    """Return a record's fields, or the attributes that a class's constructors set."""
    if declared := getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", None):
        return declared
    constructors = [
        each.__init__ for each in getattr(kind, "__mro__", ()) if inspect.isfunction(each.__init__)
    ]
    steps = [step for constructor in constructors for step in dis.get_instructions(constructor)]
    return [step.argval for step in steps if step.opname == "STORE_ATTR" and step.argval[0] != "_"]


def python_facts(path, thing):
    yield path
    if inspect.isroutine(thing):
        yield from call_facts(path, thing)
        result = inspect.signature(thing).return_annotation
        for kind in (result, *getattr(result, "__args__", ())):
            yield from (f"{path} gives {name}" for name in fields(kind))
    elif inspect.isclass(thing) and not issubclass(thing, Exception):
        yield from call_facts(path, thing)
        yield from (f"{path}.{name}" for name in fields(thing))
        for name, member in inspect.getmembers(thing):
            if name.startswith("_"):
                continue
            yield f"{path}.{name}"
            if inspect.isfunction(member) or inspect.ismethod(member):
                yield from call_facts(f"{path}.{name}", member)


def surface():
    facts = {f"study {name}" for name in shipped_studies()}
    for package in (jaxchild, evaluation, data_pipelines, api):
        for name in package.__all__:
            facts.update(python_facts(f"{package.__name__}.{name}", getattr(package, name)))
    for name, command in COMMANDS.items():
        for option in command.params:
            flags = option.opts + option.secondary_opts
            facts.update(with_default(f"command {name} {flag}", option.default) for flag in flags)
    for name in preset_names():
        settings = flatten(load_config(name).to_dict())
        facts.update(f"preset {name} {key} = {value}" for key, value in settings.items())
    return facts


def released():
    return set(Path(__file__).with_name("surface.txt").read_text("utf-8").splitlines())


if __name__ == "__main__":
    print(*sorted(surface() - released()), sep="\n")
