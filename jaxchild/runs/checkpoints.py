"""A run's checkpoints: one folder a seed, so that it can resume with any layout, devices or seeds."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from jaxchild import files
from jaxchild.config import RUN_FORMAT
from jaxchild.errors import DamagedFile, InputError, first_line
from jaxchild.training.progress import Progress

if TYPE_CHECKING:
    from jaxchild.models.network import Network
    from jaxchild.training.step import Snapshot

_Read = TypeVar("_Read")
_CHECKSUMS = "checksums.json"
_PROGRESS = "progress/metadata"


class Checkpoints:
    """A checkpoint holds `progress`, the `best` weights, and `state` until the seed has finished.

    It is written beside its place, with its files' checksums, and then renamed. Reading verifies them.
    """

    def __init__(self, run_folder: Path) -> None:
        self._run = run_folder.resolve()

    def seeds(self) -> list[int]:
        """Return the seeds that have a checkpoint."""
        names = (folder.name.removeprefix("seed-") for folder in self._run.glob("checkpoints/seed-*"))
        return sorted(int(name) for name in names if name.isdecimal() and self._latest(int(name)))

    def save(self, progress: Progress, snapshot: "Snapshot") -> None:
        trees = {"best": snapshot.best} | ({} if progress.finished else {"state": snapshot.state})
        folder = self._seed_folder(progress.seed) / str(progress.epoch)
        self._write(folder, trees, progress)
        for earlier in set(folder.parent.iterdir()) - {folder}:
            files.remove(earlier)

    def save_weights(self, seed: int, step: int, network: "Network") -> None:
        self._write(self._step_folder(seed, step), {"weights": network})

    def progress(self, seed: int) -> Progress:
        def read(folder: Path) -> Progress:
            return Progress.from_dict(json.loads((folder / _PROGRESS).read_bytes()))

        return self._read(seed, None, "progress/", read)

    def snapshot(self, seed: int, template: "Snapshot") -> "Snapshot":
        state = self._arrays(seed, None, "state", template.state)
        return template._replace(state=state, best=self.weights(seed, template.best))

    def weights(self, seed: int, template: "Network", step: int | None = None) -> "Network":
        """Return the weights of the best epoch, or those kept after `step`."""
        return self._arrays(seed, step, "best" if step is None else "weights", template)

    def fingerprint(self, seed: int, step: int | None = None) -> str:
        """Return a checksum of the files of those weights."""
        item = "best" if step is None else "weights"
        return files.json_checksum(
            self._read(seed, step, f"{item}/", lambda folder: _checksums(folder / item))
        )

    def verify(self, seed: int, template: "Network") -> None:
        """Check all of a seed's checkpoint. One that was stored without checksums must at least open."""
        if not self._read(seed, None, "", lambda folder: (folder / _CHECKSUMS).exists()):
            self.weights(seed, template)

    def _write(self, folder: Path, trees: Mapping[str, Any], progress: Progress | None = None) -> None:
        from jaxchild.runs.array_store import save_tree

        try:
            with files.scratch_beside(folder) as scratch:
                files.make_private_folder(scratch)
                for item, tree in trees.items():
                    save_tree(scratch / item, tree)
                files.keep_private(*scratch.rglob("*"))
                if progress:
                    files.write_json(scratch / _PROGRESS, progress.to_dict())
                listing = {"format": RUN_FORMAT, "files": _checksums(scratch)}
                files.write_versioned_json(scratch / _CHECKSUMS, listing)
                files.remove(folder)
                scratch.rename(folder)
        except (OSError, ValueError) as error:
            # TensorStore puts the cause after several long paths.
            no_space = re.search("No space left on device|Disk quota exceeded", str(error))
            cause = no_space[0] if no_space else first_line(error)
            raise InputError(
                f"Could not save a checkpoint in {folder.parent} ({cause}). Any earlier one is "
                "whole. Free some space or make the folder writable, and run the same command again."
            ) from None

    def _arrays(self, seed: int, step: int | None, item: str, template: _Read) -> _Read:
        from jaxchild.runs.array_store import restore_tree

        return self._read(seed, step, f"{item}/", lambda folder: restore_tree(folder / item, template))

    def _read(self, seed: int, step: int | None, prefix: str, read: Callable[[Path], _Read]) -> _Read:
        """Verify the files whose names start with `prefix`, and call `read` on the checkpoint's folder."""
        folder = self._latest(seed) if step is None else self._step_folder(seed, step)
        if folder is None:
            raise InputError(f"Seed {seed} of {self._run} has no checkpoint. Repeat the run's command.")
        try:
            if damage := _damage(folder, prefix):
                raise DamagedFile(
                    f"{folder} is damaged: {damage}. Restore it from a copy, or delete "
                    f"{self._seed_folder(seed)} and repeat the run's command to train that seed again."
                )
            return read(folder)
        except Exception as error:  # Orbax raises a bare Exception for some files that it cannot read.
            if step is None and folder != self._latest(seed):  # training has just replaced it
                return self._read(seed, step, prefix, read)
            if isinstance(error, InputError | MemoryError):
                raise
            verdict = (
                "Its files are as they were written, so keep them. Check their permissions, the free memory "
                "and the versions in run.json."
                if (folder / _CHECKSUMS).exists()
                else "It has no checksums to show whether it is damaged. Check its permissions and the "
                "versions in run.json, or restore it from a copy."
            )
            raise InputError(f"Could not read {folder} ({first_line(error)}). {verdict}") from None

    def _latest(self, seed: int) -> Path | None:
        epochs = [path for path in self._seed_folder(seed).glob("*") if path.name.isdecimal()]
        return max(epochs, key=lambda path: int(path.name), default=None)

    def _seed_folder(self, seed: int) -> Path:
        return self._run / "checkpoints" / f"seed-{seed}"

    def _step_folder(self, seed: int, step: int) -> Path:
        return self._run / "weights" / f"seed-{seed}" / str(step)


def _checksums(folder: Path) -> dict[str, str]:
    # Hidden files are what a file manager leaves.
    paths = sorted(filter(Path.is_file, folder.rglob("[!.]*")))
    return {path.relative_to(folder).as_posix(): files.file_checksum(path) for path in paths}


def _damage(folder: Path, prefix: str) -> str | None:
    """Say what is wrong with the files whose names start with `prefix`, or return None."""
    if not (folder / prefix).is_dir():
        return f"{prefix} is missing"
    if not (folder / _CHECKSUMS).exists():
        return None
    try:
        stored = files.read_versioned_json(folder / _CHECKSUMS, "run", RUN_FORMAT)["files"]
    except (DamagedFile, KeyError):
        return f"its {_CHECKSUMS} is not as it was written"
    for name, checksum in stored.items():
        if name.startswith(prefix) and not (folder / name).is_file():
            return f"{name} is missing"
        if name.startswith(prefix) and files.file_checksum(folder / name) != checksum:
            return f"{name} does not match its checksum"
    return None
