"""Inputs and targets: a table with named splits, or files in the format of McCoy, Frank & Linzen (2020)."""

import warnings
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from jaxchild.data.column_names import TASK_COLUMNS
from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.data.encoding import too_long
from jaxchild.data.table_file import TableFile
from jaxchild.data.tables import column_key
from jaxchild.data.text import read_text, tidy_text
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


class _Example(NamedTuple):
    place: str
    group: str
    tokens: tuple[str, ...]
    target: tuple[str, ...]


def holds_examples(path: Path) -> bool:
    return (
        TableFile(path).has_header(TASK_COLUMNS)
        if path.is_file()
        else any(_files(path, name) for name in _SUFFIXES)
    )


def read_examples(path: Path, input_limit: int | None = None, *, keeps_leaks: bool = False) -> Corpus:
    """Read a table or a folder. With `keeps_leaks`, withheld inputs that training holds are only reported."""
    examples = list(_table_examples(path) if path.is_file() else _folder_examples(path))
    for each in (each for each in examples if input_limit and len(each.tokens) > input_limit):
        raise InputError(f"{each.place}: {too_long(each.tokens, input_limit)}")
    _check_overlap(path, examples, keeps_leaks)
    _warn_of_unseen_words(path, examples)
    has_cues = not path.is_file() or len({each.tokens[-1] for each in examples}) <= _MOST_CUES
    utterances = (
        Utterance(
            tokens, _SPLITS.get(group, "test"), session=group + f"/{tokens[-1]}" * has_cues, target=target
        )
        for _, group, tokens, target in examples
    )
    return Corpus(
        tuple(utterances),
        path.stem if path.is_file() else path.resolve().name,
        provenance={"task": "examples"},
    )


def _table_examples(path: Path) -> Iterator[_Example]:
    groups: dict[str, str] = {}
    for place, _, _, cells in TableFile(path).entries(TASK_COLUMNS):
        for name in (name for name, cell in cells.items() if not cell):
            raise InputError(f"{place}: the row has no {name}. Fill it in, or delete the row.")
        if cells["split"] not in groups:
            groups[cells["split"]] = _group(cells["split"], place)
        yield _Example(
            place, groups[cells["split"]], tuple(cells["input"].split()), tuple(cells["target"].split())
        )
    for name in (name for name in _SPLITS if name not in groups.values()):
        raise InputError(f"{path} has no row whose split is '{name}'. A task needs train, dev and test.")


def _group(written: str, place: str) -> str:
    name = column_key(written)
    if name in _SPELLINGS:
        return _SPELLINGS[name]
    # A slip would otherwise move its row into a test set of its own.
    if ((near := get_close_matches(name, _SPELLINGS, 1, 0.75)) and not name.startswith(near[0])) or not name:
        hint = f"Write '{near[0]}'" if near else "Name it in letters"
        raise InputError(f"{place}: the split '{written}' looks mistyped. {hint}, or give it a clearer name.")
    return name


def _files(folder: Path, name: str) -> list[Path]:
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in entries if path.suffix.lower() == f".{name}" and not path.name.startswith(".")]


def _folder_examples(folder: Path) -> Iterator[_Example]:
    for name in _SUFFIXES:
        found = _files(folder, name)
        if len(found) > 1:
            raise InputError(
                f"{folder} has both {found[0].name} and {found[1].name}. Keep each task in its own folder."
            )
        if not found and name in _SPLITS:
            raise InputError(f"{folder} has no file that ends in .{name}. Add one.")
        for path in found:
            yield from _file_examples(path, name)


def _file_examples(path: Path, group: str) -> list[_Example]:
    examples = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        cells = [tuple(tidy_text(cell).split()) for cell in line.strip().split("\t")]
        if len(cells) != 2 or not all(cells):
            problem = "no tab between two parts" if len(cells) == 1 else "more than one tab"
            raise InputError(
                f"{path}:{number}: this line has {problem}. Write the input and its cue, a tab, and the "
                "target."
            )
        examples.append(_Example(f"{path}:{number}", group, *cells))
    if not examples:
        raise InputError(f"{path} is empty. Add examples to it.")
    return examples


def _check_overlap(path: Path, examples: Sequence[_Example], keeps_leaks: bool) -> None:
    trained = {each.tokens: each.place for each in reversed(examples) if each.group == "train"}
    repeated = [each for each in examples if each.group not in ("train", "dev") and each.tokens in trained]
    if (leaks := [each for each in repeated if each.group != "test"]) and not keeps_leaks:
        named = "; ".join(
            f"'{' '.join(each.tokens)}' at {each.place} and {trained[each.tokens]}"
            for each in leaks[:_MOST_NAMED]
        )
        raise InputError(
            f"Training holds {len(leaks):,} of the withheld inputs, so they would not test generalisation: "
            f"{named}. Take them out of training."
        )
    if repeated:
        warnings.warn(
            f"{path}: {len(repeated):,} test inputs are also in training. They are kept.", stacklevel=3
        )


def _warn_of_unseen_words(path: Path, examples: Sequence[_Example]) -> None:
    known = {word for each in examples if each.group == "train" for word in each.tokens + each.target}
    lacking = [(each.place, words) for each in examples if (words := {*each.tokens, *each.target} - known)]
    first_places = {word: place for place, words in reversed(lacking) for word in words}
    if named := [f"{word} ({place})" for word, place in sorted(first_places.items())]:
        warnings.warn(
            f"{path}: {len(lacking):,} held-out examples have words that training lacks: "
            f"{', '.join(named[:10])}{', ...' * (len(named) > 10)}. The network can neither read nor write "
            "those, so a target that holds one counts as wrong.",
            stacklevel=3,
        )
