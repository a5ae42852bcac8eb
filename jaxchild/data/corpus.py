"""A prepared corpus, and its format on disk."""

import hashlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from jaxchild.errors import InputError, unknown_name
from jaxchild.files import read_versioned_json, write_json, write_text

FORMAT = 1
SPLITS = ("train", "val", "test")
WORD_CLASSES = ("noun", "verb", "adjective", "adverb", "cardinal", "function", "other")
SYNTHETIC_NOTICE = (
    "This corpus is SYNTHETIC: a grammar made it, and it says nothing about any child. --data takes your own."
)


@dataclass(frozen=True, slots=True)
class Utterance:
    """One utterance. `tokens` keep their rare words; `tags` hold one of `WORD_CLASSES` per token.

    In a transformation task, `tokens` end with the cue and `target` is the answer to write. `images` name
    the files that show what was in view; an utterance from a video has its session and times instead.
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

    def __post_init__(self) -> None:
        if isinstance(self.tokens, str) or not self.tokens:
            raise InputError(f"'tokens' must be a list of one or more words, not {self.tokens!r}")
        if not all(isinstance(token, str) and token for token in self.tokens):
            raise InputError(f"every token must be text, and not empty: {self.tokens!r}")
        if self.split not in SPLITS:
            raise InputError(f"'split' must be train, val or test, not {self.split!r}")
        # Interning keeps a corpus of millions of tokens small in memory.
        object.__setattr__(self, "tokens", tuple(map(sys.intern, self.tokens)))
        if self.tags is not None:
            if len(self.tags) != len(self.tokens) or not set(self.tags) <= set(WORD_CLASSES):
                raise InputError(f"'tags' needs one of {', '.join(WORD_CLASSES)} for each token")
            object.__setattr__(self, "tags", tuple(map(sys.intern, self.tags)))
        if self.target is not None:
            if isinstance(self.target, str) or not all(
                isinstance(word, str) and word for word in self.target
            ):
                raise InputError(f"'target' must be a list of words, not {self.target!r}")
            object.__setattr__(self, "target", tuple(map(sys.intern, self.target)))
        if self.images is not None:
            if isinstance(self.images, str) or not all(
                isinstance(name, str) and name for name in self.images
            ):
                raise InputError(f"'images' must be a list of file names, not {self.images!r}")
            object.__setattr__(self, "images", tuple(self.images) or None)


_UTTERANCE_FIELDS = tuple(entry.name for entry in fields(Utterance))


@dataclass(frozen=True)
class Corpus:
    """Utterances in source order, and how they were made.

    `tokenizer` describes how text became tokens, so that test sentences can be treated alike. `tagger` says
    where the tags came from. `provenance` holds the sources, the options and the summary of `prepare`.
    """

    utterances: tuple[Utterance, ...] = field(repr=False)
    name: str
    synthetic: bool = False
    tokenizer: Mapping[str, Any] = field(default_factory=lambda: {"name": "whitespace"})
    tagger: str | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def split(self, name: str) -> list[Utterance]:
        if name not in SPLITS:
            raise unknown_name("split", name, SPLITS)
        return [utterance for utterance in self.utterances if utterance.split == name]

    def sentences(self, split: str) -> list[tuple[str, ...]]:
        return [utterance.tokens for utterance in self.split(split)]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the tokens, their order and their split: everything that a model sees."""
        digest = hashlib.sha256()
        for utterance in self.utterances:
            answer = () if utterance.target is None else ("\x1d", *utterance.target)
            digest.update("\x1f".join((utterance.split, *utterance.tokens, *answer, "\x1e")).encode())
        return digest.hexdigest()

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the corpus, all or nothing. Only a corpus is ever replaced, and only with `overwrite`."""
        folder = Path(folder).resolve()
        check_corpus_destination(folder, overwrite=overwrite)
        scratch = folder.with_name(f".partial-{uuid.uuid4().hex[:8]}-{folder.name}")
        try:
            write_text(scratch / "utterances.jsonl", "".join(map(_json_line, self.utterances)))
            write_json(scratch / "corpus.json", self.header())
            _swap_in(scratch, folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def header(self) -> dict[str, Any]:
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


def is_corpus(folder: Path) -> bool:
    return (folder / "corpus.json").is_file() and (folder / "utterances.jsonl").is_file()


def check_corpus_destination(folder: Path, *, overwrite: bool) -> None:
    """Refuse a destination where saving would destroy something."""
    if is_corpus(folder):
        if not overwrite:
            raise InputError(f"{folder} already holds a corpus. Choose another --out, or pass --overwrite.")
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not a prepared corpus. Choose a new or empty folder.")


def load_corpus(folder: str | os.PathLike[str]) -> Corpus:
    """Open a prepared corpus."""
    folder = Path(folder)
    header = read_versioned_json(folder / "corpus.json", "prepared corpus", FORMAT)
    lines = folder / "utterances.jsonl"
    if not lines.is_file():
        raise InputError(f"{lines} is missing. Prepare the corpus again.")
    with lines.open("rb") as stream:
        utterances = tuple(_parse_line(line, lines, number) for number, line in enumerate(stream, 1))
    described = {
        key: header[key] for key in ("synthetic", "tokenizer", "tagger", "provenance") if key in header
    }
    corpus = Corpus(utterances, header.get("name", folder.name), **described)
    if corpus.fingerprint != header.get("fingerprint"):
        raise InputError(
            f"{lines} was cut short or edited after it was prepared. "
            "Prepare the corpus again, or give this file to `prepare` to make a new corpus of it."
        )
    return corpus


def _swap_in(scratch: Path, folder: Path) -> None:
    if not folder.exists():
        scratch.rename(folder)
        return
    # File by file, so that whatever else the user keeps in the folder stays. If this is cut short, the
    # fingerprint no longer matches and the corpus is refused.
    for name in ("utterances.jsonl", "corpus.json"):
        (scratch / name).replace(folder / name)


def _json_line(utterance: Utterance) -> str:
    known = {name: value for name in _UTTERANCE_FIELDS if (value := getattr(utterance, name)) is not None}
    return json.dumps(known, ensure_ascii=False, allow_nan=False) + "\n"


def _parse_line(line: bytes, path: Path, number: int) -> Utterance:
    try:
        return Utterance(**json.loads(line))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}:{number}: {error}. Prepare the corpus again.") from None
