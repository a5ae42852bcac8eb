"""A minimal pair, the marks that linguists put on it, and the readers of files that have no header."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import dropwhile
from typing import Literal, NamedTuple

from jaxchild.data.table_file import TableFile, refuse
from jaxchild.data.tables import Header, Row, split_rows
from jaxchild.data.text import numbered_lines, tidy_text
from jaxchild.errors import InputError

First = Literal["grammatical", "ungrammatical"]
# A file's name and line, and two sentences in the order written.
Written = tuple[str, str, str]

# Published files that have the ungrammatical sentence first. The checksums are of their sentences, so a copy
# with another name, encoding or line ending is known too.
_UNGRAMMATICAL_FIRST = (
    # Zorro (Huebner et al., 2021)
    "4bcd1cbb03a0 7bd069698a9f 731532c52762 9f4117c45df7 d32689e57533 e3ba07dee326 a6ea56fb471f ba249b5b3f4f "
    "b1d3dbd9a631 954231aec05b 78d9761062e1 177a8f546b0d e66ed5a02ee4 de835c31f1f4 6e785c7ef4bb 9c549f38493b "
    "94ed97215731 5bcf17a95f5f d59ccb6981bc 2b99ae8569e7 2dedf1d3be1b 868afa56937c cf086a0054c8 "
    # Zorro in the words of single children's corpora (Qin et al., 2024)
    "72c4b09da855 2bdc595e5c46 0dd72999d8f0 ff9443b57c18 162c7487b6a5 9375a0abddd2 acae8adcc280 9ba81e14396a "
    "b10c9538a567 732eca80664f 86d53f018f72 3f7fcec29ace e2799f074696 2cd0a187eb9a 587fb9467ed6 cf8cd78e0cdd "
    "e6775ecdd392 1b5f99d441ef c30fa9284b82 bec555eff4da 72f5792783ba 015ed8e57d1d 30d45f4667e8 "
    # PoSH-Bench (Yang et al., 2026)
    "6b36a6577e74 4287a8f3c3b3 79b5b66c012f a792697729bf 9ab57056bf70 eb58ffd1efc4 1beb39a65769 dfbf3dbf9c10 "
    "8c15093be850 "
)
_EMPHASIS = re.compile(r"\*\*([^*]+)\*\*")
# A linguist's judgement: "*He go.", "??He go." or "He *go."
_JUDGEMENT = re.compile(r"^[*∗＊?#]+\s*|(?<= )[*∗＊](?=\w)")
_ROWS_COMPARED, _MOST_HEADER_WORDS = 40, 3
_ADD_HEADER = "Add a header row with the columns 'grammatical' and 'ungrammatical'."
_HEADER_WORD = re.compile(
    r"(?i)(?:un|in)?(?:gramm|accept|correct)\w*|sent\w*|good|bad|wrong|source|target|foil|item|\w|"
    r"satz|sätze|phrases?|frases?|frasi|oraci[oó]n\w*|zin|zinnen|zdani\w|предложени\w|cümle"
)
# The words "grammatical", "acceptable" and "correct" in many languages.
_VERDICT_WORD = re.compile(
    r"(?i)gramm?[aá]ti|a[ck][cz]?epta|[ck]orr?e(?:[ck]t|tt|t[ao]\b)|граммати|правильн|poprawn|"
    r"richtige|falsche|^(?:正确|正確|错误|錯誤|不?合语法|不?合語法|正|非|誤)的?(?:句子?|文)$"
)
_EXPORT_KEYS = "exported|created|generated|source|date|author|version|title"
_EXPORT_DETAIL = re.compile(rf"(?i)# |(?:{_EXPORT_KEYS})\b[\w ]{{0,6}}: ")
# The two values of a column that says which sentence is the grammatical one.
_VERDICTS = (
    "0 1", "1 2", "a b", "first second", "good bad", "grammatical ungrammatical", "gram ungram",
    "correct incorrect", "right wrong", "acceptable unacceptable", "ok *",
)  # fmt: skip
_ONE_HEADER = re.compile(r"(?i)sentences?|text|stimul(?:us|i)|0")


class Pair(NamedTuple):
    phenomenon: str
    paradigm: str
    grammatical: str
    ungrammatical: str


def phenomenon_of(paradigm: str) -> str:
    # Split at the last hyphen, because Zorro has names such as "filler-gap-wh_question_object".
    return paradigm.rpartition("-")[0] or paradigm


def unmarked(good: str, bad: str, place: str) -> tuple[str, str]:
    """Return a pair without its marks. Refuse it if only the grammatical sentence is marked as bad."""
    if good[:1].isalpha() and bad[:1].isalpha() and "*" not in good + bad and (good + bad).isascii():
        return good, bad  # a short cut that nearly every pair takes
    plain_good, plain_bad = (_JUDGEMENT.sub("", _EMPHASIS.sub(r"\1", each)) for each in (good, bad))
    if not plain_good or not plain_bad:
        raise InputError(f"{place}: a sentence is missing. Fill it in, or delete the pair.")
    if _is_marked(good) and not _is_marked(bad):
        raise InputError(f"{place}: the grammatical sentence is marked as bad: '{good}'. Swap the two.")
    return plain_good, plain_bad


def _is_marked(sentence: str) -> bool:
    return bool(_JUDGEMENT.search(_EMPHASIS.sub(r"\1", sentence)))


def read_zorro(file: TableFile, first: First | None) -> Iterator[Pair]:
    """Read lines of text, with each pair on two lines in a row."""
    name, paradigm, lines = str(file.path), file.path.stem, []
    for number, line in numbered_lines(file.text.rstrip(), name):
        if "\t" in line.strip() or line.startswith("#"):
            problem = "Zorro's layout has one sentence on each line, and no tabs or comments."
            raise InputError(f"{name}:{number}: {problem} Is it a table? {_ADD_HEADER}")
        if sentence := tidy_text(line):
            lines.append((number, sentence))
        elif len(lines) % 2:
            raise InputError(f"{name}:{number}: a blank line splits a pair. Delete it, or add the partner.")
    phenomenon = phenomenon_of(paradigm)
    return (Pair(phenomenon, paradigm, *pair) for pair in _grammatical_first(_in_twos(name, lines), first))


def read_clams(file: TableFile) -> Iterator[Pair]:
    """Read lines labelled True and False. Each false sentence is paired with the true one above it."""
    name, paradigm = str(file.path), file.path.stem
    rule = "In CLAMS's layout, 'True', a tab and a sentence come before one or more lines with 'False'."
    good, unpaired = "", 0  # the last true sentence, and its line until a false one follows
    for number, cells, _ in dropwhile(lambda row: not _verdict(row.cells), _headerless_rows(file)[""]):
        verdict = _verdict(cells)
        is_good, others = verdict == "true", [cell for cell in cells if cell.lower() != verdict]
        if not verdict or not others or (unpaired if is_good else not good):
            raise InputError(f"{name}:{number}: this line has no partner. {rule}")
        if others[1:] and "\t" not in file.text:
            raise InputError(f"{name}:{number}: the row has too many cells. Put quotes around the sentence.")
        if is_good:
            good, unpaired = others[0], number
        else:
            yield Pair(paradigm, paradigm, *unmarked(good, others[0], f"{name}:{number}"))
            unpaired = 0
    if unpaired:
        raise InputError(f"{name}:{unpaired}: this line has no partner. {rule}")


def _verdict(cells: Sequence[str]) -> str:
    return next((cell.lower() for cell in cells if cell.lower() in ("true", "false")), "")


def read_without_header(file: TableFile, first: First | None) -> Iterator[Pair]:
    """Read a table with a pair in each row, or with one column and a pair in every two rows."""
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
                line = rows[0].line
                raise InputError(f"{place}:{line}: no header row was found that is known. {_ADD_HEADER}")
            if odd := next((row for row in rows if len(row.cells) != 2), None):
                raise InputError(f"{place}:{odd.line}: this row is not two sentences. {_ADD_HEADER}")
            written = [(f"{place}:{row.line}", row.cells[0], row.cells[1]) for row in rows]
        yield from (Pair(paradigm, paradigm, *pair) for pair in _grammatical_first(written, first))


def is_published(lines: Iterable[str]) -> bool:
    """Whether these are the sentences of a file that is known to have the ungrammatical one first."""
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12] in _UNGRAMMATICAL_FIRST.split()


def _grammatical_first(written: Sequence[Written], first: First | None) -> list[tuple[str, str]]:
    """Return one file's pairs, grammatical first. A known checksum or a star overrules `first`."""
    if is_published(sentence for pair in written for sentence in pair[1:]):
        return [(good, bad) for _, bad, good in written]
    pairs = []
    for place, one, other in written:
        marks = _is_marked(one), _is_marked(other)
        if marks[0] == marks[1] and first is None:
            problem = f"{place}: nothing says which sentence of a pair is the grammatical one."
            example = f"Here '{one}' comes first, and '{other}' second."
            cure = "Say which comes first with --first grammatical or --first ungrammatical"
            raise InputError(f'{problem} {example} {cure} (in Python or a study\'s file, first="...").')
        is_bad_first = first == "ungrammatical" if marks[0] == marks[1] else marks[0]
        pairs.append(unmarked(other, one, place) if is_bad_first else unmarked(one, other, place))
    return pairs


def _in_twos(name: str, lines: Sequence[tuple[int, str]]) -> list[Written]:
    """Pair the numbered sentences, after any title or export details above them."""
    lines = list(dropwhile(lambda line: _EXPORT_DETAIL.match(line[1]), lines))
    if len(lines) % 2 and _ONE_HEADER.fullmatch(lines[0][1]):
        lines = lines[1:]
    if len(lines) % 2:
        cure = "Write each pair on two lines in a row, and delete any title."
        raise InputError(f"{name}:{lines[-1][0]}: an odd number of sentences, so one has no partner. {cure}")
    twos = zip(lines[::2], lines[1::2], strict=True)
    return [(f"{name}:{number}", one, other) for (number, one), (_, other) in twos]


def _refuse_labels(place: str, rows: Sequence[Row]) -> None:
    """Refuse a first or last column of labels. Dropped as remarks, they might leave pairs in reverse."""
    full = [row for row in rows if len(row.cells) > 1]
    for end in (0, -1):
        values = {row.cells[end].lower() for row in full}
        if any(values == set(each.split()) for each in _VERDICTS):
            problem = f"{place}:{full[0].line}: a column holds the labels {' and '.join(sorted(values))}."
            by_sentence = "'sentence' and 'label' (1 or 0) for a sentence to a row"
            by_pair = "'grammatical' and 'ungrammatical' for a pair to a row"
            raise InputError(f"{problem} Add a header row: {by_sentence}, or {by_pair}.")


def _without_remarks(rows: list[Row]) -> list[Row]:
    """Drop the last column if it looks like remarks: unlike the sentences, which are alike two by two."""
    width = max((len(row.cells) for row in rows), default=0)
    if width not in (2, 3) or any(len(row.cells) < width - 1 for row in rows):
        return rows
    rest = [row._replace(cells=row.cells[: width - 1]) for row in rows]
    sentences = [cell for row in rest[:_ROWS_COMPARED] for cell in row.cells]
    with_last = [(row.cells[-2], row.cells[-1]) for row in rows if len(row.cells) == width][:_ROWS_COMPARED]
    are_pairs = _likeness(list(zip(sentences[::2], sentences[1::2], strict=False))) > 0.6
    return rest if are_pairs and _likeness(with_last) < 0.4 else rows


def _likeness(pairs: Sequence[tuple[str, str]]) -> float:
    """From 0 to 1: the share of their characters that the two of a pair have in common."""
    return sum(SequenceMatcher(None, *pair).ratio() for pair in pairs) / max(len(pairs), 1)


def _headerless_rows(file: TableFile) -> dict[str, list[Row]]:
    """Return each sheet's rows, without empty cells. Text is split by whichever delimiter most lines hold."""
    text = file.text
    lines = [line.rstrip(", ") for line in text.split("\n") if line.strip()]
    delimiter = next((mark for mark in "\t;|" if 2 * sum(mark in line for line in lines) > len(lines)), ",")
    # If no line looks like two sentences, there is one column, and commas belong to its sentences.
    if delimiter == "," and not any(map(_could_be_a_pair, lines)):
        delimiter, text = "\x1f", re.sub(r"(?m),+ *$", "", text)
    sheets = file.sheets or {"": list(split_rows(text, str(file.path), Header(delimiter, 0, 2), refuse))}

    def tidied(rows: list[Row]) -> list[Row]:
        return [Row(line, list(map(tidy_text, filter(None, cells)))) for line, cells, _ in rows if any(cells)]

    return {title: tidied(rows) for title, rows in sheets.items()}


def _could_be_a_pair(line: str) -> bool:
    """Whether a comma has no space after it, follows a quote, or has the same word on both sides."""
    before, _, after = line.lower().partition(",")
    return bool(re.search(r',\S|", ', line.rstrip()) or set(before.split()) & set(after.split()))


def _starts_with_header(rows: Sequence[Row]) -> bool:
    """Whether the first row names its columns in words that we do not know, as "Sentence A" does."""
    cells = [re.findall(r"[^\W_]+", cell) for cell in rows[0].cells]
    if max(map(len, cells)) <= _MOST_HEADER_WORDS:
        # Headers differ in such words, whereas two sentences that say "correct" would share it.
        verdicts = [tuple(filter(_VERDICT_WORD.search, words)) for words in cells]
        is_ended = [[cell.endswith(tuple(".?!。？！")) for cell in row.cells] for row in rows]
        is_only_unended = len(rows) > 3 and not any(is_ended[0]) and all(map(all, is_ended[1:]))
        if not any(is_ended[0]) and (is_only_unended or (all(verdicts) and len(set(verdicts)) > 1)):
            return True
    if not "".join(rows[0].cells).isascii() and not any(" " in "".join(row.cells) for row in rows):
        return False  # in a script without spaces, a whole sentence looks like one word
    return all(len(words) < 2 or all(map(_HEADER_WORD.fullmatch, words)) for words in cells)
