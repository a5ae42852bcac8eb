"""The `jaxchild` command, which gathers the `python -m` commands under one name."""

from typing import Any

import typer

from data_pipelines.features import features
from data_pipelines.package import package
from data_pipelines.prepare import prepare
from experiments.acceptance.__main__ import accept
from experiments.attribution.conduct import command as attribute
from experiments.benchmark.__main__ import benchmark
from experiments.evaluate import command as evaluate
from experiments.export.__main__ import export
from experiments.own_pairs import pairs as make_pairs
from experiments.run import run
from experiments.study.__main__ import study
from jaxchild.commands import as_command, new_app, reporting_errors, run_app

pairs = as_command(make_pairs, required=["out"], corpus="CORPUS", out="FILE.csv")
_COMMANDS: list[Any] = [prepare, features, package, pairs, run, evaluate, study, attribute, export]
_COMMANDS += [benchmark, accept]
_NAMES = {evaluate: "evaluate", attribute: "attribute"}


def app() -> typer.Typer:
    gathered = new_app("What small neural networks learn from the language one child hears.")
    for command in _COMMANDS:
        gathered.command(_NAMES.get(command))(reporting_errors(command))
    return gathered


def main() -> None:
    run_app(app())
