"""Finished data sets, whose utterances were already chosen and may have images and splits.

Flickr8k and COCO are text. The splits of Wang et al. and our own utterances.jsonl are already tokens.
"""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from data_pipelines.readers.sources import SourceFile, decode_transcript
from data_pipelines.readers.speakers import role_of_label
from data_pipelines.readers.words import with_words
from data_pipelines.records import Log, Options, Record, stored_facts
from jaxchild.data.corpus import (
    LINES,
    MORPHOLOGY,
    SPLITS,
    Utterance,
    is_corpus,
    lines_checksum,
    read_corpus_header,
)
from jaxchild.data.text import filled_lines, parse_json
from jaxchild.errors import InputError

_FLICKR_LINE = re.compile(r" *([^\t\n#]+\.\w+)#\d+(?: *[\t ]([^\t]*))?\s*")
_SAVED_AS_CSV = re.compile(r'"[^"]+#\d+"([\t,;])|[^\s#]+#\d+([,;])')
# A caption has no transcriber's notes, so its brackets stay.
_AS_WRITTEN = Options(keep_notes=True)
FLICKR_LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "val": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}
AUTHORS_FILES = tuple(f"{split}.json" for split in SPLITS)
_SECONDS_PER_FRAME = 0.2


def read_flickr(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    splits = {} if options.asks_for_a_split else _flickr_splits(file, options, log)
    for number, line in filled_lines(text, file.name):
        if saved := _SAVED_AS_CSV.match(line):
            line = "\t".join(next(csv.reader([line], delimiter=saved[1] or saved[2])))
        if (match := _FLICKR_LINE.fullmatch(line)) is None:
            record = Record(file.name, number, line, keep_by_default=True)
            yield log.leave_out(record, "not IMAGE#NUMBER, a tab and a caption.", "The line is left out.")
            continue
        record = _caption(file, number, match[2] or "", match[1], log)
        record.split = splits.get(match[1])
        if splits and record.split is None:
            record.dropped = "image in no split list"
        yield record


def _flickr_splits(file: SourceFile, options: Options, log: Log) -> dict[str, str]:
    """Each image's split, from the lists beside the captions. Empty if there are none."""
    lists = {split: listing for split, name in FLICKR_LISTS.items() if (listing := file.beside(name))}
    missing = [name for split, name in FLICKR_LISTS.items() if split not in lists]
    if lists and missing:
        raise InputError(f"{file.name}: no {' or '.join(missing)} beside it. Add it, or pass --split random.")
    splits: dict[str, str] = {}
    for split, listing in lists.items():
        text = decode_transcript(listing.read(), listing.name, options.encoding, log)
        for number, line in filled_lines(text, listing.name):
            if splits.setdefault(image := line.strip(), split) != split:
                other = FLICKR_LISTS[splits[image]]
                raise InputError(f"{listing.name}:{number}: {image} is also in {other}. Keep it in one list.")
    return splits


def read_coco(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    content = parse_json(text, file.name)
    try:
        images = {image["id"]: image["file_name"] for image in content["images"]}
        annotations = list(content["annotations"])
        if len(images) < len({(image["id"], image["file_name"]) for image in content["images"]}):
            raise InputError(f"{file.name}: two images have the same id. Give each its own.")
    except (KeyError, TypeError):
        raise InputError(f"{file.name}: needs 'annotations', and 'images' with id and file_name.") from None
    for number, entry in enumerate(annotations, 1):
        try:
            caption, image = entry["caption"], images[entry["image_id"]]
        except (KeyError, TypeError):
            caption = image = None
        if isinstance(caption, str) and isinstance(image, str) and image:
            yield _caption(file, 0, caption, image, log)
        else:
            problem = f"annotation {number} needs a 'caption' and the 'image_id' of a listed image."
            yield log.leave_out(Record(file.name, 0, "", keep_by_default=True), problem, "It is left out.")


def _caption(file: SourceFile, line: int, text: str, image: str, log: Log) -> Record:
    record = Record(file.name, line, text, session=file.session, keep_by_default=True, images=(image,))
    return with_words(record, _AS_WRITTEN, log)


class Inheritance(NamedTuple):
    """What a new corpus takes over from input that is already tokens."""

    tokenizer: Mapping[str, Any] | None = None  # None if the input is text
    synthetic: bool = False
    tagger: str = ""
    credits: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    split: str = "as in the input"  # the method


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
        times, start, end = entry.get("timestamps"), None, None
        if times and isinstance(times, list) and all(map(_is_time_or_age, times)):
            start, end = float(times[0]), round(times[-1] + _SECONDS_PER_FRAME, 3)
        elif times:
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


def are_utterances(text: str) -> bool:
    """Whether JSON Lines are ours: a list of tokens, and no field that we do not write."""
    line = re.search(r"(?m)^ *\{.*", text)
    try:
        first = parse_json(line[0] if line else "{}", "")
    except InputError:
        return False
    return isinstance(first.get("tokens"), list) and set(first) <= {field.name for field in fields(Utterance)}


def read_utterances(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    for number, line in filled_lines(text, file.name):
        try:
            written = parse_json(line, file.name, number)
            known = Utterance(**{"split": "train", **written, **dict.fromkeys(MORPHOLOGY)})
            for value in (known.age_months, known.start, known.end):
                if value is not None and not _is_time_or_age(value):
                    raise ValueError(f"{value!r} is not an age or a time")
            for name in (known.speaker, known.session, known.child or ""):
                if not isinstance(name, str):
                    raise ValueError(f"{name!r} is not text")
        except (ValueError, TypeError) as error:
            record = Record(file.name, number, line, keep_by_default=True, tokens=())
            yield log.leave_out(record, f"not an utterance ({error}).", "The line is left out.")
            continue
        if known.target is not None:
            raise InputError(f"{file.name}:{number}: holds inputs and targets. Give its folder to `run`.")
        try:
            known = replace(known, **{name: written.get(name) for name in MORPHOLOGY})
        except (ValueError, TypeError) as error:
            log.damaged(file.name, number, f"{error}.", "The text is kept without its morphology.")
        yield Record(
            file.name, number, " ".join(known.tokens), session=known.session, speaker=known.speaker,
            role=role_of_label(known.speaker), child=known.child or "", age_months=known.age_months,
            start=known.start, end=known.end, keep_by_default=True, tokens=known.tokens, tags=known.tags,
            tag_source="utterances.jsonl", split=written.get("split"), images=known.images,
            relations=known.relations, lemmas=known.lemmas, features=known.features, heads=known.heads,
        )  # fmt: skip


def _is_time_or_age(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < 1e9


def inherit(
    paths: Sequence[Path], records: Sequence[Record], formats: Mapping[str, int], options: Options, log: Log
) -> Inheritance:
    if all(record.tokens is None for record in records):
        return Inheritance()
    if len(formats) > 1:
        mixed = " and ".join(formats)
        raise InputError(f"The input mixes {mixed}, which are tokenised in two ways. Prepare them apart.")
    language = options.language or "en"
    if "authors" in formats:
        if options.asks_for_a_split or options.tokenizer is not None:
            raise InputError("The authors' layout is never split or tokenised again. Leave out that option.")
        if formats["authors"] % len(SPLITS):
            raise InputError(f"{records[0].file} is one split of three. Give the folder that holds them all.")
        return Inheritance({"name": "spacy", "language": language})
    headers = []
    for folder in filter(is_corpus, (path if path.is_dir() else path.parent for path in paths)):
        headers.append(read_corpus_header(folder))
        if headers[-1].get("lines_checksum") not in (None, lines_checksum((folder / LINES).read_bytes())):
            doubt = f"{folder / LINES} was edited or damaged after it was prepared. It is read as it is now."
            log.caution(doubt, "The corpus was edited after it was prepared.")
    if not headers:
        return Inheritance({"name": options.tokenizer or "speech", "language": language})
    tokenizers = [header.get("tokenizer", {"name": "whitespace"}) for header in headers]
    if len({(found.get("name"), found.get("language")) for found in tokenizers}) > 1:
        raise InputError("The corpora were tokenised in different ways. Prepare their transcripts together.")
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
        split=splits.pop() if len(splits) == 1 else "as in the input",
        synthetic=any(header.get("synthetic") for header in headers),
        tagger=", ".join(sorted({header["tagger"] for header in headers if header.get("tagger")})),
        credits=tuple(line for each in earlier for line in each.get("credits", ())),
        folders=tuple(name for each in earlier for name in each.get("folders", ())),
    )
