"""ELAN's delimited export, which has no header: a tier, perhaps a participant, times and the annotation."""

import re
from collections.abc import Iterator
from itertools import takewhile
from statistics import mode, multimode

from data_pipelines.options import SECONDS_PER, Options
from data_pipelines.readers.cells import clock_seconds, is_number
from data_pipelines.readers.labels import is_person
from data_pipelines.readers.sources import SourceFile
from data_pipelines.readers.tiers import Annotation, choose_tiers, tier_records
from data_pipelines.records import Log, Record
from jaxchild.data.tables import Header, Row, split_rows
from jaxchild.errors import InputError

_NAME = r' *"?[^\W\d][^\t,;"\n]{0,80}"? *'
_TIME = r' *"?\d(?:(?!\1)[\d:.,eE+-]){0,20}"? *'
_ROW = re.compile(rf'(?m)^{_NAME}([\t,;])(?:(?:{_NAME}|"")?\1)?{_TIME}\1{_TIME}\1')


def is_elan_export(head: str) -> bool:
    return 2 * len(_ROW.findall(head)) > sum(bool(line.strip("\t,; ")) for line in head.split("\n"))


def read_elan_export(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    if (found := _ROW.search(text)) is None:
        raise InputError(
            f"{file.name}: no row is a tier, its times and an annotation. Give ELAN's .eaf file."
        )
    rows = split_rows(text, file.name, Header(found[1], 0, 4), log.report)
    # ELAN can list the media files above the rows, after a #.
    kept = [
        row for row in rows if sum(map(bool, row.cells)) > 2 and not row.broken and row.cells[0][:1] != "#"
    ]
    annotations = list(_annotations(kept, file.name, options, log)) if kept else []
    tiers = dict.fromkeys(annotation.tier for annotation in annotations)
    named = {each.tier for each in annotations if each.participant}
    named |= set(filter(is_person, tiers)) if named else set()
    # The export does not say which tiers depend on others. By convention, xds@FA1 depends on FA1.
    candidates = [tier for tier in tiers if "@" not in tier or tier.partition("@")[2] not in tiers]
    chosen = choose_tiers(tiers, candidates, named, file.name, options, log)
    yield from tier_records(file, [each for each in annotations if each.tier in chosen], options, log)


def _annotations(rows: list[Row], name: str, options: Options, log: Log) -> Iterator[Annotation]:
    first = mode(1 if _is_time(row.cells[1]) else 2 for row in rows)
    count = max(2, min(multimode(_count_times(row, first) for row in rows)))
    forms = [_column_form(rows, place) for place in range(first, first + count)]
    # Each of the start, the end and the duration comes in every form that the user ticked.
    places = (first, first + min(len(set(forms)), count // 2))
    for line, cells, _ in rows:
        if len(cells) <= first + count or not any(map(_is_time, cells[first : first + count])):
            log.damaged(name, line, "not a tier, its times and an annotation.", "The row is left out.")
            continue
        start, end = (_seconds(cells[place], forms[0], options) for place in places)
        if start is None or end is None:
            log.damaged(name, line, "the start or the end is not a time.", "The text is kept without it.")
        yield Annotation(cells[0], cells[1] if first == 2 else "", line, cells[first + count], start, end)


def _is_time(cell: str) -> bool:
    return is_number(cell) or clock_seconds(cell) is not None


def _count_times(row: Row, first: int) -> int:
    """The last cell is the annotation, even if it is a number."""
    return len(list(takewhile(_is_time, row.cells[first:-1])))


def _column_form(rows: list[Row], place: int) -> str:
    cells = "".join(cell for row in rows for cell in row.cells[place : place + 1] if _is_time(cell))
    return "clock" if ":" in cells else "ms" if cells.isdecimal() else "s"


def _seconds(cell: str, form: str, options: Options) -> float | None:
    if form in SECONDS_PER and is_number(cell):
        return round(float(cell.replace(",", ".")) * SECONDS_PER[options.time_unit or form], 4)
    return clock_seconds(cell)
