from experiments.acceptance.command import accept
from jaxchild.commands import run_command

if __name__ == "__main__":
    run_command(accept)
