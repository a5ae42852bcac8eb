"""Corpora that are already tokens: the splits that Wang et al. released, and our own utterances.jsonl."""

import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path, PureWindowsPath
from typing import Any

from data_pipelines.options import Options
from data_pipelines.readers.sources import SourceFile
from data_pipelines.records import DAMAGED, Log, Record
from data_pipelines.roles import role_of_label
from jaxchild.data.corpus import SPLITS, Utterance
from jaxchild.data.text import numbered_lines, parse_json
from jaxchild.errors import InputError

AUTHORS_FILES = tuple(f"{split}.json" for split in SPLITS)
_SECONDS_PER_FRAME = 0.2


def authors_files(folder: Path) -> list[Path]:
    """The three files of the authors' layout, or none if the folder is of another kind."""
    files = [folder / name for name in AUTHORS_FILES]
    missing = [file.name for file in files if not file.is_file()]
    if 0 < len(missing) < len(files):
        raise InputError(f"{folder} lacks {' and '.join(missing)}. It needs {', '.join(AUTHORS_FILES)}.")
    return [] if missing else files


def read_authors_split(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    content = parse_json(text, file.name)
    entries = content.get("data") if isinstance(content, dict) else None
    if not isinstance(entries, list):
        raise InputError(f'{file.name}: expected {{"data": [{{"utterance": "..."}}, ...]}}.')
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict) or not isinstance(entry.get("utterance"), str):
            raise InputError(f"{file.name}: record {number} has no 'utterance' text. Mend or remove it.")
        video = entry.get("video_filename") or entry.get("transcript_filename") or ""
        start, end = _span(entry.get("timestamps"))
        if entry.get("timestamps") and start is None:
            problem = f"the timestamps of record {number} are not seconds."
            log.damaged(file.name, None, problem, "The text is kept without a time.")
        frames = entry.get("frame_filenames") or []
        if not isinstance(frames, list) or not all(isinstance(name, str) and name for name in frames):
            problem = f"the frame_filenames of record {number} are not a list of names."
            log.damaged(file.name, None, problem, "The text is kept without them.")
            frames = []
        yield Record(
            file.name, 0, entry["utterance"], session=PureWindowsPath(str(video)).stem, start=start, end=end,
            keep_by_default=True, tokens=tuple(entry["utterance"].split()), split=file.path.stem,
            images=tuple(frames) or None,
        )  # fmt: skip


def _span(frame_times: Any) -> tuple[float | None, float | None]:
    if not isinstance(frame_times, list) or not frame_times:
        return None, None
    if not all(isinstance(time, int | float) and 0 <= time < 1e9 for time in frame_times):
        return None, None
    return float(frame_times[0]), round(frame_times[-1] + _SECONDS_PER_FRAME, 3)


def are_utterances(text: str) -> bool:
    """Whether JSON Lines are ours: a list of tokens, and no field that we do not write."""
    line = re.search(r"(?m)^ *\{.*", text)
    try:
        first = parse_json(line[0] if line else "{}", "")
    except InputError:
        return False
    return isinstance(first.get("tokens"), list) and set(first) <= {field.name for field in fields(Utterance)}


def read_utterances(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    for number, line in numbered_lines(text, file.name):
        if not line.strip():
            continue
        try:
            written = parse_json(line, file.name, number)
            known = Utterance(**{"split": "train", **written})
            _check_types(known)
        except (ValueError, TypeError) as error:
            log.damaged(file.name, number, f"not an utterance ({error}).", "The line is left out.")
            yield Record(file.name, number, line, keep_by_default=True, tokens=(), dropped=DAMAGED)
            continue
        if known.target is not None:
            raise InputError(
                f"{file.name}:{number}: this holds inputs and targets, not speech. Give its folder to `run`."
            )
        yield Record(
            file.name, number, " ".join(known.tokens), session=known.session, speaker=known.speaker,
            role=role_of_label(known.speaker), child=known.child or "", age_months=known.age_months,
            start=known.start, end=known.end, keep_by_default=True, tokens=known.tokens, tags=known.tags,
            tag_source="utterances.jsonl", split=written.get("split"), images=known.images,
            relations=known.relations,
        )  # fmt: skip


def _check_types(utterance: Utterance) -> None:
    for number in (utterance.age_months, utterance.start, utterance.end):
        if number is not None and not (isinstance(number, int | float) and 0 <= number < 1e9):
            raise ValueError(f"{number!r} is not an age or a time")
    for name in (utterance.speaker, utterance.session, utterance.child or ""):
        if not isinstance(name, str):
            raise ValueError(f"{name!r} is not text")
