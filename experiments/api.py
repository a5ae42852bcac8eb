"""The Python interface to evaluations and studies. The commands are thin over it."""

from experiments.evaluating import evaluate
from experiments.study.conduct import study

__all__ = ["evaluate", "study"]
