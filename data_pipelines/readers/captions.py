"""Images with captions, in the layouts of Flickr8k and COCO."""

import csv
import re
from collections.abc import Iterator

from data_pipelines.readers.sources import SourceFile, decode_transcript
from data_pipelines.readers.words import with_words
from data_pipelines.records import Log, Options, Record
from jaxchild.data.text import numbered_lines, parse_json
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


def read_flickr(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    splits = {} if options.asks_for_a_split else _flickr_splits(file, options, log)
    for number, line in numbered_lines(text, file.name):
        if not line.strip():
            continue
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
    lists = {split: file.beside(name) for split, name in FLICKR_LISTS.items()}
    missing = [FLICKR_LISTS[split] for split, found in lists.items() if found is None]
    if 0 < len(missing) < len(lists):
        raise InputError(f"{file.name}: no {' or '.join(missing)} beside it. Add it, or pass --split random.")
    splits: dict[str, str] = {}
    for split, listing in lists.items():
        if listing is None:
            continue
        text = decode_transcript(listing.read(), listing.name, options.encoding, log)
        for number, line in numbered_lines(text, listing.name):
            if (image := line.strip()) and splits.setdefault(image, split) != split:
                raise InputError(
                    f"{listing.name}:{number}: {image} is also in {FLICKR_LISTS[splits[image]]}. "
                    "Keep it in one list."
                )
    return splits


def read_coco(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    content = parse_json(text, file.name)
    try:
        images = {image["id"]: image["file_name"] for image in content["images"]}
        annotations = list(content["annotations"])
        if len(images) < len({(image["id"], image["file_name"]) for image in content["images"]}):
            raise InputError(f"{file.name}: two images have the same id. Give each its own.")
    except (KeyError, TypeError):
        raise InputError(
            f"{file.name}: expected 'images', each with 'id' and 'file_name', and 'annotations'."
        ) from None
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
