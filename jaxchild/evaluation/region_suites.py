"""Read suites of sentences in conditions and regions: SyntaxGym's JSON, or a table."""

import math
import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxchild.data.column_names import ITEM_COLUMNS, REGION_COLUMNS
from jaxchild.data.table_file import TableFile
from jaxchild.data.tables import column_key
from jaxchild.data.text import read_json, tidy_text
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation.formulas import Formula, parse_formula
from jaxchild.evaluation.suites import NO_VALUE

# How the surprisals of a region's tokens are combined.
METRICS: dict[str, Callable[[Any], Any]] = {
    "sum": math.fsum,
    "mean": np.mean,
    "median": np.median,
    "min": np.min,
    "max": np.max,
    "range": np.ptp,
}
WHOLE_SENTENCE = "*"
# Such as "2 verb", "Region 2", "r2" and "2a aux". A year or a date is no region's number.
_NUMBERED_COLUMN = re.compile(r"(?i)(?:region|reg|r)?[\W_]*(\d{1,3}[a-z]?)(?![/-]\d)(?:[\W_]+|$)(.*)")
_BOUNDARY = re.compile(r"[|｜]|(?<!\S)/(?!\S)")
# Lists for self-paced reading also use these. One counts as a boundary only if every sentence has it.
_OTHER_BOUNDARIES = "*/~#@^＊／"
# Bold type, or a linguist's judgement.
_STAR = re.compile(r"\*\*([^*]+)\*\*|(?<!\S)\*(?=\w)")
_BOLD = re.compile(r"^\*\*([^*]+)\*\*$")
_STYLE_TAG = re.compile(r"(?i)</?(?:b|i|u|em|strong)>")
_GAP = re.compile(r"[-–—_∅]+")
_NUMBER = re.compile(r"(?i)[-+]?\d[\d.,:/%e -]*|true|false")
# A word in the header of a column that describes a sentence, and is no part of it.
_NOTE = re.compile(r"(?:note|comment|remark)s?")
# More such words. They can also name a region, so they count only before or after the regions' columns.
_ABOUT = re.compile(
    r"(?:question|answer|correct|response|list|group|block|type|id|index|rating|norm|"
    r"frequency|freq|length|source|author|date|checked|status|experiment|label|gloss|translation|"
    r"description|grammatical|grammaticality|plausibility|option|choice)s?\d*"
)
_YES_OR_NO = re.compile(r"(?i)(?:yes|no|true|false|\w)\.?")
# A header that ends in one of these names a part of a sentence, as "question word" does.
_PART = re.compile(r"(?:word|phrase|tag|particle|marker|verb|noun|region)s?")
# The header of words that are read just before or after the sentence.
_BESIDE = re.compile(r"spill|continu|wrap|preamble|prefix|suffix|ending|^(?:context|answer|response)$")
_FILLER = "filler|fill|practi[cs]e|training|warm.?up|catch|distractor"
_NOT_AN_ITEM = re.compile(rf"(?i)(?!.*gap)(?:{_FILLER})s?(?:[\W_].*|\d+)?")


@dataclass(frozen=True)
class RegionSuite:
    """Each item has every condition, and each condition every region, though a region may be empty.

    `regions` maps each region's key (its number, or else its name) to its name. `sentences[item, condition]`
    maps the keys to their text, in the order spoken. `columns[header][item, condition]` has the table's other
    columns. Where a sentence has several rows, their different values are joined by "; ".
    """

    name: str
    items: tuple[str, ...] = field(repr=False)
    conditions: tuple[str, ...]
    regions: Mapping[str, str]
    sentences: Mapping[tuple[str, str], Mapping[str, str]] = field(repr=False)
    predictions: tuple[Formula, ...] = ()
    metric: str = "sum"
    columns: Mapping[str, Mapping[tuple[str, str], str]] = field(default_factory=dict, repr=False)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.items), len(self.conditions), len(self.regions)

    @property
    def cells(self) -> Iterator[tuple[str, str, str]]:
        """Each item, condition and region, in the order of an array of that `shape`."""
        return product(self.items, self.conditions, self.regions)

    def region_place(self, region: str) -> int:
        """The place in `regions` of the region with this key or name."""
        for labels in (self.regions.keys(), self.regions.values()):
            places = [place for place, label in enumerate(labels) if label.casefold() == region.casefold()]
            if len(places) == 1:
                return places[0]
        listed = ", ".join(f"{key} ({name})" if name != key else key for key, name in self.regions.items())
        raise InputError(f"Item {self.items[0]} has no single region '{region}'. Choose from: {listed}.")

    def condition_place(self, condition: str) -> int:
        for place, name in enumerate(self.conditions):
            if name.casefold() == condition.casefold():
                return place
        listed = ", ".join(self.conditions)
        raise InputError(f"Item {self.items[0]} has no condition '{condition}'. Choose from: {listed}.")


class _Entry(NamedTuple):
    """Some or all of one sentence's regions, each as its key and its text, with the user's `own` cells."""

    source: str
    item: str
    condition: str
    regions: Sequence[tuple[str, str]]
    own: Mapping[str, str]


def read_region_suite(path: str | os.PathLike[str]) -> RegionSuite:
    """Read SyntaxGym's JSON, or a table (.csv, .tsv, .xlsx) with the columns `item` and `condition`.

    A table gives its regions in a `sentence` column with | between them; or in numbered columns; or one to a
    row, under `region` and `text`. Each formula in its `prediction` column applies to every item.

    Example:
        item,condition,sentence,prediction
        1,match,the dog | is | here .,(2;%match%) < (2;%mismatch%)
        1,mismatch,the dog | are | here .,
    """
    path = Path(path)
    return _read_syntaxgym(path) if path.suffix.lower() == ".json" else _read_typed_table(path)


def plain_key(label: object) -> str:
    """The label as text. Spreadsheets save the number 2 as 2.0, 02 or 2E+00."""
    text = unicodedata.normalize("NFKC", tidy_text(str(label)))
    if re.fullmatch(r"\d(?:[.,]\d+)?[eE]\+0\d", text):
        text = str(float(text.replace(",", ".")))
    return re.sub(r"^0*(\d+)(?:[.,]0+)?$", r"\1", text)


def _read_syntaxgym(path: Path) -> RegionSuite:
    content = read_json(path)
    entries = []
    for place, item in enumerate(_member(content, "items", list, f"{path}: the suite"), 1):
        entry = f"{path}: entry {place} of 'items'"
        number = plain_key(_member(item, "item_number", int | float | str, entry))
        owner = f"{path}: item {number}"
        for condition in _member(item, "conditions", list, owner):
            name = tidy_text(_member(condition, "condition_name", str, f"{owner}: a condition"))
            for region in _member(condition, "regions", list, f"{owner}: the condition '{name}'"):
                part = f"{owner}: a region of '{name}'"
                key = plain_key(_member(region, "region_number", int | float | str, part))
                text = tidy_text(_member(region, "content", str, part))
                entries.append(_Entry(str(path), number, name, [(key, text)], {}))
    optional: dict[str, Any] = {"meta": {}, "region_meta": {}, "predictions": []}
    meta, names, predictions = (
        _member(optional | content, key, type(empty), f"{path}: the suite", may_be_empty=True)
        for key, empty in optional.items()
    )
    formulas = [
        (str(path), each if isinstance(each, str) else _member(each, "formula", str, f"{path}: a prediction"))
        for each in predictions
    ]
    if (metric := str(meta.get("metric", "sum")).strip().lower()) not in METRICS:
        raise InputError(f"{path}: {unknown_name('metric', metric, METRICS)}")
    return _suite(path, entries, {plain_key(key): str(name) for key, name in names.items()}, formulas, metric)


def _member(parent: object, key: str, kind: Any, owner: str, may_be_empty: bool = False) -> Any:
    value = parent.get(key) if isinstance(parent, dict) else None
    if not isinstance(value, kind) or (value == [] and not may_be_empty):
        wanted = {list: "a list", dict: "an object", str: "text"}.get(kind, "a number")
        raise InputError(f"{owner} needs {wanted} under '{key}', as in SyntaxGym's format.")
    return value


def _read_typed_table(path: Path) -> RegionSuite:
    rows, formulas, labels = {}, [], {"item": "", "condition": ""}
    file, own = TableFile(path), {}
    others = file.other_columns(ITEM_COLUMNS, REGION_COLUMNS, {*ITEM_COLUMNS, *REGION_COLUMNS} - {"type"})
    for source, _, _, written in file.entries(ITEM_COLUMNS, REGION_COLUMNS, others=True):
        own[source] = next(others)
        row = {column: _words(_STYLE_TAG.sub("", text).strip()) for column, text in written.items()}
        if formula := row.pop("prediction", ""):
            formulas.append((source, formula))
        if any(row.values()):
            # People write a label once, above the rows that it covers.
            row["condition"] = written["condition"]  # a condition may be called "NA" or "-"
            labels = {key: plain_key(row[key]) or above for key, above in labels.items()}
            rows[source] = row | labels
    rows = _experimental(path, rows)
    numbered = _region_columns(path, list(rows.values()))
    boundary = _boundary([row.get("text", "") for row in rows.values()])
    entries, names, seen = [], dict[str, str](), set()
    for source, row in rows.items():
        if missing := [key for key in labels if not row[key]]:
            raise InputError(f"{source}: '{missing[0]}' is missing. Fill it in.")
        item, condition = row["item"], row["condition"]
        regions = tuple(_regions_of_row(source, row, numbered, boundary))
        for key, name, _ in regions:
            names.setdefault(key, name)
        # The same row may stand in several of an experiment's lists. Its regions count once.
        is_new = (item, condition, regions) not in seen
        seen.add((item, condition, regions))
        texts = [(key, _checked_text(text, source)) for key, _, text in regions] if is_new else []
        cells = {header: cell for header, cell in own[source].items() if header not in numbered}
        entries.append(_Entry(source, item, condition, texts, cells))
    return _suite(path, entries, names, formulas, "sum")


def _words(text: str) -> str:
    """The text of a cell or a region, or nothing if it only marks a gap."""
    return "" if text in NO_VALUE or _GAP.fullmatch(text) else text


def _checked_text(text: str, source: str) -> str:
    if "*" in (text := _STAR.sub(r"\1", text)):
        raise InputError(f"{source}: '{text}' has a * in it. Put | between regions, and delete any other *.")
    return text


def _experimental(path: Path, rows: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """Leave out fillers and practice. A condition called "filler" is real if its item has others."""
    items = {row["item"] for row in rows.values() if not _NOT_AN_ITEM.fullmatch(row["condition"])}
    tested = {item for item in items if not _NOT_AN_ITEM.fullmatch(item)}
    fillers = {source for source, row in rows.items() if _NOT_AN_ITEM.fullmatch(row.get("type", ""))}
    kept = {source: row for source, row in rows.items() if row["item"] in tested and source not in fillers}
    if kept and (count := len(rows) - len(kept)):
        message = f"{path}: {count:,} rows are marked as fillers or practice, and are set aside."
        warnings.warn(message, stacklevel=4)
    # If no row is left, names such as "distractor_singular" are the experiment's own conditions.
    return kept or rows


def _region_columns(path: Path, rows: Sequence[Mapping[str, str]]) -> dict[str, tuple[str, str]]:
    """Return the key and name of each column that is a region. Refuse any other that may be one."""
    numbered, unclear, figures, described = {}, [], [], []
    columns = list(dict.fromkeys(column for row in rows for column in row))
    places = [place for place, column in enumerate(columns) if _NUMBERED_COLUMN.fullmatch(column)] or [0]
    has_question = any("question" in column_key(column) for column in columns)
    for place, column in enumerate(columns):
        header, found = column_key(column).split("_"), _NUMBERED_COLUMN.fullmatch(column)
        if (is_note := any(map(_NOTE.fullmatch, header))) and not found:
            continue
        texts = [text for row in rows if (text := row.get(column))]
        has_words = not all(map(_NUMBER.fullmatch, texts))
        is_about = any(map(_ABOUT.fullmatch, header)) and not places[0] < place < places[-1]
        is_about = is_about and not (has_words and _PART.fullmatch(header[-1]))
        # Without a column of questions, an "answer" of several words may be the last turn of a dialogue.
        if header in (["answer"], ["response"]) and not has_question:
            is_about = is_about and all(map(_YES_OR_NO.fullmatch, texts))
        if found and (has_words or not texts or not is_about):
            numbered[column] = (plain_key(found[1]).lower(), found[2])
            if texts and not has_words:
                figures.append(column)
            elif has_words and (is_about or is_note):
                described.append(column)
        elif has_words and not is_about and column not in (*ITEM_COLUMNS, "region", "region_name"):
            unclear.append(column)
    if not any(_letters(row.get(column, "")) for row in rows for column in numbered):
        if "text" in columns and "region" not in columns:
            _refuse_other_parts(path, rows, unclear)
        return {}
    in_order = sorted(numbered, key=lambda column: _number_of(numbered[column][0]))
    if doubtful := [column for column in figures if column in (in_order[0], in_order[-1])]:
        problem = f"the column '{doubtful[0]}' is numbered as a region, and holds only numbers."
        cure = "If they are part of the sentence, write them as words."
        raise InputError(f"{path}: {problem} {cure} If not, take the number out of its header.")
    # A column with the whole sentence shows whether the regions lack any of it.
    joined = ("".join(row.get(column, "") for column in in_order) for row in rows)
    is_whole = list(map(_letters, joined)) == [_letters(row.get("text", "")) for row in rows]
    if described and not is_whole:
        problem = f"the column '{described[0]}' is numbered as a region, and may only describe the sentence."
        cure = "If it is part of the sentence, end its header with 'region'."
        raise InputError(f"{path}: {problem} {cure} If not, take the number out of its header.")
    if unclear and not is_whole:
        named = ", ".join("the sentence's" if column == "text" else f"'{column}'" for column in unclear)
        problem = f"beside the numbered regions, these columns hold words and have no number: {named}."
        cure = "If one is part of the sentence, number it ('1 subject', '2a aux')."
        raise InputError(f"{path}: {problem} {cure} If not, put 'note' in its header.")
    return numbered


def _refuse_other_parts(path: Path, rows: Sequence[Mapping[str, str]], columns: Sequence[str]) -> None:
    """Refuse a column of words that the sentence lacks, unless it is a factor: one value a condition."""
    for column in columns:
        if all(_letters(row.get(column, "")) in _letters(row.get("text", "")) for row in rows):
            continue
        levels = {(row["condition"], row.get(column, "")) for row in rows}
        is_factor = len(levels) == len({condition for condition, _ in levels})
        if not is_factor or _BESIDE.search(column_key(column)):
            problem = f"the column '{column}' holds words that the sentence lacks."
            cure = "If they are part of it, move them into it, with a | at the boundary."
            raise InputError(f"{path}: {problem} {cure} If not, put 'note' in the column's header.")


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text)).casefold()


def _number_of(key: str) -> tuple[float, str]:
    """The sort key of a region such as 2 or 2a. Its number is NaN for a region that has only a name."""
    found = re.fullmatch(r"(\d+)([a-z]?)", key)
    return (int(found[1]), found[2]) if found else (math.nan, "")


def _boundary(sentences: Sequence[str]) -> re.Pattern[str]:
    if not any(map(_BOUNDARY.search, sentences)):
        for mark in _OTHER_BOUNDARIES:
            if all(mark in sentence[1:-1] for sentence in sentences):
                return re.compile(re.escape(mark))
    return _BOUNDARY


def _regions_of_row(
    source: str, row: Mapping[str, str], numbered: Mapping[str, tuple[str, str]], boundary: re.Pattern[str]
) -> Iterator[tuple[str, str, str]]:
    """Each region's key, name and text."""
    parts = boundary.split(_BOLD.sub(r"\1", row.get("text", "")).lstrip("*"))
    if "region" in row and "text" in row and len(parts) == 1:
        if not row["region"]:
            raise InputError(f"{source}: 'region' is missing. Fill it in.")
        yield plain_key(row["region"]), row.get("region_name", ""), row["text"]
    elif numbered:
        yield from ((*numbered[column], text) for column, text in row.items() if column in numbered)
    elif "text" in row:
        if len(parts) == 1 and re.search(r"[^\W_]_[^\W_]", parts[0]):
            cure = "Use spaces in regions, and | between them."
            raise InputError(f"{source}: a _ may join words or divide regions. {cure}")
        yield from ((str(place), "", _words(text.strip())) for place, text in enumerate(parts, 1))
    else:
        problem = f"{source}: no column holds the regions."
        other = "add a column 'sentence' with | between the regions, or the columns 'region' and 'text'"
        raise InputError(f"{problem} Number their columns ('1 subject', '2 verb'), or {other}.")


def _suite(
    path: Path, entries: list[_Entry], names: dict[str, str], formulas: list[tuple[str, str]], metric: str
) -> RegionSuite:
    """Gather the entries by sentence, and check that every item has every condition and region."""
    sentences: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    own: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    sources: dict[object, str] = {}
    # Labels that differ only in case are one label. These map its lower case to its first spelling.
    items, conditions, regions = (dict[str, str]() for _ in range(3))
    for entry in entries:
        item = items.setdefault(entry.item.casefold(), entry.item)
        condition = conditions.setdefault(entry.condition.casefold(), entry.condition)
        sources.setdefault(item, source := entry.source)
        sources.setdefault((item, condition), source)
        for key, text in entry.regions:
            if (key := regions.setdefault(key.casefold(), key)) in sentences[item, condition]:
                raise InputError(f"{source}: item {item} has region {key} of '{condition}' twice. Keep one.")
            sentences[item, condition][key] = text
        for header, cell in entry.own.items():
            own[header][item, condition].append(cell)
    if not items:
        raise InputError(f"{path} has no items. Add a row for each item and condition.")
    is_numbered = not any(math.isnan(_number_of(key)[0]) for key in regions.values())
    keys = sorted(regions.values(), key=_number_of) if is_numbered else regions.values()
    for item, condition in product(items.values(), conditions.values()):
        if (item, condition) not in sentences:
            other = next(each for each, name in sentences if name == condition)
            problem = f"item {item} has no condition '{condition}', which item {other} has."
            raise InputError(f"{sources[item]}: {problem} Add it, or mend its spelling.")
        texts, start = sentences[item, condition], f"{sources[item, condition]}: item {item} has no"
        if missing := [key for key in keys if key not in texts]:
            cure = "Add it: it may be empty."
            raise InputError(f"{start} region {missing[0]} in the condition '{condition}'. {cure}")
        if not any(texts.values()):
            raise InputError(f"{start} words in the condition '{condition}'. Fill them in.")
        sentences[item, condition] = {key: texts[key] for key in keys} if is_numbered else texts
    columns = {
        header: {key: "; ".join(filter(None, dict.fromkeys(cells[key]))) for key in sentences}
        for header, cells in own.items()
    }
    design = tuple(items.values()), tuple(conditions.values()), {key: names.get(key) or key for key in keys}
    suite = RegionSuite(path.stem, *design, dict(sentences), metric=metric, columns=columns)
    predictions = {}
    for source, text in formulas:
        try:
            predictions[text] = parse_formula(text)
            for region, condition in predictions[text].references:
                suite.condition_place(condition)
                if region != WHOLE_SENTENCE:
                    suite.region_place(region)
        except InputError as error:
            raise InputError(f"{source}: in a prediction: {error}") from None
    return replace(suite, predictions=tuple(predictions.values()))
