"""Paths to records. A bad file is named and left out, unless too much is lost so."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from data_pipelines.options import Options, too_much_lost
from data_pipelines.readers.formats import FORMATS, read_file
from data_pipelines.readers.sources import SourceFile, find_files, refuse_recording
from data_pipelines.readers.tokenized import AUTHORS_FILES, authors_files
from data_pipelines.records import FILE_LEFT_OUT, Log, Record, StrictError, counted
from jaxchild.data.corpus import is_corpus
from jaxchild.errors import InputError, unknown_name

# A folder may well hold a note or a blank form. More such files are taken for transcripts that were lost.
_FEW_WITHOUT_SPEECH = 2


def read_paths(paths: Sequence[Path], options: Options, log: Log) -> tuple[list[Record], Counter[str]]:
    """Return every utterance in source order, and how many files of each format held them."""
    if options.format is not None and options.format not in FORMATS:
        raise unknown_name("format", options.format, FORMATS)
    records: list[Record] = []
    formats: Counter[str] = Counter()
    failures: list[tuple[SourceFile, str]] = []
    without_speech: list[SourceFile] = []
    with ExitStack() as archives:
        files = source_files(paths, archives, log)
        # An archive or a folder that cannot be opened counts as one file.
        unopened = list(log.damage)
        for file in files:
            try:
                refuse_recording([file])
                content = file.read()
                kind, found = read_file(file, content, options, log)
                # A recording that is silent, or not yet transcribed, is valid.
                is_silent = content.removeprefix(b"\xef\xbb\xbf").strip() == b"WEBVTT"
                if not found and (is_silent or (kind == "chat" and b"@End" in content)):
                    log.note(f"{file.name} has headers and no utterances.")
                    continue
                if not found:
                    without_speech.append(file)
                    raise InputError(f"{file.name}: holds no utterances. Check that it is a transcript.")
            except InputError as error:
                # Without one of the authors' three files, the others are no corpus.
                if isinstance(error, StrictError) or file.path.name in AUTHORS_FILES:
                    raise
                failures.append((file, str(error)))
                log.report(str(error), FILE_LEFT_OUT)
                continue
            checksum = hashlib.sha256(content).digest()
            for record in found:
                record.checksum = checksum
            records += found
            formats[kind] += 1
    faults = [*(fault for _, fault in failures), *unopened]
    if not records:
        faults = faults or log.damage or log.notes
        others = f" Nor could {len(faults) - 1:,} more be read." if faults[1:] else ""
        raise InputError(faults[0] + others)
    if faults:
        total = len(files) + len(unopened)
        fact = f"{len(faults):,} of {counted(total, 'file')} could not be read"
        excused = without_speech if len(without_speech) <= _FEW_WITHOUT_SPEECH else []
        lost = [file.size for file, _ in failures if file not in excused]
        share = max((len(lost) + len(unopened)) / total, sum(lost) / sum(file.size for file in files))
        if 100 * share > options.max_lost:
            raise InputError("\n".join([f"{fact}, {too_much_lost(options)}", *faults[:10]]))
        log.fact(f"{fact}, and the corpus lacks them.")
    return records, formats


def source_files(paths: Sequence[Path], archives: ExitStack, log: Log) -> list[SourceFile]:
    return find_files([inner for path in paths for inner in _layout(path)], archives, log)


def _layout(path: Path) -> list[Path]:
    if is_corpus(path):
        return [path / "utterances.jsonl"]
    return authors_files(path) or [path]
