"""`jaxchild export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from experiments.export import export as export_seed
from jaxchild.commands import run_command
from jaxchild.runs.run import load_run


def export(
    run: Annotated[Path, Argument(help="The folder that `run` made.")],
    out: Annotated[Path, Option(help="A new or empty folder.")],
    seed: Annotated[int | None, Option(help="Which seed. [default: the lowest]")] = None,
    step: Annotated[
        int | None, Option(help="A step whose weights the run kept. [default: the epoch that it kept]")
    ] = None,
) -> None:
    """Write a seed of the LSTM or a Transformer as a Hugging Face folder. It holds no transcripts."""
    export_seed(run, out, seed=seed, step=step)
    exported = load_run(run).seeds[0] if seed is None else seed
    print(f"Seed {exported} is in {out}. Its README.md shows how to load it.")


if __name__ == "__main__":
    run_command(export)
