"""ELAN annotation files, including those in the ACLEW scheme."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from data_pipelines.options import Options
from data_pipelines.readers.chat_line import spoken_words
from data_pipelines.readers.notes import with_words
from data_pipelines.records import DAMAGED, LineError, Log, Record, some_of
from data_pipelines.roles import ACLEW_CODE, role_of_label
from data_pipelines.sources import SourceFile
from jaxchild.data.text import MAX_LINE_CHARACTERS
from jaxchild.errors import InputError

_NOT_SPEECH = re.compile(
    r"(?i)(?<![a-z])(?:notes?|comments?|translation|gloss|gestures?|gaze|actions?|activity|context|code|"
    r"on_off|sampling|remember)(?![a-z])"
)
_CHAT_CODE = re.compile(r"\[[:/=]|&[=+-]\w|^0 ?\.$")


def read_elan(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    document = _parse(text, file.name)
    tiers = _speech_tiers(document, file.name, options, log)
    spans = _spans(document)
    annotations = [(tier, entry) for tier in tiers for entry in tier.findall("ANNOTATION/*")]
    texts = [" ".join(entry.findtext("ANNOTATION_VALUE", "").split()) for _, entry in annotations]
    # ACLEW, and files that CLAN exported, transcribe in CHAT's notation.
    chat = any(ACLEW_CODE.fullmatch(tier.attrib["TIER_ID"]) for tier in tiers) or any(
        map(_CHAT_CODE.search, texts)
    )
    records = []
    for (tier, entry), value in zip(annotations, texts, strict=True):
        label = tier.attrib["TIER_ID"]
        speaker = label if role_of_label(label) else tier.get("PARTICIPANT", "").strip() or label
        start, end = spans.get(entry.get("ANNOTATION_ID"), (None, None))
        record = Record(
            file.name, int(entry.attrib["line"]), value, session=file.session, speaker=speaker,
            role=role_of_label(speaker), start=start, end=end, segmented=chat,
        )  # fmt: skip
        log.check_times(record)
        try:
            if len(value) > MAX_LINE_CHARACTERS:
                raise LineError(f"longer than {MAX_LINE_CHARACTERS:,} characters, the limit.")
            if chat:
                record.words = tuple(word.text for word in spoken_words(value))
            else:
                with_words(record, options, log)
        except LineError as error:
            log.damaged(file.name, record.line, str(error), "The utterance is left out.")
            record.dropped = DAMAGED
        records.append(record)
    # The file lists one tier after another; the child heard them in order of time.
    yield from sorted(records, key=lambda record: (record.start is None, record.start or 0))


def _parse(text: str, name: str) -> Element:
    """The XML tree, with each element's line. expat directly, because ElementTree forgets lines."""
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
    if options.tiers:
        chosen = [label for label in tiers if label in options.tiers]
        if absent := [label for label in options.tiers if label not in tiers]:
            log.cautions.append(f"{name} has no tier {some_of(absent)}. Its tiers: {some_of(tiers, 30)}.")
    else:
        coded = {
            kind.get("LINGUISTIC_TYPE_ID")
            for kind in document.iter("LINGUISTIC_TYPE")
            if kind.get("CONTROLLED_VOCABULARY_REF")
        }
        chosen = [
            label
            for label, tier in tiers.items()
            if not tier.get("PARENT_REF") and tier.get("LINGUISTIC_TYPE_REF") not in coded
            and not _NOT_SPEECH.search(label)
        ]  # fmt: skip
        chosen = [
            label for label in chosen if tiers[label].get("PARTICIPANT") or role_of_label(label)
        ] or chosen
    if tiers and not chosen:
        raise InputError(f"{name}: no tier holds speech. Choose --tier from: {some_of(tiers, 30)}.")
    others = some_of([label for label in tiers if label not in chosen], 30)
    log.note(f"ELAN tiers read as speech (--tier): {some_of(chosen, 30)}. Not read: {others or 'none'}.")
    return [tiers[label] for label in chosen]


def _spans(document: Element) -> dict[str | None, tuple[float | None, float | None]]:
    """Each annotation's start and end in seconds. A dependent annotation has its parent's."""
    times = {
        slot.get("TIME_SLOT_ID"): int(value) / 1000
        for slot in document.iter("TIME_SLOT")
        if re.fullmatch(r"\d{1,15}", value := slot.get("TIME_VALUE", ""))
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
