"""Which layout a file of minimal pairs has, and the readers of Zorro's and BLiMP's."""

import re
from collections.abc import Callable, Iterator

from jaxchild.data.table_file import TableFile
from jaxchild.data.text import numbered_lines, parse_json, tidy_text
from jaxchild.errors import InputError
from jaxchild.evaluation.pair_tables import SENTENCES, read_clams, read_pair_table
from jaxchild.evaluation.pair_text import Pair, phenomenon_of, unmarked

_CLAMS_LINE = re.compile(r'(?im)^ *"?(?:true|false)"? *[\t,;]|[\t,;] *"?(?:true|false)"? *$')
_HEAD = 20_000


def layout_of(file: TableFile) -> str:
    suffix = file.path.suffix.lower()
    if suffix == ".jsonl":
        return "blimp"
    if file.has_header(SENTENCES):
        return "table"
    lines = [line.strip() for line in file.text[:_HEAD].split("\n") if line.strip("\t,; ")]
    if 2 * sum(_CLAMS_LINE.search(line) is not None for line in lines) > len(lines):
        return "clams"
    # Excel saves tab-separated tables as .txt.
    return "table" if suffix != ".txt" or 2 * sum("\t" in line for line in lines) > len(lines) else "zorro"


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
            for key, headers in SENTENCES.items()
        }
        paradigm = fields.get("UID", file.path.stem)
        cells = [fields.get("linguistics_term", paradigm), paradigm, *found.values()]
        if not all(isinstance(cell, str) and cell.strip() for cell in cells):
            raise InputError(
                f"{name}:{number}: each line must be one JSON object, with text under 'sentence_good' and "
                "'sentence_bad', and any 'UID' or 'linguistics_term'. Mend or delete the line."
            )
        phenomenon, paradigm, good, bad = (tidy_text(str(cell)) for cell in cells)
        # BLiMP's twelve phenomena count this label's two paradigms under argument structure.
        phenomenon = "argument_structure" if phenomenon == "s-selection" else phenomenon
        yield Pair(phenomenon, paradigm, *unmarked(good, bad, f"{name}:{number}"))


READERS: dict[str, Callable[[TableFile], Iterator[Pair]]] = {
    "zorro": _read_zorro,
    "blimp": _read_blimp,
    "clams": read_clams,
    "table": read_pair_table,
}
