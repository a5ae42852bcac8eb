"""CoNLL-U, with the comments of UD English-CHILDES where it has them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from data_pipelines.readers.sources import SourceFile, line_blocks
from data_pipelines.readers.speakers import declared_role
from data_pipelines.readers.words import split_compound
from data_pipelines.records import Analysis, LineError, Log, Options, Record, SourceTag, WordTags

_UD_CHILDES_NAME = re.compile(r"([^_]+)_[^_]+_eud_\w+")
_ANALYSED = ("lemma", "feats", "head", "deprel")
# UD English-CHILDES has no features, but its Penn tags imply these.
_ONLY_PENN_TAGS = re.compile(r"\sVBZ\s+_\s")
_PENN_FEATURES = {
    "NN": "Number=Sing", "NNP": "Number=Sing", "NNS": "Number=Plur", "NNPS": "Number=Plur",
    "VBZ": "Number=Sing|Person=3|Tense=Pres|VerbForm=Fin", "VBP": "Tense=Pres|VerbForm=Fin",
    "VBD": "Tense=Past|VerbForm=Fin", "VB": "VerbForm=Inf", "VBG": "Tense=Pres|VerbForm=Part",
    "VBN": "Tense=Past|VerbForm=Part", "JJR": "Degree=Cmp", "JJS": "Degree=Sup",
}  # fmt: skip


def read_conllu(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    named = _UD_CHILDES_NAME.fullmatch(file.path.stem)
    records = []
    document = ""
    implied = _PENN_FEATURES if _ONLY_PENN_TAGS.search(text) else {}
    for block in line_blocks(text, file.name):
        pairs = (line[1:].partition("=") for _, line in block if line[0] == "#")
        comments = {key.strip(): value.strip() for key, _, value in pairs}
        document = comments.get("newdoc id", document)
        rows = [(number, line) for number, line in block if line[0] != "#"]
        if not rows and "text" not in comments:
            continue
        role = comments.get("speaker_role", "")
        speaker = comments.get("speaker") or comments.get("speaker_id") or role
        child = comments.get("child_name") or (named[1] if named else "")
        # In UD English-CHILDES, speaker_age (in months) and speaker_gender are the child's, whoever speaks.
        study = comments.get("corpus_name", "")
        months = comments.get("child_age") or (study and comments.get("speaker_age", ""))
        age = round(float(months), 4) if re.fullmatch(r"\d{1,4}(?:\.\d*)?", months) else None
        record = Record(
            file.name, block[0][0], comments.get("text", ""), speaker=speaker, child=child, age_months=age,
            role=declared_role(role, speaker), segmented=True, tag_source="CoNLL-U",
            session=document or (file.session if age is None else f"{file.session}@{age:g}"),
        )  # fmt: skip
        if study:
            sex = comments.get("speaker_gender", "")
            record.child_facts = (study, sex if sex in ("female", "male") else "", "")
            record.identifier = comments.get("sent_id", "") and f"{study} {comments['sent_id']}"
        try:
            _read_words(rows, record, implied)
        except LineError as error:
            log.leave_out(record, str(error), "The sentence is left out.")
        records.append(record)
    if any(record.age_months is not None for record in records):
        log.note("UD English-CHILDES names no recordings, so a session is one child at one age.")
    anonymous = not any(record.speaker for record in records)
    for record in records:
        record.keep_by_default = anonymous
    if records and not text.endswith("\n\n") and (last := records[-1]).dropped is None:
        written, read = (re.sub(r"[\s+_]", "", each) for each in (last.text, "".join(last.words)))
        if len(read) < len(written) and written.startswith(read):
            log.leave_out(last, "the file ends in the middle of a sentence.", "It is left out.")
    yield from records


def _read_words(rows: list[tuple[int, str]], record: Record, implied: Mapping[str, str]) -> None:
    """Give the record its words as they were written, each with the tags and analyses of its parts."""
    words: list[str] = []
    tags: list[WordTags] = []
    analyses: list[tuple[Analysis, ...]] = []
    count = inside_until = 0
    first_line = record.line
    for record.line, line in rows:  # so that a fault is reported at its own line
        token = _parse_token(line)
        first, mark, last = token["id"] if isinstance(token["id"], tuple) else (token["id"], "", 0)
        if mark == ".":  # an empty node was not spoken
            continue
        if first != count + 1:
            raise LineError(f"word {first} follows word {count}.")
        if mark == "-" or count >= inside_until:
            words.append(split_compound(token["form"]))
            tags.append(())
            analyses.append(())
        if mark == "-":
            inside_until = last
            continue
        count += 1
        tags[-1] += (SourceTag(token["upos"], token["lemma"].lower()),) if token["upos"] != "_" else ()
        lemma, features, head, relation = ("" if token[key] == "_" else token[key] for key in _ANALYSED)
        features = features if "=" in features else implied.get(token["xpos"], "")
        is_noun = token["upos"] in ("NOUN", "PROPN")
        head = int(head) if head.isdecimal() and len(head) < 9 else None
        analyses[-1] += (Analysis(lemma.lower(), features, is_noun, count, head, relation.lower()),)
    record.line = first_line
    if not words:
        raise LineError("the sentence has no words.")
    record.text, record.words = record.text or " ".join(words), tuple(words)
    record.word_tags = tuple(tags) if any(tags) else None
    record.analyses = tuple(analyses)


def _parse_token(line: str) -> Mapping[str, Any]:
    # A line at a time, because `conllu.parse` stops at the first fault and does not say where it is.
    from conllu import exceptions, parser

    parsers = {"id": parser.DEFAULT_FIELD_PARSERS["id"]}
    with suppress(exceptions.ParseException, ValueError):
        with_tabs = line if "\t" in line else "\t".join(line.split())
        token = parser.parse_line(with_tabs, parser.DEFAULT_FIELDS, parsers)
        if len(token) == len(parser.DEFAULT_FIELDS):
            return token
    raise LineError("not a word's number and nine more fields.")
