"""Which of a corpus's utterances a condition keeps. Only `child` touches the held-out splits."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError, unknown_name

# Places in a corpus's utterances.
Rows = list[int]


@dataclass(frozen=True)
class Selection:
    """`draw` seeds the random samples."""

    child: str | None = None
    tokens: int | str | None = None
    share: float | None = None
    remove: str | None = None
    remove_like: str | None = None
    draw: int = 0

    def __post_init__(self) -> None:
        for first, second in (("tokens", "share"), ("remove", "remove_like")):
            if getattr(self, first) and getattr(self, second):
                raise InputError(f"It has both {first} and {second}. Keep one.")
        try:
            re.compile(self.remove or "")
        except re.error as error:
            raise InputError(f"remove is not a regular expression: {error}.") from None
        if "\b" in (self.remove or ""):
            raise InputError(
                "In double quotes, TOML reads \\b as a backspace. Put the pattern in single quotes."
            )


def children_of(corpus: Corpus) -> list[str]:
    """A recording of two children, named "A & B", counts for each."""
    return sorted(
        {name for utterance in corpus.utterances for name in (utterance.child or "").split(" & ") if name}
    )


def rows_of_child(corpus: Corpus, child: str | None) -> Rows:
    if child is None:
        return list(range(len(corpus.utterances)))
    if child not in children_of(corpus):
        raise unknown_name("child", child, children_of(corpus))
    return [row for row, each in enumerate(corpus.utterances) if child in (each.child or "").split(" & ")]


def training_rows(corpus: Corpus, rows: Rows) -> Rows:
    return [row for row in rows if corpus.utterances[row].split == "train"]


def training_tokens(corpus: Corpus, rows: Rows) -> int:
    return sum(len(corpus.utterances[row].tokens) for row in training_rows(corpus, rows))


def within_budget(corpus: Corpus, rows: Rows, tokens: int, draw: int) -> Rows:
    """A random sample of the training utterances. A smaller budget's sample lies inside a larger one's."""
    if tokens > (held := training_tokens(corpus, rows)):
        raise InputError(f"It asks for {tokens:,} training tokens, and there are {held:,}. Lower tokens.")
    shuffled = np.random.RandomState(draw).permutation(training_rows(corpus, rows))
    totals = np.cumsum([len(corpus.utterances[row].tokens) for row in shuffled])
    return without(rows, shuffled[totals > tokens].tolist())


def matching(corpus: Corpus, rows: Rows, pattern: str) -> Rows:
    """The training utterances whose tokens, joined by spaces, hold the pattern."""
    found = [
        row
        for row in training_rows(corpus, rows)
        if re.search(pattern, " ".join(corpus.utterances[row].tokens))
    ]
    if not found:
        raise InputError(
            f"No training utterance matches '{pattern}'. It is tried on tokens with spaces between."
        )
    return found


def matched_sample(corpus: Corpus, rows: Rows, model: Rows, draw: int) -> Rows:
    """As many other training utterances as `model` has, each as near in length as can be."""
    by_length = defaultdict(list)
    for row in np.random.RandomState(draw).permutation(without(training_rows(corpus, rows), model)).tolist():
        by_length[len(corpus.utterances[row].tokens)].append(row)
    if sum(map(len, by_length.values())) < len(model):
        raise InputError(
            "The pattern matches over half of training, so no removal of its size avoids it. Narrow it."
        )
    sample = []
    for wanted in sorted(len(corpus.utterances[row].tokens) for row in model):
        _, nearest = min((abs(length - wanted), length) for length, left in by_length.items() if left)
        sample.append(by_length[nearest].pop())
    return sorted(sample)


def without(rows: Rows, removed: Sequence[int]) -> Rows:
    gone = set(removed)
    return [row for row in rows if row not in gone]
