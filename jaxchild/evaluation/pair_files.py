"""Which layout a file of minimal pairs has, and the readers of those without a header."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import dropwhile

from jaxchild.data.table_file import TableFile, refuse
from jaxchild.data.tables import Header, Row, split_rows
from jaxchild.data.text import numbered_lines, tidy_text
from jaxchild.errors import InputError
from jaxchild.evaluation.pair_order import First, Written, in_order
from jaxchild.evaluation.pair_tables import columns_of, read_json_pairs, read_pair_table
from jaxchild.evaluation.pair_text import Pair, phenomenon_of, unmarked

_CLAMS_LINE = re.compile(r'(?im)^ *"?(?:true|false)"? *[\t,;]|[\t,;] *"?(?:true|false)"? *$')
_HEAD, _COMPARED, _HEADER_WORDS = 20_000, 40, 3
_ADD_HEADER = "Add a header row with the columns 'grammatical' and 'ungrammatical'."
_HEADER_WORD = re.compile(
    r"(?i)(?:un|in)?(?:gramm|accept|correct)\w*|sent\w*|good|bad|wrong|source|target|foil|item|\w|"
    r"satz|sätze|phrases?|frases?|frasi|oraci[oó]n\w*|zin|zinnen|zdani\w|предложени\w|cümle"
)
# Grammatical, acceptable and correct, as many languages spell them.
_VERDICT_WORD = re.compile(
    r"(?i)gramm?[aá]ti|a[ck][cz]?epta|[ck]orr?e(?:[ck]t|tt|t[ao]\b)|граммати|правильн|poprawn|"
    r"richtige|falsche|^(?:正确|正確|错误|錯誤|不?合语法|不?合語法|正|非|誤)的?(?:句子?|文)$"
)
_EXPORT_DETAIL = re.compile(
    r"(?i)# |(?:exported|created|generated|source|date|author|version|title)\b[\w ]{0,6}: "
)
# The two values of a column that says which sentence is the grammatical one.
_VERDICTS = (
    "0 1", "1 2", "a b", "first second", "good bad", "grammatical ungrammatical", "gram ungram",
    "correct incorrect", "right wrong", "acceptable unacceptable", "ok *",
)  # fmt: skip
_ONE_HEADER = re.compile(r"(?i)sentences?|text|stimul(?:us|i)|0")


def layout_of(file: TableFile) -> str:
    suffix = file.path.suffix.lower()
    if suffix in (".jsonl", ".json"):
        return "blimp"
    lines = [line.strip() for line in file.text[:_HEAD].split("\n") if line.strip("\t,; ")]
    is_clams = 2 * sum(_CLAMS_LINE.search(line) is not None for line in lines) > len(lines)
    # A header of two columns, above True and False, adds nothing to CLAMS's layout.
    if columns_of(file) and not (is_clams and len(re.split("[\t,;]", lines[0])) == 2):
        return "table"
    if is_clams:
        return "clams"
    # Excel saves tab-separated tables as .txt.
    return "table" if suffix != ".txt" or 2 * sum("\t" in line for line in lines) > len(lines) else "zorro"


def read_pairs(file: TableFile, layout: str, first: First | None, is_alone: bool) -> Iterator[Pair]:
    """`is_alone` is false for one of a folder's several files, each of which is then a paradigm."""
    if layout == "zorro":
        return _read_lines(file, first)
    if layout == "clams":
        return _read_clams(file)
    if layout == "blimp":
        return read_json_pairs(file, is_alone)
    return read_pair_table(file, is_alone) if columns_of(file) else _read_columns(file, first)


def _read_lines(file: TableFile, first: First | None) -> Iterator[Pair]:
    name, paradigm, lines = str(file.path), file.path.stem, []
    for number, line in numbered_lines(file.text.rstrip(), name):
        if "\t" in line.strip() or line.startswith("#"):
            raise InputError(
                f"{name}:{number}: Zorro's layout has one sentence on each line, and no tabs or comments. "
                "A table needs a header row with the columns 'grammatical' and 'ungrammatical'."
            )
        if sentence := tidy_text(line):
            lines.append((number, sentence))
        elif len(lines) % 2:
            raise InputError(
                f"{name}:{number}: a blank line splits a pair. Write each pair on two lines in a row."
            )
    phenomenon = phenomenon_of(paradigm)
    return (Pair(phenomenon, paradigm, *pair) for pair in in_order(_in_twos(name, lines), first))


def _in_twos(name: str, lines: Sequence[tuple[int, str]]) -> list[Written]:
    lines = list(dropwhile(lambda line: _EXPORT_DETAIL.match(line[1]), lines))
    if len(lines) % 2 and _ONE_HEADER.fullmatch(lines[0][1]):
        lines = lines[1:]
    if len(lines) % 2:
        raise InputError(
            f"{name}:{lines[-1][0]}: an odd number of sentences, so one has no partner. "
            "Write each pair on two lines in a row, and delete any title."
        )
    twos = zip(lines[::2], lines[1::2], strict=True)
    return [(f"{name}:{number}", one, other) for (number, one), (_, other) in twos]


def _read_columns(file: TableFile, first: First | None) -> Iterator[Pair]:
    """A table without a header: a pair to a row, or one column with a pair to every two rows."""
    name, sheets = str(file.path), _headerless_rows(file)
    for title, rows in sheets.items():
        paradigm, place = (title, f"{name}[{title}]") if len(sheets) > 1 else (file.path.stem, name)
        _refuse_labels(place, rows)
        rows = _without_remarks(rows)
        if all(len(row.cells) == 1 for row in rows):
            written = _in_twos(place, [(row.line, row.cells[0]) for row in rows])
        else:
            rows = list(dropwhile(lambda row: len(row.cells) == 1, rows))  # below any title
            if _starts_with_header(rows):
                raise InputError(
                    f"{place}:{rows[0].line}: no header row was found that is known. {_ADD_HEADER}"
                )
            if odd := next((row for row in rows if len(row.cells) != 2), None):
                raise InputError(f"{place}:{odd.line}: this row is not two sentences. {_ADD_HEADER}")
            written = [(f"{place}:{row.line}", row.cells[0], row.cells[1]) for row in rows]
        yield from (Pair(paradigm, paradigm, *pair) for pair in in_order(written, first))


def _refuse_labels(place: str, rows: Sequence[Row]) -> None:
    """A first or last column of labels is neither a sentence nor a remark, and overrules any order."""
    full = [row for row in rows if len(row.cells) > 1]
    for end in (0, -1):
        values = {row.cells[end].lower() for row in full}
        if any(values == set(each.split()) for each in _VERDICTS):
            raise InputError(
                f"{place}:{full[0].line}: a column holds the labels {' and '.join(sorted(values))}. Add a "
                "header row: 'sentence' and 'label' (1 or 0) for a sentence to a row, or 'grammatical' and "
                "'ungrammatical' for a pair to a row."
            )


def _without_remarks(rows: list[Row]) -> list[Row]:
    """Drop a last column whose cells are unlike the sentences, where the rest are pairs that are alike."""
    width = max((len(row.cells) for row in rows), default=0)
    if width not in (2, 3) or any(len(row.cells) < width - 1 for row in rows):
        return rows
    rest = [row._replace(cells=row.cells[: width - 1]) for row in rows]
    sentences = [cell for row in rest[:_COMPARED] for cell in row.cells]
    with_last = [(row.cells[-2], row.cells[-1]) for row in rows if len(row.cells) == width][:_COMPARED]
    are_pairs = _likeness(list(zip(sentences[::2], sentences[1::2], strict=False))) > 0.6
    return rest if are_pairs and _likeness(with_last) < 0.4 else rows


def _likeness(pairs: Sequence[tuple[str, str]]) -> float:
    """From 0 to 1: the share of their characters that the two of a pair have in common."""
    return sum(SequenceMatcher(None, *pair).ratio() for pair in pairs) / max(len(pairs), 1)


def _read_clams(file: TableFile) -> Iterator[Pair]:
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


def _headerless_rows(file: TableFile) -> dict[str, list[Row]]:
    """Return each sheet's rows, without empty cells. Text is split by whichever delimiter most lines hold."""
    text = file.text
    lines = [line.rstrip(", ") for line in text.split("\n") if line.strip()]
    delimiter = next((mark for mark in "\t;|" if 2 * sum(mark in line for line in lines) > len(lines)), ",")
    # In one column of sentences, a comma is followed by a space, and has other words on either side.
    if delimiter == "," and not any(map(_could_be_a_pair, lines)):
        delimiter, text = "\x1f", re.sub(r"(?m),+ *$", "", text)
    sheets = file.sheets or {"": list(split_rows(text, str(file.path), Header(delimiter, 0, 2), refuse))}
    return {
        title: [
            Row(row.line, [tidy_text(cell) for cell in row.cells if cell]) for row in rows if any(row.cells)
        ]
        for title, rows in sheets.items()
    }


def _could_be_a_pair(line: str) -> bool:
    before, _, after = line.lower().partition(",")
    return bool(re.search(r',\S|", ', line.rstrip()) or set(before.split()) & set(after.split()))


def _starts_with_header(rows: Sequence[Row]) -> bool:
    """Whether the first row names its columns in words that we do not know, as "Sentence A" does."""
    cells = [re.findall(r"[^\W_]+", cell) for cell in rows[0].cells]
    if max(map(len, cells)) <= _HEADER_WORDS:
        # A pair's two sentences share most words, so both would have the same such word.
        verdicts = [tuple(filter(_VERDICT_WORD.search, words)) for words in cells]
        is_ended = [[cell.endswith(tuple(".?!。？！")) for cell in row.cells] for row in rows]
        is_only_unended = len(rows) > 3 and not any(is_ended[0]) and all(map(all, is_ended[1:]))
        if not any(is_ended[0]) and (is_only_unended or (all(verdicts) and len(set(verdicts)) > 1)):
            return True
    if not "".join(rows[0].cells).isascii() and not any(" " in "".join(row.cells) for row in rows):
        return False  # a script without spaces
    return all(len(words) < 2 or all(map(_HEADER_WORD.fullmatch, words)) for words in cells)
