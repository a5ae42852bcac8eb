"""Suites of minimal pairs, from a file, a folder or Python. A table and JSON use the same column names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, get_args

from jaxchild.data.column_names import PAIR_TABLES
from jaxchild.data.table_file import Cells, Columns, TableFile, headers_for
from jaxchild.data.text import filled_lines, parse_json, tidy_text
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation import pair_files
from jaxchild.evaluation.pair_files import First, Pair, phenomenon_of, unmarked

# What R, pandas and spreadsheets write in an empty cell. In lower case, "na" and "nan" are words.
NO_VALUE = frozenset(("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "NULL"))
_SUFFIXES = (".txt", ".jsonl", ".csv", ".tsv", ".xlsx")
_CLAMS_LINE = re.compile(r'(?im)^ *"?(?:true|false)"? *[\t,;]|[\t,;] *"?(?:true|false)"? *$')
_CHARACTERS_SAMPLED = 20_000
# The columns that a `Pair` is made of. Every other one is kept as the user's own.
_PARTS = ("phenomenon", "paradigm", "grammatical", "ungrammatical", "ending", "sentence", "label")
# The columns that name a pair's phenomenon and paradigm, and those that stand in where they are lacking.
_NAMES, _OTHER_NAMES = ("phenomenon", "paradigm", "uid"), ("category", "subtype")
# BLiMP's own fields, which number and classify its pairs, and repeat the sentences in pieces.
_BLIMP_FIELDS = "UID|pairID|field|simple_LM_method|lexically_identical|dependency_length|crucial_item"
_BLIMP_BOOKKEEPING = re.compile(f"{_BLIMP_FIELDS}|(?:one|two)_prefix_.+")
_GOOD_LABELS = ("1", "1.0", "true", "yes", "good", "grammatical", "acceptable")
_BAD_LABELS = ("0", "0.0", "false", "no", "bad", "ungrammatical", "unacceptable")


@dataclass(frozen=True)
class Suite:
    """Minimal pairs as text.

    Attributes:
        name: What tables and figures call the suite.
        pairs: Each has a `phenomenon`, a `paradigm`, and its `grammatical` and `ungrammatical` sentence.
        layout: How its files are laid out: `zorro`, `blimp`, `clams` or `table`.
        columns: The other columns of its table, or fields of its JSON, by header, with a value for each pair.
            A column in which a pair's two rows differ becomes NAME_grammatical and NAME_ungrammatical.
    """

    name: str
    pairs: tuple[Pair, ...] = field(repr=False)
    layout: str = "table"
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False, hash=False)

    @classmethod
    def from_paradigms(cls, name: str, paradigms: Mapping[str, Iterable[Sequence[str]]]) -> "Suite":
        """Return a suite called `name`, from {"phenomenon-paradigm": [(grammatical, ungrammatical), ...]}.

        Example:
            >>> Suite.from_paradigms("own", {"agreement-simple": [("he runs", "he run")]}).pairs[0].phenomenon
            'agreement'
        """
        pairs = (
            Pair(phenomenon_of(key), key, *unmarked(good, bad, key))
            for key, items in paradigms.items()
            for good, bad in items
        )
        return cls(name, tuple(pairs))


class _Row(NamedTuple):
    """`place` is the file and line. `cells` go by what they hold, and the user's `own` columns by header."""

    place: str
    sheet: str
    cells: Cells
    own: Cells


# A pair's first row, which names its paradigm, and the rows of its grammatical and ungrammatical sentences.
_PairRows = tuple[_Row, _Row, _Row]


def read_suite(path: str | os.PathLike[str], first: First | None = None) -> Suite:
    """Return the minimal pairs in lines of text, JSON or a table, such as those of Zorro, BLiMP and CLAMS.

    `path` is one file, or a folder of files in one layout, and names the suite. `first` says which sentence
    of each pair comes first, "grammatical" or "ungrammatical". A file is refused without it, unless a header,
    a label or a star says, or the file is a published one that we know.

    Example:
        >>> read_suite("pairs.csv").pairs[0].grammatical  # from the columns grammatical and ungrammatical
        'the dog runs .'
    """
    path = Path(path)
    if first not in (None, *get_args(First)):
        raise unknown_name("first sentence", str(first), get_args(First))
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a file or a folder of minimal pairs.")
    candidates = sorted(path.iterdir()) if path.is_dir() else [path]
    files = [file for file in candidates if file.suffix.lower() in _SUFFIXES and file.is_file()]
    # Beside other files, a .json is likelier to describe the suite than to hold pairs.
    files = files or [file for file in candidates if file.suffix.lower() == ".json"]
    if path.is_dir():
        files = [file for file in files if not file.name.lower().startswith((".", "~$", "readme", "license"))]
    if not files:
        published = "Zorro's or CLAMS's .txt files, BLiMP's .jsonl files"
        table = "a table (.csv, .tsv, .xlsx) with the columns 'grammatical' and 'ungrammatical'"
        raise InputError(f"{path} holds no minimal pairs. Give {published}, or {table}.")
    opened = list(map(TableFile, files))
    layouts = {_layout_of(file): file.path.name for file in opened}
    if len(layouts) > 1:
        mixed = " and ".join(layouts.values())
        raise InputError(f"{path} mixes layouts ({mixed}). Keep each suite in a folder of its own.")
    (layout,) = layouts
    pairs: list[Pair] = []
    # By a pair's index, the user's own cells beside its grammatical and its ungrammatical sentence.
    own: dict[int, tuple[Cells, Cells]] = {}
    while opened:
        file = opened.pop(0)
        columns = _columns_of(file) if layout == "table" else None
        if columns or layout == "blimp":
            rows = _paired(_table_rows(file, columns) if columns else list(_json_rows(file)))
            found = list(_pairs(rows, file.path.stem, is_alone=len(files) == 1))
            numbered = enumerate(rows, len(pairs))
            own |= {index: (good.own, bad.own) for index, (_, good, bad) in numbered if good.own or bad.own}
        else:
            read = pair_files.read_zorro if layout == "zorro" else pair_files.read_without_header
            found = list(pair_files.read_clams(file) if layout == "clams" else read(file, first))
        if not found:
            raise InputError(f"{file.path} is empty. Restore it, or delete it.")
        pairs += found
    name = path.resolve().name if path.is_dir() else path.stem
    return Suite(name, tuple(pairs), layout, _own_columns(pairs, own))


def _layout_of(file: TableFile) -> str:
    suffix = file.path.suffix.lower()
    if suffix in (".jsonl", ".json"):
        return "blimp"
    lines = [line.strip() for line in file.text[:_CHARACTERS_SAMPLED].split("\n") if line.strip("\t,; ")]
    is_clams = 2 * sum(_CLAMS_LINE.search(line) is not None for line in lines) > len(lines)
    # A file of True and False lines is in CLAMS's layout even under a header of two columns.
    if _columns_of(file) and not (is_clams and len(re.split("[\t,;]", lines[0])) == 2):
        return "table"
    if is_clams:
        return "clams"
    # Excel saves tab-separated tables as .txt.
    return "table" if suffix != ".txt" or 2 * sum("\t" in line for line in lines) > len(lines) else "zorro"


def _columns_of(file: TableFile) -> tuple[Columns, Columns] | None:
    """The needed and the optional columns of the first kind of table that the file's header fits."""
    # One search for any known name quickly rules out most files that have no header.
    known = [name for needed, _ in PAIR_TABLES for names in needed.values() for name in names]
    if not file.has_header({"any": known}):
        return None
    return next((columns for columns in PAIR_TABLES if file.has_header(columns[0])), None)


def _table_rows(file: TableFile, columns: tuple[Columns, Columns]) -> list[_Row]:
    rows = zip(file.entries(*columns), file.other_columns(*columns, used=_PARTS), strict=True)
    return [_Row(entry.place, entry.sheet, entry.cells, own) for entry, own in rows]


def _json_rows(file: TableFile) -> Iterator[_Row]:
    name = str(file.path)
    records: Iterable[tuple[str, Any]]
    if file.path.suffix.lower() == ".json" and file.text.lstrip().startswith("["):
        entries = enumerate(parse_json(file.text, name), 1)
        records = ((f"{name}: entry {number}", record) for number, record in entries)
    else:
        lines = filled_lines(file.text, name)
        records = ((f"{name}:{number}", parse_json(line, name, number)) for number, line in lines)
    for place, record in records:
        known, own = _fields_among(tuple(record)) if isinstance(record, dict) else ({}, {})
        cells = _single_values(record, known)
        if not known or len(cells) < len(known):
            fields = "text under 'sentence_good' and 'sentence_bad', and any 'paradigm' or 'phenomenon'"
            raise InputError(f"{place}: each line must be one JSON object, with {fields}. Mend or delete it.")
        yield _Row(place, "", cells, _single_values(record, own) if own else {})


def _single_values(record: Any, fields: Mapping[str, str]) -> dict[str, str]:
    """The text of each field, under its key. A field that holds a list or an object is left out."""
    return {
        key: "" if value is None else tidy_text(str(value))
        for key, name in fields.items()
        if type(value := record[name]) not in (list, dict)
    }


@cache
def _fields_among(fields: tuple[str, ...]) -> tuple[dict[str, str], dict[str, str]]:
    """The fields that the reader knows, by what they hold, and the user's own, by name."""
    for needed, optional in PAIR_TABLES:
        found = headers_for(needed | optional, fields)
        if found.keys() >= needed.keys():
            taken = {name for key, name in found.items() if key in _PARTS}
            if "simple_LM_method" in fields:
                taken.update(filter(_BLIMP_BOOKKEEPING.fullmatch, fields))
            return found, {name: name for name in fields if name not in taken}
    return {}, {}


def _paired(rows: Sequence[_Row]) -> list[_PairRows]:
    """Join, two by two, the rows that hold one labelled sentence each."""
    if not any("label" in row.cells for row in rows):
        return [(row, row, row) for row in rows]
    # The rows of one item belong together, wherever they stand.
    items: dict[object, list[_Row]] = defaultdict(list)
    for number, row in enumerate(rows):
        item, *groups = map(row.cells.get, ("item", *_NAMES))
        items[number if (item or "") in NO_VALUE else (row.sheet, item, *groups)].append(row)
    remaining, paired = chain.from_iterable(items.values()), []
    for row in remaining:
        if "label" not in row.cells:
            paired.append((row, row, row))
            continue
        is_good, partner = _is_grammatical(row), next(remaining, None)
        if partner is None or _is_grammatical(partner) == is_good:
            cure = "Give each pair two rows in a row, labelled 1 and 0."
            raise InputError(f"{row.place}: this line has no partner. {cure}")
        paired.append((row, row, partner) if is_good else (row, partner, row))
    return paired


def _is_grammatical(row: _Row) -> bool:
    if (label := row.cells.get("label", "").lower()) not in _GOOD_LABELS + _BAD_LABELS:
        raise InputError(f"{row.place}: the label is '{label}'. Write 1 for grammatical, and 0 for not.")
    return label in _GOOD_LABELS


def _pairs(rows: Sequence[_PairRows], stem: str, is_alone: bool) -> Iterator[Pair]:
    """`is_alone` is false for one of a folder's several files, each of which is then a paradigm."""
    keys = _grouping_columns(rows)
    groups = [(row.sheet, *map(row.cells.get, keys)) for row, _, _ in rows]
    # A large file has few groups, so each is named and checked only once.
    examples: dict[tuple[str | None, ...], _Row] = {}
    for group, (row, _, _) in zip(groups, rows, strict=True):
        examples.setdefault(group, row)
    names = dict(zip(examples, _group_names(list(examples.values()), keys, stem, is_alone), strict=True))
    for group, (_, good, bad) in zip(groups, rows, strict=True):
        sentences = _sentence(good, "grammatical"), _sentence(bad, "ungrammatical")
        yield Pair(*names[group], *unmarked(*sentences, good.place))


def _sentence(row: _Row, key: str) -> str:
    cells = row.cells
    text = _required(cells[key] if key in cells else cells["sentence"], key, row.place)
    return f"{text} {_required(cells['ending'], 'ending', row.place)}" if "ending" in cells else text


def _required(cell: str, key: str, place: str) -> str:
    if cell in NO_VALUE:
        raise InputError(f"{place}: '{key}' is missing. Fill it in, or delete the row.")
    return cell


def _grouping_columns(rows: Sequence[_PairRows]) -> list[str]:
    """The columns that name phenomena or paradigms in this file."""
    ignored = set()
    # BLiMP's UID and RuBLiMP's PID name a paradigm. In other files such a column numbers the pairs.
    ids = [row.cells.get("uid", "") for row, _, _ in rows]
    if len(set(ids)) == len(ids) > 1 and all(each[-1:].isdigit() for each in ids):
        ignored.add("uid")
    for key in _OTHER_NAMES:
        # Such a column may be empty, or be a condition that tells a pair's two sentences apart.
        values = [good.cells.get(key, "") for _, good, _ in rows]
        if NO_VALUE.issuperset(values) or values != [bad.cells.get(key, "") for _, _, bad in rows]:
            ignored.add(key)
    return [key for key in _NAMES + _OTHER_NAMES if key not in ignored]


def _group_names(rows: list[_Row], keys: list[str], stem: str, is_alone: bool) -> Iterator[tuple[str, str]]:
    """Each row's phenomenon and paradigm. Where `keys` do not give one, the sheet or the file names it."""
    labels = [{key: row.cells[key] for key in keys if key in row.cells} for row in rows]
    phenomena_of: dict[str, set[str | None]] = defaultdict(set)
    for label in labels:
        phenomena_of[label.get("subtype", "")].add(label.get("phenomenon", label.get("category")))
    spellings: dict[tuple[str, str], str] = {}
    for row, label in zip(rows, labels, strict=True):
        phenomenon = label.get("phenomenon", label.get("category"))
        paradigm = label.get("paradigm", label.get("uid"))
        if paradigm is None and (subtype := label.get("subtype")) is not None:
            # A name such as "short" may serve in several files, sheets or phenomena, so put theirs before it.
            source = row.sheet or ("" if is_alone else stem)
            parts = [source, phenomenon if len(phenomena_of[subtype]) > 1 else ""]
            paradigm = "-".join(filter(None, [*parts, _required(subtype, "paradigm", row.place)]))
        for key, name in (("paradigm", paradigm), ("phenomenon", phenomenon)):
            if name is None:
                continue
            # A typing slip would make a new paradigm, which would weigh as much as any other.
            plain = unicodedata.normalize("NFKC", _required(name, key, row.place)).casefold()
            first = spellings.setdefault((key, re.sub(r"[\s_]", "", plain).rstrip(".")), name)
            if first != name:
                raise InputError(f"{row.place}: the {key} '{name}' was '{first}' above. Use one spelling.")
        # BLiMP's twelve phenomena count this label's two paradigms under argument structure.
        phenomenon = "argument_structure" if phenomenon == "s-selection" else phenomenon
        paradigm = paradigm or row.sheet or (phenomenon if is_alone and phenomenon else stem)
        yield phenomenon or paradigm, paradigm


def _own_columns(pairs: list[Pair], own: Mapping[int, Sequence[dict[str, str]]]) -> dict[str, Sequence[str]]:
    """Turn the user's own cells into columns. One that only repeats a part of the pairs is left out."""
    columns: dict[str, Sequence[str]] = {}
    cells = [own.get(index, ({}, {})) for index in range(len(pairs))] if own else []
    for name in dict.fromkeys(name for both in cells for side in both for name in side):
        good, bad = (tuple(both[side].get(name, "") for both in cells) for side in (0, 1))
        split = {f"{name}_grammatical": good, f"{name}_ungrammatical": bad}
        columns |= {name: good} if good == bad else split
    parts = list(zip(*pairs, strict=True)) if columns else []
    return {name: values for name, values in columns.items() if values not in parts}
