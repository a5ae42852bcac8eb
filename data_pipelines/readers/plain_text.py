"""Plain text: one utterance on each line, perhaps after its time and its speaker's label."""

import re
from collections.abc import Iterator

from data_pipelines.options import Options
from data_pipelines.readers.cells import clock_seconds
from data_pipelines.readers.notes import with_words
from data_pipelines.records import Log, Record
from data_pipelines.roles import role_of_label
from data_pipelines.sources import SourceFile
from jaxchild.data.text import numbered_lines

_CLOCK = re.compile(r"\d\d?:[0-5]\d(?::[0-5]\d)?(?:[.,]\d+)?")
_TIME_STAMP = re.compile(rf"[\[(]?({_CLOCK.pattern})[\])]?\s+")
_LABELLED = re.compile(r"\s*\*?([^\W\d_]\w{0,24}(?: \w{1,24})?) ?:(?!\d)\s*(.*)", re.DOTALL)


def split_label(line: str) -> tuple[str, str]:
    """The speaker and the speech of "Mom: look"; no speaker if the line has no label."""
    match = _LABELLED.fullmatch(line)
    return (match[1], match[2]) if match else ("", line)


def read_plain_text(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    lines = [(number, line.strip()) for number, line in numbered_lines(text, file.name) if line.strip()]
    # "7:30 is bedtime" and "Look: a ball" are speech, so times and labels count only where they are the rule.
    stamps = [_TIME_STAMP.match(line) for _, line in lines]
    if 2 * sum(map(bool, stamps)) < len(lines):
        stamps = [None] * len(lines)
    spoken = [line[stamp.end() :] if stamp else line for (_, line), stamp in zip(lines, stamps, strict=True)]
    labels = [label for line in spoken if (label := split_label(line)[0])]
    labelled = 2 * len(labels) > len(lines) or 5 * sum(map(bool, map(role_of_label, labels))) > len(lines)
    if 5 * sum(_CLOCK.search(line) is not None for line in spoken) > len(lines):
        log.cautions.append(
            f"{file.name}: many lines hold times, which are read as speech. Save it as a table."
        )
    speaker = ""
    for (number, line), stamp, speech in zip(lines, stamps, spoken, strict=True):
        label, speech = split_label(speech) if labelled else ("", speech)
        if labelled and not label:
            log.note("A line without a speaker's label is taken to go on from the speaker above.")
        speaker = label or speaker
        record = Record(
            file.name, number, line, session=file.session, speaker=speaker, role=role_of_label(speaker),
            start=clock_seconds(stamp[1]) if stamp else None, keep_by_default=not labelled,
        )  # fmt: skip
        yield with_words(record, options, log, speech)
