"""A corpus's folder: one writer at a time, and nothing half written left in it."""

import errno
import glob
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxchild.errors import InputError
from jaxchild.files import make_private_folder
from jaxchild.locking import LOCK_FILES, LOCK_NAME, run_lock

HEADER, LINES = "corpus.json", "utterances.jsonl"
# In plain sight, for what a killed command leaves here is as private as the transcripts.
_STAGING = "corpus.unfinished"


def is_corpus(folder: Path) -> bool:
    return (folder / HEADER).is_file() and (folder / LINES).is_file()


@contextmanager
def corpus_destination(folder: Path, *, overwrite: bool) -> Iterator[Path]:
    """Hold `folder`, and yield another whose two files move into it if the block succeeds."""
    with claimed(folder, overwrite=overwrite):
        staging = folder / _STAGING
        make_private_folder(staging)
        try:
            yield staging
            # File by file, so that whatever else the user keeps in the folder stays. If this is cut short,
            # the checksum no longer matches and the corpus is refused.
            for name in (LINES, HEADER):
                (staging / name).replace(folder / name)
        except OSError as error:
            cure = (
                "Make room, or choose another folder." if error.errno == errno.ENOSPC else "Check the folder."
            )
            raise InputError(f"The corpus cannot be saved in {folder}: {error.strerror}. {cure}") from None
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def claimed(folder: Path, *, overwrite: bool) -> Iterator[None]:
    """Hold a folder for a corpus, or refuse it if saving there would destroy something."""
    _check_destination(folder, overwrite)
    is_new = not folder.exists()
    make_private_folder(folder)
    with run_lock(folder):
        try:
            _check_destination(folder, overwrite)  # another command may have finished in between
            _remove_leftovers(folder.resolve())
            yield
        finally:
            if is_new and not is_corpus(folder):
                with suppress(OSError):
                    (folder / LOCK_NAME).unlink(missing_ok=True)
                    folder.rmdir()


def _check_destination(folder: Path, overwrite: bool) -> None:
    if is_corpus(folder):
        if not overwrite:
            raise InputError(f"{folder} already holds a corpus. Choose another --out, or pass --overwrite.")
        return
    ours = {*LOCK_FILES, _STAGING, *([LINES] if _stopped_between_files(folder) else [])}
    if folder.exists() and (not folder.is_dir() or {path.name for path in folder.iterdir()} - ours):
        raise InputError(f"{folder} exists and is not a prepared corpus. Choose a new or empty folder.")


def _stopped_between_files(folder: Path) -> bool:
    return (folder / _STAGING / HEADER).is_file() and not (folder / HEADER).exists()


def _remove_leftovers(folder: Path) -> None:
    if _stopped_between_files(folder):
        (folder / LINES).unlink(missing_ok=True)
    # Version 0.1.0 wrote into a hidden folder beside this one.
    hidden = folder.parent.glob(f".partial-{'[0-9a-f]' * 8}-{glob.escape(folder.name)}")
    for leftover in (folder / _STAGING, *hidden):
        shutil.rmtree(leftover, ignore_errors=True)
