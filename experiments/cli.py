"""The `jaxchild` command, which gathers the `python -m` commands under one name."""

from collections.abc import Callable

from data_pipelines.prepare import prepare
from experiments.benchmark.command import benchmark
from experiments.evaluate import evaluate
from experiments.run import run
from jaxchild.commands import new_app, reporting_errors


def main() -> None:
    app = new_app("What small neural networks learn from the language one child hears.")
    commands: list[Callable[..., None]] = [prepare, run, evaluate, benchmark]
    for command in commands:
        app.command()(reporting_errors(command))
    app()
