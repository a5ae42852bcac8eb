"""Subtitles as utterances: one for each speaker in a cue."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass

from data_pipelines.options import Options
from data_pipelines.readers.cues import MARKUP, Cue, read_cues
from data_pipelines.readers.labels import carry_speakers, keep_unlabelled, split_labels
from data_pipelines.readers.notes import with_words
from data_pipelines.readers.sources import SourceFile
from data_pipelines.records import Log, Record
from data_pipelines.roles import role_of_label

_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]+)>")
_BEFORE_VOICE = re.compile(r"(?=<v[\s.])")
_DASH = re.compile(r"\s*(?:[-–—](?!-)|>>)\s*")


@dataclass
class _Turn:
    cue: Cue
    speaker: str
    speech: str
    has_dash: bool


def read_subtitles(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    cues = read_cues(text, file.name, log)
    records: list[Record] = []
    dashed, announced, has_announcements = set(), "", False
    for turn in _turns(cues, file.name, log):
        if not turn.speech.strip():  # a label alone says who speaks next
            announced, has_announcements = turn.speaker, True
            continue
        speaker, announced, cue = turn.speaker or announced, "", turn.cue
        if turn.has_dash:
            dashed.add(len(records))
        record = Record(
            file.name, cue.line, " ".join(cue.lines), session=file.session, speaker=speaker,
            role=role_of_label(speaker), start=cue.start, end=cue.end,
        )  # fmt: skip
        log.check_times(record)
        records.append(with_words(record, options, log, turn.speech))
    carry_speakers(records, log, new_turns=dashed, always=has_announcements)
    keep_unlabelled(records, log)
    yield from records


def _turns(cues: list[Cue], name: str, log: Log) -> list[_Turn]:
    """Return the speakers of each cue with their speech. A voice tag, a label or a dash starts a turn."""
    pieces = [
        _piece(cue, text) for cue in cues for line in cue.lines for text in _BEFORE_VOICE.split(line) if text
    ]
    unvoiced = [piece for piece in pieces if not piece.speaker]
    labelled = split_labels([piece.speech for piece in unvoiced], name, log, cues=len(cues))
    for piece, (label, speech) in zip(unvoiced, labelled, strict=True):
        piece.speaker, piece.speech = label, speech
    turns: list[_Turn] = []
    for piece in pieces:
        same_cue = bool(turns) and turns[-1].cue is piece.cue
        if piece.speaker or (piece.speech.strip() and (piece.has_dash or not same_cue)):
            turns.append(piece)
        elif same_cue:
            turns[-1].speech += f" {piece.speech}"
    return turns


def _piece(cue: Cue, text: str) -> _Turn:
    voice = _VOICE.match(text)
    speech = html.unescape(MARKUP.sub(lambda mark: " " * (mark[0][0] not in "<{"), text))
    dash = _DASH.match(speech)
    return _Turn(cue, voice[1].strip() if voice else "", speech[dash.end() :] if dash else speech, bool(dash))
