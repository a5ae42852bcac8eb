"""Tables with a row for each word, in which the utterance is repeated, as BabyView's are."""

from collections import Counter
from collections.abc import Sequence

from data_pipelines.records import Log, Record
from jaxchild.data.tables import Table

_IDS = (
    "utterance_id",
    "utterance_no",
    "utterance_num",
    "utterance_number",
    "utt_id",
    "segment_id",
    "sentence_id",
)
_POSITIONS = ("token_num", "token_number", "token_index", "word_num", "word_number", "word_index")


def is_by_word(table: Table) -> bool:
    by_word = any(key.startswith(("token_start", "word_start")) for key in table.header)
    return by_word or bool(table.column("token", "word") and table.column(*_IDS, *_POSITIONS))


def join_word_rows(records: Sequence[Record], table: Table, log: Log) -> list[Record]:
    """Return one record for each utterance, from its first word's start to its last word's end."""
    ids, positions = table.values(table.column(*_IDS)), table.values(table.column(*_POSITIONS))
    groups: list[list[Record]] = []
    current: dict[tuple[str, str, str], tuple[list[Record], set[str]]] = {}
    for record, identifier, position in zip(records, ids, positions, strict=True):
        key = (record.session, identifier, "".join(filter(str.isalnum, "".join(record.words))))
        group, seen = current.get(key, ([], set()))
        # What is said twice stays twice, even where ids are missing or start again.
        is_full = not identifier and not position and len(group) >= len(record.text.split())
        if not group or position in seen or is_full or (not identifier and group is not groups[-1]):
            group, seen = current[key] = [], set()
            groups.append(group)
        group.append(record)
        seen |= {position} - {""}
    if len(groups) < len(records):
        log.note(f"{table.file} has a row for each word. The rows of one utterance are joined.")
    return list(map(_joined, groups))


def _joined(group: list[Record]) -> Record:
    record = group[0]
    record.start = min((each.start for each in group if each.start is not None), default=None)
    record.end = max((each.end for each in group if each.end is not None), default=None)
    # A recogniser names a speaker for each word.
    if speakers := Counter((each.speaker, each.role) for each in group if each.speaker):
        record.speaker, record.role = speakers.most_common(1)[0][0]
    return record
