"""Corpora that are already tokens: the splits that Wang et al. released, and our own utterances.jsonl."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path, PureWindowsPath
from typing import Any

from data_pipelines.readers.sources import SourceFile
from data_pipelines.readers.speakers import role_of_label
from data_pipelines.records import Log, Options, Record, stored_facts
from jaxchild.data.corpus import LINES, SPLITS, Utterance, is_corpus, lines_checksum, read_corpus_header
from jaxchild.data.text import numbered_lines, parse_json
from jaxchild.errors import InputError

AUTHORS_FILES = tuple(f"{split}.json" for split in SPLITS)
_SECONDS_PER_FRAME = 0.2


@dataclass(frozen=True)
class Inheritance:
    """What a new corpus takes over from input that is already tokens."""

    tokenizer: Mapping[str, Any] | None = None  # None if the input is text
    synthetic: bool = False
    tagger: str = ""
    credits: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    split: Mapping[str, str] = field(default_factory=lambda: {"split": "as in the input"})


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
    if not isinstance(frame_times, list) or not frame_times or not all(map(_is_time_or_age, frame_times)):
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
            record = Record(file.name, number, line, keep_by_default=True, tokens=())
            yield log.leave_out(record, f"not an utterance ({error}).", "The line is left out.")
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


def _is_time_or_age(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < 1e9


def _check_types(utterance: Utterance) -> None:
    for number in (utterance.age_months, utterance.start, utterance.end):
        if number is not None and not _is_time_or_age(number):
            raise ValueError(f"{number!r} is not an age or a time")
    for name in (utterance.speaker, utterance.session, utterance.child or ""):
        if not isinstance(name, str):
            raise ValueError(f"{name!r} is not text")


def inherit(
    paths: Sequence[Path], records: Sequence[Record], formats: Mapping[str, int], options: Options, log: Log
) -> Inheritance:
    if all(record.tokens is None for record in records):
        return Inheritance()
    if len(formats) > 1:
        raise InputError(
            f"The input mixes {' and '.join(formats)}, so its words would be tokenised in two ways. "
            "Prepare them apart."
        )
    language = options.language or "en"
    if "authors" in formats:
        if options.asks_for_a_split or options.tokenizer is not None:
            raise InputError("The authors' layout is never split or tokenised again. Leave out that option.")
        if formats["authors"] % len(SPLITS):
            raise InputError(f"{records[0].file} is one split of three. Give the folder that holds them all.")
        return Inheritance({"name": "spacy", "language": language})
    folders = (path if path.is_dir() else path.parent for path in paths)
    headers = [_checked_header(folder, log) for folder in folders if is_corpus(folder)]
    if not headers:
        return Inheritance({"name": options.tokenizer or "speech", "language": language})
    tokenizers = [header.get("tokenizer", {"name": "whitespace"}) for header in headers]
    if len({(found.get("name"), found.get("language")) for found in tokenizers}) > 1:
        raise InputError(
            "These corpora were tokenised in different ways. Prepare their transcripts together."
        )
    if options.tokenizer not in (None, tokenizers[0].get("name")):
        raise InputError("A prepared corpus is never tokenised again. Prepare its transcripts instead.")
    earlier = [header.get("provenance", {}) for header in headers]
    for provenance in earlier:
        for fact in stored_facts(provenance.get("summary", {})):
            log.fact(fact)
    media = {session: path for each in earlier for session, path in each.get("media", {}).items()}
    for record in records:
        record.media = media.get(record.session, "")
    splits = {each.get("split", "as in the input") for each in earlier}
    return Inheritance(
        tokenizers[0],
        split={"split": splits.pop() if len(splits) == 1 else "as in the input"},
        synthetic=any(header.get("synthetic") for header in headers),
        tagger=", ".join(sorted({header["tagger"] for header in headers if header.get("tagger")})),
        credits=tuple(line for each in earlier for line in each.get("credits", ())),
        folders=tuple(name for each in earlier for name in each.get("folders", ())),
    )


def _checked_header(folder: Path, log: Log) -> dict[str, Any]:
    header = read_corpus_header(folder)
    if header.get("lines_checksum") not in (None, lines_checksum((folder / LINES).read_bytes())):
        log.caution(
            f"{folder / LINES} was edited or damaged after it was prepared. It is read as it is now.",
            "The corpus was edited after it was prepared.",
        )
    return header
