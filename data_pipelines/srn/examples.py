"""Inputs and targets in the format of McCoy, Frank & Linzen (2020)."""

import warnings
from pathlib import Path

from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.data.text import read_text, tidy_text
from jaxchild.errors import InputError

# A file's suffix names its set.
_SPLITS = {"train": "train", "dev": "val", "test": "test", "gen": "test"}
_NEEDED = ("train", "dev", "test")


def holds_examples(folder: Path) -> bool:
    return any(_files(folder, name) for name in _SPLITS)


def read_examples(folder: Path) -> Corpus:
    utterances: list[Utterance] = []
    for name in _SPLITS:
        found = _files(folder, name)
        if len(found) > 1:
            raise InputError(
                f"{folder} has both {found[0].name} and {found[1].name}. Keep each task in its own folder."
            )
        if not found and name in _NEEDED:
            raise InputError(f"{folder} has no file that ends in .{name}. Add one.")
        utterances += [example for path in found for example in _read(path, name)]
    _warn_of_surprises(folder, utterances)
    return Corpus(tuple(utterances), folder.resolve().name, provenance={"task": "examples"})


def _files(folder: Path, name: str) -> list[Path]:
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in entries if path.suffix.lower() == f".{name}" and not path.name.startswith(".")]


def _read(path: Path, name: str) -> list[Utterance]:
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
        examples.append(Utterance(cells[0], _SPLITS[name], session=f"{name}/{cells[0][-1]}", target=cells[1]))
    if not examples:
        raise InputError(f"{path} is empty. Add examples to it.")
    return examples


def _warn_of_surprises(folder: Path, examples: list[Utterance]) -> None:
    trained = [each for each in examples if each.split == "train"]
    known = {word for each in trained for word in (*each.tokens, *(each.target or ()))}
    held_out = [{*each.tokens, *(each.target or ())} - known for each in examples if each.split != "train"]
    if unseen := sorted(set().union(*held_out)):
        warnings.warn(
            f"{folder}: {sum(map(bool, held_out)):,} held-out examples have words that training lacks: "
            f"{', '.join(unseen[:10])}{', ...' * (len(unseen) > 10)}. The network can neither read nor "
            "write those.",
            stacklevel=3,
        )
    inputs = {each.tokens for each in trained}
    if repeated := sum(each.tokens in inputs for each in examples if each.split == "test"):
        warnings.warn(
            f"{folder}: {repeated:,} test inputs are also in training. They are kept.", stacklevel=3
        )
