"""Options that `run` and `benchmark` share."""

from typing import Annotated

import typer

from experiments.configs import preset_names

ConfigName = Annotated[
    str,
    typer.Option("--config", metavar="NAME", help=f"A TOML file, or a preset: {', '.join(preset_names())}."),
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
