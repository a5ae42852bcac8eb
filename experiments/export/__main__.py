from experiments.export.command import export
from jaxchild.commands import run_command

if __name__ == "__main__":
    run_command(export)
