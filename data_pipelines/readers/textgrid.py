"""Praat's TextGrid, in its long or short text form. Each interval tier is a speaker."""

import re
from collections.abc import Iterator
from typing import Any

from data_pipelines.options import Options
from data_pipelines.readers.sources import SourceFile
from data_pipelines.readers.tiers import Annotation, choose_tiers, tier_records
from data_pipelines.records import Log, Record
from jaxchild.errors import InputError

_VALUE = r"\s+(?:[\w: ]+= *)?"
_TIER_COUNT = re.compile(rf"<exists>{_VALUE}(\d+)")
_INTERVAL_COUNT = re.compile(rf'"IntervalTier"{_VALUE}"(?:[^"\n]|"")*"(?:{_VALUE}\S+){{2}}{_VALUE}(\d+)')
_TIME_WITH_EXPONENT = re.compile(r"(?m)^(\s*xm(?:in|ax) ?= ?)(\d[\d.]*[eE][-+]?\d\d?)\s*$")
# A forced aligner's tiers: "words", or "Mother - words".
_BY_WORD = re.compile(r"(?i)(?<![a-z])words?$")


def read_textgrid(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    tiers = _parse(text, file.name)
    names = dict.fromkeys(tier["name"] for tier in tiers)
    intervals = [tier for tier in tiers if tier["class"] == "IntervalTier"]
    candidates = [tier["name"] for tier in intervals]
    by_utterance = [name for name in candidates if not _BY_WORD.search(name)]
    chosen = choose_tiers(names, candidates, by_utterance, file.name, options, log)
    if not options.tiers and (by_word := next(filter(_BY_WORD.search, chosen), None)):
        labels = [entry[2] for tier in intervals if tier["name"] == by_word for entry in tier["entries"]]
        if not any(" " in label.strip() for label in labels):
            raise InputError(
                f"{file.name}: each interval of '{by_word}' is one word, and would become an utterance. "
                f"Add a tier of utterances, or pass --tier '{by_word}' if they are."
            )
    annotations, position, line = [], 0, 1
    for tier in intervals:
        for start, end, label in tier["entries"]:
            if label and (found := text.find(label.replace('"', '""') + '"', position)) >= 0:
                position, line = found + 1, line + text.count("\n", position, found)
            if label and tier["name"] in chosen:
                annotations.append(Annotation(tier["name"], "", line, label, start, end))
    yield from tier_records(file, annotations, options, log)


def _parse(text: str, name: str) -> list[dict[str, Any]]:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    # praatio counts on Praat's own blank lines and last line end, and reads no exponents.
    plain = _TIME_WITH_EXPONENT.sub(lambda time: f"{time[1]}{float(time[2]):f}", text)
    lines = [line.rstrip() for line in plain.split("\n") if line.strip()]
    try:
        tiers = parseTextgridStr("\n".join([*lines[:2], "", *lines[2:], ""]), includeEmptyIntervals=True)[
            "tiers"
        ]
        intervals = [tier for tier in tiers if tier["class"] == "IntervalTier"]
        for tier in intervals:
            tier["entries"] = [
                (round(float(a), 4), round(float(b), 4), label) for a, b, label in tier["entries"]
            ]
    except (PraatioException, ValueError, IndexError, KeyError, AttributeError):
        raise InputError(f"{name}: not a whole TextGrid. Save it again from Praat, as a text file.") from None
    # It is silent about a file that is cut short.
    stated = [*_TIER_COUNT.findall(text)[:1], *_INTERVAL_COUNT.findall(text)]
    if list(map(int, stated)) != [len(tiers), *(len(tier["entries"]) for tier in intervals)]:
        raise InputError(f"{name}: cut short, or it has other tiers or intervals than it states. Restore it.")
    return tiers
