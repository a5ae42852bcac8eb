"""The `features` command."""

from data_pipelines import vision
from jaxchild.commands import as_command, run_command

features = as_command(
    vision.features,
    corpus="CORPUS",
    weights="FILE_OR_HUB_NAME",
    views="K",
    media="PATH",
    arrays="FILE",
    ids="FILE",
    max_lost="PERCENT",
)

if __name__ == "__main__":
    run_command(features)
