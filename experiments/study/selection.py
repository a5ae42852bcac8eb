"""Which of a corpus's utterances a condition keeps: a child's, of some ages, a sample, less what it removes.

Only `child` touches the held-out splits.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress
from typing import Any

import numpy as np

from experiments.results.tables import grouped
from jaxchild.data import subsets
from jaxchild.data.corpus import WORD_CLASSES, Corpus, Utterance
from jaxchild.data.subsets import checked_names, name_key
from jaxchild.errors import InputError
from jaxchild.settings import checked, flag, real, whole

# Places in a corpus's utterances.
Places = list[int]
# For each utterance that is removed, the words that made it match. A random removal has none.
Matches = dict[int, tuple[str, ...]]


def text(default: str | None = None) -> Any:
    return checked(default, "text in quotes", lambda value: isinstance(value, str) and bool(value))


@dataclass(frozen=True)
class Selection:
    """A condition's keys that choose its input. The samples' random seeds count up from `draw`."""

    child: str | None = text()
    min_age: float | None = real(None, "a number of months, 0 or more", lambda value: value >= 0)
    max_age: float | None = real(None, "a number of months, 0 or more", lambda value: value >= 0)
    tokens: int | str | None = checked(
        None,
        'a whole number, or "smallest"',
        lambda value: value == "smallest" or (type(value) is int and value > 0),
    )
    share: float | None = real(None, "a number above 0, up to 1", lambda value: 0 < value <= 1)
    draw: int = whole(0, least=0, most=2**32 - 1)
    samples: int = whole(1, most=1000)
    whole_vocabulary: bool = flag(False)
    remove: str | None = text()
    remove_class: str | None = text()
    remove_relation: str | None = text()
    remove_like: str | None = text()

    def __post_init__(self) -> None:
        if self.tokens and self.share:
            raise InputError("It has both tokens and share. Keep one.")
        if self.removes and self.remove_like:
            raise InputError("It has both remove_like and something to remove. Keep one.")
        try:
            re.compile(self.remove or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise InputError(f"remove is not a regular expression: {error}.") from None
        if "\b" in (self.remove or ""):
            raise InputError(
                "In double quotes, TOML reads \\b as a backspace. Put `remove` in single quotes."
            )

    @property
    def removes(self) -> bool:
        return bool(self.remove or self.remove_class or self.remove_relation)

    @property
    def by_age(self) -> bool:
        return self.min_age is not None or self.max_age is not None


def rows_of_child(corpus: Corpus, child: str | None) -> Places:
    rows = range(len(corpus.utterances))
    if child is None:
        return list(rows)
    return list(compress(rows, subsets.heard_by([each.child for each in corpus.utterances], [child])))


def training_rows(corpus: Corpus, rows: Places) -> Places:
    return [row for row in rows if corpus.utterances[row].split == "train"]


def lengths(corpus: Corpus, rows: Places) -> list[int]:
    return [len(corpus.utterances[row].tokens) for row in rows]


def within_ages(corpus: Corpus, rows: Places, chosen: Selection) -> Places:
    if not chosen.by_age:
        return rows
    training = training_rows(corpus, rows)
    ages = [corpus.utterances[row].age_months for row in training]
    if set(ages) == {None}:
        raise InputError(f"The corpus '{corpus.name}' gives no ages. Leave out min_age and max_age.")
    return without(rows, compress(training, ~subsets.within_ages(ages, chosen.min_age, chosen.max_age)))


def within_budget(corpus: Corpus, rows: Places, tokens: int, draw: int) -> Places:
    training = training_rows(corpus, rows)
    sizes = lengths(corpus, training)
    if tokens > sum(sizes):
        raise InputError(f"It asks for {tokens:,} training tokens, of {sum(sizes):,}. Lower tokens.")
    return without(rows, compress(training, ~subsets.within_budget(sizes, tokens, draw)))


def without(rows: Places, removed: Iterable[int]) -> Places:
    gone = set(removed)
    return [row for row in rows if row not in gone]


def matching(corpus: Corpus, rows: Places, chosen: Selection) -> Matches:
    """The training utterances that hold the pattern, and a token of that class and relation inside it.

    An utterance without classes or relations might have such a token, so the pattern alone removes it.
    """
    training = {row: corpus.utterances[row] for row in training_rows(corpus, rows)}
    in_class = _label_test("tags", chosen.remove_class, training.values())
    in_relation = _label_test("relations", chosen.remove_relation, training.values())
    found: Matches = {}
    unknown: Matches = {}
    for row, said in training.items():
        places = _places_in_pattern(said.tokens, chosen.remove)
        if places is not None and is_unannotated(said, chosen):
            unknown[row] = ()
        elif places is not None:
            words = [said.tokens[each] for each in places if in_class(said, each) and in_relation(said, each)]
            if words or not (chosen.remove_class or chosen.remove_relation):
                found[row] = tuple(words)
    if not found:
        hint = " It is tried on tokens with spaces between." if chosen.remove else ""
        raise InputError(f"No training utterance matches {described(chosen)}.{hint}")
    if len(unknown) > max(len(found), len(training) / 10):
        raise InputError(
            f"{len(unknown):,} of {len(training):,} training utterances lack the annotation to remove by, "
            "and may hold the evidence. Annotate them, or name the words with `remove`."
        )
    return dict(sorted((found | unknown).items()))


def is_unannotated(said: Utterance, chosen: Selection) -> bool:
    """Whether it lacks the classes or relations that a removal looks for."""
    return bool((chosen.remove_class and not said.tags) or (chosen.remove_relation and not said.relations))


def described(chosen: Selection) -> str:
    if chosen.remove_like:
        return f"a random choice, like '{chosen.remove_like}' in number and length"
    parts = {"pattern": chosen.remove, "word class": chosen.remove_class, "relation": chosen.remove_relation}
    return " and ".join(f"the {kind} '{value}'" for kind, value in parts.items() if value)


def matched_sample(corpus: Corpus, rows: Places, theirs: Places, draw: int) -> Matches:
    """As many other training utterances as `theirs`, each as near in length as can be."""
    others = np.random.RandomState(draw).permutation(without(training_rows(corpus, rows), theirs)).tolist()
    if len(others) < len(theirs):
        raise InputError("The pattern matches over half of training, so too few others remain. Narrow it.")
    by_length, sample = grouped(others, lambda row: len(corpus.utterances[row].tokens)), []
    for wanted in sorted(lengths(corpus, theirs)):
        _, nearest = min((abs(length - wanted), length) for length, left in by_length.items() if left)
        sample.append(by_length[nearest].pop())
    return dict.fromkeys(sorted(sample), ())


def _places_in_pattern(tokens: Sequence[str], pattern: str | None) -> Sequence[int] | None:
    """The tokens that some match of the pattern touches, or None without a match."""
    if pattern is None:
        return range(len(tokens))
    if not (spans := [match.span() for match in re.finditer(pattern, " ".join(tokens))]):
        return None
    starts = accumulate((len(token) + 1 for token in tokens), initial=0)
    return [
        place
        for place, (token, start) in enumerate(zip(tokens, starts, strict=False))
        if any(start < end and begin < start + len(token) for begin, end in spans)
    ]


def _label_test(
    layer: str, asked: str | None, utterances: Iterable[Utterance]
) -> Callable[[Utterance, int], bool]:
    """Whether a token has one of the labels `asked`. A relation such as acl includes acl:relcl."""
    if asked is None:
        return lambda *_: True
    present = {label for said in utterances for label in getattr(said, layer) or () if label}
    if not present:
        cure = {
            "tags": "word classes. Prepare it with a --tagger",
            "relations": "dependency relations. Prepare it from CHAT with %gra, or from CoNLL-U",
        }
        raise InputError(f"The corpus has no {cure[layer]}.")
    known = set(WORD_CLASSES) if layer == "tags" else present | {label.split(":")[0] for label in present}
    kind = "word class" if layer == "tags" else "relation"
    wanted = checked_names(kind, [name.strip() for name in re.split("[|,]", asked)], known)
    labels = {label for label in present if wanted & {name_key(label), name_key(label.split(":")[0])}}
    return lambda said, place: bool(row := getattr(said, layer)) and row[place] in labels
