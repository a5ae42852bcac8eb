"""What an evaluation has found so far, and the files that hold it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from experiments.analysis.tidy import Row, write_csv
from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError
from jaxchild.files import read_versioned_json, write_json

FORMAT = 1
FOLDER = "evaluation"
_PACKAGES = {"sklearn": "scikit-learn", "PIL": "pillow"}


class WordMap(NamedTuple):
    """One seed's embeddings of one word set, for the figures."""

    seed: int
    labels: dict[str, str]
    vectors: Float[np.ndarray, "word width"]


class Findings:
    def __init__(self, run_folder: Path, corpus: Corpus) -> None:
        self.folder = run_folder / FOLDER
        self.tables: dict[str, list[Row]] = defaultdict(list)
        self.metrics: dict[int, dict[str, float]] = defaultdict(dict)
        self.word_maps: dict[str, WordMap] = {}
        self.pictures: dict[str, Path] = {}
        self.skipped: list[str] = []
        self.warnings: list[str] = []
        self.files: list[Path] = []
        self._source = {"corpus": f"{corpus.name} (SYNTHETIC)" if corpus.synthetic else corpus.name}
        self._earlier_files = self._listed_files()

    def new_file(self, name: str) -> Path:
        """The path for a file that this evaluation is about to write."""
        self.files.append(self.folder / name)
        return self.folder / name

    def export(self, name: str, rows: Iterable[Row]) -> None:
        """Write a table without keeping it, unless it is empty."""
        rest = iter(rows)
        if first := next(rest, None):
            write_csv(self.new_file(f"{name}.csv"), ({**self._source, **row} for row in chain([first], rest)))

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Run an analysis. If its data or a library is lacking, say so and go on to the next."""
        try:
            yield
        except InputError as error:
            self.skip(what, str(error))
        except ModuleNotFoundError as error:
            module = (error.name or "").partition(".")[0]
            if module in ("", "jaxchild", "data_pipelines", "experiments"):
                raise
            package = _PACKAGES.get(module, module)
            self.skip(what, f"It needs {package}. Run `pip install {package}`, then `jaxchild evaluate RUN`.")

    def skip(self, what: str, why: str) -> None:
        if (notice := f"{what}: {why}") not in self.skipped:
            self.skipped.append(notice)

    def write_tables(self) -> None:
        for name, rows in self.tables.items():
            self.export(name, rows)

    def finish(self) -> None:
        """List this evaluation's files, and set aside those of the last one that would now mislead."""
        run_folder = self.folder.parent
        names = [path.relative_to(run_folder).as_posix() for path in self.files]
        for name in set(self._earlier_files) - set(names):
            stale = run_folder / name
            if stale.is_file() and stale.resolve().is_relative_to(run_folder.resolve()):
                (self.folder / "earlier").mkdir(exist_ok=True)
                stale.replace(self.folder / "earlier" / stale.name)
        listing = {"files": names, "skipped": self.skipped, "warnings": self.warnings}
        write_json(self.folder / "evaluation.json", {"format": FORMAT, **self._source, **listing})

    def _listed_files(self) -> list[str]:
        listing = self.folder / "evaluation.json"
        return read_versioned_json(listing, "evaluation", FORMAT).get("files", []) if listing.exists() else []
