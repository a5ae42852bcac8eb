"""The speed of our trainer beside two PyTorch baselines and the hardware's limit, in one run.

This file has what the benchmark's other processes need, and so it imports no JAX.
"""

import multiprocessing
import os
import pkgutil
import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from jaxchild.errors import InputError
from jaxchild.settings import TrainSettings

NO_SPELLING = "jaxchild_no_spelling"
_SECONDS_TO_EXIT = 10


class Job(NamedTuple):
    """What a PyTorch process is to train. `model` copies the model's settings, whose class needs JAX."""

    peer: str
    model: SimpleNamespace
    settings: TrainSettings
    weights: Mapping[str, np.ndarray]
    tuned: bool
    features: np.ndarray | None = None
    """The stored image features, and then their mean. A batch's last column indexes them."""
    device: str = "cpu"
    threads: int = 1
    seeds: int = 1


class WorkerError(RuntimeError):
    """A worker raised an error, crashed or hung. `details` say more, for `accept`'s findings."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details


class Worker:
    """A process that calls `function(connection, *arguments)`, and ends with the `with` block.

    The function is named as "module:function", so that only the new process imports its libraries.
    """

    def __init__(self, function: str, *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(function, theirs, *arguments))
        self._process.start()
        theirs.close()

    def receive(self, seconds: float | None = None) -> Any:
        if not self.connection.poll(seconds):
            raise WorkerError(f"it was stopped after {seconds:.0f} s", ran_out_of_time=True)
        try:
            reply = self.connection.recv()
        except EOFError:
            self._process.join()
            reply = WorkerError(f"its process ended with status {self._process.exitcode}")
        if isinstance(reply, WorkerError):
            raise reply
        return reply

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.connection.close()
        self._process.join(0 if error_type else _SECONDS_TO_EXIT)
        self._process.kill()
        self._process.join()


def _work(function: str, connection: Connection, *arguments: Any) -> None:
    try:
        pkgutil.resolve_name(function)(connection, *arguments)
    except InputError as error:
        connection.send(WorkerError(str(error), is_bad_input=True))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        where = [f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
        connection.send(WorkerError(f"{type(error).__name__}: {error}", traceback=where))


def share_gpu_memory() -> None:
    """Before JAX starts a GPU, stop it from taking three quarters of the memory, since PyTorch needs some."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
