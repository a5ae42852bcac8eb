"""Minimal pairs under named columns, which are the same for a table and for JSON."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from jaxchild.data.column_names import PAIR_TABLES
from jaxchild.data.table_file import Columns, TableFile
from jaxchild.data.tables import column_key
from jaxchild.data.text import numbered_lines, parse_json, tidy_text
from jaxchild.errors import InputError
from jaxchild.evaluation.pair_text import NO_VALUE, Pair, PairRecord, unmarked

# What a `Pair` is made of. Every other column is kept as the user's own.
_PARTS = ("phenomenon", "paradigm", "grammatical", "ungrammatical", "ending", "sentence", "label")
# BLiMP numbers its pairs, says how they may be scored, and repeats the sentences in pieces.
_BLIMP_BOOKKEEPING = re.compile(r"UID|pairID|simple_LM_method|lexically_identical|(?:one|two)_prefix_\w+")
_LOOSE_GROUPS = ("category", "subtype")
_IS_GRAMMATICAL = dict.fromkeys(("1", "1.0", "true", "yes", "good", "grammatical", "acceptable"), True) | (
    dict.fromkeys(("0", "0.0", "false", "no", "bad", "ungrammatical", "unacceptable"), False)
)


class _Row(NamedTuple):
    """`place` is the file and line. `cells` go by what they hold, and the user's `own` columns by header."""

    place: str
    sheet: str
    cells: dict[str, str]
    own: dict[str, str]


def columns_of(file: TableFile) -> tuple[Columns, Columns] | None:
    """The needed and the optional columns of the first kind of table that the file's header fits."""
    # One search for any of the names is enough for most files that have no header.
    if not file.has_header(
        {"any": [name for needed, _ in PAIR_TABLES for names in needed.values() for name in names]}
    ):
        return None
    return next((columns for columns in PAIR_TABLES if file.has_header(columns[0])), None)


def read_pair_table(file: TableFile, is_alone: bool) -> Iterator[PairRecord]:
    columns = columns_of(file)
    assert columns is not None
    entries = zip(file.entries(*columns), other_columns(file, *columns, used=_PARTS), strict=True)
    rows = (_Row(entry.place, entry.sheet, entry.cells, own) for entry, own in entries)
    return _pairs(rows, file.path.stem, is_alone)


def other_columns(
    file: TableFile, needed: Columns, optional: Columns, used: Container[str]
) -> Iterator[dict[str, str]]:
    """For each of `file.entries`, its cells by header, without the columns that stand for a `used` key."""
    for table in file.tables(needed, optional)[0]:
        titles = list(map(tidy_text, table.titles))
        taken = {title for key, title in _headers_for({**needed, **optional}, titles).items() if key in used}
        places = {}
        for place, title in enumerate(titles):
            if title and title not in taken:
                earlier = titles[:place].count(title)
                places[f"{title}.{earlier}" if earlier else title] = place  # as R names a second one
        for row in table.rows:
            cells = row.cells + [""] * (len(titles) - len(row.cells))
            yield {title: tidy_text(cells[place]) for title, place in places.items()}


def _headers_for(columns: Columns, headers: Iterable[str]) -> dict[str, str]:
    """For each key of `columns` that one of the headers stands for, that header."""
    written = {column_key(header).replace("_", ""): header for header in headers}
    found = {key: [written.get(name.replace("_", "")) for name in names] for key, names in columns.items()}
    return {key: next(filter(None, each)) for key, each in found.items() if any(each)}


def read_json_pairs(file: TableFile, is_alone: bool) -> Iterator[PairRecord]:
    name = str(file.path)
    records: Iterable[tuple[str, Any]]
    if file.path.suffix.lower() == ".json" and file.text.lstrip().startswith("["):
        records = (
            (f"{name}: entry {place}", each) for place, each in enumerate(parse_json(file.text, name), 1)
        )
    else:
        lines = ((number, line) for number, line in numbered_lines(file.text, name) if line.strip())
        records = ((f"{name}:{number}", parse_json(line, name, number)) for number, line in lines)
    return _pairs((_json_row(record, place) for place, record in records), file.path.stem, is_alone)


def _json_row(record: Any, place: str) -> _Row:
    fields, others = _fields_among(tuple(record)) if isinstance(record, dict) else ({}, {})
    cells = _single_values(record, fields)
    if not fields or len(cells) < len(fields):
        raise InputError(
            f"{place}: each line must be one JSON object, with text under 'sentence_good' and "
            "'sentence_bad', and any 'paradigm' or 'phenomenon'. Mend or delete the line."
        )
    return _Row(place, "", cells, _single_values(record, others))


def _single_values(record: Any, fields: Mapping[str, str]) -> dict[str, str]:
    """The text of each field, under its key. A field that holds a list or an object is left out."""
    return {
        key: "" if value is None else tidy_text(str(value))
        for key, field in fields.items()
        if not isinstance(value := record[field], (list, dict))
    }


@cache
def _fields_among(fields: tuple[str, ...]) -> tuple[dict[str, str], dict[str, str]]:
    """The fields that the reader knows, by what they hold, and the user's own, by name."""
    for needed, optional in PAIR_TABLES:
        found = _headers_for(needed | optional, fields)
        if found.keys() >= needed.keys():
            taken = {field for key, field in found.items() if key in _PARTS}
            if "simple_LM_method" in fields:
                taken.update(filter(_BLIMP_BOOKKEEPING.fullmatch, fields))
            return found, {field: field for field in fields if field not in taken}
    return {}, {}


def _pairs(rows: Iterable[_Row], stem: str, is_alone: bool) -> Iterator[PairRecord]:
    spellings: dict[tuple[str, str], str] = {}
    paired = _paired(rows)
    # BLiMP's UID and RuBLiMP's PID name a paradigm. In other files such a column numbers the pairs.
    ids = [row.cells.get("uid", "") for row, _ in paired]
    numbers_pairs = len(set(ids)) == len(ids) > 1 and all(each[-1:].isdigit() for each in ids)
    owners: dict[str, set[str | None]] = defaultdict(set)
    for (_, _, cells, _), _ in paired:
        if (category := cells.pop("category", None)) is not None:
            cells.setdefault("phenomenon", category)
        owners[cells.get("subtype", "")].add(cells.get("phenomenon"))
    for (place, sheet, cells, of_good), of_bad in paired:
        cells.pop("rublimp", None)
        if (uid := cells.pop("uid", None)) is not None and not numbers_pairs:
            cells.setdefault("paradigm", uid)
        if (subtype := cells.pop("subtype", None)) is not None:
            # A name such as "short" may serve in several files, sheets or phenomena.
            shared = cells.get("phenomenon") if len(owners[subtype]) > 1 else ""
            within = [] if subtype in NO_VALUE else [sheet or ("" if is_alone else stem), shared]
            cells.setdefault("paradigm", "-".join(filter(None, [*within, subtype])))
        for name, cell in cells.items():
            if cell in NO_VALUE:
                raise InputError(f"{place}: '{name}' is missing. Fill it in, or delete the row.")
            # A slip would make a new paradigm, which would weigh as much in the total as any other.
            if (
                name in ("paradigm", "phenomenon")
                and (first := spellings.setdefault((name, _plain(cell)), cell)) != cell
            ):
                raise InputError(f"{place}: the {name} '{cell}' was '{first}' above. Use one spelling.")
        phenomenon = cells.get("phenomenon")
        # BLiMP's twelve phenomena count this label's two paradigms under argument structure.
        phenomenon = "argument_structure" if phenomenon == "s-selection" else phenomenon
        paradigm = cells.get("paradigm") or sheet or (phenomenon if is_alone and phenomenon else stem)
        ending = f" {cells['ending']}" if "ending" in cells else ""
        sentences = unmarked(cells["grammatical"] + ending, cells["ungrammatical"] + ending, place)
        yield PairRecord(Pair(phenomenon or paradigm, paradigm, *sentences), of_good, of_bad)


@cache
def _plain(name: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold()).rstrip(".")


def _paired(rows: Iterable[_Row]) -> list[tuple[_Row, dict[str, str]]]:
    """Join, two by two, the rows that hold one labelled sentence each.

    Returns each pair's row, with the grammatical sentence's own columns, and those of the other sentence.
    """
    remaining, paired, no_groups = iter(_by_item(rows)), [], set[str]()
    for row in remaining:
        cells, bad = row.cells, row
        if "label" in cells:
            is_good, partner = _verdict(cells, row.place), next(remaining, None)
            if partner is None or _verdict(partner.cells, partner.place) == is_good:
                raise InputError(
                    f"{row.place}: this line has no partner. Give each pair two rows in a row, labelled 1 "
                    "and 0."
                )
            good, bad = (row, partner) if is_good else (partner, row)
            cells.update(grammatical=good.cells.pop("sentence"), ungrammatical=bad.cells.pop("sentence"))
            # A condition may only tell a pair's two sentences apart.
            no_groups |= {name for name in _LOOSE_GROUPS if cells.get(name) != partner.cells.get(name)}
            row = row._replace(own=good.own)
        paired.append((row, bad.own))
    no_groups |= {
        name for name in _LOOSE_GROUPS if all(row.cells.get(name, "") in NO_VALUE for row, _ in paired)
    }
    for (row, _), name in product(paired, no_groups):
        row.cells.pop(name, None)
    return paired


def _by_item(rows: Iterable[_Row]) -> list[_Row]:
    """Bring together the rows that name one item, wherever they stand."""
    groups: dict[object, list[_Row]] = defaultdict(list)
    for number, row in enumerate(rows):
        if (item := row.cells.pop("item", "")) in NO_VALUE:
            groups[number].append(row)
        else:
            groups[row.sheet, item, *map(row.cells.get, ("phenomenon", "paradigm", "uid"))].append(row)
    return [row for group in groups.values() for row in group]


def _verdict(cells: Mapping[str, str], place: str) -> bool:
    if (label := cells["label"].lower()) not in _IS_GRAMMATICAL:
        raise InputError(
            f"{place}: the label is '{label}'. Write 1 for a grammatical sentence, and 0 for the other."
        )
    return _IS_GRAMMATICAL[label]
