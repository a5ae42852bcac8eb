from experiments.benchmark.command import benchmark
from jaxchild.commands import run_command

if __name__ == "__main__":
    run_command(benchmark)
