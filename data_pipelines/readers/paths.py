"""Paths to records. One bad file is named and does not lose the others."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from data_pipelines.options import Options
from data_pipelines.readers.formats import FORMATS, read_file
from data_pipelines.readers.sources import SourceFile, find_files
from data_pipelines.readers.tokenized import AUTHORS_FILES, authors_files
from data_pipelines.records import Log, Record, StrictError, some_of
from jaxchild.data.corpus import is_corpus
from jaxchild.errors import InputError, unknown_name


def read_paths(paths: Sequence[Path], options: Options, log: Log) -> tuple[list[Record], Counter[str]]:
    """Return every utterance in source order, and how many files of each format held them."""
    if options.format is not None and options.format not in FORMATS:
        raise unknown_name("format", options.format, FORMATS)
    records: list[Record] = []
    formats: Counter[str] = Counter()
    failures: list[str] = []
    first_with: dict[bytes, str] = {}
    copies = []
    with ExitStack() as archives:
        for file in source_files(paths, archives, log):
            try:
                content = file.read()
                kind, found = read_file(file, content, options, log)
                # A recording that is not yet transcribed is valid.
                if not found and kind == "chat" and b"@End" in content:
                    log.note(f"{file.name} has headers and no utterances.")
                    continue
                if not found:
                    raise InputError(f"{file.name}: holds no utterances. Check that it is a transcript.")
            except InputError as error:
                # Without one of the authors' three files, the others are no corpus.
                if isinstance(error, StrictError) or file.path.name in AUTHORS_FILES:
                    raise
                failures.append(str(error))
                log.report(str(error), "The file is left out.")
                continue
            records += found
            formats[kind] += 1
            original = first_with.setdefault(hashlib.sha256(content).digest(), file.name)
            if original != file.name:
                copies.append(f"{file.name} = {original}")
    if not records:
        failures = failures or log.damage or log.notes
        others = f" Nor could {len(failures) - 1:,} more be read." if failures[1:] else ""
        raise InputError(failures[0] + others)
    if copies:
        log.cautions.append(
            "Some files are copies of others, so test utterances may also be in training: "
            f"{some_of(copies, 3)}."
        )
    return records, formats


def source_files(paths: Sequence[Path], archives: ExitStack, log: Log) -> list[SourceFile]:
    return find_files([inner for path in paths for inner in _layout(path)], archives, log)


def _layout(path: Path) -> list[Path]:
    if is_corpus(path):
        return [path / "utterances.jsonl"]
    return authors_files(path) or [path]
