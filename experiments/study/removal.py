"""Find the training utterances that a condition removes: by words, class or relation, or at random."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import numpy as np

from experiments.study.selection import Rows, Selection, training_rows, without
from jaxchild.data.corpus import WORD_CLASSES, Corpus, Utterance
from jaxchild.data.subsets import checked_names, name_key
from jaxchild.errors import InputError

# The words that made each row match. A random removal has none.
Matches = dict[int, tuple[str, ...]]


def matching(corpus: Corpus, rows: Rows, chosen: Selection) -> Matches:
    """The training utterances that hold the pattern, and a token of that class and relation inside it.

    One that lacks the annotation may hold such a token, so it goes too if it holds the pattern.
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
        raise InputError(
            f"No training utterance matches {described(chosen)}."
            + " It is tried on tokens with spaces between." * bool(chosen.remove)
        )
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


def matched_sample(corpus: Corpus, rows: Rows, model: Rows, draw: int) -> Matches:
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
