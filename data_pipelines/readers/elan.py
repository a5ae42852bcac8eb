"""ELAN annotation files, including those in the ACLEW scheme.

pympi-ling is not used: it opens only files on disk, names no lines, and fails on a time with a fraction and
on a file that does not name its schema.
"""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from data_pipelines.options import Options
from data_pipelines.readers.cells import is_number
from data_pipelines.readers.labels import is_person
from data_pipelines.readers.sources import VIDEO_SUFFIXES, SourceFile
from data_pipelines.readers.tiers import Annotation, choose_tiers, tier_records
from data_pipelines.records import Log, Record
from jaxchild.errors import InputError


def read_elan(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    document = _parse(text, file.name)
    media = _recording(document, file)
    spans = _spans(document, _time_origin(media, file, log), file, log)
    annotations = [
        Annotation(
            tier.attrib["TIER_ID"], tier.get("PARTICIPANT", "").strip(), int(entry.attrib["line"]),
            entry.findtext("ANNOTATION_VALUE", ""), *spans.get(entry.get("ANNOTATION_ID"), (None, None)),
        )
        for tier in _speech_tiers(document, file.name, options, log)
        for entry in tier.findall("ANNOTATION/*")
    ]  # fmt: skip
    address = "" if media is None else media.get("RELATIVE_MEDIA_URL") or media.get("MEDIA_URL", "")
    linked = file.linked(unquote(address.removeprefix("file:")))
    for record in tier_records(file, annotations, options, log):
        record.media = linked
        yield record


def _parse(text: str, name: str) -> Element:
    """Return the XML tree, with each element's line. ElementTree would forget the lines."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def refuse_entities(*_: object) -> None:
        raise InputError(f"{name}:{parser.CurrentLineNumber}: declares XML entities. Save it again in ELAN.")

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(tag, {"TIER_ID": "", **attributes, "line": str(parser.CurrentLineNumber)})

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse_entities
    try:
        # An XML declaration must come first, and its encoding no longer applies.
        parser.Parse(re.sub(r"\A(\s*)<\?xml[^>]*>", r"\1", text), True)
    except expat.ExpatError as error:
        problem = expat.ErrorString(error.code)
        raise InputError(f"{name}:{error.lineno}: broken XML ({problem}). Restore the file.") from None
    return builder.close()


def _speech_tiers(document: Element, name: str, options: Options, log: Log) -> list[Element]:
    tiers = {tier.attrib["TIER_ID"]: tier for tier in document.iter("TIER")}
    kinds = document.iter("LINGUISTIC_TYPE")
    coded = {kind.get("LINGUISTIC_TYPE_ID") for kind in kinds if kind.get("CONTROLLED_VOCABULARY_REF")}
    candidates = [
        label
        for label, tier in tiers.items()
        if not tier.get("PARENT_REF") and tier.get("LINGUISTIC_TYPE_REF") not in coded
    ]
    named = [label for label, tier in tiers.items() if tier.get("PARTICIPANT") or is_person(label)]
    return [tiers[label] for label in choose_tiers(tiers, candidates, named, name, options, log)]


def _recording(document: Element, file: SourceFile) -> Element | None:
    """Return the link to the video, or else to the first file."""

    def preference(media: Element) -> tuple[bool, bool]:
        address = media.get("MEDIA_URL", "")
        is_video = media.get("MIME_TYPE", "").startswith("video") or address.lower().endswith(VIDEO_SUFFIXES)
        return is_video, is_video and PurePosixPath(address).stem == file.path.stem

    return max(document.iter("MEDIA_DESCRIPTOR"), key=preference, default=None)


def _time_origin(media: Element | None, file: SourceFile, log: Log) -> float:
    """Return where in the recording ELAN's clock starts, in milliseconds."""
    origin = None if media is None else _milliseconds(media, "TIME_ORIGIN", file, log)
    if origin:
        log.note(
            f"{file.name}: the TIME_ORIGIN of its recording, {origin / 1000:g} s, is added to its times."
        )
    return origin or 0


def _milliseconds(element: Element, attribute: str, file: SourceFile, log: Log) -> float | None:
    if is_number(value := element.get(attribute, "").strip()):
        return float(value.replace(",", "."))
    if value:
        problem = f"the {attribute} '{value[:40]}' is not milliseconds."
        log.damaged(file.name, int(element.attrib["line"]), problem, "The text is kept without it.")
    return None


def _spans(
    document: Element, origin: float, file: SourceFile, log: Log
) -> dict[str | None, tuple[float | None, float | None]]:
    """Return each annotation's start and end in seconds. A dependent annotation has its parent's."""
    times = {
        slot.get("TIME_SLOT_ID"): round((origin + value) / 1000, 4)
        for slot in document.iter("TIME_SLOT")
        if (value := _milliseconds(slot, "TIME_VALUE", file, log)) is not None
    }
    spans = {
        entry.get("ANNOTATION_ID"): (
            times.get(entry.get("TIME_SLOT_REF1")),
            times.get(entry.get("TIME_SLOT_REF2")),
        )
        for entry in document.iter("ALIGNABLE_ANNOTATION")
    }
    parents = {
        entry.get("ANNOTATION_ID"): entry.get("ANNOTATION_REF") for entry in document.iter("REF_ANNOTATION")
    }
    for _ in range(10):  # deeper than any real hierarchy, and finite on a circular one
        spans |= {child: spans[parent] for child, parent in parents.items() if parent in spans}
    return spans
