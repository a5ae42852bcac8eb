"""`jaxchild export`."""

from experiments.export import export as export_seed
from jaxchild.commands import as_command, run_command

export = as_command(export_seed)

if __name__ == "__main__":
    run_command(export)
