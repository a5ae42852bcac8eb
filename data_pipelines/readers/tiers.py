"""What ELAN and Praat share: tiers of timed annotations, of which only some are speech."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from data_pipelines.options import Options
from data_pipelines.readers.notes import CHAT_CODE, NO_SPEECH, with_chat_words, with_words
from data_pipelines.readers.sources import SourceFile
from data_pipelines.records import DAMAGED, Log, Record, some_of
from data_pipelines.roles import ACLEW_CODE, role_of_label
from jaxchild.data.text import MAX_LINE_CHARACTERS
from jaxchild.errors import InputError

_NOT_SPEECH = re.compile(
    r"(?i)(?<![a-z])(?:notes?|comments?|translation|gloss|gestures?|gaze|actions?|activity|context|code|"
    r"on_off|sampling|remember|phones?|phonemes?|syllables?|silences)(?![a-z])"
)


class Annotation(NamedTuple):
    tier: str
    participant: str
    line: int
    text: str
    start: float | None
    end: float | None


def choose_tiers(
    tiers: Collection[str],
    candidates: Iterable[str],
    named: Collection[str],
    file: str,
    options: Options,
    log: Log,
) -> list[str]:
    """Return the tiers of speech: the user's, or else the `candidates`, preferring those that are `named`."""
    if options.tiers:
        chosen = [label for label in tiers if label in options.tiers]
        if absent := [label for label in options.tiers if label not in tiers]:
            log.caution(
                f"{file} has no tier {some_of(absent)}. Its tiers: {some_of(tiers, 30)}.",
                f"Some files lack the tier {some_of(absent)}.",
            )
    else:
        chosen = [label for label in candidates if not _NOT_SPEECH.search(label)]
        chosen = [label for label in chosen if label in named] or chosen
    if tiers and not chosen:
        raise InputError(f"{file}: no tier holds speech. Choose --tier from: {some_of(tiers, 30)}.")
    others = some_of([label for label in tiers if label not in chosen], 30)
    log.note(f"Tiers read as speech (--tier): {some_of(chosen, 30)}. Not read: {others or 'none'}.")
    return chosen


def tier_records(
    file: SourceFile, annotations: Sequence[Annotation], options: Options, log: Log
) -> list[Record]:
    texts = [" ".join(annotation.text.split()) for annotation in annotations]
    # ACLEW, and files that CLAN exported, transcribe in CHAT's notation.
    chat = any(ACLEW_CODE.fullmatch(annotation.tier) for annotation in annotations) or any(
        CHAT_CODE.search(text) or NO_SPEECH.fullmatch(text) for text in texts
    )
    records = []
    for (tier, participant, line, _, start, end), text in zip(annotations, texts, strict=True):
        speaker = tier if role_of_label(tier) else participant or tier
        record = Record(
            file.name, line, text, session=file.session, speaker=speaker, role=role_of_label(speaker),
            start=start, end=end,
        )  # fmt: skip
        log.check_times(record)
        if len(text) > MAX_LINE_CHARACTERS:
            problem = f"longer than {MAX_LINE_CHARACTERS:,} characters, the limit."
            log.damaged(file.name, line, problem, "The utterance is left out.")
            record.dropped = DAMAGED
        elif chat:
            with_chat_words(record, log, text)
        else:
            with_words(record, options, log)
        records.append(record)
    # The file lists one tier after another; the child heard them in order of time.
    return sorted(records, key=lambda record: (record.start is None, record.start or 0))
