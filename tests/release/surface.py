"""Everything that a program may rely on, a line each. `python -m tests.release.surface` pins what is new."""

import dataclasses
import inspect
import re
import sys
from functools import cached_property
from pathlib import Path

import typer

import data_pipelines
import jaxchild
from experiments import api
from experiments.cli import app
from experiments.study.spec import shipped_studies
from jaxchild import evaluation
from jaxchild.config import load_config, preset_names
from jaxchild.data.features import Features
from jaxchild.runs.word_curves import WordCurves
from jaxchild.settings import flatten

PACKAGES = (jaxchild, evaluation, data_pipelines, api)
PINNED = Path(__file__).with_name("surface.txt")
COMMANDS = typer.main.get_command(app()).commands


def signature(function):
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(bare)))


def members(kind):
    for name, member in vars(kind).items():
        if not name.startswith("_") and isinstance(member, property | cached_property):
            yield name, ""
        elif not name.startswith("_") and inspect.isroutine(member):
            yield name, signature(getattr(kind, name))


def field_names(kind):
    return (
        [each.name for each in dataclasses.fields(kind)]
        if dataclasses.is_dataclass(kind)
        else getattr(kind, "_fields", ())
    )


def result_types():
    """The records that the public functions return."""
    modules = [module for name, module in sys.modules.items() if name.startswith("jaxchild.evaluation.")]
    found = {kind for module in modules for kind in vars(module).values() if inspect.isclass(kind)}
    own = {
        kind
        for kind in found
        if kind.__module__.startswith("jaxchild.evaluation.") and kind.__name__[0] != "_"
    }
    return {Features, WordCurves} | {
        kind for kind in own if field_names(kind) and not kind.__module__.endswith("blanks")
    }


def surface():
    lines = set()
    for package in PACKAGES:
        for name in package.__all__:
            thing, path = getattr(package, name), f"{package.__name__}.{name}"
            lines.add(path if thing is jaxchild.InputError else path + signature(thing))
            if inspect.isclass(thing):
                lines |= {f"{path}.{member}{arguments}" for member, arguments in members(thing)}
    lines |= {f"record {kind.__name__}: {', '.join(field_names(kind))}" for kind in result_types()}
    for name, command in COMMANDS.items():
        lines |= {
            f"command {name} {'/'.join(each.opts + each.secondary_opts)} = {each.default}"
            for each in command.params
        }
    for name in preset_names():
        lines |= {
            f"preset {name} {key} = {value}" for key, value in flatten(load_config(name).to_dict()).items()
        }
    return sorted(lines | {f"study {name}" for name in shipped_studies()})


def pinned():
    return PINNED.read_text("utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted({*surface(), *pinned()})) + "\n", "utf-8")
