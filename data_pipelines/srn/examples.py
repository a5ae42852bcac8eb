"""Inputs and targets: a table with named splits, or a folder with a file for each set."""

import csv
import random
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from data_pipelines.records import some_of
from jaxchild.data.column_names import TASK_COLUMNS
from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.data.encoding import MARK, too_long
from jaxchild.data.table_file import TableFile
from jaxchild.data.tables import column_key
from jaxchild.data.text import tidy_text
from jaxchild.errors import InputError

# The sets that every task has. Any other is withheld from training, and tested.
_SPLITS = {"train": "train", "dev": "val", "test": "test"}
_SUFFIXES = (*_SPLITS, "gen")
_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("gen", "generalisation", "generalization"), "gen"),
}
_MOST_CUES, _MOST_NAMED = 8, 3
_DEV_PERCENT = 5
_ID = re.compile(r"[\w.#-]*\d[\w-]*")
_HEADER = re.compile(
    r"(?:input|source|src|target|output|tgt|question|answer|prompt|response|completion|sentence|text|label|"
    r"stimulus|declarative|lemma|form|command|action)s?(?:_\w+)?"
)
_ADD_HEADER = "a header row that calls two columns 'input' and 'target'"
_SCAN_LINE = re.compile(r"IN: *(.*?) +OUT: *(.*)")


class _Example(NamedTuple):
    place: str
    group: str
    tokens: tuple[str, ...]
    target: tuple[str, ...]
    label: str = ""  # the kind of example, as in COGS


def read_examples(path: Path, input_limit: int | None = None) -> Corpus:
    """Read a table or a folder. No held-out input of the result is in training, and no test input in dev."""
    is_table = path.is_file() and TableFile(path).has_header(TASK_COLUMNS)
    if not is_table and not any(_files(path, name) for name in _SUFFIXES):
        raise InputError(
            f"{path} is neither a grammar for questions (.pcfg), a table with the columns input, target and "
            "split, nor a folder with a file for each set, such as NAME.train and NAME.test, or train.tsv "
            "and test.tsv. Each line of those has an input, a tab and the target, or is 'IN: ... OUT: ...'."
        )
    examples = list(_table_examples(path) if is_table else _folder_examples(path))
    for name in ("train", "test"):
        if not any(each.group == name for each in examples):
            raise InputError(f"{path} has no example whose split is '{name}'. A task needs train and test.")
    facts: list[str] = []
    examples = _without_tested(_without_trained(path, examples, facts), facts)
    examples = _with_dev(path, examples, facts)
    for fact in facts:
        warnings.warn(f"{path}: {fact}", stacklevel=2)
    ends = {each.tokens[-1] for each in examples}
    # The inputs end in cues, such as QUEST, if they end in a few words that occur nowhere else.
    is_last_only = ends.isdisjoint(word for each in examples for word in each.tokens[:-1])
    if not (has_cues := is_last_only and len(ends) <= _MOST_CUES):
        # Otherwise a language model cannot tell "hop" from the start of "hop twice".
        examples = [each._replace(tokens=(*each.tokens, MARK)) for each in examples]
    if input_limit and (long := [each for each in examples if len(each.tokens) > input_limit]):
        raise InputError(f"{long[0].place}: {too_long(long[0].tokens, input_limit)}")
    _warn_of_unseen_words(path, examples, facts)
    utterances = []
    for _, group, tokens, target, label in examples:
        kind = label or (tokens[-1] if has_cues else "")
        session = f"{group}/{kind}" if kind else group
        utterances.append(Utterance(tokens, _SPLITS.get(group, "test"), session=session, target=target))
    provenance = {"task": "examples"} | ({"summary": {"facts": facts}} if facts else {})
    name = path.stem if path.is_file() else path.resolve().name
    return Corpus(tuple(utterances), name, provenance=provenance)


def _table_examples(path: Path) -> Iterator[_Example]:
    groups: dict[str, str] = {}
    for place, _, _, cells in TableFile(path).entries(TASK_COLUMNS):
        if empty := [name for name, cell in cells.items() if not cell]:
            raise InputError(f"{place}: the row has no {empty[0]}. Fill it in, or delete the row.")
        if cells["split"] not in groups:
            groups[cells["split"]] = _group(cells["split"], place)
        tokens, target = tuple(cells["input"].split()), tuple(cells["target"].split())
        yield _Example(place, groups[cells["split"]], tokens, target)


def _group(written: str, place: str) -> str:
    name = column_key(written)
    if name in _SPELLINGS:
        return _SPELLINGS[name]
    # A typing error would otherwise move its row into a test set of its own.
    if ((near := get_close_matches(name, _SPELLINGS, 1, 0.75)) and not name.startswith(near[0])) or not name:
        hint = f"Write '{near[0]}'" if near else "Name it in letters"
        raise InputError(f"{place}: the split '{written}' looks mistyped. {hint}, or give it a clearer name.")
    return name


def _files(folder: Path, name: str) -> list[Path]:
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    visible = [path for path in entries if path.is_file() and not path.name.startswith((".", "~$"))]
    texts = [path for path in visible if path.suffix.lower() in (".txt", ".tsv", ".csv")]
    # COGS has train.tsv beside train_100.tsv, and SCAN has tasks_train_simple.txt.
    return (
        [path for path in visible if _SPELLINGS.get(path.suffix[1:].lower()) == name]
        or [path for path in texts if _SPELLINGS.get(path.stem.lower()) == name]
        or [path for path in texts if name in map(_SPELLINGS.get, column_key(path.stem).split("_"))]
    )


def _folder_examples(folder: Path) -> Iterator[_Example]:
    files: list[list[_Example]] = []
    for name in _SUFFIXES:
        found = _files(folder, name)
        if len(found) > 1:
            raise InputError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one task in it.")
        if not found and name in ("train", "test"):
            raise InputError(f"{folder} has no file that ends in .{name}, and no {name}.tsv. Add one.")
        files += [_file_examples(path, name) for path in found]
    _refuse_headers(files)
    return chain.from_iterable(files)


def _refuse_headers(files: list[list[_Example]]) -> None:
    """Refuse a first line whose words occur nowhere else, if it sounds like a header or opens two files."""
    openings = Counter((first.tokens, first.target) for first, *_ in files)
    for first in (examples[0] for examples in files):
        cells = (first.tokens, first.target)
        is_named = all(_HEADER.fullmatch(column_key(" ".join(cell))) for cell in cells)
        if max(map(len, cells)) <= 3 and (is_named or openings[cells] > 1):
            rest = [each for examples in files for each in examples[1:]]
            is_new = not {*first.tokens} <= {word for each in rest for word in each.tokens}
            if is_new or not {*first.target} <= {word for each in rest for word in each.target}:
                raise InputError(
                    f"{first.place}: '{' '.join(first.tokens)}' and '{' '.join(first.target)}' may name the "
                    f"columns. If so, replace the line by {_ADD_HEADER}. If not, move the line down."
                )


def _file_examples(path: Path, group: str) -> list[_Example]:
    table, columns = TableFile(path), {name: TASK_COLUMNS[name] for name in ("input", "target")}
    if table.has_header(columns):
        rows = [(entry.line, list(entry.cells.values())) for entry in table.entries(columns)]
    else:
        lines = enumerate(map(str.strip, table.text.split("\n")), 1)
        is_table = path.suffix.lower() in (".csv", ".tsv")
        first = table.text.strip().partition("\n")[0]
        mark = next((each for each in "\t;," if is_table and each in first), "\t")
        rows = [(number, _cells(line, mark, is_table)) for number, line in lines if line.strip(mark)]
    if not rows:
        raise InputError(f"{path} is empty. Add examples to it.")
    ids = {cells[0] for _, cells in rows if len(cells) > 2 and _ID.fullmatch(cells[0])}
    if ids and len(ids) >= len(rows) - 1 and len(rows[0][1]) > 2 and rows[-1][1][0] in ids:
        raise InputError(
            f"{path}:{rows[-1][0]}: the first column may number the lines, as '{rows[-1][1][0]}' does, or "
            f"hold the inputs. Give the file {_ADD_HEADER}."
        )
    # A third cell is a label only if every line has one. Any further ones are remarks.
    has_labels = all(len(cells) > 2 and " " not in cells[2] for _, cells in rows)
    examples = []
    for number, cells in rows:
        place = f"{path}:{number}"
        if (len(cells) != 2 and not has_labels) or not all(cells[:2]):
            problem = "more than one tab" if len(cells) > 2 else "no tab between two parts"
            raise InputError(f"{place}: this line has {problem}. Write the input, a tab, and the target.")
        examples.append(_Example(place, group, tuple(cells[0].split()), tuple(cells[1].split()), *cells[2:3]))
    firsts: dict[tuple[str, ...], _Example] = {}
    for each in examples:
        first_alike = firsts.setdefault(each.tokens, each)
        if first_alike.label != each.label and first_alike.target != each.target:
            problem = "the target depends on the third column, which is a label and not shown to the model"
            raise InputError(f"{each.place}: {problem}. Put it at the end of the input.")
    return examples


def _cells(line: str, delimiter: str, is_table: bool) -> list[str]:
    if scan := _SCAN_LINE.fullmatch(tidy_text(line)):
        return list(scan.groups())
    if is_table:
        with suppress(csv.Error):  # the quotation mark is one of the words
            return list(map(tidy_text, next(csv.reader([line], delimiter=delimiter, strict=True))))
    return list(map(tidy_text, line.split(delimiter)))


def _without_trained(path: Path, examples: list[_Example], facts: list[str]) -> list[_Example]:
    """Leave out development and test inputs that training holds, and refuse withheld ones."""
    trained = {each.tokens: each.place for each in reversed(examples) if each.group == "train"}
    repeated = [each for each in examples if each.group != "train" and each.tokens in trained]
    if leaks := [each for each in repeated if each.group not in _SPLITS]:
        named = "; ".join(
            f"'{' '.join(each.tokens)}' at {each.place} and {trained[each.tokens]}"
            for each in leaks[:_MOST_NAMED]
        )
        raise InputError(
            f"Training holds {len(leaks):,} of the withheld inputs, so they would not test generalisation: "
            f"{named}. Take them out of training."
        )
    left = [each for each in examples if each.group == "train" or each.tokens not in trained]
    if all(each.group in ("train", "dev") for each in left):
        raise InputError(f"{path}: every test input is also in training. Add some that are not.")
    for group, count in Counter(each.group for each in repeated).items():
        total = sum(each.group == group for each in examples)
        facts.append(f"{count:,} of {total:,} {group} inputs are also in training, and were left out.")
    return left


def _without_tested(examples: list[_Example], facts: list[str]) -> list[_Example]:
    """Leave out development inputs that are tested, because the model is chosen on them."""
    tested = {each.tokens for each in examples if each.group not in ("train", "dev")}
    left = [each for each in examples if each.group != "dev" or each.tokens not in tested]
    if count := len(examples) - len(left):
        total = sum(each.group == "dev" for each in examples)
        facts.append(f"{count:,} of {total:,} dev inputs are also tested, and were left out of dev.")
    return left


def _with_dev(path: Path, examples: list[_Example], facts: list[str]) -> list[_Example]:
    """Draw a development set from training, if there is none."""
    if any(each.group == "dev" for each in examples):
        return examples
    training = [each for each in examples if each.group == "train"]
    inputs = Counter(each.tokens for each in training)
    uses = Counter(word for each in training for word in {*each.tokens, *each.target})
    uniform, drawn = random.Random(0).random, set[tuple[str, ...]]()
    for each in sorted(training, key=lambda _: uniform()):
        words = {*each.tokens, *each.target}
        # Never take a word's last example, or an input that is repeated on purpose, as "jump" is in SCAN.
        if inputs[each.tokens] == 1 and all(uses[word] > 1 for word in words):
            drawn.add(each.tokens)
            uses.subtract(words)
            if len(drawn) >= len(inputs) * _DEV_PERCENT // 100:
                break
    if not drawn:
        raise InputError(f"{path} has no development set, and training has none to spare. Add one, as 'dev'.")
    facts.append(f"The development set was drawn from training ({len(drawn):,} of its examples).")
    return [each._replace(group="dev") if each.tokens in drawn else each for each in examples]


def _warn_of_unseen_words(path: Path, examples: Sequence[_Example], facts: list[str]) -> None:
    known = {word for each in examples if each.group == "train" for word in each.tokens + each.target}
    lacking = [(each.place, words) for each in examples if (words := {*each.tokens, *each.target} - known)]
    first_places = {word: place for place, words in reversed(lacking) for word in words}
    if named := [f"{word} ({place})" for word, place in sorted(first_places.items())]:
        facts.append(
            f"Some held-out examples ({len(lacking):,}) have words that training lacks. "
            "A target that holds one counts as wrong."
        )
        warnings.warn(
            f"{path}: {len(lacking):,} held-out examples have words that training lacks: "
            f"{some_of(named, 10)}. The network can neither read nor write those, so a target that holds "
            "one counts as wrong.",
            stacklevel=3,
        )
