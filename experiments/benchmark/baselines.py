"""The PyTorch baselines, seen from outside: processes that train when asked, and idle in between."""

import multiprocessing
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from jaxtyping import Int

from experiments.benchmark.peers import Job


def _serve(job: Job, example: np.ndarray, connection: Connection) -> None:
    from experiments.benchmark.pytorch_worker import serve

    serve(job, example, connection)


class Baseline:
    def __init__(self, job: Job, processes: int, example: Int[np.ndarray, "step batch time"]) -> None:
        context = multiprocessing.get_context("spawn")
        self.processes = processes
        self._connections, self._workers = [], []
        for _ in range(processes):
            ours, theirs = context.Pipe()
            self._workers.append(context.Process(target=_serve, args=(job, example, theirs), daemon=True))
            self._workers[-1].start()
            theirs.close()
            self._connections.append(ours)
        try:
            self.details = {**self._replies()[0], "processes": processes, "threads_each": job.threads}
        except RuntimeError:
            self.close()
            raise

    def measure(self, batches: Sequence[Int[np.ndarray, "step batch time"]]) -> float:
        """Return the seed-steps per second, given one array of batches for each process."""
        started = time.perf_counter()
        for connection, own in zip(self._connections, batches, strict=True):
            connection.send(own)
        # Each process is timed to its own end, so that waiting for the slowest is not held against PyTorch.
        speed, waiting = 0.0, list(self._connections)
        while waiting:
            for ready in multiprocessing.connection.wait(waiting):
                speed += _reply(ready) / (time.perf_counter() - started)
                waiting.remove(ready)  # type: ignore[arg-type]
        return speed

    def close(self) -> None:
        for connection, worker in zip(self._connections, self._workers, strict=True):
            with suppress(OSError):
                connection.send(None)
            worker.join()

    def _replies(self) -> list[Any]:
        return [_reply(connection) for connection in self._connections]


def _reply(connection: Any) -> Any:
    try:
        reply = connection.recv()
    except EOFError:
        raise RuntimeError("its process ended early") from None
    if isinstance(reply, Exception):
        raise reply
    return reply
