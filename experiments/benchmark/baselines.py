"""Which models have a baseline in PyTorch, and the processes that train one when asked."""

import multiprocessing
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from jaxtyping import Int

from experiments.benchmark import Job

_DECODER_SETTINGS = ("cell", "attention", "positions", "teacher_forcing", "final_marks")
# For each `model.kind`: its class in `pytorch_models`, the settings fixed in that class, and those it takes.
_PEERS: dict[str, tuple[str, dict[str, Any], tuple[str, ...]]] = {
    "lstm": ("LSTM", {"output_dropout": 0}, ()),
    "captioning_lstm": ("CaptioningLSTM", {"output_dropout": 0}, ()),
    "gru": ("GRU", {}, ()),
    "transformer": ("Transformer", {}, ("heads",)),
    "masked_transformer": ("MaskedTransformer", {}, ("heads", "mask_rate")),
    "cbow": ("CBOW", {}, ()),
    "srn": ("SRN", {"cell": "tanh"}, ()),
    "contrastive": ("Contrastive", {}, ("temperature",)),
    "encoder_decoder": ("EncoderDecoder", {}, _DECODER_SETTINGS),
}


def peer_of(model: Any) -> str | None:
    """Return the name of the PyTorch class that computes the same as a model with these settings."""
    name, fixed, _ = _PEERS.get(model.kind, (None, {}, ()))
    return name if all(getattr(model, key) == value for key, value in fixed.items()) else None


def peer_options(model: Any) -> dict[str, Any]:
    return {name: getattr(model, name) for name in _PEERS[model.kind][2]}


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
            replies = [_reply(connection) for connection in self._connections]
        except RuntimeError:
            self.close()
            raise
        self.details = {**replies[0], "processes": processes, "threads_each": job.threads}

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


def _reply(connection: Any) -> Any:
    try:
        reply = connection.recv()
    except EOFError:
        raise RuntimeError("its process ended early") from None
    if isinstance(reply, Exception):
        raise reply
    return reply


def share_gpu_memory() -> None:
    """Before JAX starts a GPU, stop it from taking three quarters of the memory, since PyTorch needs some."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
