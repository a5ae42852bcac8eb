"""CoNLL-U, with the comments of UD English-CHILDES where it has them."""

import re
from collections.abc import Iterator

from data_pipelines.options import Options
from data_pipelines.readers.chat_line import split_compound
from data_pipelines.records import DAMAGED, LineError, Log, Record, SourceTag, WordTags
from data_pipelines.roles import declared_role, role_of_label
from data_pipelines.sources import SourceFile, line_blocks

_ID = re.compile(r"(\d{1,6})(?:([-.])(\d{1,6}))?")
_UD_CHILDES_NAME = re.compile(r"([^_]+)_[^_]+_eud_\w+")


def read_conllu(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    named = _UD_CHILDES_NAME.fullmatch(file.path.stem)
    records = []
    document = ""
    for block in line_blocks(text, file.name):
        pairs = (line[1:].partition("=") for _, line in block if line[0] == "#")
        comments = {key.strip(): value.strip() for key, _, value in pairs}
        document = comments.get("newdoc id", document)
        rows = [(number, line) for number, line in block if line[0] != "#"]
        if not rows and "text" not in comments:
            continue
        speaker = comments.get("speaker") or comments.get("speaker_id") or comments.get("speaker_role", "")
        child = comments.get("child_name") or (named[1] if named else "")
        # In UD English-CHILDES, speaker_age (in months) and speaker_gender are the child's, whoever speaks.
        study = comments.get("corpus_name", "")
        age = _months(comments.get("child_age") or (study and comments.get("speaker_age", "")))
        record = Record(
            file.name, block[0][0], comments.get("text", ""), speaker=speaker, child=child, age_months=age,
            role=declared_role(comments.get("speaker_role", "")) or role_of_label(speaker), segmented=True,
            session=document or (file.session if age is None else f"{file.session}@{age:g}"),
            tag_source="CoNLL-U",
        )  # fmt: skip
        if study:
            sex = comments.get("speaker_gender", "")
            record.child_facts = (study, sex if sex in ("female", "male") else "", "")
            record.identifier = comments.get("sent_id", "") and f"{study} {comments['sent_id']}"
        try:
            record.words, record.word_tags = _words(rows, record)
        except LineError as error:
            log.damaged(file.name, record.line, str(error), "The sentence is left out.")
            record.dropped = DAMAGED
        records.append(record)
    if any(record.age_months is not None for record in records):
        log.note("UD English-CHILDES names no recordings, so a session is one child at one age.")
    anonymous = not any(record.speaker for record in records)
    for record in records:
        record.keep_by_default = anonymous
    if records and not text.endswith("\n\n") and _cut_short(records[-1]):
        log.damaged(
            file.name, records[-1].line, "the file ends in the middle of a sentence.", "It is left out."
        )
        records[-1].dropped = DAMAGED
    yield from records


def _cut_short(record: Record) -> bool:
    written, read = (re.sub(r"[\s+_]", "", text) for text in (record.text, "".join(record.words)))
    return record.dropped is None and len(read) < len(written) and written.startswith(read)


def _months(text: str) -> float | None:
    return round(float(text), 4) if re.fullmatch(r"\d{1,4}(?:\.\d*)?", text) else None


def _words(
    rows: list[tuple[int, str]], record: Record
) -> tuple[tuple[str, ...], tuple[WordTags, ...] | None]:
    """Words as they were written, each with the tags of its parts. `record.line` follows a fault."""
    words: list[str] = []
    tags: list[WordTags] = []
    count = inside_until = 0
    for number, line in rows:
        fields = line.split("\t") if "\t" in line else line.split()
        identifier = _ID.fullmatch(fields[0])
        if len(fields) != 10 or identifier is None:
            record.line = number
            raise LineError("not a word's number and nine more fields.")
        if identifier[2] == ".":  # an empty node was not spoken
            continue
        if int(identifier[1]) != count + 1:
            record.line = number
            raise LineError(f"word {identifier[1]} follows word {count}.")
        if identifier[2] == "-" or count >= inside_until:
            words.append(split_compound(fields[1]))
            tags.append(())
        if identifier[2] == "-":
            inside_until = int(identifier[3])
        else:
            count += 1
            tags[-1] += (SourceTag(fields[3], fields[2].lower()),) if fields[3] != "_" else ()
    if not words:
        raise LineError("the sentence has no words.")
    record.text = record.text or " ".join(words)
    return tuple(words), tuple(tags) if any(tags) else None
