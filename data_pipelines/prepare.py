"""The `prepare` command."""

from data_pipelines import build
from jaxchild.commands import as_command, run_command

prepare = as_command(
    build.prepare,
    required=["out"],
    inputs="INPUT",
    out="DIR",
    max_lost="PERCENT",
    speakers="A,B",
    child="NAME",
    column="KIND=NAME",
    tier="NAME",
)

if __name__ == "__main__":
    run_command(prepare)
