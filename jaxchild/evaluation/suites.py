"""Read suites of minimal pairs: Zorro's text files, BLiMP's JSON lines, or a table."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from jaxchild.data.text import read_text, tidy_text
from jaxchild.errors import InputError
from jaxchild.evaluation.tables import has_header, read_table

_SENTENCES = {
    "grammatical": ("grammatical", "sentence_good", "good", "acceptable"),
    "ungrammatical": ("ungrammatical", "sentence_bad", "bad", "unacceptable"),
}
_GROUPS = {"paradigm": ("paradigm", "UID"), "phenomenon": ("phenomenon", "linguistics_term")}
_LAYOUTS = {".txt": "zorro", ".jsonl": "blimp", ".csv": "table", ".tsv": "table", ".xlsx": "table"}


class Pair(NamedTuple):
    phenomenon: str
    paradigm: str
    grammatical: str
    ungrammatical: str


@dataclass(frozen=True)
class Suite:
    """Minimal pairs as text. `layout` is `zorro`, `blimp` or `table`."""

    name: str
    pairs: tuple[Pair, ...] = field(repr=False)
    layout: str = "table"

    @classmethod
    def from_paradigms(cls, name: str, paradigms: Mapping[str, Iterable[Sequence[str]]]) -> "Suite":
        """From `{"phenomenon-paradigm": [(grammatical, ungrammatical), ...]}`."""
        pairs = (
            Pair(_phenomenon(key), key, good, bad) for key, items in paradigms.items() for good, bad in items
        )
        return cls(name, tuple(pairs))


def read_suite(path: str | os.PathLike[str]) -> Suite:
    """Read one file, or a folder of files in one layout. The suite is named after it."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a file or a folder of minimal pairs.")
    candidates = sorted(path.iterdir()) if path.is_dir() else [path]
    files = [file for file in candidates if file.suffix.lower() in _LAYOUTS and file.is_file()]
    if path.is_dir():
        files = [file for file in files if not file.name.lower().startswith((".", "~$", "readme", "license"))]
    if not files:
        raise InputError(
            f"{path} holds no minimal pairs. Give Zorro's .txt files, BLiMP's .jsonl files, or a table "
            "(.csv, .tsv, .xlsx) with the columns 'grammatical' and 'ungrammatical'."
        )
    layouts = {_layout(file): file for file in files}
    if len(layouts) > 1:
        mixed = " and ".join(file.name for file in layouts.values())
        raise InputError(f"{path} mixes layouts ({mixed}). Keep each suite in a folder of its own.")
    (layout,) = layouts
    reader = {"zorro": _read_zorro, "blimp": _read_blimp, "table": _read_pair_table}[layout]
    pairs: list[Pair] = []
    for file in files:
        if not (found := reader(file)):
            raise InputError(f"{file} is empty. Restore it, or delete it.")
        pairs += found
    return Suite(path.resolve().name if path.is_dir() else path.stem, tuple(pairs), layout)


def _layout(file: Path) -> str:
    layout = _LAYOUTS[file.suffix.lower()]
    # Excel saves tab-separated tables as .txt.
    return "table" if layout == "zorro" and has_header(file, _SENTENCES) else layout


def _phenomenon(paradigm: str) -> str:
    # The last hyphen, for Zorro has "filler-gap-wh_question_object".
    return paradigm.rpartition("-")[0] or paradigm


def _read_zorro(file: Path) -> list[Pair]:
    sentences: list[str] = []
    lines = read_text(file).rstrip().split("\n")
    for number, line in enumerate(lines, 1):
        if "\t" in line.strip() or line.startswith("#"):
            raise InputError(
                f"{file}:{number}: Zorro's layout has one sentence on each line, and no tabs or comments. "
                "A table needs a header row with the columns 'grammatical' and 'ungrammatical'."
            )
        if line.strip():
            sentences.append(tidy_text(line))
        elif len(sentences) % 2:
            raise InputError(
                f"{file}:{number}: a blank line splits a pair. "
                "Write each pair on two lines in a row, the ungrammatical sentence first."
            )
    if len(sentences) % 2:
        raise InputError(
            f"{file}:{len(lines)}: an odd number of sentences ({len(sentences)}), so one has no partner. "
            "Zorro's layout has two lines for each pair, the ungrammatical sentence first."
        )
    good_and_bad = zip(sentences[1::2], sentences[::2], strict=True)
    return [Pair(_phenomenon(file.stem), file.stem, good, bad) for good, bad in good_and_bad]


def _read_blimp(file: Path) -> list[Pair]:
    pairs = []
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            paradigm = record.get("UID", file.stem)
            cells = (
                record.get("linguistics_term", paradigm),
                paradigm,
                record["sentence_good"],
                record["sentence_bad"],
            )
        except (ValueError, KeyError, AttributeError):
            cells = ("",) * 4
        if not all(isinstance(cell, str) and cell.strip() for cell in cells):
            raise InputError(
                f"{file}:{number}: each line must be one JSON object, with text under 'sentence_good' and "
                "'sentence_bad', and any 'UID' or 'linguistics_term'. Mend or delete the line."
            )
        pair = Pair(*map(tidy_text, cells))
        # BLiMP's twelve phenomena count this label's two paradigms under argument structure.
        pairs.append(
            pair._replace(phenomenon="argument_structure") if pair.phenomenon == "s-selection" else pair
        )
    return pairs


def _read_pair_table(file: Path) -> list[Pair]:
    pairs = []
    spellings: dict[tuple[str, str], str] = {}
    for line, cells in read_table(file, _SENTENCES, _GROUPS):
        for name, cell in cells.items():
            if cell in ("", "NA", "N/A", "#N/A", "NaN", "NULL"):
                raise InputError(f"{file}:{line}: '{name}' is missing. Fill it in, or delete the row.")
        # A slip would make a new paradigm, which would weigh as much in the total as any other.
        for name in cells.keys() & _GROUPS.keys():
            plain = re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", cells[name]).casefold()).rstrip(".")
            if (first := spellings.setdefault((name, plain), cells[name])) != cells[name]:
                raise InputError(
                    f"{file}:{line}: the {name} '{cells[name]}' was '{first}' above. Use one spelling."
                )
        paradigm = cells.get("paradigm") or cells.get("phenomenon") or file.stem
        pairs.append(
            Pair(cells.get("phenomenon", paradigm), paradigm, cells["grammatical"], cells["ungrammatical"])
        )
    return pairs
