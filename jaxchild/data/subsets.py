"""Choose utterances by child, by age or at random, and check that one corpus can test a model of another."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError, unknown_name

Chosen = Bool[np.ndarray, " utterance"]
# Of sentences this long, other recordings share a few percent. Another split of the same ones shares most.
_LONG, _MOST_SHARED, _FEWEST_SHARED = 7, 0.2, 5


def name_key(name: str) -> str:
    """Return a name in a form that ignores case and spacing."""
    return "_".join(name.casefold().split())


def checked_names(kind: str, names: Sequence[str], known: set[str]) -> set[str]:
    """Return the `name_key` of each of `names`, and refuse any that is not `known`."""
    keys = set(map(name_key, known))
    for name in names:
        if name_key(name) not in keys:
            raise unknown_name(kind, name, known)
    return set(map(name_key, names))


def children_of(labels: Iterable[str | None]) -> list[str]:
    """The children that these labels name. A recording of two, labelled "A & B", counts for each."""
    return sorted({name for label in set(labels) for name in (label or "").split(" & ") if name})


def heard_by(labels: Sequence[str | None], names: Sequence[str]) -> Chosen:
    """Whether each utterance, given by its child's label, is the input of one of the named children."""
    wanted = checked_names("child", names, set(children_of(labels)))
    matches = {label: bool(wanted & set(map(name_key, children_of([label])))) for label in set(labels)}
    return np.array([matches[label] for label in labels], bool)


def within_ages(ages: Sequence[float | None], youngest: float | None, oldest: float | None) -> Chosen:
    """Whether each age, in months, is known and in the range. Both ends are included."""
    months = np.array(ages, np.float64)
    inside = (months >= (youngest or 0)) & (months <= (np.inf if oldest is None else oldest))
    if len(months) and not inside.any():
        span = f"from {np.nanmin(months):.1f} to {np.nanmax(months):.1f} months"
        raise InputError(f"No utterance is in that age range. Ages run {span}.")
    return inside


def within_budget(lengths: Sequence[int], tokens: int, seed: int) -> Chosen:
    """A random sample of utterances with at most `tokens`. With one seed, larger samples include smaller."""
    # RandomState, because NumPy promises never to change its stream.
    order, chosen = np.random.RandomState(seed).permutation(len(lengths)), np.empty(len(lengths), bool)
    chosen[order] = np.cumsum(np.asarray(lengths)[order]) <= tokens
    return chosen


def only_held_out(corpus: Corpus) -> set[tuple[str, ...]]:
    """The sentences of `val` and `test` that `train` lacks."""
    return {*corpus.sentences("val"), *corpus.sentences("test")} - set(corpus.sentences("train"))


def novel_sentences(corpus: Corpus) -> list[str]:
    """The long held-out sentences that its own training split lacks. A grammar's recur anywhere."""
    held_out = () if corpus.synthetic else only_held_out(corpus)
    return sorted(" ".join(each) for each in held_out if len(each) >= _LONG)


def check_never_trained_on(trained: Corpus, novel: Sequence[str], name: str) -> None:
    shared = len(set(map(" ".join, trained.sentences("train"))).intersection(novel))
    if shared > max(_FEWEST_SHARED, _MOST_SHARED * len(novel)):
        raise InputError(
            f"The run trained on {shared:,} of {len(novel):,} long utterances that '{name}' holds out, so "
            "they share recordings. Use other recordings, or two parts of one prepared corpus."
        )


def check_same_tokens(trained: Mapping[str, Any], other: Mapping[str, Any], name: str) -> None:
    """`trained` and `other` describe two corpora's tokenizers."""
    ours, theirs = ([each.get(key) for key in ("name", "language")] for each in (trained, other))
    if ours != theirs:
        raise InputError(
            f"'{name}' has another tokenizer ({', '.join(filter(None, theirs))}) than the run "
            f"({', '.join(filter(None, ours))}). Prepare it with the same --tokenizer and --language."
        )
