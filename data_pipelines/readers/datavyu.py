"""Datavyu's export, in which unrelated columns lie side by side under headers such as transcribe.content."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, zip_longest

from data_pipelines.options import COLUMN_ROLES, Options
from data_pipelines.readers.columns import choose_columns, datavyu_groups
from data_pipelines.readers.sources import SourceFile
from data_pipelines.readers.table import add_times, row_records
from data_pipelines.records import Log, Record, some_of
from data_pipelines.roles import TARGET_CHILD
from jaxchild.data.column_names import TRANSCRIPT_COLUMNS
from jaxchild.data.tables import Table, column_key
from jaxchild.errors import InputError

_SPEECH_CODES = ("content", "utt", "words", *TRANSCRIPT_COLUMNS["text"])
_ROLES = {"c": TARGET_CHILD, "b": TARGET_CHILD}
_NARROWEST = 4  # an ordinal, an onset, an offset and one code
_TIME = re.compile(r"\d[\d:., ]*")
# What Datavyu shows for a code that was left empty.
_PLACEHOLDER = re.compile(r"<(?!unk>)\w+>")


def read_datavyu(file: SourceFile, table: Table, options: Options, log: Log) -> Iterator[Record]:
    group, speech = _speech_column(table, options)
    if table.column("n_frame", "nframe", "framenum", "frame_num", "frame"):
        table = _aligned(table, group)
    speakers = (key for key in table.header if re.fullmatch(rf"{group}_(?:source|speaker|who)(?:_\w+)?", key))
    found = {
        "text": speech,
        "speaker": next(speakers, None),
        "start": f"{group}_onset",
        "end": f"{group}_offset",
    }
    chosen = choose_columns(table, replace(options, columns={"text": speech, **options.columns}))
    columns = dict.fromkeys(COLUMN_ROLES) | found | {kind: chosen[kind] for kind in options.columns}
    log.note("Columns: " + ", ".join(f"{kind}={name}" for kind, name in columns.items() if name) + ".")
    # A longer column leaves rows that are empty in this one, and an export by frame repeats each cell.
    cells = zip(*(table.values(f"{group}_{code}") for code in ("ordinal", "onset", "offset")), strict=True)
    rows = {
        key if not row.broken else row.line: row._replace(
            cells=[_without_placeholder(cell) for cell in row.cells]
        )
        for key, row in zip(cells, table.rows, strict=True)
        if any(key) or row.broken
    }
    table = replace(table, rows=list(rows.values()), typed=False)
    records = row_records(file, table, columns, options, log)
    add_times(records, table, columns, options.time_unit or "ms", log)
    if columns["speaker"] is None:
        log.caution(
            f"{table.file}: no code names the speaker, so all of '{group}' is kept (--column speaker=NAME)."
        )
    for record in records:
        record.role = record.role or _ROLES.get(record.speaker.lower(), "")
    yield from records


def _aligned(table: Table, speech: str) -> Table:
    """Put the speech under its header. An export by frame leaves a column without cells out of its rows."""
    places = {g: table.header.index(f"{g}_onset") - 1 for g in datavyu_groups(table.header)}
    end = max(place for place, key in enumerate(table.header) if key.startswith(f"{[*places][-1]}_")) + 1
    edges = [*places.values(), end]
    cells = [
        set(each) - {""} for each in zip_longest(*(r.cells for r in table.rows if not r.broken), fillvalue="")
    ]
    filled = max((place + 1 for place, own in enumerate(cells[:end]) if own), default=0)
    if filled > end - _NARROWEST:
        return table

    def starts_a_column(place: int) -> bool:
        numbers = cells[place : place + 3]
        return len(numbers) == 3 and all(own and all(map(_TIME.fullmatch, own)) for own in numbers)

    # Every way to lay the columns side by side, some left out: where the next starts, and where speech did.
    layouts: set[tuple[int, int | None]] = {(edges[0], None)}
    for name, (first, last) in zip(places, pairwise(edges), strict=True):
        width = last - first
        layouts |= {
            (place + width, place if name == speech else found)
            for place, found in layouts
            if starts_a_column(place) or not any(cells[place : place + width])
        }
    longest = len(cells) - (len(table.header) - end)  # rows end in a comma if the header does
    starts = {found for place, found in layouts if filled <= place <= max(longest, filled)}
    starts = {found if found is not None and starts_a_column(found) else None for found in starts}
    if len(starts) != 1:
        raise InputError(
            f"{table.file}: Datavyu's export by frame has left a column without cells out of its rows, and "
            f"it is not clear which cells are those of '{speech}'. Use File > Export File, which is by cell."
        )
    if (start := starts.pop()) is None:
        return replace(table, rows=[])
    if start == places[speech]:
        return table
    first, last = places[speech], edges[edges.index(places[speech]) + 1]
    rows = [row._replace(cells=[""] * first + row.cells[start : start + last - first]) for row in table.rows]
    return replace(table, rows=rows)


def _without_placeholder(cell: str) -> str:
    return "" if _PLACEHOLDER.fullmatch(cell) else cell


def _speech_column(table: Table, options: Options) -> tuple[str, str]:
    """Return Datavyu's column of speech, and the key of its code that holds the words."""
    groups = datavyu_groups(table.header)
    if "text" in options.columns:
        key = column_key(options.columns["text"])
        found = [(group, key) for group in groups if key.startswith(f"{group}_") and key in table.header]
        found = sorted(found, key=lambda pair: -len(pair[0]))[:1]
    else:
        found = [
            (group, key)
            for group in groups
            for code in _SPEECH_CODES
            if (key := f"{group}_{code}") in table.header
        ]
        found = [pair for pair in found if pair[0].startswith("transcri")] or found
    if len(found) != 1:
        codes = [title for title in table.titles if not re.search(r"(?i)(?:ordinal|onset|offset)$|^$", title)]
        raise InputError(
            f"{table.file}: it is not clear which code holds the speech. Name it with --column text=NAME, "
            f"from: {some_of(codes, 30)}."
        )
    return found[0]
