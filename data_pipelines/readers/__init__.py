"""Files to records: recognise each file's format, and pass it to that format's reader."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from data_pipelines.readers import chat, conllu, datasets, layouts, table, text_lines, tiers
from data_pipelines.readers.sources import SourceFile, decode_transcript, find_files, refuse_recording
from data_pipelines.records import FILE_LEFT_OUT, Log, Options, Record, StrictError, check_choice, counted
from jaxchild.data.column_names import TRANSCRIPT_COLUMNS
from jaxchild.data.corpus import LINES, is_corpus
from jaxchild.data.tables import Table, find_header, is_workbook
from jaxchild.data.text import without_pasted_marks
from jaxchild.errors import InputError

# This many files without speech may be notes or blank forms. Any more count as lost transcripts.
_FEW_WITHOUT_SPEECH = 2

_TEXT_READERS: dict[str, Callable[[SourceFile, str, Options, Log], Iterable[Record]]] = {
    "chat": chat.read_chat,
    "conllu": conllu.read_conllu,
    "elan": tiers.read_elan,
    "elan-export": tiers.read_elan_export,
    "textgrid": tiers.read_textgrid,
    "subtitles": text_lines.read_subtitles,
    "text": text_lines.read_plain_text,
    "flickr8k": datasets.read_flickr,
    "coco": datasets.read_coco,
    "authors": datasets.read_authors_split,
    "utterances": datasets.read_utterances,
}
_TABLE_READERS = {
    "saycam": layouts.read_saycam,
    "childes-db": layouts.read_childes_db,
    "datavyu": layouts.read_datavyu,
    "table": table.read_table,
}
# What --format can name. Input that is already tokens is always detected.
FORMATS = (_TEXT_READERS.keys() | _TABLE_READERS.keys()) - {"authors", "utterances"}
_FORMATS_WITH_IMAGES = ("flickr8k", "coco", "authors", "utterances")
_CONLLU_WORD = r"(?m)^1\t(?:[^\t\n]+\t){2}(?:[A-Z]+|_)\t(?:[^\t\n]+\t){2}(?:\d+|_)(?:\t[^\t\n]+){3}$"
_SIGNATURES = {
    "elan": re.compile(r"<ANNOTATION_DOCUMENT\b"),
    "textgrid": re.compile(r'File type ?= ?"ooTextFile[^"]*"\s+(?:Object class ?= ?)?"TextGrid"'),
    "chat": re.compile(r"(?m)^@(?:UTF8|Begin|Participants:.*)\s*$|^\*[A-Z0-9]{3}:\t|^= = = .*\.cha = = ="),
    "subtitles": re.compile(r"(?m)\A\s*WEBVTT|^ *(?:\d+:)?\d+:\d+[.,]\d+ *-->"),
    "flickr8k": re.compile(r"(?im)^ *[^\s#]{1,255}\.(?:jpe?g|png)#\d+\b"),
    "conllu": re.compile(_CONLLU_WORD),
}
_SUFFIXES = {
    ".cha": "chat", ".chat": "chat", ".conllu": "conllu", ".eaf": "elan", ".srt": "subtitles",
    ".vtt": "subtitles", ".textgrid": "textgrid", ".csv": "table", ".tsv": "table",
}  # fmt: skip
_SALT = re.compile(r"(?m)\A\s*\$ ?[^\W\d][^\n]*\n\s*(?:[-+=]|\w[ \t])|^\+ ?(?:CA|DOB|DOE):")
# SALT without its header is known by lines with a speaker's letter and a marked morpheme: "C he want/3s it".
_SALT_LINE = re.compile(r"(?m)^[A-Z] .*[a-z]/(?:3s|ed|ing|s|z|n't|'s)\b")
_COCO_KEYS = ('"images"', '"annotations"', '"image_id"', '"caption"')
# How XML, HTML, RTF, PDF, Praat's other files and JSON begin.
_OTHER_DOCUMENT = r'(?i)\s*(?:<\?xml|<!doctype|<html|\{\\rtf|%PDF|File type = "ooTextFile|\[?\s*\{\s*["{])'
_HEAD = 20_000


def read_paths(paths: Sequence[Path], options: Options, log: Log) -> tuple[list[Record], Counter[str]]:
    """Return every utterance in source order, and the number of files in each format.

    A file that cannot be read is reported and left out, unless that loses too much of the input.
    """
    check_choice("format", options.format, FORMATS)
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
                kind, found = _read_file(file, content, options, log)
                # A recording that is silent, or not yet transcribed, is valid.
                is_silent = content.removeprefix(b"\xef\xbb\xbf").strip() == b"WEBVTT"
                if not found and (is_silent or (kind == "chat" and b"@End" in content)):
                    log.note(f"{file.name} has headers and no utterances.")
                    continue
                if not found:
                    without_speech.append(file)
                    raise InputError(f"{file.name}: {table.NO_UTTERANCES}")
            except InputError as error:
                # Wang et al.'s layout needs all three of its files.
                if isinstance(error, StrictError) or file.path.name in datasets.AUTHORS_FILES:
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
        first, *others = faults or log.damage or log.notes
        raise InputError(f"{first} Nor could {len(others):,} more be read." if others else first)
    if faults:
        total = len(files) + len(unopened)
        fact = f"{len(faults):,} of {counted(total, 'file')} could not be read"
        excused = without_speech if len(without_speech) <= _FEW_WITHOUT_SPEECH else []
        lost = [file.size for file, _ in failures if file not in excused]
        share = max((len(lost) + len(unopened)) / total, sum(lost) / sum(file.size for file in files))
        if 100 * share > options.max_lost:
            raise InputError("\n".join([options.too_much_lost(fact), *faults[:10]]))
        log.fact(f"{fact}, and the corpus lacks them.")
    return records, formats


def source_files(paths: Sequence[Path], archives: ExitStack, log: Log) -> list[SourceFile]:
    """Return the files to read. Of a corpus that is already tokens, these are only its own."""
    inputs = []
    for path in paths:
        inputs += [path / LINES] if is_corpus(path) else datasets.authors_files(path) or [path]
    return find_files(inputs, archives, log)


def _read_file(file: SourceFile, content: bytes, options: Options, log: Log) -> tuple[str, list[Record]]:
    """Return the file's format and its utterances."""
    if is_workbook(content):
        sheets = table.workbook_tables(content, file.name, options, log)
    else:
        text = without_pasted_marks(decode_transcript(content, file.name, options.encoding, log))
        header = find_header(text, table.header_score(options))
        # Word processors write no-break spaces. They are kept only where they may be in an image's name.
        spaced = text.replace("\xa0", " ")
        kind = options.format or _detect(file, spaced, has_header=header is not None and header.width > 1)
        if kind in _TEXT_READERS:
            text = text if kind in _FORMATS_WITH_IMAGES else spaced
            return kind, list(_TEXT_READERS[kind](file, text, options, log))
        sheets = [table.text_table(file, text, header, options, log)]
    records: list[Record] = []
    for sheet in sheets:
        table.drop_total_row(sheet, log)
        if sheet.rows:
            records += _TABLE_READERS[_table_format(sheet, options)](file, sheet, options, log)
    return _table_format(sheets[0], options), records


def _detect(file: SourceFile, text: str, *, has_header: bool) -> str:
    """Judge by content first, since files are often saved as .txt whatever they hold."""
    head = text[:_HEAD]
    if file.path.name in datasets.AUTHORS_FILES:
        return "authors"
    if head.lstrip().startswith("{") and all(key in text for key in _COCO_KEYS):
        return "coco"
    if table.json_form(file, text):
        return "utterances" if datasets.are_utterances(text) else "table"
    for kind, signature in _SIGNATURES.items():
        if signature.search(head):
            return kind
    if file.suffix == ".slt" or _SALT.search(head) or len(_SALT_LINE.findall(head)) > 2:
        # "try/ed" and "run/ing" do not show how the word is spelt.
        cure = "Convert it to CHAT, or save the speech as a table with the columns speaker and text."
        raise InputError(f"{file.name}: SALT transcripts are not read, as they spell by morphemes. {cure}")
    if not has_header and tiers.is_elan_export(head):
        # ELAN writes no header. With one, this is a table whose column of speech we do not recognise.
        return "table" if find_header(head, _other_columns) else "elan-export"
    lines = [line.strip() for line in head.split("\n") if line.strip()]
    if file.suffix in _SUFFIXES:
        return _SUFFIXES[file.suffix]
    if re.match(_OTHER_DOCUMENT, head):
        raise InputError(f"{file.name}: not a format that is read. Save it as CSV, JSON Lines or plain text.")
    # "no, text" could be a header or speech. Only in a table do the lines below share its delimiter.
    if has_header and any(2 * sum(mark in line for line in lines) > len(lines) for mark in ",;\t|"):
        return "table"
    has_tabs = 2 * sum("\t" in line.replace(":\t", ": ", 1) for line in lines) > len(lines)
    if has_tabs and not any(text_lines.line_times(lines)):
        cure = f"{table.ADD_HEADER} If the tabs mean nothing, pass --format text."
        raise InputError(f"{file.name}: most lines have tabs, but no header names a column of speech. {cure}")
    return "text"


def _other_columns(keys: set[str]) -> int:
    """Score a row as a header if it names three or more known columns, with or without one of speech."""
    known = sum(not keys.isdisjoint(names) for names in TRANSCRIPT_COLUMNS.values())
    return known if known > 2 else 0


def _table_format(sheet: Table, options: Options) -> str:
    if options.format in _TABLE_READERS:
        return options.format
    if table.datavyu_groups(sheet.header) and not sheet.column(*TRANSCRIPT_COLUMNS["text"]):
        return "datavyu"
    # childes-db calls the speech "gloss". In a linguist's own table, that is a translation beside the speech.
    only_gloss = sheet.column("utterance", "text", "transcription", "gloss") == "gloss"
    if only_gloss and sheet.column("speaker_role", "speaker_code", "transcript_id") and not options.columns:
        return "childes-db"
    return "saycam" if {"time", "speaker", "utterance", "video_name"} <= set(sheet.header) else "table"
