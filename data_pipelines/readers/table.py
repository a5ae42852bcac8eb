"""A user's own table, with one utterance in each row."""

import re
from collections.abc import Iterator, Sequence

from data_pipelines.options import Options
from data_pipelines.readers.cells import is_number, read_ages, read_times
from data_pipelines.readers.columns import Columns, choose_columns
from data_pipelines.readers.labels import carry_speakers, keep_unlabelled, split_labels
from data_pipelines.readers.notes import uses_chat_notation, with_chat_words, with_words
from data_pipelines.readers.sources import SourceFile
from data_pipelines.readers.word_rows import is_by_word, join_word_rows
from data_pipelines.records import DAMAGED, Log, Record
from data_pipelines.roles import TARGET_CHILD, declared_role, role_of_label
from jaxchild.data.tables import Table

MEDIA_SUFFIX = r"\.(?:avi|mp4|m4v|mov|mkv|mpe?g|webm|mts|wav|mp3|flac|cha|csv|eaf|txt)"
_SPREADSHEET_ERROR = re.compile(r"#(?:NAME\?|REF!|VALUE!|DIV/0!|NUM!|NULL!|ERROR!)|Err:\d+")


def read_table(file: SourceFile, table: Table, options: Options, log: Log) -> Iterator[Record]:
    columns = choose_columns(table, options)
    log.note("Columns: " + ", ".join(f"{kind}={name}" for kind, name in columns.items() if name) + ".")
    if columns["start"] == "time" and options.time_unit is None and any(map(is_number, table.values("time"))):
        log.caution(
            f"{table.file}: the numbers in 'time' may be seconds or minutes.seconds, so they are left out. "
            "Pass --time-unit s, or --format saycam.",
            "Times without a unit were left unknown.",
        )
        columns["start"] = None
    # ChildProject counts milliseconds, and keeps the notation of the files that it converted.
    is_childproject = columns["start"] == "segment_onset"
    unit = options.time_unit or ("ms" if is_childproject else None)
    records = row_records(file, table, columns, options, log, in_chat=is_childproject or None)
    add_times(records, table, columns, unit, log)
    has_others = not set(table.header) <= {"", *columns.values()}
    if (
        has_others
        and table.typed
        and not columns["image"]
        and all(record.keep_by_default for record in records)
    ):
        log.caution(
            f"{table.file}: no column names the speaker, so every row is kept. If one does, pass "
            "--column speaker=NAME."
        )
    yield from join_word_rows(records, table, log) if is_by_word(table) else records


def add_times(records: Sequence[Record], table: Table, columns: Columns, unit: str | None, log: Log) -> None:
    starts, ends = read_times(table, [columns["start"], columns["end"]], unit, log)
    for record, start, end in zip(records, starts, ends, strict=True):
        record.start, record.end = start, end
        log.check_times(record)


def without_media_suffix(name: str) -> str:
    return re.sub(rf"(?i){MEDIA_SUFFIX}$", "", name)


def row_records(
    file: SourceFile,
    table: Table,
    columns: Columns,
    options: Options,
    log: Log,
    *,
    sessions: Sequence[str] | None = None,
    in_chat: bool | None = None,
) -> list[Record]:
    """Return a record for each row, with all but its times. `in_chat` says if it has CHAT's notation."""
    texts, children = table.texts(columns["text"]), table.values(columns["child"])
    # R and ChildProject write NA where nothing was transcribed. A transcriber would write the word as "na".
    missing = texts.count("NA")
    others = "".join(text for text in texts if text != "NA")
    if missing and ("segment_onset" in table.header or (missing > 1 and others and not others.isupper())):
        log.note(f"{table.file}: NA in place of speech is read as a blank.")
        texts = ["" if text == "NA" else text for text in texts]
    # Nobody says what Excel and pandas write in an empty cell.
    texts = ["" if text in ("N/A", "n/a", "#N/A", "<NA>") else text for text in texts]
    sessions = sessions or table.values(columns["session"])
    # A file's name is taken as it is written, whatever its spaces and accents.
    images = zip(table.texts(columns["image"]), table.values(columns["image"]), strict=True)
    shown = [(name,) if filled else None for name, filled in images]
    ages = read_ages(table, columns["age"], options.age_unit, log)
    session = f"{file.session}/{table.sheet}" if table.sheet else file.session
    records, child, age = [], "", None
    spellings: dict[str, str] = {}
    for index, row in enumerate(table.rows):
        # People write these once and leave the cells below empty, or merge them.
        session = without_media_suffix(sessions[index]) if sessions[index] else session
        child = spellings.setdefault(children[index].casefold().rstrip("."), children[index]) or child
        age = age if ages[index] is None and columns["session"] and not sessions[index] else ages[index]
        record = Record(
            table.file, row.line, texts[index], session=session, child=child, age_months=age,
            images=shown[index], dropped=DAMAGED if row.broken else None,
        )  # fmt: skip
        if _SPREADSHEET_ERROR.fullmatch(record.text):
            problem = f"a spreadsheet replaced the speech with {record.text}."
            log.damaged(table.file, row.line, problem, "The row is left out.")
            record.dropped = DAMAGED
        records.append(record)
    speeches = _add_speakers(records, table, columns, log)
    if in_chat is None and (in_chat := not options.keep_notes and uses_chat_notation(texts)):
        log.note(f"{table.file} holds CHAT's codes, so its speech is read by CHAT's rules.")
    for record, speech in zip(records, speeches, strict=True):
        if in_chat and not record.dropped:
            with_chat_words(record, log, speech)
        elif not record.dropped:
            with_words(record, options, log, speech)
    return records


def _add_speakers(records: list[Record], table: Table, columns: Columns, log: Log) -> list[str]:
    """Give each record its speaker and role, and return the speech without any label."""
    speakers, roles = table.values(columns["speaker"]), table.values(columns["role"])
    speeches = [record.text for record in records]
    kinds = table.values("speaker_type")  # a recogniser's: FEM, MAL, CHI or OCH
    in_speech = not any((*speakers, *roles, *kinds)) and not columns["image"]
    if in_speech:
        labelled = split_labels(speeches, table.file, log)
        speakers, speeches = [label for label, _ in labelled], [speech for _, speech in labelled]
    for record, speaker, role, kind in zip(records, speakers, roles, kinds, strict=True):
        record.speaker = speaker or role or kind
        record.role = declared_role(role) or role_of_label(speaker) or role_of_label(kind)
    if table.typed:
        # NA says that the speaker is unknown, and a row that is broken may have named another.
        written = zip(table.texts(columns["speaker"] or columns["role"]), table.rows, strict=True)
        carry_speakers(
            records, log, new_turns={i for i, (cell, row) in enumerate(written) if cell or row.broken}
        )
    if in_speech or not any(record.speaker for record in records):
        keep_unlabelled(records, log)
    if not any(record.role == TARGET_CHILD for record in records):
        children = [record for record in records if record.role == "Child" and record.speaker != "OCH"]
        if any(roles) and len({record.speaker for record in children}) == 1:
            for record in children:
                record.role = TARGET_CHILD
    return speeches
