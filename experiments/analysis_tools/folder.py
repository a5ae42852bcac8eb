"""A run's `evaluation/` folder: the files that it holds, their checksums, and what they were made from."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from experiments.analysis_tools.request import REQUEST_FILE, Request
from experiments.analysis_tools.tidy import Rows, csv_writer, escaped
from jaxchild.errors import DamagedFile, InputError
from jaxchild.files import file_checksum, read_versioned_json, write_versioned_json
from jaxchild.runs.folder import EARLIER, EVALUATION, REPORT, set_aside
from jaxchild.runs.run import Run

FORMAT = 1
MEASURES_FILE = "measures.npz"
# Starts the name of each figure and table that may show a user's frames.
FRAMES_FIGURE = "nearest_frames"
_LISTING = "evaluation.json"
_NAMES_SHOWN = 3


class EvaluationFolder:
    """`listing` is the content of `evaluation.json`, and `files` what the present evaluation has written."""

    def __init__(self, run: Run, *, forget: bool = False) -> None:
        self.run_folder, self.path = run.path, run.path / EVALUATION
        self.cache = self.path / "cache"
        corpus = run.results["corpus"]
        self.source = corpus["name"] + " (SYNTHETIC)" * corpus["synthetic"]
        self.files: list[Path] = []
        self.listing = self._read_listing(forget)

    def _read_listing(self, forget: bool) -> dict[str, Any]:
        path = self.path / _LISTING
        try:
            if path.exists():
                return read_versioned_json(path, "evaluation", FORMAT)
        except InputError as error:
            if not (forget or isinstance(error, DamagedFile)):
                raise
        if path.exists() or (self.run_folder / REPORT).exists():
            warnings.warn(f"{path} is damaged or missing, so the evaluation is made again.", stacklevel=2)
        return {}

    def remembered_request(self) -> Request:
        """What earlier evaluations were given. Only the user can give that again, so its loss is refused."""
        path, was_given = self.path / REQUEST_FILE, self.listing.get("has_request")
        try:
            if path.exists():
                return Request.load(self.path)
            if not was_given:
                return Request()
        except DamagedFile:
            if was_given is False:
                return Request()
        raise DamagedFile(
            f"{path} is damaged or missing. It held the suites and options that this run was given. "
            f"Restore it, or give them again to `jaxchild evaluate {self.run_folder} --fresh`."
        )

    def is_whole(self) -> bool:
        """Whether the listed files are as they were written. Warns of any that are not."""
        faulty = [
            name
            for name, checksum in self.listing.get("checksums", {}).items()
            if not (path := self.run_folder / name).is_file() or file_checksum(path) != checksum
        ]
        if faulty:
            named = ", ".join(faulty[:_NAMES_SHOWN]) + " and more" * (len(faulty) > _NAMES_SHOWN)
            warnings.warn(f"{self.run_folder}: damaged or missing, so made again: {named}.", stacklevel=2)
        return not faulty

    def begin(self) -> None:
        """Mark the folder as unfinished, in case this evaluation is killed."""
        self._remove_frames()
        kept = {"has_request": self.listing.get("has_request"), "caveats": self.listing.get("caveats", [])}
        self._write_listing({"files": [], **kept})
        self.files = []

    def _remove_frames(self) -> None:
        """Delete all that shows a user's frames, which must be asked for each time."""
        if any(self.path.glob(f"figures/{FRAMES_FIGURE}*")):
            for report in (self.run_folder / REPORT, self.path / EARLIER / REPORT):
                report.unlink(missing_ok=True)
        for private in list(self.path.rglob(f"{FRAMES_FIGURE}*")):
            private.unlink()

    def new_file(self, name: str) -> Path:
        """The path for a file that this evaluation is about to write."""
        self.files.append(self.path / name)
        return self.path / name

    @property
    def names(self) -> list[str]:
        """The files written so far, relative to the run."""
        return [path.relative_to(self.run_folder).as_posix() for path in self.files if path.exists()]

    @contextmanager
    def tables(self) -> Iterator[Any]:
        """Yield a function that appends `Rows` to their table. If the block fails, no table is written."""
        writers: dict[str, Any] = {}
        source = escaped(self.source)

        def append(rows: Rows) -> None:
            name = f"{rows.schema.name}.csv"
            if first := next(rows.cells, None):
                if name not in writers:
                    header = ["corpus", *rows.schema.columns]
                    writers[name] = opened.enter_context(csv_writer(self.path / name, header))
                writers[name].writerows((source, *row) for row in chain([first], rows.cells))

        with ExitStack() as opened:
            yield append
        self.files += [self.path / name for name in writers]

    def finish(self, request: Request, content: Mapping[str, Any], table_names: Iterable[str]) -> None:
        """List this evaluation's files, and set aside older ones, which would now mislead.

        The request is remembered only now, so that one which fails does not fail every later evaluation.
        """
        request.save(self.new_file(REQUEST_FILE).parent)
        made = [self.path / f"{name}.csv" for name in table_names]
        for pattern in ("figures/*.png", "figures/*.pdf", "embeddings/*seed-*.txt"):
            made += self.path.glob(pattern)
        for stale in {*made, self.run_folder / REPORT} - set(self.files):
            set_aside(self.run_folder, stale)
        if self.run_folder / REPORT in self.files:
            (self.path / EARLIER / REPORT).unlink(missing_ok=True)
        checksums = {name: file_checksum(self.run_folder / name) for name in self.names}
        has_request = request != Request()
        self._write_listing(
            {"files": [*checksums], **content, "has_request": has_request, "checksums": checksums}
        )

    def _write_listing(self, content: Mapping[str, Any]) -> None:
        self.listing = {"format": FORMAT, "corpus": self.source, **content}
        write_versioned_json(self.path / _LISTING, self.listing)
