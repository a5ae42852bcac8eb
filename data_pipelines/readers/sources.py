"""Find the files to read among paths, folders and zip archives."""

import os
import posixpath
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path, PurePosixPath

from data_pipelines.records import Log, some_of
from jaxchild.data.corpus import is_corpus
from jaxchild.data.tables import check_expansion
from jaxchild.data.text import check_size, decode, numbered_lines
from jaxchild.errors import InputError

MAX_ZIP_BYTES = 2 * 2**30

# Only the first of these kinds that a folder holds is read, so that notes.txt beside transcripts is not.
_KINDS = (
    (".cha", ".chat", ".conllu", ".eaf", ".textgrid", ".vtt", ".srt", ".json", ".slt"),
    (".zip",),
    (".csv", ".tsv", ".xlsx", ".jsonl", ".ndjson"),
    (".txt", ".train"),
)
_SUFFIXES = tuple(suffix for kind in _KINDS for suffix in kind)
_DOCUMENT_SUFFIXES = (".doc", ".docx", ".odt", ".rtf", ".xls", ".ods", ".opf", ".trs")
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".avif",
    ".heic", ".heif",
)  # fmt: skip
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".wmv")
_RECORDING_SUFFIXES = (
    *VIDEO_SUFFIXES, ".3gp", ".flv", ".ogv", ".ts", ".wav", ".mp3", ".m4a", ".aac", ".flac", ".ogg", ".opus",
    ".wma", ".aif", ".aiff", ".amr", ".caf", ".mxf", ".dv", ".vob", ".mod", ".tod", ".asf", ".m2v", ".3g2",
    ".insv", ".lrv",
)  # fmt: skip
# The suffixes that a session's name loses.
MEDIA_SUFFIX = r"\.(?:avi|mp4|m4v|mov|mkv|mpe?g|webm|mts|wav|mp3|flac|cha|csv|eaf|txt)"
_CAPTIONS = re.compile(r"(?i)flickr_?8k\.token\.txt|captions_(?:train|val)\d{4}\.json")
_LITTER = (".", "~$", "__MACOSX")  # how the names of hidden and temporary files start
_TIMED_JSON = re.compile(rb'"(?:start|timestamps?)"\s*:')
_NOT_SPEECH = re.compile(r"(?i)(?:0?readme|licen[cs]e|citation|0metadata|0types)\b")


@dataclass
class SourceFile:
    name: str  # for messages
    path: PurePosixPath  # absolute; a member of an archive lies under the archive
    size: int
    load: Callable[[], bytes]
    beside: Callable[[str], "SourceFile | None"]  # the file of that name in the same folder
    session: str = ""

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def linked(self, address: str) -> str:
        """Return the path of a recording that this file links, without its suffix, or "" for no link."""
        if not address.strip():
            return ""
        path = PurePosixPath(posixpath.normpath(self.path.parent / address.strip().replace("\\", "/")))
        return str(path.with_suffix("") if path.suffix.lower() in _RECORDING_SUFFIXES else path)

    def read(self) -> bytes:
        check_size(self.size, self.name)
        try:
            return self.load()
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{self.name}: cannot be read ({error}). Restore it.") from None


def find_files(paths: Sequence[Path], archives: ExitStack, log: Log) -> list[SourceFile]:
    """The files to read, in an order that does not depend on the file system."""
    found: dict[tuple[PurePosixPath, ...], SourceFile] = {}  # a file named twice is read once
    for path in paths:
        if not path.is_dir() and not path.is_file():
            raise InputError(f"{path} is neither a file nor a folder. Save the transcript as a file.")
        for file in _choose(list(_walk(path, log)), str(path), log) if path.is_dir() else [_on_disk(path)]:
            try:
                members = _unzip(file, archives, log) if file.suffix == ".zip" else [file]
            except InputError as error:
                if len(paths) == 1 and path.is_file():
                    raise
                log.report(str(error), "The archive is left out.")
                continue
            found.update(((file.path, member.path), member) for member in members)
    _name_sessions(list(found.values()))
    return list(found.values())


def without_media_suffix(name: str) -> str:
    return re.sub(rf"(?i){MEDIA_SUFFIX}$", "", name)


def refuse_recording(files: Iterable[SourceFile]) -> None:
    if file := next((file for file in files if file.suffix in _RECORDING_SUFFIXES), None):
        problem = "is a recording, and needs a speech recogniser, such as Whisper, to become a transcript."
        raise InputError(f"{file.name} {problem} docs/formats.md has a recipe, under 'From a recording'.")


def decode_transcript(content: bytes, name: str, encoding: str | None, log: Log) -> str:
    def report(problem: str, outcome: str) -> None:
        log.report(problem, outcome)
        log.fact(f"Some files were not in Unicode, and their encoding was guessed. {outcome}")

    return decode(content, name, encoding, report, cure="Save it as UTF-8, or name its --encoding.")


def line_blocks(text: str, name: str) -> Iterator[list[tuple[int, str]]]:
    """Runs of numbered lines, stripped, between blank lines."""
    stripped = ((number, line.strip()) for number, line in numbered_lines(text, name))
    return (list(block) for filled, block in groupby(stripped, lambda entry: bool(entry[1])) if filled)


def _on_disk(path: Path) -> SourceFile:
    def beside(name: str) -> SourceFile | None:
        return _on_disk(path.with_name(name)) if path.with_name(name).is_file() else None

    size = path.stat().st_size if path.exists() else 0
    absolute = path.parent.resolve() / path.name
    # Bytes of the name that are not UTF-8 are replaced, or it could be neither printed nor saved.
    name, place = (os.fsencode(text).decode(errors="replace") for text in (path, absolute.as_posix()))
    return SourceFile(name, PurePosixPath(place), size, path.read_bytes, beside)


def _walk(folder: Path, log: Log) -> Iterator[SourceFile]:
    def unreadable(error: OSError) -> None:
        log.damaged(error.filename, None, f"cannot be read ({error.strerror}).", "The folder is left out.")

    visited = {folder.resolve()}
    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        candidates, folders[:] = sorted(folders), []
        for name in candidates:
            inner = Path(parent, name).resolve()
            if not name.startswith(_LITTER) and inner not in visited and not is_corpus(inner):
                visited.add(inner)
                folders.append(name)
        paths = (Path(parent, name) for name in names if not name.startswith(_LITTER))
        # A broken link is kept so that it is reported; a pipe or a device would hang the reading.
        yield from (_on_disk(path) for path in paths if path.is_file() or not path.exists())


def _unzip(file: SourceFile, archives: ExitStack, log: Log) -> list[SourceFile]:
    try:
        archive = archives.enter_context(zipfile.ZipFile(file.name))
    except (zipfile.BadZipFile, OSError, NotImplementedError):
        raise InputError(f"{file.name}: not a complete zip archive. Download it again.") from None
    check_expansion(archive, file.name, MAX_ZIP_BYTES)
    members: list[SourceFile] = []

    def beside(path: PurePosixPath, name: str) -> SourceFile | None:
        return next((other for other in members if other.path == path.with_name(name)), None)

    for member in archive.infolist():
        inner = PurePosixPath(member.filename.replace("\\", "/").lstrip("/"))
        name = f"{file.name}/{inner}"
        if inner.suffix.lower() == ".zip":
            fact = "An archive inside an archive was not read."
            log.caution(f"{name} is a zip inside a zip, and is not read. Unpack it.", fact)
        elif not member.is_dir() and not any(part.startswith(_LITTER) for part in inner.parts):
            path, load = file.path.with_suffix("") / inner, partial(archive.read, member)
            members.append(SourceFile(name, path, member.file_size, load, partial(beside, path)))
    return _choose(members, file.name, log)


def _choose(files: list[SourceFile], place: str, log: Log) -> list[SourceFile]:
    """Return the transcripts among the files of a folder or an archive."""
    known = list(filter(_may_be_speech, files))
    if captions := [file for file in files if _CAPTIONS.fullmatch(file.path.name)]:
        # Flickr8k's other text files are lists of images and ratings.
        _report_skipped([file for file in known if file.suffix != ".txt"], captions, place, log)
        return sorted(captions, key=lambda file: file.path.parts)
    if not known:
        refuse_recording(files)
        suffixes = ", ".join(_SUFFIXES)
        raise InputError(f"{place} holds no transcripts ({suffixes}). Check the path, or name the files.")
    known.sort(key=lambda file: _SUFFIXES.index(file.suffix))
    kind = next(kind for kind in _KINDS if known[0].suffix in kind)
    chosen: dict[PurePosixPath, SourceFile] = {}
    for file in known:
        if file.suffix in kind:  # visit.cha and visit.eaf are one session
            chosen.setdefault(file.path.with_suffix(""), file)
    documents = [f for f in files if f.suffix in _DOCUMENT_SUFFIXES and not _NOT_SPEECH.match(f.path.name)]
    _report_skipped([*known, *documents], list(chosen.values()), place, log)
    return sorted(chosen.values(), key=lambda file: file.path.parts)


def _may_be_speech(file: SourceFile) -> bool:
    name = file.path.name
    if file.suffix not in _SUFFIXES or _NOT_SPEECH.match(name) or _CAPTIONS.fullmatch(name):
        return False
    if file.suffix != ".json":
        return True
    # Most JSON files beside transcripts are metadata.
    try:
        content = file.read().replace(b"\0", b"")
    except InputError:
        return False
    return b'"text"' in content and _TIMED_JSON.search(content) is not None


def _report_skipped(known: list[SourceFile], chosen: list[SourceFile], place: str, log: Log) -> None:
    if skipped := sorted({file.name for file in known} - {file.name for file in chosen}):
        others = {file.path.stem for file in known} - {file.path.stem for file in chosen}
        doubt = f"{place} holds several kinds of file. Not read: {some_of(skipped)}. Name a file to read it."
        fact = f"Files of other kinds beside the transcripts were not read ({len(others):,})."
        log.caution(doubt, fact if others else "")


def _name_sessions(files: list[SourceFile]) -> None:
    """Name each session for its file, with just enough of the folders above it to make the name unique."""
    depth = 0
    while files:
        depth += 1
        for file in files:
            file.session = "/".join(file.path.with_suffix("").parts[-depth:])
        uses = Counter(file.session for file in files)
        same_path = Counter(file.path.with_suffix("") for file in files)
        files = [file for file in files if uses[file.session] > same_path[file.path.with_suffix("")]]
