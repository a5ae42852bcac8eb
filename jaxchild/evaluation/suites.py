"""Suites of minimal pairs, from a file, a folder or Python."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import get_args

from jaxchild.data.table_file import TableFile
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation.pair_files import First, layout_of, read_pairs
from jaxchild.evaluation.pair_text import Pair, PairRecord, phenomenon_of, unmarked

_SUFFIXES = (".txt", ".jsonl", ".csv", ".tsv", ".xlsx")


@dataclass(frozen=True)
class Suite:
    """Minimal pairs as text.

    Attributes:
        name: What tables and figures call the suite.
        pairs: Each has a `phenomenon`, a `paradigm`, and its `grammatical` and `ungrammatical` sentence.
        layout: That of its files: `zorro`, `blimp`, `clams` or `table`.
        columns: The other columns of its table, or fields of its JSON, by header, with a value for each pair.
            A column in which a pair's two rows differ becomes NAME_grammatical and NAME_ungrammatical.
    """

    name: str
    pairs: tuple[Pair, ...] = field(repr=False)
    layout: str = "table"
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False, hash=False)

    @classmethod
    def from_paradigms(cls, name: str, paradigms: Mapping[str, Iterable[Sequence[str]]]) -> "Suite":
        """Make a suite of your own sentences.

        Args:
            name: The suite's name.
            paradigms: From "phenomenon-paradigm" to its (grammatical, ungrammatical) sentences.

        Returns:
            The suite.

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


def read_suite(path: str | os.PathLike[str], first: First | None = None) -> Suite:
    """Read minimal pairs from lines of text, JSON or a table, such as those of Zorro, BLiMP and CLAMS.

    Args:
        path: One file, or a folder of files in one layout.
        first: Which sentence of each pair comes first, "grammatical" or "ungrammatical". A file is refused
            without it, unless a header, a label or a star says, or the file is a published one that we know.

    Returns:
        The suite, named after the file or folder.

    Example:
        >>> suite = read_suite("pairs.csv")  # with the columns grammatical and ungrammatical
        >>> suite.pairs[0].grammatical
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
        raise InputError(
            f"{path} holds no minimal pairs. Give Zorro's or CLAMS's .txt files, BLiMP's .jsonl files, or a "
            "table (.csv, .tsv, .xlsx) with the columns 'grammatical' and 'ungrammatical'."
        )
    opened = list(map(TableFile, files))
    layouts = {layout_of(file): file.path.name for file in opened}
    if len(layouts) > 1:
        mixed = " and ".join(layouts.values())
        raise InputError(f"{path} mixes layouts ({mixed}). Keep each suite in a folder of its own.")
    (layout,) = layouts
    records: list[PairRecord] = []
    while opened:
        file = opened.pop(0)
        if not (found := list(read_pairs(file, layout, first, is_alone=len(files) == 1))):
            raise InputError(f"{file.path} is empty. Restore it, or delete it.")
        records += found
    name = path.resolve().name if path.is_dir() else path.stem
    return Suite(name, tuple(record.pair for record in records), layout, _own_columns(records))


def _own_columns(records: Sequence[PairRecord]) -> dict[str, tuple[str, ...]]:
    pairs, good_rows, bad_rows = zip(*records, strict=True)
    columns = {}
    for name in dict.fromkeys(chain.from_iterable(good_rows + bad_rows)):
        good, bad = (tuple([row.get(name, "") for row in rows]) for rows in (good_rows, bad_rows))
        columns |= (
            {name: good} if good == bad else {f"{name}_grammatical": good, f"{name}_ungrammatical": bad}
        )
    # A column that only repeats the phenomenon, the paradigm or a sentence adds nothing.
    known = [tuple(map(itemgetter(place), pairs)) for place in range(len(Pair._fields))]
    return {name: values for name, values in columns.items() if values not in known}
