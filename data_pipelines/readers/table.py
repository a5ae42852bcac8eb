"""A user's own table, with one utterance in each row."""

import re
from collections.abc import Iterator

from data_pipelines.options import Options
from data_pipelines.readers.cells import is_number, read_ages, read_times
from data_pipelines.readers.grid import Table, column_key
from data_pipelines.readers.notes import with_words
from data_pipelines.records import DAMAGED, Log, Record, some_of
from data_pipelines.roles import declared_role, role_of_label
from data_pipelines.sources import IMAGE_SUFFIXES, SourceFile
from jaxchild.errors import InputError


def _with_units(names: str) -> tuple[str, ...]:
    units = ("", "_s", "_sec", "_secs", "_seconds", "_ms", "_msec", "_milliseconds", "_min", "_minutes")
    return tuple(f"{name}{time}{unit}" for name in names.split() for time in ("", "_time") for unit in units)


USUAL_NAMES = {
    "text": (
        "utterance", "text", "transcription", "transcript", "sentence", "gloss", "speech", "tokens",
        "caption",
    ),
    "speaker": ("speaker", "speaker_code", "speaker_id", "speaker_name", "participant", "who", "talker"),
    "role": ("role", "speaker_role"),
    "session": ("session", "session_id", "recording", "video", "video_name", "file", "filename", "file_name"),
    "child": ("child", "child_id", "child_name", "target_child", "subject", "subject_id"),
    "age": tuple(
        f"{name}{unit}"
        for unit in ("_months", "_in_months", "_days", "_in_days", "_weeks", "_years", "_in_years", "")
        for name in ("age", "child_age")
    ),
    "start": (*_with_units("start onset begin"), "time", "timestamp"),
    "end": _with_units("end offset stop"),
    "image": ("image", "image_file", "image_filename", "image_name", "image_path", "picture", "photo"),
}  # fmt: skip
_SPREADSHEET_ERROR = re.compile(r"#(?:NAME\?|REF!|VALUE!|DIV/0!|NUM!|NULL!|ERROR!)|Err:\d+")
_MEDIA_SUFFIX = re.compile(r"(?i)\.(?:avi|mp4|m4v|mov|mkv|mpe?g|webm|mts|wav|mp3|flac|cha|csv|eaf|txt)$")


def read_table(file: SourceFile, table: Table, options: Options, log: Log) -> Iterator[Record]:
    columns = choose_columns(table, options)
    log.note("Columns: " + ", ".join(f"{kind}={name}" for kind, name in columns.items() if name) + ".")
    if columns["speaker"] is None and columns["role"] is None and table.header[1:] and not columns["image"]:
        log.cautions.append(
            f"{table.file}: no column names the speaker, so every row is kept. If one does, pass "
            "--column speaker=NAME."
        )
    if columns["start"] == "time" and options.time_unit is None and any(map(is_number, table.values("time"))):
        log.cautions.append(
            f"{table.file}: the numbers in 'time' may be seconds or minutes.seconds, so they are left out. "
            "Pass --time-unit s, or --format saycam."
        )
        columns["start"] = None
    starts, ends = read_times(table, [columns["start"], columns["end"]], options.time_unit, log)
    for record, start, end in zip(row_records(file, table, columns, options, log), starts, ends, strict=True):
        record.start, record.end = start, end
        log.check_times(record)
        yield record


def choose_columns(table: Table, options: Options) -> dict[str, str | None]:
    named = {kind: column_key(name) for kind, name in options.columns.items()}
    for kind, name in named.items():
        if name not in table.header:
            raise InputError(
                f"{table.file}: no column is called '{options.columns[kind]}'. "
                f"Choose from: {some_of(table.header, 30)}."
            )
    free = {kind: [n for n in names if n not in named.values()] for kind, names in USUAL_NAMES.items()}
    speech = [name for name in free["text"] if name in table.header]
    speech = [name for name in speech if name != "caption"] or speech
    if "text" not in named and len(speech) != 1:
        problem = (
            f"{' and '.join(speech)} could each" if speech else f"none of {some_of(table.header)} seems to"
        )
        raise InputError(f"{table.file}: {problem} hold the speech. Name the column with --column text=NAME.")
    columns = {kind: named.get(kind) or table.column(*names) for kind, names in free.items()}
    if "image" not in named:
        # `file_name` may hold images and not recordings, and `picture` may hold yes and no.
        usual = [columns["image"], None if "session" in named else columns["session"]]
        columns["image"] = next((name for name in usual if _holds_images(table.values(name))), None)
        if columns["image"] == columns["session"]:
            columns["session"] = None
    return columns


def _holds_images(cells: list[str]) -> bool:
    return 2 * sum(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells) > sum(map(bool, cells))


def row_records(
    file: SourceFile, table: Table, columns: dict[str, str | None], options: Options, log: Log
) -> Iterator[Record]:
    """A record for each row, with all but its times."""
    texts = table.texts(columns["text"])
    speakers, roles, sessions, children = (
        table.values(columns[kind]) for kind in ("speaker", "role", "session", "child")
    )
    # A file's name is taken as it is written, whatever its spaces and accents.
    images = zip(table.texts(columns["image"]), table.values(columns["image"]), strict=True)
    shown = [(name,) if filled else None for name, filled in images]
    ages = read_ages(table, columns["age"], options.age_unit, log)
    anonymous = not any(speakers) and not any(roles)
    session = f"{file.session}/{table.sheet}" if table.sheet else file.session
    child, age = "", None
    spellings: dict[str, str] = {}
    for index, row in enumerate(table.rows):
        # People write these once and leave the cells below empty, or merge them.
        session = _MEDIA_SUFFIX.sub("", sessions[index]) or session
        child = spellings.setdefault(children[index].casefold().rstrip("."), children[index]) or child
        age = age if ages[index] is None and columns["session"] and not sessions[index] else ages[index]
        record = Record(
            table.file, row.line, texts[index], session=session, speaker=speakers[index] or roles[index],
            role=declared_role(roles[index]) or role_of_label(speakers[index]), child=child, age_months=age,
            images=shown[index], keep_by_default=anonymous, dropped=DAMAGED if row.broken else None,
        )  # fmt: skip
        if _SPREADSHEET_ERROR.fullmatch(record.text):
            problem = f"a spreadsheet replaced the speech with {record.text}."
            log.damaged(table.file, row.line, problem, "The row is left out.")
            record.dropped = DAMAGED
        yield record if record.dropped else with_words(record, options, log)
