from experiments.study.command import study
from jaxchild.commands import run_command

if __name__ == "__main__":
    run_command(study)
