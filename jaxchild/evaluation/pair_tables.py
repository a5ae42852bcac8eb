"""Minimal pairs under named columns, which are the same for a table and for JSON."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import product
from typing import Any

from jaxchild.data.column_names import PAIR_TABLES
from jaxchild.data.table_file import Columns, TableFile
from jaxchild.data.tables import column_key
from jaxchild.data.text import numbered_lines, parse_json, tidy_text
from jaxchild.errors import InputError
from jaxchild.evaluation.pair_text import NO_VALUE, Pair, unmarked

# A row's file and line, its sheet, and its cells by what they hold.
_Row = tuple[str, str, dict[str, str]]
_LOOSE_GROUPS = ("category", "subtype")
_IS_GRAMMATICAL = dict.fromkeys(("1", "1.0", "true", "yes", "good", "grammatical", "acceptable"), True) | (
    dict.fromkeys(("0", "0.0", "false", "no", "bad", "ungrammatical", "unacceptable"), False)
)


def columns_of(file: TableFile) -> tuple[Columns, Columns] | None:
    """The needed and the optional columns of the first kind of table that the file's header fits."""
    # One search for any of the names is enough for most files that have no header.
    if not file.has_header(
        {"any": [name for needed, _ in PAIR_TABLES for names in needed.values() for name in names]}
    ):
        return None
    return next((columns for columns in PAIR_TABLES if file.has_header(columns[0])), None)


def read_pair_table(file: TableFile, is_alone: bool) -> Iterator[Pair]:
    columns = columns_of(file)
    assert columns is not None
    rows = ((place, sheet, cells) for place, _, sheet, cells in file.entries(*columns))
    return _pairs(rows, file.path.stem, is_alone)


def read_json_pairs(file: TableFile, is_alone: bool) -> Iterator[Pair]:
    name = str(file.path)
    records: Iterable[tuple[str, Any]]
    if file.path.suffix.lower() == ".json" and file.text.lstrip().startswith("["):
        records = (
            (f"{name}: entry {place}", each) for place, each in enumerate(parse_json(file.text, name), 1)
        )
    else:
        lines = ((number, line) for number, line in numbered_lines(file.text, name) if line.strip())
        records = ((f"{name}:{number}", parse_json(line, name, number)) for number, line in lines)
    return _pairs(
        ((place, "", _json_cells(record, place)) for place, record in records), file.path.stem, is_alone
    )


def _json_cells(record: Any, place: str) -> dict[str, str]:
    fields = _fields_among(tuple(record)) if isinstance(record, dict) else {}
    if not fields or any(isinstance(record[field], list | dict) for field in fields.values()):
        raise InputError(
            f"{place}: each line must be one JSON object, with text under 'sentence_good' and "
            "'sentence_bad', and any 'paradigm' or 'phenomenon'. Mend or delete the line."
        )
    return {
        key: "" if record[field] is None else tidy_text(str(record[field])) for key, field in fields.items()
    }


@cache
def _fields_among(fields: tuple[str, ...]) -> dict[str, str]:
    written = {column_key(field).replace("_", ""): field for field in fields}
    for needed, optional in PAIR_TABLES:
        found = {
            key: next(filter(None, (written.get(name.replace("_", "")) for name in names)), "")
            for key, names in (needed | optional).items()
        }
        if all(found[key] for key in needed):
            return {key: field for key, field in found.items() if field}
    return {}


def _pairs(rows: Iterable[_Row], stem: str, is_alone: bool) -> Iterator[Pair]:
    spellings: dict[tuple[str, str], str] = {}
    paired = _paired(rows)
    # BLiMP's UID and RuBLiMP's PID name a paradigm. In other files such a column numbers the pairs.
    ids = [cells.get("uid", "") for _, _, cells in paired]
    numbers_pairs = len(set(ids)) == len(ids) > 1 and all(each[-1:].isdigit() for each in ids)
    owners: dict[str, set[str | None]] = defaultdict(set)
    for _, _, cells in paired:
        if (category := cells.pop("category", None)) is not None:
            cells.setdefault("phenomenon", category)
        owners[cells.get("subtype", "")].add(cells.get("phenomenon"))
    for place, sheet, cells in paired:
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
        yield Pair(phenomenon or paradigm, paradigm, *sentences)


@cache
def _plain(name: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold()).rstrip(".")


def _paired(rows: Iterable[_Row]) -> list[_Row]:
    """Join, two by two, the rows that hold one labelled sentence each."""
    remaining, paired, no_groups = iter(_by_item(rows)), [], set[str]()
    for place, sheet, cells in remaining:
        if "label" in cells:
            is_good, partner = _verdict(cells, place), next(remaining, None)
            if partner is None or _verdict(partner[2], partner[0]) == is_good:
                raise InputError(
                    f"{place}: this line has no partner. Give each pair two rows in a row, labelled 1 and 0."
                )
            sentences = [cells.pop("sentence"), partner[2]["sentence"]]
            cells["grammatical"], cells["ungrammatical"] = sentences if is_good else sentences[::-1]
            # A condition may only tell a pair's two sentences apart.
            no_groups |= {name for name in _LOOSE_GROUPS if cells.get(name) != partner[2].get(name)}
        paired.append((place, sheet, cells))
    no_groups |= {name for name in _LOOSE_GROUPS if all(row[2].get(name, "") in NO_VALUE for row in paired)}
    for (_, _, cells), name in product(paired, no_groups):
        cells.pop(name, None)
    return paired


def _by_item(rows: Iterable[_Row]) -> list[_Row]:
    """Bring together the rows that name one item, wherever they stand."""
    groups: dict[object, list[_Row]] = {}
    for number, (place, sheet, cells) in enumerate(rows):
        item = cells.pop("item", "")
        names = (cells.get(name) for name in ("phenomenon", "paradigm", "uid"))
        key = number if item in NO_VALUE else (sheet, item, *names)
        groups.setdefault(key, []).append((place, sheet, cells))
    return [row for group in groups.values() for row in group]


def _verdict(cells: Mapping[str, str], place: str) -> bool:
    if (label := cells["label"].lower()) not in _IS_GRAMMATICAL:
        raise InputError(
            f"{place}: the label is '{label}'. Write 1 for a grammatical sentence, and 0 for the other."
        )
    return _IS_GRAMMATICAL[label]
