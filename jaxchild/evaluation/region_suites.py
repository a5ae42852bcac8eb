"""Read suites of sentences in conditions and regions: SyntaxGym's JSON, or a table."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from jaxchild.data.table_file import TableFile
from jaxchild.data.text import read_json, tidy_text
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation.formulas import Formula, parse_formula

METRICS = ("sum", "mean", "median", "min", "max", "range")
WHOLE_SENTENCE = "*"
ITEM_AND_CONDITION = {
    "item": ("item", "item_number", "item_id", "item_no"),
    "condition": ("condition", "condition_name", "cond"),
}
REGION = {"region": ("region_number", "region", "region_name")}
_OPTIONAL = {
    **REGION,
    "region_name": ("region_name",),
    "text": ("text", "content", "words", "word", "sentence", "stimulus"),
    "prediction": ("prediction", "predictions", "formula"),
}
_NUMBERED_COLUMN = re.compile(r"(?:region|reg|r)?[\W_]*(\d+)(?:[\W_]+|$)(.*)", re.IGNORECASE)
_BOUNDARY = re.compile(r"\||(?<!\S)/(?!\S)")


@dataclass(frozen=True)
class RegionSuite:
    """Each item has every condition, and each condition every region, though a region may be empty.

    `regions` maps each region's key (its number, or else its name) to its name. `sentences[item, condition]`
    maps the keys to their text, in the order spoken.
    """

    name: str
    items: tuple[str, ...] = field(repr=False)
    conditions: tuple[str, ...]
    regions: Mapping[str, str]
    sentences: Mapping[tuple[str, str], Mapping[str, str]] = field(repr=False)
    predictions: tuple[Formula, ...] = ()
    metric: str = "sum"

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


class _Cell(NamedTuple):
    source: str
    item: str
    condition: str
    region: str
    text: str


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
    """The label as text. Spreadsheets save the number 2 as 2.0 or 02."""
    return re.sub(r"^0*(\d+)(?:[.,]0+)?$", r"\1", tidy_text(str(label)))


def _read_syntaxgym(path: Path) -> RegionSuite:
    content = read_json(path)
    cells = []
    for place, item in enumerate(_member(content, "items", list, f"{path}: the suite"), 1):
        number = plain_key(
            _member(item, "item_number", int | float | str, f"{path}: entry {place} of 'items'")
        )
        owner = f"{path}: item {number}"
        for condition in _member(item, "conditions", list, owner):
            name = tidy_text(_member(condition, "condition_name", str, f"{owner}: a condition"))
            for region in _member(condition, "regions", list, f"{owner}: the condition '{name}'"):
                part = f"{owner}: a region of '{name}'"
                key = plain_key(_member(region, "region_number", int | float | str, part))
                cells.append(
                    _Cell(str(path), number, name, key, tidy_text(_member(region, "content", str, part)))
                )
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
    return _suite(path, cells, {plain_key(key): str(name) for key, name in names.items()}, formulas, metric)


def _member(parent: object, key: str, kind: Any, owner: str, may_be_empty: bool = False) -> Any:
    value = parent.get(key) if isinstance(parent, dict) else None
    if not isinstance(value, kind) or (value == [] and not may_be_empty):
        wanted = {list: "a list", dict: "an object", str: "text"}.get(kind, "a number")
        raise InputError(f"{owner} needs {wanted} under '{key}', as in SyntaxGym's format.")
    return value


def _read_typed_table(path: Path) -> RegionSuite:
    cells, formulas, names, labels = [], [], dict[str, str](), {"item": "", "condition": ""}
    for source, _, _, row in TableFile(path).entries(ITEM_AND_CONDITION, _OPTIONAL, others=True):
        if formula := row.pop("prediction", ""):
            formulas.append((source, formula))
            if not any(row.values()):
                continue
        # People write a label once, above the rows that it covers.
        labels = {key: plain_key(row[key]) or above for key, above in labels.items()}
        for key in (key for key, label in labels.items() if not label):
            raise InputError(f"{source}: '{key}' is missing. Fill it in.")
        for region, name, text in _regions_of_row(source, row):
            cells.append(_Cell(source, labels["item"], labels["condition"], region, text))
            names.setdefault(region, name)
    return _suite(path, cells, names, formulas, "sum")


def _regions_of_row(source: str, row: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Each region's key, name and text."""
    numbered = [(found, text) for key, text in row.items() if (found := _NUMBERED_COLUMN.fullmatch(key))]
    parts = _BOUNDARY.split(row.get("text", ""))
    if "region" in row and "text" in row and len(parts) == 1:
        if not row["region"]:
            raise InputError(f"{source}: 'region' is missing. Fill it in.")
        yield plain_key(row["region"]), row.get("region_name", ""), row["text"]
    elif numbered:
        yield from ((plain_key(found[1]), found[2], text) for found, text in numbered)
    elif "text" in row:
        yield from ((str(place), "", text.strip()) for place, text in enumerate(parts, 1))
    else:
        raise InputError(
            f"{source}: no column holds the regions. Number their columns ('1 subject', '2 verb'), or add a "
            "column 'sentence' with | between the regions, or the columns 'region' and 'text'."
        )


def _suite(
    path: Path,
    cells: Sequence[_Cell],
    names: Mapping[str, str],
    formulas: Sequence[tuple[str, str]],
    metric: str,
) -> RegionSuite:
    sentences: dict[tuple[str, str], dict[str, str]] = {}
    sources: dict[object, str] = {}
    spellings: dict[tuple[int, str], str] = {}
    for source, *labels, text in cells:
        item, condition, region = (
            spellings.setdefault((kind, label.casefold()), label) for kind, label in enumerate(labels)
        )
        if region in sentences.setdefault((item, condition), {}):
            raise InputError(f"{source}: item {item} has region {region} of '{condition}' twice. Keep one.")
        sentences[item, condition][region] = text
        sources.setdefault(item, source)
        sources.setdefault((item, condition), source)
    items, conditions, keys = (
        tuple(label for (kind, _), label in spellings.items() if kind == wanted) for wanted in range(3)
    )
    if not items:
        raise InputError(f"{path} has no items. Add a row for each item and condition.")
    is_numbered = all(key.isdecimal() for key in keys)
    keys = tuple(sorted(keys, key=lambda key: (len(key), key))) if is_numbered else keys
    for item in items:
        for condition in conditions:
            if (item, condition) not in sentences:
                other = next(each for each, name in sentences if name == condition)
                raise InputError(
                    f"{sources[item]}: item {item} has no condition '{condition}', which item {other} has. "
                    "Add it, or mend its spelling."
                )
            texts, start = sentences[item, condition], f"{sources[item, condition]}: item {item}"
            for key in (key for key in keys if key not in texts):
                raise InputError(
                    f"{start} has no region {key} in the condition '{condition}'. Add it: it may be empty."
                )
            if not any(texts.values()):
                raise InputError(f"{start} has no words in the condition '{condition}'. Fill them in.")
            sentences[item, condition] = {key: texts[key] for key in keys} if is_numbered else texts
    suite = RegionSuite(path.stem, items, conditions, {key: names.get(key) or key for key in keys}, sentences)
    predictions = {text: _checked_formula(suite, source, text) for source, text in formulas}
    return replace(suite, predictions=tuple(predictions.values()), metric=metric)


def _checked_formula(suite: RegionSuite, source: str, text: str) -> Formula:
    try:
        formula = parse_formula(text)
        for region, condition in formula.references:
            suite.condition_place(condition)
            if region != WHOLE_SENTENCE:
                suite.region_place(region)
    except InputError as error:
        raise InputError(f"{source}: in a prediction: {error}") from None
    return formula
