"""Files that are derived from runs, and the manifest that says what they were made from."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from experiments.results.tables import TableWriter, Types
from experiments.results.wording import listed
from jaxchild.errors import DamagedFile
from jaxchild.files import file_checksum, read_versioned_json, write_versioned_json


class DerivedFolder:
    """A run's `evaluation/` folder, or a study's folder. Making one writes nothing.

    The manifest, `KIND.json`, has the checksum of each file under its name relative to `root`.

    Attributes:
        manifest: its content, which is empty if it is missing or damaged.
        files, types: the files that the present command has written, and its tables' columns.
    """

    def __init__(self, path: Path, kind: str, version: int, root: Path | None = None) -> None:
        self.path, self.root = path, root or path
        self._manifest_path, self._version = path / f"{kind}.json", version
        self.files: list[Path] = []
        self.types: Types = {}
        self.manifest: dict[str, Any] = {}
        if self._manifest_path.exists():
            with suppress(DamagedFile):
                self.manifest = read_versioned_json(self._manifest_path, kind, version)
        # An evaluation of format 1 has a list of names, and any checksums apart.
        if isinstance(names := self.manifest.get("files"), list):
            self.manifest["files"] = self.manifest.pop("checksums", dict.fromkeys(names))

    def lost_manifest(self, has_results: bool) -> bool:
        """Whether the manifest is damaged, or missing though the folder `has_results`. Warns if so."""
        if is_lost := not self.manifest and (has_results or self._manifest_path.exists()):
            self._warn([self._manifest_path.relative_to(self.root).as_posix()])
        return is_lost

    def is_whole(self) -> bool:
        """Whether the files of a finished command are as it wrote them. Warns of any that are not."""
        faulty = []
        for name, checksum in self.manifest.get("files", {}).items():
            if checksum and not ((path := self.root / name).is_file() and file_checksum(path) == checksum):
                faulty.append(name)
        if faulty:
            self._warn(faulty)
        return not faulty

    def begin(self, **content: Any) -> None:
        """Mark the folder as unfinished, in case this command is killed."""
        names = dict.fromkeys(self.manifest.get("files", ()))
        self._write(self.manifest | content | {"finished": False, "files": names})

    def new_file(self, name: str) -> Path:
        """The path for a file that is about to be written."""
        self.files.append(self.path / name)
        return self.path / name

    @contextmanager
    def tables(self, **first_columns: str) -> Iterator[TableWriter]:
        with TableWriter(self.path, **first_columns) as writer:
            yield writer
        self.files += [self.path / f"{name}.csv" for name in writer.types]
        self.types |= writer.types

    def finish(self, content: Mapping[str, Any], ours: Iterable[str], retire: Callable[[Path], None]) -> None:
        """List this command's files, and retire those of earlier commands, which would now mislead.

        Those are the files that the manifest lists, and any that match the patterns in `ours`.
        """
        # Only near the top of the folder, so that an edited manifest can reach no run and nothing outside.
        near_the_top = {*self.path.glob("*.*"), *self.path.glob("*/*.*")}
        earlier = near_the_top & {self.root / name for name in self.manifest.get("files", ())}
        for path in earlier.union(*map(self.path.glob, ours)) - set(self.files):
            retire(path)
        written = (path for path in self.files if path.exists())
        checksums = {path.relative_to(self.root).as_posix(): file_checksum(path) for path in written}
        self._write({**content, "finished": True, "tables": self.types, "files": checksums})

    def _warn(self, names: Iterable[str]) -> None:
        warnings.warn(f"{self.root}: damaged or missing, so made again: {listed(names, 4)}.", stacklevel=3)

    def _write(self, content: Mapping[str, Any]) -> None:
        self.manifest = {**content, "format": self._version}
        write_versioned_json(self._manifest_path, self.manifest)
