"""A user's own table or JSON, with a row for each utterance or for each word."""

import re
from collections.abc import Collection, Iterator, Sequence
from statistics import mode
from typing import Any

from data_pipelines.readers import speakers
from data_pipelines.readers.cells import is_number, read_ages, read_times
from data_pipelines.readers.sources import IMAGE_SUFFIXES, SourceFile, without_media_suffix
from data_pipelines.readers.words import uses_chat_notation, with_chat_words, with_words
from data_pipelines.records import DAMAGED, Log, Options, Record, some_of
from jaxchild.data import tables
from jaxchild.data.column_names import TRANSCRIPT_COLUMNS
from jaxchild.data.tables import Header, HeaderScore, Table, column_key
from jaxchild.data.text import filled_lines, parse_json
from jaxchild.errors import InputError

NO_UTTERANCES = "holds no utterances. Check that it is a transcript."
ADD_HEADER = (
    "If it has a header, name the column with --column text=NAME. If not, add one, with names such as "
    "speaker, start, end and text."
)
_SPREADSHEET_ERROR = re.compile(r"#(?:NAME\?|REF!|VALUE!|DIV/0!|NUM!|NULL!|ERROR!)|Err:\d+")

_TOTAL = re.compile(r"(?:Grand [Tt]otal|Totals?|TOTALS?|Sum|SUM):?")
_FIGURE = re.compile(r"[\d\s.,:%+-]*")
# For each kind of column, such as "text" or "speaker", the key of the column that holds it.
Columns = dict[str, str | None]

_UTTERANCE_NUMBERS = ("utterance_no", "utterance_num", "utterance_number")
_UTTERANCE_IDS = ("utterance_id", *_UTTERANCE_NUMBERS, "utt_id", "segment_id", "sentence_id")
_WORD_POSITIONS = ("token_num", "token_number", "token_index", "word_num", "word_number", "word_index")

# What the list of segments is called by Whisper and WhisperX, by whisper.cpp, and by Transformers.
_SEGMENT_LISTS = ("segments", "transcription", "chunks")
_JSON_KEY = re.compile(r'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:')
_TWO_JSON_LINES = re.compile(r'\s*\{ *".*\} *\n\s*\S')


def read_table(file: SourceFile, table: Table, options: Options, log: Log) -> Iterator[Record]:
    columns = choose_columns(table, options)
    note_columns(columns, log)
    if columns["start"] == "time" and options.time_unit is None and any(map(is_number, table.values("time"))):
        doubt = "the numbers in 'time' may be seconds or minutes.seconds, so they are left out."
        fact = "Times without a unit were left unknown."
        log.caution(f"{table.file}: {doubt} Pass --time-unit s, or --format saycam.", fact)
        columns["start"] = None
    # ChildProject counts milliseconds, and keeps the notation of the files that it converted.
    is_childproject = columns["start"] == "segment_onset"
    unit = options.time_unit or ("ms" if is_childproject else None)
    records = row_records(file, table, columns, options, log, in_chat=is_childproject or None)
    add_times(records, table, columns, unit, log)
    has_unused_columns = not set(table.header) <= {"", *columns.values()}
    has_no_speakers = all(record.keep_by_default for record in records)
    if has_no_speakers and has_unused_columns and table.typed and not columns["image"]:
        cure = "If one does, pass --column speaker=NAME."
        log.caution(f"{table.file}: no column names the speaker, so every row is kept. {cure}")
    yield from _join_word_rows(records, table, log) if _is_by_word(table) else records


def note_columns(columns: Columns, log: Log) -> None:
    log.note("Columns: " + ", ".join(f"{kind}={name}" for kind, name in columns.items() if name) + ".")


def drop_total_row(table: Table, log: Log) -> None:
    """Remove a spreadsheet's last row if it holds the word "Total" and otherwise only numbers."""
    words = [cell for row in table.rows[-1:] for cell in row.cells if not _FIGURE.fullmatch(cell)]
    if table.typed and len(words) == 1 and _TOTAL.fullmatch(words[0]):
        line = table.rows.pop().line
        log.caution(f"{table.file}:{line}: '{words[0]}' is taken for a row of totals, and is not read.")


def add_times(records: Sequence[Record], table: Table, columns: Columns, unit: str | None, log: Log) -> None:
    starts, ends = read_times(table, [columns["start"], columns["end"]], unit, log)
    for record, start, end in zip(records, starts, ends, strict=True):
        record.start, record.end = start, end
        log.check_times(record)


def row_records(
    file: SourceFile, table: Table, columns: Columns, options: Options, log: Log, in_chat: bool | None = None
) -> list[Record]:
    """Return a record for each row, without times. `in_chat` says if the speech is in CHAT's notation."""
    texts, children = table.texts(columns["text"]), table.values(columns["child"])
    # R and ChildProject write NA where nothing was transcribed. A transcriber would write the word as "na".
    missing = texts.count("NA")
    others = "".join(text for text in texts if text != "NA")
    if missing and ("segment_onset" in table.header or (missing > 1 and others and not others.isupper())):
        log.note(f"{table.file}: NA in place of speech is read as a blank.")
        texts = ["" if text == "NA" else text for text in texts]
    # These are what Excel and pandas write in an empty cell, and are never speech.
    texts = ["" if text in ("N/A", "n/a", "#N/A", "<NA>") else text for text in texts]
    sessions = table.values(columns["session"])
    # A file's name is taken as it is written, whatever its spaces and accents.
    images = zip(table.texts(columns["image"]), table.values(columns["image"]), strict=True)
    shown = [(name,) if filled else None for name, filled in images]
    ages = read_ages(table, columns["age"], options.age_unit, log)
    session = f"{file.session}/{table.sheet}" if table.sheet else file.session
    records, child, age = [], "", None
    spellings: dict[str, str] = {}
    for index, row in enumerate(table.rows):
        # People write the session, child and age once, and leave the cells below empty or merge them.
        session = without_media_suffix(sessions[index]) if sessions[index] else session
        child = spellings.setdefault(children[index].casefold().rstrip("."), children[index]) or child
        age = age if ages[index] is None and columns["session"] and not sessions[index] else ages[index]
        record = Record(
            table.file, row.line, texts[index], session=session, child=child, age_months=age,
            images=shown[index], dropped=DAMAGED if row.broken else None,
        )  # fmt: skip
        if _SPREADSHEET_ERROR.fullmatch(record.text):
            problem = f"a spreadsheet replaced the speech with {record.text}."
            log.leave_out(record, problem, "The row is left out.")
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
    labels, roles = table.values(columns["speaker"]), table.values(columns["role"])
    speeches = [record.text for record in records]
    kinds = table.values("speaker_type")  # a recogniser's: FEM, MAL, CHI or OCH
    in_speech = not any((*labels, *roles, *kinds)) and not columns["image"]
    if in_speech:
        labelled = speakers.split_labels(speeches, table.file, log)
        labels, speeches = [label for label, _ in labelled], [speech for _, speech in labelled]
    for record, label, role, kind in zip(records, labels, roles, kinds, strict=True):
        record.speaker = label or role or kind
        record.role = speakers.declared_role(role, label) or speakers.role_of_label(kind)
    if table.typed:
        # An empty cell means the speaker above. NA does not, and a broken row may have named someone else.
        written = zip(table.texts(columns["speaker"] or columns["role"]), table.rows, strict=True)
        new_turns = {index for index, (cell, row) in enumerate(written) if cell or row.broken}
        speakers.carry_speakers(records, log, new_turns=new_turns)
    if in_speech or not any(record.speaker for record in records):
        speakers.keep_unlabelled(records, log)
    # If no role is Target_Child and just one speaker's is Child, that speaker is the target.
    if any(roles) and not any(record.role == speakers.TARGET_CHILD for record in records):
        children = [record for record in records if record.role == "Child" and record.speaker != "OCH"]
        if len({record.speaker for record in children}) == 1:
            for record in children:
                record.role = speakers.TARGET_CHILD
    return speeches


def _speech_names(options: Options) -> Collection[str]:
    return [column_key(options.columns["text"])] if "text" in options.columns else TRANSCRIPT_COLUMNS["text"]


def header_score(options: Options) -> HeaderScore:
    """Score a row as a header by the known columns that it names. One of them must hold the speech."""
    speech = _speech_names(options)
    known = {*speech, *map(column_key, options.columns.values())}.union(*TRANSCRIPT_COLUMNS.values())

    def score(keys: set[str]) -> int:
        if groups := datavyu_groups(keys):
            return 3 * len(groups)
        return 0 if keys.isdisjoint(speech) else len(keys & known)

    return score


def datavyu_groups(keys: Collection[str]) -> list[str]:
    """Datavyu lays its columns side by side, each with COLUMN.ordinal, COLUMN.onset and COLUMN.offset."""
    timed = (key.removesuffix("_onset") for key in keys if key.endswith("_onset"))
    timed = (group for group in timed if f"{group}_offset" in keys)
    return [group for group in timed if f"{group}_ordinal" in keys or f"{group}_content" in keys]


def choose_columns(table: Table, options: Options) -> Columns:
    """Take the columns that the user named, and find the others by their usual names."""
    header, named = table.header, {kind: column_key(name) for kind, name in options.columns.items()}
    absent = next((name for name in options.columns.values() if column_key(name) not in header), None)
    if absent is not None:
        raise InputError(f"{table.file}: no column is called '{absent}'. Choose from: {some_of(header, 30)}.")
    free = {kind: [n for n in names if n not in named.values()] for kind, names in TRANSCRIPT_COLUMNS.items()}
    speech = [name for name in free["text"] if name in header]
    speech = [name for name in speech if name not in ("caption", "tokens")] or speech
    if "text" not in named and len(speech) != 1:
        which = f"{' and '.join(speech)} could each" if speech else f"none of {some_of(header)} seems to"
        raise InputError(f"{table.file}: {which} hold the speech. Name the column with --column text=NAME.")
    columns = {kind: named.get(kind) or table.column(*names) for kind, names in free.items()}
    if "image" not in named:
        # The cells decide, as a column `file_name` may list images, and a column `picture` only yes and no.
        usual = [columns["image"], None if "session" in named else columns["session"]]
        columns["image"] = next((name for name in usual if _holds_images(table.values(name))), None)
        if columns["image"] == columns["session"]:
            columns["session"] = None
    return columns


def _holds_images(cells: list[str]) -> bool:
    return 2 * sum(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells) > sum(map(bool, cells))


def _is_by_word(table: Table) -> bool:
    """Whether the table has a row for each word, with the utterance repeated, as BabyView's have."""
    by_word = any(key.startswith(("token_start", "word_start")) for key in table.header)
    return by_word or bool(table.column("token", "word") and table.column(*_UTTERANCE_IDS, *_WORD_POSITIONS))


def _join_word_rows(records: Sequence[Record], table: Table, log: Log) -> list[Record]:
    """Return one record for each utterance, from its first word's start to its last word's end."""
    ids, positions = table.values(table.column(*_UTTERANCE_IDS)), table.values(table.column(*_WORD_POSITIONS))
    groups: list[list[Record]] = []
    current: dict[tuple[str, str, str], tuple[list[Record], set[str]]] = {}
    for record, identifier, position in zip(records, ids, positions, strict=True):
        key = (record.session, identifier, "".join(filter(str.isalnum, "".join(record.words))))
        group, seen = current.get(key, ([], set()))
        # An utterance that is said twice must stay two, even where the ids are missing or start again.
        is_full = not identifier and not position and len(group) >= len(record.text.split())
        if not group or position in seen or is_full or (not identifier and group is not groups[-1]):
            group, seen = current[key] = [], set()
            groups.append(group)
        group.append(record)
        seen |= {position} - {""}
    if len(groups) < len(records):
        log.note(f"{table.file} has a row for each word. The rows of one utterance are joined.")
    for group in groups:
        first = group[0]
        first.start = min((each.start for each in group if each.start is not None), default=None)
        first.end = max((each.end for each in group if each.end is not None), default=None)
        # A recogniser names a speaker for each word, so the majority decides.
        if named := [(each.speaker, each.role) for each in group if each.speaker]:
            first.speaker, first.role = mode(named)
    return [group[0] for group in groups]


def workbook_tables(content: bytes, name: str, options: Options, log: Log) -> list[Table]:
    sheets = tables.read_sheets(content, name)
    found, others = tables.sheet_tables(sheets, name, header_score(options), log.report)
    if not found:
        raise _no_header(name, next((", ".join(rows[0].cells) for rows in sheets.values()), ""), options)
    for title in others:
        fact = "Sheets without a column of speech were not read."
        log.caution(f"{name}: sheet '{title}' has no column of speech, and is not read.", fact)
    return found


def text_table(file: SourceFile, text: str, header: Header | None, options: Options, log: Log) -> Table:
    if form := json_form(file, text):
        read = _json_lines if form == "JSON Lines" else _segments
        return tables.objects_table(read(text, file.name), file.name, log.report)
    if header is None:
        raise _no_header(file.name, text.strip().partition("\n")[0], options)
    return tables.delimited_table(text, file.name, header, log.report)


def _no_header(name: str, first_row: str, options: Options) -> InputError:
    if not first_row:
        return InputError(f"{name}: {NO_UTTERANCES}")
    problem = f"no header names a column of speech ({some_of(_speech_names(options))})."
    return InputError(f"{name}:1: {problem} The table starts '{first_row.strip()[:80]}'. {ADD_HEADER}")


def json_form(file: SourceFile, text: str) -> str:
    """Return "JSON Lines", "JSON", or "" if the text is neither."""
    is_named_lines = file.suffix in (".jsonl", ".ndjson") and not re.match(r"\s*\[\s*\{", text)
    if is_named_lines or _TWO_JSON_LINES.match(text[:100_000]):
        return "JSON Lines"
    return "JSON" if file.suffix == ".json" or _JSON_KEY.match(text[:20_000]) else ""


def _json_lines(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Yield each line's number and its value, which is None if it is not valid JSON."""
    for number, line in filled_lines(text, name):
        try:
            yield number, parse_json(line, name)
        except InputError:
            yield number, None


def _segments(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Number the segments of a speech recogniser's JSON, or the objects of a plain list."""
    content = parse_json(text, name)
    if isinstance(content, dict):
        lists = (content[key] for key in _SEGMENT_LISTS if isinstance(content.get(key), list))
        content = next(lists, [content])
    if not isinstance(content, list) or (content and not any(isinstance(entry, dict) for entry in content)):
        raise InputError(f"{name}: not a list of segments. Save it as CSV, JSON Lines or plain text.")
    return enumerate(map(_with_plain_times, content), 1)


def _with_plain_times(segment: Any) -> Any:
    match segment:
        case {"text": text, "offsets": {"from": start, "to": end}}:
            return {"text": text, "start_ms": start, "end_ms": end, "speaker": segment.get("speaker")}
        case {"text": text, "timestamp": [start, end]}:
            return {"text": text, "start_s": start, "end_s": end, "speaker": segment.get("speaker")}
        case {"text": _, "start": _, "end": _}:
            return {key: value for key, value in segment.items() if not isinstance(value, list | dict)}
    return segment
