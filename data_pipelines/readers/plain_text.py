"""Plain text: one utterance on each line, perhaps after its speaker's label."""

import re
from collections.abc import Iterator

from data_pipelines.options import Options
from data_pipelines.readers.notes import with_words
from data_pipelines.records import Log, Record
from data_pipelines.roles import role_of_label
from data_pipelines.sources import SourceFile, numbered_lines

_LABELLED = re.compile(r"\s*\*?([^\W\d_]\w{0,24}(?: \w{1,24})?) ?:(?!\d)\s*(.*)", re.DOTALL)


def split_label(line: str) -> tuple[str, str]:
    """The speaker and the speech of "Mom: look"; no speaker if the line has no label."""
    match = _LABELLED.fullmatch(line)
    return (match[1], match[2]) if match else ("", line)


def read_plain_text(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    lines = [(number, line.strip()) for number, line in numbered_lines(text, file.name) if line.strip()]
    labels = [label for _, line in lines if (label := split_label(line)[0])]
    # "Look: a ball" is speech, so labels count only where they are the rule.
    labelled = 2 * len(labels) > len(lines) or 5 * sum(map(bool, map(role_of_label, labels))) > len(lines)
    speaker = ""
    for number, line in lines:
        label, speech = split_label(line) if labelled else ("", line)
        if labelled and not label:
            log.note("A line without a speaker's label is taken to go on from the speaker above.")
        speaker = label or speaker
        record = Record(
            file.name, number, line, session=file.session, speaker=speaker, role=role_of_label(speaker),
            keep_by_default=not labelled,
        )  # fmt: skip
        yield with_words(record, options, log, speech)
