"""The Python interface to evaluations and studies. The commands are thin over it."""

from experiments.evaluating import evaluate

__all__ = ["evaluate"]
