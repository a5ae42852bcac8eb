"""A study's folder: its header, and the files derived from its runs, with what they were made from."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from experiments.study.spec import SHIPPED, Study
from jaxchild.errors import DamagedFile, InputError
from jaxchild.files import file_checksum, read_versioned_json, write_versioned_json
from jaxchild.runs.folder import make_folder

FORMAT = 1
_HEADER = "study.json"
_DERIVED = (
    "study.csv",
    "summary.csv",
    "contrasts.csv",
    "report.html",
    "removed/*.csv",
    "figures/*.p[nd][gf]",
)


class StudyFolder:
    """Making one writes nothing. `files` lists what the present command has derived from the runs."""

    def __init__(self, path: Path, study: Study) -> None:
        self.path, self._name = path, study.name
        self.files: list[Path] = []
        self._is_lost = False
        self._header = self._read_header()
        if self._header.get("name", study.name) != study.name:
            raise InputError(f"{path} holds the study '{self._header['name']}'. Choose another --out.")
        # The first release's shipped studies took one sample, and more would change the pairs that all share.
        self.has_one_sample = study.path.parent == SHIPPED and bool(
            self._header.get("one_sample", bool(self._header))
        )

    def _read_header(self) -> dict[str, Any]:
        header = self.path / _HEADER
        try:
            if header.exists():
                return read_versioned_json(header, "study", FORMAT)
            self._is_lost = (self.path / "study.csv").exists() and any(self.path.glob("runs/*/run.json"))
        except DamagedFile:
            self._is_lost = True
        return {}

    def make(self) -> None:
        if not self._is_lost:
            make_folder(self.path, "study")

    def new_file(self, name: str) -> Path:
        self.files.append(self.path / name)
        return self.path / name

    def begin(self, content: Mapping[str, Any]) -> None:
        """Mark the study as unfinished, and warn of derived files that are not as they were written."""
        faulty = [_HEADER] * self._is_lost + [
            name
            for name, checksum in self._header.get("files", {}).items()
            if not (path := self.path / name).is_file() or file_checksum(path) != checksum
        ]
        if faulty:
            warnings.warn(
                f"{self.path}: damaged or missing, so made again: {', '.join(faulty)}.", stacklevel=2
            )
        earlier = {key: value for key, value in self._header.items() if key in ("made_from", "files")}
        self._write({**content, "finished": False, **earlier})

    def keep_scored(self, failures: Mapping[str, str]) -> None:
        """Refuse to go on without a run that the tables hold, for their other numbers would change."""
        for name in (
            name for name in failures if name in (self._header.get("made_from") or {}).get("weights", ())
        ):
            raise InputError(
                f"The run '{name}' failed, so the study's tables are left as they were. {failures[name]}"
            )

    def is_stale(self, made_from: Mapping[str, Any]) -> bool:
        """Whether an earlier command derived its files from other runs or scores."""
        return self._header.get("made_from") not in (None, made_from)

    def finish(self, content: Mapping[str, Any], made_from: Mapping[str, Any]) -> None:
        """List the derived files, and delete those of an earlier command, which would now mislead."""
        listed = self._header.get("files", {})
        for pattern in _DERIVED:
            for path in set(self.path.glob(pattern)) - set(self.files):
                # In the subfolders, a file that no command listed is the user's own.
                if "*" not in pattern or path.relative_to(self.path).as_posix() in listed:
                    path.unlink()
        files = {path.relative_to(self.path).as_posix(): file_checksum(path) for path in self.files}
        self._write({**content, "finished": True, "made_from": made_from, "files": files})

    def _write(self, content: Mapping[str, Any]) -> None:
        own = {"format": FORMAT, "name": self._name, "one_sample": self.has_one_sample}
        write_versioned_json(self.path / _HEADER, own | dict(content))
