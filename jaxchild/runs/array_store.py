"""A tree of arrays as an Orbax checkpoint of named NumPy arrays, which opens on any devices."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxchild.errors import InputError
from jaxchild.models.network import filled, named_arrays

_Tree = TypeVar("_Tree")
# Orbax numbers its operations in one global counter, and saves run in the background.
_one_at_a_time = threading.Lock()


def save_tree(folder: Path, tree: Any) -> None:
    with _checkpointer() as checkpointer:
        checkpointer.save(folder, args=ocp.args.PyTreeSave(named_arrays(tree)))


def restore_tree(folder: Path, template: _Tree) -> _Tree:
    shapes = named_arrays(template)
    as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in shapes}
    with _checkpointer() as checkpointer:
        arrays = checkpointer.restore(folder, args=ocp.args.PyTreeRestore(shapes, restore_args=as_numpy))
    if any(np.shape(arrays[name]) != shape.shape for name, shape in shapes.items()):
        raise InputError(f"{folder} holds the weights of another model than this run's. Restore the run.")
    return filled(template, arrays)


@contextmanager
def _checkpointer() -> Iterator[Any]:
    # One process does this alone, so Orbax must not wait for the other hosts.
    alone = ocp.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()})
    # Weights hardly compress, and trying takes most of a save's time.
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    # Orbax and its event loop log each failure with a traceback, and then raise it.
    loggers = [logging.getLogger(name) for name in ("absl", "asyncio")]
    with _one_at_a_time:
        levels = [logger.level for logger in loggers]
        try:
            for logger in loggers:
                logger.setLevel(logging.CRITICAL)
            with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
                yield checkpointer
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
