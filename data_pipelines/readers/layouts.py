"""Tables with a fixed layout of their own: SAYCam's sheets, and the exports of childes-db and Datavyu."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, zip_longest

from data_pipelines.readers.cells import number_parser, read_ages, read_column, read_saycam_times
from data_pipelines.readers.sources import MEDIA_SUFFIX, SourceFile, without_media_suffix
from data_pipelines.readers.speakers import TARGET_CHILD, declared_role
from data_pipelines.readers.table import add_times, choose_columns, datavyu_groups, note_columns, row_records
from data_pipelines.readers.words import TERMINATORS, split_compound
from data_pipelines.records import DAMAGED, SECONDS_PER, Log, Options, Record, WordTags, some_of
from data_pipelines.tagging import is_ud_style, tag_of_mor
from jaxchild.data.column_names import TRANSCRIPT_COLUMNS
from jaxchild.data.tables import Table, column_key
from jaxchild.data.tokenizer import UNKNOWN
from jaxchild.errors import InputError

_VIDEO_FILE = re.compile(rf"(?i).+?{MEDIA_SUFFIX}\b")
_TERMINATOR_OF_TYPE = {"question": "?", "emphatic": "!", "exclamation": "!"}  # in childes-db
_SPEECH_CODES = ("content", "utt", "words", *TRANSCRIPT_COLUMNS["text"])
_DATAVYU_ROLES = {"c": TARGET_CHILD, "b": TARGET_CHILD}
_NARROWEST_COLUMN = 4  # an ordinal, an onset, an offset and one code
_DATAVYU_TIME = re.compile(r"\d[\d:., ]*")
# What Datavyu shows for a code that was left empty.
_PLACEHOLDER = re.compile(r"<(?!unk>)\w+>")


def read_saycam(file: SourceFile, table: Table, options: Options, log: Log) -> Iterator[Record]:
    """Read a sheet by the protocol of Wang et al., in which a row ends where the next one starts."""
    columns = choose_columns(table, options)
    starts = read_saycam_times(table, table.values(columns["start"]), log)
    if columns["session"] == "video_name":
        place = table.header.index("video_name")
        for row, video in zip(table.rows, _videos(table.values("video_name"), file, log), strict=True):
            row.cells.extend([""] * (place + 1 - len(row.cells)))
            row.cells[place] = video
    records = row_records(file, table, columns, options, log, in_chat=False)
    following: dict[str, Record] = {}
    for record, start in zip(reversed(records), reversed(starts), strict=True):
        record.many_sentences = True
        if start is None:
            continue
        record.start, after = start, following.get(record.session)
        if after is not None and after.start is not None and after.start < start:
            problem = f"the time goes back, from {start:g} s to {after.start:g} s."
            log.damaged(table.file, after.line, problem, "The row above is kept without an end.")
        elif after is not None:
            record.end = after.start
        following[record.session] = record
    yield from records


def _videos(cells: list[str], file: SourceFile, log: Log) -> list[str]:
    """Return the column of videos without the remarks, such as "part 2", that transcribers put in it."""
    files = [match[0] if (match := _VIDEO_FILE.match(cell)) else "" for cell in cells]
    numbered = [cell for cell in cells if re.fullmatch(r"\S*\d\S*", cell)]
    first = next(filter(None, files + numbered), "")
    if not first:
        return cells
    shapes = {_shape(name) for name in (first, file.path.stem, *files)}
    alike = [cell if _shape(cell) in shapes else "" for cell in cells]
    names = [name or cell for name, cell in zip(files, alike, strict=True)]
    if remarks := sorted({cell for cell, name in zip(cells, names, strict=True) if cell and not name}):
        log.note(f"{file.name}: in 'Video Name', these are taken for remarks: {some_of(remarks)}.")
    return [first] * len(cells) if len({without_media_suffix(name) for name in names} - {""}) == 1 else names


def _shape(name: str) -> str:
    """Return the pattern of a video's name: a_0_0 for S_20140112_1426."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", without_media_suffix(name)))


def read_childes_db(file: SourceFile, table: Table, options: Options, log: Log) -> Iterator[Record]:
    if "token_order" in table.header:
        raise InputError(f"{table.file}: each row is a word. Export utterances, with get_utterances().")
    if "type" not in table.header:
        fact = "The export gives no final punctuation."
        log.caution(f"{table.file} has no 'type' column, so its utterances have no final punctuation.", fact)
    names = "speaker_code speaker_role transcript_id type language part_of_speech media_unit num_tokens"
    codes, roles, sessions, types, languages, tags, units, lengths = map(table.values, names.split())
    identifiers = table.values("id")
    studies = table.values(table.column("corpus_name", "corpus_id"))
    children, sexes = _children(table), table.values("target_child_sex")
    ages = read_ages(table, "target_child_age", options.age_unit, log)
    times = map(table.values, ("media_start", "media_end"))
    starts, ends = (read_column(table, cells, number_parser(table, cells, "a time"), log) for cells in times)
    # One export may have both classic and UD-style tags, so each transcript is judged alone.
    tagged = zip(sessions, tags, strict=True)
    ud_style = {session for session, cell in tagged if is_ud_style(set(cell.split()))}
    for i, (row, gloss) in enumerate(zip(table.rows, table.texts("gloss"), strict=True)):
        # R writes an empty gloss as NA.
        is_empty = lengths[i] == "0" or (gloss == "NA" and not lengths[i])
        words = [] if is_empty else [split_compound(word) for word in gloss.split()]
        word_tags = _tags_by_word(words, tags[i].split(), sessions[i] in ud_style)
        if words and types[i] and words[-1][-1] not in TERMINATORS:
            kind = types[i].lower()
            words.append(next((mark for word, mark in _TERMINATOR_OF_TYPE.items() if word in kind), "."))
            word_tags = word_tags and (*word_tags, ())
        scale = SECONDS_PER.get(options.time_unit or units[i], 1.0)
        start, end = (None if time is None else round(time * scale, 4) for time in (starts[i], ends[i]))
        record = Record(
            table.file, row.line, gloss, tuple(words), session=sessions[i] or file.session, speaker=codes[i],
            role=declared_role(roles[i], codes[i]), child=children[i],
            child_facts=(studies[i], sexes[i], ""), age_months=ages[i], start=start, end=end,
            language=languages[i][:3].lower(), segmented=True, word_tags=word_tags, tag_source="childes-db",
            identifier=identifiers[i] and f"{sessions[i] or file.session} {identifiers[i]}",
            dropped=DAMAGED if row.broken else None,
        )  # fmt: skip
        log.check_times(record)
        yield record


def _tags_by_word(words: list[str], categories: list[str], ud_style: bool) -> tuple[WordTags, ...] | None:
    """Return None unless there is a tag for each word, as the export does not show which have none."""
    if not categories or len(categories) != sum(word != UNKNOWN for word in words):
        return None
    tags = iter((tag_of_mor(category, ud_style=ud_style),) for category in categories)
    return tuple(() if word == UNKNOWN else next(tags) for word in words)


def _children(table: Table) -> list[str]:
    pairs = list(zip(table.values("target_child_name"), table.values("target_child_id"), strict=True))
    namesakes = Counter(name for name, _ in set(pairs))
    return [f"{name}-{number}" if name and namesakes[name] > 1 else name or number for name, number in pairs]


def read_datavyu(file: SourceFile, table: Table, options: Options, log: Log) -> Iterator[Record]:
    """Datavyu's columns are unrelated, and lie side by side under headers such as transcribe.content."""
    group, speech = _speech_column(table, options)
    if table.column("n_frame", "nframe", "framenum", "frame_num", "frame"):
        table = _realigned(table, group)
    speakers = (key for key in table.header if re.fullmatch(rf"{group}_(?:source|speaker|who)(?:_\w+)?", key))
    columns = dict.fromkeys(TRANSCRIPT_COLUMNS)
    columns.update(text=speech, speaker=next(speakers, None), start=f"{group}_onset", end=f"{group}_offset")
    chosen = choose_columns(table, replace(options, columns={"text": speech, **options.columns}))
    columns |= {kind: chosen[kind] for kind in options.columns}
    note_columns(columns, log)
    # A longer column leaves rows that are empty in this one, and an export by frame repeats each cell.
    cells = zip(*(table.values(f"{group}_{code}") for code in ("ordinal", "onset", "offset")), strict=True)
    keyed = zip(cells, table.rows, strict=True)
    rows = {row.line if row.broken else key: row for key, row in keyed if any(key) or row.broken}
    for row in rows.values():
        row.cells[:] = ["" if _PLACEHOLDER.fullmatch(cell) else cell for cell in row.cells]
    table = replace(table, rows=list(rows.values()), typed=False)
    records = row_records(file, table, columns, options, log)
    add_times(records, table, columns, options.time_unit or "ms", log)
    if columns["speaker"] is None:
        problem = f"no code names the speaker, so all of '{group}' is kept"
        log.caution(f"{table.file}: {problem} (--column speaker=NAME).")
    for record in records:
        record.role = record.role or _DATAVYU_ROLES.get(record.speaker.lower(), "")
    yield from records


def _realigned(table: Table, speech: str) -> Table:
    """Move the speech back under its header.

    An export by frame has an empty column in its header but not in its rows, so the later cells shift left.
    """
    places = {g: table.header.index(f"{g}_onset") - 1 for g in datavyu_groups(table.header)}
    end = max(place for place, key in enumerate(table.header) if key.startswith(f"{[*places][-1]}_")) + 1
    edges = [*places.values(), end]
    by_place = zip_longest(*(row.cells for row in table.rows if not row.broken), fillvalue="")
    cells = [set(each) - {""} for each in by_place]
    filled = max((place + 1 for place, own in enumerate(cells[:end]) if own), default=0)
    if filled > end - _NARROWEST_COLUMN:
        return table

    def starts_a_column(place: int) -> bool:
        numbers = cells[place : place + 3]
        return len(numbers) == 3 and all(own and all(map(_DATAVYU_TIME.fullmatch, own)) for own in numbers)

    # Try every choice of missing columns. Each gives where the next column starts, and where the speech does.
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
        cause = "Datavyu's export by frame has shifted its cells, as one column is empty"
        problem = f"it is not clear which cells are those of '{speech}'"
        raise InputError(f"{table.file}: {cause}, and {problem}. Use File > Export File, which is by cell.")
    if (start := starts.pop()) is None:
        return replace(table, rows=[])
    if start == places[speech]:
        return table
    first, last = places[speech], edges[edges.index(places[speech]) + 1]
    rows = [row._replace(cells=[""] * first + row.cells[start : start + last - first]) for row in table.rows]
    return replace(table, rows=rows)


def _speech_column(table: Table, options: Options) -> tuple[str, str]:
    """Return Datavyu's column of speech, and the key of its code that holds the words."""
    groups = datavyu_groups(table.header)
    if "text" in options.columns:
        key = column_key(options.columns["text"])
        found = [(group, key) for group in groups if key.startswith(f"{group}_") and key in table.header]
        found = sorted(found, key=lambda pair: -len(pair[0]))[:1]
    else:
        candidates = ((group, f"{group}_{code}") for group in groups for code in _SPEECH_CODES)
        found = [(group, key) for group, key in candidates if key in table.header]
        found = [pair for pair in found if pair[0].startswith("transcri")] or found
    if len(found) != 1:
        codes = [title for title in table.titles if not re.search(r"(?i)(?:ordinal|onset|offset)$|^$", title)]
        cure = f"Name it with --column text=NAME, from: {some_of(codes, 30)}."
        raise InputError(f"{table.file}: it is not clear which code holds the speech. {cure}")
    return found[0]
