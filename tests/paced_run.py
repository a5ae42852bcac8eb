"""The `run` command with a pause after each epoch, so that a test can stop a toy run in the middle."""

import time

from experiments.run import run
from jaxchild.commands import run_command
from jaxchild.runs.display import TrainingDisplay

if __name__ == "__main__":
    TrainingDisplay.on_epoch = lambda *_: time.sleep(0.7)
    run_command(run)
