"""Orbax checkpoints, one folder per seed, so that a run can resume with any layout, devices or seeds."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxchild.errors import InputError
from jaxchild.models.network import Network
from jaxchild.models.weights import filled, named_arrays
from jaxchild.training.progress import Progress
from jaxchild.training.step import Snapshot

_Tree = TypeVar("_Tree")


class Checkpoints:
    """A checkpoint holds `progress`, the `best` weights, and `state` until the seed has finished."""

    def __init__(self, run_folder: Path) -> None:
        self._root = run_folder.resolve() / "checkpoints"

    def seeds(self) -> list[int]:
        names = (folder.name.removeprefix("seed-") for folder in self._root.glob("seed-*"))
        return sorted(int(name) for name in names if name.isdecimal())

    def save(self, progress: Progress, snapshot: Snapshot) -> None:
        items = {"progress": ocp.args.JsonSave(progress.to_dict())}
        items["best"] = ocp.args.PyTreeSave(named_arrays(snapshot.best))
        if not progress.finished:
            items["state"] = ocp.args.PyTreeSave(named_arrays(snapshot.state))
        try:
            with self._manager(progress.seed, writing=True) as manager:
                manager.save(progress.epoch, args=ocp.args.Composite(**items), force=True)
                manager.wait_until_finished()
                if manager.latest_step() != progress.epoch:
                    raise OSError("Orbax did not commit it")
        except (OSError, ValueError) as error:
            raise InputError(
                f"Could not save a checkpoint in {self._root} ({_first_line(error)}). The last one is whole. "
                "Free some space or make the folder writable, and run the same command again."
            ) from None

    def progress(self, seed: int) -> Progress | None:
        if not self._folder(seed).is_dir():
            return None
        content = self._restore(seed, "progress", ocp.args.JsonRestore())
        return None if content is None else Progress.from_dict(content)

    def best(self, seed: int, template: Network) -> Network:
        return self._restore_arrays(seed, "best", template)

    def snapshot(self, seed: int, template: Snapshot) -> Snapshot:
        return Snapshot(self._restore_arrays(seed, "state", template.state), self.best(seed, template.best))

    def _restore_arrays(self, seed: int, item: str, template: _Tree) -> _Tree:
        shapes = named_arrays(template)
        as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in shapes}
        arrays = self._restore(seed, item, ocp.args.PyTreeRestore(shapes, restore_args=as_numpy))
        if arrays is None or any(np.shape(arrays[name]) != shape.shape for name, shape in shapes.items()):
            raise InputError(f"{self._folder(seed)} holds no checkpoint of this run's model. {_CURE}")
        return filled(template, arrays)

    def _restore(self, seed: int, item: str, request: Any) -> Any:
        try:
            with self._manager(seed, writing=False) as manager:
                if manager.latest_step() is None:
                    return None
                return manager.restore(manager.latest_step(), args=ocp.args.Composite(**{item: request}))[
                    item
                ]
        except Exception as error:  # Orbax raises a bare Exception for some damaged files.
            raise InputError(f"{self._folder(seed)} is damaged ({_first_line(error)}). {_CURE}") from None

    def _folder(self, seed: int) -> Path:
        return self._root / f"seed-{seed}"

    @contextmanager
    def _manager(self, seed: int, writing: bool) -> Iterator[Any]:
        if writing:
            self._folder(seed).mkdir(parents=True, exist_ok=True)
        # One process does this alone, so Orbax must not wait for the other hosts.
        alone = jax.process_index()
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1 if writing else None,
            create=False,
            cleanup_tmp_directories=writing,
            enable_async_checkpointing=False,
            multiprocessing_options=ocp.options.MultiprocessingOptions(alone, {alone}),
        )
        # Weights hardly compress, and trying takes most of a save's time.
        arrays = ocp.PyTreeCheckpointHandler(
            use_compression=False, multiprocessing_options=options.multiprocessing_options
        )
        text = ocp.JsonCheckpointHandler(multiprocessing_options=options.multiprocessing_options)
        handlers = {"progress": text, "best": arrays, "state": arrays}
        chatter = logging.getLogger("absl")
        level = chatter.level
        chatter.setLevel(logging.ERROR)
        try:
            with ocp.CheckpointManager(
                self._folder(seed), options=options, item_handlers=handlers
            ) as manager:
                yield manager
        finally:
            chatter.setLevel(level)


_CURE = "Restore it from a copy, or delete it and run the same command to train that seed again."


def _first_line(error: Exception) -> str:
    return (str(error).splitlines() or [type(error).__name__])[0][:200]
