"""One reader for each layout of minimal pairs."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from jaxchild.data.table_file import TableFile, refuse
from jaxchild.data.tables import Header, Row, split_rows
from jaxchild.data.text import numbered_lines, parse_json, tidy_text
from jaxchild.errors import InputError


def _headers(words: str, *others: str) -> tuple[str, ...]:
    forms = ("{}", "sentence_{}", "{}_sentence")
    return (*(form.format(word) for word in words.split() for form in forms), *others)


_SENTENCES = {
    "grammatical": _headers("grammatical good acceptable correct", "sen"),
    "ungrammatical": _headers("ungrammatical bad unacceptable incorrect wrong", "wrong_sen"),
}
_GROUPS = {"paradigm": ("paradigm", "UID"), "phenomenon": ("phenomenon", "linguistics_term")}
_ADD_HEADER = "Add a header row with the columns 'grammatical' and 'ungrammatical'."
_HEADER_WORD = re.compile(
    r"(?i)(?:un|in)?(?:gramm|accept|correct)\w*|sent\w*|good|bad|wrong|target|foil|item|\w"
)
_CLAMS_LINE = re.compile(r'(?i)\s*"?(true|false)"?(?: *\t|[,;]| {2,})\s*(.*)')
# A linguist's judgement: "*He go.", "??He go." or "He *go."
_JUDGEMENT = re.compile(r"^[*∗＊?#]+\s*|(?<= )[*∗＊](?=\w)")


class Pair(NamedTuple):
    phenomenon: str
    paradigm: str
    grammatical: str
    ungrammatical: str


def layout_of(file: TableFile) -> str:
    suffix = file.path.suffix.lower()
    if suffix == ".jsonl":
        return "blimp"
    if _CLAMS_LINE.match(file.text.lstrip()):
        return "clams"
    if suffix != ".txt" or file.has_header(_SENTENCES):
        return "table"
    # Excel saves tab-separated tables as .txt.
    return "table" if "\t" in file.text.lstrip().partition("\n")[0].strip() else "zorro"


def phenomenon_of(paradigm: str) -> str:
    # The last hyphen, for Zorro has "filler-gap-wh_question_object".
    return paradigm.rpartition("-")[0] or paradigm


def unmarked(good: str, bad: str, place: str, *, labelled: bool = True) -> tuple[str, str]:
    """Return a pair without its star. Where nothing else says which is ungrammatical, the star does."""
    if good[:1].isalpha() and bad[:1].isalpha() and "*" not in good + bad and (good + bad).isascii():
        return good, bad  # nearly every pair
    plain_good, plain_bad = _JUDGEMENT.sub("", good), _JUDGEMENT.sub("", bad)
    if not plain_good or not plain_bad:
        raise InputError(f"{place}: a sentence is missing. Fill it in, or delete the pair.")
    if plain_good == good or plain_bad != bad:
        return plain_good, plain_bad
    if labelled:
        raise InputError(f"{place}: the grammatical sentence is marked as bad: '{good}'. Swap the two.")
    return plain_bad, plain_good


def _read_zorro(file: TableFile) -> Iterator[Pair]:
    name, paradigm = str(file.path), file.path.stem
    phenomenon, first, number = phenomenon_of(paradigm), "", 0
    for number, line in numbered_lines(file.text.rstrip(), name):
        if "\t" in line.strip() or line.startswith("#"):
            raise InputError(
                f"{name}:{number}: Zorro's layout has one sentence on each line, and no tabs or comments. "
                "A table needs a header row with the columns 'grammatical' and 'ungrammatical'."
            )
        sentence = tidy_text(line)
        if first and not sentence:
            raise InputError(
                f"{name}:{number}: a blank line splits a pair. "
                "Write each pair on two lines in a row, the ungrammatical sentence first."
            )
        if first:
            yield Pair(phenomenon, paradigm, *unmarked(sentence, first, f"{name}:{number}", labelled=False))
        first = "" if first else sentence
    if first:
        raise InputError(
            f"{name}:{number}: an odd number of sentences, so one has no partner. "
            "Zorro's layout has two lines for each pair, the ungrammatical sentence first."
        )


def _read_blimp(file: TableFile) -> Iterator[Pair]:
    name = str(file.path)
    for number, line in numbered_lines(file.text, name):
        if not line.strip():
            continue
        record = parse_json(line, name, number)
        fields = record if isinstance(record, dict) else {}
        found = {
            key: next((fields[header] for header in headers if header in fields), None)
            for key, headers in _SENTENCES.items()
        }
        paradigm = fields.get("UID", file.path.stem)
        cells = [fields.get("linguistics_term", paradigm), paradigm, *found.values()]
        if not all(isinstance(cell, str) and cell.strip() for cell in cells):
            raise InputError(
                f"{name}:{number}: each line must be one JSON object, with text under 'sentence_good' and "
                "'sentence_bad', and any 'UID' or 'linguistics_term'. Mend or delete the line."
            )
        phenomenon, paradigm, good, bad = map(tidy_text, cells)
        # BLiMP's twelve phenomena count this label's two paradigms under argument structure.
        phenomenon = "argument_structure" if phenomenon == "s-selection" else phenomenon
        yield Pair(phenomenon, paradigm, *unmarked(good, bad, f"{name}:{number}"))


def _read_clams(file: TableFile) -> Iterator[Pair]:
    name, paradigm = str(file.path), file.path.stem
    rule = "In CLAMS's layout, 'True', a tab and a sentence come before one or more lines with 'False'."
    good, unpaired = "", 0
    for number, line in numbered_lines(file.text, name):
        if not line.strip(" \t,;"):
            continue
        match = _CLAMS_LINE.fullmatch(line)
        is_good = match is not None and match[1].lower() == "true"
        if match is None or (unpaired if is_good else not good):
            raise InputError(f"{name}:{number}: this line has no partner. {rule}")
        sentence = tidy_text(re.sub(r'^"([^"]*)"\s*$', r"\1", match[2]))
        if is_good:
            good, unpaired = sentence, number
        else:
            yield Pair(paradigm, paradigm, *unmarked(good, sentence, f"{name}:{number}"))
            unpaired = 0
    if unpaired:
        raise InputError(f"{name}:{unpaired}: this line has no partner. {rule}")


def _read_table(file: TableFile) -> Iterator[Pair]:
    if not file.has_header(_SENTENCES):
        yield from _read_two_columns(file)
        return
    spellings: dict[tuple[str, str], str] = {}
    for place, _, sheet, cells in file.entries(_SENTENCES, _GROUPS):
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
    name = str(file.path)
    sheets = file.sheets
    if not sheets:
        lines = file.text.split("\n")
        delimiter = next(
            (mark for mark in "\t;|" if 2 * sum(mark in x for x in lines) > sum(map(bool, lines))), ","
        )
        sheets = {"": list(split_rows(file.text, name, Header(delimiter, 0, 2), refuse))}
    for title, rows in sheets.items():
        paradigm, place = (title, f"{name}[{title}]") if len(sheets) > 1 else (file.path.stem, name)
        rows = [
            Row(row.line, [tidy_text(cell) for cell in row.cells if cell]) for row in rows if any(row.cells)
        ]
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


def _starts_with_header(rows: Sequence[Row]) -> bool:
    """Whether the first row names its columns in words that we do not know, as "Sentence A" does."""
    cells = [re.findall(r"[^\W_]+", cell) for cell in rows[0].cells]
    if not "".join(rows[0].cells).isascii() and not any(" " in "".join(row.cells) for row in rows):
        return False  # a script without spaces
    return all(len(words) < 2 or all(map(_HEADER_WORD.fullmatch, words)) for words in cells)


READERS: dict[str, Callable[[TableFile], Iterator[Pair]]] = {
    "zorro": _read_zorro,
    "blimp": _read_blimp,
    "clams": _read_clams,
    "table": _read_table,
}
