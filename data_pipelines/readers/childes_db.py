"""Utterances exported from childes-db."""

from collections import Counter
from collections.abc import Iterator

from data_pipelines.options import SECONDS_PER, Options
from data_pipelines.readers.cells import number_parser, read_ages, read_column
from data_pipelines.readers.chat_line import TERMINATORS, split_compound
from data_pipelines.readers.sources import SourceFile
from data_pipelines.records import DAMAGED, UNKNOWN, Log, Record, WordTags
from data_pipelines.roles import declared_role, role_of_label
from data_pipelines.word_classes import is_ud_style, tag_of_mor
from jaxchild.data.tables import Table
from jaxchild.errors import InputError


def is_childes_db(table: Table) -> bool:
    # In a linguist's own table, the gloss is a translation beside the speech.
    speech = table.column("utterance", "text", "transcription", "gloss")
    return speech == "gloss" and table.column("speaker_role", "speaker_code", "transcript_id") is not None


def read_childes_db(file: SourceFile, table: Table, options: Options, log: Log) -> Iterator[Record]:
    if "token_order" in table.header:
        raise InputError(f"{table.file}: each row is a word. Export utterances, with get_utterances().")
    if "type" not in table.header:
        log.caution(
            f"{table.file} has no 'type' column, so its utterances have no final punctuation.",
            "The export gives no final punctuation.",
        )
    names = "speaker_code speaker_role transcript_id type language part_of_speech media_unit num_tokens"
    codes, roles, sessions, types, languages, tags, units, lengths = map(table.values, names.split())
    identifiers = table.values("id")
    studies = table.values(table.column("corpus_name", "corpus_id"))
    children, sexes = _children(table), table.values("target_child_sex")
    ages = read_ages(table, "target_child_age", options.age_unit, log)
    starts, ends = (
        read_column(table, cells, number_parser(table, cells, "a time"), log)
        for cells in map(table.values, ("media_start", "media_end"))
    )
    # A database of many corpora can hold both styles, so each transcript is judged alone.
    ud_style = {
        session for session, cell in zip(sessions, tags, strict=True) if is_ud_style(set(cell.split()))
    }
    for i, (row, gloss) in enumerate(zip(table.rows, table.texts("gloss"), strict=True)):
        # R writes an empty gloss as NA.
        is_empty = lengths[i] == "0" or (gloss == "NA" and not lengths[i])
        words = [] if is_empty else [split_compound(word) for word in gloss.split()]
        word_tags = _tags_by_word(words, tags[i].split(), sessions[i] in ud_style)
        if words and types[i] and words[-1][-1] not in TERMINATORS:
            words.append(_terminator(types[i].lower()))
            word_tags = word_tags and (*word_tags, ())
        scale = SECONDS_PER.get(options.time_unit or units[i], 1.0)
        start, end = (None if time is None else round(time * scale, 4) for time in (starts[i], ends[i]))
        record = Record(
            table.file, row.line, gloss, tuple(words), session=sessions[i] or file.session, speaker=codes[i],
            role=declared_role(roles[i]) or role_of_label(codes[i]), child=children[i],
            child_facts=(studies[i], sexes[i], ""), age_months=ages[i], start=start, end=end,
            language=languages[i][:3].lower(), segmented=True, word_tags=word_tags, tag_source="childes-db",
            identifier=identifiers[i] and f"{sessions[i] or file.session} {identifiers[i]}",
            dropped=DAMAGED if row.broken else None,
        )  # fmt: skip
        log.check_times(record)
        yield record


def _terminator(kind: str) -> str:
    return "?" if "question" in kind else "!" if "emphatic" in kind or "exclamation" in kind else "."


def _tags_by_word(words: list[str], categories: list[str], ud_style: bool) -> tuple[WordTags, ...] | None:
    """None where the counts differ: the export does not show which words were retraced."""
    if not categories or len(categories) != sum(word != UNKNOWN for word in words):
        return None
    tags = iter((tag_of_mor(category, ud_style=ud_style),) for category in categories)
    return tuple(() if word == UNKNOWN else next(tags) for word in words)


def _children(table: Table) -> list[str]:
    pairs = list(zip(table.values("target_child_name"), table.values("target_child_id"), strict=True))
    namesakes = Counter(name for name, _ in set(pairs))
    return [f"{name}-{number}" if name and namesakes[name] > 1 else name or number for name, number in pairs]
