"""Tiers of timed annotations, of which only some are speech: ELAN's files and exports, and Praat's.

pympi-ling is not used: it opens only files on disk, names no lines, and fails on a time with a fraction and
on a file that does not name its schema.
"""

import re
from collections.abc import Collection, Iterator
from itertools import takewhile
from pathlib import PurePosixPath
from statistics import mode, multimode
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from data_pipelines.readers.cells import clock_seconds, is_number
from data_pipelines.readers.sources import VIDEO_SUFFIXES, SourceFile
from data_pipelines.readers.speakers import ACLEW_CODE, is_person, role_of_label
from data_pipelines.readers.words import CHAT_CODE, NO_SPEECH, with_chat_words, with_words
from data_pipelines.records import SECONDS_PER, Log, Options, Record, some_of
from jaxchild.data.tables import Header, Row, split_rows
from jaxchild.data.text import MAX_LINE_CHARACTERS, TOO_LONG
from jaxchild.errors import InputError

_EXPORT_NAME = r' *"?[^\W\d][^\t,;"\n]{0,80}"? *'
_EXPORT_TIME = r' *"?\d(?:(?!\1)[\d:.,eE+-]){0,20}"? *'
_PARTICIPANT = rf'(?:(?:{_EXPORT_NAME}|"")?\1)?'  # \1 is the delimiter
_EXPORT_ROW = re.compile(rf"(?m)^{_EXPORT_NAME}([\t,;]){_PARTICIPANT}{_EXPORT_TIME}\1{_EXPORT_TIME}\1")

_PRAAT_VALUE = r"\s+(?:[\w: ]+= *)?"
_TIER_COUNT = re.compile(rf"<exists>{_PRAAT_VALUE}(\d+)")
_INTERVAL_TIER = rf'"IntervalTier"{_PRAAT_VALUE}"(?:[^"\n]|"")*"'
_INTERVAL_COUNT = re.compile(rf"{_INTERVAL_TIER}(?:{_PRAAT_VALUE}\S+){{2}}{_PRAAT_VALUE}(\d+)")
_TIME_WITH_EXPONENT = re.compile(r"(?m)^(\s*xm(?:in|ax) ?= ?)(\d[\d.]*[eE][-+]?\d\d?)\s*$")
# A forced aligner's tiers: "words", or "Mother - words".
_BY_WORD = re.compile(r"(?i)(?<![a-z])words?$")

_NOT_SPEECH = re.compile(
    r"(?i)(?<![a-z])(?:notes?|comments?|translation|gloss|gestures?|gaze|actions?|activity|context|code|"
    r"on_off|sampling|remember|phones?|phonemes?|syllables?|silences)(?![a-z])"
)

_Tiers = Collection[str]  # their names
_Span = tuple[float | None, float | None]  # a start and an end, in seconds


class _Annotation(NamedTuple):
    tier: str
    participant: str
    line: int
    text: str
    start: float | None
    end: float | None


def read_elan(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    """Read an .eaf file, which may follow the ACLEW scheme."""
    document = _parse_xml(text, file.name)
    media = _linked_recording(document, file)
    # ELAN's clock starts this many milliseconds into the recording.
    if origin := _milliseconds(media, "TIME_ORIGIN", file, log) or 0:
        seconds = origin / 1000
        log.note(f"{file.name}: the TIME_ORIGIN of its recording, {seconds:g} s, is added to its times.")
    spans = _annotation_spans(document, origin, file, log)
    annotations = [
        _Annotation(
            tier.attrib["TIER_ID"], tier.get("PARTICIPANT", "").strip(), int(entry.attrib["line"]),
            entry.findtext("ANNOTATION_VALUE", ""), *spans.get(entry.get("ANNOTATION_ID"), (None, None)),
        )
        for tier in _speech_tiers(document, file.name, options, log)
        for entry in tier.findall("ANNOTATION/*")
    ]  # fmt: skip
    address = media.get("RELATIVE_MEDIA_URL") or media.get("MEDIA_URL", "")
    linked = file.linked(unquote(address.removeprefix("file:")))
    for record in _records(file, annotations, options, log):
        record.media = linked
        yield record


def _parse_xml(text: str, name: str) -> Element:
    """Return the XML tree, with each element's line. ElementTree would forget the lines."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def refuse_entities(*_: object) -> None:
        raise InputError(f"{name}:{parser.CurrentLineNumber}: declares XML entities. Save it again in ELAN.")

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(tag, {"TIER_ID": "", **attributes, "line": str(parser.CurrentLineNumber)})

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse_entities
    try:
        # The XML declaration is removed: the text is already decoded, and expat refuses blanks before it.
        parser.Parse(re.sub(r"\A(\s*)<\?xml[^>]*>", r"\1", text), True)
    except expat.ExpatError as error:
        problem = expat.ErrorString(error.code)
        raise InputError(f"{name}:{error.lineno}: broken XML ({problem}). Restore the file.") from None
    return builder.close()


def _speech_tiers(document: Element, name: str, options: Options, log: Log) -> list[Element]:
    tiers = {tier.attrib["TIER_ID"]: tier for tier in document.iter("TIER")}
    kinds = document.iter("LINGUISTIC_TYPE")
    coded = {kind.get("LINGUISTIC_TYPE_ID") for kind in kinds if kind.get("CONTROLLED_VOCABULARY_REF")}
    independent = [label for label, tier in tiers.items() if not tier.get("PARENT_REF")]
    candidates = [label for label in independent if tiers[label].get("LINGUISTIC_TYPE_REF") not in coded]
    named = [label for label, tier in tiers.items() if tier.get("PARTICIPANT") or is_person(label)]
    return [tiers[label] for label in _choose_tiers(tiers, candidates, named, name, options, log)]


def _linked_recording(document: Element, file: SourceFile) -> Element:
    """Return the link to the video, or else to the first file, or else an empty link."""

    def preference(media: Element) -> tuple[bool, bool]:
        address = media.get("MEDIA_URL", "")
        is_video = media.get("MIME_TYPE", "").startswith("video") or address.lower().endswith(VIDEO_SUFFIXES)
        return is_video, is_video and PurePosixPath(address).stem == file.path.stem

    return max(document.iter("MEDIA_DESCRIPTOR"), key=preference, default=Element("MEDIA_DESCRIPTOR"))


def _milliseconds(element: Element, attribute: str, file: SourceFile, log: Log) -> float | None:
    if is_number(value := element.get(attribute, "").strip()):
        return float(value.replace(",", "."))
    if value:
        problem = f"the {attribute} '{value[:40]}' is not milliseconds."
        log.damaged(file.name, int(element.attrib["line"]), problem, "The text is kept without it.")
    return None


def _annotation_spans(document: Element, origin: float, file: SourceFile, log: Log) -> dict[Any, _Span]:
    """Return each annotation's span, by its id. A dependent annotation has its parent's."""
    times, spans = {}, {}
    for slot in document.iter("TIME_SLOT"):
        if (value := _milliseconds(slot, "TIME_VALUE", file, log)) is not None:
            times[slot.get("TIME_SLOT_ID")] = round((origin + value) / 1000, 4)
    for entry in document.iter("ALIGNABLE_ANNOTATION"):
        first, last = entry.get("TIME_SLOT_REF1"), entry.get("TIME_SLOT_REF2")
        spans[entry.get("ANNOTATION_ID")] = times.get(first), times.get(last)
    dependent = document.iter("REF_ANNOTATION")
    parents = {entry.get("ANNOTATION_ID"): entry.get("ANNOTATION_REF") for entry in dependent}
    for _ in range(10):  # real tiers nest less deeply, and a circular reference must not hang
        spans |= {child: spans[parent] for child, parent in parents.items() if parent in spans}
    return spans


def is_elan_export(head: str) -> bool:
    return 2 * len(_EXPORT_ROW.findall(head)) > sum(bool(line.strip("\t,; ")) for line in head.split("\n"))


def read_elan_export(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    """Read rows without a header, each of a tier, perhaps a participant, times and the annotation."""
    if (found := _EXPORT_ROW.search(text)) is None:
        raise InputError(f"{file.name}: no row is a tier, its times and an annotation. Give the .eaf file.")
    rows = [row for row in split_rows(text, file.name, Header(found[1], 0, 4), log.report) if not row.broken]
    # ELAN can list the media files above the rows, after a #.
    rows = [row for row in rows if sum(map(bool, row.cells)) > 2 and not row.cells[0].startswith("#")]
    annotations = list(_exported_annotations(rows, file.name, options, log)) if rows else []
    tiers = dict.fromkeys(annotation.tier for annotation in annotations)
    named = {each.tier for each in annotations if each.participant}
    named |= set(filter(is_person, tiers)) if named else set()
    # The export does not say which tiers depend on others. By convention, xds@FA1 depends on FA1.
    candidates = [tier for tier in tiers if "@" not in tier or tier.partition("@")[2] not in tiers]
    chosen = _choose_tiers(tiers, candidates, named, file.name, options, log)
    yield from _records(file, [each for each in annotations if each.tier in chosen], options, log)


def _exported_annotations(rows: list[Row], name: str, options: Options, log: Log) -> Iterator[_Annotation]:
    first = mode(1 if _is_time(row.cells[1]) else 2 for row in rows)
    # The last cell is the annotation, even if it is a number.
    times_per_row = [len(list(takewhile(_is_time, row.cells[first:-1]))) for row in rows]
    count = max(2, min(multimode(times_per_row)))
    forms = []
    for place in range(first, first + count):
        times = "".join(cell for row in rows for cell in row.cells[place : place + 1] if _is_time(cell))
        forms.append("clock" if ":" in times else "ms" if times.isdecimal() else "s")
    # ELAN writes the start in each unit that the user chose, then the end in each, then the duration.
    places = (first, first + min(len(set(forms)), count // 2))

    def seconds(cell: str) -> float | None:
        if forms[0] in SECONDS_PER and is_number(cell):
            return round(float(cell.replace(",", ".")) * SECONDS_PER[options.time_unit or forms[0]], 4)
        return clock_seconds(cell)

    for line, cells, _ in rows:
        if len(cells) <= first + count or not any(map(_is_time, cells[first : first + count])):
            log.damaged(name, line, "not a tier, its times and an annotation.", "The row is left out.")
            continue
        start, end = (seconds(cells[place]) for place in places)
        if start is None or end is None:
            log.damaged(name, line, "the start or the end is not a time.", "The text is kept without it.")
        yield _Annotation(cells[0], cells[1] if first == 2 else "", line, cells[first + count], start, end)


def _is_time(cell: str) -> bool:
    return is_number(cell) or clock_seconds(cell) is not None


def read_textgrid(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    """Read Praat's long or short text form. Each interval tier is a speaker."""
    tiers = _parse_textgrid(text, file.name)
    names = dict.fromkeys(tier["name"] for tier in tiers)
    intervals = [tier for tier in tiers if tier["class"] == "IntervalTier"]
    candidates = [tier["name"] for tier in intervals]
    by_utterance = [name for name in candidates if not _BY_WORD.search(name)]
    chosen = _choose_tiers(names, candidates, by_utterance, file.name, options, log)
    if not options.tiers and (by_word := next(filter(_BY_WORD.search, chosen), None)):
        labels = [entry[2] for tier in intervals if tier["name"] == by_word for entry in tier["entries"]]
        if not any(" " in label.strip() for label in labels):
            problem = f"each interval of '{by_word}' is one word, and would become an utterance."
            cure = f"Add a tier of utterances, or pass --tier '{by_word}' if they are."
            raise InputError(f"{file.name}: {problem} {cure}")
    annotations, position, line = [], 0, 1
    for tier in intervals:
        for start, end, label in tier["entries"]:
            if label and (found := text.find(label.replace('"', '""') + '"', position)) >= 0:
                position, line = found + 1, line + text.count("\n", position, found)
            if label and tier["name"] in chosen:
                annotations.append(_Annotation(tier["name"], "", line, label, round(start, 4), round(end, 4)))
    yield from _records(file, annotations, options, log)


def _parse_textgrid(text: str, name: str) -> list[dict[str, Any]]:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    # praatio needs blank lines exactly where Praat puts them, and cannot read a number with an exponent.
    plain = _TIME_WITH_EXPONENT.sub(lambda time: f"{time[1]}{float(time[2]):f}", text)
    lines = [line.rstrip() for line in plain.split("\n") if line.strip()]
    as_praat_writes = "\n".join([*lines[:2], "", *lines[2:], ""])
    try:
        tiers = parseTextgridStr(as_praat_writes, includeEmptyIntervals=True)["tiers"]
        intervals = [tier for tier in tiers if tier["class"] == "IntervalTier"]
        for tier in intervals:
            tier["entries"] = [(float(start), float(end), label) for start, end, label in tier["entries"]]
    except (PraatioException, ValueError, IndexError, KeyError, AttributeError):
        raise InputError(f"{name}: not a whole TextGrid. Save it again from Praat, as a text file.") from None
    # praatio does not notice that a file is cut short.
    stated = [*_TIER_COUNT.findall(text)[:1], *_INTERVAL_COUNT.findall(text)]
    if list(map(int, stated)) != [len(tiers), *(len(tier["entries"]) for tier in intervals)]:
        raise InputError(f"{name}: cut short, or it has other tiers or intervals than it states. Restore it.")
    return tiers


def _choose_tiers(
    tiers: _Tiers, candidates: _Tiers, named: _Tiers, file: str, options: Options, log: Log
) -> list[str]:
    """Return the tiers of speech: the user's, or else the `candidates`, preferring those that are `named`."""
    if options.tiers:
        chosen = [label for label in tiers if label in options.tiers]
        if absent := [label for label in options.tiers if label not in tiers]:
            fact = f"Some files lack the tier {some_of(absent)}."
            log.caution(f"{file} has no tier {some_of(absent)}. Its tiers: {some_of(tiers, 30)}.", fact)
    else:
        chosen = [label for label in candidates if not _NOT_SPEECH.search(label)]
        chosen = [label for label in chosen if label in named] or chosen
    if tiers and not chosen:
        raise InputError(f"{file}: no tier holds speech. Choose --tier from: {some_of(tiers, 30)}.")
    others = some_of([label for label in tiers if label not in chosen], 30)
    log.note(f"Tiers read as speech (--tier): {some_of(chosen, 30)}. Not read: {others or 'none'}.")
    return chosen


def _records(file: SourceFile, annotations: list[_Annotation], options: Options, log: Log) -> list[Record]:
    texts = [" ".join(annotation.text.split()) for annotation in annotations]
    # ACLEW, and files that CLAN exported, transcribe in CHAT's notation.
    is_aclew = any(ACLEW_CODE.fullmatch(annotation.tier) for annotation in annotations)
    chat = is_aclew or any(CHAT_CODE.search(text) or NO_SPEECH.fullmatch(text) for text in texts)
    records = []
    for (tier, participant, line, _, start, end), text in zip(annotations, texts, strict=True):
        speaker = tier if role_of_label(tier) else participant or tier
        record = Record(
            file.name, line, text, session=file.session, speaker=speaker, role=role_of_label(speaker),
            start=start, end=end,
        )  # fmt: skip
        log.check_times(record)
        if len(text) > MAX_LINE_CHARACTERS:
            log.leave_out(record, TOO_LONG)
        elif chat:
            with_chat_words(record, log, text)
        else:
            with_words(record, options, log)
        records.append(record)
    # The file lists one tier after another; the child heard them in order of time.
    return sorted(records, key=lambda record: (record.start is None, record.start or 0))
