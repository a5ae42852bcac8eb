"""One reader for each format, and how a file's format is recognised."""

import re
from collections.abc import Callable, Iterator

from data_pipelines.options import Options
from data_pipelines.readers import grid
from data_pipelines.readers.captions import read_coco, read_flickr
from data_pipelines.readers.chat import read_chat
from data_pipelines.readers.childes_db import is_childes_db, read_childes_db
from data_pipelines.readers.conllu import read_conllu
from data_pipelines.readers.elan import read_elan
from data_pipelines.readers.plain_text import read_plain_text
from data_pipelines.readers.saycam import is_saycam, read_saycam
from data_pipelines.readers.subtitles import read_subtitles
from data_pipelines.readers.table import USUAL_NAMES, read_table
from data_pipelines.readers.tokenized import (
    AUTHORS_FILES,
    are_utterances,
    read_authors_split,
    read_utterances,
)
from data_pipelines.records import Log, Record
from data_pipelines.sources import SourceFile, decode_transcript
from jaxchild.errors import InputError

_TEXT_READERS: dict[str, Callable[[SourceFile, str, Options, Log], Iterator[Record]]] = {
    "chat": read_chat,
    "conllu": read_conllu,
    "elan": read_elan,
    "subtitles": read_subtitles,
    "text": read_plain_text,
    "flickr8k": read_flickr,
    "coco": read_coco,
    "authors": read_authors_split,
    "utterances": read_utterances,
}
_TABLE_READERS: dict[str, Callable[[SourceFile, grid.Table, Options, Log], Iterator[Record]]] = {
    "saycam": read_saycam,
    "childes-db": read_childes_db,
    "table": read_table,
}
FORMATS = ("chat", *_TABLE_READERS, "conllu", "elan", "subtitles", "text", "flickr8k", "coco")

_SIGNATURES = {
    "elan": re.compile(r"<ANNOTATION_DOCUMENT\b"),
    "chat": re.compile(r"(?m)^@(?:UTF8|Begin|Participants:.*)\s*$|^\*[A-Z0-9]{3}:\t"),
    "subtitles": re.compile(r"(?m)\A\s*WEBVTT|^ *(?:\d+:)?\d+:\d+[.,]\d+ *-->"),
    "flickr8k": re.compile(r"(?im)^[^\s#]{1,255}\.(?:jpe?g|png)#\d+\b"),
    "conllu": re.compile(
        r"(?m)^1\t(?:[^\t\n]+\t){2}(?:[A-Z]+|_)\t(?:[^\t\n]+\t){2}(?:\d+|_)(?:\t[^\t\n]+){3}$"
    ),
}
_SUFFIXES = {
    ".cha": "chat", ".chat": "chat", ".conllu": "conllu", ".eaf": "elan", ".srt": "subtitles",
    ".vtt": "subtitles", ".csv": "table", ".tsv": "table",
}  # fmt: skip
_COCO_KEYS = ('"images"', '"annotations"', '"image_id"', '"caption"')
_JSON_LINES = (".jsonl", ".ndjson")
_OTHER_DOCUMENT = re.compile(
    r'(?i)\s*(?:<\?xml|<!doctype|<html|\{\\rtf|%PDF|File type = "ooTextFile|\[?\s*\{\s*["{])'
)
_CODE_FENCE = re.compile(r"(?m)^```\w*$")
_HEAD = 20_000


def read_file(file: SourceFile, content: bytes, options: Options, log: Log) -> tuple[str, list[Record]]:
    """The file's format and its utterances."""
    speech = [grid.column_key(options.columns["text"])] if "text" in options.columns else USUAL_NAMES["text"]
    known = {*speech, *map(grid.column_key, options.columns.values())}.union(*USUAL_NAMES.values())
    if content.startswith(b"PK\x03\x04"):
        tables = grid.workbook_tables(content, file.name, known, speech, log)
    else:
        text = _CODE_FENCE.sub("", decode_transcript(content, file.name, options.encoding, log))
        header = grid.find_header(text, known, speech)
        kind = options.format or _detect(file, text, has_header=header is not None and header[2] > 1)
        if kind in _TEXT_READERS:
            return kind, list(_TEXT_READERS[kind](file, text, options, log))
        if file.suffix in _JSON_LINES or _is_json_lines(text):
            tables = [grid.json_lines_table(text, file.name, log)]
        else:
            tables = [grid.delimited_table(text, file.name, known, speech, log)]
    kinds = [_table_format(table, options) for table in tables]
    readers = (
        _TABLE_READERS[kind](file, t, options, log) for kind, t in zip(kinds, tables, strict=True) if t.rows
    )
    return kinds[0], [record for reader in readers for record in reader]


def _detect(file: SourceFile, text: str, *, has_header: bool) -> str:
    """By content first, since files are often saved as .txt whatever they hold."""
    head = text[:_HEAD]
    if file.path.name in AUTHORS_FILES:
        return "authors"
    if head.lstrip().startswith("{") and all(key in text for key in _COCO_KEYS):
        return "coco"
    if file.suffix in _JSON_LINES or (_is_json_lines(text) and not re.match(r'\s*\{\s*"data"', head)):
        return "utterances" if are_utterances(text) else "table"
    for kind, signature in _SIGNATURES.items():
        if signature.search(head):
            return kind
    if file.suffix in _SUFFIXES:
        return _SUFFIXES[file.suffix]
    if file.suffix == ".json" or _OTHER_DOCUMENT.match(head):
        raise InputError(f"{file.name}: not a format that is read. Save it as CSV, JSON Lines or plain text.")
    lines = [line.strip() for line in head.split("\n") if line.strip()]
    if has_header and _looks_like_columns(lines):
        return "table"
    if 2 * sum("\t" in line.replace(":\t", ": ", 1) for line in lines) > len(lines):
        raise InputError(
            f"{file.name}: most lines hold a tab, but no header names a column of speech. "
            "Pass --column text=NAME, or --format text."
        )
    return "text"


def _looks_like_columns(lines: list[str]) -> bool:
    # "no, text" could be a header or speech. Only in a table do the lines below share its delimiter.
    return any(2 * sum(mark in line for line in lines) > len(lines) for mark in ",;\t|")


def _is_json_lines(text: str) -> bool:
    return re.match(r'\s*\{ *".*\} *$', text[: 5 * _HEAD], re.MULTILINE) is not None


def _table_format(table: grid.Table, options: Options) -> str:
    if options.format in _TABLE_READERS:
        return options.format
    if is_childes_db(table) and not options.columns:
        return "childes-db"
    return "saycam" if is_saycam(table) else "table"
