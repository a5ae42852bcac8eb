"""A prepared corpus, and its format on disk."""

import errno
import gc
import glob
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from jaxchild import files
from jaxchild.errors import DamagedFile, InputError, unknown_name

SPLITS = ("train", "val", "test")
WORD_CLASSES = ("noun", "verb", "adjective", "adverb", "cardinal", "function", "other")

HEADER, LINES = "corpus.json", "utterances.jsonl"
# Not a hidden name: a killed command leaves private transcripts here, and the user should see them.
_STAGING = "corpus.unfinished"

FORMAT = 3
# Older formats lack these: format 1 all of them, and format 2 all but the relations.
MORPHOLOGY = ("relations", "lemmas", "features", "heads")
BROKEN_OFF = "PunctType=Elip"  # the features of the mark that ends an unfinished utterance
GET_MORPHOLOGY = (
    "Prepare the corpus again from CHAT with %mor and %gra, from CoNLL-U, or with --tagger spacy or stanza."
)
SYNTHETIC_NOTICE = (
    "This corpus is SYNTHETIC: a grammar made it, and it says nothing about any child. --data takes your own."
)


@dataclass(frozen=True, slots=True)
class Utterance:
    """One utterance of a corpus.

    Attributes:
        tokens: Its tokens, with their rare words. In a transformation task, the last is the cue.
        split: `train`, `val` or `test`.
        speaker: The speaker's code or name.
        session: The recording's name.
        age_months: The child's age.
        start: Seconds into the recording, as is `end`.
        tags: One of `WORD_CLASSES` for each token.
        child: The child who heard it.
        target: In a transformation task, the answer to write.
        images: The files that show what was in view. A video's frames are found by session and times.
        relations: Each token's dependency relation to its head, such as `nsubj`, or "" if it has none.
        lemmas: Each token's dictionary form, in lower case, or "".
        features: Each token's Universal Dependencies features, such as `Number=Plur|Person=3`, or "".
        heads: Each token's head, as in CoNLL-U: tokens count from 1, and the root's head is 0. It is None for
            a token that was not parsed, or whose head was not spoken.

    Example:
        >>> Utterance(("look", "!"), "train", tags=("verb", "other"), relations=("root", "punct")).tokens
        ('look', '!')
    """

    tokens: tuple[str, ...]
    split: str
    speaker: str = ""
    session: str = ""
    age_months: float | None = None
    start: float | None = None
    end: float | None = None
    tags: tuple[str, ...] | None = None
    child: str | None = None
    target: tuple[str, ...] | None = None
    images: tuple[str, ...] | None = None
    relations: tuple[str, ...] | None = None
    lemmas: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    heads: tuple[int | None, ...] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.tokens, str) or not self.tokens:
            raise InputError(f"'tokens' must be a list of one or more words, not {self.tokens!r}")
        if not _are_words(self.tokens):
            raise InputError(f"every token must be text, and not empty: {self.tokens!r}")
        if self.split not in SPLITS:
            raise InputError(f"'split' must be train, val or test, not {self.split!r}")
        # Interning keeps a corpus of millions of tokens small in memory.
        object.__setattr__(self, "tokens", tuple(map(sys.intern, self.tokens)))
        if self.tags is not None:
            if len(self.tags) != len(self.tokens) or not set(self.tags) <= set(WORD_CLASSES):
                raise InputError(f"'tags' needs one of {', '.join(WORD_CLASSES)} for each token")
            object.__setattr__(self, "tags", tuple(map(sys.intern, self.tags)))
        for name in ("relations", "lemmas", "features"):
            if (labels := getattr(self, name)) is not None:
                if isinstance(labels, str) or len(labels) != len(self.tokens):
                    raise InputError(f"'{name}' needs a label for each token")
                object.__setattr__(self, name, tuple(map(sys.intern, labels)))
        if self.heads is not None:
            count = len(self.tokens)
            fit = [head is None or (type(head) is int and 0 <= head <= count) for head in self.heads]
            if len(fit) != count or not all(fit):
                raise InputError(f"'heads' needs a number from 0 to {count}, or null, for each token")
            object.__setattr__(self, "heads", tuple(self.heads))
        if self.target is not None:
            if not _are_words(self.target):
                raise InputError(f"'target' must be a list of words, not {self.target!r}")
            object.__setattr__(self, "target", tuple(map(sys.intern, self.target)))
        if self.images is not None:
            if not _are_words(self.images):
                raise InputError(f"'images' must be a list of file names, not {self.images!r}")
            object.__setattr__(self, "images", tuple(self.images) or None)


_UTTERANCE_FIELDS = tuple(entry.name for entry in fields(Utterance))


@dataclass(frozen=True)
class Corpus:
    """Utterances in source order, and how they were made.

    Attributes:
        utterances: Those of all three splits.
        name: What runs and reports call the corpus.
        synthetic: Whether a grammar made it.
        tokenizer: How text became tokens, so that test sentences can be treated alike.
        tagger: Where the tags came from.
        provenance: The sources, the options and the summary of `prepare`.

    Example:
        >>> corpus = Corpus((Utterance(("hi",), "train"), Utterance(("bye",), "val")), "toy")
        >>> corpus.sentences("val")
        [('bye',)]
    """

    utterances: tuple[Utterance, ...] = field(repr=False)
    name: str
    synthetic: bool = False
    tokenizer: Mapping[str, Any] = field(default_factory=lambda: {"name": "whitespace"})
    tagger: str | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def split(self, name: str) -> list[Utterance]:
        """Return the utterances of `train`, `val` or `test`, in order."""
        if name not in SPLITS:
            raise unknown_name("split", name, SPLITS)
        return [utterance for utterance in self.utterances if utterance.split == name]

    def sentences(self, split: str) -> list[tuple[str, ...]]:
        """Return the tokens of each utterance of `train`, `val` or `test`."""
        return [utterance.tokens for utterance in self.split(split)]

    def has(self, annotation: str) -> bool:
        """Return whether any token has `tags`, `relations`, `lemmas`, `features` or `heads`."""
        return any(any(getattr(utterance, annotation) or ()) for utterance in self.utterances)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the tokens, their order and their split: everything that a model sees."""
        return fingerprint_of((each.split, each.tokens, each.target) for each in self.utterances)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the corpus into a new or empty `folder`, all or nothing.

        With `overwrite`, a corpus that is there is replaced. Nothing else ever is.

        Example:
            >>> corpus.save("corpora/toy")
        """
        lines = "".join(map(_json_line, self.utterances))
        with corpus_destination(Path(folder), overwrite=overwrite) as staging:
            files.write_text(staging / LINES, lines)
            header = self.header() | {"lines_checksum": lines_checksum(lines.encode())}
            files.write_versioned_json(staging / HEADER, header)

    def header(self) -> dict[str, Any]:
        """Return what `corpus.json` says of the corpus."""
        return {
            "format": FORMAT,
            "name": self.name,
            "synthetic": self.synthetic,
            **({"notice": SYNTHETIC_NOTICE} if self.synthetic else {}),
            "fingerprint": self.fingerprint,
            "tokenizer": dict(self.tokenizer),
            "tagger": self.tagger,
            "provenance": dict(self.provenance),
        }


def load_corpus(folder: str | os.PathLike[str]) -> Corpus:
    """Return the corpus that `jaxchild prepare` or `Corpus.save` wrote in `folder`, checked to be unchanged.

    Example:
        >>> len(load_corpus("corpora/sarah").utterances)
        32854
    """
    folder = Path(folder)
    header, path = read_corpus_header(folder), folder / LINES
    if not path.is_file():
        raise DamagedFile(f"{path} is missing. Prepare the corpus again.")
    lines = path.read_bytes()
    utterances = []
    with collector_paused():
        for number, line in enumerate(lines.splitlines(), 1):
            try:
                written = json.loads(line.decode("utf-8-sig" if number == 1 else "utf-8"))
                utterances.append(Utterance(**written))
            except (ValueError, TypeError, RecursionError) as error:
                raise DamagedFile(f"{path}:{number}: {error}. Prepare the corpus again.") from None
    corpus = described_corpus(tuple(utterances), {"name": folder.name} | header)
    is_whole = header["format"] == 1 or header.get("lines_checksum") == lines_checksum(lines)
    if not is_whole or corpus.fingerprint != header.get("fingerprint"):
        cure = "Prepare the corpus again, or give this file to `prepare` to make a new corpus of it."
        raise DamagedFile(f"{path} was cut short, damaged or edited after it was prepared. {cure}")
    return corpus


@cache
def parse_features(features: str) -> Mapping[str, str]:
    """Return one token's features by name.

    Example:
        >>> parse_features("Number=Plur|Person=3")
        {'Number': 'Plur', 'Person': '3'}
    """
    return dict(entry.split("=", 1) for entry in features.split("|") if "=" in entry)


def described_corpus(utterances: tuple[Utterance, ...], header: Mapping[str, Any]) -> Corpus:
    keys = ("name", "synthetic", "tokenizer", "tagger", "provenance")
    return Corpus(utterances, **{key: header[key] for key in keys if key in header})


def corpus_label(name: str, is_synthetic: bool) -> str:
    return f"{name} (SYNTHETIC)" if is_synthetic else name


def is_corpus(folder: Path) -> bool:
    return (folder / HEADER).is_file() and (folder / LINES).is_file()


def read_corpus_header(folder: Path) -> dict[str, Any]:
    return files.read_versioned_json(folder / HEADER, "prepared corpus", FORMAT)


def fingerprint_of(examples: Iterable[tuple[str, tuple[str, ...], tuple[str, ...] | None]]) -> str:
    """Hash each utterance's split, tokens and target."""
    digest = hashlib.sha256()
    for split, tokens, target in examples:
        answer = () if target is None else ("\x1d", *target)
        digest.update("\x1f".join((split, *tokens, *answer, "\x1e")).encode())
    return digest.hexdigest()


def lines_checksum(lines: bytes) -> str:
    # Line ends are ignored, because Git and some editors change them.
    return hashlib.sha256(lines.replace(b"\r\n", b"\n")).hexdigest()[:32]


def same_utterances(first: Corpus, second: Corpus) -> bool:
    """Whether two corpora agree in all that a run uses. Morphology counts only where both have it."""
    lacking = [name for name in MORPHOLOGY if not (first.has(name) and second.has(name))]
    used = attrgetter(*(name for name in _UTTERANCE_FIELDS if name not in lacking))
    return list(map(used, first.utterances)) == list(map(used, second.utterances))


def as_stored(corpus: Corpus, *runs: Path) -> Corpus:
    """Return `corpus`, unless one of these runs stored the same utterances split at random. Then return that.

    The random split was once the default for corpora with times too, and a run must keep its split.
    """
    if wanted := corpus.provenance.get("random_split_fingerprint"):
        for folder in (run / "corpus" for run in runs):
            with suppress(InputError):  # no run is there yet
                if read_corpus_header(folder).get("fingerprint") == wanted:
                    return load_corpus(folder)
    return corpus


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would waste time searching millions of utterances for cycles."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def corpus_destination(folder: Path, *, overwrite: bool) -> Iterator[Path]:
    """Lock `folder` and yield a staging folder, whose two files move into `folder` if the block succeeds."""
    with claimed(folder, overwrite=overwrite):
        staging = folder / _STAGING
        files.make_private_folder(staging)
        try:
            yield staging
            # File by file, so that whatever else the user keeps in the folder stays. If this is cut short,
            # the checksum no longer matches and the corpus is refused.
            for name in (LINES, HEADER):
                (staging / name).replace(folder / name)
        except OSError as error:
            is_full = error.errno == errno.ENOSPC
            cure = "Make room, or choose another folder." if is_full else "Check the folder."
            raise InputError(f"The corpus cannot be saved in {folder}: {error.strerror}. {cure}") from None
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def claimed(folder: Path, *, overwrite: bool) -> Iterator[None]:
    """Lock a folder for a corpus, or refuse it if saving there would destroy something."""
    _check_destination(folder, overwrite)
    is_new = not folder.exists()
    files.make_private_folder(folder)
    with files.run_lock(folder):
        try:
            _check_destination(folder, overwrite)  # another command may have finished in between
            _remove_leftovers(folder.resolve())
            yield
        finally:
            if is_new and not is_corpus(folder):
                with suppress(OSError):
                    (folder / files.LOCK_NAME).unlink(missing_ok=True)
                    folder.rmdir()


def _check_destination(folder: Path, overwrite: bool) -> None:
    if is_corpus(folder):
        if not overwrite:
            raise InputError(f"{folder} already holds a corpus. Choose another --out, or pass --overwrite.")
        return
    ours = {*files.LOCK_FILES, _STAGING, *([LINES] if _stopped_between_files(folder) else [])}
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


def _are_words(values: Iterable[object]) -> bool:
    return not isinstance(values, str) and all(isinstance(value, str) and value for value in values)


def _json_line(utterance: Utterance) -> str:
    known = {name: value for name in _UTTERANCE_FIELDS if (value := getattr(utterance, name)) is not None}
    return json.dumps(known, ensure_ascii=False, allow_nan=False) + "\n"
