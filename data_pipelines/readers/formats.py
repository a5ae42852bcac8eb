"""How a file's format is recognised, and which reader it goes to."""

import re
from collections.abc import Callable, Iterator

from data_pipelines.options import Options
from data_pipelines.readers.captions import read_coco, read_flickr
from data_pipelines.readers.chat import read_chat
from data_pipelines.readers.childes_db import is_childes_db, read_childes_db
from data_pipelines.readers.columns import datavyu_groups, header_score, speech_names
from data_pipelines.readers.conllu import read_conllu
from data_pipelines.readers.datavyu import read_datavyu
from data_pipelines.readers.elan import read_elan
from data_pipelines.readers.elan_export import is_elan_export, read_elan_export
from data_pipelines.readers.plain_text import has_times, read_plain_text
from data_pipelines.readers.saycam import is_saycam, read_saycam
from data_pipelines.readers.segments import json_table
from data_pipelines.readers.sources import SourceFile, decode_transcript
from data_pipelines.readers.subtitles import read_subtitles
from data_pipelines.readers.table import read_table
from data_pipelines.readers.textgrid import read_textgrid
from data_pipelines.readers.tokenized import (
    AUTHORS_FILES,
    are_utterances,
    read_authors_split,
    read_utterances,
)
from data_pipelines.records import Log, Record, some_of
from jaxchild.data.column_names import TRANSCRIPT_COLUMNS
from jaxchild.data.tables import Header, Table, delimited_table, find_header, json_lines_table
from jaxchild.data.text import without_pasted_marks
from jaxchild.data.workbooks import is_workbook, read_sheets, sheet_tables
from jaxchild.errors import InputError

_TEXT_READERS: dict[str, Callable[[SourceFile, str, Options, Log], Iterator[Record]]] = {
    "chat": read_chat,
    "conllu": read_conllu,
    "elan": read_elan,
    "elan-export": read_elan_export,
    "textgrid": read_textgrid,
    "subtitles": read_subtitles,
    "text": read_plain_text,
    "flickr8k": read_flickr,
    "coco": read_coco,
    "authors": read_authors_split,
    "utterances": read_utterances,
}
_TABLE_READERS: dict[str, Callable[[SourceFile, Table, Options, Log], Iterator[Record]]] = {
    "saycam": read_saycam,
    "childes-db": read_childes_db,
    "datavyu": read_datavyu,
    "table": read_table,
}
FORMATS = (
    "chat",
    *_TABLE_READERS,
    "conllu",
    "elan",
    "elan-export",
    "textgrid",
    "subtitles",
    "text",
    "flickr8k",
    "coco",
)

_NAMING_IMAGES = ("flickr8k", "coco", "authors", "utterances")
_SIGNATURES = {
    "elan": re.compile(r"<ANNOTATION_DOCUMENT\b"),
    "textgrid": re.compile(r'File type ?= ?"ooTextFile[^"]*"\s+(?:Object class ?= ?)?"TextGrid"'),
    "chat": re.compile(r"(?m)^@(?:UTF8|Begin|Participants:.*)\s*$|^\*[A-Z0-9]{3}:\t|^= = = .*\.cha = = ="),
    "subtitles": re.compile(r"(?m)\A\s*WEBVTT|^ *(?:\d+:)?\d+:\d+[.,]\d+ *-->"),
    "flickr8k": re.compile(r"(?im)^ *[^\s#]{1,255}\.(?:jpe?g|png)#\d+\b"),
    "conllu": re.compile(
        r"(?m)^1\t(?:[^\t\n]+\t){2}(?:[A-Z]+|_)\t(?:[^\t\n]+\t){2}(?:\d+|_)(?:\t[^\t\n]+){3}$"
    ),
}
_SUFFIXES = {
    ".cha": "chat", ".chat": "chat", ".conllu": "conllu", ".eaf": "elan", ".srt": "subtitles",
    ".vtt": "subtitles", ".textgrid": "textgrid", ".csv": "table", ".tsv": "table",
}  # fmt: skip
_SALT = re.compile(r"(?m)\A\s*\$ ?[^\W\d][^\n]*\n\s*(?:[-+=]|\w[ \t])|^\+ ?(?:CA|DOB|DOE):")
# Without its header: a speaker's letter, and a word with a bound morpheme.
_SALT_LINE = re.compile(r"(?m)^[A-Z] .*[a-z]/(?:3s|ed|ing|s|z|n't|'s)\b")
_COCO_KEYS = ('"images"', '"annotations"', '"image_id"', '"caption"')
_TWO_JSON_LINES = re.compile(r'\s*\{ *".*\} *\n\s*\S')
_OTHER_DOCUMENT = re.compile(
    r'(?i)\s*(?:<\?xml|<!doctype|<html|\{\\rtf|%PDF|File type = "ooTextFile|\[?\s*\{\s*["{])'
)
_ADD_HEADER = (
    "If it has a header, name the column with --column text=NAME. If not, add one, with names such as "
    "speaker, start, end and text."
)
_HEAD = 20_000


def read_file(file: SourceFile, content: bytes, options: Options, log: Log) -> tuple[str, list[Record]]:
    """Return the file's format and its utterances."""
    if is_workbook(content):
        tables = _workbook_tables(content, file.name, options, log)
    else:
        text = without_pasted_marks(decode_transcript(content, file.name, options.encoding, log))
        header = find_header(text, header_score(options))
        spaced = text.replace("\xa0", " ")  # a word processor's space, which only an image's name must keep
        kind = options.format or _detect(file, spaced, has_header=header is not None and header.width > 1)
        if kind in _TEXT_READERS:
            return kind, list(
                _TEXT_READERS[kind](file, text if kind in _NAMING_IMAGES else spaced, options, log)
            )
        tables = [_text_table(file, text, header, options, log)]
    kinds = [_table_format(table, options) for table in tables]
    readers = (
        _TABLE_READERS[kind](file, t, options, log) for kind, t in zip(kinds, tables, strict=True) if t.rows
    )
    return kinds[0], [record for reader in readers for record in reader]


def _workbook_tables(content: bytes, name: str, options: Options, log: Log) -> list[Table]:
    sheets = read_sheets(content, name)
    tables, others = sheet_tables(sheets, name, header_score(options), log.report)
    if not tables:
        raise _no_header(name, next((", ".join(rows[0].cells) for rows in sheets.values()), ""), options)
    for title in others:
        log.caution(
            f"{name}: sheet '{title}' has no column of speech, and is not read.",
            "Sheets without a column of speech were not read.",
        )
    return tables


def _text_table(file: SourceFile, text: str, header: Header | None, options: Options, log: Log) -> Table:
    if _is_json_lines(file, text):
        return json_lines_table(text, file.name, log.report)
    if _is_json(file, text):
        return json_table(text, file.name, log)
    if header is None:
        raise _no_header(file.name, text.strip().partition("\n")[0], options)
    return delimited_table(text, file.name, header, log.report)


def _no_header(name: str, first_row: str, options: Options) -> InputError:
    if not first_row:
        return InputError(f"{name}: holds no utterances. Check that it is a transcript.")
    return InputError(
        f"{name}:1: no header names a column of speech ({some_of(speech_names(options))}). The table starts "
        f"'{first_row.strip()[:80]}'. {_ADD_HEADER}"
    )


def _detect(file: SourceFile, text: str, *, has_header: bool) -> str:
    """Judge by content first, since files are often saved as .txt whatever they hold."""
    head = text[:_HEAD]
    if file.path.name in AUTHORS_FILES:
        return "authors"
    if head.lstrip().startswith("{") and all(key in text for key in _COCO_KEYS):
        return "coco"
    if _is_json_lines(file, text) or _is_json(file, text):
        return "utterances" if are_utterances(text) else "table"
    for kind, signature in _SIGNATURES.items():
        if signature.search(head):
            return kind
    if file.suffix == ".slt" or _SALT.search(head) or len(_SALT_LINE.findall(head)) > 2:
        # "try/ed" and "run/ing" do not show how the word is spelt.
        raise InputError(
            f"{file.name}: SALT transcripts are not read, as they spell words by their morphemes. "
            "Convert it to CHAT, or save the speech as a table with the columns speaker and text."
        )
    if not has_header and is_elan_export(head):
        # ELAN writes no header, so this is a table whose column of speech is missing or has another name.
        if find_header(head, _other_columns):
            return "table"
        return "elan-export"
    lines = [line.strip() for line in head.split("\n") if line.strip()]
    if file.suffix in _SUFFIXES:
        return _SUFFIXES[file.suffix]
    if _OTHER_DOCUMENT.match(head):
        raise InputError(f"{file.name}: not a format that is read. Save it as CSV, JSON Lines or plain text.")
    if has_header and _looks_like_columns(lines):
        return "table"
    if 2 * sum("\t" in line.replace(":\t", ": ", 1) for line in lines) > len(lines) and not has_times(lines):
        raise InputError(
            f"{file.name}: most lines hold a tab, but no header names a column of speech. {_ADD_HEADER} "
            "If the tabs mean nothing, pass --format text."
        )
    return "text"


def _other_columns(keys: set[str]) -> int:
    known = sum(not keys.isdisjoint(names) for names in TRANSCRIPT_COLUMNS.values())
    return known if known > 2 else 0


def _looks_like_columns(lines: list[str]) -> bool:
    # "no, text" could be a header or speech. Only in a table do the lines below share its delimiter.
    return any(2 * sum(mark in line for line in lines) > len(lines) for mark in ",;\t|")


def _is_json_lines(file: SourceFile, text: str) -> bool:
    is_named = file.suffix in (".jsonl", ".ndjson") and not re.match(r"\s*\[\s*\{", text)
    return is_named or _TWO_JSON_LINES.match(text[: 5 * _HEAD]) is not None


def _is_json(file: SourceFile, text: str) -> bool:
    return file.suffix == ".json" or re.match(r'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:', text[:_HEAD]) is not None


def _table_format(table: Table, options: Options) -> str:
    if options.format in _TABLE_READERS:
        return options.format
    if datavyu_groups(table.header) and not table.column(*TRANSCRIPT_COLUMNS["text"]):
        return "datavyu"
    if is_childes_db(table) and not options.columns:
        return "childes-db"
    return "saycam" if is_saycam(table) else "table"
