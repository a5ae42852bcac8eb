"""Minimal pairs in rows: a table with or without a header, and CLAMS's True and False."""

import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from itertools import dropwhile

from jaxchild.data.table_file import TableFile, refuse
from jaxchild.data.tables import Header, Row, split_rows
from jaxchild.data.text import tidy_text
from jaxchild.errors import InputError
from jaxchild.evaluation.pair_text import Pair, unmarked


def _headers(words: str, *others: str) -> tuple[str, ...]:
    forms = ("{}", "sentence_{}", "{}_sentence")
    return (*(form.format(word) for word in words.split() for form in forms), *others)


SENTENCES = {
    "grammatical": _headers("grammatical good acceptable correct", "sen"),
    "ungrammatical": _headers("ungrammatical bad unacceptable incorrect wrong", "wrong_sen"),
}
_GROUPS = {"paradigm": ("paradigm", "UID"), "phenomenon": ("phenomenon", "linguistics_term")}
_ADD_HEADER = "Add a header row with the columns 'grammatical' and 'ungrammatical'."
_HEADER_WORD = re.compile(
    r"(?i)(?:un|in)?(?:gramm|accept|correct)\w*|sent\w*|good|bad|wrong|target|foil|item|\w"
)


def read_clams(file: TableFile) -> Iterator[Pair]:
    name, paradigm = str(file.path), file.path.stem
    rule = "In CLAMS's layout, 'True', a tab and a sentence come before one or more lines with 'False'."
    good, unpaired = "", 0
    rows = dropwhile(lambda row: not _verdict(row), _headerless_rows(file)[""])
    for number, cells, _ in rows:
        verdict = _verdict(Row(number, cells))
        is_good, others = verdict == "true", [cell for cell in cells if cell.lower() != verdict]
        if not verdict or not others or (unpaired if is_good else not good):
            raise InputError(f"{name}:{number}: this line has no partner. {rule}")
        if others[1:] and "\t" not in file.text:
            raise InputError(f"{name}:{number}: the row has too many cells. Put quotes around the sentence.")
        sentence = others[0]
        if is_good:
            good, unpaired = sentence, number
        else:
            yield Pair(paradigm, paradigm, *unmarked(good, sentence, f"{name}:{number}"))
            unpaired = 0
    if unpaired:
        raise InputError(f"{name}:{unpaired}: this line has no partner. {rule}")


def _verdict(row: Row) -> str:
    return next((cell.lower() for cell in row.cells if cell.lower() in ("true", "false")), "")


def read_pair_table(file: TableFile) -> Iterator[Pair]:
    if not file.has_header(SENTENCES):
        yield from _read_two_columns(file)
        return
    spellings: dict[tuple[str, str], str] = {}
    for place, _, sheet, cells in file.entries(SENTENCES, _GROUPS):
        for name, cell in cells.items():
            if cell in ("", "NA", "N/A", "#N/A", "NaN", "NULL"):
                raise InputError(f"{place}: '{name}' is missing. Fill it in, or delete the row.")
        # A slip would make a new paradigm, which would weigh as much in the total as any other.
        for name in cells.keys() & _GROUPS.keys():
            plain = re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", cells[name]).casefold()).rstrip(".")
            if (first := spellings.setdefault((name, plain), cells[name])) != cells[name]:
                raise InputError(
                    f"{place}: the {name} '{cells[name]}' was '{first}' above. Use one spelling."
                )
        paradigm = cells.get("paradigm") or cells.get("phenomenon") or sheet or file.path.stem
        sentences = unmarked(cells["grammatical"], cells["ungrammatical"], place)
        yield Pair(cells.get("phenomenon", paradigm), paradigm, *sentences)


def _read_two_columns(file: TableFile) -> Iterator[Pair]:
    name, sheets = str(file.path), _headerless_rows(file)
    for title, rows in sheets.items():
        paradigm, place = (title, f"{name}[{title}]") if len(sheets) > 1 else (file.path.stem, name)
        rows = list(dropwhile(lambda row: len(row.cells) == 1, rows)) or rows  # below any title
        if rows and _starts_with_header(rows):
            raise InputError(f"{place}:{rows[0].line}: no header row was found that is known. {_ADD_HEADER}")
        for row in rows:
            if len(row.cells) != 2:
                raise InputError(f"{place}:{row.line}: this row is not two sentences. {_ADD_HEADER}")
            yield Pair(
                paradigm,
                paradigm,
                *unmarked(row.cells[0], row.cells[1], f"{place}:{row.line}", labelled=False),
            )
        if rows:
            warnings.warn(
                f"{place} has no header, so every row is a pair, and the first column is taken as "
                f"grammatical unless it has a star: '{rows[0].cells[0]}'. If that is wrong: {_ADD_HEADER}",
                stacklevel=3,
            )


def _headerless_rows(file: TableFile) -> dict[str, list[Row]]:
    """Return each sheet's rows, without empty cells. Text is split by whichever delimiter most lines hold."""
    lines = [line for line in file.text.split("\n") if line.strip()]
    delimiter = next((mark for mark in "\t;|" if 2 * sum(mark in line for line in lines) > len(lines)), ",")
    sheets = file.sheets or {"": list(split_rows(file.text, str(file.path), Header(delimiter, 0, 2), refuse))}
    return {
        title: [
            Row(row.line, [tidy_text(cell) for cell in row.cells if cell]) for row in rows if any(row.cells)
        ]
        for title, rows in sheets.items()
    }


def _starts_with_header(rows: Sequence[Row]) -> bool:
    """Whether the first row names its columns in words that we do not know, as "Sentence A" does."""
    cells = [re.findall(r"[^\W_]+", cell) for cell in rows[0].cells]
    if not "".join(rows[0].cells).isascii() and not any(" " in "".join(row.cells) for row in rows):
        return False  # a script without spaces
    return all(len(words) < 2 or all(map(_HEADER_WORD.fullmatch, words)) for words in cells)
